"""np.linalg by elimination on entries. Each function takes a matrix, or a stack of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from .._support.hooks import recorder
from . import entries
from .dispatch import implements
from .entries import absolute, divide, dot, equal, number
from .value_array import (
    as_array,
    each,
    packed,
    plain,
)

Matrix = list[list[Any]]


class _Factors(NamedTuple):
    """The rows `order` of a matrix are LU, as far as the column `rank`, where a pivot was 0."""

    lu: Matrix
    order: list[int]
    sign: float
    rank: int


def _less_dot(start: Any, ws: list[Any], xs: list[Any]) -> Any:
    return start - dot(ws, xs) if ws else start


def _factor(matrix: Matrix) -> _Factors:
    lu, n, sign = [list(row) for row in matrix], len(matrix), 1.0
    order = list(range(n))
    for k in range(n):
        above = [row[k] for row in lu[:k]]
        column = [_less_dot(row[k], row[:k], above) for row in lu[k:]]
        best = (
            max(range(n - k), key=[absolute(x) for x in column].__getitem__)
            if recorder()
            else int(np.argmax([abs(number(x)) for x in column]))
        )
        pivot = column[best]
        if equal(pivot, 0):
            return _Factors(lu, order, sign, k)
        if best:
            sign, column[0], column[best] = -sign, pivot, column[0]
            lu[k], lu[k + best] = lu[k + best], lu[k]
            order[k], order[k + best] = order[k + best], order[k]
        for row, x in zip(lu[k + 1 :], column[1:], strict=True):
            row[k] = divide(x, pivot)
        lu[k][k] = pivot
        for j in range(k + 1, n):
            lu[k][j] = _less_dot(lu[k][j], lu[k][:k], [row[j] for row in lu[:k]])
    return _Factors(lu, order, sign, n)


def _solved(matrix: Matrix, right: Matrix) -> Matrix:
    lu, order, _, rank = _factor(matrix)
    if rank < len(lu):
        raise LinAlgError("Singular matrix")
    columns = [[right[k][j] for k in order] for j in range(len(right[0]) if right else 0)]
    for x in columns:
        for k, row in enumerate(lu):
            x[k] = _less_dot(x[k], row[:k], x[:k])
        for k, row in reversed(list(enumerate(lu))):
            x[k] = divide(_less_dot(x[k], row[k + 1 :], x[k + 1 :]), row[k])
    return [list(row) for row in zip(*columns, strict=True)]


def _singular_determinant(a: Any) -> Any:
    """0, with the derivatives of a determinant. Bird's algorithm needs no division."""
    x = a
    for _ in range(len(a) - 1):
        below = np.append(np.cumsum(np.diag(x)[::-1])[-2::-1], 0.0)
        x = (np.triu(x, 1) - np.diag(below)) @ a
    result = x[0, 0] if len(a) % 2 else -x[0, 0]
    return result - entries.detach(result)


def _pivots(matrix: Matrix) -> list[Any]:
    """Numbers whose product is the determinant."""
    lu, _, sign, k = _factor(matrix)
    pivots = [sign, *(lu[i][i] for i in range(k))]
    if k < len(lu):
        a = as_array(lu)
        pivots.append(_singular_determinant(a[k:, k:] - a[k:, :k] @ a[:k, k:] if k else a))
    return pivots


def _square(a: Any) -> Any:
    a = a if isinstance(a, np.ndarray) else plain(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"the last two axes must be of equal length, got shape {a.shape}")
    return a


def _stacked(rule: Callable[..., Any], shape: tuple[int, ...], *arrays: Any) -> Any:
    """`rule` on each matrix of the stacks. It gives a result of `shape`."""
    stack = np.broadcast_shapes(*(a.shape[:-2] for a in arrays))
    arrays = tuple(np.broadcast_to(plain(a), stack + a.shape[-2:]) for a in arrays)
    results = (rule(*(a[at].tolist() for a in arrays)) for at in np.ndindex(stack))
    return packed((x for result in results for x in plain(as_array(result)).flat), stack + shape)


