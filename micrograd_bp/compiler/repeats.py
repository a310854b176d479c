"""An optimizer's calls, each at arrays like the last. They take a short way to the latest path."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..pytree import LEAF
from ..transforms.derivatives import Point
from .call_path import Path
from .derivative_calls import blocks_of, job_for, parts_of_gradient
from .tracing.arguments import Parts

_FLOAT = np.dtype(float)
_NO_PARTS = Parts()


def expect(path: Path, derivative: Any, point: Point) -> None:
    """Notes a call that `path` has served, if x is an array, or one level of arrays and floats."""
    blocks, (tree,), rest, _ = point
    if any(x.ndim for x in blocks) and set(tree.children) <= {LEAF}:
        shapes = [x.shape for x in blocks]
        # An answer has the one result before the gradient.
        spans = ((x.shape, part.start + 1, part.stop + 1) for x, part in parts_of_gradient(blocks))
        path.places = [(slice(a, b) if shape else a, shape) for shape, a, b in spans]
        layout = shapes[0] if tree == LEAF else (tree.kind, tree.keys, shapes)
        path.usual = derivative.key[4], layout, *map(Parts().form, rest[1:])


def answer(path: Path, derivative: Any, x: Any, rest: tuple[Any, ...]) -> Any:
    """What the derivative returns; None unless this call is as expected."""
    is_array = type(x) is np.ndarray and x.dtype is _FLOAT
    blocks, layout = ([x], x.shape) if is_array else _level(x)
    parts, job, note = _NO_PARTS, derivative.job, path.shape.note
    is_gradient = "grad" in job and note.rows
    if layout is None or not (is_array or is_gradient):
        return None
    kind = derivative.key[4], layout
    if rest:
        kind += tuple(map((parts := Parts()).form, rest))
    if path.usual != kind or job not in note.jobs or not path.guards.holds():
        return None
    if path.captured and not derivative.wants_floats():
        return None
    bound = (x, ()) if is_array and path.is_simple and x.ndim == 1 else path.bind(blocks, parts)
    task = path.tasks.get(job) or path.tasks.setdefault(job, job_for(path, job))
    found = path.runner.run(bound[0], bound[1], task) if bound else 0
    if isinstance(found, int) or (path.is_substituted and not np.isfinite(found).all()):
        return None
    if not is_gradient:
        return derivative.assemble((LEAF,), *blocks_of(path, found, job, [x], parts)[:4])
    if is_array:
        slope: Any = found[1:] if x.ndim == 1 else found[1:].reshape(x.shape)
    else:
        each = [found[k].reshape(shape) if shape else found.item(k) for k, shape in path.places]
        slope = dict(zip(x, each, strict=True)) if type(x) is dict else type(x)(each)
    return slope if job == "grad" else (found.item(0), slope)


def _level(x: Any) -> tuple[list[Any], Any]:
    """The blocks of a list, tuple or dict of float arrays and floats, and its layout, or None."""
    if (kind := type(x)) not in (list, tuple, dict):
        return [], None
    items = x.values() if kind is dict else x
    kinds = set(map(type, items))
    if np.ndarray not in kinds or kinds - {np.ndarray, float, np.float64}:
        return [], None
    blocks = [np.float64(y) if type(y) is float else y for y in items]
    if not all(y.dtype is _FLOAT for y in blocks):
        return [], None
    return blocks, (kind, tuple(x) if kind is dict else (), [y.shape for y in blocks])
