"""Layers and losses against finite differences and formulas, plain and compiled. against_pytorch.py has the rest."""

import copy
import pickle

import mpmath
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.special
import scipy.stats

import autograd_lite as ag
import nn

from .nn_records import LAYERS, LOSSES
from .oracles import assert_close, slopes, weighted_sum

RNG = np.random.default_rng(0)
ONE_OF_EACH = list({record.module.split("(")[0]: record for record in LAYERS + LOSSES}.values())


def built(record):
    module, function = record.build(nn)
    rng = np.random.default_rng(2)
    for parameter in module.parameters():
        nn.init.uniform_(parameter, -1, 1, rng=rng)
    return module, weighted_sum(function)


@pytest.mark.parametrize("record", LAYERS + LOSSES, ids=str)
def test_gradients_match_finite_differences(record):
    module, total = built(record)
    values = [*map(ag.Value, record.inputs()), *module.parameters()]
    total(*values[: len(record.shapes)]).backward()
    points, gradients = [np.copy(each.data) for each in values], [each.grad for each in values]

    def at(*numbers):
        for value, each in zip(values, numbers):
            value.data = each
        return total(*values[: len(record.shapes)])

    rng = np.random.default_rng(3)
    directions = [rng.standard_normal(np.shape(each)) for each in points]
    if "padding_idx" in record.module:
        directions[-1][module.padding_idx] = 0
    assert_close(sum(np.sum(g * v) for g, v in zip(gradients, directions)), slopes(at, points, directions, 1e-6), 1e-6)


def check_compiled(record):
    runs = []
    for wrap in (lambda f: f, ag.jit):
        module, total = built(record)

        @wrap
        def step(*inputs, module=module, total=total):
            module.zero_grad()
            values = [ag.Value(x) for x in inputs]
            loss = total(*values)
            loss.backward()
            return loss, [each.grad for each in (*values, *module.parameters())]

        runs.append([copy.deepcopy(step(*record.inputs(seed))) for seed in range(3)])
        runs[-1].append(list(module.state_dict().values()))
    assert_close(*runs)
    assert "recording 1" in step.report()
    assert "recording 2" not in step.report()


@pytest.mark.parametrize("record", ONE_OF_EACH, ids=str)
def test_compiled_equals_plain(record):
    check_compiled(record)


@pytest.mark.parametrize("record", [each for each in ONE_OF_EACH if "BatchNorm" not in each.module], ids=str)
def test_batches_of_gradients_and_second_order(record):
    module, total = built(record)
    gradient = ag.grad(total, tuple(range(len(record.shapes))))
    examples = [record.inputs(seed) for seed in range(2)]
    module.requires_grad_(False)
    batched = ag.vmap(gradient)(*map(np.stack, zip(*examples)))
    assert_close(batched, [np.stack(each) for each in zip(*(gradient(*x) for x in examples))])
    assert_close(ag.jvp(gradient, *examples)[1], slopes(gradient, *examples, 1e-6), 1e-5)


def test_convolution_is_correlation():
    layer, x = nn.Conv2d(3, 2, (2, 3), stride=(1, 2), padding=1, rng=0), RNG.standard_normal((2, 3, 5, 6))
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    expected = np.array([[scipy.signal.correlate(a, k, "valid")[0] for k in layer.weight.data] for a in padded])
    assert_close(layer(x), expected[..., ::2] + layer.bias.data[:, None, None])


def test_a_transposed_convolution_is_the_adjoint():
    forward, back = nn.Conv1d(2, 3, 3, 2, 1, bias=False), nn.ConvTranspose1d(3, 2, 3, 2, 1, 1, bias=False)
    back.weight = forward.weight
    x, y = RNG.standard_normal((4, 2, 8)), RNG.standard_normal((4, 3, 4))
    assert_close(np.sum(forward(x) * y), np.sum(x * back(y)))


def test_max_pooling_gives_a_tie_to_the_first_and_keeps_nan():
    x = ag.Value([[[1.0, 5.0, np.nan, 0.0], [5.0, 5.0, 7.0, 0.0]]])
    y = nn.max_pool2d(x, 2)
    y.backward(np.ones((1, 1, 2)))
    assert_close([y, x.grad], [np.array([[[5, np.nan]]]), np.array([[[0, 1, 1, 0], [0, 0, 0, 0]]])])


