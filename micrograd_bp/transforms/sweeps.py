"""The chain rule over a graph of Values, backward and forward, leaving every `.grad` as it was.

With `as_graph` the derivatives are Values, and can be differentiated in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._support.borrowing import from_zero
from .._support.faults import warn_if_corner
from .._support.hooks import building_graph, recorder
from .._support.trials import trying
from ..engine import Value, apply, propagate, topological
from ..functions import Scalar
from ..ops import OPS, Op, rebind

T = TypeVar("T")
Direction = Sequence[tuple[int, Any]]  # positions among the inputs, each with its tangent


def holding(params: Sequence[Value], theta: NDArray[np.float64], run: Callable[[], T]) -> T:
    """Call `run` while `params` have the numbers `theta`."""
    return trying(params, theta.ravel().tolist(), run)


def gradient(root: Value, wrt: Sequence[Value], order: list[Value] | None = None) -> list[float]:
    """∂root/∂v for each v of `wrt`."""
    order = order or topological(root)

    def run() -> list[float]:
        propagate(order)
        return [v.grad for v in wrt]

    return from_zero([*order, *wrt], run)


class Sweeps:
    """Between `wrt` and `outputs`. A node's local derivatives are made once, for all sweeps."""

    def __init__(self, outputs: Sequence[Value], wrt: Sequence[Value], as_graph: bool) -> None:
        self.outputs, self.wrt, self.as_graph = outputs, wrt, as_graph
        self._slopes: dict[Value, list[tuple[Value, Scalar]]] = {}
        self._depends: set[Value] = set(wrt)
        self._order: list[Value] | None = None
        self.leaves: set[Value] = set()  # all that a sweep has met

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
                [self._total((row[k], v) for k, v in way) for row in rows] for way in directions
            ]
        return [self._push(order, direction) for direction in directions]

    def _noted(self, order: list[Value]) -> list[Value]:
        self.leaves.update([node for node in order if not node._inputs])
        return order

    def _between(self) -> list[Value]:
        if self._order is None:
            seen, depends, self._order = set(self.wrt), self._depends, []
            for node in (
                node for root in self.outputs for node in self._noted(topological(root, seen))
            ):
                # A hand-written step that names no inputs could reach anything.
                unknown = node._rule.push and not node._inputs
                if unknown or any(isinstance(x, Value) and x in depends for x in node._inputs):
                    depends.add(node)
                    self._order.append(node)
        return self._order

    def _pull(self, root: Value) -> list[Any]:
        grads: dict[Value, Scalar] = {root: 1.0}
        for node in reversed(topological(root, set(self.wrt))):
            if node in self._depends and node in grads:
                for child, local in self._local(node, grads[node]):
                    term = self._product(grads[node], local)
                    grads[child] = grads[child] + term if child in grads else term
        return [grads.get(v, 0.0) for v in self.wrt]

    def _push(self, order: list[Value], direction: Direction) -> list[Any]:
        tangents = {self.wrt[k]: v for k, v in direction}
        for node in order:
            if pairs := [(tangents[x], local) for x, local in self._local(node) if x in tangents]:
                tangents[node] = self._total(pairs)
        return [tangents.get(y, 0.0) for y in self.outputs]

    def _local(self, node: Value, upstream: object = None) -> list[tuple[Value, Scalar]]:
        if node._rule.partials is None:
            raise NotImplementedError(
                f"the op {node._op!r} has a hand-written derivative, which cannot be "
                "differentiated again; write it with Value's own operations, or bp.primitive"
            )
        if building_graph.get() is not None and not recorder():
            warn_if_corner(node, upstream)
        if node not in self._slopes:
            if self.as_graph:
                then = map(_as_it_was, (*node._inputs, node), node._numbers)
                slopes = _on_values(node._rule.name)(*then)
            else:
                slopes = node._rule.partials(*node._numbers)
            # Only a constant 0 may be dropped. A Value that happens to be 0 has derivatives.
            self._slopes[node] = [
                (x, local)
                for x, local in zip(node._inputs, slopes, strict=True)
                if isinstance(x, Value) and x in self._depends and not _is_constant(local, 0)
            ]
        return self._slopes[node]

    def _total(self, pairs: Any) -> Any:
        terms = [self._product(a, b) for a, b in pairs]
        return sum(terms[1:], terms[0]) if terms else 0.0

    def _product(self, a: Scalar, b: Scalar) -> Scalar:
        if not self.as_graph:
            return a * b if a and b else 0.0
        if _is_constant(a, 1):
            return b
        return a if _is_constant(b, 1) else _lifted(OPS["chain"], a, b)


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
