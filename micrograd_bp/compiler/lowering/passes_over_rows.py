"""Orders a graph with loops into nested passes over rows.

A *sink* is something that leaves a loop: a sum, a write into an array, a carry. Sinks that do not
wait for one another share a pass. A pass computes again whatever its sinks need, so nothing is
stored for each row, except the carries of a scan that another pass looks back on.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...extra_ops.user_ops import CALLBACKS
from ...ops import OPS
from ..ir.loops import Builder, kind_of, operands, writes
from ..ir.reuse import CHEAP

EXITS = ("sum", "max", "last", "scatter")


class Sink(NamedTuple):
    target: int  # a carry stands for its own history
    axis: int  # it acts at each row of this
    xs: tuple[int, ...]


@dataclass
class Pass:
    axis: int
    sinks: list[Sink]
    steps: list[int | Sink | Pass] = field(default_factory=list)
    carries: list[int] = field(default_factory=list)  # of the one scan that it runs
    recalled: list[int] = field(default_factory=list)  # other scans' carries, from their history
    outside: set[int] = field(default_factory=set)  # what it needs from outer levels
    code: int = 0  # roughly its instructions
    work: int = 0  # and how many of them it runs
    calls: bool = False  # whether it has an array call, which takes one row at a time


@dataclass
class _Outside:
    graph: Builder
    axis: int

    def __contains__(self, k: Any) -> bool:
        return self.graph.depth[self.graph.level(k)] < self.graph.depth[self.axis]


class Scheduler:
    def __init__(self, graph: Builder, roots: list[int]) -> None:
        self.graph, self.roots, self.order = graph, roots, graph.needed(roots)
        self._stages: dict[int, dict[int, tuple[int, int]]] = {}

    def whole(self) -> Pass:
        return self._pass(self.graph.top, [], 0, self.roots)

    def _pass(self, axis: int, sinks: list[Sink], scan: int, roots: list[int]) -> Pass:
        graph, stages, result = self.graph, self.stages_in(axis), Pass(axis, sinks)
        needed: set[int] = set()
        keyed: list[tuple[tuple[int, int, int, int], int | Sink | Pass]] = []
        waiting: dict[tuple[int, int, int], list[Sink]] = defaultdict(list)
        stack, histories = list(roots), set[int]()

        def add(sink: Sink) -> None:
            if sink.axis != axis:
                stage, owner = _joined(stages, sink.xs)
                waiting[stage, self._below(axis, sink.axis), owner].append(sink)
                return
            stack.extend(sink.xs)
            # In a loop, at once, so that its register is free. At the top, after the plain run.
            rank = int(axis == graph.top)
            keyed.append(((_joined(stages, sink.xs)[0], rank, max(sink.xs), 1), sink))

        for sink in sinks:
            add(sink)
        if scan:  # found late, a carry's next step would run an inner loop a second time
            stack += self._carries(axis, scan, [x for sink in sinks for x in sink.xs])
        while stack or waiting:
            while stack:
                k = stack.pop()
                node = graph.nodes[k]
                if graph.level(k) != axis:
                    result.outside.add(k)
                elif k not in needed and k != axis:
                    needed.add(k)
                    if kind_of(node) == "carry":
                        own = node[0].detail[0] == scan
                        (result.carries if own else result.recalled).append(k)
                        stack += [node[2], graph.links[k]] * own
                        continue
                    keyed.append(((stages.get(k, (0, 0))[0], 0, k, 0), k))
                    if kind_of(node) in EXITS:
                        for sink in self._sinks(k):
                            add(sink)
                    else:
                        stack += operands(node)
            if waiting:  # the latest first, as it may add sinks to earlier ones
                stage, inner, owner = key = max(waiting)
                nested = self._pass(inner, waiting.pop(key), owner, [])
                keyed.append(((stage, 2, -len(keyed), 0), nested))
                stack += nested.outside
                for carry in set(nested.recalled) - histories:
                    histories.add(carry)
                    add(Sink(carry, inner, (carry,)))
        result.steps = [step for _, step in sorted(keyed, key=lambda pair: pair[0])]
        for step in result.steps:
            code, work = (
                (step.code, step.work) if isinstance(step, Pass) else [self._cost(step)] * 2
            )
            result.code, result.work = result.code + code, result.work + work * graph.size(axis)
            is_call = type(step) is int and kind_of(graph.nodes[step]) == "call"
            result.calls |= is_call or (isinstance(step, Pass) and step.calls)
        return result

    def _carries(self, axis: int, scan: int, roots: list[int]) -> list[int]:
        nodes = self.graph.nodes
        carries = (
            k for k in self.graph.needed(roots, _Outside(self.graph, axis)) if k in self.graph.links
        )
        return [k for k in carries if nodes[k][0].detail[0] == scan]

    def _cost(self, step: int | Sink) -> int:
        if isinstance(step, Sink):
            return 1
        node = self.graph.nodes[step]
        if node[0] in ("dot", "table", "maximum", "minimum"):
            return len(node) // 2
        if node[0] in CALLBACKS:
            return 5_000
        if node[0] in ("div", "sqrt"):
            return 4
        return 1 if node[0] in CHEAP or node[0] not in OPS else 25 * (len(node) - 1)

    def _sinks(self, k: int) -> list[Sink]:
        node = self.graph.nodes[k]
        if kind_of(node) == "scatter":
            return [Sink(k, axis, (index, x)) for axis, index, x in writes(node)]
        return [Sink(k, self.graph.level(node[1]), node[2:] or node[1:])]

    def _below(self, axis: int, inner: int) -> int:
        """The axis just within `axis` that is, or holds, `inner`."""
        while self.graph.outer(inner) != axis:
            inner = self.graph.outer(inner)
        return inner

    def stages_in(self, axis: int) -> dict[int, tuple[int, int]]:
        """For each node within `axis`: how many passes must come first, and its latest scan."""
        if axis in self._stages:
            return self._stages[axis]
        graph, depth = self.graph, self.graph.depth[axis]
        order = [k for k in self.order if graph.depth[graph.level(k)] >= depth]
        stages = self._stages[axis] = {}
        scans: dict[int, tuple[int, int]] = {}  # a scan waits for all that its steps use
        before = None
        while before != scans:
            before = scans.copy()
            for k in order:
                node, below = graph.nodes[k], graph.depth[graph.level(k)] - depth
                kind = kind_of(node)
                if kind in ("carry", "link"):
                    scan = graph.nodes[k if kind == "carry" else node[1]][0].detail[0]
                    if below:  # a scan further in is part of whichever scan its steps use
                        so_far = scans.get(scan, (0, scan if below == 1 else 0))
                        stages[k] = scans[scan] = _latest([so_far, _joined(stages, node[1:])])
                elif kind in EXITS and not below:
                    waits = (_joined(stages, sink.xs)[0] for sink in self._sinks(k))
                    stages[k] = 1 + max(waits, default=-1), 0
                else:
                    stages[k] = _joined(stages, operands(node))
        return stages


def _joined(stages: dict[int, tuple[int, int]], xs: tuple[int, ...]) -> tuple[int, int]:
    return _latest([stages[x] for x in xs if x in stages])


def _latest(found: list[tuple[int, int]]) -> tuple[int, int]:
    """The latest scan can run in this pass. Any other must have run, and left its history."""
    if len(found) < 2:
        return found[0] if found else (0, 0)
    owner = max(scan for _, scan in found)
    return max(stage + (scan not in (0, owner)) for stage, scan in found), owner
