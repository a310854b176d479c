"""A function near one point, as `gradcheck` sees it: its gradient, its changes and its rounding."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ..._support.hooks import building_graph
from ...borrowing import within
from ...data.ndarrays import Array
from ...engine import Value, topological
from ...functions import array
from ...transforms.derivatives import Function, evaluate, jacobian
from ...transforms.sweeps import gradient, holding

EPSILON = float(np.finfo(float).eps)


class Probe:
    """A function around one point, with its outputs flattened."""

    def __init__(self, fn: Function, point: Array, args: tuple[Any, ...], x: Any = None) -> None:
        self.fn, self.point, self.args, self.x = fn, point, args, x
        claimed = self._jacobian()
        self.shape, self.claimed = claimed.shape, claimed.reshape(-1, point.size)
        if not claimed.size:
            raise ValueError("the function returned no numbers")
        self.value = self._value(point)

        given = array(point) if x is None else x
        # While a graph is being built, a jitted function shows its nodes.
        try:
            outputs = within(building_graph, True, lambda: self._outputs(given))
        except Exception:  # it needs substitutes, which only a derivative has
            outputs = array(evaluate(fn)(given, *args))
        graphs = [topological(y) for y in outputs.flat]
        self.nodes = {node for graph in graphs for node in graph}
        self.noise = np.array([_rounding_error(graph) for graph in graphs])

    def _outputs(self, x: Any) -> Any:
        return array(self.fn(x[()], *self.args))

    def _jacobian(self) -> Array:
        return np.asarray(evaluate(jacobian(self.fn))(self.point, *self.args))

    def _value(self, point: Array) -> Array:
        return np.ravel(evaluate(self.fn)(point, *self.args))

    def beside(self, j: int, step: float) -> Probe:
        return type(self)(self.fn, self.shifted(j, step), self.args, self.x)

    def scale(self, j: int) -> float:
        """A power of two of about the size of xⱼ, or 1. Steps that are such powers add exactly."""
        return math.ldexp(1.0, max(0, math.frexp(self.point.flat[j])[1] - 1))

    def shifted(self, j: int, step: float) -> Array:
        point = self.point.copy()
        point.flat[j] += step
        return point

    def moved(self, j: int, step: float) -> Array:
        try:
            return self._value(self.shifted(j, step))
        except Exception:  # it ran at the point itself, so this step left its domain
            return np.full(self.value.shape, np.nan)

    def changes(self, j: int, steps: Array) -> Array:
        """f(x ± step) − f(x), shaped (outputs, left and right, steps)."""
        moved: Array = np.array([[self.moved(j, sign * h) for h in steps] for sign in (-1, 1)])
        moved -= self.value
        return np.moveaxis(moved, 2, 0)


class ProbeInPlace(Probe):
    """The function uses the Values `x` directly, so they take each point's numbers for a while."""

    def __init__(self, fn: Function, point: Array, args: tuple[Any, ...], x: Any) -> None:
        holding(list(x.flat), point, partial(super().__init__, fn, point, args, x))

    def _jacobian(self) -> Array:
        outputs = self._outputs(self.x)
        rows = [gradient(y, list(self.x.flat)) for y in outputs.flat]
        return np.reshape(rows, outputs.shape + self.x.shape)

    def _value(self, point: Array) -> Array:
        def outputs() -> Array:
            return np.array([y.data for y in self._outputs(self.x).flat])

        return holding(list(self.x.flat), point, outputs)


def _rounding_error(graph: list[Value]) -> float:
    """To first order, each node's rounding reaches the result times that node's gradient."""
    slopes = gradient(graph[-1], graph)
    shares = (abs(node._data * slope) for node, slope in zip(graph, slopes, strict=True))
    return EPSILON * sum(filter(math.isfinite, shares))
