"""A trace's graph once it has arrays or loops, and what is known of its numbers.

NumPy calls are recorded, and not run. So a Value that comes out of an array or a loop is *blank*:
its number is a placeholder, until something is to be decided by it. Then it is evaluated. Within a
loop it has no one number, so a branch is followed both ways, or else the loop is unrolled.
"""

from __future__ import annotations

import math
import weakref
from collections import ChainMap
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ...data.ndarrays import Array, span
from ...engine import Value
from ...errors import Declined
from ...op_table import Op
from ...user_lines import Line, describe, user_line
from ..ir.arrays import computed, dense
from ..ir.graph import SOURCE, Graph
from ..ir.loops import MAX, Builder, Head, kind_of, operands, writes

if TYPE_CHECKING:
    from .recorder import Recorder

# The numbers of a graph's outputs, from its sources and inputs; and whether rows have branches.
Evaluate = Callable[[Graph, Sequence[float], Sequence[Array], bool], Array]
# Code for a graph without inputs. It gives the outputs' numbers, or that of a guard that fails.
Compile = Callable[[Graph], Callable[[Array], Array | int]]

_MOST_BRANCHES = 200
_CALLS_PER_EVALUATION = 8  # it takes as long as that many of NumPy


class NoRule(Exception):
    """A NumPy call cannot be recorded as a whole."""


class Fork:
    """An open loop, and the decisions of one run of its body: each condition, and its outcome."""

    def __init__(self, axis: int, site: Line) -> None:
        self.axis, self.site, self.runs = axis, site, 0
        self.planned: list[bool] = []
        self.taken: list[tuple[int, bool]] = []
        self.lines: dict[Line, bool] = {}  # the latest outcome at each


def _no_graph(_: Value) -> NoReturn:
    raise RuntimeError("this Value was kept from within a jitted function. Return it instead")


_ENTRY = Op("entry", _no_graph)


