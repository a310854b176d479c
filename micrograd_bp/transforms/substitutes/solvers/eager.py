"""A solver's call outside a trace. SciPy calls the user's own function, which makes Values.

All derivatives that are under way are found at once, since what the function captures may change.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import copy_context
from itertools import chain
from typing import Any, NoReturn

import numpy as np

from ...._support import hooks
from ....arrays import entries
from ....arrays.value_array import as_array, packed
from ....data.ndarrays import Array
from ....engine import Value, apply
from ....extra_ops.singularities import STEPWISE
from ....functions import as_value
from ....ops import OPS
from ...blocks import numbers_of
from ...sweeps import Sweeps
from .problems import BRANCHES, Problem, System, Ways

Callback = Callable[[Any, Any], Any]  # from t and a flat y


class Observer:
    """The `hooks.Recorder` of one evaluation. It adds the older Values that are used to `met`."""

    arrays, is_plain, printed = None, True, False

    def __init__(self, met: dict[int, Value]) -> None:
        self.met, self.mode = met, list[object]()
        self.made: dict[int, tuple[int, Value]] = {}  # each with its turn

    def run(self, order: int, function: Callable[..., Any], *args: Any) -> Any:
        context = copy_context()
        context.run(hooks.active.set, self)
        context.run(hooks.order.set, order)
        return context.run(function, *args)

    def use(self, xs: Any) -> None:
        for x in xs:
            if isinstance(x, Value) and id(x) not in self.made:
                self.met[id(x)] = x

    def node(self, node: Value) -> None:
        if node._rule.partials is None:
            self.refuse(getattr(node._rule, "why", "a hand-written derivative"))
        self.use(node._inputs)
        self.leaf(node, None)
        if (name := node._rule.name) in BRANCHES:
            op = OPS[BRANCHES[name]]
            self.mode.append(str(op.forward(*node._numbers[: op.arity])))  # as text, NaN is NaN
        elif name in STEPWISE and name != "detach":
            self.mode.append(str(node._data))

    def leaf(self, leaf: Value, data: object) -> None:
        self.made[id(leaf)] = len(self.made), leaf

    def compare(self, test: Callable[[Any, Any], Any], a: Value, b: Any) -> Any:
        self.use((a, b))
        outcome = bool(test(a._data, b._data if isinstance(b, Value) else b))
        # In a sort all outcomes are true, and what changes is who meets whom.
        who = (self.made.get(id(x), (id(x),))[0] for x in (a, b) if isinstance(x, Value))
        self.mode += outcome, test, *who
        return outcome

    def take(self, table: Any, index: Any) -> Any:
        return None

    def is_blank(self, value: Any) -> bool:
        return False

    def peek(self, value: Any, if_any: bool = False) -> None:
        self.use([value])

    def refuse(self, reason: str) -> NoReturn:
        raise TypeError(f"a solver's function must only compute with its Values ({reason})")


class _Field:
    def __init__(self, callback: Callback) -> None:
        self.callback, self.size = callback, 0
        self.met: dict[int, Value] = {}
        self.theta: list[Value] = []

    def system(self, ways: Ways) -> System:
        def f(t: float, y: Array) -> tuple[Array, object]:
            observer = Observer(self.met)
            given = y.tolist() if ways else y.copy()
            found = observer.run(len(ways), self._results, ways, np.float64(t), given, False)
            observer.use(found)
            return np.array([x._data if isinstance(x, Value) else x for x in found], float), tuple(
                observer.mode
            )

        return f

    def _results(self, ways: Ways, t: float, y: Any, as_graph: bool) -> list[Any]:
        if not ways:
            return list(np.asarray(self.callback(t, y)).flat)
        n = len(y) // (1 + len(ways[-1]))
        state = [apply(OPS["identity"], x) for x in y[:n]]
        found = list(map(as_value, self._results(ways[:-1], t, as_array(state), True)))
        directions = [
            [*enumerate(y[n * j : n * j + n]), *[(n + k, 1.0)] * (k < self.size)]
            for j, k in enumerate(ways[-1], 1)
        ]
        if observer := hooks.recorder():
            observer.use(found)  # type: ignore[attr-defined]
        return [*found, *chain(*Sweeps(found, [*state, *self.theta], as_graph).forward(directions))]


def solve(
    problem: Problem, callbacks: Sequence[Callback], start: Any, data: Sequence[Any]
) -> list[Any]:
    """The problem's results. If the first has a derivative, it is Values."""
    fields, numbers = list(map(_Field, callbacks)), list(map(numbers_of, data))
    values, *others = problem.solve(fields, numbers_of(start), *numbers)
    if not problem.has_derivative:
        return [values, *others]
    field, order = fields[0], hooks.order.get()
    for _ in range(4):  # the second solve takes other steps, and may meet other Values
        field.theta, field.size = list(field.met.values()), len(field.met)
        inputs = [*field.theta, *start.flat]
        way = tuple(k for k, x in enumerate(inputs) if isinstance(x, Value))
        if not way or not order:
            tangents = np.zeros((len(values), (1 + len(way)) * values.shape[1]))
            break
        tangents = problem.tangents(field, (way,) * order, numbers_of(as_array(inputs)), *numbers)
        if len(field.met) == field.size:
            break
    else:
        raise problem.failure("its function keeps Values from one evaluation for the next")
    changes = [inputs[k] - entries.detach(inputs[k]) for k in way]
    return [_taylor(values, tangents, changes, order or 1), *others]


def _taylor(values: Array, tangents: Array, changes: list[Value], order: int) -> Any:
    """The polynomial in `changes`, which are 0, that has these derivatives."""
    if not changes:
        return as_array(values)
    rows, n = values.shape
    table: Any = np.moveaxis(tangents.reshape(rows, *[1 + len(changes)] * order, n), -1, 1)
    terms = table[(..., *[slice(1, None)] * order)]
    for k in reversed(range(order)):
        lower = table[(..., *[slice(1, None)] * k, *[0] * (order - k))] if k else values
        slopes = (terms / (k + 1)).reshape(-1, len(changes)).tolist()
        pairs = zip(slopes, lower.ravel().tolist(), strict=True)
        terms = packed((entries.dot(row, changes, x) for row, x in pairs), lower.shape)
    return terms
