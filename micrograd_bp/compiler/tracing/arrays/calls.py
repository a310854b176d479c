"""Any function of data, as a node that calls NumPy. It has no derivative, and NumPy's own bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....engine import Value
from ....pytree import TreeDef, flatten, unflatten
from ...ir.arrays import Shape, Strided
from ...ir.routines import call
from ..context import NoRule
from ..numbers import NumberTracer
from .lifting import Lifting, is_exact
from .tracer import VALUES, ArrayTracer
from .ufuncs import FLOAT


@dataclass(frozen=True)
class Applied:
    """A call with its constants. Two that are made alike are equal, as their graphs must be."""

    function: Callable[..., Any]
    tree: TreeDef
    leaves: tuple[tuple[Any, Any], ...]  # a constant and its type, or else `_ARRAY` and a type

    def nested(self, *arrays: Any) -> Any:
        given = iter(arrays)
        leaves = (_as(next(given), kind) if x is _ARRAY else x for x, kind in self.leaves)
        args, options = unflatten(self.tree, leaves)
        return self.function(*args, **options)

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        results = flatten(self.nested(*arrays))[0]
        if not all(is_exact(np.asarray(x)) for x in results):
            raise OverflowError
        return tuple(results)


_ARRAY = object()


def _as(array: Any, dtype: np.dtype[Any] | type) -> Any:
    if isinstance(dtype, type):
        return dtype(array)
    found = array.astype(dtype, copy=False).view()
    found.flags.writeable = False
    return found


def in_numpy(
    arrays: Lifting,
    function: Callable[..., Any],
    args: Any,
    options: dict[str, Any],
    is_regular: bool,
) -> Any:
    """If it `is_regular`, the shapes of its results follow from those of its operands."""
    leaves, tree = flatten((tuple(args), options))
    xs, kinds = [], []
    for leaf in leaves:
        if type(leaf) is NumberTracer or isinstance(leaf, (np.ndarray, ArrayTracer, Value)):
            xs.append(x := arrays.lift(leaf))
            dtype = np.dtype(float) if x.dtype == VALUES else x.dtype
            kinds.append((_ARRAY, type(leaf.number) if type(leaf) is NumberTracer else dtype))
        else:
            kinds.append((leaf, type(leaf)))
    applied = Applied(function, tree, tuple(kinds))
    if not all(x.size for x in xs) or not all(getattr(x, "__hash__", None) for x, _ in kinds):
        raise NoRule
    graph, entries = arrays.graph, [x.read() for x in xs]
    in_loop = graph.deepest([k for x in entries for k in x.uses()]) != graph.top
    blank = is_regular and (in_loop or not arrays.checks_now)
    samples = [_ones_like(x) if blank else arrays.numbers(x) for x in xs]
    try:
        with np.errstate(all="ignore"):
            results, form = flatten(applied.nested(*samples))
    except Exception as error:
        raise NoRule from error
    # A view cannot be a node, since writes reach it.
    views = (np.may_share_memory(x, y) for x in samples for y in results)
    if not results or not all(map(_is_numeric, results)) or any(views):
        raise NoRule
    found, succeeded = call(graph, applied, entries, list(map(np.shape, results)))
    arrays.assume(succeeded)
    return unflatten(form, map(partial(_like, arrays), found, results))


def call_or_decline(
    arrays: Lifting,
    function: Callable[..., Any],
    xs: Sequence[Any],
    shapes: Sequence[Shape],
) -> list[Any]:
    """`function` on the numbers of `xs`. Where it raises, the whole call is run eagerly."""
    made = call(arrays.graph, function, [arrays.lift(x).read() for x in xs], shapes)
    return [arrays.handed(arrays.result(x, FLOAT)) for x in succeeding(arrays, *made)]


def succeeding(arrays: Lifting, results: list[Strided], succeeded: int) -> list[Strided]:
    if not arrays.require(succeeded):
        arrays.decline("a step that is irregular at these numbers", lasting=False)
    return results


def _ones_like(x: ArrayTracer) -> Any:
    order = x.layout.order()
    return np.ones([x.shape[k] for k in order]).transpose(np.argsort(order))


def _is_numeric(y: Any) -> bool:
    if type(y) not in (np.ndarray, int, float, bool) and not isinstance(y, np.generic):
        return False
    numbers = np.asarray(y)
    return numbers.dtype.kind in "biuf" and numbers.itemsize <= 8 and is_exact(numbers)


def _like(arrays: Lifting, x: Strided, sample: Any) -> Any:
    if type(sample) is np.ndarray:
        return arrays.result(x, sample.dtype, Strided(-1, sample.shape, sample.strides).order())
    scalar = arrays.scalar(x.entry(arrays.graph), np.asarray(sample).dtype)
    return scalar if isinstance(sample, np.generic) else arrays.as_python(scalar)