def test_elements_that_no_window_reads_get_no_nan():
    x = ag.Value([[4.0, 1.0, 0.0]])
    nn.avg_pool1d(np.sqrt(x), 2).sum().backward()
    assert_close(x.grad, np.array([[0.125, 0.25, 0.0]]))


@pytest.mark.parametrize("layer", [nn.Conv2d(2, 3, 2), nn.MaxPool2d(2), nn.BatchNorm2d(2), nn.Flatten(), nn.Dropout()])
def test_an_empty_batch(layer):
    x = ag.Value(np.ones((0, 2, 4, 4)))
    layer(x).sum().backward()
    assert x.grad.shape == x.shape
    assert all(np.isfinite(each).all() for each in layer.state_dict().values())


def test_an_lstm_is_its_formula():
    layer, x = nn.LSTM(2, 3, rng=0), RNG.standard_normal((4, 2))
    w_ih, w_hh, b_ih, b_hh = layer.state_dict().values()
    h = c = np.zeros(3)
    for row in x:
        i, f, g, o = np.split(w_ih @ row + b_ih + w_hh @ h + b_hh, 4)
        c = scipy.special.expit(f) * c + scipy.special.expit(i) * np.tanh(g)
        h = scipy.special.expit(o) * np.tanh(c)
    output, state = layer(x)
    assert_close([output[-1], state], [h, h[None], c[None]])


def test_what_lies_past_a_sequence_is_never_read():
    layer, x = nn.GRU(2, 3, bidirectional=True, rng=0), RNG.standard_normal((4, 2, 2))
    x[2:, 0] = np.nan
    output, h = layer(x, lengths=[2, 4])
    assert_close([output[:2, 0], h[:, 0], output[2:, 0]], [layer(x[:2, 0]), np.zeros((2, 6))])
    output.sum().backward()
    assert all(np.isfinite(each.grad).all() for each in layer.parameters())


@pytest.mark.parametrize("hide", [np.array([False, True]), np.array([0.0, -np.inf])])
def test_a_query_with_no_key_sees_nothing(hide):
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True, rng=0), ag.Value(RNG.standard_normal((2, 3, 4)))
    output, weights = layer(x, x, x, key_padding_mask=np.repeat(hide[:, None], 3, 1))
    output.sum().backward()
    assert_close([output[1], weights[1], x.grad[1]], [np.zeros((3, 4)), np.zeros((3, 3)), np.zeros((3, 4))])
    assert_close(weights[0].sum(1), np.ones(3))


def test_causal_attention_does_not_see_the_future():
    layer, x = nn.TransformerEncoderLayer(4, 2, 8, 0.0, rng=0), RNG.standard_normal((5, 4))
    assert_close(layer(x, is_causal=True)[:3], layer(x[:3], is_causal=True))


def test_batch_norm_keeps_unbiased_running_statistics():
    layer, x = nn.BatchNorm1d(3, momentum=None), 1e6 + RNG.standard_normal((2, 50, 3))
    assert_close([layer(batch) for batch in x], [(b - b.mean(0)) / np.sqrt(b.var(0) + 1e-5) for b in x], 1e-8)
    assert_close(list(layer.state_dict().values())[2:], [x.mean((0, 1)), x.var(1, ddof=1).mean(0), 2])


def test_vmap_cannot_spoil_the_running_statistics():
    layer = nn.BatchNorm1d(3)
    with pytest.raises(TypeError, match="eval"):
        ag.vmap(layer)(np.ones((2, 4, 3)))
    assert_close(list(layer.state_dict().values()), list(nn.BatchNorm1d(3).state_dict().values()))


@pytest.mark.parametrize(("mode", "order"), [("nearest-exact", 0), ("bilinear", 1)])
def test_interpolation_is_scipys_zoom(mode, order):
    x = RNG.standard_normal((1, 2, 4, 6))
    expected = scipy.ndimage.zoom(x, (1, 1, 7 / 4, 5 / 6), order=order, mode="nearest", grid_mode=True)
    assert_close(nn.interpolate(x, (7, 5), mode=mode), expected)


