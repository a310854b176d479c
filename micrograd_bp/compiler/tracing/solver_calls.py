"""A solver's call in a trace. Its function becomes a graph of its own, which SciPy then calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ...data.ndarrays import Array
from ...extra_ops.singularities import MARKING, STEPWISE
from ...ops import OPS
from ...transforms.substitutes.solvers.eager import Callback
from ...transforms.substitutes.solvers.problems import BRANCHES, Problem, System, Ways
from ...user_lines import user_line
from ..ir import routines
from ..ir.arrays import Shape, dense
from ..ir.derivatives import tangents
from ..ir.graph import SOURCE, Graph
from ..ir.loops import MAX, Builder, kind_of, operands
from .arrays.calls import Applied, succeeding
from .arrays.lifting import Lifting
from .arrays.tracer import VALUES
from .arrays.ufuncs import FLOAT
from .context import Compile, Fork
from .loops import explored


def solve(
    arrays: Lifting,
    problem: Problem,
    callbacks: Sequence[Callback],
    start: Any,
    data: Sequence[Any],
    shapes: Sequence[Shape] | None,
) -> list[Any]:
    """Without `shapes`, the trace holds for those of today's results."""
    graph, y0 = arrays.graph, arrays.lift(start).read()
    bodies, thetas = zip(*(_closed(arrays, f, len(start)) for f in callbacks), strict=True)
    firsts = [
        y0._replace(offset=y0.offset + k * y0.strides[0]).entry(graph) for k in range(len(start))
    ]
    inputs = [*thetas[0], *firsts, *(k for theta in thetas[1:] for k in theta)]
    xs = [
        dense(graph.add(("table", *inputs)), (len(inputs),)),
        *(arrays.lift(x).read() for x in data),
    ]
    function = Solving(problem, bodies, len(start), arrays.compile)
    if shapes is None:
        numbers = [arrays.numbers(arrays.borrowed(x, FLOAT)) for x in xs]
        try:
            shapes = list(map(np.shape, function(*numbers)))
        except Exception:
            arrays.decline("a solver that fails", lasting=False)
    first, *others = succeeding(arrays, *routines.call(graph, function, xs, shapes))
    found = [arrays.result(first, VALUES if problem.has_derivative else FLOAT)]
    return list(map(arrays.handed, [*found, *(arrays.result(x, FLOAT) for x in others)]))


def _closed(arrays: Lifting, callback: Callback, n: int) -> tuple[Graph, list[int]]:
    """The function's graph, whose sources are t, y and θ; and the nodes here that θ stands for.

    It is traced as a loop's body is, so all of its branches are followed.
    """
    graph, recorder, site = arrays.graph, arrays.recorder, user_line()
    if site in recorder.given_up or not arrays.is_lifting:
        arrays.decline(
            "the solver's function needs the number of its argument, or changes an array"
        )
    axis, before = graph.axis(arrays.level, 2), set(recorder.guards)
    t, *y = (graph.fresh(axis, graph.const(0.0)) for _ in range(1 + n))
    state = dense(graph.add(("table", *y)), (n,))
    result = explored(
        arrays, Fork(axis, site), lambda: callback(arrays.value(t), arrays.result(state, VALUES))
    )
    places = (np.dot(at, result.strides) for at in np.ndindex(result.shape))
    outputs = [result._replace(offset=result.offset + int(k)).entry(graph) for k in places]
    forbidden = []
    for guard in [k for k in recorder.guards if k not in before]:
        node = graph.nodes[guard]
        while node[0] is MAX and node[1] != axis:
            node = graph.nodes[node[2]]
        if node[0] is MAX:
            forbidden.append(node[2])
            del recorder.guards[guard]

    def is_inner(k: int) -> bool:
        is_written_out = kind_of(graph.nodes[k]) in ("const", "literal", "table")
        return is_written_out or axis in graph.between(graph.top, graph.level(k))

    roots, outer, seen = [*outputs, *forbidden], list[int](), {axis, t, *y}
    for k in (stack := list(roots)):
        if k not in seen:
            seen.add(k)
            stack += [*operands(graph.nodes[k]), graph.links.get(k, k)] if is_inner(k) else ()
            outer += [k] * (not is_inner(k))
    if any(kind_of(graph.nodes[k]) == "axis" for k in outer):
        arrays.unroll(arrays.level, "a solver whose function takes a whole row")
    parts = [[graph.take(graph.const(j), k) for j in range(graph.size(k))] or [k] for k in outer]
    count = 1 + n + sum(map(len, parts))
    body, sources = Builder([SOURCE] * count), iter(range(count))
    new = {axis: body.top} | {k: next(sources) for k in (t, *y)}
    for k, part in zip(outer, parts, strict=True):
        own = [next(sources) for _ in part]
        new[k] = body.add(("table", *own)) if graph.size(k) else own[0]
    ends = body.copy(graph, roots, new)
    guards = tuple((k, False) for k in ends[len(outputs) :])
    whole = Graph(tuple(body.nodes), tuple(range(count)), tuple(ends[: len(outputs)]), guards)
    return whole, [k for part in parts for k in part]


