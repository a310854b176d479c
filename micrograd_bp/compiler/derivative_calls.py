"""How a jitted function answers a derivative: what is traced, and what is left to a runner."""

from __future__ import annotations

from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._support.hooks import Leaves
from ..data.ndarrays import Array
from ..errors import Declined
from ..transforms.blocks import numbers_of, spans
from ..transforms.derivatives import Point
from ..transforms.floats import moved
from .call_path import Path
from .lowering.unrolling import flat_cost
from .runners import InLoops, Job
from .tracing import active
from .tracing.arguments import Parts
from .tracing.arrays.dispatch import Arrays
from .tracing.call import Call

KIN = {"value_and_grad": "grad", "evaluate": "jacobian"}  # one trace can serve both
_OUTPUTS, _jobs = Job(), cache(Job)


class Plan(NamedTuple):
    """How a path's outputs answer a derivative."""

    jobs: tuple[Any, ...]  # that it serves
    tree: Any  # of the function's result
    results: int  # blocks of that; any others are derivatives
    rows: int  # outputs for the runner's own backward pass


class Direct(NamedTuple):
    """A call of the jitted function itself."""

    fn: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    meets_floats: bool = False

    def start(self, call: Call, fn: Any, trees: Any, blocks: Any, args: Any, kwargs: Any) -> Any:
        return [], Plan(("",), None, 0, 0), fn(*args, **kwargs)

    def for_real(self) -> None:
        self.fn(*self.args, **self.kwargs)

    def check(self, path: Path) -> None:
        pass


class OnFloats(NamedTuple):
    """A call of a derivative of it. Without `jit`, it is not compared with a run on floats."""

    derivative: Any
    point: Point
    parts: Parts
    jit: Any

    @property
    def meets_floats(self) -> bool:
        return bool(self.jit) and not self.parts.values and "grad" in self.derivative.job

    def start(self, *args: Any) -> Any:
        return _traced(self.derivative, *args)

    def for_real(self) -> None:
        with suppress(Exception):  # it may hold Values
            self.derivative.on_floats(self.point)

    def check(self, path: Path) -> None:
        """For a new path, unless its plain run had the numbers to compare."""
        is_doubted = isinstance(path.runner, InLoops) and (path.doubt or path.has_objects)
        if path.is_substituted and self.jit and not self._holds_beside(path):
            declined = Declined("x is on a tie, perhaps with one that a cache has kept")
            declined.lasting = False
            raise declined
        if is_doubted or path.is_substituted:
            self.compare(path)

    def _holds_beside(self, path: Path) -> bool:
        """If it holds at x, whether it does so nearby too."""
        job = job_for(path, self.derivative.job)
        points = self.point.blocks, moved(list(map(numbers_of, self.point.blocks)), 1e-12)
        bounds = (path.bind(blocks, self.parts) for blocks in points)
        fails = (not x or isinstance(path.runner.run(*x, job), int) for x in bounds)
        return len(path.assumed) == len(path.guard_lines) or next(fails) or not next(fails)

    def compare(self, path: Path) -> None:
        if self.jit:
            notes, at_hand = Leaves(), partial(_values_at, path, self.derivative.job, self.parts)
            notes.met_nan = True
            self.derivative.check_on_floats(self.point, None, notes, (self.jit, at_hand))


def _traced(
    derivative: Any, call: Call, fn: Any, trees: Any, given: list[Any], args: Any, named: Any
) -> Any:
    """A `Call`'s start."""
    derivative = derivative.of(fn)
    outcome = derivative.run(Point(given, trees, args, named), True)
    values, job = outcome.outputs, derivative.job
    if arrays := active.arrays():
        arrays.recorder.guard_finite()
    inputs, outputs = (sum(x.size for x in xs) for xs in (given, values))
    plan = Plan((job,), outcome.tree, len(values), 0)
    by_runner = "grad" in job
    if job in ("jacobian", "evaluate") and outputs <= inputs:
        # A plain run follows the trace that it checks.
        by_runner = outputs == 1 or (
            _suits_a_tape(arrays, values) if arrays else bool(call.shape and call.shape.note.rows)
        )
    if by_runner:
        jobs = (job, KIN.get(job), *(k for k, kin in KIN.items() if kin == job))
        return values, plan._replace(jobs=jobs, rows=outputs), outcome.aux
    kept = [np.zeros(())] * len(values) if job in ("grad", "jacobian") else values
    return [*kept, *derivative.slopes(outcome, True)], plan, outcome.aux


def _suits_a_tape(arrays: Arrays, values: list[Any]) -> bool:
    graph = arrays.graph
    steps, worth = flat_cost(graph, graph.needed([arrays.lift(y).read().node for y in values]))
    return steps <= worth and not arrays.has_branches


def job_for(path: Path, job: str) -> Job:
    rows = path.shape.note.rows
    return _jobs(rows, path.size, job != "grad") if rows and job != "evaluate" else _OUTPUTS


def _values_at(path: Path, job: str, parts: Parts, blocks: list[Any]) -> list[Any] | None:
    """The traced function's results at another x, if the path has them."""
    note, bound = path.shape.note, path.bind(blocks, parts)
    if not bound or not (note.rows or job == "evaluate"):
        return None
    answer = path.runner.run(*bound, job_for(path, job) if job == "value_and_grad" else _OUTPUTS)
    return None if isinstance(answer, int) else path.floats(answer)[0][: note.results]


def parts_of_gradient(wrt: list[Any]) -> list[tuple[Any, slice]]:
    """Each block, and its part of a gradient, which has the arrays' entries first."""
    order = sorted(range(len(wrt)), key=lambda k: not wrt[k].ndim)
    found = dict(zip(order, spans([wrt[k] for k in order]), strict=True))
    return [found[k] for k in range(len(wrt))]


def blocks_of(path: Path, answer: Array, job: str, wrt: list[Any], parts: Parts) -> Any:
    """An answer as `Derivative.assemble` takes it, and the Values that it depends on."""
    _, tree, count, rows = path.shape.note
    results, aux, used = path.floats(answer)
    slopes = results[count:]
    if rows and job != "evaluate":
        matrix = answer[used:].reshape(rows, path.size)
        slopes = [
            matrix[down, across].reshape(y.shape + x.shape)
            for y, down in spans(list(map(np.asarray, results)))
            for x, across in parts_of_gradient(wrt)
        ]
    held = list(dict.fromkeys([*parts.values, *path.captured])) if parts.values else path.captured
    return tree, results[:count], slopes, aux, held