def test_resizing_keeps_integers_and_gives_a_new_array():
    labels, x = np.array([[[1, 2]]]), np.ones((1, 1, 2))
    assert nn.interpolate(labels, 3).dtype == nn.pad(labels, (1, 1)).dtype == labels.dtype
    results = [nn.interpolate(x, 2), nn.interpolate(x, 2, mode="linear"), nn.pad(x, (0, -1))]
    assert not any(np.shares_memory(x, each) for each in results)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gumbel_softmax_draws_from_the_softmax_and_passes_the_soft_gradient_through(dtype):
    chances = np.array([0.2, 0.0, 0.5, 0.3], dtype)
    with np.errstate(divide="ignore"):
        logits = np.log(chances)[:, None] * np.ones(4000, dtype)

    def draw(hard, wrap):
        stream = ag.RandomStream(0)

        def both(x):
            y, pull_back = ag.vjp(lambda x: nn.gumbel_softmax(x, 0.7, hard, dim=0, rng=stream), x)
            return y, pull_back(np.cos(np.arange(x.size)).reshape(x.shape))[0]

        return wrap(both)(logits)

    (soft, slope), (hard, passed) = draw(False, lambda f: f), draw(True, lambda f: f)
    assert hard.dtype == soft.dtype == dtype
    assert_close([hard, passed], [soft == soft.max(0), slope], 0)
    assert_close(draw(True, ag.jit), [hard, passed], 1e-5)
    assert hard.mean(1) == pytest.approx(chances, abs=0.025)


def test_a_module_made_from_a_function_can_be_subclassed_and_pickled():
    class Doubled(nn.HuberLoss):
        def __init__(self):
            super().__init__(delta=2.0)

        def forward(self, input, target):
            return 2 * super().forward(input, target=target)

    restored = pickle.loads(pickle.dumps(nn.Upsample(scale_factor=2, mode="linear")))
    assert (Doubled()([5.0], [0.0]), repr(restored)) == (16, "Upsample(scale_factor=2, mode='linear')")


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_of_any_lengths_share_one_recording_and_can_be_mapped(mode):
    table = RNG.integers(3, size=(6, 4)) * 1.0  # with ties
    table[5, 0] = np.nan
    indices, offsets = RNG.integers(6, size=(4, 9)), np.sort(RNG.integers(10, size=(4, 5)) * (np.arange(5) > 0))
    reduce = {"sum": np.sum, "mean": np.mean, "max": ag.first_max}[mode]

    def bag_by_bag(table, indices, offsets):
        bags = [bag[bag != 2] for bag in np.split(indices, offsets[1:])]
        return np.stack([reduce(table[bag], 0) if len(bag) else np.zeros(4) for bag in bags])

    def at_once(table, indices, offsets):
        return nn.embedding_bag(indices, ag.array(table), offsets, mode=mode, padding_idx=2)

    def with_gradient(f):
        return lambda *args: (f(table, *args), ag.vjp(lambda t: f(t, *args), table)[1](np.arange(20).reshape(5, 4))[0])

    expected = list(map(with_gradient(bag_by_bag), indices, offsets))
    compiled = ag.jit(with_gradient(at_once))
    assert_close([list(map(way, indices, offsets)) for way in (with_gradient(at_once), compiled)], [expected] * 2)
    assert_close(list(zip(*ag.vmap(with_gradient(at_once))(indices, offsets))), expected)
    assert "recording 1" in compiled.report()
    assert_close(nn.EmbeddingBag.from_pretrained(table, mode=mode)(np.zeros(0, int), [0, 0]), np.zeros((2, 4)))


