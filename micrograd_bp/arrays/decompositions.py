"""Eigenvalues, singular values, QR and least squares.

NumPy decomposes the numbers. Each result is then written as a function of the matrix's change
`a - detach(a)`, which is 0, so that it has NumPy's number and the derivatives of that formula.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from .._support import hooks
from . import degenerate, entries
from .dispatch import implements
from .value_array import as_array, each, holds_values, narrowed

_TIE = 1e-10  # of the largest. Across a smaller gap, rounding would leave under six digits
_EPS = np.finfo(float).eps
_COLUMNS = "the last columns of a complete basis are arbitrary. Pass {}"


class _Regular(NamedTuple):
    """For compiled code, which leaves the irregular matrices to an eager call."""

    function: Callable[..., tuple[Any, ...]]
    options: tuple[Any, ...]

    def __call__(self, a: Any) -> tuple[Any, ...]:
        *results, irregular = self.function(a, *self.options)
        if np.any(irregular):
            raise LinAlgError("repeated eigenvalues or singular values, or a deficient rank")
        return tuple(results)


def _in_numpy(function: Any, a: Any, shapes: list[Any], *options: Any) -> list[Any]:
    """Constants from a's numbers. The last marks the irregular places, or is None if none is."""
    if arrays := hooks.traced_arrays():
        stacks = [a.shape[:-2] + shape for shape in shapes]
        return [*arrays.call(_Regular(function, options), [a], stacks), None]
    *results, irregular = function(np.array(each(entries.number, a), float), *options)
    return [*results, irregular if irregular.any() else None]


def _matrix(a: Any) -> Any:
    if (a := as_array(a)).ndim < 2:
        raise LinAlgError(f"a matrix needs two axes, got shape {a.shape}")
    if not a.size:
        raise TypeError("the matrix is empty")
    return a


def mirrored(a: Any, lower: Any = True) -> Any:
    """The symmetric matrix that one triangle of `a` stands for."""
    a = a if lower else a.mT
    return np.where(np.tri(a.shape[-1], dtype=bool), a, a.mT)


def _change(a: Any) -> Any:
    return a - each(entries.detach, a)


def _diagonal(a: Any) -> Any:
    return np.diagonal(a, 0, -2, -1)


def _normalised(columns: Any) -> Any:
    return columns / np.sqrt(np.sum(columns * columns, -2, keepdims=True))


def _ties(w: Any) -> Any:
    """Whether each of the sorted `w` equals the one before it."""
    gaps = abs(np.diff(w, prepend=np.inf))
    return gaps <= _TIE * abs(w).max(-1, keepdims=True)


def _perturbed(gaps: Any, e: Any, ties: Any, vectors: bool) -> tuple[Any, Any]:
    """How a diagonal matrix's eigenvalues move when `e` is added, and its eigenvectors then.

    This is Rayleigh and Schrödinger's iteration. Each step gains one order of derivatives.
    """
    same = unit = np.eye(e.shape[-1], dtype=bool)
    if ties is not None:
        labels = np.cumsum(~ties, -1)
        same = labels[..., None] == labels[..., None, :]
    weights = np.where(same, 0.0, 1 / np.where(same, 1.0, gaps))
    x, moved = weights * e, e
    for _ in range(hooks.order.get()):  # one order more than is under way, for a `backward()`
        moved = e + e @ x
        x = weights * (moved - x * _diagonal(moved)[..., None, :])
    shifts = _diagonal(moved)
    turned = _normalised(x + unit) if vectors else None
    return (shifts, turned) if ties is None else degenerate.repeated(e, ties, shifts, turned)


def _eigh_numbers(a: Any) -> tuple[Any, ...]:
    w, v = np.linalg.eigh(a)
    return w, v, _ties(w) | ~np.isfinite(a).all()


@implements("linalg.eigh")
def _eigh(a: Any, UPLO: Any = "L", *, vectors: bool = True) -> Any:
    a, n = _matrix(a), np.shape(a)[-1]
    np.linalg.eigh(np.zeros((1 + (n != a.shape[-2]), 1)), UPLO)  # for NumPy's own errors
    a = mirrored(a, UPLO.upper() == "L")
    w, v, ties = _in_numpy(_eigh_numbers, a, [(n,), (n, n)])
    pair = type(np.linalg.eigh(np.eye(1)))
    if ties is not None and ties.all():  # a first eigenvalue ties with none before it
        w, v = (degenerate.unknown(x, a, "the matrix is not finite") for x in (w, v))
        return pair(w, v) if vectors else w
    shifts, turned = _perturbed(
        w[..., None, :] - w[..., None], v.mT @ _change(a) @ v, ties, vectors
    )
    return pair(w + shifts, v @ turned) if vectors else w + shifts