@implements("linalg.solve")
def _solve(a: Any, b: Any) -> Any:
    a, b = _square(a), plain(b)
    if b.ndim == 1:
        return _solve(a, b[:, None])[..., 0]
    if b.ndim == 0 or b.shape[-2] != a.shape[-1]:
        raise ValueError(f"np.linalg.solve got a matrix of shape {a.shape}, and b of {b.shape}")
    return _stacked(_solved, b.shape[-2:], a, b)


@implements("linalg.inv")
def _inv(a: Any) -> Any:
    return _solve(a, np.eye(_square(a).shape[-1]))


@implements("linalg.det")
def _det(a: Any) -> Any:
    return _stacked(lambda m: reduce(operator.mul, _pivots(m)), (), _square(a))


@implements("linalg.slogdet")
def _slogdet(a: Any) -> Any:
    def rule(matrix: Matrix) -> list[Any]:
        pivots = _pivots(matrix)
        size = sum(entries.log(absolute(x)) for x in pivots)
        return [math.prod(1.0 - 2.0 * entries.lt(x, 0) - entries.eq(x, 0) for x in pivots), size]

    both = _stacked(rule, (2,), _square(a))
    return type(np.linalg.slogdet(np.eye(1)))(both[..., 0][()], both[..., 1][()])


@implements("linalg.cholesky")
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    def rule(matrix: Matrix) -> Matrix:
        low: Matrix = [[0.0] * len(matrix) for _ in matrix]
        for i, row in enumerate(low):
            for j in range(i):
                row[j] = divide(_less_dot(matrix[i][j], row[:j], low[j][:j]), low[j][j])
            rest = _less_dot(matrix[i][i], row[:i], row[:i])
            if entries.less_equal(rest, 0):
                raise LinAlgError("Matrix is not positive definite")
            row[i] = entries.sqrt(rest)
        return low

    a = _square(a)
    return _stacked(rule, a.shape[-2:], a.mT).mT if upper else _stacked(rule, a.shape[-2:], a)


@implements("linalg.matrix_power")
def _matrix_power(a: Any, n: Any) -> Any:
    a, n = _square(as_array(a)), operator.index(n)
    if n < 0:
        a, n = np.linalg.inv(a), -n
    if n < 2:
        return a if n else as_array(np.broadcast_to(np.eye(a.shape[-1]), a.shape))
    half = _matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half


@implements("linalg.vector_norm")
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x, along = as_array(x), {"axis": axis, "keepdims": keepdims}
    if isinstance(ord, str):
        raise ValueError(f"a vector has no norm of order {ord!r}")
    if ord == 2:
        return each(entries.length, np.sum(x * x, **along))
    if ord == 0:
        return np.count_nonzero(x, **along) * 1.0
    if abs(ord) == math.inf:
        return (np.max if ord > 0 else np.min)(abs(x), **along)
    return (
        np.sum(abs(x), **along) if ord == 1 else np.power(np.sum(abs(x) ** ord, **along), 1 / ord)
    )


@implements("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_array(x)
    axes = np.arange(x.ndim) if axis is None else np.atleast_1d(axis)
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return _vector_norm(x, axis=axis, keepdims=keepdims)
    if len(axes) == 1:
        return _vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        values = np.linalg.svdvals(np.moveaxis(x, axes.tolist(), (-2, -1)))
        size = values.sum(-1) if ord == "nuc" else values[..., 0 if ord == 2 else -1][()]
        return np.expand_dims(size, tuple(axes)) if keepdims else size
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    sums = abs(x).sum(axes[0 if abs(ord) == 1 else 1], keepdims=True)
    return (np.max if ord > 0 else np.min)(sums, tuple(axes), keepdims=keepdims)


@implements("linalg.matrix_norm")
def _matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)