def test_a_compiled_loss_follows_its_options():
    criterion = nn.HuberLoss()
    loss = ag.jit(lambda x: criterion(x, 0 * x))
    before, criterion.delta = loss(np.array([5.0])), 2.0
    assert (before, loss(np.array([5.0]))) == (4.5, 8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stream_is_uniform_and_independent(dtype):
    stream = ag.RandomStream(0)
    first, second, normal = stream.uniform(50_000, dtype), stream.uniform(50_000, dtype), stream.normal(50_000, dtype)
    assert first.dtype == normal.dtype == dtype
    assert scipy.stats.kstest(first, "uniform").pvalue > 0.001
    assert scipy.stats.kstest(normal, "norm").pvalue > 0.001
    others = second, np.roll(first, 1), ag.RandomStream(1).uniform(50_000)
    assert max(abs(np.corrcoef(first, other)[0, 1]) for other in others) < 0.015


def test_a_stream_is_splitmix64():
    stream, expected = ag.RandomStream(), []
    stream.data = 1
    for n in (1, 2, 3):
        z = n * 0x9E3779B97F4A7C15 % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        expected.append(((z ^ z >> 31) >> 11) / 2**53)
    assert [stream.uniform(), *stream.uniform(2)] == expected


def test_compiled_dropout_draws_the_same_masks():
    plain, compiled, x = nn.Dropout(0.3, rng=0), nn.Dropout(0.3, rng=0), np.ones((37, 101), np.float32)
    step = ag.jit(compiled)
    masks = [step(x) for _ in range(3)]
    np.testing.assert_array_equal(masks, [plain(x) for _ in range(3)])
    assert (plain.stream.data, masks[0].dtype) == (compiled.stream.data, np.float32)
    assert [np.mean(masks), np.mean(masks[0] == 0), np.mean(masks[0] + masks[1] == 0)] == pytest.approx(
        [1, 0.3, 0.09], abs=0.025
    )
    assert step.report().endswith("NumPy calls: none")


def test_a_stream_that_is_made_inside_a_compiled_function_is_not_frozen():
    noise = ag.jit(lambda x: x + ag.RandomStream().uniform(3))
    with pytest.warns(ag.JitWarning, match="RandomStream"):
        assert len({noise(np.zeros(3))[0] for _ in range(3)}) == 3


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
def test_each_example_under_vmap_gets_the_mask_that_a_loop_would_give_it(wrap):
    layer, twin, x = nn.Dropout(rng=0), nn.Dropout(rng=0), np.ones((3, 4, 50))
    for mapped in (ag.vmap(layer), ag.vmap(ag.vmap(layer)), ag.vmap(ag.grad(lambda x: ag.checkpoint(layer)(x).sum()))):
        mapped = wrap(mapped)
        for _ in range(2):
            assert_close(mapped(x), np.array([twin(row) for row in x]), 0)
    draws = wrap(ag.vmap(lambda _: layer.stream.normal()))(np.zeros(100))
    assert len(set(draws)) == 100


def test_a_jacobian_sees_one_mask():
    jacobian = ag.jacobian(nn.Dropout(rng=0))(np.ones(20))
    assert_close(jacobian, np.diag(nn.Dropout(rng=0)(np.ones(20))), 0)


def test_deep_copies_have_their_own_noise_and_a_run_repeats():
    def masks(look):
        block, x = nn.Sequential(nn.Dropout(rng=0)), np.ones(100)
        look(block)
        copies = [copy.deepcopy(block) for _ in range(2)]
        return [tuple(each(x)) for each in (block, *copies, *copy.deepcopy(copies), copy.deepcopy(block))]

    first = masks(repr)
    assert (len(set(first)), first[0]) == (6, tuple(nn.Dropout(rng=0)(np.ones(100))))
    assert masks(lambda block: block.summary(np.ones(3))) == first


def exactly_normalised(row, eps, centres):
    mean = sum(row) / len(row) if centres else 0
    return [(each - mean) / mpmath.sqrt(sum((x - mean) ** 2 for x in row) / len(row) + eps) for each in row]


NORMALISATIONS = {  # each works on rows of three, and comes with its formula
    "layer": (lambda x, eps: nn.layer_norm(x, 3, eps=eps), lambda row, eps: exactly_normalised(row, eps, True)),
    "group": (lambda x, eps: nn.GroupNorm(1, 3, eps, False)(x), lambda row, eps: exactly_normalised(row, eps, True)),
    "batch": (
        lambda x, eps: nn.BatchNorm1d(len(x), eps, affine=False, dtype=x.dtype)(x.T).T,
        lambda row, eps: exactly_normalised(row, eps, True),
    ),
    "rms": (lambda x, eps: nn.RMSNorm(3, eps, False)(x), lambda row, eps: exactly_normalised(row, eps, False)),
    "unit": (lambda x, eps: nn.normalize(x, eps=0) * 3**0.5, lambda row, eps: exactly_normalised(row, 0, False)),
}


@pytest.mark.parametrize("name", NORMALISATIONS)
@pytest.mark.parametrize(("dtype", "eps"), [("f", 1e-5), ("f", 0.0), ("d", 1e-5), ("d", 0.0)])
def test_normalisations_of_extreme_numbers(name, dtype, eps):
    (layer, formula), limits = NORMALISATIONS[name], np.finfo(dtype)
    weights = np.array([1.0, -2.0, 0.5], dtype)

    def both(x):
        y, pull_back = ag.vjp(lambda x: layer(x, eps), x)
        return y, pull_back(np.stack([weights] * 2))[0]

    def weighted(*row):
        return mpmath.fdot(formula(row, eps), weights.tolist())

    rows = [np.array([1, 3, 2.5]) * float(size) for size in (1, limits.max**0.45, limits.max**0.55, limits.tiny**0.8)]
    rows += [np.array([-0.9, 0.9, 0.8]) * float(limits.max)] + [np.full(3, limits.max**0.7)] * (eps > 0)
    ways = [both, ag.jit(both)] if (dtype, eps) in (("f", 1e-5), ("d", 0.0)) else [both]
    for row in rows:
        x = np.array([row, [1, 2, 4]], dtype)  # beside an ordinary row
        with mpmath.workdps(700):
            exact, step = [[mpmath.mpf(each) for each in line] for line in x.tolist()], mpmath.mpf(10) ** -300
            values = np.array([formula(line, eps) for line in exact], float)
            moved = [[[each + step * (i == j) for j, each in enumerate(line)] for i in range(3)] for line in exact]
            gradient = np.array(
                [[(weighted(*m) - weighted(*a)) / step for m in b] for a, b in zip(exact, moved)], float
            )
        for way in ways:
            for found, expected in zip(way(x), (values, gradient)):
                assert found.dtype == dtype
                assert (abs(found - expected) <= 300 * limits.eps * abs(expected).max(1, keepdims=True)).all()


def test_layer_norm_of_large_numbers_on_arrays_and_under_vmap():
    x = np.array([[1e20, 3e20], [1.0, 3.0]], np.float32)
    for layer in (lambda x: nn.layer_norm(x, 2), ag.vmap(lambda x: nn.layer_norm(x, 2))):
        assert_close(layer(x), np.array([[-1, 1], [-1, 1]]), 1e-4)


@pytest.mark.parametrize(("p", "size", "eps"), [(1, 3e38, 1e-12), (2, 3e38, 1e-12), (2, 1e-30, 0), (5, 1e-10, 1e-12)])
def test_normalize_of_plain_arrays_whose_powers_do_not_fit(p, size, eps):
    assert_close(nn.normalize(np.full((1, 2), size, "f"), p, eps=eps), np.full((1, 2), 0.5 ** (1 / p)), 1e-6)


def test_running_statistics_of_large_numbers():
    layer, x = nn.BatchNorm1d(1, momentum=1.0, dtype="f"), np.array([[1e15], [3e15]], "f")
    layer(x)
    assert_close(layer.eval()(x), np.array([[-1], [1]]) / 2**0.5, 1e-5)
    layer.train()(x * 1e5)
    with pytest.raises(OverflowError, match="too large for float32"):
        layer.eval()(x)


@pytest.mark.parametrize(("size", "stride", "padding", "dilation"), [(3, 2, 1, 1), (2, 1, 1, 1), (4, 1, 2, 2)])
def test_padding_never_takes_the_gradient_of_minus_infinity(size, stride, padding, dilation):
    x = np.full((1, 5, 6), -np.inf)
    x[0, 3, 4], expected = 1.0, np.zeros(x.shape)
    windows = [
        [[i for i in range(start, start + size * dilation, dilation) if 0 <= i < n] for start in starts]
        for n in (5, 6)
        for starts in [range(-padding, n + padding - (size - 1) * dilation, stride)]
    ]
    for rows in windows[0]:
        for columns in windows[1]:
            expected[max(((0, i, j) for i in rows for j in columns), key=x.__getitem__)] += 1
    gradient = ag.grad(lambda x: nn.max_pool2d(x, size, stride, padding, dilation).sum())
    compiled = ag.jit(gradient)
    compiled(np.ones(x.shape))
    assert_close([gradient(x), compiled(x), ag.vmap(gradient)(x[None])[0]], [expected] * 3, 0)


def test_stacked_layers_drop_different_elements():
    stack = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, rng=0), 3)
    assert len({stream.data for _, stream in stack.named_streams()}) == 12