@implements("linalg.eigvalsh")
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _eigh(a, UPLO, vectors=False)


def _eig_numbers(a: Any) -> tuple[Any, ...]:
    w, v = np.linalg.eig(a)
    if np.imag(w).any():
        raise TypeError("this matrix has complex eigenvalues, and Values are real")
    with np.errstate(all="ignore"):  # rounding splits a defective one by much more than a tie
        is_irregular = _ties(np.sort(w.real)).any(-1) | ~(np.linalg.cond(v.real) < 1e6)
    return w.real, v.real, is_irregular


@implements("linalg.eig")
def _eig(a: Any, *, vectors: bool = True) -> Any:
    a, n = _matrix(a), np.shape(a)[-1]
    w, v, irregular = _in_numpy(_eig_numbers, a, [(n,), (n, n)])
    if irregular is not None:
        why = "an eigenvalue is repeated. For a symmetric matrix, use np.linalg.eigh"
        w, v = (degenerate.unknown(x, a, why) for x in (w, v))
    else:
        e = np.linalg.inv(v) @ _change(a) @ v
        shifts, turned = _perturbed(w[..., None, :] - w[..., None], e, None, vectors)
        w, v = w + shifts, _normalised(v @ turned) if vectors else v
    return type(np.linalg.eig(np.eye(1)))(w, v) if vectors else w


@implements("linalg.eigvals")
def _eigvals(a: Any) -> Any:
    return _eig(a, vectors=False)


def _finite_svd(a: Any, full: bool = False) -> Any:
    if not np.isfinite(a).all():  # on an inf, LAPACK never returns
        raise LinAlgError("SVD did not converge")
    return np.linalg.svd(a, full)


def _svd_numbers(a: Any, full: bool) -> tuple[Any, ...]:
    u, s, vh = _finite_svd(a, full)
    return u, s, vh, _ties(s) | (s <= _TIE * s[..., :1])


@implements("linalg.svd")
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """By the eigenvectors of AᵀA or AAᵀ, which is never formed."""
    if hermitian:
        raise TypeError("hermitian=True has no rule here. Leave it out, or use np.linalg.eigh")
    a, full = _matrix(a), bool(full_matrices and compute_uv)
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    shapes = [(m, m if full else k), (k,), (n if full else k, n)]
    u, s, vh, irregular = _in_numpy(_svd_numbers, a, shapes, full)
    left, right, change = (u, vh.mT, _change(a)) if m >= n else (vh.mT, u, _change(a).mT)
    zero = None if irregular is None else s <= _TIE * s[..., :1]
    image, moved = left[..., :k] * s[..., None, :], change @ right
    cross = image.mT @ moved
    gaps = (s[..., None, :] - s[..., None]) * (s[..., None, :] + s[..., None])
    ties = None if irregular is None else _ties(s)
    shifts, turned = _perturbed(gaps, cross + cross.mT + moved.mT @ moved, ties, compute_uv)
    size = s if zero is None else np.where(zero, 1.0, s)
    growth = np.sqrt(1 + shifts / size**2)
    values = s * growth
    thin = (image + moved) @ turned / (size * growth)[..., None, :] if compute_uv else None
    if zero is not None:
        values, thin = degenerate.vanishing(moved, left[..., :k], s, zero, values, thin)
    if not compute_uv:
        return values
    left, right = _completed(thin, left, "full_matrices=False"), right @ turned
    u, v = (left, right) if m >= n else (right, left)
    return type(np.linalg.svd(np.eye(1)))(u, values, v.mT)


def _completed(thin: Any, basis: Any, way_round: str) -> Any:
    """`thin`, and the columns of `basis` that it lacks. Only a single one is determined."""
    rest = basis[..., thin.shape[-1] :]
    if rest.shape[-1] == 1:
        rest = _normalised(rest - thin @ (thin.mT @ rest))
    elif rest.size:
        rest = degenerate.unknown(rest, thin, _COLUMNS.format(way_round))
    return np.concatenate([thin, rest], -1) if rest.size else thin


@implements("linalg.svdvals")
def _svdvals(x: Any) -> Any:
    return _svd(x, compute_uv=False)


