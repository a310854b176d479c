"""The memory that an array shares with its views. A write makes a new version of it.

A write to a part is only noted: each entry has a *label*, which says where its number lies.
The parts are joined when a read spans several, so a loop that fills an array costs linear time.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ...ir.arrays import Shape, Strided, dense, nest, placed, whole
from ...ir.loops import Builder, Write

Labels = NDArray[np.int64]  # a piece's number, shifted by _BITS, plus a position in that piece
_BITS = 40
_FEW = 256
_POSITION = (1 << _BITS) - 1


class Storage:
    """`base` has all its entries, in the shape and the order in which they lie."""

    def __init__(self, graph: Builder, base: Strided, dtype: np.dtype[Any], owner: object) -> None:
        self.graph, self.dtype, self.shape = graph, dtype, base.shape
        self.owner = owner  # the open loop in which it was made, or why it cannot be written
        self.version = 0
        self.spoilt_by: object = None  # a loop that has left in it what the graph does not keep
        self.memory: Any = None  # a real array, once code that knows no tracer has asked for one
        self.snapshot: Any = None
        self.scalars: dict[int, Any] = {}  # the entries that have been handed out, by position
        self._pieces = [base]
        self._labels: Labels | None = None

    @property
    def base(self) -> Strided:
        if self._labels is not None:
            joined = assembled(self.graph, self._pieces, self._labels.reshape(self.shape))
            self._pieces, self._labels = [dense(whole(self.graph, joined), self.shape)], None
        return self._pieces[0]

    @base.setter
    def base(self, x: Strided) -> None:
        is_ready = not self.graph.size(x.node) or (x.lies_in() and x.shift is None)
        self._pieces = [x if is_ready else dense(whole(self.graph, x), x.shape)]
        self._labels, self.scalars, self.version = None, {}, self.version + 1

    def nodes(self) -> list[int]:
        return [self._pieces[0].node]

    def read(self, view: Strided, all_of_it: bool = False) -> Strided:
        is_part = self._labels is not None and 2 * prod(view.shape) < len(self._labels)
        if is_part and view.shift is None and not all_of_it:
            return assembled(self.graph, self._pieces, through(self._labels, view))
        base = self.base
        return Strided(
            base.node, view.shape, view.strides, base.offset + view.offset, base.outer, view.shift
        )

    def write(self, view: Strided, key: Any, x: Strided) -> None:
        """`key` is a constant index into the view."""
        is_all = key is ... and prod(view.shape) == prod(self.shape)
        if is_all and view.lies_in(order := view.order()):
            self.base = x.broadcast(view.shape).permuted(order)
            self.shape = self.base.shape
            return
        x = x if x.shift is None else dense(whole(self.graph, x), x.shape)
        self.scalars = {}
        through(self._labelled(), view)[key] = labels(self.graph, len(self._pieces), x)
        self._pieces.append(x)
        self.version += 1

    def write_entry(self, position: int, node: int) -> None:
        """`write`, in the few steps that a Python loop can afford."""
        self._labelled()[position] = len(self._pieces) << _BITS
        self._pieces.append(Strided(node))
        self.scalars.pop(position, None)
        self.version += 1

    def entry(self, position: int) -> int:
        if self._labels is None:
            piece = self._pieces[0]
            place = position + piece.offset
        else:
            label = self._labels.item(position)
            piece, place = self._pieces[label >> _BITS], label & _POSITION
        return _entry(self.graph, piece, place)

    def _labelled(self) -> Labels:
        if self._labels is None:
            self._labels = labels(self.graph, 0, self.base).ravel().copy()
        return self._labels


def _entry(graph: Builder, piece: Strided, place: int) -> int:
    """`Strided.entry` without the view, since scalar code reads millions of entries."""
    if not graph.size(piece.node):
        return piece.node
    index = graph.position(place, dict(piece.outer)) if piece.outer else graph.const(place)
    return graph.take(index, piece.node)


def through(memory: Any, view: Strided) -> Any:
    """A view of a real flat array."""
    if not view.shape:
        return memory[view.offset, ...]
    return as_strided(
        memory[view.offset :], view.shape, [memory.itemsize * x for x in view.strides]
    )


def labels(graph: Builder, piece: int, x: Strided) -> Labels:
    if not graph.size(x.node):
        return np.full(x.shape, piece << _BITS, np.int64)
    return positions((piece << _BITS) + x.offset, x.shape, x.strides)


def positions(start: int, shape: Shape, strides: Sequence[int]) -> Labels:
    found = np.array(start, np.int64)
    for n, step in zip(shape, strides, strict=True):
        found = np.add.outer(found, np.arange(n) * step)
    return found


def _even_part(pieces: Sequence[Strided], box: Labels) -> Strided | None:
    """The entries with those labels, if they lie evenly in one piece."""
    first = box.item(0)
    seconds = [box.item(prod(box.shape[k + 1 :]) * (n > 1)) for k, n in enumerate(box.shape)]
    strides = tuple(x - first for x in seconds)
    if box.item(-1) >> _BITS != first >> _BITS:
        return None
    if box.size > 1 and (box != positions(first, box.shape, strides)).any():
        return None
    piece = pieces[first >> _BITS]
    return piece._replace(shape=box.shape, strides=strides, offset=first & _POSITION)


def assembled(graph: Builder, pieces: Sequence[Strided], found: Labels) -> Strided:
    """The array whose entries have the labels `found`."""
    if not found.size:
        return dense(graph.const(0.0), found.shape)
    if only := _even_part(pieces, found):
        return only
    sources, target = found >> _BITS, dense(-1, found.shape)
    used = np.flatnonzero(np.bincount(sources.ravel())).tolist()
    if 2 * len(used) > found.size > _FEW:  # a Python loop has filled it
        pairs = zip(sources.ravel().tolist(), (found & _POSITION).ravel().tolist(), strict=True)
        return target._replace(
            node=graph.add(("table", *(_entry(graph, pieces[j], k) for j, k in pairs)))
        )
    home = graph.deepest([k for j in used for k in pieces[j].uses()])
    cuts = [_cuts(found, sources, dim) for dim in range(found.ndim)]
    parts: list[Write] = []
    if prod(len(x) - 1 for x in cuts) <= 3**found.ndim * len(used):
        for sides in product(*map(pairwise, cuts)):
            if not (x := _even_part(pieces, found[tuple(slice(*side) for side in sides)])):
                break
            start = sum(side[0] * step for side, step in zip(sides, target.strides, strict=True))
            parts.append(placed(graph, home, target._replace(shape=x.shape, offset=start), x))
        else:
            return target._replace(node=graph.scatter(found.size, home, parts))
    # They form no boxes, so each piece's entries are listed.
    order = np.argsort(sources, axis=None, kind="stable")
    ends = np.searchsorted(sources.ravel()[order], used[1:])
    parts = []
    for j, targets in zip(used, np.split(order, ends), strict=True):
        axes, level = nest(graph, home, targets.shape, [0])
        index, shift = (
            dense(graph.literal(x.astype(float)), x.shape).entry(graph, axes)
            for x in (targets, found.ravel()[targets] & _POSITION)
        )
        entry = Strided(pieces[j].node, outer=pieces[j].outer, shift=shift).entry(graph)
        parts.append(Write(level, index, entry))
    return target._replace(node=graph.scatter(found.size, home, parts))


def _cuts(found: Labels, sources: Labels, dim: int) -> list[int]:
    """Where another piece or another stride begins along `dim`, and the two ends."""
    others = tuple(k for k in range(found.ndim) if k != dim)
    jumps = np.ravel(np.diff(sources, axis=dim).any(others))
    bends = np.append(False, np.diff(found, 2, dim).any(others))[: len(jumps)]
    cuts = [0]
    for k in np.flatnonzero(jumps | bends).tolist():
        if jumps[k] or k > cuts[-1]:
            cuts.append(k + 1)
    return [*cuts, found.shape[dim]]