@pytest.mark.parametrize(
    ("loss", "x", "value", "gradient"),
    [
        (lambda x: nn.binary_cross_entropy_with_logits(x, [1, 0]), [np.inf, -np.inf], 0, [0, 0]),
        (lambda x: nn.binary_cross_entropy_with_logits(x, [0, 1]), [1e300, 0], 5e299, [0.5, -0.25]),
        (lambda x: nn.cross_entropy(x, [0, 0.5, 0.5]), [-np.inf, 2, 2], np.log(2), [0, 0, 0]),
        (
            lambda x: nn.cross_entropy(x, [1, 9], ignore_index=9),
            [[0, 0], [np.nan, 1]],
            np.log(2),
            [[0.5, -0.5], [0, 0]],
        ),
        (lambda x: nn.cross_entropy(x, [9], ignore_index=9), [[0, 1]], np.nan, [[0, 0]]),
        (lambda x: nn.huber_loss(x, [0, 0]), [1e200, 0.5], 5e199, [0.5, 0.25]),
        (lambda x: nn.hinge_loss(x, [1, -1, 1]), [3, 1, 0.5], 2.5 / 3, [0, 1 / 3, -1 / 3]),
    ],
)
def test_losses_at_the_edges(loss, x, value, gradient):
    assert_close(ag.value_and_grad(loss)(np.array(x, float)), [value, np.array(gradient)])


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit, ag.vmap])
def test_a_negative_index_is_refused_however_it_runs(wrap):
    lookup = wrap(nn.Embedding(3, 2))
    lookup(np.array([0, 2]))
    with pytest.raises(ValueError, match="-1 is not a row"):
        lookup(np.array([0, -1]))