def _qr_numbers(a: Any, mode: Any) -> tuple[Any, ...]:
    q, r = np.linalg.qr(a, mode)
    lengths = np.linalg.norm(a, axis=-2)[..., : min(a.shape[-2:])]
    return q, r, (abs(_diagonal(r)) <= _TIE * lengths) | ~np.isfinite(a).all()


@implements("linalg.qr")
def _qr(a: Any, mode: str = "reduced") -> Any:
    """A R⁻¹ is orthonormal today. Cholesky's factor of its Gram matrix keeps it so."""
    if mode not in ("reduced", "complete", "r"):
        raise TypeError("the mode must be reduced, complete or r")
    a, full = _matrix(a), mode == "complete"
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    shapes = [(m, m if full else k), (m if full else k, n)]
    q, r, deficient = _in_numpy(_qr_numbers, a, shapes, "complete" if full else "reduced")
    if deficient is not None:
        why = "the matrix's columns are dependent, or not finite, so Q and R are not determined"
        q, r = (degenerate.unknown(x, a, why) for x in (q, r))
    else:
        moved = q[..., :k] + _change(a)[..., :k] @ np.linalg.inv(r[..., :k, :k])
        low = np.linalg.cholesky(moved.mT @ moved)
        thin = moved @ np.linalg.inv(low).mT
        parts = [low.mT @ r[..., :k, :k], *([thin.mT @ a[..., k:]] if n > k else ())]
        below = [np.zeros_like(r[..., k:, :])] if r.shape[-2] > k else []
        r = np.concatenate([np.concatenate(parts, -1), *below], -2)
        q = _completed(thin, q, "mode='reduced'")
    return r if mode == "r" else type(np.linalg.qr(np.eye(1)))(q, r)


def _rank_numbers(a: Any, rcond: float) -> tuple[Any, ...]:
    u, s, vh = _finite_svd(a)
    return u, s, vh, s <= rcond * s[..., :1]


def _inverted(a: Any, rcond: float) -> tuple[Any, int]:
    """The pseudo-inverse, as Rᵀ (Cᵀ A Rᵀ)⁻¹ Cᵀ for bases of the columns and rows; and the rank."""
    (m, n), rank = a.shape[-2:], min(a.shape[-2:])
    u, s, vh, dropped = _in_numpy(_rank_numbers, a, [(m, rank), (rank,), (rank, n)], rcond)
    if dropped is not None and a.ndim > 2:
        return np.stack([_inverted(x, rcond)[0] for x in a]), 0
    change = _change(a)
    if dropped is not None:
        rank -= int(dropped.sum())
        is_rounding = s[rank] <= 100 * _EPS * s[0]
        u, s, vh = u[:, :rank], s[:rank], vh[:rank]
        outside = change - u @ (u.T @ change)
        if not (is_rounding and degenerate.is_still(outside - outside @ vh.T @ vh, a)):
            why = "the pseudo-inverse drops a singular value, and the matrix's rank may change"
            return degenerate.unknown(vh.T / s @ u.T, a, why), rank
    columns = u + change @ vh.mT / s[..., None, :] if rank < m else u
    rows = vh + u.mT @ change / s[..., None] if rank < n else vh
    middle = columns.mT @ (u * s[..., None, :] @ vh + change) @ rows.mT
    return rows.mT @ np.linalg.solve(middle, columns.mT), rank


@implements("linalg.pinv")
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Any:
    a = _matrix(a)
    if hermitian:
        a = mirrored(a)
    rcond = rtol if rcond is None else rcond
    return _inverted(a, max(a.shape[-2:]) * _EPS if rcond is None else float(rcond))[0]


@implements("linalg.lstsq")
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    if np.ndim(a) != 2 or np.ndim(b) not in (1, 2) or len(a) != len(b):
        raise LinAlgError("Incompatible dimensions")
    (m, n), b = np.shape(a), as_array(b)
    rcond = max(m, n) * _EPS if rcond is None else _EPS / 2 if rcond < 0 else float(rcond)
    if holds_values(a := as_array(a)):
        (inverse, rank), values = _inverted(a, rcond), _svdvals(a)
    else:
        a = narrowed(a, float)
        inverse, (*_, rank, values) = np.linalg.pinv(a, rcond), np.linalg.lstsq(a, a[:, 0], rcond)
    x = inverse @ b
    has_residuals = m > n and rank == n
    residuals = np.sum((b - a @ x).reshape(m, -1) ** 2, 0) if has_residuals else np.zeros(0)
    return x, residuals, rank, values
