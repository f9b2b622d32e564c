"""np.einsum, as a sequence of matrix products."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from string import ascii_letters, ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from .arithmetic import cast
from .functions import as_operand, implements
from .memory import copy, memory_order, with_memory_order
from .op import Array, Box, Shape, shape_of
from .products import matmul
from .rearranging import diagonal
from .reductions import total
from .shapes import placeholder, reshape, reshaped, transpose

Term = tuple[Array, str]  # an operand, and a letter for each of its axes


@implements(np.einsum, makes_views=True)
def _einsum(*operands: Any, dtype: Any = None, optimize: Any = False) -> Array:
    """`optimize` only chooses the order of the products, and a good one is always chosen."""
    subscripts, *arrays = operands if isinstance(operands[0], str) else _from_sublists(operands)
    arrays = [as_operand(each) if dtype is None else cast(as_operand(each), dtype) for each in arrays]
    shapes = tuple(map(shape_of, arrays))
    inputs, output, path = _parse(subscripts, shapes)
    if (
        len(arrays) == 1 and isinstance(arrays[0], Box) and output and set(inputs[0]) == set(output)
    ):  # nothing is summed
        return arrays[0]._view(
            partial(np.einsum, subscripts), lambda: np.positive(_contract_all(arrays, inputs, output, path))
        )
    result = _contract_all(arrays, inputs, output, path)
    if len(output) > 1:
        result = with_memory_order(
            result, _numpys_order(subscripts, shapes, tuple(map(memory_order, arrays)), bool(optimize))
        )
    return np.positive(result) if result is arrays[0] else result


@lru_cache(256)
def _numpys_order(subscripts: str, shapes: tuple[Shape, ...], orders: tuple[Shape, ...], optimize: bool) -> Shape:
    """The memory order of NumPy's result. To find it, operands of length 2 on each axis are enough."""
    operands = [copy(np.zeros([min(n, 2) for n in shape]), order=order or "C") for shape, order in zip(shapes, orders)]
    return memory_order(np.einsum(subscripts, *operands, optimize=optimize))


@lru_cache(256)
def _lengths(inputs: tuple[str, ...], shapes: tuple[Shape, ...]) -> dict[str, int]:
    return {letter: n for letters, shape in zip(inputs, shapes) for letter, n in zip(letters, shape) if n != 1}


def _contract_all(arrays: list[Array], inputs: list[str], output: str, path: list[Shape]) -> Array:
    lengths = _lengths(tuple(inputs), tuple(map(shape_of, arrays)))
    terms = [_without_repeats(x, letters, lengths) for x, letters in zip(arrays, inputs)]
    for places in path:
        chosen = [terms.pop(place) for place in sorted(places, reverse=True)]
        while len(chosen) > 1:
            right, left = chosen.pop(0), chosen.pop(0)
            chosen.insert(0, _contract(left, right, output + "".join(letters for _, letters in terms + chosen)))
        terms += chosen
    return _arranged(*terms[0], output)


def _from_sublists(operands: Sequence[Any]) -> list[Any]:
    def letters(sublist: Sequence[Any]) -> str:
        return "".join("..." if each is ... else (ascii_uppercase + ascii_lowercase)[each] for each in sublist)

    pairs = len(operands) // 2
    output = f"->{letters(operands[-1])}" if len(operands) % 2 else ""
    return [",".join(map(letters, operands[1::2])) + output, *operands[: 2 * pairs : 2]]


@lru_cache(256)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, list[Shape]]:
    """The letters of each input and of the output, with ellipses written out, and the order of the products."""
    stand_ins = [placeholder(np.broadcast_to(0, shape)) for shape in shapes]
    _, *path = np.einsum_path(subscripts, *stand_ins, optimize=("greedy", 1 << 60))[0]  # it checks the subscripts too
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    spare = "".join(letter for letter in ascii_letters if letter not in subscripts)
    inputs = given.split(",")
    widths = [len(shape) - len(each) + 3 if "..." in each else 0 for each, shape in zip(inputs, shapes)]
    batch = spare[: max(widths)]
    if not arrow:
        output = "..." + "".join(sorted(c for c, n in Counter(given).items() if n == 1 and c in ascii_letters))
    elif batch and "..." not in output:
        raise ValueError(f"np.einsum: the inputs of {subscripts!r} have axes under '...', so the output needs it too.")
    inputs = [each.replace("...", batch[len(batch) - width :]) for each, width in zip(inputs, widths)]
    return inputs, output.replace("...", batch), path


def _without_repeats(x: Array, letters: str, lengths: dict[str, int]) -> Term:
    """Takes diagonals for repeated letters, and drops the axes of length 1 that are broadcast."""
    if 1 not in shape_of(x) and len(set(letters)) == len(letters):
        return x, letters
    for letter in letters:
        while letters.count(letter) > 1:
            first = letters.index(letter)
            x = diagonal(x, 0, first, letters.index(letter, first + 1))
            letters = letters.replace(letter, "", 2) + letter
    kept = [(letter, n) for letter, n in zip(letters, shape_of(x)) if n == lengths.get(letter, 1)]
    return reshaped(x, tuple(n for _, n in kept)), "".join(letter for letter, _ in kept)


def _arranged(x: Array, letters: str, wanted: str) -> Array:
    """Sums over the letters that are not wanted, and puts the others in order."""
    if letters == wanted:
        return x
    if unwanted := tuple([axis for axis, letter in enumerate(letters) if letter not in wanted]):
        x, letters = total(x, axis=unwanted, keepdims=False), "".join(c for c in letters if c in wanted)
    return x if letters == wanted else transpose(x, axes=tuple(map(letters.index, wanted)))


@lru_cache(256)
def _roles(left: str, right: str, needed: str) -> tuple[str, str, str, str]:
    """The letters of a matrix product's batch, of its inner sum, and of its rows and columns."""
    return (
        "".join(c for c in left if c in right and c in needed),
        "".join(c for c in left if c in right and c not in needed),
        "".join(c for c in left if c not in right and c in needed),
        "".join(c for c in right if c not in left and c in needed),
    )


def _contract(left: Term, right: Term, needed: str) -> Term:
    (a, a_letters), (b, b_letters) = left, right
    if a_letters == b_letters:
        kept = "".join(c for c in a_letters if c in needed)
        return _arranged(a * b, a_letters, kept), kept
    batch, inner, rows, columns = _roles(a_letters, b_letters, needed)
    lengths = dict(zip(a_letters + b_letters, shape_of(a) + shape_of(b)))

    def matrices(x: Array, letters: str, first: str, second: str) -> Array:
        shape = tuple([math.prod(map(lengths.__getitem__, group)) for group in (*batch, first, second)])
        return reshaped(_arranged(x, letters, batch + first + second), shape)

    a, b = matrices(a, a_letters, rows, inner), matrices(b, b_letters, inner, columns)
    if rows or columns or not batch:
        product = matmul(a, b) if inner else a * b
    else:  # a matrix product for each of many short vectors is slow
        product = total(reshape(a, shape=b.shape) * b, axis=(len(batch),), keepdims=True)
    letters = batch + rows + columns
    return reshaped(product, tuple([lengths[c] for c in letters])), letters
