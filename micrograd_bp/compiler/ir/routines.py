"""Array calls: nodes that NumPy computes. Those of linear algebra have derivatives, as arrays."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import Shape, Strided, computed, contracted, dense, whole
from .loops import Builder, Head

Floats = NDArray[np.float64]


class Routine(NamedTuple):
    """Its node holds the results in turn, and then 1, or 0 if it raised or gave other shapes."""

    function: Callable[..., Any]  # from arrays to an array, or a tuple of them
    operands: tuple[Strided, ...]  # how each lies in its array
    results: tuple[Shape, ...]

    def views(self, arrays: Sequence[Any]) -> list[Floats]:
        """The operands, in the memory of their arrays."""
        return [
            np.ndarray(x.shape, float, array, 8 * x.offset, [8 * step for step in x.strides])
            for x, array in zip(self.operands, arrays, strict=True)
        ]

    def run(self, xs: Sequence[Floats], out: Floats) -> None:
        out[-1], start = 1.0, 0
        try:
            with np.errstate(all="ignore"):
                if self.function is np.matmul:  # which spares a copy
                    np.matmul(xs[0], xs[1], out=out[:-1].reshape(self.results[0]))
                    return
                found = self.function(*xs)
            found = found if isinstance(found, tuple) else (found,)
            for y, shape in zip(found, self.results, strict=True):
                if np.shape(y) != shape:
                    raise ValueError
                out[start : (start := start + prod(shape))].reshape(shape)[...] = y
        except Exception:  # a guard fails, and the next trace meets the error itself
            out[:-1], out[-1] = np.nan, 0.0


def call(
    graph: Builder, function: Callable[..., Any], xs: Sequence[Strided], shapes: Sequence[Shape]
) -> tuple[list[Strided], int]:
    """The results of `function`, which have those `shapes`; and whether it gave them."""
    xs = [
        x if graph.size(x.node) and x[4:] == ((), None) else dense(whole(graph, x), x.shape)
        for x in xs
    ]
    routine = Routine(function, tuple(x._replace(node=-1) for x in xs), tuple(shapes))
    size = sum(map(prod, shapes))
    node = graph.add((Head("call", size + 1, routine), *(x.node for x in xs)))
    return results(routine, node), graph.take(graph.const(size), node)


def results(routine: Routine, node: int) -> list[Strided]:
    shapes = routine.results
    return [
        dense(node, shape)._replace(offset=sum(map(prod, shapes[:k])))
        for k, shape in enumerate(shapes)
    ]


def slogdet(a: Floats) -> tuple[Floats, Floats]:
    """It fails for a singular matrix, where its derivative's inverse does not exist."""
    sign, size = np.linalg.slogdet(a)
    if not np.all(sign):
        raise np.linalg.LinAlgError
    return sign, size


def stable_order(a: Floats) -> NDArray[np.intp]:
    return np.argsort(a, kind="stable")


def has_derivative(routine: Routine) -> bool:
    """A solver's first result has one by the first `inputs` entries of its first operand."""
    function = routine.function
    return bool(function.inputs) if hasattr(function, "inputs") else function in ADJOINTS


def _of_solver(
    graph: Builder, function: Any, xs: list[Strided], seed: Strided, active: Container[int]
) -> list[tuple[Strided, Strided]]:
    """Its `derivative` has each row followed by that row's tangents."""
    table, (rows, n) = graph.nodes[xs[0].node], seed.shape
    way = tuple(k for k in range(function.inputs) if table[0] != "table" or table[1 + k] in active)
    if not way:
        return []
    (found,), _ = call(graph, function.derivative(way), xs, [(rows, (1 + len(way)) * n)])
    slopes = Strided(found.node, (rows, len(way), n), (found.strides[0], n, 1), n)
    shares = contracted(graph, seed, slopes, [[0, 2], [0, 1, 2], [1]], "chain")
    return [
        (Strided(xs[0].node, offset=k), Strided(shares.node, offset=j * shares.strides[0]))
        for j, k in enumerate(way)
    ]


def pulled(
    graph: Builder, node: int, adjoint: int, active: Container[int]
) -> list[tuple[Strided, Strided]]:
    """Each operand of a call that has a derivative, with its share of the call's `adjoint`."""
    head, *arrays = graph.nodes[node]
    routine: Routine = head.detail
    xs = [x._replace(node=k) for x, k in zip(routine.operands, arrays, strict=True)]
    if hasattr(routine.function, "inputs"):
        return _of_solver(graph, routine.function, xs, results(routine, adjoint)[0], active)
    rule = ADJOINTS[routine.function]
    shares = rule(_Matrices(graph), *xs, results(routine, node)[-1], results(routine, adjoint)[-1])
    return list(zip(xs, shares, strict=True))


class _Matrices(NamedTuple):
    """Operations on stacks of matrices."""

    graph: Builder

    def times(self, a: Strided, b: Strided) -> Strided:
        stack = range(3, len(a.shape) + 1)
        labels = [*stack, 0, 1], [*stack, 1, 2], [*stack, 0, 2]
        return contracted(self.graph, a, b, labels, "chain")

    def each(self, name: str, *xs: Strided) -> Strided:
        return computed(self.graph, partial(self.graph.op, name), xs)

    def solve(self, a: Strided, b: Strided) -> Strided:
        return call(self.graph, np.linalg.solve, [a, b], [b.shape])[0][0]

    def inverse(self, a: Strided) -> Strided:
        return self.solve(a, self.like(a, np.eye(a.shape[-1])))

    def like(self, a: Strided, numbers: Floats) -> Strided:
        return dense(self.graph.literal(numbers), numbers.shape).broadcast(a.shape)


def _transposed(a: Strided) -> Strided:
    n = len(a.shape)
    return a.permuted([*range(n - 2), n - 1, n - 2])


def _of_solve(m: _Matrices, a: Strided, b: Strided, x: Strided, seed: Strided) -> list[Strided]:
    share = m.solve(_transposed(a), seed)
    return [m.each("neg", m.times(share, _transposed(x))), share]


def _of_slogdet(m: _Matrices, a: Strided, size: Strided, seed: Strided) -> list[Strided]:
    spread = seed._replace(shape=a.shape, strides=(*seed.strides, 0, 0))
    return [m.each("chain", spread, _transposed(m.inverse(a)))]


def _of_cholesky(m: _Matrices, a: Strided, low: Strided, seed: Strided) -> list[Strided]:
    """With Φ the lower triangle and half the diagonal, it is Φ(S + Sᵀ), S = L⁻ᵀ Φ(Lᵀ L̄) L⁻¹."""
    n, inverse = a.shape[-1], m.inverse(low)
    below, half = m.like(a, np.tri(n)), m.like(a, np.tri(n) - np.eye(n) / 2)
    inner = m.each("chain", half, m.times(_transposed(low), m.each("chain", below, seed)))
    s = m.times(_transposed(inverse), m.times(inner, inverse))
    return [m.each("chain", half, m.each("add", s, _transposed(s)))]


# Each takes the operands, the last result and its adjoint. Other calls have no derivative.
ADJOINTS: dict[Callable[..., Any], Callable[..., list[Strided]]] = {
    np.linalg.solve: _of_solve,
    slogdet: _of_slogdet,
    np.linalg.cholesky: _of_cholesky,
}
