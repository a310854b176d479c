"""Runs a function once, and records the Values that it makes as a flat graph.

A Value that the recorder did not see created is a source: its data is read afresh at each run.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ..._support import hooks
from ..._support.operators import CORNERS
from ...borrowing import within
from ...data.ndarrays import Array
from ...engine import Value, apply
from ...errors import TraceError
from ...extra_ops.singularities import SINGULAR
from ...ops import OPS
from ...user_lines import Line, describe, is_library, user_line
from ..ir.graph import SOURCE, Graph, Node, constant
from . import numbers
from .lookups import Tables

if TYPE_CHECKING:
    from .arrays.dispatch import Arrays

MAX_NODES = 2_000_000
MAX_OPERANDS = 20_000_000
MAX_CALLS = 50_000  # of NumPy
MAX_DECISIONS = 100_000
_KEPT_WHOLE = 20_000  # of the latest Values, in a run that lets go of the older ones' graph

_LEAVE_THE_FLOATS = {*SINGULAR, "exp", "expm1", "sinh", "cosh"}

WRITE_A_LOOP = (
    "These are compiled once, whatever their length:\n"
    "    last, ys = bp.scan(step, first, xs)  # step(carry, x) returns (carry, y)\n"
    "    ys = bp.vmap(row)(xs)                # for [row(x) for x in xs]"
)
TOO_LONG = (
    f"the trace passed the limit of {MAX_NODES:,} nodes, {MAX_OPERANDS:,} operands, "
    f"{MAX_CALLS:,} calls of NumPy or {MAX_DECISIONS:,} branches, since a Python loop is unrolled. "
    f"{WRITE_A_LOOP}"
)
CHANGED = "compiled code cannot repeat changing an argument. Change a copy, and return that"
_REFUSALS = {
    "read": "reading .data would freeze today's number into the compiled code. Use the Value "
    "itself: compare it directly, cut its gradient with v.detach(), choose with bp.where, "
    "bp.maximum or bp.take, and write a custom op with bp.primitive",
    "write": "compiled code cannot repeat setting .data. Set it outside the function",
    "backward": "compiled code cannot repeat backward(). Call it on the function's result, "
    "or use bp.grad inside",
    "zero_grad": "compiled code cannot repeat zero_grad(). Call it outside the function",
    "hand-written": "a hand-written op or _backward is Python that compiled code cannot run. "
    "Write it with bp.primitive or Value's own operations, or apply it outside the function",
    "attribute": "an argument's .grad or free attribute would be frozen. "
    "Pass it as an argument itself",
    "changed": CHANGED,
    "size": TOO_LONG,
    "entries": "this array would pass the limit of 2³¹ entries. Write a bp.vmap over its rows",
    "unseen": "a Value was made where the trace could not see it (by copying, or in another "
    "thread), or a captured one was replaced. Compute new Values from old ones with operations",
}


class Fallback(TypeError):
    """A tracer cannot follow the program, which is traced again without `what`."""

    what: object


class _Gone(tuple[Any, ...]):
    """The inputs of an old Value in a long run. They would take three times the trace's memory."""

    def __iter__(self, *_: object) -> NoReturn:
        raise TraceError(describe(user_line(), "a trace this long does not keep its Values' graph"))

    __getitem__ = __iter__


class Trace(NamedTuple):
    graph: Graph  # its sources are the known Values, and then the captured ones
    captured: list[Value]
    guard_lines: list[Line]
    work: int  # roughly the operations in one forward pass
    numbers: list[float]  # of the sources, in this run
    outputs: list[float] | None  # as they came out in this run, if they did
    has_tracers: bool  # whether the program met one for a number
    unconsumed: set[Any]  # the places in the code whose comparison went neither to an op nor an if
    inputs: list[Array]
    held: set[int]  # those that must keep today's numbers
    assumed: set[int]  # the positions of the guards that were not evaluated
    has_objects: bool  # whether it put Values in a plain array


