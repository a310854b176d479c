"""The chain rule over a graph of Values, backward and forward, leaving every `.grad` as it was.

With `as_graph` the derivatives are Values, and can be differentiated in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import isfinite
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._support.faults import warn_if_corner
from .._support.hooks import building_graph, recorder
from ..borrowing import from_zero
from ..engine import Value, apply, propagate, topological
from ..extra_ops import singularities
from ..extra_ops.singularities import LIVE, MOVING, REGULAR, SINGULAR, STEPWISE, on_floats
from ..functions import Scalar
from ..op_table import FirstOrder, Op, rebind
from ..ops import OPS
from .trials import trying

T = TypeVar("T")
Direction = Sequence[tuple[int, Any]]  # positions among the inputs, each with its tangent
_Edge = tuple[int, Value, Scalar]  # an operand's position, the operand, and its local derivative


def holding(params: Sequence[Value], theta: NDArray[np.float64], run: Callable[[], T]) -> T:
    """Call `run` while `params` have the numbers `theta`."""
    return trying(params, theta.ravel().tolist(), run)


def gradient(root: Value, wrt: Sequence[Value], order: list[Value] | None = None) -> list[float]:
    """∂root/∂v for each v of `wrt`."""
    order = order or topological(root)

    def run() -> list[float]:
        propagate(order, wrt)
        return [v.grad for v in wrt]

    return from_zero([*order, *wrt], run)


class Sweeps:
    """Between `wrt` and `outputs`. A node's local derivatives are made once, for all sweeps."""

    def __init__(self, outputs: Sequence[Value], wrt: Sequence[Value], as_graph: bool) -> None:
        self.outputs, self.wrt, self.as_graph = outputs, wrt, as_graph
        self._slopes: dict[Value, list[_Edge]] = {}
        self._kinds: dict[Value, list[Scalar]] = {}
        self._singular = False  # if no op is, 0 × inf is 0 throughout, and no marks are needed
        self._depends: set[Value] = set(wrt)
        self._order: list[Value] | None = None
        self.leaves: set[Value] = set()  # all that a sweep has met
        self.steps = 0  # roughly, in nodes of two operands

    def backward(self) -> list[list[Any]]:
        """For each output, its gradient."""
        if not self.as_graph:
            return [
                gradient(root, self.wrt, self._noted(topological(root))) for root in self.outputs
            ]
        self._between()
        return [self._pull(root) for root in self.outputs]

    def forward(self, directions: Sequence[Direction]) -> list[list[Any]]:
        """For each direction, the tangent of each output."""
        order = self._between()
        if not self.as_graph and any(node._rule.partials is None for node in order):
            rows = self.backward()  # a hand-written step goes only that way
            return [
                [_total([self._product(row[k], v) for k, v in way]) for row in rows]
                for way in directions
            ]
        self.steps += len(order) * len(directions)
        return [self._push(order, direction) for direction in directions]

    def _noted(self, order: list[Value]) -> list[Value]:
        self.leaves.update([node for node in order if not node._inputs])
        sample = order[::61]  # a long dot is one node, and eight of its operands cost as much
        self.steps += len(order) + 61 * sum(len(node._inputs) // 8 for node in sample)
        return order

    def _between(self) -> list[Value]:
        if self._order is None:
            seen, depends, self._order = set(self.wrt), self._depends, []
            for node in (
                node for root in self.outputs for node in self._noted(topological(root, seen))
            ):
                # A hand-written step that names no inputs could reach anything.
                unknown = node._rule.push and not node._inputs
                varies = any(isinstance(x, Value) and x in depends for x in node._inputs)
                if unknown or (varies and node._rule.name not in STEPWISE):
                    depends.add(node)
                    self._order.append(node)
                    self._singular = self._singular or self._is_singular(node)
        return self._order

    def _pull(self, root: Value) -> list[Any]:
        order = topological(root, set(self.wrt))[::-1]
        grads: dict[Value, Scalar] = {root: 1.0}
        marks = cache(partial(self._marks_back, order))
        for node in order:
            if node in self._depends and node in grads:
                upstream = grads[node]
                for j, (_, child, local) in enumerate(self._local(node, upstream)):
                    mark = None
                    if self._needs_mark(upstream, local):
                        mark = self._op("term_back", marks()[node], self._kinds_of(node)[j])
                    term = self._product(upstream, local, mark)
                    grads[child] = grads[child] + term if child in grads else term
        return [grads.get(v, 0.0) for v in self.wrt]

    def _marks_back(self, order: list[Value]) -> dict[Value, Scalar]:
        arrived: dict[Value, list[Scalar]] = {order[0]: [LIVE]}
        marks = {}
        for node in order:
            if node in self._depends and node in arrived:
                mark = marks[node] = self._largest(arrived[node])
                for (_, x, _), kind in zip(self._edges(node), self._kinds_of(node), strict=True):
                    arrived.setdefault(x, []).append(self._passed("mark_back", mark, kind))
        return marks

    def _push(self, order: list[Value], direction: Direction) -> list[Any]:
        tangents = {self.wrt[k]: v for k, v in direction}
        marks = cache(partial(self._marks_forward, order, direction))
        for node in order:
            terms = []
            for j, (_, x, local) in enumerate(self._local(node)):
                if x in tangents:
                    mark = marks()[node, j] if self._needs_mark(tangents[x], local) else None
                    terms.append(self._product(tangents[x], local, mark))
            if terms:
                tangents[node] = _total(terms)
        return [tangents.get(y, 0.0) for y in self.outputs]

    def _marks_forward(self, order: list[Value], direction: Direction) -> dict[Any, Scalar]:
        """For each edge, as its node and its place among that node's edges."""
        marks = {self.wrt[k]: self._op("where", v, MOVING, 0.0) for k, v in direction}
        of_edges: dict[Any, Scalar] = {}
        for node in order:
            edges = enumerate(zip(self._edges(node), self._kinds_of(node), strict=True))
            own = {
                (node, j): self._passed("mark_forward", marks[x], kind)
                for j, ((_, x, _), kind) in edges
                if x in marks
            }
            if own:
                marks[node] = self._largest(list(own.values()))
                of_edges |= own
        return of_edges

    def _needs_mark(self, a: Scalar, b: Scalar) -> bool:
        if not self._singular:
            return False
        x, y = _number(a), _number(b)
        # A product of two zeros is 0, but its own derivative turns on whether a choice made one.
        return not (x and y) and (not isfinite(x + y) or (self.as_graph and x == y))

    def _op(self, name: str, *xs: Scalar) -> Scalar:
        return on_floats(name, *map(_number, xs))

    def _passed(self, way: str, mark: Scalar, kind: Scalar) -> Scalar:
        return mark if _is_constant(kind, REGULAR) else self._op(way, mark, kind)

    def _largest(self, marks: list[Scalar]) -> Scalar:
        distinct = {id(mark): mark for mark in marks}.values()
        return self._op("maximum", *distinct) if len(distinct) > 1 else marks[0]

    def _keys(self, node: Value) -> list[int | None]:
        return [
            id(x) if isinstance(x, Value) and x in self._depends else None for x in node._inputs
        ]

    def _is_singular(self, node: Value) -> bool:
        if (name := node._rule.name) not in SINGULAR:
            return False
        last = node._inputs[-1]
        fixed = None if isinstance(last, Value) else last
        return singularities.is_singular(name, self._keys(node), fixed)

    def _kinds_of(self, node: Value) -> list[Scalar]:
        if node not in self._kinds:
            kinds = partial(
                singularities.kinds, self._op, node._rule.name, node._numbers, self._keys(node)
            )
            self._kinds[node] = [
                self._op("slope_kind", local, *kinds(k)) for k, _, local in self._edges(node)
            ]
        return self._kinds[node]

    def _local(self, node: Value, upstream: object = None) -> list[_Edge]:
        edges = self._edges(node)
        if building_graph.get() is not None and not recorder():
            warn_if_corner(node, upstream)
        return edges

    def _edges(self, node: Value) -> list[_Edge]:
        if isinstance(node._rule, FirstOrder):
            raise np.linalg.LinAlgError(f"no higher derivative is known here: {node._rule.why}")
        if node._rule.partials is None:
            raise NotImplementedError(
                f"the op {node._op!r} has a hand-written derivative, which cannot be "
                "differentiated again; write it with Value's own operations, or bp.primitive"
            )
        if node not in self._slopes:
            if self.as_graph:
                then = map(_as_it_was, (*node._inputs, node), node._numbers)
                slopes = _on_values(node._rule.name)(*then)
            else:
                slopes = node._rule.partials(*node._numbers)
            # A Value that happens to be 0 has derivatives, and a float may yet meet an inf.
            keeps_zeros = self._singular and not self.as_graph
            self._slopes[node] = [
                (k, x, local)
                for k, (x, local) in enumerate(zip(node._inputs, slopes, strict=True))
                if isinstance(x, Value)
                and x in self._depends
                and (keeps_zeros or not _is_constant(local, 0))
            ]
        return self._slopes[node]

    def _product(self, a: Any, b: Any, mark: Any = None) -> Any:
        if not self.as_graph:
            return (a * b if a and b else 0.0) if mark is None else singularities.term(a, b, mark)
        if _is_constant(a, 1):
            return b
        if _is_constant(b, 1):
            return a
        return _lifted(OPS["chain"], a, b) if mark is None else _lifted(OPS["term"], a, b, mark)


def _total(terms: list[Any]) -> Any:
    return sum(terms[1:], terms[0]) if terms else 0.0


def _number(x: Scalar) -> float:
    return x._data if isinstance(x, Value) else x


def _as_it_was(item: Scalar, number: float) -> Scalar:
    """An operand with its forward-time number, even if its `.data` has been set since."""
    if not isinstance(item, Value):
        return number
    if item._data is number:
        return item
    alias = apply(OPS["identity"], item)
    alias._data, alias._numbers = number, (number, number)
    return alias


def _is_constant(x: Scalar, number: float) -> bool:
    return not isinstance(x, Value) and x == number


def _lifted(op: Op, *xs: Scalar) -> Scalar:
    return apply(op, *xs) if any(isinstance(x, Value) for x in xs) else op.forward(*xs)


@cache
def _on_values(name: str) -> Callable[..., Any]:
    rule = OPS[name].partials
    assert rule is not None
    return rebind(rule, {op.name: partial(_lifted, op) for op in OPS.values()})
