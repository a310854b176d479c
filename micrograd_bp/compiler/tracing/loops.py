"""Records the body of a `vmap` or a `scan` once, with every way through its branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...captured.fingerprints import state_of
from ...captured.nodes import Array, Generator, Opaque
from ...captured.reach import Reach
from ...engine import Value
from ...errors import TraceError
from ...pytree import LEAF, TreeDef
from ...transforms.loops import Body
from ...user_lines import Line
from ..ir.arrays import Strided, computed, dense, placed, whole
from .arrays.lifting import Lifting
from .arrays.tracer import VALUES, ArrayTracer
from .context import Fork, NoRule
from .numbers import number_of

MOST_PATHS = 64
_SCALARS = (bool, int, float)


class Leaf(NamedTuple):
    """A part of a carry or of a row's result."""

    entries: Strided
    dtype: np.dtype[Any]
    scalar: type | None  # its type, unless it is an array


Results = tuple[list[Leaf], TreeDef]


def loop(
    arrays: Lifting,
    site: Line,
    body: Body,
    roots: list[Any],
    firsts: list[Any],
    xs: Sequence[Any],
    length: int,
) -> tuple[list[Any], list[Any], TreeDef]:
    """The last carry, and each leaf of the rows' results, stacked."""
    graph, recorder, size = arrays.graph, arrays.recorder, arrays.size
    axis = graph.axis(arrays.level, length)
    try:
        rows, starts = list(map(arrays.lift, xs)), [_leaf(arrays, x) for x in firsts]
    except NoRule:
        recorder.fall_back(site, "rows or a carry that are not numbers")
    has_changed, guards = _change_detector(arrays, roots), dict(recorder.guards)
    in_place: dict[int, bool] = {}  # for a carry that a step writes into: whether it returns it

    def run() -> Results:
        row = [arrays.borrowed(x.read().row(axis), x.dtype) for x in rows]
        given = [_made(arrays, x) for x in carried]
        versions = [x.storage.version if type(x) is ArrayTracer else 0 for x in given]
        after, ys, tree = body([x if x.ndim else x[()] for x in row], given)
        for k, x in enumerate(given):
            if type(x) is ArrayTracer and arrays.current(x.storage).version != versions[k]:
                in_place[k] = in_place.get(k, True) and after[k] is x
        try:
            return [_leaf(arrays, x) for x in (*after, *ys)], tree
        except NoRule:
            arrays.unroll(axis, "a result that is not a number")

    # A carry that starts as a number may turn into another kind, as it does in a plain loop.
    for _ in range(3 * len(firsts) + 1):
        carries = graph.carries(axis, [_node(arrays, x) for x in starts])
        carried = [
            x._replace(entries=dense(k, x.entries.shape))
            for x, k in zip(starts, carries, strict=True)
        ]
        arrays.forks.append(Fork(axis, site))
        try:
            errors: list[Exception] = []
            if (results := _explore(arrays, run, [], errors)) is None:
                raise errors[0]
            errors.clear()  # their frames hold the graph
            leaves, tree = results
            wider = [_joined(arrays, x, y, True) for x, y in zip(starts, leaves, strict=False)]
            if wider == starts:
                break
        finally:
            arrays.forks.pop()
        starts, recorder.guards = wider, dict(guards)
    else:
        recorder.fall_back(site, "a carry whose type keeps changing")
    if has_changed() or any(type(firsts[k]) is not ArrayTracer for k in in_place):
        recorder.fall_back(site, "a body that changes something outside it")
    stacks = [_stacked(arrays, y, axis) for y in leaves[len(firsts) :]]
    ends = graph.close(carries, [_node(arrays, x) for x in leaves[: len(firsts)]])
    lasts = [
        _made(arrays, x._replace(entries=dense(k, x.entries.shape)))
        for x, k in zip(starts, ends, strict=True)
    ]
    for k, is_returned in in_place.items():  # the plain loop has written into the first carry
        if is_returned:
            firsts[k][...], lasts[k] = lasts[k], firsts[k]
        else:
            firsts[k].storage.spoilt_by = site
    arrays.size += (length - 1) * (arrays.size - size + 1)
    return lasts, stacks, tree


def explored(arrays: Lifting, fork: Fork, body: Callable[[], Any]) -> Strided:
    """The array that `body` gives, whichever way it goes."""

    def run() -> Results:
        try:
            return [_leaf(arrays, arrays.lift(body()).astype(VALUES).ravel())], LEAF
        except NoRule:
            arrays.unroll(fork.axis, "a result that is not a number")

    arrays.forks.append(fork)
    try:
        errors: list[Exception] = []
        if (results := _explore(arrays, run, [], errors)) is None:
            raise errors[0]
        errors.clear()  # their frames hold the graph
        return results[0][0].entries
    finally:
        arrays.forks.pop()


