"""A derivative at plain numbers, of a function that holds Values, such as a model's weights.

It depends on those, so it comes back as Values. Few are ever backpropagated, so its own graph is
made only when a backward pass arrives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..engine import Value, make_node, topological
from ..functions import array, dot
from ..ops import Call, Op
from .sweeps import gradient, holding

_CHANGED = (
    "backward() must run {} again, and it gives other numbers now. Pass x as a Value, as in "
    "bp.grad(f)(bp.Value(0.5)), and its derivative's graph is made at once"
)


def deferred(
    name: str, blocks: list[Any], held: Sequence[Value], as_graph: Callable[[], list[Any]]
) -> list[Any]:
    """Arrays of numbers, as Values that depend on `held`. `as_graph` gives them with a graph."""
    if any(value._inputs for value in held):
        seen: set[Value] = set()
        held = [v for value in held for v in topological(value, seen) if not v._inputs]
    data, numbers = [value._data for value in held], _flat(blocks, float)
    seeds: dict[int, float] = {}

    def push_call(_: Value) -> None:
        reached, weights = list(seeds), list(seeds.values())
        seeds.clear()
        if not reached:
            return
        entries = _flat(holding(held, np.array(data), as_graph), object)
        again = [getattr(entry, "_data", entry) for entry in entries]
        scale = np.abs(numbers[np.isfinite(numbers)]).max(initial=0.0)
        if not np.allclose(again, numbers, 1e-6, 1e-9 * scale + 1e-12, equal_nan=True):
            raise RuntimeError(_CHANGED.format(name))
        for value, slope in zip(held, gradient(dot(weights, entries[reached]), held), strict=True):
            value.grad += slope

    def output(k: int, number: float) -> Value:
        def push_output(node: Value) -> None:
            if node.grad:
                seeds[k] = node.grad

        return make_node(Op(f"[{k}]", push_output), (call,), (0.0, number))

    call = make_node(Call(name, push_call), tuple(held), (*data, 0.0))
    outputs = (output(*pair) for pair in enumerate(numbers.tolist()))
    return [array([next(outputs) for _ in range(np.size(x))]).reshape(np.shape(x)) for x in blocks]


def _flat(blocks: list[Any], dtype: type) -> Any:
    return np.concatenate([np.asarray(x, dtype).ravel() for x in blocks])
