"""The two ways to run a traced graph: a tape for straight-line code, and generated loops.

Each gives the outputs' numbers in turn, or the number of a guard that failed, and pulls seeds back
to the sources.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, islice

import numpy as np

from ..borrowing import no_collection
from ..data.ndarrays import Array, span
from ..extra_ops.singularities import STEEP
from ..extra_ops.user_ops import CALLBACKS
from .ir.arrays import dense, whole
from .ir.derivatives import adjoints, filled, marks_below
from .ir.graph import Graph
from .ir.loops import Builder, Head, kind_of
from .ir.outline import outlined
from .ir.passes import optimize, plain_products
from .lowering.schedule import build
from .lowering.tape import Tape
from .lowering.unrolling import flattened, folded, without_inputs
from .native.loop_machine import Loops
from .native.machine import Machine
from .tracing.recorder import Trace

Nodes = Sequence[int]

_MOST_STEPS = 100_000  # on a tape, which takes as long to build as loops take to compile


@dataclass(frozen=True, slots=True)
class Job:
    """The outputs, and then the gradients of the first `rows`, which have `size` entries each."""

    rows: int = 0
    size: int = 0
    values: bool = True  # whether those first outputs are wanted themselves

    def __call__(self, machine: Machine) -> Array:
        count, size, total = self.rows, self.size, machine.tape.outputs
        if total == count == 1:
            return machine.output_and_gradient(size)
        if not count:
            return machine.results[:total].copy()
        answer = np.empty(total + count * size)
        answer[:total] = machine.results[:total]
        for k, row in enumerate(answer[total:].reshape(count, size)):
            machine.seeds[:] = np.arange(total) == k
            row[:] = machine.backward()[:size]
        return answer


class OnTape:
    """A tape has no marks, so a gradient with a NaN in it is found again by generated code."""

    def __init__(self, graph: Graph, active: Collection[int]) -> None:
        self._graph, self._active = graph, active
        plain = plain_products(graph, ["term"])
        self.code = build(optimize(plain), active)
        self._needs_strict = self.code.needs_strict or plain is not graph
        self._idle: tuple[list[Machine], list[Machine]] = ([], [])
        self._exact = InLoops(graph, active, 0, 0)

    def run(self, numbers: Array, inputs: Sequence[Array], job: Job) -> Array | int:
        (answer, met_nan), total = self._run(numbers, job), self.code.outputs
        if met_nan and not isinstance(answer, int):
            rows = answer[total:].reshape(job.rows, job.size)
            # A search that strays out of the domain should not have to wait for more code.
            for k in np.flatnonzero(np.isnan(rows).any(axis=1) & np.isfinite(answer[: job.rows])):
                seeds = 1.0 * (np.arange(total) == k)
                rows[k] = self._exact.pull_exactly(numbers, (), seeds, seeds)
        return answer

    def pull(
        self, numbers: Array, inputs: Sequence[Array], seeds: Array, marks: Callable[[], Array]
    ) -> Array:
        """The gradient by the active sources."""

        def backward(machine: Machine) -> Array:
            machine.seeds[:] = seeds
            return machine.backward()[sorted(self._active)]

        grads, met_nan = self._run(numbers, backward)
        assert not isinstance(grads, int)
        if met_nan and np.isnan(grads).any():
            return self._exact.pull_exactly(numbers, (), seeds, marks())
        return grads

    def marks_below(self, numbers: Array, inputs: Sequence[Array], marks: Array) -> Array:
        return self._exact.marks_below(numbers, inputs, marks)

    def _run(self, numbers: Array, job: Callable[[Machine], Array]) -> tuple[Array | int, bool]:
        """The answer of `job`, or a guard that failed; and whether a gradient had a NaN."""
        tape = self.code
        for strict in (False, True):
            idle = self._idle[strict]
            try:
                machine = idle.pop()
            except IndexError:  # the first call, or another thread is using it
                machine = Machine(self._strict_tape if strict else tape)
            if not machine.forward(numbers) and not strict:
                failed = int(np.argmax((machine.results[tape.outputs :] != 0) != tape.guards))
                idle.append(machine)
                return failed, False
            answer, met_nan = job(machine), machine.met_nan()
            idle.append(machine)
            if not self._needs_strict or np.count_nonzero(np.isfinite(answer)) == answer.size:
                break
        return answer, met_nan

    @cached_property
    def _strict_tape(self) -> Tape:
        return build(optimize(self._graph), self._active, strict=True)


class InLoops:
    """A gradient is by the `first` of its `inputs`, and then by the `active` sources.

    A large body runs on a tape, unless that leaves a NaN in the gradient.
    """

    def __init__(self, graph: Graph, active: Collection[int], first: int, inputs: int) -> None:
        self._graph, self._active, self._first, self._inputs = graph, sorted(active), first, inputs
        self._heads = list(islice((x for x in graph.nodes if kind_of(x) == "input"), first))
        self._programs: dict[Job, tuple[Loops, bool]] = {}
        self.code: Loops | None = None  # the latest

    def _opened(self, old: Graph) -> tuple[Builder, list[int]]:
        graph = Builder(list(old.nodes))
        arrays = [graph.nodes.index(x) if x in old.nodes else graph.add(x) for x in self._heads]
        return graph, [*arrays, *(old.sources[k] for k in self._active)]

    @no_collection
    def _program(self, job: Job) -> tuple[Loops, bool]:
        """Also says whether a tape takes a part of the gradient."""
        if not job.rows:
            return Loops(outlined(self._graph)), False
        old = outlined(self._graph, self._active, self._first)
        (graph, wrt), (first, *others) = self._opened(old), old.outputs
        (grads,) = adjoints(graph, [[(first, graph.const(1.0))]], wrt)
        outputs = (first if job.values else graph.const(0.0), *others, *grads)
        code = Loops(old._replace(nodes=tuple(graph.nodes), outputs=outputs))
        return code, old is not self._graph

    def run(self, numbers: Array, inputs: Sequence[Array], job: Job) -> Array | int:
        """A job's gradient is that of one output."""
        code, on_tape = self._programs.get(job) or self._programs.setdefault(
            job, self._program(job)
        )
        self.code, results = code, code(numbers, inputs)
        if results.failed is not None:
            return results.failed
        if on_tape and not results.finite and np.isnan(grad := results.numbers[-job.size :]).any():
            values = self.run(numbers, inputs, Job())
            if not isinstance(values, int) and math.isfinite(values[0]):
                seeds = 1.0 * (np.arange(len(values)) == 0)
                grad[:] = self.pull_exactly(numbers, inputs, seeds, seeds)
        return results.numbers

    def pull(
        self, numbers: Array, inputs: Sequence[Array], seeds: Array, marks: Callable[[], Array]
    ) -> Array:
        grads = self._hasty(numbers, [*inputs, seeds]).numbers
        return (
            self.pull_exactly(numbers, inputs, seeds, marks()) if np.isnan(grads).any() else grads
        )

    def pull_exactly(
        self, numbers: Array, inputs: Sequence[Array], seeds: Array, marks: Array
    ) -> Array:
        return self._exact(numbers, [*inputs, seeds, marks]).numbers

    def marks_below(self, numbers: Array, inputs: Sequence[Array], marks: Array) -> Array:
        return self._marks(numbers, [*inputs, marks]).numbers

    @cached_property
    def _hasty(self) -> Loops:
        """It takes every seed for a live one, and gives NaN wherever their marks would matter."""

        def grads(graph: Builder, ys: Nodes, wrt: Nodes, seeds: Nodes) -> Nodes:
            marks = [filled(graph, y, STEEP) for y in ys]
            return adjoints(graph, [list(zip(ys, seeds, strict=True))], wrt, marks)[0]

        return Loops(self._backward(outlined(self._graph, self._active, self._first), grads, 1))

    @cached_property
    def _exact(self) -> Loops:
        def grads(graph: Builder, ys: Nodes, wrt: Nodes, seeds: Nodes, marks: Nodes) -> Nodes:
            return adjoints(graph, [list(zip(ys, seeds, strict=True))], wrt, marks)[0]

        return Loops(outlined(self._backward(self._graph, grads, 2)))  # so a tape only runs forward

    @cached_property
    def _marks(self) -> Loops:
        return Loops(outlined(self._backward(self._graph, marks_below, 1)))

    @no_collection
    def _backward(self, old: Graph, sweep: Callable[..., Nodes], count: int) -> Graph:
        """The graph of a `sweep` that takes `count` more inputs, each laid out as the outputs."""
        graph, wrt = self._opened(old)
        sizes = list(map(graph.size, old.outputs))
        *starts, total = accumulate((size or 1 for size in sizes), initial=0)
        given = []
        for number in range(self._inputs, self._inputs + count):
            array = graph.add((Head("input", total, number),))
            parts = (
                dense(array, (n,))._replace(offset=k) for k, n in zip(starts, sizes, strict=True)
            )
            given.append([whole(graph, x) if x.shape[0] else x.entry(graph) for x in parts])
        found = sweep(graph, old.outputs, wrt, *given)
        return Graph(tuple(graph.nodes), old.sources, tuple(found), ())


