"""One record for each use of a layer, a loss, an optimizer or a schedule, as source that runs here and in PyTorch."""

# ruff: noqa: E501  (a table, with a family of layers on each line)
from typing import NamedTuple

import numpy as np


class Record(NamedTuple):
    """`module` is an expression in nn. `call` is one in m, the float inputs x, y and z, and the constants below."""

    module: str
    call: str
    shapes: tuple

    def __str__(self):
        return f"{self.module}: {self.call}"

    def inputs(self, seed=0):
        rng = np.random.default_rng(seed)
        return [np.asarray(1.5 * rng.standard_normal(shape)) for shape in self.shapes]

    def build(self, library, convert=lambda array: array):
        """The module, and a function of the float inputs."""
        names = {"nn": library, **{name: convert(array) for name, array in CONSTANTS.items()}}
        names["m"] = module = eval(self.module, names)
        return module, eval(f"lambda {', '.join('xyz'[: len(self.shapes)])}: {self.call}", names)


_rng = np.random.default_rng(1)
CONSTANTS = {
    "INDICES": np.array([[1, 0, 4], [4, 4, 2]]),
    "STARTS": np.array([0, 2, 2, 5]),
    "LABELS": np.array([2, 0, 1, 2, 1]),
    "LABEL": np.array(1),
    "PIXELS": _rng.integers(3, size=(5, 2, 4)),
    "GAPS": np.array([2, -100, 1, -100, 0]),
    "WEIGHTS": np.array([0.5, 2.0, 1.25]),
    "SOFT": _rng.dirichlet(np.ones(3), 5),
    "BITS": _rng.integers(2, size=(5, 3)) * 1.0,
    "SIGNS": _rng.choice([-1.0, 1.0], (5, 3)),
    "LATER": np.triu(np.ones((4, 4), bool), 1),
    "HIDDEN": np.array([[0, 1, 0, 0, 1], [1, 0, 0, 0, 0], [0, 0, 0, 1, 1], [0, 1, 1, 0, 1]], bool),
    "OFFSETS": _rng.standard_normal((6, 4, 5)),
    "PADDING": np.array([[0, 0, 0, 1, 1], [0, 0, 0, 0, 0], [0, 1, 1, 1, 1]], bool),
}
LAYERS, LOSSES = [], []


def each(modules, *shapes, calls="m(x)", into=LAYERS):
    into += [Record(f"nn.{m.strip()}", call.strip(), shapes) for m in modules.split(";") for call in calls.split(";")]


def losses(modules, *shapes, calls):
    for reduction in ("mean", "sum", "none"):
        reduced = modules.replace(")", f", reduction='{reduction}')").replace("(, ", "(")
        each(reduced, *shapes, calls=calls, into=LOSSES)


# fmt: off
each("Linear(4, 3); Linear(4, 1, bias=False); Identity(); Flatten(); Flatten(0, 1); Unflatten(2, (2, 2))", (2, 3, 4), calls="m(x)")
each("Linear(4, 3); Linear(4, 3, False); PReLU(); LayerNorm(4)", (4,))
each("Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Sequential(nn.Dropout(0.0), nn.Linear(3, 2)))", (5, 4))
each("Embedding(5, 2); Embedding(5, 2, padding_idx=-1)", (2,), calls="m(INDICES) * x")
each("EmbeddingBag(5, 2, mode='sum', padding_idx=4)", (2, 3), calls="m(INDICES, None, x); m(INDICES.ravel(), STARTS, x.ravel())")
each("EmbeddingBag(5, 2); EmbeddingBag(5, 2, padding_idx=-1); EmbeddingBag(5, 2, mode='max', padding_idx=4); EmbeddingBag(5, 2, mode='max')", (2,), calls="m(INDICES) * x; m(INDICES.ravel(), STARTS) * x")
each("EmbeddingBag(5, 2, mode='max', include_last_offset=True)", (2,), calls="m(LABELS, STARTS) * x")
each("ReLU(); ReLU6(); Tanh(); Sigmoid(); LogSigmoid(); SiLU(); SELU(); Mish(); Softsign(); Hardsigmoid(); Hardswish()", (3, 4), calls="m(3 * x)")
each("LeakyReLU(0.2); ELU(0.5); GELU(); GELU('tanh'); Hardtanh(-0.5, 2.0); Softplus(); Softplus(2.0, 1.0); GLU(); PReLU(3)", (2, 3, 4))
each("Softmax(1); Softmax(-1); LogSoftmax(0); Dropout(1.0); Dropout(0.4).eval(); Dropout1d(0.0); Dropout2d(1.0).eval()", (2, 3, 4), calls="m(x) + x")

