"""The two ways to run a traced graph: a tape for straight-line code, and generated loops.

Each gives the outputs, or the number of a guard that failed, and pulls seeds back to the sources.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._support.borrowing import no_collection
from .._support.tables import Array
from .ir.derivatives import adjoints
from .ir.graph import SOURCE, Graph
from .ir.loops import Builder, Head
from .ir.outline import outlined
from .ir.passes import optimize
from .lowering.schedule import build
from .lowering.tape import Tape
from .native.loop_machine import Loops
from .native.machine import Machine

Answer = tuple[Array, Sequence[Array]]  # the numbers, and the long arrays


@dataclass(frozen=True, slots=True)
class Job:
    """The outputs, and then the gradients of the first `rows` by the first `size` sources."""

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
    def __init__(self, graph: Graph, active: Collection[int]) -> None:
        self._graph, self._active = optimize(graph), active
        self.code = build(self._graph, active)
        self._idle: tuple[list[Machine], list[Machine]] = ([], [])

    def run(
        self, numbers: Array, inputs: Sequence[Array], job: Callable[[Machine], Array]
    ) -> Answer | int:
        """Run forward, and then `job`."""
        tape = self.code
        for careful in (False, True):
            idle = self._idle[careful]
            try:
                machine = idle.pop()
            except IndexError:  # the first call, or another thread is using it
                machine = Machine(self._careful_tape if careful else tape)
            if not machine.forward(numbers) and not careful:
                failed = int(np.argmax((machine.results[tape.outputs :] != 0) != tape.guards))
                idle.append(machine)
                return failed
            answer = job(machine)
            idle.append(machine)
            if not tape.needs_care or np.isfinite(answer).all():
                break
        return answer, ()

    def pull(self, numbers: Array, inputs: Sequence[Array], seeds: Answer) -> Array:
        def backward(machine: Machine) -> Array:
            machine.seeds[:] = seeds[0]
            return machine.backward().copy()

        return self.run(numbers, inputs, backward)[0]  # type: ignore[index]

    @cached_property
    def _careful_tape(self) -> Tape:
        return build(self._graph, self._active, careful=True)


class InLoops:
    def __init__(self, graph: Graph, active: Collection[int], inputs: int) -> None:
        self._graph, self._active, self._inputs = graph, active, inputs
        self._programs: dict[Job, Loops] = {}
        self.code: Loops | None = None  # the latest

    @no_collection
    def _program(self, job: Job) -> Loops:
        if not job.rows:
            return Loops(outlined(self._graph))
        old = outlined(self._graph, range(job.size))
        graph, (first, *others) = Builder(list(old.nodes)), old.outputs
        (grads,) = adjoints(graph, [[(first, graph.const(1.0))]], old.sources[: job.size])
        outputs = (first if job.values else graph.const(0.0), *others, *grads)
        return Loops(old._replace(nodes=tuple(graph.nodes), outputs=outputs))

    def run(self, numbers: Array, inputs: Sequence[Array], job: Job) -> Answer | int:
        """A job's gradient is that of one output."""
        code = self._programs.get(job) or self._programs.setdefault(job, self._program(job))
        self.code, results = code, code(numbers, inputs)
        return results[:2] if results.failed is None else results.failed

    def pull(self, numbers: Array, inputs: Sequence[Array], seeds: Answer) -> Array:
        grads = np.zeros(len(numbers))
        given = np.concatenate((numbers, seeds[0])), [*inputs, *seeds[1]]
        grads[list(self._active)] = self._pullback(*given).numbers
        return grads

    @cached_property
    def _pullback(self) -> Loops:
        old = outlined(self._graph, self._active)
        graph = Builder(list(old.nodes))
        seeds, sources, inputs = [], list(old.sources), self._inputs
        for y in old.outputs:
            if size := graph.size(y):
                seeds.append((y, graph.add((Head("input", size, inputs),))))
                inputs += 1
            else:
                seeds.append((y, len(graph.nodes)))
                sources.append(len(graph.nodes))
                graph.nodes.append(SOURCE)
        (grads,) = adjoints(graph, [seeds], [old.sources[k] for k in self._active])
        return Loops(Graph(tuple(graph.nodes), tuple(sources), tuple(grads), ()))


def evaluate(graph: Graph, numbers: Any, inputs: Sequence[Array]) -> Any:
    """For a trace that needs the results of its loops so far."""
    return Loops(outlined(graph))(numbers, inputs).numbers.tolist()
