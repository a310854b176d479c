"""`scipy.linalg` and distances, by way of NumPy. Options that only tune the speed are ignored."""

from __future__ import annotations

import sys
from collections.abc import Callable
from math import factorial
from typing import Any

import numpy as np

from ..._support.hooks import traced_arrays
from ...arrays.decompositions import mirrored
from .operands import operand

# The coefficients of Padé's approximant of degree 13, which is exact to rounding up to a norm of 5.
_PADE = [factorial(26 - k) / factorial(k) / factorial(13 - k) for k in range(14)]
_SQUARINGS = 8  # a trace does a multiple of this many, and so serves a wide range of norms


def _triangle(a: Any, lower: Any) -> Any:
    a = np.atleast_2d(operand(a))
    return np.tril(a) if lower else np.triu(a)


def _refuse(name: str, **options: Any) -> None:
    for option, given in options.items():
        if given is not None and given is not False:
            raise TypeError(f"scipy.linalg.{name} does not take Values with {option}={given!r}")


def _solve(
    a: Any, b: Any, lower: Any = False, *, assume_a: Any = None, transposed: Any = False, **_: Any
) -> Any:
    kind, a = str(assume_a or "gen"), np.atleast_2d(operand(a))
    if kind.startswith(("sym", "her", "pos")):
        a = mirrored(a, lower)
    elif kind.endswith(" triangular"):
        a = _triangle(a, kind.startswith("lower"))
    elif not kind.startswith("gen"):
        _refuse("solve", assume_a=assume_a)
    if kind.startswith("pos"):
        return _cho_solve((np.linalg.cholesky(a), True), b)
    return np.linalg.solve(a.mT if transposed else a, np.atleast_1d(operand(b)))


def _solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: Any = False, unit_diagonal: Any = False, **_: Any
) -> Any:
    a = _triangle(a, lower)
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1.0, a)
    a, b = a.mT if trans in (1, 2, "T", "C") else a, operand(b)
    if bool(lower) == (trans in (1, 2, "T", "C")):
        return np.linalg.solve(a, b)
    # Reversed, it is an upper triangle, in which elimination never swaps a row.
    axis = max(-2, -b.ndim)
    return np.flip(np.linalg.solve(a[..., ::-1, ::-1], np.flip(b, axis)), axis).copy()


def _cholesky(a: Any, lower: Any = False, **_: Any) -> Any:
    return np.linalg.cholesky(np.atleast_2d(operand(a)), upper=not lower)


def _cho_factor(a: Any, lower: Any = False, **_: Any) -> Any:
    factor = _cholesky(a, lower)
    inside = np.tri(factor.shape[-1], dtype=bool)
    return np.where(inside if lower else inside.T, factor, operand(a)), lower


def _cho_solve(c_and_lower: Any, b: Any, **_: Any) -> Any:
    c, lower = c_and_lower
    return _solve_triangular(c, _solve_triangular(c, b, int(not lower), lower), int(lower), lower)


def _expm(A: Any) -> Any:
    """By scaling and squaring."""
    a = np.atleast_2d(operand(A))
    norm = abs(a).sum(-2, keepdims=True).max(-1, keepdims=True)
    halvings = np.clip(np.ceil(np.log2(np.maximum(norm, 1.0) / 5)), 0, 1100)
    a = a * 0.5**halvings
    powers = [np.eye(a.shape[-1]), a @ a]
    powers += [powers[1] @ powers[1]]
    powers += [powers[2] @ powers[1]]

    def series(coefficients: list[float]) -> Any:
        low = sum(c * x for c, x in zip(coefficients, powers, strict=False))
        high = sum(c * x for c, x in zip(coefficients[4:], powers[1:], strict=True))
        return low + powers[3] @ high

    even, odd = series(_PADE[::2]), a @ series(_PADE[1::2])
    result, done, most = np.linalg.solve(even - odd, even + odd), 0, halvings.max()
    at_once = _SQUARINGS if traced_arrays() else 1
    while (at_once > 1 and not done) or most > done:
        for k in range(done, done := done + at_once):
            result = np.where(halvings > k, result @ result, result)
    return result