each("Conv1d(4, 6, 3); Conv1d(4, 6, 2, 3, 2, 2, 2, False); Conv1d(4, 2, 4, padding='same'); Conv1d(4, 2, 9)", (2, 4, 9), calls="m(x); m(x[0])")
each("Conv2d(2, 3, 3, padding=1); Conv2d(2, 4, (2, 3), (2, 1), (0, 2), (1, 2), 2); Conv2d(2, 1, 1, 3); Conv2d(2, 2, (2, 3), padding='same', dilation=2)", (2, 2, 5, 6))
for _mode in ("reflect", "replicate", "circular"):
    each(f"Conv2d(2, 2, 3, padding=(1, 2), padding_mode='{_mode}')", (1, 2, 4, 5))
each("Conv3d(2, 2, 2, (1, 2, 1), 1); BatchNorm3d(2)", (2, 2, 3, 3, 2))
each("ConvTranspose1d(4, 2, 3); ConvTranspose1d(4, 6, 2, 3, 1, 2, 2, False, 2)", (2, 4, 3), calls="m(x); m(x[0])")
each("ConvTranspose2d(2, 3, (3, 2), 2, (1, 0), 1)", (2, 2, 3, 2))
each("MaxPool1d(2); MaxPool1d(3, 2, 1, 2, ceil_mode=True); AvgPool1d(3, 2, 1, True, False); AdaptiveAvgPool1d(3); AdaptiveMaxPool1d(4)", (2, 2, 8), calls="m(x); m(x[0])")
each("MaxPool2d(2); MaxPool2d((3, 2), (2, 1), 1); MaxPool2d(2, ceil_mode=True); MaxPool2d(2, 1, dilation=2); MaxPool2d((5, 6))", (2, 2, 5, 6))
each("AvgPool2d(2); AvgPool2d(3, 2, 1); AvgPool2d(3, 2, 1, True); AvgPool2d(3, 2, 1, True, False); AvgPool2d(2, divisor_override=3)", (2, 2, 5, 6))
each("AdaptiveAvgPool2d(1); AdaptiveAvgPool2d((3, None)); AdaptiveMaxPool2d((2, 4))", (2, 2, 5, 6))
each("Upsample(7); Upsample(scale_factor=2); Upsample(3, mode='area'); Upsample(None, 1.7, 'nearest-exact'); Upsample(9, None, 'linear', True)", (2, 2, 4))
each("Upsample((2, 5, 3), mode='trilinear'); InstanceNorm3d(2); ZeroPad3d(1); ConstantPad3d(1, 0.5); ReflectionPad3d(1); ReplicationPad3d(2); CircularPad3d((1, 0, 0, 2, 1, 1))", (1, 2, 2, 3, 2))
each("Upsample((2, 7), mode='bicubic'); Upsample(None, (2, 0.8), 'bilinear'); PixelShuffle(2); PixelUnshuffle(2)", (2, 4, 2, 4))
each("ZeroPad1d(2); ConstantPad1d((-1, 2), 3.0); ReflectionPad1d((3, -2)); ReplicationPad1d((5, 1)); CircularPad1d((-1, 2))", (2, 2, 4))
each("ZeroPad2d((1, 0, 2, -1)); ConstantPad2d(1, -2.0); ReflectionPad2d(2); ReplicationPad2d((0, 1, 2, 0)); CircularPad2d(3)", (2, 3, 4))
each("Bilinear(4, 3, 2, False); Bilinear(4, 3, 2)", (2, 3, 4), (2, 3, 3), calls="m(x[0, 0], y[0, 0]); m(x, y)")
each("CosineSimilarity(-1); CosineSimilarity(); PairwiseDistance(1.0, 0.1, True); PairwiseDistance()", (2, 3, 4), (2, 3, 4), calls="m(x[:1], y[0]); m(x, y)")

