"""Derivatives as rewrites of a graph with loops, so that the derivative of a loop is a loop.

The rules come from the op table. Loops add three: a sum and a broadcast are each other's
transpose, as are a take and a scatter, and a scan's is a scan that runs the other way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

from ...extra_ops import singularities
from ...extra_ops.singularities import LIVE, MOVING, SINGULAR, STEEP, STEPWISE
from ...op_table import rebind
from ...ops import OPS
from .arrays import Strided, computed, dense, placed, whole
from .graph import SOURCE, Graph, Node
from .loops import LINK, Body, Builder, Write, kind_of, operands, writes
from .reuse import carry_behind, with_ends
from .routines import has_derivative, pulled

_FLAT = {*STEPWISE, "link"}

# What crosses an edge: from an adjoint, the edge and its local derivative.
_Edge = tuple[int, int]  # a node, and the position of an operand
_Crossing = Callable[[int, _Edge, int], int]


def adjoints(
    graph: Builder,
    seeds: Sequence[Sequence[tuple[int, int]]],
    wrt: Sequence[int],
    marks: Sequence[int] = (),
) -> list[list[int]]:
    """For each list of (output, seed) pairs, the derivatives of Σ output × seed by `wrt`.

    `marks` are those of the seeds, if these come from a longer pass.
    """
    sweep = _Sweep(graph, wrt)

    def from_seeds(pairs: Sequence[tuple[int, int]]) -> list[int]:
        outputs, found = [y for y, _ in pairs], dict[_Edge, int]()
        if marks or sweep.is_singular(outputs):
            found, _ = _marks_back(sweep, outputs, marks or [graph.const(LIVE)] * len(pairs))
        return sweep.run(pairs, partial(_term, graph, found))

    return list(map(from_seeds, seeds))


def marks_below(
    graph: Builder, outputs: Sequence[int], wrt: Sequence[int], marks: Sequence[int]
) -> list[int]:
    """The marks that reach `wrt`, from those of the outputs."""
    return _marks_back(_Sweep(graph, wrt), outputs, marks)[1]


def _marks_back(
    sweep: _Sweep, outputs: Sequence[int], marks: Sequence[int]
) -> tuple[dict[_Edge, int], list[int]]:
    """Those of the terms, and of the inputs. Marks add up as adjoints do, so a sweep finds them."""
    graph, found = sweep.graph, {}

    def cross(mark: int, edge: _Edge, slope: int) -> int:
        kind = sweep.kind(edge, slope)
        found[edge] = graph.op("term_back", mark, kind)
        return graph.op("mark_back", mark, kind)

    return found, sweep.run(list(zip(outputs, marks, strict=True)), cross, of_marks=True)


def _term(graph: Builder, marks: dict[_Edge, int], adjoint: int, edge: _Edge, slope: int) -> int:
    if edge in marks:
        return graph.op("term", adjoint, slope, marks[edge])
    return graph.op("chain", adjoint, slope)


def tangents(
    graph: Builder,
    outputs: Sequence[int],
    wrt: Sequence[int],
    directions: Sequence[Sequence[tuple[int, int]]],
    level: int,
) -> list[list[int]]:
    """The outputs' tangents in each direction, which pairs positions in `wrt` with their tangents.

    Adjoints are linear in their seeds, so their own adjoints by the seeds are the forward mode.
    The first sweep only lays out the way, with a blank node for each edge.
    """
    seeds = [graph.fresh(level, _zero(graph, y, level)) for y in outputs]
    back, blanks = _Sweep(graph, wrt), dict[int, tuple[_Edge, int]]()

    def blank(adjoint: int, edge: _Edge, slope: int) -> int:
        if graph.number(slope) == 0:
            return slope
        k = graph.fresh(back.level_of(edge), adjoint)
        blanks[k] = edge, slope
        return k

    ends = back.run(list(zip(outputs, seeds, strict=True)), blank)
    sweep, singular = _Sweep(graph, seeds, blanks), back.is_singular(outputs)

    def pushed(way: Sequence[tuple[int, int]]) -> list[int]:
        found: dict[_Edge, int] = {}

        def cross(mark: int, edge: _Edge, slope: int) -> int:
            found[edge] = graph.op("mark_forward", mark, back.kind(edge, slope))
            return found[edge]

        if singular:
            sweep.run([(ends[k], _moving(graph, v)) for k, v in way], cross, of_marks=True)
        return sweep.run([(ends[k], v) for k, v in way], partial(_term, graph, found))

    return list(map(pushed, directions))


def _moving(graph: Builder, tangent: int) -> int:
    """The first mark of a tangent, or of each entry of one."""
    if not (size := graph.size(tangent)):
        return graph.op("where", tangent, graph.const(MOVING), graph.const(0.0))
    return whole(graph, computed(graph, partial(_moving, graph), [dense(tangent, (size,))]))


def filled(graph: Builder, like: int, number: float) -> int:
    x, size = graph.const(number), graph.size(like)
    return whole(graph, Strided(x, (size,), (0,))) if size else x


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
            if not active.isdisjoint(operands(nodes[k])) and _has_slope(nodes[k]):
                active.add(k)
        size = len(active)
        active.update(c for c, after in graph.links.items() if after in active and c in later)
    return active


def _has_slope(node: Node) -> bool:
    kind = kind_of(node)
    return has_derivative(node[0].detail) if kind == "call" else kind not in _FLAT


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
    """`blanks` are nodes that stand for edges of another sweep, with their local derivatives."""

    def __init__(
        self, graph: Builder, wrt: Sequence[int], blanks: dict[int, tuple[_Edge, int]] | None = None
    ) -> None:
        self.graph, self.wrt, self.given, self.active = graph, wrt, set(wrt), dependents(graph, wrt)
        self.blanks = blanks
        self._keys: dict[int, tuple[list[Term], list[int | None]]] = {}

    def is_singular(self, outputs: Sequence[int]) -> bool:
        """If no op is, 0 × inf is 0 throughout, and no marks are needed."""
        graph, nodes = self.graph, self.graph.nodes
        return any(
            singularities.is_singular(nodes[k][0], self._operands(k)[1], graph.number(nodes[k][-1]))
            for k in graph.needed(outputs, self.given)
            if k in self.active and kind_of(nodes[k]) in SINGULAR
        )

    def kind(self, edge: _Edge, slope: int) -> int:
        graph, (k, position) = self.graph, edge
        name = "maximum" if kind_of(graph.nodes[k]) == "max" else graph.nodes[k][0]
        kinds = singularities.kinds(lifted, name, *self._operands(k), position)
        return graph.op("slope_kind", slope, *(node_of(graph, x) for x in kinds))

    def level_of(self, edge: _Edge) -> int:
        node = self.graph.nodes[edge[0]]
        return node[1] if kind_of(node) == "max" else self.graph.level(edge[0])

    def _operands(self, k: int) -> tuple[list[Term], list[int | None]]:
        if k not in self._keys:
            xs = self.graph.nodes[k][1:]
            keys = [x if x in self.active else None for x in xs]
            self._keys[k] = [Term(self.graph, x) for x in (*xs, k)], keys
        return self._keys[k]

    def run(
        self, seeds: Sequence[tuple[int, int]], cross: _Crossing, of_marks: bool = False
    ) -> list[int]:
        graph, self.cross, self.of_marks = self.graph, cross, of_marks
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
            # In the loops that wrote it, so that a row can read back its own entry.
            node = graph.nodes[adjoint]
            if kind_of(node) == "scatter" and node[1] == level and graph.is_tiled(adjoint):
                self.parts[k] += writes(node)
            elif node[0] == "table":  # its zeros then spare whole sweeps
                self.parts[k] += (Write(level, graph.const(j), x) for j, x in enumerate(node[1:]))
            else:
                self.parts[k].append(
                    placed(graph, level, dense(k, (size,)), dense(adjoint, (size,)))
                )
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
            if self.blanks and k in self.blanks:
                adjoint = self.cross(adjoint, *self.blanks[k])
            self._send(node[2], adjoint, level)
        elif kind == "sum":
            self._send(node[2], adjoint, node[1])
        elif kind == "max":  # a tie shares it evenly
            tie = graph.op("eq", node[2], k)
            share = graph.op("div", graph.const(1.0), graph.sum(node[1], tie))
            self._send(node[2], self.cross(adjoint, (k, 1), graph.op("mul", share, tie)), node[1])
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
        elif kind == "call":
            self._pull_call(k, adjoint)
        else:
            slopes = self._rule(k, kind)(*(Term(graph, x) for x in (*node[1:], k)))
            for position, (x, slope) in enumerate(zip(node[1:], slopes, strict=True)):
                if x not in self.active:
                    continue
                if self.blanks is None:
                    self._send(x, self.cross(adjoint, (k, position), node_of(graph, slope)), level)
                elif self.of_marks:  # between the blanks all is linear, and leaves marks alone
                    self._send(x, adjoint, level)
                else:
                    self._send(x, graph.op("chain", adjoint, node_of(graph, slope)), level)

    def _pull_call(self, k: int, adjoint: int) -> None:
        graph, level = self.graph, self.graph.level(k)
        if self.of_marks:  # any entry may depend on any other
            total = computed(graph, lambda x: x, [dense(adjoint, (graph.size(k),))], over=[0])
            xs = [dense(x, (graph.size(x),)) for x in graph.nodes[k][1:]]
            shares = [(x, total.broadcast(x.shape)) for x in xs]
        else:
            shares = pulled(graph, k, adjoint, self.active)
        for x, share in shares:
            if x.node in self.active:
                self.parts[x.node].append(placed(graph, level, x, share))

    def _pull_rows(self, k: int) -> None:
        graph, (head, *xs) = self.graph, self.graph.nodes[k]
        body = head.detail
        arrays, numbers, seed = xs[: body.arrays], xs[body.arrays :], graph.const(1.0)
        if self.of_marks:  # the tape has none, so fear the worst
            del self.parts[k]
            for x in numbers[: body.params]:
                self._send(x, graph.const(STEEP), graph.top)
            return
        if body.gradient:  # only its one sum has been read
            seed = reduce(partial(graph.op, "add"), (write.x for write in self.parts.pop(k)))
        else:
            k = graph.rows(_weighted(body), [*arrays, self._total(k), *numbers])
        slopes = [graph.take(graph.const(1 + j), k) for j in range(body.params)]
        for x, slope in zip(numbers, slopes, strict=False):
            self._send(x, graph.op("mul", seed, slope), graph.top)

    def _rule(self, k: int, kind: str) -> Callable[..., Any]:
        """The table's, but for two that a loop can do more cheaply."""
        graph, node = self.graph, self.graph.nodes[k]
        if kind == "div" and graph.level(node[2]) != graph.level(k):
            return lambda a, b, y: (1.0 / b, -(y * (1.0 / b)))
        if kind == "logsumexp" and len(node) == 3:
            return lambda a, b, y: (lifted("sigmoid", a - b), lifted("sigmoid", b - a))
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


class Term:
    """A node, as the op table's rules take it."""

    def __init__(self, graph: Builder, node: int) -> None:
        self.graph, self.node = graph, node

    def __neg__(self) -> Any:
        return lifted("neg", self)


def node_of(graph: Builder, x: Any) -> int:
    return x.node if isinstance(x, Term) else graph.const(x)


def lifted(name: str, *xs: Any) -> Any:
    for x in xs:
        if isinstance(x, Term):
            return Term(x.graph, x.graph.op(name, *(node_of(x.graph, y) for y in xs)))
    return OPS[name].forward(*xs)


for _name, _op in {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}.items():
    setattr(Term, f"__{_name}__", lambda a, b, op=_op: lifted(op, a, b))
    setattr(Term, f"__r{_name}__", lambda a, b, op=_op: lifted(op, b, a))


@cache
def _on_terms(name: str) -> Callable[..., Any]:
    rule = OPS[name].partials
    assert rule is not None
    return rebind(rule, {other: partial(lifted, other) for other in OPS})
