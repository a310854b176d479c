"""Turns the steps that a long Python loop left in a trace back into one loop.

Then the time to differentiate and compile it follows its body, and not its length. A *run* is a
stretch of scalar ops whose names repeat. It is a loop if each operand is the same in every row,
lies a fixed distance back, or comes from outside the run.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ...extra_ops.user_ops import CALLBACKS
from ...ops import OPS
from ..ir.graph import SOURCE, Graph, Node, number_of
from ..ir.loops import Builder, Write, operands
from .tape import Ints

_SHORTEST = 8_000  # steps, which take as long to put on a tape as a loop takes to compile
_LONGEST_BODY, _LONGEST_LAG = 256, 8
_SLOWDOWN = 15  # of compiling a scalar step that is left among loops, against one on a tape
_CODES = {name: k for k, name in enumerate(OPS, 1) if name not in ("take", *CALLBACKS)}


class _Operand(NamedTuple):
    column: int  # of the step that it reads; −1 if it comes from outside
    outer: Ints  # the nodes that it reads in the first rows, or else in all


class _Run(NamedTuple):
    steps: Ints  # a node for each row and column
    operands: list[list[_Operand]]


def rerolled(whole: Graph) -> Graph | None:
    """None if it has no such loop, or if too many steps would be left."""
    nodes = whole.nodes
    if len(nodes) < _SHORTEST:
        return None
    codes = np.fromiter(map(_CODES.get, map(itemgetter(0), nodes), repeat(0)), np.int16, len(nodes))
    codes *= np.fromiter(map(len, nodes), np.int64, len(nodes)) < 5
    ops = np.flatnonzero(codes)
    runs = list(_runs(nodes, ops, codes[ops]))
    budget = len(ops) // _SLOWDOWN
    if (
        len(ops) - sum(run.steps.size for run in runs) + len(whole.outputs) + len(whole.guards)
        > budget
    ):
        return None
    return _Rewrite(whole, runs).graph(budget)


def _runs(nodes: Sequence[Node], ops: Ints, codes: Any) -> Iterator[_Run]:
    start, window = 0, 2 * _LONGEST_BODY
    for probe in range(_SHORTEST // 4, len(ops) - 2 * window, _SHORTEST // 2):
        if probe < start:
            continue
        text = codes[probe : probe + 2 * window].astype(np.uint8).tobytes()
        if not 0 < (period := text.find(text[:window], 1)) <= _LONGEST_BODY:
            continue
        breaks = np.flatnonzero(codes[start:-period] != codes[start + period :]) + start
        low = breaks[breaks < probe].max(initial=start - 1) + 1
        start = breaks[breaks >= probe].min(initial=len(ops) - period) + period
        # The names may repeat sooner than the operands do. Code beside the loop may look like it.
        for width in range(period, min(8 * period, _LONGEST_BODY) + 1, period):
            rows = (start - low) // width - 2
            steps = ops[low + width : low + width * (rows + 1)].reshape(-1, width)
            if steps.size >= _SHORTEST and (run := _as_loop(nodes, steps)):
                yield run
                break


def _as_loop(nodes: Sequence[Node], steps: Ints) -> _Run | None:
    flat, first, found = steps.ravel(), steps.item(0), []
    for column in steps.T.tolist():
        own_nodes = list(map(nodes.__getitem__, column))
        if len(set(map(len, own_nodes))) > 1:
            return None
        found.append(own := list[_Operand]())
        for place in range(1, len(nodes[column[0]])):
            reads = np.fromiter(map(itemgetter(place), own_nodes), np.int64, len(column))
            at = min(int(np.searchsorted(flat, reads[-1])), len(flat) - 1)
            row, source = divmod(at, steps.shape[1]) if flat[at] == reads[-1] else (-1, -1)
            lag = len(steps) - 1 - row
            if source >= 0 and (
                lag > _LONGEST_LAG or (reads[lag:] != steps[: row + 1, source]).any()
            ):
                return None
            later = reads[:lag][reads[:lag] >= first].tolist()
            if not all(_is_read(nodes, k, first) for k in later):
                return None
            own.append(_Operand(source, reads[:lag]))
    return _Run(steps, found)


def _is_read(nodes: Sequence[Node], k: int, before: int) -> bool:
    """Whether it is a constant, or a fixed entry of an array that is made `before` that node."""
    node = nodes[k]
    return bool(node[0] == "const") or (
        node[0] == "take" and node[2] < before and nodes[node[1]][0] == "const"
    )


class _Rewrite:
    """Constants, entries and the runs' steps get a new node only if something needs one."""

    def __init__(self, whole: Graph, runs: list[_Run]) -> None:
        self.whole, self.nodes, self.runs = whole, whole.nodes, runs
        self.new = {k: j for j, k in enumerate(whole.sources)}
        self.built = Builder([SOURCE] * len(self.new))
        # For a run's step, the array that its column is stored in, and its row.
        self.arrays, self.rows = np.full((2, len(self.nodes)), -1, np.int32)

    def graph(self, budget: int) -> Graph | None:
        nodes, built, new = self.nodes, self.built, self.new
        starts, is_step = {run.steps.item(0): run for run in self.runs}, np.zeros(len(nodes), bool)
        for run in self.runs:
            is_step[run.steps.ravel()[1:]] = True
        budget += sum(16 * run.steps.shape[1] for run in self.runs)
        for k in np.flatnonzero(~is_step).tolist():
            node = nodes[k]
            if k in starts:
                if not self._loop(starts[k]):
                    return None
            elif node[0] == "table" and len(node) > _LONGEST_BODY:
                new[k] = self._array(node[1:])
            elif k not in new and not _is_read(nodes, k, k):
                new[k] = built.copied(node, list(map(self._node, operands(node))))
            if len(built.nodes) > budget:
                return None
        outputs = tuple(map(self._node, self.whole.outputs))
        guards = tuple((self._node(k), truth) for k, truth in self.whole.guards)
        return Graph(tuple(built.nodes), tuple(range(len(self.whole.sources))), outputs, guards)

    def _node(self, k: int) -> int:
        if k not in self.new:
            built, node = self.built, self.nodes[k]
            if self.arrays[k] >= 0:
                self.new[k] = built.take(built.const(self.rows.item(k)), self.arrays.item(k))
            else:
                self.new[k] = built.copied(node, list(map(self._node, operands(node))))
        return self.new[k]

    def _loop(self, run: _Run) -> bool:
        built, (rows, _) = self.built, run.steps.shape
        axis = built.axis(built.top, rows)
        row = built.position(0, {axis: 1})
        lagged = {(x.column, *x.outer.tolist()) for xs in run.operands for x in xs if x.column >= 0}
        keys = [(key, j) for key in sorted(lagged) for j in range(1, len(key))]
        firsts = [self._node(key[j]) for key, j in keys]
        outer = {
            id(x): self._array(x.outer.tolist()) if np.ptp(x.outer) else self._node(x.outer.item(0))
            for xs in run.operands
            for x in xs
            if x.column < 0
        }
        if built.deepest([*firsts, *outer.values()]) != built.top:  # it lies in a vmap or a scan
            return False
        carries, body = dict(zip(keys, built.carries(axis, firsts), strict=True)), list[int]()

        def read(x: _Operand) -> int:
            if x.column < 0:
                return built.take(row, outer[id(x)]) if built.size(outer[id(x)]) else outer[id(x)]
            return carries[(x.column, *x.outer.tolist()), 1] if len(x.outer) else body[x.column]

        for j, (steps, xs) in enumerate(zip(run.steps.T, run.operands, strict=True)):
            name, given = self.nodes[steps[0]][0], list(map(read, xs))
            body.append(built.op(name, *given))
            self.arrays[steps] = built.scatter(rows, built.top, [Write(axis, row, body[j])])
            self.rows[steps] = np.arange(rows)
            # A running total needs no scan, and a sum can be shared among lanes and threads.
            totals = [k for k, x in enumerate(xs) if (x.column, len(x.outer)) == (j, 1)]
            if (name, totals) in (("add", [0]), ("add", [1]), ("sub", [0])):
                start, total = (
                    self._node(xs[totals[0]].outer.item(0)),
                    built.sum(axis, given[1 - totals[0]]),
                )
                self.new[steps.item(-1)] = built.op(name, start, total)
        nexts = [carries.get((key, j + 1), body[key[0]]) for key, j in keys]
        for (key, j), last in zip(keys, built.close(list(carries.values()), nexts), strict=True):
            self.new.setdefault(run.steps.item(rows - len(key) + j, key[0]), last)
        return True

    def _array(self, entries: Sequence[int]) -> int:
        """An array of these old nodes, with one write for all that come from the same array."""
        built, nodes, parts = self.built, self.nodes, list[Write]()
        numbers, groups = np.zeros(len(entries)), dict[int, list[tuple[int, int]]]()
        stored = zip(*(x[list(entries)].tolist() for x in (self.arrays, self.rows)), strict=True)
        constants = groups[-1] = []
        for place, (k, (array, row)) in enumerate(zip(entries, stored, strict=True)):
            node: Any = nodes[k]
            if array >= 0:
                groups.setdefault(array, []).append((place, row))
            elif node[0] == "const":
                numbers[place] = number_of(node)
                constants.append((place, place))
            elif _is_read(nodes, k, k):
                groups.setdefault(self.new[node[2]], []).append(
                    (place, int(number_of(nodes[node[1]]) or 0))
                )
            else:
                parts.append(Write(built.top, built.const(place), self._node(k)))
        if built.deepest([*(x.x for x in parts), *groups.keys() - {-1}]) != built.top:
            return built.add(("table", *map(self._node, entries)))
        for array, pairs in groups.items():
            if pairs:
                axis = built.axis(built.top, len(pairs))
                target, source = (self._index(axis, x) for x in np.transpose(pairs))
                x = built.take(source, built.literal(numbers) if array < 0 else array)
                parts.append(Write(axis, target, x))
        return built.scatter(len(entries), built.top, parts)

    def _index(self, axis: int, places: Ints) -> int:
        built, steps = self.built, np.diff(places)
        if (steps == steps[:1]).all() and places.min() >= 0:
            return built.position(places.item(0), {axis: int(steps[:1].sum())})
        return built.take(built.position(0, {axis: 1}), built.literal(places.astype(float)))
