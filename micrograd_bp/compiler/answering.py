"""How a jitted function answers a derivative: what is traced, and what is left to a runner."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._support import hooks
from ..transforms.blocks import spans
from ..transforms.derivatives import Point
from .call_path import Path
from .runners import Answer, Job
from .tracing.arguments import Parts

KIN = {"value_and_grad": "grad", "evaluate": "jacobian"}  # one trace can serve both
_OUTPUTS, _jobs = Job(), cache(Job)
_MOST_COLUMNS = 30  # for each row of a Jacobian that is taken by columns


class Plan(NamedTuple):
    """How a path's outputs answer a derivative."""

    jobs: tuple[Any, ...]  # that it serves
    tree: Any  # of the function's result
    results: int  # blocks of that; any others are derivatives
    rows: int  # outputs for the runner's own backward pass
    by_columns: bool = False  # a Jacobian is left to calls of a jvp


def traced(derivative: Any, fn: Any, trees: Any, given: list[Any], args: Any, named: Any) -> Any:
    """A `Call`'s start."""
    derivative = derivative.of(fn)
    outcome = derivative.run(Point(given, trees, args, named), True)
    values, job = outcome.outputs, derivative.job
    hooks.recorder().guard_finite()  # type: ignore[union-attr]
    loops: Any = getattr(hooks.recorder(), "loops", None)
    inputs, outputs = (sum(x.size for x in xs) for xs in (given, values))
    plan = Plan((job,), outcome.tree, len(values), 0)
    if loops and loops.used:
        few = job == "jacobian" and inputs <= _MOST_COLUMNS * outputs
        if few and loops.too_many(min(inputs, outputs)):
            return values, plan._replace(by_columns=True), None
        by_runner = "grad" in job and not any(isinstance(x, hooks.Long) for x in given)
    else:
        by_runner = not derivative.goes_forward(outcome)
    if by_runner:
        jobs = (job, KIN.get(job), *(k for k, kin in KIN.items() if kin == job))
        return values, plan._replace(jobs=jobs, rows=outputs), outcome.aux
    if loops:
        loops.recorder.expect_loops()  # before the derivative is recorded in vain
    kept = [np.zeros(())] * len(values) if job in ("grad", "jacobian") else values
    return [*kept, *derivative.slopes(outcome, True)], plan, outcome.aux


def job_for(path: Path, job: str) -> Job:
    rows = path.shape.note.rows
    return _jobs(rows, path.size, job != "grad") if rows and job != "evaluate" else _OUTPUTS


def blocks_of(path: Path, answer: Answer, job: str, wrt: list[Any], parts: Parts) -> Any:
    """An answer as `Derivative.assemble` takes it, and the Values that it depends on."""
    _, tree, count, rows, _ = path.shape.note
    results, aux, used = path.floats(answer)
    if not rows or job == "evaluate":
        slopes = results[count:]
    elif "grad" in job:
        flat = answer[0][used:]
        slopes = [flat[part].reshape(x.shape) for x, part in spans(wrt)]
    else:
        matrix = answer[0][used:].reshape(rows, path.size)
        slopes = [
            matrix[down, across].reshape(y.shape + x.shape)
            for y, down in spans(list(map(np.asarray, results)))
            for x, across in spans(wrt)
        ]
    held = list(dict.fromkeys([*parts.values, *path.captured])) if parts.values else path.captured
    return tree, results[:count], slopes, aux, held


def by_columns(as_blocks: Callable[[Any, Any], Any], jacobian: Any, point: Any) -> Any:
    """One compiled jvp, called for each entry of x."""
    jvp = type(jacobian)(jacobian.__wrapped__, "jvp", jacobian.argnums)
    zeros, columns = [np.zeros(x.shape) for x in point.blocks], []
    twice = point._replace(
        blocks=point.blocks + zeros,
        trees=point.trees * 2,
        rest=point.rest + (None,) * len(point.rest),
    )
    for direction in (x.reshape(-1) for x in zeros):
        for k in range(len(direction)):
            direction[k] = 1.0
            if not (found := as_blocks(jvp, twice)):
                return None
            direction[k] = 0.0
            columns.append(found[2])
    tree, values, _, aux, held = found
    slopes = [
        np.stack([column[k] for column in columns], -1)[..., part].reshape(np.shape(y) + x.shape)
        for k, y in enumerate(values)
        for x, part in spans(zeros)
    ]
    return tree, values, slopes, aux, held