each("InstanceNorm1d(3, momentum=0.3, affine=True, track_running_stats=True); InstanceNorm1d(3, track_running_stats=True).eval(); InstanceNorm1d(3)", (2, 3, 4), calls="m(x[0]); m(x)")
each("InstanceNorm2d(3, 0.1, None, True, True); InstanceNorm2d(3, affine=True).eval()", (2, 3, 2, 4))
each("LayerNorm(4); LayerNorm((3, 4), 0.1, bias=False); LayerNorm(4, elementwise_affine=False); RMSNorm(4); GroupNorm(1, 3); GroupNorm(3, 3, affine=False)", (2, 3, 4))
each("BatchNorm1d(3); BatchNorm1d(3, momentum=None, affine=False); BatchNorm1d(3, track_running_stats=False).eval(); BatchNorm1d(3).eval()", (4, 3, 2), calls="m(x); m(x[..., 0]) + m(x[..., 1])")
each("BatchNorm2d(3, 0.01, 0.3); BatchNorm2d(3).eval()", (2, 3, 2, 4))

for _kind in ("RNN", "GRU", "LSTM"):
    each(f"{_kind}(3, 2); {_kind}(3, 2, 2, bias=False, batch_first=True, bidirectional=True)", (3, 2, 3), calls="m(x); m(x[0])")
    each(f"{_kind}Cell(3, 2); {_kind}Cell(3, 2, bias=False)", (4, 3), calls="m(x, m(x)); m(x[0])")
each("RNN(3, 2, 2, 'relu'); GRU(3, 2, bidirectional=True); GRU(3, 2, 2, dropout=0.5).eval()", (3, 4, 3), (2, 4, 2), calls="m(x, y)")
each("LSTM(3, 4, bidirectional=True, proj_size=2)", (3, 1, 3), (2, 1, 2), (2, 1, 4), calls="m(x, (y, z))")

_masked = "m(x, y, z); m(x, y, z, PADDING, False)[0]; m(x, y, z, attn_mask=HIDDEN, average_attn_weights=False); m(x, y, z, attn_mask=OFFSETS)"
each("MultiheadAttention(4, 2); MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True)", (4, 3, 4), (5, 3, 4), (5, 3, 4), calls=_masked)
each("MultiheadAttention(4, 2, bias=False, kdim=3, vdim=2, batch_first=True)", (3, 4, 4), (3, 5, 3), (3, 5, 2), calls="m(x, y, z, PADDING); m(x[0], y[0], z[0], PADDING[0])")
each("MultiheadAttention(4, 2, batch_first=True)", (2, 4, 4), calls="m(x, x, x); m(x, x, x, attn_mask=LATER, is_causal=True)")
each("TransformerEncoderLayer(4, 2, 6, 0.0); TransformerEncoderLayer(4, 1, 3, 0.0, 'gelu', 0.01, False, True, False)", (4, 2, 4), calls="m(x, LATER)")
each("TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 3, 0.0, batch_first=True), 2, nn.LayerNorm(4), False)", (3, 5, 4), calls="m(x, None, PADDING)")
each("TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 3, 0.0, norm_first=True), 1)", (4, 3, 4), (5, 3, 4), calls="m(x, y, LATER, HIDDEN)")
each("Transformer(4, 2, 1, 1, 3, 0.0, batch_first=True)", (3, 5, 4), (3, 4, 4), calls="m(x, y, tgt_mask=LATER, memory_key_padding_mask=PADDING)")

