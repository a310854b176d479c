"""Chooses, by cost, which loops become straight code. Both forms give the same numbers.

A graph with no loop left is *flat*, and runs on a tape, which needs no compiling.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import count
from math import inf

from ...ops import OPS
from ..ir.graph import SOURCE, Graph, Node, number_of
from ..ir.loops import AT, SUM, TOP, Builder, kind_of, operands, writes
from ..ir.passes import DEAD
from ..ir.reuse import MODEST
from . import small_routines
from .unroller import SHORT, Unroller

# LLVM takes as long over a loop's result as Python over this many steps of a tape; and to start.
_STEPS_PER_SINK, _STEPS_TO_START = 500, 2_000
_TINY = 4  # rows that are always unrolled
_FEWER_THAN_LANES = 12  # a longer loop runs well across the lanes, if no other has them
_MOST_CODE = 4_000  # steps that a loop within another may grow to
_MOST_CODE_ONCE = 200  # and one that runs once, and so has little to gain
_FREE = {"const", "source", "axis", "position", "at", "link", "last", "literal", "table"}


def flat_cost(graph: Builder, order: Sequence[int]) -> tuple[float, float]:
    """The steps that unrolling all of `order` would add, and how many would be worth it."""
    rows, steps, worth = {graph.top: 1}, 0.0, float(_STEPS_TO_START)
    tables = set[int]()
    for k in order:
        node, level = graph.nodes[k], graph.level(k)
        if level == graph.top and node[0] != "take" and type(node[0]) is str:
            if node[0] not in _FREE:
                worth += _TINY  # among loops, it is that much slower to compile
            continue
        kind = kind_of(node)
        if kind == "axis" and k != graph.top:
            rows[k] = rows[node[1]] * graph.size(k)
        elif kind == "call":
            steps += rows[level] * small_routines.steps(node[0].detail)
        elif kind == "input":
            steps += graph.size(k) * (k not in graph.constants)
        elif kind == "take":
            is_gather = not graph.affine(node[1])
            tables.update([node[2]] * (is_gather and kind_of(graph.nodes[node[2]]) == "literal"))
            steps += rows[level] * is_gather
            worth += (level == graph.top) * (_STEPS_PER_SINK if is_gather else _TINY)
        elif kind == "scatter":
            each = ((axis, graph.affine(index)) for axis, index, _ in writes(node))
            steps += sum(rows[axis] * (1 if place else graph.size(k)) for axis, place in each)
            steps += rows[level] * graph.size(k)
            worth += sum(_TINY if axis == graph.top else _STEPS_PER_SINK for axis in node[2::3])
        elif kind in ("sum", "max"):
            steps, worth = steps + rows[node[1]], worth + _STEPS_PER_SINK
        elif kind not in _FREE:
            cost = (len(node) - 1) / 2 if kind != "rows" else inf
            steps, worth = steps + rows[level] * cost, worth + _TINY * cost
    return steps + sum(map(graph.size, tables)), worth


def flattened(whole: Graph, inputs: Sequence[int], first: int = 0, most: float = 0) -> Graph | None:
    """None if that costs more than loops would, and over `most` steps.

    Its sources are the entries of the `first` inputs, the graph's own, and those of the other
    `inputs`, which are sizes. An array among the outputs gives its entries.
    """
    if found := without_inputs(whole, inputs, first):
        return found
    old = Builder(list(whole.nodes))
    roots = [*whole.outputs, *(k for k, _ in whole.guards)]
    order = old.needed(roots)
    steps, worth = flat_cost(old, order)
    unused = sum(inputs) - sum(old.size(k) for k in order if kind_of(old.nodes[k]) == "input")
    if steps + unused > max(worth, most):
        return None
    graph = Builder([SOURCE] * (len(whole.sources) + sum(inputs)))
    sources = iter(range(len(graph.nodes)))
    sizes = [*inputs[:first], len(whole.sources), *inputs[first:]]
    parts = [[next(sources) for _ in range(size)] for size in sizes]
    new = dict(zip(whole.sources, parts.pop(first), strict=True))
    tables = [graph.add(("table", *part)) for part in parts]
    new |= {k: tables[old.nodes[k][0].detail] for k in order if kind_of(old.nodes[k]) == "input"}
    ends = Unroller(old, graph, order, new, None).roots(roots)
    nodes = [x if type(x[0]) is str else DEAD for x in graph.nodes]
    if old.links:
        nodes, ends = _sorted(graph.nodes, ends, sum(sizes))
    size = len(ends) - len(whole.guards)
    guards = tuple(zip(ends[size:], (truth for _, truth in whole.guards), strict=True))
    return Graph(tuple(nodes), tuple(range(sum(sizes))), tuple(ends[:size]), guards)


def without_inputs(whole: Graph, inputs: Sequence[int], first: int) -> Graph | None:
    """The same, with no copy, for scalar code that only reads its arrays' entries."""
    nodes = list(whole.nodes)
    odd = [k for k, x in enumerate(nodes) if type(x[0]) is not str or x[0] == "take"]
    if not odd and not inputs:
        return whole
    entries, outputs = dict[tuple[int, float | None], int](), set(whole.outputs)
    for k in odd:
        node, kind = whole.nodes[k], kind_of(whole.nodes[k])
        if kind == "take" and kind_of(array := whole.nodes[node[2]]) == "input":
            entries[array[0].detail, number_of(whole.nodes[node[1]])], nodes[k] = k, SOURCE
        elif kind == "at" and kind_of(whole.nodes[node[2]]) in (*OPS, "source", "const"):
            nodes[k] = "identity", node[2]
        elif node == TOP or (kind == "input" and k not in outputs):
            nodes[k] = DEAD
        elif kind != "take":
            return None
    if sum(inputs) > _STEPS_TO_START + len(nodes) or any(at is None or at < 0 for _, at in entries):
        return None
    parts = [[entries.get((j, at), -1) for at in range(n)] for j, n in enumerate(inputs)]
    parts.insert(first, list(whole.sources))
    unread = count(len(nodes))
    sources = tuple(k if k >= 0 else next(unread) for part in parts for k in part)
    return whole._replace(nodes=(*nodes, *[SOURCE] * (next(unread) - len(nodes))), sources=sources)