X = np.ones((2, 3, 4))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nn.Conv2d(1, 2, 3)(np.ones((5, 8, 8, 1)))", "takes 1 channels.* has 8"),
        ("nn.Conv2d(3, 2, 3)(X[0])", "height, width"),
        ("nn.Conv1d(3, 2, 5)(X)", r"spans \(5,\)"),
        ("nn.Conv1d(3, 2, 1, groups=2)", "groups"),
        ("nn.Conv2d(3, 2, (1, 2, 3))", "kernel_size"),
        ("nn.Conv2d(3, 2, 3, 2, 'same')", "stride of 1"),
        ("nn.MaxPool1d(2, padding=2)", "half the kernel"),
        ("nn.BatchNorm1d(3)(X[0, :1, :3])", "eval"),
        ("nn.BatchNorm2d(3)(X)", r"\(batch, 3, height"),
        ("nn.LayerNorm(3)(X)", r"end in \(3,\)"),
        ("nn.Embedding(3, 2)([0.5])", "0.5 is not a row"),
        ("nn.Embedding(3, 2)([3])", "0 to 2"),
        ("nn.LSTM(4, 2)(X, np.zeros((1, 3, 2)))", r"pair \(h, c\)"),
        ("nn.GRU(4, 2)(X, np.zeros((1, 1, 2)))", r"\(1, 3, 2\)"),
        ("nn.RNN(5, 2)(X)", "time, batch, 5"),
        ("nn.RNN(4, 2)(X, lengths=[1, 2, 3])", "3 is not a possible length"),
        ("nn.MultiheadAttention(4, 3)", "equal heads"),
        ("nn.MultiheadAttention(4, 2)(X, X, X, attn_mask=np.ones((2, 2), int))", "booleans"),
        ("nn.MultiheadAttention(4, 2)(X, X, X, np.ones((2, 3), bool))", r"shape \(3, 2\)"),
        ("nn.MultiheadAttention(4, 2)(X, X[:, :1], X[:, :1])", "one batch size"),
        ("nn.Dropout(1.5)", "from 0 to 1"),
        ("nn.Softmax()(X)", "dim=-1"),
        ("nn.Sequential([nn.ReLU()])", r"\*layers"),
        ("setattr(nn.Module(), 'layers', {nn.ReLU()})", "a list or a dict"),
        ("nn.Sequential(nn.ReLU)", r"ReLU\(\)"),
        ("nn.cross_entropy(X, np.zeros((2, 3), int))", "moveaxis"),
        ("nn.cross_entropy(X[0], [0, -100, 1])", "-100 is not a class"),
        ("nn.cross_entropy(X[0], [0, -1, 1], ignore_index=-100)", "-1 is not a class"),
        ("nn.cross_entropy(X[0], [0, 1, 1], [1, 2])", "each of 4 classes"),
        ("nn.nll_loss(X[0], [0, 1, 4])", "4 is not a class"),
        ("nn.hinge_loss([1.0], [0])", r"2 \* y - 1"),
        ("nn.binary_cross_entropy_with_logits([1.0], [-1])", "from 0 to 1"),
        ("nn.binary_cross_entropy([2.0], [1])", "with_logits"),
        ("nn.binary_cross_entropy_with_logits([1.0, 1], [1, 1], [[1], [1]])", "does not broadcast"),
        *[
            (f"nn.{name}(np.ones((3, 1)), np.ones(3))", r"\(3, 1\).*\(3,\)")
            for name in ("l1_loss", "huber_loss", "hinge_loss", "binary_cross_entropy_with_logits", "kl_div")
        ],
        ("nn.EmbeddingBag(3, 2)([0, 1])", "without offsets"),
        ("nn.EmbeddingBag(3, 2)([0, 1], [1])", "start at 0"),
        ("nn.EmbeddingBag(3, 2)([0, 1], [0, 3])", "3 is not a possible offset"),
        ("nn.EmbeddingBag(3, 2)([[0, 1]], None, [[1, 2]])", "mode='sum'"),
        ("nn.interpolate(X)", "either size or scale_factor"),
        ("nn.interpolate(X, 2, mode='bilinear')", "resizes 2 axes"),
        ("nn.interpolate(X, 2, align_corners=True)", "not 'nearest'"),
        ("nn.interpolate(X, scale_factor=0.1)", "leave something"),
        ("nn.pad(X, (1, 2, 3))", "two whole numbers"),
        ("nn.pad(X, (4, 0), 'reflect')", "can copy"),
        ("nn.pad(X, (-3, -2))", "cut off more"),
        ("nn.ZeroPad2d((1, 2))", "one width or 4"),
        ("nn.pixel_shuffle(X, 2)", "multiple of 4"),
        ("nn.InstanceNorm1d(3)(X[..., :1])", "no variance"),
        ("nn.InstanceNorm2d(3)(X)", r"\(3, height"),
        ("nn.batch_norm(X, None, None)", "running_mean"),
        ("nn.group_norm(X, 3, np.ones(1))", "each of 3 channels"),
        ("nn.Bilinear(4, 4, 2)(X, X[0])", "do not fit"),
        ("nn.gumbel_softmax(X, 0.0)", "above 0"),
        ("nn.gaussian_nll_loss(X, X, -X)", "at least 0"),
        ("nn.gaussian_nll_loss(X[0, 0], X[0, 0], X)", "does not broadcast"),
        ("nn.poisson_nll_loss(-X, X, log_input=False)", "log_input=True"),
        ("nn.margin_ranking_loss(X, X, 0 * X)", "-1 and 1"),
        ("nn.triplet_margin_loss(X, X, X[0])", "equally many axes"),
        ("nn.HuberLoss(beta=1)", "HuberLoss.*beta"),
        ("nn.init.zeros_(nn.Parameter(X)[0])", "is computed from a parameter"),
    ],
)
def test_errors_name_the_cause(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eval(source)


@pytest.mark.parametrize("run", [lambda f: f, ag.jit], ids=["plain", "compiled"])
@pytest.mark.parametrize(
    ("size", "level", "dtype"), [(100, 123456.7, np.float32), (10, 12345.678, np.float32), (100, 1.1e30, np.float64)]
)
def test_normalising_numbers_that_are_equal_or_nearly(run, size, level, dtype):
    ulps = np.array([np.zeros(size), np.arange(size) % 3])
    offsets = ulps * np.spacing(dtype(level))
    x = (dtype(level) + offsets).astype(dtype)
    expected = (offsets - offsets.mean(1, keepdims=True)) / np.sqrt(offsets.var(1, keepdims=True) + 1e-5)
    layer, group, batch = (
        nn.LayerNorm(size, dtype=dtype),
        nn.GroupNorm(1, size, dtype=dtype),
        nn.BatchNorm1d(2, dtype=dtype),
    )
    all_three = run(lambda x: (layer(x), group(x), batch(x.T).T))
    for _ in range(3):
        for result in all_three(x):
            np.testing.assert_allclose(result.data, expected, atol=1e-5)
            assert not result.data[0].any()
    np.testing.assert_allclose(batch.running_mean.data, level * (1 - 0.9**3), rtol=1e-5)