class Context:
    """Unless it `checks_now`, it assumes what is usual, such as that an index is in range."""

    compile: Compile

    def __init__(self, recorder: Recorder, evaluate: Evaluate, checks_now: bool) -> None:
        self.recorder, self.evaluate, self.checks_now = recorder, evaluate, checks_now
        self.forks: list[Fork] = []
        self.inputs: list[Array] = []
        self.held: set[int] = set()  # the inputs that must keep today's numbers
        self.assumed: set[int] = set()  # guards that were not evaluated
        self.whole_numbers: set[int] = set()  # arrays of ints or bools
        self.in_rule = False  # whether it is recording one generic entry of an array
        self._values: dict[int, Value] = {}
        self._numbers: dict[int, Any] = recorder.numbers  # it gains arrays
        self._settled: set[int] = set()
        self._rows: dict[int, tuple[int, int]] = {}  # a row's step, and its place in a known array
        self.has_branches = self.truncated = self.has_derivative = False
        self.unused: set[int] = set()  # the blocks that no derivative has taken yet

    @cached_property
    def graph(self) -> Builder:
        return Builder(self.recorder.nodes)

    @property
    def level(self) -> int:
        return self.forks[-1].axis if self.forks else self.graph.top

    def input(self, array: Array) -> int:
        k = self.graph.add((Head("input", len(span(array)), len(self.inputs)),))
        self.inputs.append(array)
        self._numbers[k] = span(array)
        return k

    def node(self, x: Value | float) -> int:
        if not isinstance(x, Value):
            return self.graph.const(x)
        self._values.setdefault(k := self.recorder.find(x), x)
        if not self.recorder.is_blank(x):
            self._numbers[k] = x._data
        return k

    def value(self, k: int) -> Value:
        if k not in self._values:
            value, number = object.__new__(Value), self._at_hand(k)
            value._rule, value._inputs, value._numbers, value.grad = _ENTRY, (), (), 0
            value._data = 1.0 if number is None else number
            self.recorder.adopt(value, k, is_blank=number is None)
            self._values[k] = value
        return self._values[k]

    def fresh(self, k: int) -> int:
        """A node to differentiate by, which varies with the rows of the open loops."""
        new, number = self.graph.fresh(self.level, k), self._numbers.get(k, self._at_hand(k))
        if number is not None and not self.forks:
            self._numbers[new] = number
        return new

    def _at_hand(self, k: int) -> float | None:
        graph, node = self.graph, self.graph.nodes[k]
        if node[0] == "take" and node[2] in self._numbers:
            place = graph.affine(node[1])
            return self._numbers[node[2]].item(place[0]) if place and not place[1] else None
        return None if graph.size(k) else self._numbers.get(k, graph.number(k))

    def unroll(self, level: int, use: str) -> NoReturn:
        """The loop of that level must be traced row by row."""
        if self.in_rule:
            raise NoRule
        self.recorder.fall_back(next(x.site for x in self.forks if x.axis == level), use)

    def decline(self, why: str, lasting: bool = True) -> NoReturn:
        """The call must run eagerly."""
        if not self.recorder.fault:
            self.recorder.fault = fault = Declined(describe(user_line(), why))
            fault.lasting = lasting
        raise self.recorder.fault

    def number(self, k: int) -> Any:
        """Today's float, or array."""
        graph = self.graph
        if (level := graph.level(k)) != graph.top:
            self.unroll(level, "a step that needs the number in each row")
        if (number := self._at_hand(k)) is not None:
            return number
        if k not in self._numbers:
            self._evaluate([k])
        return graph.numbers(k) if kind_of(graph.nodes[k]) == "literal" else self._numbers[k]

    def live_arrays(self) -> Collection[int]:
        """The array nodes that the program still holds."""
        return ()

    def let_go(self) -> None:
        """Of the Values, so that those which the program has stored can be told."""
        self._values.clear()

    def _evaluate(self, roots: list[int]) -> None:
        """All that is found on the way is kept, so that a loop with a test costs linear time."""
        graph, numbers = self.graph, self._numbers
        self.recorder.count_call(_CALLS_PER_EVALUATION)
        # A row has read its own entry of an array, so its steps are known where the array is.
        live = [k for k in self.live_arrays() if kind_of(graph.nodes[k]) == "scatter"]
        live = [k for k in live if graph.level(k) == graph.top and graph.is_tiled(k)]
        rows = {k: x for k in live if len(graph.nodes[k]) == 5 for x in writes(graph.nodes[k])}
        rows = {k: x for k, x in rows.items() if graph.level(x.x) == x.axis != graph.top}
        order = graph.needed(roots, ChainMap[int, Any](numbers, self._rows))
        stored = [self._rows[k] for k in order if k in self._rows]
        known = {*(k for k in order if k in numbers), *(array for _, array in stored)}
        scalars = sorted(k for k in known if not graph.size(k) and graph.number(k) is None)
        arrays = sorted(k for k in known if graph.size(k))
        part = Builder([SOURCE] * len(scalars))
        new = {k: j for j, k in enumerate(scalars)}
        new |= {k: part.add((Head("input", graph.size(k), j),)) for j, k in enumerate(arrays)}
        for k in (k for k in order if k in self._rows):
            index, array = self._rows[k]
            new[k] = part.take(*part.copy(graph, [index, array], new))
        inside, fixed = set(order), ("const", "literal", "table", "axis")
        wanted = [k for k in order if k in roots or kind_of(graph.nodes[k]) not in fixed]
        wanted += [k for k, x in rows.items() if x.x in inside and k not in inside]
        wanted = [k for k in wanted if graph.level(k) == graph.top and k not in numbers]
        outputs = tuple(part.copy(graph, wanted, new))
        whole = Graph(tuple(part.nodes), tuple(range(len(scalars))), outputs, ())
        given, inputs = ([numbers[k] for k in x] for x in (scalars, arrays))
        found, start = self.evaluate(whole, given, inputs, self.has_branches), 0
        for k in wanted:
            size = graph.size(k)
            numbers[k] = found[start : start + size] if size else found.item(start)
            start += size or 1
            if k in rows:
                self._rows[rows[k].x] = rows[k].index_node, k

    def fill(self, value: Value) -> None:
        """Give a blank its number."""
        value._data = self.number(self.recorder.find(value))
        self.recorder.blanks.remove(id(value))

    def close(self, kept: Sequence[tuple[weakref.ref[Value], int]]) -> None:
        """For the blanks that the program has stored away."""
        found = [(value, k) for ref, k in kept if (value := ref()) is not None]
        top = [k for _, k in found if self.graph.level(k) == self.graph.top]
        if missing := [k for k in top if k not in self._numbers]:
            self._evaluate(missing)
        for value, k in found:
            value._data, value._rule, value._inputs = self._numbers.get(k, math.nan), _ENTRY, ()

    def iterate(
        self, step: Callable[..., list[Any]], state: list[Any], count: int, uses: Sequence[Any]
    ) -> list[Value]:
        """A scan of `step(k, *state)`, for a rule on entries that `uses` those too."""
        graph, firsts = self.graph, list(map(self.node, state))
        axis = graph.axis(graph.deepest([*firsts, *map(self.node, uses)]), count)
        carries = graph.carries(axis, firsts)
        after = step(*map(self.value, [graph.position(0, {axis: 1}), *carries]))
        return list(map(self.value, graph.close(carries, list(map(self.node, after)))))

    def branch(self, k: int) -> bool:
        """The outcome of a condition that varies by row, in this run of the innermost body."""
        if self.in_rule:
            raise NoRule
        for fork in self.forks:
            for other, outcome in fork.taken:
                if other == k:
                    return outcome
        fork = self.forks[-1]
        if len(fork.taken) == _MOST_BRANCHES:
            self.unroll(fork.axis, f"a body with more than {_MOST_BRANCHES} branches in a row")
        line, depth = user_line(), len(fork.taken)
        # Past the plan, a line that comes again goes the other way, so that a `while` ends.
        is_planned = depth < len(fork.planned)
        outcome = fork.planned[depth] if is_planned else not fork.lines.get(line, True)
        fork.taken.append((k, outcome))
        fork.lines[line] = outcome
        return outcome

    def require(self, k: int) -> bool:
        """A guard that is expected to hold. Returns whether it does."""
        graph = self.graph
        if self.in_rule:
            raise NoRule
        is_settled = graph.level(k) == graph.top and not any(fork.taken for fork in self.forks)
        if is_settled and (self.checks_now or self._at_hand(k) is not None):
            truth = self.number(k) != 0
            if graph.number(k) is None:
                self.recorder.add_guard(k, truth)
            return bool(truth)
        self.assume(k)
        return True

    def assume(self, k: int) -> None:
        self.assumed.add(self.forbid((k, False)))

    def forbid(self, *more: tuple[int, bool]) -> int:
        """The trace holds only while no row comes this way, and meets `more` too."""
        graph = self.graph
        reached = graph.const(1.0)
        for k, outcome in (*(pair for fork in self.forks for pair in fork.taken), *more):
            ways = (reached, graph.const(0.0)) if outcome else (graph.const(0.0), reached)
            reached = graph.op("where", k, *ways)
        while (level := graph.level(reached)) != graph.top:
            reached = graph.add((MAX, level, reached))
        if graph.number(reached) != 0:
            self.recorder.add_guard(reached, False)
        return reached

    def specialise(self, k: int, is_whole: bool = False) -> Any:
        """Today's number or array, to which the trace is then held.

        Rounding could change a computed float, so what it was computed from is held instead.
        """
        graph, number, stack = self.graph, self.number(k), [k]
        while stack:
            if (j := stack.pop()) in self._settled:
                continue
            self._settled.add(j)
            node, kind = graph.nodes[j], kind_of(graph.nodes[j])
            is_exact = kind in ("source", "lt", "le", "eq") or j in self.whole_numbers
            is_read = kind == "take" and kind_of(graph.nodes[node[2]]) == "input"
            is_exact = is_exact or (j == k and is_whole) or bool(is_read and graph.affine(node[1]))
            if kind == "input":
                self.held.add(node[0].detail)
            elif is_exact and graph.level(j) == graph.top and kind not in ("const", "literal"):
                self._hold(j)
            else:
                stack += [*operands(node), *([graph.links[j]] if j in graph.links else ())]
        return number

    def _hold(self, k: int) -> None:
        graph, number = self.graph, self.number(k)
        if size := graph.size(k):

            def differ(a: int, b: int) -> int:
                return graph.op("eq", graph.op("eq", a, b), graph.const(0.0))

            both = [dense(x, (size,)) for x in (k, graph.literal(number))]
            self.recorder.add_guard(computed(graph, differ, both, over=[0], fold=MAX).node, False)
            return
        is_nan = math.isnan(number)
        self.recorder.add_guard(graph.op("eq", k, k if is_nan else graph.const(number)), not is_nan)
        if number == 0 and kind_of(graph.nodes[k]) in ("source", "take"):  # 0.0 or −0.0?
            self.recorder.add_guard(graph.op("sign_bit", k), bool(np.signbit(number)))