losses("MSELoss(); L1Loss(); HuberLoss(); HuberLoss(delta=2.5); SmoothL1Loss(beta=0.5); SmoothL1Loss(beta=0.0); KLDivLoss(log_target=True)", (5, 3), (5, 3), calls="m(x, y)")
losses("CrossEntropyLoss(); CrossEntropyLoss(WEIGHTS); CrossEntropyLoss(WEIGHTS, label_smoothing=0.2)", (5, 3), calls="m(x, LABELS); m(x, SOFT); m(x[0], LABEL)")
losses("CrossEntropyLoss(ignore_index=-100); CrossEntropyLoss(WEIGHTS, ignore_index=-100, label_smoothing=0.1); NLLLoss(WEIGHTS, ignore_index=-100)", (5, 3), calls="m(x, GAPS)")
losses("CrossEntropyLoss(); CrossEntropyLoss(WEIGHTS, ignore_index=1); NLLLoss()", (5, 3, 2, 4), calls="m(x, PIXELS)")
losses("CrossEntropyLoss(label_smoothing=0.1)", (2, 3, 4), (2, 3, 4), calls="m(x, nn.Softmax(1)(y))")
losses("BCEWithLogitsLoss(); BCEWithLogitsLoss(WEIGHTS, pos_weight=WEIGHTS); KLDivLoss()", (5, 3), calls="m(x, BITS); m(x, SOFT)")
losses("BCELoss(); BCELoss(WEIGHTS)", (5, 3), calls="m(nn.Sigmoid()(x), BITS)")
losses("MultiMarginLoss(); MultiMarginLoss(2, 0.5, WEIGHTS)", (5, 3), calls="m(x, LABELS)")
losses("HingeEmbeddingLoss(0.5)", (5, 3), calls="m(x, SIGNS)")
losses("GaussianNLLLoss(full=True, eps=1e-9)", (5, 3), (5, 3), (5, 3), calls="m(x, y, 0.7); m(x, y, 1 + z[:, 0] ** 2); m(x, y, 0.1 + z**2)")
losses("PoissonNLLLoss(full=True); PoissonNLLLoss(False, eps=0.1)", (5, 3), (5, 3), calls="m(abs(x), 3 * BITS); m(abs(x), y**2)")
losses("MarginRankingLoss(0.5)", (5, 3), (5, 3), calls="m(x, y, SIGNS)")
losses("CosineEmbeddingLoss(-0.2)", (5, 3), (5, 3), calls="m(x, y, SIGNS[:, 0])")
losses("TripletMarginLoss(2.0, 1.0, 0.1, True); TripletMarginLoss()", (5, 3), (5, 3), (5, 3), calls="m(x, y, z)")
each("TripletMarginWithDistanceLoss(distance_function=nn.CosineSimilarity(), swap=True)", (5, 3), (5, 3), (5, 3), calls="m(x, y, z)", into=LOSSES)
each("KLDivLoss(reduction='batchmean')", (5, 3), calls="m(x, SOFT)", into=LOSSES)

OPTIMIZERS = [
    "SGD(p, 0.1)", "SGD(p, 0.1, 0.9, 0.3, 0.1)", "SGD(p, 0.1, 0.9, nesterov=True, maximize=True)",
    "Adam(p)", "Adam(p, 0.1, (0.5, 0.7), 0.1, 0.1, True)", "Adam(p, 0.1, (0.0, 0.0), maximize=True)", "AdamW(p)", "AdamW(p, 0.1, weight_decay=0.5)",
    "RMSprop(p)", "RMSprop(p, 0.01, 0.9, 0.01, 0.1, 0.5, True)", "Adagrad(p)", "Adagrad(p, 0.1, 0.2, 0.1, 0.5)",
]
SCHEDULES = [
    "StepLR(o, 3, 0.5)", "MultiStepLR(o, [0, 2, 2, 7])", "ExponentialLR(o, 0.9)", "LinearLR(o)", "LinearLR(o, 1.0, 0.0, 6)", "ConstantLR(o)",
    "PolynomialLR(o, 7, 2.0)", "CosineAnnealingLR(o, 5, 0.001)", "CosineAnnealingWarmRestarts(o, 3)", "CosineAnnealingWarmRestarts(o, 2, 2, 0.001)",
    "LambdaLR(o, [lambda t: 0.9**t, lambda t: 1 / (1 + t)])", "OneCycleLR(o, [0.5, 0.2], 20)",
    "OneCycleLR(o, 0.5, epochs=4, steps_per_epoch=5, anneal_strategy='linear', three_phase=True)",
    "SequentialLR(o, [nn.LinearLR(o, 0.1, total_iters=4), nn.CosineAnnealingLR(o, 6), nn.StepLR(o, 2)], [4, 9])",
]
# fmt: on
