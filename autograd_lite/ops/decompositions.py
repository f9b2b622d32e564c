"""Cholesky, QR, eigenvalues and singular values.

An op has one result, so the factors of a decomposition are stacked into one array and sliced apart.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .arithmetic import where
from .functions import implements, require
from .memory import in_c_order, matrix_by_matrix, memory_order, with_memory_order
from .op import Array, define, innermost, is_differentiated
from .places import stand_in
from .rearranging import diagonal_matrices, tril
from .solving import matrices, solve_triangular


def _eye_like(a: Array) -> Array:
    return np.eye(a.shape[-1], dtype=bool)


def _halved_lower(a: Array) -> Array:
    return tril(where(_eye_like(a), a / 2, a))


def _to_lower(g: Array) -> Array:
    """NumPy reads only the lower triangle of a symmetric matrix, so that is where the gradient goes."""
    return _halved_lower(g + g.mT)


def _over_gaps(g: Array, values: Array) -> Array:
    """g[i, j] / (values[j] - values[i]), and 0 on the diagonal."""
    gaps = values[..., None, :] - values[..., :, None]
    # A gap that is only rounding would give a plausible wrong number. As 0, it gives a visible NaN or inf.
    rounding = 16 * np.finfo(values.dtype).eps * np.abs(values).max(-1, keepdims=True, initial=0)
    gaps = where(np.abs(gaps) <= rounding[..., None], 0.0, gaps)
    return where(_eye_like(g), 0.0, g / where(_eye_like(g), 1.0, gaps))


def _upper_solve(a: Array, b: Array) -> Array:
    return solve_triangular(a, b, lower=False, unit_diagonal=False)


def _cholesky_rule(g: Array, out: Array, a: Array) -> Array:
    return _to_lower(_upper_solve(out.mT, _upper_solve(out.mT, _halved_lower(out.mT @ g)).mT))


def _qr(a: Array) -> Array:
    return np.concatenate(np.linalg.qr(a), axis=-2)


def _qr_rule(g: Array, out: Array, a: Array) -> Array:
    rows = a.shape[-2]
    q, r, to_q, to_r = out[..., :rows, :], out[..., rows:, :], g[..., :rows, :], g[..., rows:, :]
    mixed = (to_r @ r.mT).mT - to_q.mT @ q
    return _upper_solve(r, to_q.mT + (tril(mixed) + tril(mixed, -1).mT) @ q.mT).mT


def _eigh(a: Array, transposed: bool = False) -> Array:
    """If the user's matrix was `transposed` to bring its upper triangle down, NumPy must see it as it was.

    It gives the vectors other signs for the other triangle.
    """
    values, vectors = np.linalg.eigh(a.mT, "U") if transposed else np.linalg.eigh(a)
    return np.concatenate([values[..., None, :], vectors], axis=-2)


def _eigh_rule(g: Array, out: Array, a: Array, transposed: bool = False) -> Array:
    values, vectors = out[..., 0, :], out[..., 1:, :]
    inner = diagonal_matrices(g[..., 0, :]) + _over_gaps(vectors.mT @ g[..., 1:, :], values)
    return _to_lower(vectors @ inner @ vectors.mT)


def _eigvalsh_rule(g: Array, out: Array, a: Array) -> Array:
    vectors = eigh(a)[..., 1:, :]
    return _to_lower((g[..., None, :] * vectors) @ vectors.mT)


def _svd(a: Array) -> Array:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, s[..., None, :], vh.mT], axis=-2)


def _svd_parts(stacked: Array, rows: int) -> tuple[Array, Array, Array]:
    return stacked[..., :rows, :], stacked[..., rows, :], stacked[..., rows + 1 :, :]


def _svd_rule(g: Array, out: Array, a: Array) -> Array:
    rows, columns = a.shape[-2:]
    (u, s, v), (to_u, to_s, to_v) = _svd_parts(out, rows), _svd_parts(g, rows)
    turn_u, turn_v, across, down = u.mT @ to_u, v.mT @ to_v, s[..., None, :], s[..., :, None]
    turn = ((turn_u - turn_u.mT) * across + (turn_v - turn_v.mT) * down) / where(_eye_like(u), 1.0, across + down)
    result = u @ (diagonal_matrices(to_s) + _over_gaps(turn, s)) @ v.mT
    if rows > columns:
        return result + ((to_u - u @ turn_u) / across) @ v.mT
    return result + u @ ((to_v - v @ turn_v) / across).mT if rows < columns else result


def _svdvals_rule(g: Array, out: Array, a: Array) -> Array:
    u, _, v = _svd_parts(svd(a), a.shape[-2])
    return ((g * np.sign(out))[..., None, :] * u) @ v.mT  # like abs, a singular value has slope 0 at 0


def _completion_rule(g: Array, out: Array, a: Array, remedy: str, basis: Any) -> None:
    if is_differentiated(g) or np.any(innermost(g) != 0):
        raise ValueError(
            f"The columns that complete an orthonormal basis are arbitrary, and have no gradient. Use {remedy}."
        )


cholesky = define("cholesky", np.linalg.cholesky, _cholesky_rule, reads="out", core_ndim=2, selects=True)
qr = define("qr", _qr, _qr_rule, reads="out", core_ndim=2, selects=True)
eigh = define("eigh", _eigh, _eigh_rule, reads="out", core_ndim=2, selects=True)
eigvalsh = define("eigvalsh", np.linalg.eigvalsh, _eigvalsh_rule, core_ndim=2, selects=True)
svd = define("svd", _svd, _svd_rule, reads="out", core_ndim=2, selects=True)
svdvals = define("svdvals", np.linalg.svdvals, _svdvals_rule, core_ndim=2)
completion = define(
    "completion", lambda a, remedy, basis: basis(a)[..., min(a.shape[-2:]) :], _completion_rule, core_ndim=2
)


def _full_q(a: Array) -> Array:
    return np.linalg.qr(a, "complete").Q


def _full_singular_vectors(a: Array) -> Array:
    u, _, vh = np.linalg.svd(a)
    return u if a.shape[-2] > a.shape[-1] else vh.mT


@implements(np.linalg.cholesky, memory_order=matrix_by_matrix)
def _cholesky(a: Array, *, upper: bool = False) -> Array:
    return cholesky(matrices(a).mT).mT if upper else cholesky(matrices(a))


class QRResult(NamedTuple):
    Q: Array
    R: Array


@implements(np.linalg.qr)
def _np_qr(a: Array, mode: str = "reduced") -> Any:
    require("np.linalg.qr", "mode", mode, "reduced", "complete", "r")
    rows, columns = matrices(a).shape[-2:]
    stacked = qr(a[..., :rows] if rows < columns else a)
    q, r = stacked[..., :rows, :], np.triu(stacked[..., rows:, :])
    if rows < columns:
        r = np.concatenate([r, q.mT @ a[..., rows:]], axis=-1)
    elif rows > columns and mode == "complete":
        q = np.concatenate([q, completion(a, remedy="mode='reduced'", basis=_full_q)], axis=-1)
        r = np.pad(r, [(0, 0)] * (r.ndim - 2) + [(0, rows - columns), (0, 0)])
    r = with_memory_order(r, memory_order(np.triu(stand_in(a.shape, memory_order(a)))))  # as NumPy makes it
    return r if mode == "r" else QRResult(with_memory_order(q, matrix_by_matrix(q, a)), r)


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def _lower_triangle(a: Array, triangle: str) -> Array:
    require("np.linalg.eigh", "UPLO", triangle.upper(), "L", "U")
    return matrices(a).mT if triangle.upper() == "U" else matrices(a)


@implements(np.linalg.eigh)
def _np_eigh(a: Array, UPLO: str = "L") -> EighResult:
    lower = _lower_triangle(a, UPLO)
    stacked = eigh(lower, transposed=True) if UPLO.upper() == "U" else eigh(lower)
    return EighResult(stacked[..., 0, :], stacked[..., 1:, :])


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return eigvalsh(_lower_triangle(a, UPLO))


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@implements(np.linalg.svd)
def _np_svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    rows, columns = matrices(a).shape[-2:]
    a = in_c_order(tril(a) + tril(a, -1).mT) if hermitian else a
    if not compute_uv:
        return svdvals(a)
    u, s, v = _svd_parts(svd(a), rows)
    if full_matrices and rows != columns:
        rest = completion(a, remedy="full_matrices=False", basis=_full_singular_vectors)
        u, v = (np.concatenate([u, rest], axis=-1), v) if rows > columns else (u, np.concatenate([v, rest], axis=-1))
    u, s = (with_memory_order(part, matrix_by_matrix(part, a)) for part in (u, s))
    return SVDResult(u, s, in_c_order(v).mT if hermitian else with_memory_order(v.mT, matrix_by_matrix(v, a)))


@implements(np.linalg.svdvals)
def _svdvals(x: Array) -> Array:
    return svdvals(matrices(x))
