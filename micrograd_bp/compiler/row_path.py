"""A function of one row, compiled to run over many rows at once. Rows may take different paths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..borrowing import no_collection
from ..captured.copying import Originals
from ..data.ndarrays import Array
from ..engine import Value
from ..errors import TraceError
from ..user_lines import defined_at
from . import runners
from .ir.derivatives import adjoints
from .ir.graph import Graph
from .ir.loops import Head, Write, reopened
from .lowering.tape import Ints
from .native.loop_machine import Loops
from .native.row_map import RowMap
from .tracing.runs import Backend, Run
from .tracing.validation import validated_trace

# Only on a tape do whole epochs run natively, so a row is unrolled even at this many steps.
_BACKEND = Backend(runners.evaluate, runners.compiled, partial(runners.flatten, most=500_000))

RowFunction = Callable[[list[Value], list[Value]], Sequence[Value]]


class _Row:
    """A `runs.Program`: the function on one row, whose cells are Values."""

    has_numbers = reads_in_place = meets_floats = False
    shape, blocks_in = None, 0

    def __init__(self, fn: RowFunction, params: Sequence[Value], x: Array, t: Array) -> None:
        self.fn, self.params, self.cells = fn, params, (x.tolist(), t.tolist())
        self.roots, self.passed = [*getattr(fn, "args", ()), fn], list[Any]()
        self.line = defined_at(self.roots[0])

    def run(self, copy: Originals, plain: bool, real_data: bool) -> Run:
        x, t = ([Value(number) for number in cells] for cells in self.cells)
        known = [*x, *t, *self.params]
        return Run(known, partial(copy(self.fn), x, t), len(known))


class RowPath:
    """The path that `row` takes through `fn`. Its sources are the row, `params`, and the rest."""

    @no_collection
    def __init__(
        self, fn: RowFunction, params: Sequence[Value], X: Array, Y: Array, row: int, suspects: Any
    ) -> None:
        self.X, self.Y = X, Y
        self.inputs, self.params = X.shape[1] + Y.shape[1], len(params)
        found = validated_trace(
            _Row(fn, params, X[row], Y[row]), _BACKEND, suspects, checks_now=True
        )
        self.trace, self.guards = found.trace, found.guards
        self.has_loops = found.flat is None
        if params and any(value._inputs for value in self.trace.captured):
            raise TraceError(
                "it uses a Value that was computed before the call. That is no parameter, and is "
                "not trained. Compute it within the call, detach() it, or make it a leaf, as "
                "bp.array(0.1 * W) is and 0.1 * bp.array(W) is not"
            )
        self._loops: dict[tuple[int, bool], Loops] = {}
        graph = found.flat or self.trace.graph
        work = self.trace.work if graph is self.trace.graph else sum(map(len, graph.nodes))
        self.map = RowMap(graph, self.inputs, self.params, work)
        self.reread()

    def reread(self) -> None:
        """Give the map the captured Values' data as it is now."""
        self.map.bind((self.X, self.Y), np.array([value._data for value in self.trace.captured]))

    def run(self, theta: Array, rows: Ints, gradient: bool) -> tuple[Any, Array, Array]:
        """Which rows take this path, their outputs, and the gradient of their sum."""
        return (self._in_loops if self.has_loops else self.map.run)(theta, rows, gradient)

    def _in_loops(self, theta: Array, rows: Ints, gradient: bool) -> tuple[Any, Array, Array]:
        count, trace = len(rows), self.trace
        size = 1 << 2 * -(-(count - 1).bit_length() // 2)  # a power of 4, as each is compiled
        if (size, gradient) not in self._loops:
            graph = _over_rows(trace.graph, self.inputs, self.params * gradient, size)
            self._loops[size, gradient] = Loops(graph)
        picks = np.resize(rows, size)
        cells = np.vstack([self.X[picks].T, self.Y[picks].T, np.arange(size) < count])
        numbers = np.concatenate((theta, [value._data for value in trace.captured]))
        found = self._loops[size, gradient](numbers, [np.ascontiguousarray(cells)]).numbers
        grad, table = np.split(found, [self.params * gradient])
        table = table.reshape(size, -1)[:count]
        held = table[:, -1] != 0
        return held, table[held, :-1], grad if gradient else np.zeros(len(theta))


def _over_rows(row: Graph, cells: int, params: int, count: int) -> Graph:
    """A map of `row` over the columns of an input, whose last row says which count.

    It gives the gradient of the sum over the rows that held, and a table as `run_rows` does.
    """
    graph, new, old = reopened(row)
    axis, data = (
        graph.axis(graph.top, count),
        graph.add((Head("input", (cells + 1) * count, 0),)),
    )
    *columns, held = (
        graph.take(graph.position(k * count, {axis: 1}), data) for k in range(cells + 1)
    )
    new |= {old.top: axis, **dict(zip(row.sources, columns, strict=False))}
    outputs = graph.copy(old, row.outputs, new)
    for test, (_, truth) in zip(
        graph.copy(old, [k for k, _ in row.guards], new), row.guards, strict=True
    ):
        ways = (held, graph.const(0.0)) if truth else (graph.const(0.0), held)
        held = graph.op("where", test, *ways)
    total = graph.sum(axis, graph.op("where", held, outputs[0], graph.const(0.0)))
    (grads,) = adjoints(graph, [[(total, graph.const(1.0))]], range(cells, cells + params))
    width = len(outputs) + 1
    parts = [
        Write(axis, graph.position(k, {axis: width}), y) for k, y in enumerate([*outputs, held])
    ]
    table = graph.scatter(count * width, graph.top, parts)
    return Graph(tuple(graph.nodes), tuple(range(cells, len(row.sources))), (*grads, table), ())