@dataclass(frozen=True)
class Solving:
    """An array call. It takes θ, y₀ and the other functions' θ, and then the data."""

    problem: Problem
    bodies: tuple[Graph, ...]
    n: int
    compile: Compile
    ways: Ways = ()

    @property
    def __name__(self) -> str:
        return self.problem.name

    @property
    def inputs(self) -> int:
        return len(self.bodies[0].sources) - 1 if self.problem.has_derivative else 0

    def derivative(self, way: tuple[int, ...]) -> Solving:
        return replace(self, ways=(*self.ways, way))

    def __call__(self, inputs: Array, *data: Array) -> tuple[Any, ...]:
        first, *others = (len(body.sources) - 1 - self.n for body in self.bodies)
        theta, start, *rest = np.split(inputs, np.cumsum([first, self.n, *others]))
        pairs = zip(self.bodies, (theta, *rest), strict=False)
        fields = [_Field(body, x, len(x), self.compile) for body, x in pairs]
        if self.ways:
            return (self.problem.tangents(fields[0], self.ways, np.append(theta, start), *data),)
        return self.problem.solve(fields, start.copy(), *data)


class _Field(NamedTuple):
    body: Graph
    theta: Array
    size: int
    compile: Compile

    def system(self, ways: Ways) -> System:
        run, count = _compiled(self.body, self.size, ways, self.compile)
        numbers, end = np.append(np.zeros(count - self.size), self.theta), count - self.size

        def f(t: float, y: Array) -> tuple[Array, object]:
            numbers[0], numbers[1:end] = t, y
            if isinstance(found := run(numbers), int):
                raise ValueError("the function raises here, as the eager call will show")
            return found[:-1], found.item(-1)

        return f


@lru_cache(maxsize=1024)
def _compiled(
    body: Graph, size: int, ways: Ways, compile: Compile
) -> tuple[Callable[[Array], Array | int], int]:
    """`Field.system`, with the mode as a last output; and the number of its sources."""
    graph, outputs, guards = Builder(list(body.nodes)), list(body.outputs), body.guards
    count, mode = len(body.sources), graph.const(0.0)
    for way in ways:
        n, old = count - 1 - size, graph
        graph = Builder([SOURCE] * (count := count + n * len(way)))
        new = dict(enumerate([*range(1 + n), *range(count - size, count)]))
        outputs = graph.copy(old, outputs, new)
        tests = graph.copy(old, [k for k, _ in guards], new)
        guards = tuple((k, False) for k in tests)
        own = [k for k in way if k < size]
        wrt = [*range(1, 1 + n), *(count - size + k for k in own)]
        mode = _mode(graph, outputs, wrt)
        directions = [
            [(i, 1 + n * j + i) for i in range(n)]
            + ([(n + own.index(k), graph.const(1.0))] if k < size else [])
            for j, k in enumerate(way, 1)
        ]
        outputs += (
            y for row in tangents(graph, list(outputs), wrt, directions, graph.top) for y in row
        )
    return compile(Graph(tuple(graph.nodes), tuple(range(count)), (*outputs, mode), guards)), count


def _mode(graph: Builder, outputs: list[int], wrt: list[int]) -> int:
    """A mixture of the comparisons, positions and other steps that move with `wrt`."""
    moving, terms = set(wrt), [graph.const(0.0)]
    for k in graph.needed(outputs):
        node, kind = graph.nodes[k], kind_of(graph.nodes[k])
        if moving.isdisjoint(operands(node)) and kind != "carry":
            continue
        moving.add(k)
        source = graph.nodes[node[2]][0] if kind == "take" else None
        is_position = isinstance(getattr(getattr(source, "detail", 0), "function", 0), Applied)
        if kind in BRANCHES:
            k = graph.op(BRANCHES[kind], *node[1:][: OPS[BRANCHES[kind]].arity])
        elif kind == "take" and node[1] in moving:
            k = node[1]
        elif not is_position and (kind not in STEPWISE or kind in ("detach", *MARKING)):
            continue
        axes = graph.between(graph.top, level := graph.level(k))
        weight = graph.op("sqrt", graph.position(2 + len(terms), dict.fromkeys(axes, 3)))
        terms.append(graph.total(graph.op("mul", weight, k), level, graph.top))
    total = reduce(partial(graph.op, "add"), terms)
    return graph.op("where", graph.op("eq", total, total), total, graph.const(-1.0))
