"""Writes the machine code of a pass over rows. The outermost map has its rows across the lanes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..ir.graph import number_of
from ..ir.loops import Builder, kind_of, writes
from ..lowering.passes_over_rows import Pass, Sink
from ..lowering.plans import Plan
from ..lowering.products import for_tiles
from . import callbacks, matrix, vectormath
from .assembly import F64, I64
from .cells import LINE, Cells, States, copy, each_lane, fill, padded
from .emit import Memory, Variable, loop, when
from .interpreter import kernel
from .registers import Reg, agree, fma, pack, register, select
from .team import PRODUCT

_BLOCK, _MANY_STEPS, _MANY_SINKS = 50, 6_000, 500
_POLL_FROM = 2_000_000  # instructions in a loop, from which it listens for the order to stop
_PREFETCH_FROM, _AHEAD = 250_000, 256  # entries: more than a core's own cache holds; half a page


class Lanes(NamedTuple):
    axis: int
    width: int
    live: Reg | None  # the first register of rows overlaps the next, if they do not divide evenly


_ONE_LANE = Lanes(-1, 1, None)


class Bodies:
    """`known` has each node that has been written: a register, a float, Cells or a Variable."""

    def __init__(
        self,
        graph: Builder,
        plans: dict[int, Plan | None],
        allot: Callable[[int, int], Cells],  # takes a level and a size
        poll: Callable[[], None],
    ) -> None:
        self.graph, self.plans, self.allot, self.poll = graph, plans, allot, poll
        self.known: dict[int, Any] = {}
        self.histories: dict[int, Cells] = {}
        self._homes: dict[int, Cells] = {}  # of arrays that are a scan's next state
        self.overwritten: set[int] = set()  # arrays whose entries a row reads, and then writes
        self.calls: list[callbacks.ArrayCall] = []
        self.lanes = _ONE_LANE
        self._pairs: dict[int, tuple[Reg, Reg]] = {}

    def get(self, k: int) -> Any:
        if (number := number_of(self.graph.nodes[k])) is not None:
            return number
        if k not in self.known and (place := self.graph.affine(k)):
            step, first = (
                place[1].get(self.lanes.axis, 0),
                self._first(*place).convert("sitofp", F64),
            )
            return first + pack(
                agree(*(float(step * j) for j in range(self.lanes.width if step else 1)))
            )
        item = self.known[k]
        return item.load() if isinstance(item, Cells) else getattr(item, "value", item)

    def _first(self, offset: int, strides: dict[int, int]) -> Any:
        """The first lane's position."""
        return sum((self.known[axis] * stride for axis, stride in strides.items()), offset)

    def array(self, level: int, size: int) -> Cells:
        return self.allot(level, size * self.lanes.width)._replace(width=self.lanes.width)

    def _open(self, k: int, level: int) -> Cells:
        cells = self.known[k] = self._homes.pop(k, None) or self._aligned(k, level)
        return cells

    def _aligned(self, k: int, level: int, copies: int = 1) -> Cells:
        """Room for an array, in which the registers of its longest write fit the cache's lines."""
        graph, node, size = self.graph, self.graph.nodes[k], padded(self.graph.size(k))
        runs = [
            (graph.size(axis), place[0])
            for axis, index, _ in (writes(node) if kind_of(node) == "scatter" else ())
            if (place := graph.affine(index)) and place[1] == {axis: 1}
        ]
        # Only a run's first register overlaps the next, so its end tells where the others lie.
        skew = -sum(max(runs)) % LINE if runs and self.lanes.width == 1 else 0
        return self.array(level, copies * size + skew).entry(skew)

    def open_arrays(self, level: int, steps: list[Any]) -> None:
        for k in steps:
            if type(k) is int and kind_of(self.graph.nodes[k]) == "scatter":
                cells = self._open(k, level)
                if not self.graph.is_tiled(k):
                    fill(cells, self.graph.size(k), 0.0)

    def step(self, step: int | Sink | Pass) -> None:
        if isinstance(step, Pass):
            self.whole_pass(step)
        elif isinstance(step, Sink):
            self._sink(step)
        elif (kind := kind_of(self.graph.nodes[step])) == "table":
            entries = self.graph.nodes[step][1:]
            cells = self.known[step] = self.array(self.graph.level(step), len(entries))
            for position, entry in enumerate(entries):
                cells.entry(position).store(self.get(entry))
        elif kind == "call":
            head, *xs = self.graph.nodes[step]
            self._open(step, self.graph.level(step))
            arrays = [self.known[k].memory + self.known[k].start for k in (*xs, step)]
            source = getattr(self.graph.nodes[xs[0]][0], "detail", None)
            is_triangular = matrix.is_triangular(head.detail, source)
            if is_triangular or (
                matrix.suits_tiles(head.detail)
                and for_tiles(self.graph, self.graph.level(step), head.detail.operands)
            ):
                write = matrix.by_substitution if is_triangular else matrix.on_tiles
                write(head.detail, kernel(matrix.rows_times_matrix, PRODUCT).address, *arrays)
            else:
                self.calls.append(
                    callbacks.ArrayCall(head.detail, [*map(self.graph.size, xs), head.size])
                )
                self.calls[-1].emit(arrays)
        elif kind == "take":
            self.known[step] = self._take(*self.graph.nodes[step][1:])
        elif type(self.graph.nodes[step][0]) is str and kind not in ("const", "source"):
            self.known[step] = self._op(kind, self.graph.nodes[step][1:])

    def _op(self, name: str, operands: tuple[int, ...]) -> Any:
        xs = [self.get(x) for x in operands]
        if name == "dot":
            total, n = xs[-1], len(xs) // 2
            for w, x in zip(xs[:n], xs[n:-1], strict=True):
                total = fma(w, x, total)
            return total
        if name == "sigmoid":
            return vectormath.WITH_SLOPE[name](xs[0])[0]
        if name in ("tanh", "sech2") and self.graph.level(operands[0]) != self.graph.top:
            # They cost the same exp.
            if operands[0] not in self._pairs:
                self._pairs[operands[0]] = vectormath.tanh_and_slope(xs[0])
            return self._pairs[operands[0]][name == "sech2"]
        if name in ("maximum", "minimum", "logsumexp"):
            return _of_many(name, agree(*xs))
        return vectormath.forward(name, *xs)

    def _places(self, index: int, array: int) -> tuple[list[Any], int | None, Any]:
        """Each lane's entry; their step, if it is even; and whether the index is valid."""
        width, size = self.lanes.width, self.graph.size(array)
        place = self.graph.affine(index)
        if place and (place[1] or place[0] < size):
            first = self._first(*place)
            step = place[1].get(self.lanes.axis, 0)
            return [first + lane * step for lane in range(width if step else 1)], step, True
        wanted = agree(self.get(index))[0]
        whole = select((wanted >= -size) & (wanted < size), wanted, 0.0).convert("fptosi", I64)
        entries = select(whole < 0, size, 0) + whole
        places = [entries.lane(lane) for lane in range(wanted.width)]
        return places, None if wanted.width > 1 else 0, whole.convert("sitofp", F64) == wanted

    def _take(self, index: int, array: int) -> Reg:
        cells: Cells = self.known[array]
        place = self.graph.affine(index)
        step = place[1].get(self.lanes.axis, 0) if place else None
        if place and step and cells.width == 1:
            # From one address, so that each load is one instruction.
            row = cells.memory + (cells.start + self._first(*place))
            width = self.lanes.width
            if step == 1:
                self._prefetch(array, row)
            return row.load(0, width) if step == 1 else pack([row[k * step] for k in range(width)])
        places, step, valid = self._places(index, array)
        if step == 0:
            found = cells.entry(places[0]).load()
        else:
            found = pack([lane.load() for lane in each_lane(cells, places)])
        return found if valid is True else select(valid, found, 0.0)

    def _prefetch(self, array: int, row: Memory) -> None:
        """The processor's own prefetcher stops at the end of each page."""
        if self.graph.size(array) >= _PREFETCH_FROM:
            for offset in range(0, self.lanes.width, LINE):
                row.prefetch(_AHEAD + offset)

    def _sink(self, sink: Sink) -> None:
        graph, kind = self.graph, kind_of(self.graph.nodes[sink.target])
        if kind == "scatter":
            self._write(sink.target, *sink.xs)
        elif kind == "carry":
            if not graph.size(sink.target):  # an array lies in its history already
                row = self.known[sink.axis]
                self.histories[sink.target].entry(row).store(self.get(sink.target))
        elif kind != "last":
            total, x, *factor = agree(*map(self.get, (sink.target, *sink.xs)))
            total = (
                larger(total, x)
                if kind == "max"
                else fma(x, factor[0], total)
                if factor
                else total + x
            )
            cell = self.known[sink.target]
            if isinstance(cell, Cells):
                cell.store(total)
            else:
                cell.value = total

    def _write(self, array: int, index: int, operand: int) -> None:
        cells: Cells = self.known[array]
        (places, step, valid), x = self._places(index, array), agree(self.get(operand))[0]
        x, once = x.spread(self.lanes.width), self.graph.is_tiled(array)
        if valid is not True:
            x = select(valid, x, 0.0)
        if self.lanes.live is not None and cells.width == 1 and not once:
            x = select(self.lanes.live, x, 0.0)
        if self.lanes.live is not None and array in self.overwritten:
            x = select(self.lanes.live, x, cells.entry(places[0])._replace(width=x.width).load())
        if step == 0 and cells.width == x.width:
            targets = [(cells.entry(places[0]), x)]
        elif step == 1 and cells.width == 1:
            targets = [(cells.entry(places[0])._replace(width=x.width), x)]
            self._prefetch(array, cells.memory + targets[0][0].start)
        elif step == 0:
            targets = [(cells.entry(places[0]), x.total())]
        else:
            targets = [(lane, x.lane(k)) for k, lane in enumerate(each_lane(cells, places))]
        for target, part in targets:
            target.store(part if once else target.load() + part)

    def _rows(self, rows: Pass) -> None:
        """One row's steps, or one register's."""
        graph = self.graph
        if rows.work > _POLL_FROM:
            self.poll()
        for carry in rows.recalled:
            row = self.known[rows.axis] * max(padded(graph.size(carry)), 1)
            self.known[carry] = self.histories[carry].entry(row)
        self.open_arrays(rows.axis, rows.steps)
        self._pairs = {}
        is_huge = len(rows.steps) > _MANY_STEPS or len(rows.sinks) > _MANY_SINKS
        for count, step in enumerate(rows.steps, 1):
            self.step(step)
            if is_huge and not count % _BLOCK:
                self.poll()  # it ends a basic block, in whose length LLVM's time is quadratic
        self._pairs = {}

    def whole_pass(self, rows: Pass) -> None:
        layout = self.plans[id(rows)]
        if not layout:
            return self._in_order(rows)
        totals = self.allot(self.graph.outer(rows.axis), layout.size)
        self.across_lanes(rows, layout, 0, layout.registers, totals)
        self.hand_over(layout, totals)

    def _in_order(self, rows: Pass) -> None:
        graph, width = self.graph, self.lanes.width
        count, outer = graph.size(rows.axis), graph.outer(rows.axis)
        exits = {sink.target: kind_of(graph.nodes[sink.target]) for sink in rows.sinks}
        backward = any(graph.nodes[carry][0].detail[1] for carry in rows.carries)
        for k, kind in exits.items():
            if kind == "carry" and not graph.size(k):
                self.histories[k] = self.array(outer, count)
            elif kind in ("sum", "max"):
                self.known[k] = Variable(register(0.0 if kind == "sum" else -math.inf, width))
        arrays: dict[int, States] = {}
        for carry in rows.carries:
            first, kept = graph.nodes[carry][2], count if carry in exits else 1
            if size := graph.size(carry):
                cells = self._aligned(graph.links[carry], outer, kept + 1)
                arrays[carry] = States(cells, padded(size), kept, backward)
                copy(arrays[carry].before(0), self.known[first], size)
                if carry in exits:
                    self.histories[carry] = arrays[carry].by_row
            else:
                self.known[carry] = Variable(agree(self.get(first))[0].spread(width))
        for i in loop(0, count):
            self.known[rows.axis] = count - 1 - i if backward else i
            self.known |= {carry: states.before(i) for carry, states in arrays.items()}
            self._advance(rows, {carry: states.before(i + 1) for carry, states in arrays.items()})
        self.known |= {carry: states.before(count) for carry, states in arrays.items()}
        for k, kind in exits.items():
            if kind == "last" and graph.size(k):
                self.known[k] = self.known[graph.nodes[k][1]]
            elif kind in ("sum", "max", "last"):
                self.known[k] = self.get(graph.nodes[k][1] if kind == "last" else k)

    def _advance(self, rows: Pass, targets: dict[int, Cells]) -> None:
        """One row, after which each carry is its next. `targets` has room for the arrays."""
        links = self.graph.links
        self._homes |= {links[carry]: cells for carry, cells in targets.items()}
        self._rows(rows)
        for carry, cells in targets.items():
            self._homes.pop(links[carry], None)
            if self.known[links[carry]] is not cells:
                copy(cells, self.known[links[carry]], self.graph.size(carry))
        # All are read before any is written, since one may become another.
        nexts = {carry: self.get(links[carry]) for carry in rows.carries if carry not in targets}
        for carry, after in nexts.items():
            self.known[carry].value = agree(after)[0].spread(self.lanes.width)

    def across_lanes(self, rows: Pass, layout: Plan, first: Any, last: Any, totals: Cells) -> None:
        """Run those registers of rows, and put in `totals` what they add up to."""
        width, overlap = layout.width, -self.graph.size(rows.axis) % layout.width
        sums = self.allot(rows.axis, layout.size * width)._replace(width=width)
        blanks = [(0, layout.sums, 0.0), (layout.sums, layout.size, -math.inf)]
        for start, stop, blank in blanks:
            fill(sums.entry(start), stop - start, blank)
        outer = {k: self.known.get(k) for k in layout.places}
        self.known |= {k: sums.entry(place) for k, place in layout.places.items()}
        numbers = pack([agree(lane)[0] for lane in range(width)])
        for i in loop(first, last):
            row = i * width - overlap
            live = numbers < select(row < 0, width - overlap, width) if overlap else None
            self.known[rows.axis] = select(row < 0, 0, row) if overlap else row
            self.lanes = Lanes(rows.axis, width, live)
            self._rows(rows)
            if live is not None:
                with when(row < 0):  # only the first register overlaps, so the sums are its own
                    for start, stop, blank in blanks:
                        for k in loop(start, stop):
                            sums.entry(k).store(select(live, sums.entry(k).load(), blank))
        self.lanes = _ONE_LANE
        self.known |= outer
        for k in loop(0, layout.sums):
            totals.entry(k).store(sums.entry(k).load().total())
        for k in loop(layout.sums, layout.size):
            lanes = sums.entry(k).load()
            best = _of_many("maximum", [lanes.lane(j) for j in range(width)])
            totals.entry(k).store(best)

    def hand_over(self, layout: Plan, totals: Cells) -> None:
        for k, place in layout.places.items():
            if size := self.graph.size(k):
                for j in loop(0, size):
                    target = self.known[k].entry(j)
                    target.store(target.load() + totals.entry(place + j).load())
            else:
                self.known[k] = totals.entry(place)


def _of_many(name: str, xs: list[Reg]) -> Reg:
    best = xs[0]
    for x in xs[1:]:
        # A second select of x would be merged with the first, and wide masks are slow to combine.
        best = select(
            x != x, math.nan, select(x < best if name == "minimum" else x > best, x, best)
        )
    if name != "logsumexp":
        return best
    if len(xs) == 2:
        rest: Any = vectormath.forward("exp", -vectormath.forward("absolute", xs[0] - xs[1]))
    else:  # the leader's 1 stays out of the sum, so that log1p keeps the others' tiny share
        ties = sum((select(x == best, 1.0, 0.0) for x in xs), -1.0)
        rest = sum((select(x == best, 0.0, vectormath.forward("exp", x - best)) for x in xs), ties)
    finite = vectormath.forward("absolute", best) < math.inf
    return select(finite, best + vectormath.forward("log1p", rest), best)


def larger(a: Reg, b: Reg) -> Reg:
    return _of_many("maximum", [a, b])
