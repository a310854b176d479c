"""Runs a graph with loops: its program, memory for each caller, and a strict second try."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...data.ndarrays import Array, span
from ..ir.graph import Graph
from . import threads
from .machine import Machine, address
from .row_map import BodyMap

if TYPE_CHECKING:
    from .loop_program import LoopProgram


class Results(NamedTuple):
    numbers: Array  # the outputs in turn, an array with all its entries
    failed: int | None  # the first guard that does not hold
    finite: bool


class Loops:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._idle: tuple[list[_LoopMachine], list[_LoopMachine]] = ([], [])
        self._strict = False  # once a plain product has given a NaN, it is likely to again
        self.program = _compiled(graph, False)

    def __call__(self, sources: Any, inputs: Sequence[Array]) -> Results:
        strict = self._strict
        try:
            machine = self._idle[strict].pop()
        except IndexError:  # the first call, or another thread is using it
            machine = _LoopMachine(_compiled(self._graph, strict) if strict else self.program)
        results = machine.run(sources, inputs)
        self._idle[strict].append(machine)  # not after Ctrl-C, when a helper may still be in it
        if self.program.calls_back:
            from . import callbacks

            # An error leaves a NaN. If none came out, it was in a branch that no row took.
            counts = results.failed is None and not results.finite
            callbacks.reraise(
                counts and (strict or not self.program.needs_strict), threads.helpers()
            )
        if strict or not self.program.needs_strict or results.finite:
            return results
        self._strict = True
        again = self(sources, inputs)
        self._strict = again.finite
        return again

    def __repr__(self) -> str:
        return self.program.describe()


@lru_cache(maxsize=16)
def _compiled(graph: Graph, strict: bool) -> LoopProgram:
    from .loop_program import LoopProgram  # here, so that this module loads without llvmlite

    return LoopProgram(graph, strict)


def _aligned(size: int) -> Array:
    memory = np.empty(size + 8)
    return memory[-(memory.ctypes.data // 8) % 8 :][:size]


class _LoopMachine:
    def __init__(self, program: LoopProgram) -> None:
        self.program, graph = program, program.graph
        self.arena = _aligned(program.arena)
        self.arena[list(program.constants)] = list(program.constants.values())
        self.addresses = (ctypes.c_void_p * (1 + len(program.inputs) + len(program.fresh)))()
        self.addresses[0] = self.arena.ctypes.data
        self.scratch: dict[int, tuple[Array, int]] = {}
        heads = (graph.nodes[k][0] for k in program.inputs)
        self.inputs = [
            np.frombuffer(x.detail).copy() if x.kind == "literal" else x.detail for x in heads
        ]
        sizes = [graph.size(k) or 1 for k in program.outputs]
        *starts, self.size = accumulate(sizes, initial=0)
        ends = list(zip(program.outputs, starts, sizes, program.slots, strict=False))
        first = {k: start for k, start, _, _ in reversed(ends)}
        self.fresh = [8 * first[k] for k in program.fresh]  # written in their first places
        self.repeats = [
            (start, first[k], n) for k, start, n, slot in ends if slot is None and start != first[k]
        ]
        self.targets, self.origins = (
            np.concatenate(
                [
                    np.arange(0),
                    *(end[side] + np.arange(end[2]) for end in ends if end[3] is not None),
                ]
            )
            for side in (1, 3)
        )
        self.guards = np.array(program.slots[len(ends) : -1], dtype=np.intp)
        self.expected = program.guards.tobytes()

    @cached_property
    def tapes(self) -> dict[int, Machine]:
        stages: Any = self.program.stages
        return {id(stage): Machine(stage.tape) for stage in stages if hasattr(stage, "tape")}

    @cached_property
    def maps(self) -> dict[int, BodyMap]:
        stages: Any = self.program.stages
        return {id(stage): BodyMap(stage.body) for stage in stages if hasattr(stage, "body")}

    def run(self, sources: Any, inputs: Sequence[Array]) -> Results:
        program, arena = self.program, self.arena
        if len(sources):
            arena[: len(sources)] = sources
        out = np.empty(self.size) if self.fresh else None
        used = [inputs[x] if type(x) is int else x for x in self.inputs]
        start = 0 if out is None else address(out)
        self.addresses[1:] = [*map(address, used), *[start + k for k in self.fresh]]
        stage: Any
        for stage in program.stages:
            if type(stage) is threads.Stage:
                threads.run(stage, self._call, (used, out))
            elif hasattr(stage, "tape"):
                machine = self.tapes[id(stage)]
                machine.forward(arena[stage.sources])
                arena[stage.targets] = machine.results
            elif hasattr(stage, "body"):
                data = [arena[x] if type(x) is slice else used[x] for x in stage.arrays]
                self.maps[id(stage)].run(data, arena[stage.numbers], arena[stage.target :])
            elif stage.adds:
                with np.errstate(all="ignore"):
                    np.add.at(arena, stage.targets, arena[stage.sources])
            else:
                origin = arena if stage.origin is None else span(used[stage.origin])
                arena[stage.targets] = origin[stage.sources]
        failed = None
        if len(self.guards) and (held := arena[self.guards] != 0).tobytes() != self.expected:
            failed = int((held != program.guards).argmax())
        numbers = arena[self.origins]
        total = (
            sum(numbers.tolist())
            if len(numbers) < 100
            else float(np.isfinite(numbers).all() or math.nan)
        )
        if out is not None:
            out[self.targets] = numbers
            for start, first, size in self.repeats:
                out[start : start + size] = out[first : first + size]
        finite = math.isfinite(total + arena.item(program.slots[-1]))
        return Results(numbers if out is None else out, failed, finite)

    def _call(self, thread: int, ticket: Any, stage: int) -> None:
        if thread not in self.scratch:
            memory = _aligned(self.program.scratch)
            self.scratch[thread] = memory, memory.ctypes.data
        self.program.function(self.addresses, self.scratch[thread][1], ticket, stage)
