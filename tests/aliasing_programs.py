"""Random NumPy programs that mix views, aliases, writes and reads. Each is built by running it on plain arrays."""

import copy
import math
from contextlib import contextmanager

import numpy as np

SHAPES = [(6,), (4, 4), (3, 4), (2, 3, 4), (4, 1, 3)]


def read(v):
    """A smooth number that depends on every element, and on its place."""
    return np.sum(np.sin(v) * np.cos(np.arange(v.size) + 0.5).reshape(v.shape))


def like(v, shape):
    return np.resize(np.tanh(v), shape)


def halve(v):
    v *= 0.5


def each_row(m, other):
    for row in m if m.ndim > 1 else [m]:
        row /= 2 + np.sin(row.sum() + other.sum())


def largest(v, count):
    """An index that depends on the data, but not on the small steps of a finite difference."""
    return np.argmax(np.floor(2 * np.resize(v, count) + 0.123) - np.arange(count) / 100)


@contextmanager
def refused():
    try:
        yield
    except ValueError:
        return
    raise AssertionError("NumPy refuses this write")


NAMES = {"np": np, "copy": copy, "sliding": np.lib.stride_tricks.sliding_window_view}
NAMES |= {each.__name__: each for each in (read, like, halve, each_row, largest, refused)}

# {a} and {b} are arrays. The other fields are chosen to suit {a}.
RESULTS = """
{a}[{basic}]; {a}[{basic}]; {a}[{basic}]; {a}.T; {a}.T; {a}.transpose({axes}); np.moveaxis({a}, 0, -1); {a}.reshape({shape})
{a}.reshape({shape}); {a}.reshape({shape}, order='F'); {a}.ravel(); {a}.ravel('F'); {a}.diagonal(); np.diag({a}); {a}
np.split({a}, [1], -1)[1]; np.array_split({a}, 2)[0]; np.flip({a}); np.flip({a}, 0); np.rot90({a}); np.squeeze({a})
np.expand_dims({a}, 0); np.atleast_3d({a}); np.einsum('ii->i', {a}); np.einsum('ij->ji', {a}); list({a})[-1]; {a}.view()
np.broadcast_to({a}, (2, *{a}.shape)); sliding({a}, 2, 0); np.unstack({a})[0]; {a}.real; {a}.astype(float, copy=False)
{a}.copy(); np.copy({a}); copy.copy({a}); copy.deepcopy({a}); {a}.flatten(); {a}[{fancy}]; {a}[{mask}]; {a}.astype(float)
np.sin({a}); {a} * like({b}, {a}.shape); np.zeros_like({a}); np.ones_like({a}); {a}.flat[1::2]; {a}[largest({b}, len({a}))]
{a}[..., largest({b}, {a}.shape[-1])]; np.concatenate([{a}, {a}]); np.roll({a}, 1, 0); {a}.cumsum(0); np.take({a}, [0, 0], 0)
"""
WRITES = """
{a} += like({b}, {a}.shape); {a} *= like({b}, {a}.shape); {a} -= 0.25; {a} /= 2 + np.cos({b}.sum()); halve({a}); {a} += {a}[::-1]
{a}[{basic}] = like({b}, {a}[{basic}].shape); {a}[{basic}] = {b}.mean(); {a}[{basic}] = 0.3; {a}[{basic}] *= np.cos({b}.sum())
{a}[{fancy}] = like({b}, {a}[{fancy}].shape); {a}[{fancy}] += like({b}, {a}[{fancy}].shape); {a}[{fancy}] = -0.7
{a}[{mask}] = {b}.mean(); {a}[{mask}] *= 1.5; {a}[np.floor({a} + 0.123) > 0] = {b}.mean(); {a}[1:] = {a}[:-1]; {a}[...] = {b}
np.add.at({a}, {fancy}, like({b}, {a}[{fancy}].shape)); np.subtract.at({a}, {basic}, 0.2); each_row({a}, {b}); {a}.fill({b}.mean())
np.sin({a}, out={a}); np.multiply(like({b}, {a}.shape), 2, {a}); np.add({a}, 1, out={a}, where={full_mask}); np.cumsum({a}, 0, out={a})
{a}.flat[::2] = like({b}, 2); {a}.flat[[0, -1]] += {b}.mean(); {a}.flat = like({b}, 3); {a}.flat[0] = {b}.flat[-1]
np.fill_diagonal({a}, {b}.mean()); np.put({a}, [0], {b}.mean()); np.copyto({a}, 0.1, where={full_mask}); {a}[0], {a}[-1] = {a}[-1], {a}[0]
{a}[largest({b}, len({a}))] *= 0.5; {a} @= np.eye({a}.shape[-1])[::-1]; {a}[largest({b}, len({a}))][...] = 0.4
"""
RESULTS, WRITES = (
    [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()] for text in (RESULTS, WRITES)
)