def _change_detector(arrays: Lifting, roots: list[Any]) -> Callable[[], bool]:
    """Tells whether a body has changed what the function made. The tracer sees to the rest."""
    found = [node for node in Reach(*roots).nodes.values() if not arrays.owns(node.target)]
    for node in found:
        if not isinstance(node, Array) or node.target.flags.writeable:
            node.remember()
    states = [(x.target, state_of(x.target)) for x in found if isinstance(x, Generator)]
    spilled = [(x.memory, x.memory.tobytes()) for x in arrays.storages if x.memory is not None]
    return lambda: (
        any(state_of(generator) != state for generator, state in states)
        or any(isinstance(node, Opaque) or node.changes() for node in found)
        or any(memory.tobytes() != before for memory, before in spilled)
    )


def _leaf(arrays: Lifting, x: Any) -> Leaf:
    lifted = arrays.lift(x)
    is_array = isinstance(x, (np.ndarray, list, tuple))
    scalar = Value if lifted.dtype == VALUES else type(number_of(x))
    return Leaf(lifted.read(), lifted.dtype, None if is_array else scalar)


def _node(arrays: Lifting, x: Leaf) -> int:
    is_array = prod(x.entries.shape) > 1
    return whole(arrays.graph, x.entries) if is_array else x.entries.entry(arrays.graph)


def _made(arrays: Lifting, x: Leaf) -> Any:
    if x.scalar is None:
        return arrays.result(x.entries, x.dtype)
    found = arrays.scalar(x.entries.entry(arrays.graph), x.dtype)
    return arrays.as_python(found) if x.scalar in _SCALARS else found


def _joined(arrays: Lifting, a: Leaf, b: Leaf, is_carry: bool) -> Leaf:
    """`a`, of a kind that can hold either. Bools and short ints would lose their own arithmetic."""
    if a[1:] == b[1:]:
        return a
    if a.dtype != b.dtype and any(x.dtype.kind in "biu" and x.dtype != np.int64 for x in (a, b)):
        one, other = ("Value" if x.dtype == VALUES else x.dtype for x in (a, b))
        arrays.unroll(arrays.level, f"a number that is now {one} and now {other}")
    if VALUES in (a.dtype, b.dtype):
        return a._replace(dtype=VALUES, scalar=a.scalar and Value)
    # A carry that starts as Python's number takes on the dtype that it meets.
    dtype = np.result_type(a.scalar(0) if is_carry and a.scalar in _SCALARS else a.dtype, b.dtype)
    is_python = a.scalar in _SCALARS and b.scalar in _SCALARS
    scalar = type(dtype.type(0).item()) if is_python else dtype.type
    return Leaf(a.entries, dtype, a.scalar and scalar)


def _stacked(arrays: Lifting, y: Leaf, axis: int) -> Any:
    graph = arrays.graph
    stack = dense(-1, (graph.size(axis), *y.entries.shape))
    if not (size := prod(stack.shape)):
        return arrays.result(stack, y.dtype)
    write = placed(graph, axis, stack.row(axis), y.entries)
    # Within another loop, a row's results stay in the cache, which beats computing them again.
    node = graph.scatter(size, graph.outer(axis), [write], kept=bool(arrays.forks))
    return arrays.result(stack._replace(node=node), y.dtype)


def _explore(
    arrays: Lifting, run: Callable[[], Results], planned: list[bool], errors: list[Exception]
) -> Results | None:
    """Run once for each way through the branches after `planned`, and join the results."""
    fork = arrays.forks[-1]
    fork.runs, fork.planned, fork.taken, fork.lines = fork.runs + 1, planned, [], {}
    try:
        result = run()
    except Exception as error:
        if isinstance(error, TraceError) or arrays.recorder.fault or not fork.taken:
            raise
        errors.append(error)  # for a row that comes this way, the plain loop raises it
        result = None
        arrays.forbid()
    taken, others = fork.taken, []
    arrays.has_branches |= bool(taken)
    for depth, (condition, outcome) in list(enumerate(taken))[len(planned) :]:
        if fork.runs < MOST_PATHS:
            others.append(
                _explore(arrays, run, [*(way for _, way in taken[:depth]), not outcome], errors)
            )
        else:
            fork.taken, arrays.truncated = taken[:depth], True
            arrays.forbid((condition, not outcome))
            others.append(None)
    fork.taken = []
    for (condition, outcome), other in zip(taken[::-1], others[::-1], strict=False):
        result = _either(arrays, condition, *((result, other) if outcome else (other, result)))
    return result


def _either(
    arrays: Lifting, condition: int, a: Results | None, b: Results | None
) -> Results | None:
    if a is None or b is None:
        return a or b
    if a[1] != b[1] or [x.entries.shape for x in a[0]] != [x.entries.shape for x in b[0]]:
        arrays.unroll(arrays.level, "branches whose results differ in form")
    graph = arrays.graph

    def chosen(x: Leaf, y: Leaf) -> Leaf:
        both = [x.entries, y.entries]
        found = computed(
            graph, lambda *ks: graph.op("where", condition, *ks), both, uses=[condition]
        )
        return _joined(arrays, x, y, False)._replace(entries=found)

    return [x if x == y else chosen(x, y) for x, y in zip(a[0], b[0], strict=True)], a[1]