def _speculates(graph: Graph, has_branches: bool) -> bool:
    """Only generated code forgives a user's primitive an error in a branch that no row takes."""
    return has_branches and any(node[0] in CALLBACKS for node in graph.nodes)


def flatten(trace: Trace, has_branches: bool, first: int = 0, most: float = 0) -> Graph | None:
    """As `flattened`."""
    if _speculates(trace.graph, has_branches):
        return None
    return flattened(trace.graph, [len(span(x)) for x in trace.inputs], first, most)


def as_it_is(trace: Trace, first: int) -> Graph | None:
    """The flat graph of scalar code; None for any other."""
    return without_inputs(trace.graph, [len(span(x)) for x in trace.inputs], first)


def compiled(graph: Graph) -> Callable[[Array], Array | int]:
    """For a solver's function, which is called often and with few numbers."""
    flat = flattened(graph, [], most=_MOST_STEPS)
    runner = OnTape(flat, ()) if flat else InLoops(graph, (), 0, 0)
    return partial(runner.run, inputs=(), job=Job())


def evaluate(
    graph: Graph, numbers: Sequence[float], inputs: Sequence[Array], has_branches: bool
) -> Array:
    """For a trace that needs the numbers of its arrays so far."""
    if not _speculates(graph, has_branches):
        old, known = Builder(list(graph.nodes)), Builder([])
        new = dict(zip(graph.sources, map(known.const, numbers), strict=True))
        for k, node in enumerate(graph.nodes):
            if kind_of(node) == "input":
                new[k] = known.add(node)
                known.constants[new[k]] = span(inputs[node[0].detail])
        if (found := folded(known, known.copy(old, graph.outputs, new))) is not None:
            return np.array(found)
    return Loops(outlined(graph))(numbers, inputs).numbers