def _fields(rng, shape):
    def basic_entry(length):
        start, stop = sorted(rng.integers(length + 1, size=2).tolist())
        return rng.choice(
            [":", "::-1", "::2", f"{start}:", f":{stop + 1}", f"{stop}::-2", str(rng.integers(-length, length))]
        )

    def index_array(length):
        return f"np.array({rng.integers(-length, length, 3).tolist()})"

    count = rng.integers(len(shape) + 1) if rng.random() < 0.2 else len(shape)
    basic = [basic_entry(length) for length in shape[:count]] + rng.choice(["", "", "...", "None"]).split()
    fancy = [index_array(length) if rng.random() < 0.6 else basic_entry(length) for length in shape[:count]]
    size, masked = math.prod(shape), shape[: rng.integers(1, max(len(shape), 1) + 1)]
    first = rng.choice([each for each in range(1, size + 1) if size % each == 0])
    return {
        "basic": f"np.s_[{', '.join(basic) or '...'},]",
        "fancy": f"np.s_[{', '.join(fancy) or '...'},]",
        "mask": f"np.array({(rng.random(masked) < 0.5).tolist()})",
        "full_mask": f"np.array({(rng.random(shape) < 0.5).tolist()})",
        "axes": tuple(rng.permutation(len(shape)).tolist()),
        "shape": rng.choice([f"({first}, -1)", "-1", f"(1, -1, {first})"]),
    }


def _statement(rng, variables):
    """A statement that NumPy accepts, or refuses only because the array is read-only, after running it. Or None."""
    names = [name for name in variables if name[0] == "v"]
    a, b = (
        names[-1 - rng.integers(min(len(names), 4)) if rng.random() < 0.6 else rng.integers(len(names))],
        rng.choice(names),
    )
    kind = rng.choice(["result", "write", "read"], p=[0.45, 0.4, 0.15])
    template = {
        "result": f"new = {rng.choice(RESULTS)}",
        "write": rng.choice(WRITES),
        "read": "total = total + read({a})",
    }
    source = template[kind].format(a=a, b=b, **_fields(rng, variables[a].shape))
    trial = {name: np.copy(x) for name, x in variables.items()}  # so that a failure leaves no trace
    try:
        exec(source, NAMES, trial)
    except (ValueError, IndexError, TypeError, ZeroDivisionError):
        return None
    if kind == "write" and not variables[a].flags.writeable:
        return f"with refused(): {a}[...] = 0"
    if kind == "result" and not (isinstance(trial["new"], np.ndarray) and 0 < trial["new"].size < 200):
        return None
    source = source.replace("new =", f"v{len(names)} =")
    exec(source, NAMES, variables)
    return source


def program(seed, length=14):
    """A function of two arrays that gives one number, with its `source`; and a function that makes its inputs."""
    rng = np.random.default_rng(seed)
    shapes = [SHAPES[each] for each in rng.integers(len(SHAPES), size=2)]
    layouts = [[np.array, np.array, np.asfortranarray, _with_gaps][each] for each in rng.integers(4, size=2)]

    def inputs(point=0):
        numbers = np.random.default_rng([seed, point])
        return [layout(numbers.uniform(-2, 2, shape)) for layout, shape in zip(layouts, shapes)]

    variables, lines = dict(zip(("v0", "v1"), inputs()), total=0.0), []
    while len(lines) < length:
        lines += filter(None, [_statement(rng, variables)])
    lines += [f"total = total + read({name})" for name in variables if name != "total"]
    source = "\n    ".join(["def f(v0, v1):", "total = 0.0", *lines, "return total"])
    scope = dict(NAMES)
    exec(source, scope)
    scope["f"].source, scope["f"].has_gaps = source, _with_gaps in layouts
    return scope["f"], inputs


def _with_gaps(x):
    wide = np.zeros((*x.shape[:-1], 2 * x.shape[-1] + 1))
    wide[..., :0:-2] = x
    return wide[..., :0:-2]
