"""A derivative at plain numbers, of a function that holds Values, such as a model's weights.

It depends on those, so it comes back as Values. Few are ever backpropagated, so its own graph is
made only when a backward pass arrives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._support.marks import Marks
from ..engine import Value, make_node, topological
from ..extra_ops.singularities import STEEP
from ..functions import array, dot
from ..op_table import Call, Output
from ..pytree import flatten, leaves, unflatten
from .blocks import bare, flat, numbers_of
from .sweeps import gradient, holding

_CHANGED = (
    "backward() must run {} again, and it gives other numbers now. Pass x as a Value, as in "
    "bp.grad(f)(bp.Value(0.5)), and its derivative's graph is made at once"
)


def as_values(
    derivative: Any, point: Any, kept: Any, held: Sequence[Value], found: tuple[Any, Any, Any]
) -> tuple[list[Any], list[Any], Any]:
    """`found` has the results, slopes and aux as floats. `kept` is an eager run's outcome."""
    values, slopes, aux = found
    point = point._replace(blocks=[x.copy() for x in point.blocks])
    extras, nest = flatten(aux)
    varying = [] if kept else [k for k, x in enumerate(extras) if _holds_floats(x)]
    wanted = len(values) if derivative.job in ("value_and_grad", "jvp") else 0

    def as_graph() -> list[Any]:
        try:
            graph = derivative.slopes(
                outcome := kept or derivative.run_as_written(point, True), True
            )
        except NotImplementedError:  # a compiled call within it has no second derivative
            graph = derivative.slopes(outcome := derivative.run_as_written(point, True), True)
        others = leaves(outcome.aux)
        return [*outcome.outputs[:wanted], *graph, *(others[k] for k in varying)]

    name = f"{derivative.job} {getattr(derivative.__wrapped__, '__name__', 'f')}"
    blocks = [*values[:wanted], *slopes, *(extras[k] for k in varying)]
    parts = iter(_deferred(name, blocks, held, as_graph))
    values = [next(parts) for _ in range(wanted)] or values
    slopes = [next(parts) for _ in slopes]
    for k in varying:
        extras[k] = bare(next(parts))
    return values, slopes, kept.aux if kept else unflatten(nest, extras)


def _deferred(
    name: str, blocks: list[Any], held: Sequence[Value], as_graph: Callable[[], list[Any]]
) -> list[Any]:
    """Arrays of numbers, as Values that depend on `held`. `as_graph` gives them with a graph."""
    if any(value._inputs for value in held):
        seen: set[Value] = set()
        held = [v for value in held for v in topological(value, seen) if not v._inputs]
    data, numbers = [value._data for value in held], flat(blocks)
    seeds: dict[int, float] = {}

    def push_call(node: Value, marks: Marks) -> None:
        # A seed of 0 that was computed may meet an infinite slope. One that was cut may not.
        live = None if all(seeds.values()) else marks.of_outputs(node)
        reached = list(seeds) if live is None else [op.place[1] for op, _ in live]
        weights = [Value(seeds[k]) for k in reached]
        seeds.clear()
        if not reached:
            return
        graph = holding(held, np.array(data), as_graph)
        entries = np.concatenate([np.asarray(x, object).ravel() for x in graph])
        scale = np.abs(numbers[np.isfinite(numbers)]).max(initial=0.0)
        if not np.allclose(numbers_of(entries), numbers, 1e-6, 1e-9 * scale + 1e-12, True):
            raise RuntimeError(_CHANGED.format(name))
        slopes = gradient(dot(weights, entries[reached]), [*held, *weights])
        for value, slope in zip(held, slopes, strict=False):
            value.grad += slope

    def output(k: int, number: float) -> Value:
        op = Output(f"[{k}]", lambda node: seeds.update({k: node.grad}))
        op.place = seeds, k
        return make_node(op, (call,), (0.0, number))

    rule = Call(name, push_call)
    rule.marks_below = lambda _: [STEEP] * len(held)
    call = make_node(rule, tuple(held), (*data, 0.0))
    outputs = (output(*pair) for pair in enumerate(numbers.tolist()))
    return [array([next(outputs) for _ in range(np.size(x))]).reshape(np.shape(x)) for x in blocks]


def _holds_floats(x: Any) -> bool:
    return type(x) is float or (type(x) is np.ndarray and x.dtype == float)
