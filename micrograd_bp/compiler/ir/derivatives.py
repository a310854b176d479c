"""Derivatives as rewrites of a graph with loops, so that the derivative of a loop is a loop.

The rules come from the op table. Loops add three: a sum and a broadcast are each other's
transpose, as are a take and a scatter, and a scan's is a scan that runs the other way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

from ...ops import OPS, rebind
from .graph import SOURCE, Graph
from .loops import LINK, Body, Builder, Write, kind_of, operands, writes
from .reuse import carry_behind, with_ends

_FLAT = ("lt", "le", "eq", "detach", "link")


def adjoints(
    graph: Builder, seeds: Sequence[Sequence[tuple[int, int]]], wrt: Sequence[int]
) -> list[list[int]]:
    """For each list of (output, seed) pairs, the derivatives of Σ output × seed by `wrt`."""
    sweep = _Sweep(graph, wrt)
    return [sweep.run(pairs) for pairs in seeds]


def tangents(
    graph: Builder,
    outputs: Sequence[int],
    wrt: Sequence[int],
    directions: Sequence[Sequence[tuple[int, int]]],
    level: int,
) -> list[list[int]]:
    """The outputs' tangents in each direction, which pairs positions in `wrt` with their tangents.

    Adjoints are linear in their seeds, so their own adjoints by the seeds are the forward mode.
    """
    seeds = [graph.fresh(level, _zero(graph, y, level)) for y in outputs]
    (pulled,) = adjoints(graph, [list(zip(outputs, seeds, strict=True))], wrt)
    return adjoints(graph, [[(pulled[k], v) for k, v in way] for way in directions], seeds)


def _zero(graph: Builder, like: int, level: int) -> int:
    size = graph.size(like)
    return graph.scatter(size, level, []) if size else graph.const(0.0)


def dependents(graph: Builder, wrt: Sequence[int]) -> set[int]:
    """`wrt`, and all that has a derivative by them."""
    nodes, active, size = graph.nodes, set(wrt), -1
    graph.level(len(nodes) - 1)
    later = range(min(wrt, default=len(nodes)), len(nodes))
    while size < len(active):  # again, if a carry gained its dependence from its next
        for k in later:
            if not active.isdisjoint(operands(nodes[k])) and kind_of(nodes[k]) not in _FLAT:
                active.add(k)
        size = len(active)
        active.update(c for c, after in graph.links.items() if after in active and c in later)
    return active


def _weighted(body: Body) -> Body:
    """The gradient of Σ seed × output, where one more array has the seeds, laid out as `body`'s."""
    row, cells = body.graph, len(body.columns)
    places = [(0, j) for j in range(body.sums)]
    places += [(body.stored, body.sums + j) for j in range(body.stored)]
    nodes, seeds = list(row.nodes), []
    for y in row.outputs:
        seeds.append(k := len(nodes))
        nodes += [SOURCE, ("chain", k, y)]
        if len(seeds) > 1:
            nodes.append(("add", k - 1, k + 1))
    sources = (*row.sources[:cells], *seeds, *row.sources[cells:])
    columns = (*body.columns, *((body.arrays, *place) for place in places))
    total = Graph(tuple(nodes), sources, (len(nodes) - 1,), ())
    return Body(total, body.rows, columns, 1, body.params, True)