class Observer:
    """The `hooks.Recorder` of a plain run, in which numbers and comparisons are the real ones."""

    arrays: Arrays | None = None
    is_plain = True

    def __init__(self, keeps_graph: bool = True) -> None:
        self.computed: list[Value] = []
        self.forgotten = 0
        self._most, self._gone = MAX_NODES if keeps_graph else 2 * _KEPT_WHOLE, _Gone()
        self.printed = False
        self.fault: TraceError | Fallback | None = None

    def run(self, program: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        try:
            outputs = within(hooks.active, self, program)
        except Exception:
            if self.fault is None:
                raise
        if self.fault:
            raise self.fault
        return outputs

    def node(self, node: Value) -> None:
        self.computed.append(node)
        if len(self.computed) > self._most:
            self._forget(self._older())

    def _older(self) -> list[Value]:
        """Takes them out of `computed`."""
        if len(self.computed) + self.forgotten > MAX_NODES:
            self.refuse("size")
        older, self.computed = self.computed[:-_KEPT_WHOLE], self.computed[-_KEPT_WHOLE:]
        self.forgotten += len(older)
        return older

    def _forget(self, older: list[Value]) -> None:
        for value in older:
            if value._rule not in CORNERS:  # whose square looks at their inputs
                value._inputs = self._gone

    def leaf(self, leaf: Value, data: object) -> None:
        pass

    def compare(self, test: Callable[[Any, Any], Any], a: Value, b: Any) -> Any:
        return bool(test(a._data, b._data if isinstance(b, Value) else b))

    def take(self, table: Sequence[Any], index: Value) -> Any:
        return None

    def guard(self, condition: Value) -> bool:
        return condition._data != 0

    require = guard

    def is_blank(self, value: Value) -> bool:
        return False

    def peek(self, value: Value, if_any: bool = False) -> None:
        pass

    def refuse(self, reason: str, line: Line | None = None) -> NoReturn:
        # Kept, since the function may catch the exception and go on.
        self.fault = self.fault or TraceError(describe(line or user_line(), _REFUSALS[reason]))
        raise self.fault

    def slopes(self, outputs: Sequence[Value], sources: Sequence[Value]) -> list[float]:
        """The gradient of a fixed mixture of the outputs."""
        grads: dict[int, float] = defaultdict(float)  # a captured Value's .grad is not ours to use
        for k, y in enumerate(outputs):
            grads[id(y)] += 1 + k * 0.618 % 1
        for node in reversed(self.computed):
            if (upstream := grads.get(id(node))) and (partials := node._rule.partials):
                for child, local in zip(node._inputs, partials(*node._numbers), strict=False):
                    if local:
                        grads[id(child)] += upstream * local
        return [grads[id(source)] for source in sources]


class HashObserver(Observer):
    """Notes the first line at which a Value that stands for a float is looked for by its hash."""

    line: Line | None = None

    def __init__(self) -> None:
        super().__init__()
        observer = self

        class Hashed(Value):
            __slots__ = ()

            def __hash__(self) -> int:
                asker = sys._getframe(1).f_globals.get("__name__")
                if not is_library(asker) and hooks.stands_for_float(self):
                    observer.line = observer.line or user_line()
                return object.__hash__(self)

        self._hashed = Hashed

    def node(self, node: Value) -> None:
        super().node(node)
        node.__class__ = self._hashed


class Recorder(Observer):
    """It does without the tracers that are `given_up`: kinds of them, and places in the code."""

    arrays: Arrays

    def __init__(
        self, known: Sequence[Value], given_up: Collection[object], keeps_graph: bool
    ) -> None:
        super().__init__(keeps_graph)
        self._older_whole: list[Value] = []
        self.nodes: list[Node] = [SOURCE] * len(known)
        self.known, self.given_up = [value._data for value in known], given_up
        self.numbers: dict[int, Any] = dict(enumerate(self.known))  # of the sources, at least
        self.index = {id(value): k for k, value in enumerate(known)}
        self.alive: list[Any] = list(known)  # so that no id is used twice
        self.blanks: set[int] = set()  # the ids of the Values that have no number yet
        self.leaves: list[tuple[int, weakref.ref[Value], Node]] = []
        self.guards: dict[int, tuple[bool, Line]] = {}
        self.constants: dict[Node, int] = {}
        self.tables = Tables()
        self.comparisons: dict[int, Any] = {}  # the user's own, with the place of each in the code
        self.has_tracers = self.is_doubted = self.needs_real_nan = False
        self.operands = self.calls = self.decisions = 0

    def node(self, node: Value) -> None:
        index, nodes, inputs, name = self.index, self.nodes, node._inputs, node._rule.name
        try:
            if len(inputs) == 2 and name != "take":  # most of a long trace, so it is spelt out
                a, b = inputs
                found: Node = name, index[id(a)], index[id(b)]
            elif len(inputs) == 1:
                found = name, index[id(inputs[0])]
            elif name == "take":
                found = name, self.find(inputs[0]), self.tables.node_of(node, self)
            else:
                found = name, *map(index.__getitem__, map(id, inputs))
        except KeyError:
            found = name, *map(self.find, inputs)
        self.computed.append(node)
        if self.blanks and not self.blanks.isdisjoint(map(id, inputs)):
            self.blanks.add(id(node))
            if self.arrays.forks or self.arrays.in_rule:  # where equal steps must be one node
                index[id(node)] = self.arrays.graph.copied(found, list(found[1:]))
                return self.count(len(inputs))
        index[id(node)] = k = len(nodes)
        nodes.append(found)
        self.operands += len(inputs)
        if k >= MAX_NODES or self.operands > MAX_OPERANDS:
            self.refuse("size")
        if not k & 1023 and len(self.computed) > self._most:
            self._forget(self._older())

    def _forget(self, older: list[Value]) -> None:
        """Each then holds its own node, since its id may be used again."""
        index, gone, blanks = self.index, self._gone, self.blanks
        for value in older:
            if value._rule in CORNERS or (blanks and id(value) in blanks):
                self._older_whole.append(value)
            else:
                value._inputs, value._numbers = gone, (index.pop(id(value)),)

    def count(self, operands: int, nodes: int = 0) -> None:
        """Refuses a trace that those would take past the limit."""
        self.operands += operands
        if len(self.nodes) + nodes > MAX_NODES or self.operands > MAX_OPERANDS:
            self.refuse("size")

    def count_call(self, weight: int = 1) -> None:
        self.calls += weight
        if self.calls > MAX_CALLS or len(self.nodes) > MAX_NODES:
            self.refuse("size")

    def adopt(self, value: Value, k: int, is_blank: bool) -> None:
        """A Value that stands for the node `k`."""
        self.index[id(value)] = k
        self.computed.append(value)
        if is_blank:
            self.blanks.add(id(value))

    def is_blank(self, value: Value) -> bool:
        return id(value) in self.blanks

    def leaf(self, leaf: Value, data: object) -> None:
        if leaf._inputs:
            self.refuse("hand-written")
        if isinstance(data, hooks.Traced):
            self.adopt(leaf, self.add(("detach", self.find(data.node))), self.is_blank(data.node))
        else:
            self._add_leaf(leaf, constant(leaf._data))

    def compare(self, test: Callable[[Any, Any], Any], a: Value, b: Any) -> Any:
        return numbers.compare(test.__name__, a, b)

    def take(self, table: Sequence[Any], index: Value) -> Any:
        return self.tables.take(table, index, self)

    def guard(self, condition: Value) -> bool:
        """The graph holds only while `condition` stays as it is now: zero, or not."""
        k = self.find(condition)
        if self.is_blank(condition):
            if self.arrays.graph.level(k) != self.arrays.graph.top:
                return self.arrays.branch(k)
            self.arrays.fill(condition)
        self.decisions += 1
        if self.decisions > MAX_DECISIONS:
            self.refuse("size")
        self.add_guard(k, condition._data != 0)
        return condition._data != 0

    def add_guard(self, k: int, truth: bool) -> None:
        if k not in self.guards:
            self.guards[k] = truth, user_line()

    def require(self, condition: Value) -> bool:
        """A guard that is expected to hold, so that its number is not needed."""
        if not self.is_blank(condition):
            return self.guard(condition)
        return self.arrays.require(self.find(condition))

    def peek(self, value: Value, if_any: bool = False) -> None:
        """Give a blank its number; with `if_any`, unless it has one for each row of a loop."""
        if self.is_blank(value):
            graph = self.arrays.graph
            if not if_any or graph.level(self.find(value)) == graph.top:
                self.arrays.fill(value)

    def guard_finite(self) -> None:
        """If `is_doubted`: a new inf or NaN takes a new trace, which is checked on floats."""
        if self.is_doubted:
            graph = self.arrays.graph
            found = [x for x in self.computed if x._rule.name in _LEAVE_THE_FLOATS]
            found = [
                x for x in found if graph.level(self.find(x)) == graph.top and not _is_square(x)
            ]
            if found := [x for x in found if self.is_blank(x) or math.isfinite(x._data)]:
                total = apply(OPS["dot"], *[0.0] * len(found), *found, 0.0)
                self.require(apply(OPS["eq"], total, 0.0))

    def fall_back(self, what: object, use: str) -> NoReturn:
        if not self.fault:
            self.fault = Fallback(describe(user_line(), f"a loop cannot take {use}"))
            self.fault.what = what
        raise self.fault

    def find(self, x: Value | float) -> int:
        if (k := self.index.get(id(x))) is not None:
            return k
        if isinstance(x, Value):
            if x._inputs is not self._gone:
                return self._add_leaf(x, SOURCE)
            self.alive.append(x)  # what is used so late is often used again
            return self.index.setdefault(id(x), int(x._numbers[0]))
        node = constant(x)
        if node not in self.constants:
            k = self.arrays.graph.add(node) if self.blanks else self.add(node)
            self.constants[node] = self.index[id(x)] = k
            self.alive.append(x)  # a literal is the same object each time
        return self.constants[node]

    def add(self, node: Node) -> int:
        self.nodes.append(node)
        if len(self.nodes) > MAX_NODES:
            self.refuse("size")
        return len(self.nodes) - 1

    def _add_leaf(self, value: Value, node: Node) -> int:
        """`node` is what it comes to be if the program does not keep it."""
        k = self.index[id(value)] = self.add(SOURCE)
        self.numbers[k] = value._data
        self.leaves.append((k, weakref.ref(value), node))
        self.alive.append(value)
        return k

    def record(self, program: Callable[[], Sequence[Any]]) -> None:
        """Run `program`. It gives Values, and for arrays their nodes."""
        results = self.run(program)
        self._outputs = tuple(y if type(y) is int else self.find(y) for y in results)
        are_known = not any(type(y) is int or self.is_blank(y) for y in results)
        self._results = [y._data for y in results] if are_known else None
        self.computed += self._older_whole
        self._blanks = (
            [(weakref.ref(x), self.index[id(x)]) for x in self.computed if id(x) in self.blanks]
            if self.blanks
            else []
        )
        self.arrays.let_go()
        del self.computed[:], self._older_whole[:], self.alive[:], self.tables

    def finish(self, line: Line) -> Trace:
        """With the traced graph dropped, the leaves still alive are those the program holds."""
        self.arrays.close(self._blanks)
        sources, captured = list(range(len(self.known))), []
        for k, reference, node in self.leaves:
            value = reference()
            if value is not None:  # made in this call or not, its data can change later
                sources.append(k)
                captured.append(value)
            elif node is SOURCE:
                self.refuse("unseen", line)
            else:
                self.nodes[k] = node
        guards = tuple((k, truth) for k, (truth, _) in self.guards.items())
        graph, unconsumed = (
            Graph(tuple(self.nodes), tuple(sources), self._outputs, guards),
            self._unconsumed(),
        )
        self.nodes.clear()  # the collector would take a second to free a million
        return Trace(
            graph,
            captured,
            [line for _, line in self.guards.values()],
            self.operands + 1,
            self.known + [value._data for value in captured],
            self._results,
            self.has_tracers,
            unconsumed,
            self.arrays.inputs,
            self.arrays.held,
            {j for j, k in enumerate(self.guards) if k in self.arrays.assumed},
            self.arrays.has_objects,
        )

    def _unconsumed(self) -> set[Any]:
        left = self.comparisons.keys() - self.guards.keys() - set(self._outputs)
        if left:
            left.difference_update(*self.nodes[min(left) :])
        return {self.comparisons[k] for k in left}


def _is_square(x: Value) -> bool:
    """Those must stay free to join a sum of products."""
    return x._rule.name == "power" and not isinstance(x._inputs[1], Value) and x._inputs[1] == 2