def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    type: int = 1,
    **_: Any,
) -> Any:
    """SciPy's vectors may have other signs than NumPy's."""
    _refuse("eigh", subset_by_value=subset_by_value, type=type != 1 and type)
    a, back = mirrored(operand(a), lower), None
    if b is not None:
        back = np.linalg.inv(np.linalg.cholesky(mirrored(operand(b), lower))).mT
        a = back.mT @ a @ back
    part = (
        slice(None)
        if subset_by_index is None
        else slice(subset_by_index[0], subset_by_index[1] + 1)
    )
    if eigvals_only:
        return np.linalg.eigvalsh(a)[..., part]
    w, v = np.linalg.eigh(a)
    return w[..., part], (v if back is None else back @ v)[..., part]


def _qr(a: Any, *, mode: str = "full", pivoting: Any = False, **_: Any) -> Any:
    _refuse("qr", pivoting=pivoting, mode=mode not in ("full", "economic") and mode)
    return np.linalg.qr(operand(a), "complete" if mode == "full" else "reduced")


def _pinv(a: Any, *, atol: Any = None, rtol: Any = None, return_rank: Any = False, **_: Any) -> Any:
    _refuse("pinv", atol=atol, return_rank=return_rank)
    return np.linalg.pinv(operand(a), rtol=rtol)


def _lstsq(a: Any, b: Any, cond: Any = None, **_: Any) -> Any:
    x, residuals, *others = np.linalg.lstsq(operand(a), operand(b), cond or np.finfo(float).eps)
    return x, residuals[0] if np.ndim(b) == 1 and len(residuals) else residuals, *others


def _block_diag(*blocks: Any) -> Any:
    xs = [np.atleast_2d(operand(x)) for x in blocks]
    zeros = [[np.zeros((len(a), b.shape[1])) for b in xs] for a in xs]
    return np.block([[*row[:k], xs[k], *row[k + 1 :]] for k, row in enumerate(zeros)])


def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    if metric not in ("euclidean", "sqeuclidean", "cityblock") or options:
        raise TypeError("cdist and pdist take Values as euclidean, sqeuclidean or cityblock only")
    gaps = operand(XA)[:, None] - operand(XB)
    if metric == "sqeuclidean":
        return np.sum(gaps * gaps, -1)
    return np.linalg.norm(gaps, 2 if metric == "euclidean" else 1, -1)


def _squareform(X: Any, **_: Any) -> Any:
    if (x := operand(X)).ndim == 2:
        return x[np.triu_indices(len(x), 1)]
    places = sys.modules["scipy.spatial.distance"].squareform(np.arange(1, len(x) + 1))
    return np.append(0.0, x)[places]


DISTANCES: dict[str, Callable[..., Any]] = {
    "cdist": _cdist,
    "pdist": lambda X, **options: _squareform(_cdist(X, X, **options)),
    "squareform": _squareform,
}
RULES: dict[str, Callable[..., Any]] = {
    "solve": _solve,
    "solve_triangular": _solve_triangular,
    "cholesky": _cholesky,
    "cho_factor": _cho_factor,
    "cho_solve": _cho_solve,
    "expm": _expm,
    "eigh": _eigh,
    "eigvalsh": lambda a, b=None, **options: _eigh(a, b, eigvals_only=True, **options),
    "qr": _qr,
    "pinv": _pinv,
    "lstsq": _lstsq,
    "block_diag": _block_diag,
    "svd": lambda a, full_matrices=True, compute_uv=True, **_: np.linalg.svd(
        operand(a), full_matrices, compute_uv
    ),
    "svdvals": lambda a, **_: np.linalg.svdvals(operand(a)),
    "inv": lambda a, overwrite_a=False, **options: _solve(a, np.eye(np.shape(a)[-1]), **options),
    "det": lambda a, **_: np.linalg.det(operand(a)),
    "norm": lambda a, ord=None, axis=None, keepdims=False, **_: np.linalg.norm(
        operand(a), ord, axis, keepdims
    ),
}