class _Sweep:
    def __init__(self, graph: Builder, wrt: Sequence[int]) -> None:
        self.graph, self.wrt, self.given, self.active = graph, wrt, set(wrt), dependents(graph, wrt)

    def run(self, seeds: Sequence[tuple[int, int]]) -> list[int]:
        graph = self.graph
        self.sums: dict[int, dict[int, int]] = defaultdict(dict)  # by the level that they are from
        self.parts: dict[int, list[Write]] = defaultdict(list)
        self.finals: dict[int, int] = {}
        self.open: dict[int, list[int]] = {}
        # Only what these outputs need, or a scan that they never use would get one going back.
        order = [
            k
            for k in graph.needed([output for output, _ in seeds], self.given)
            if k not in self.given
            and (graph.nodes[k][1] if graph.nodes[k][0] is LINK else k) in self.active
        ]
        self.scans: dict[int, list[int]] = defaultdict(list)
        for k in order:
            if kind_of(graph.nodes[k]) == "carry":
                self.scans[graph.nodes[k][0].detail[0]].append(k)
        for output, seed in seeds:
            self._send(output, seed, graph.level(output))
        for k in reversed(order):
            node = graph.nodes[k]
            kind = kind_of(node)
            if kind == "link":
                self._open(graph.nodes[node[1]][0].detail[0])
            elif kind == "carry":
                self._close(node[0].detail[0], k)
            elif kind == "rows" and k in self.parts:
                self._pull_rows(k)
            elif k in self.sums or k in self.parts:
                self._pull(k, kind, self._total(k))
        return [self._total(k) for k in self.wrt]

    def _send(self, k: int, adjoint: int, level: int) -> None:
        graph = self.graph
        if k not in self.active or graph.number(adjoint) == 0:
            return
        if size := graph.size(k):
            axis = graph.axis(level, size)
            index = graph.position(0, {axis: 1})
            self.parts[k].append(Write(axis, index, graph.take(index, adjoint)))
        else:
            sums = self.sums[k]
            sums[level] = graph.op("add", sums[level], adjoint) if level in sums else adjoint

    def _total(self, k: int) -> int:
        graph, home = self.graph, self.graph.level(k)
        if size := graph.size(k):
            parts = with_ends(graph, size, home, self.parts.pop(k, []))
            array = graph.scatter(size, home, parts)
            return array if k in self.given else carry_behind(graph, array)
        sums = self.sums[k]
        while deeper := sums.keys() - {home}:  # what many rows used gets the sum of their shares
            axis = max(deeper, key=graph.depth.__getitem__)
            self._send(k, graph.sum(axis, sums.pop(axis)), graph.outer(axis))
        return self.sums.pop(k).get(home, graph.const(0.0))

    def _pull(self, k: int, kind: str, adjoint: int) -> None:
        graph, node, level = self.graph, self.graph.nodes[k], self.graph.level(k)
        if kind == "at":
            self._send(node[2], adjoint, level)
        elif kind == "sum":
            self._send(node[2], adjoint, node[1])
        elif kind == "max":  # a tie shares it evenly
            tie = graph.op("eq", node[2], k)
            share = graph.op("div", graph.const(1.0), graph.sum(node[1], tie))
            self._send(node[2], graph.op("chain", graph.op("chain", adjoint, share), tie), node[1])
        elif kind == "last":
            self.finals[node[1]] = adjoint
        elif kind == "take":
            if node[2] in self.active:
                self.parts[node[2]].append(Write(level, node[1], adjoint))
        elif kind == "table":
            for position, entry in enumerate(node[1:]):
                if entry in self.active:
                    self._send(entry, graph.take(graph.const(position), adjoint), level)
        elif kind == "scatter":
            for axis, index, x in writes(node):
                self._send(x, graph.take(index, adjoint), axis)
        else:
            slopes = self._rule(k, kind)(*(_Term(graph, x) for x in (*node[1:], k)))
            for x, slope in zip(node[1:], slopes, strict=True):
                if x in self.active:
                    self._send(x, graph.op("chain", adjoint, _node(graph, slope)), level)

    def _pull_rows(self, k: int) -> None:
        graph, (head, *xs) = self.graph, self.graph.nodes[k]
        body = head.detail
        arrays, numbers, seed = xs[: body.arrays], xs[body.arrays :], graph.const(1.0)
        if body.gradient:  # only its one sum has been read
            seed = reduce(partial(graph.op, "add"), (write.x for write in self.parts.pop(k)))
        else:
            k = graph.rows(_weighted(body), [*arrays, self._total(k), *numbers])
        slopes = [graph.take(graph.const(1 + j), k) for j in range(body.params)]
        for x, slope in zip(numbers, slopes, strict=False):
            self._send(x, graph.op("chain", seed, slope), graph.top)

    def _rule(self, k: int, kind: str) -> Callable[..., Any]:
        """The table's, but for two that a loop can do more cheaply."""
        graph, node = self.graph, self.graph.nodes[k]
        if kind == "div" and graph.level(node[2]) != graph.level(k):
            return lambda a, b, y: (1.0 / b, -(y * (1.0 / b)))
        if kind == "logsumexp" and len(node) == 3:
            return lambda a, b, y: (_lifted("sigmoid", a - b), _lifted("sigmoid", b - a))
        return _on_terms(kind)

    def _open(self, scan: int) -> None:
        graph, carries = self.graph, self.scans[scan]
        if scan in self.open:
            return
        head, axis, _ = graph.nodes[carries[0]]
        firsts = [self.finals.get(c, _zero(graph, c, graph.outer(axis))) for c in carries]
        self.open[scan] = graph.carries(axis, firsts, backward=not head.detail[1])
        for carry, adjoint in zip(carries, self.open[scan], strict=True):
            self._send(graph.links[carry], adjoint, axis)

    def _close(self, scan: int, k: int) -> None:
        graph, carries = self.graph, self.scans[scan]
        if k == carries[-1] and scan in self.open:
            lasts = graph.close(self.open[scan], [self._total(carry) for carry in carries])
            for carry, last in zip(carries, lasts, strict=True):
                _, axis, first = graph.nodes[carry]
                self._send(first, last, graph.outer(axis))


class _Term:
    """A node, as the op table's rules take it."""

    def __init__(self, graph: Builder, node: int) -> None:
        self.graph, self.node = graph, node

    def __neg__(self) -> Any:
        return _lifted("neg", self)


def _node(graph: Builder, x: Any) -> int:
    return x.node if isinstance(x, _Term) else graph.const(x)


def _lifted(name: str, *xs: Any) -> Any:
    for x in xs:
        if isinstance(x, _Term):
            return _Term(x.graph, x.graph.op(name, *(_node(x.graph, y) for y in xs)))
    return OPS[name].forward(*xs)


for _name, _op in {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}.items():
    setattr(_Term, f"__{_name}__", lambda a, b, op=_op: _lifted(op, a, b))
    setattr(_Term, f"__r{_name}__", lambda a, b, op=_op: _lifted(op, b, a))


@cache
def _on_terms(name: str) -> Callable[..., Any]:
    rule = OPS[name].partials
    assert rule is not None
    return rebind(rule, {other: partial(_lifted, other) for other in OPS})
