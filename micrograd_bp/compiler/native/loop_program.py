"""A graph with loops as one generated function, whose stages Python calls in turn.

The function is `(addresses, scratch, ticket, stage)`. The first address is the arena, which holds
the numbers and arrays of the graph's top. Long stretches without a loop are left to the tape.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ...extra_ops.user_ops import CALLBACKS
from ...ops import OPS
from ...user_lines import user_depth
from ..ir.graph import SOURCE, Graph, Node
from ..ir.loops import Body, kind_of, operands
from ..ir.passes import optimize
from ..lowering.passes_over_rows import Pass, Scheduler, Sink
from ..lowering.pipeline import simplified
from ..lowering.plans import Plan, plans
from ..lowering.schedule import build
from ..lowering.tape import Ints, Tape
from ..tracing.recorder import WRITE_A_LOOP
from . import team, vectormath
from .assembly import I64
from .cells import Cells, fill
from .emit import leave, loop, switch, when
from .loader import load
from .loop_bodies import Bodies, larger
from .registers import select
from .threads import DONE, STOP, Stage

_MOST_INLINE = 120  # steps in a row at the top; compiling more costs more than it saves
_LONG_CODE, _HUGE_CODE = 3_000, 40_000
_MANY_PASSES = 3_000  # each takes some milliseconds to compile
_SLOW_TO_COMPILE = (
    "this may take minutes to compile, since a Python loop over arrays is unrolled. " + WRITE_A_LOOP
)


class OnTape(NamedTuple):
    tape: Tape
    sources: Ints
    targets: Ints


class Move(NamedTuple):
    """Copies or adds numbers to the arena."""

    sources: Ints
    targets: Ints
    adds: bool
    origin: int | None = None  # a place among the inputs, if the sources are there


class OverRows(NamedTuple):
    """A map for the tape. Each array is a place among the inputs, or a part of the arena."""

    body: Body
    arrays: list[int | slice]
    numbers: Ints
    target: int


class LoopProgram:
    def __init__(self, graph: Graph, strict: bool = False) -> None:
        self.graph, roots, self.needs_strict, self._stores = simplified(graph, strict)
        self.outputs = roots[: len(roots) - len(graph.guards) - 1]
        self.guards = np.array([truth for _, truth in graph.guards], dtype=bool)
        scheduler = Scheduler(self.graph, roots)
        self.top, order = scheduler.whole(), scheduler.order
        self.stages: list[Stage | OnTape | Move | OverRows] = []
        self.arena, self.scratch, self._used = len(graph.sources), 0, 0
        self.constants: dict[int, float] = {}
        nodes = self.graph.nodes
        steps = [k for k in self.top.steps if type(k) is int]
        self._uses = Counter([*roots, *(x for k in order for x in operands(nodes[k]))])
        self.calls_back = any(nodes[k][0] in CALLBACKS for k in order)
        self.inputs = [k for k in steps if kind_of(nodes[k]) in ("input", "literal")]
        # An array that leaves is written where the caller gets it, unless the arena needs it too.
        read = {nodes[k][2] for k in steps if nodes[k][0] == "take"}
        read |= {x for k in steps if kind_of(nodes[k]) == "rows" for x in nodes[k][1:]}
        read |= {sink.target for sink in self.top.steps if isinstance(sink, Sink)}
        leaving = [k for k in dict.fromkeys(self.outputs) if kind_of(nodes[k]) == "scatter"]
        self.fresh = [k for k in leaving if k not in read]
        passes = [step for step in self.top.steps if isinstance(step, Pass)]
        if len(passes) > _MANY_PASSES:
            warnings.warn(_SLOW_TO_COMPILE, RuntimeWarning, stacklevel=user_depth())
        code = sum(step.code for step in passes)
        effort = (code <= _LONG_CODE) + (code <= _HUGE_CODE)
        self.function = load("", partial(self._write, roots), "pppi", effort=effort)
        self._calls = self._bodies.calls
        self.calls_back |= bool(self._calls)
        del self._uses
        del self._bodies, self._cases, self._arena, self._scratch, self._ticket, self._addresses

    def describe(self) -> str:
        """The passes, for reading."""

        def lines(rows: Pass, indent: str) -> Iterator[str]:
            for inner in (step for step in rows.steps if isinstance(step, Pass)):
                backward = any(self.graph.nodes[c][0].detail[1] for c in inner.carries)
                name = "scan back" if backward else "scan" if inner.carries else "map"
                ops = sum(type(step) is int for step in inner.steps)
                sizes = f"{ops} steps, {len(inner.sinks)} results"
                yield f"{indent}{name} over {self.graph.size(inner.axis):,} rows: {sizes}"
                yield from lines(inner, indent + "  ")

        taped = (
            f"map over {stage.body.rows:,} rows, on the tape: {len(stage.body.graph.nodes):,} nodes"
            for stage in self.stages
            if isinstance(stage, OverRows)
        )
        calls = (f"{call.name} in NumPy" for call in self._calls)
        title = f"loops: {len(self.outputs)} outputs, {len(self.guards)} guards"
        return "\n".join([title, *taped, *calls, *lines(self.top, "")])

    def _write(self, roots: list[int], *arguments: Any) -> None:
        self._addresses, self._scratch, ticket, stage = arguments
        graph, self._arena = self.graph, self._addresses.array(0)
        self._ticket = ticket.of(I64)
        bodies = self._bodies = Bodies(graph, plans(graph, self.top), self._allot, self._poll)
        bodies.known = {k: Cells(self._arena, k) for k in range(self.arena)}
        for position, k in enumerate([*self.inputs, *self.fresh], 1):
            bodies.known[k] = Cells(self._addresses.array(position), 0)
        bodies.overwritten = {k for k in self.fresh if k in self._stores}
        bodies.known |= {self._stores[k]: bodies.known[k] for k in bodies.overwritten}
        self._open: int | None = None
        self._cases = switch(stage, iter(lambda: self._open, None))
        with vectormath.own_forms():
            arrays = [k for k in self.top.steps if type(k) is int and k not in bodies.known]
            if self.fresh or any(kind_of(graph.nodes[k]) == "scatter" for k in arrays):
                self._serial(0)
                bodies.open_arrays(graph.top, arrays)
                for k in self.fresh:
                    if not graph.is_tiled(k):
                        fill(bodies.known[k], graph.size(k), 0.0)
                self._serial(self.arena + sum(map(graph.size, self.fresh)))
            for kind, steps in groupby(self._after_reads(), self._sort):
                self._steps(kind, list(steps))
            self.slots: list[Any] = [None if k in self.fresh else self._slot(k) for k in roots]
        self._finish()
        next(self._cases, None)

    def _allot(self, level: int, size: int) -> Cells:
        size += -size % 8 if size > 1 else 0
        if level == self.graph.top:
            self.arena += size + (-self.arena % 8 if size > 1 else 0)
            return Cells(self._arena, self.arena - size)
        self._used += size + -size % 8
        self.scratch = max(self.scratch, self._used)
        return Cells(self._scratch, self._used - size - -size % 8)

    def _poll(self) -> None:
        with when(self._ticket.watch(STOP)):
            leave(0)

    def _serial(self, work: int) -> None:
        """Go on in a stage that one thread runs."""
        if self._open is None:
            self._begin(1)
        stage = self.stages[-1]
        assert isinstance(stage, Stage)
        self.stages[-1] = stage._replace(work=stage.work + work)

    def _begin(self, parts: int) -> None:
        self._open = len(self.stages)
        self.stages.append(Stage(self._open, parts, 0))
        next(self._cases)

    def _finish(self) -> None:
        if self._open is not None:
            self._ticket.count(DONE)
            self._open = None

    def _after_reads(self) -> list[int | Sink | Pass]:
        """The top's other steps, if many entries of an input are read at once to begin with."""
        graph, known, done = self.graph, self._bodies.known, set[int]()
        takes = [k for k in self.top.steps if type(k) is int and graph.nodes[k][0] == "take"]
        for origin, array in enumerate(self.inputs):
            places = {
                k: graph.affine(graph.nodes[k][1]) for k in takes if graph.nodes[k][2] == array
            }
            fixed = {k: at[0] for k, at in places.items() if at and at[0] < graph.size(array)}
            if len(fixed) > _MOST_INLINE:
                self._finish()
                cells = self._allot(graph.top, len(fixed))
                targets = cells.start + np.arange(len(fixed))
                self.stages.append(Move(np.array(list(fixed.values())), targets, False, origin))
                known |= {k: cells.entry(j) for j, k in enumerate(fixed)}
                done.update(fixed)
        return [step for step in self.top.steps if type(step) is not int or step not in done]

    def _sort(self, step: int | Sink | Pass) -> str:
        if isinstance(step, Pass):
            return "pass"
        if isinstance(step, Sink):
            if self._fixed(step.xs[0], step.target) is None:
                return "other"
            return "store" if self.graph.is_tiled(step.target) else "add"
        node = self.graph.nodes[step]
        if node[0] == "take":
            return "plain" if self._fixed(*node[1:]) is not None else "other"
        return kind_of(node) if kind_of(node) in ("table", "rows", "call") else "plain"

    def _fixed(self, index: int, array: int) -> int | None:
        """The position of an entry that is known now, if the array is in the arena."""
        place = self.graph.affine(index)
        inside = place and place[0] < self.graph.size(array) and array not in self.inputs
        return place[0] if place and inside else None

    def _steps(self, kind: str, steps: list[Any]) -> None:
        nodes, known = self.graph.nodes, self._bodies.known
        if kind == "plain":
            for k in steps:
                if nodes[k][0] == "take":
                    known[k] = known[nodes[k][2]].entry(self._fixed(*nodes[k][1:]))
            steps = [k for k in steps if nodes[k][0] in OPS and nodes[k][0] != "take"]
            if len(steps) > _MOST_INLINE:
                return self._on_tape(steps)
        elif kind in ("store", "add") and len(steps) > _MOST_INLINE:
            targets = [known[s.target].start + self._fixed(s.xs[0], s.target) for s in steps]
            return self._move([sink.xs[1] for sink in steps], targets, adds=kind == "add")
        elif kind == "table" and sum(map(self.graph.size, steps)) > _MOST_INLINE:
            known |= {k: self._allot(self.graph.top, self.graph.size(k)) for k in steps}
            targets = [known[k].start + j for k in steps for j in range(self.graph.size(k))]
            return self._move([x for k in steps for x in nodes[k][1:]], targets, adds=False)
        for step in steps:
            if isinstance(step, Pass):
                self._pass(step)
            elif kind == "rows":
                self._over_rows(step)
            else:
                self._serial(1)
                self._bodies.step(step)
                if not isinstance(step, Sink):
                    self._slot(step)

    def _slot(self, k: int) -> int:
        """Where a node is in the arena. One that is only in a register is put there."""
        item, number = self._bodies.known.get(k), self.graph.number(k)
        if isinstance(item, Cells) and item.memory is self._arena:
            return int(item.start)
        cell = self._allot(self.graph.top, 1)
        if number is None:
            cell.store(self._bodies.get(k))
        else:
            self.constants[cell.start] = number
        self._bodies.known[k] = cell
        return int(cell.start)

    def _move(self, nodes: list[int], targets: list[int], adds: bool) -> None:
        self._finish()
        self.stages.append(Move(np.array(list(map(self._slot, nodes))), np.array(targets), adds))

    def _on_tape(self, steps: list[int]) -> None:
        nodes = self.graph.nodes
        given = list({x for k in steps for x in nodes[k][1:]}.difference(steps))
        new = {k: position for position, k in enumerate([*given, *steps])}
        flat: list[Node] = [SOURCE] * len(given)
        flat += [(nodes[k][0], *map(new.__getitem__, nodes[k][1:])) for k in steps]
        inside = Counter(x for k in steps for x in nodes[k][1:])
        steps = [k for k in steps if self._uses[k] > inside[k]]
        results = tuple(map(new.__getitem__, steps))
        graph = optimize(Graph(tuple(flat), tuple(range(len(given))), results, ()))
        self._finish()
        cells = self._allot(self.graph.top, len(steps))
        sources, targets = np.array(list(map(self._slot, given))), np.arange(len(steps))
        self.stages.append(OnTape(build(graph, (), strict=True), sources, cells.start + targets))
        self._bodies.known |= {k: cells.entry(j) for j, k in enumerate(steps)}

    def _over_rows(self, k: int) -> None:
        (head, *xs), known = self.graph.nodes[k], self._bodies.known
        body: Body = head.detail
        arrays = [
            self.inputs.index(x)
            if x in self.inputs
            else slice(known[x].start, known[x].start + self.graph.size(x))
            for x in xs[: body.arrays]
        ]
        self._finish()
        known[k] = self._allot(self.graph.top, head.size)
        numbers = np.array(list(map(self._slot, xs[body.arrays :])), dtype=np.intp)
        self.stages.append(OverRows(body, arrays, numbers, known[k].start))

    def _pass(self, rows: Pass) -> None:
        self._used, layout = 0, self._bodies.plans[id(rows)]
        if layout and layout.parts > 1:
            return self._shared_out(rows, layout)
        self._serial(rows.work)
        self._bodies.whole_pass(rows)
        for sink in rows.sinks:
            if kind_of(self.graph.nodes[sink.target]) in ("sum", "max", "last"):
                self._slot(sink.target)

    def _shared_out(self, rows: Pass, layout: Plan) -> None:
        """Each thread takes parts until none is left. Their totals are then added in order."""
        parts, size = layout.parts, layout.size
        room = size + -size % 8
        totals = self._allot(self.graph.top, parts * room)
        self._finish()
        self._begin(parts)
        self._serial(rows.work)
        for part in team.taken(self._ticket, parts):
            first, last = ((part + k) * layout.registers // parts for k in (0, 1))
            self._bodies.across_lanes(rows, layout, first, last, totals.entry(part * room))
        self._open = None
        if size:
            self._serial(parts * size)
            for j in loop(1, parts):
                for k in loop(0, size):
                    a, b = totals.entry(k).load(), totals.entry(j * room + k).load()
                    totals.entry(k).store(select(k < layout.sums, a + b, larger(a, b)))
            self._bodies.hand_over(layout, totals)