def folded(old: Builder, roots: Sequence[int]) -> list[float] | None:
    """The numbers of a graph without sources, entry by entry; None if loops would cost less."""
    order = old.needed(roots)
    steps, worth = flat_cost(old, order)
    if steps > worth:
        return None
    graph = Builder([])
    new = {k: graph.add(old.nodes[k]) for k in old.constants}
    graph.constants = {new[k]: numbers for k, numbers in old.constants.items()}
    ends = Unroller(old, graph, order, new, None).roots(roots)
    nodes, ends = _sorted(graph.nodes, ends, 0)
    graph, found = Builder([]), list[int]()
    for node in nodes:
        found.append(graph.copied(node, [found[x] for x in operands(node)]))
    return [float.fromhex(graph.nodes[found[k]][1]) for k in ends]


def _sorted(old: list[Node], roots: list[int], sources: int) -> tuple[list[Node], list[int]]:
    """Each node after its operands. An unrolled scan's carries name nodes that come later."""
    nodes, new, stack = old[:sources], {k: k for k in range(sources)}, roots[::-1]
    while stack:
        node = old[k := stack[-1]]
        xs = node[2:] if node[0] is AT else operands(node)
        if k in new:
            stack.pop()
        elif waiting := [x for x in xs if x not in new]:
            stack += waiting
        elif node[0] is AT:
            new[k] = new[xs[0]]
        else:
            new[k] = len(nodes)
            nodes.append((node[0], *map(new.__getitem__, xs)) if xs else node)
    return nodes, [new[k] for k in roots]


def short_loops_unrolled(old: Builder, sources: int, roots: list[int]) -> tuple[Builder, list[int]]:
    """The first nodes are the `sources`. A short array among the roots gives its entries."""
    order = old.needed(roots)
    code = Counter[int]()
    for k in order:
        code[old.level(k)] += _code(old, old.nodes[k])
    scans = {old.level(k) for k in old.links}
    axes = [k for k in order if kind_of(old.nodes[k]) == "axis" and k != old.top]
    long = {k for k in axes if old.size(k) > SHORT and k not in scans}
    around = {outer for k in long for outer in old.between(old.top, k)}
    folded = {old.nodes[k][1] for k in order if old.nodes[k][0] is SUM}
    chosen, has_loops = set[int](), set[int]()
    for k in reversed(axes):
        size, outer = old.size(k), old.outer(k)
        chain = old.between(old.top, k)
        if k in around or not long.isdisjoint(chain):  # those rows will have the lanes
            most, budget = SHORT if k in folded else _FEWER_THAN_LANES, _MOST_CODE
        elif not scans.isdisjoint(chain):
            most, budget = _FEWER_THAN_LANES, _MOST_CODE
        else:
            is_alone = outer == old.top and k not in has_loops
            most, budget = SHORT if is_alone else _FEWER_THAN_LANES, _MOST_CODE_ONCE
        if k not in scans and (size <= _TINY or (size <= most and size * code[k] <= budget)):
            chosen.add(k)
        else:
            has_loops.add(outer)
        code[outer] += code[k] * (size if k in chosen else 1)
    graph = Builder([SOURCE] * sources)
    new = {k: k for k in range(sources)}
    return graph, Unroller(old, graph, order, new, chosen).roots(roots)


def _code(graph: Builder, node: Node) -> int:
    """What a node adds to unrolled code. A costly op hides a loop's overhead anyway."""
    if node[0] == "take":
        return graph.size(node[2]) > SHORT  # else it is a register
    if node[0] in OPS and node[0] not in MODEST:
        return 100
    return kind_of(node) not in (*_FREE, "scatter")
