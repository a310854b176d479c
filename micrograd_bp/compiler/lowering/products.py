"""Finds the nests of loops that multiply matrices, and makes each an array call.

A derivative has its own such nests, so no rule is needed for the call.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from ..ir.arrays import Strided, dense, placed, whole
from ..ir.graph import SOURCE
from ..ir.loops import SUM, Builder, Write, kind_of, operands, writes
from ..ir.routines import call

_FEWEST_STEPS = 16_000  # multiply-adds, which take as long as a call into Python
_FEWEST_FOR_BLAS = 2_000_000  # multiply-adds
_SHORTEST_SIDE = 5  # a thinner product is bound by memory, and gains more from joining its loop
_MOST_STORED = 2**24  # entries in a result; a loop stores none

Steps = dict[int, int]  # a stride for each axis


class _Read(NamedTuple):
    array: int
    offset: int
    steps: Steps
    shift: int | None = None  # as of a batch that begins at a row that is passed

    def uses(self) -> list[int]:
        return [self.array] if self.shift is None else [self.array, self.shift]


def with_products(
    old: Builder, sources: int, roots: list[int], plain: Container[int]
) -> tuple[Builder, list[int]]:
    """The first nodes are the `sources`. In the `plain` products, 0 × inf may be NaN."""
    order = old.needed(roots)
    if all(old.depth[old.level(k)] < 3 for k in order):
        return old, roots
    graph, new = Builder([SOURCE] * sources), {k: k for k in range(sources)}
    products = set[int]()
    for k in (k for k in order if k not in new):
        node = old.nodes[k]
        xs = [new[x] for x in operands(node)]
        if kind_of(node) == "scatter":
            parts = (
                y for write in writes((None, *xs)) for y in _of_write(graph, products, xs[0], write)
            )
            new[k] = graph.scatter(node[0].size, xs[0], parts, node[0].detail)
        else:
            found = _of_sum(graph, *xs) if node[0] is SUM and xs[1] in products else None
            new[k] = graph.copied(node, xs) if found is None else found
        if (node[0] == "mul" or k in plain) and graph.nodes[new[k]][0] in ("mul", "chain"):
            products.add(new[k])
    return graph, [new[k] for k in roots]


def _of_sum(graph: Builder, axis: int, x: int) -> int | None:
    rows = graph.between(graph.top, graph.outer(axis))
    found = _product(graph, x, axis, graph.top, dict.fromkeys(rows, 1))
    return found and found[1].entry(graph, found[0])


def _of_write(graph: Builder, products: set[int], home: int, write: Write) -> Iterator[Write]:
    axis, index, x = write
    if graph.depth[axis] - graph.depth[home] < 3 or not (place := graph.affine(index)):
        yield write
    elif graph.nodes[x][0] == "add":  # several uses of one matrix
        for term in graph.nodes[x][1:]:
            yield from _of_write(graph, products, home, Write(axis, index, term))
    elif x in products and (found := _product(graph, x, axis, home, place[1])):
        axes, result = found
        outer = tuple((a, step) for a, step in place[1].items() if a not in axes)
        target = Strided(-1, result.shape, tuple(place[1].get(a, 0) for a in axes), place[0], outer)
        yield placed(graph, graph.level(result.node), target, result)
    else:
        yield write


def _product(
    graph: Builder, x: int, level: int, home: int, kept: Steps
) -> tuple[list[int], Strided] | None:
    """`x` for each row of `level`, summed along an axis that is not `kept`; and the axes left."""
    node = graph.nodes[x]
    reads = [_read(graph, y) for y in node[1:]]
    home = graph.deepest([home, *(k for read in reads if read for k in read.uses())])
    axes = graph.between(home, level) if graph.depth[home] < graph.depth[level] else []
    # A factor that is computed varies along all the axes around it.
    a, b = (
        read.steps if read else dict.fromkeys(graph.between(graph.top, graph.level(y)), 1)
        for read, y in zip(reads, node[1:], strict=True)
    )
    roles = [(True, False, True), (True, True, False), (False, True, True)]
    sides = [
        max((k for k in axes if (k in a, k in b, k in kept) == role), key=graph.size, default=None)
        for role in roles
    ]
    m, k, n = sides
    if m is None or k is None or n is None or min(map(graph.size, (m, k, n))) < _SHORTEST_SIDE:
        return None
    stack = [axis for axis in axes if axis not in sides]
    shape = tuple(map(graph.size, [*stack, m, n]))
    if prod(shape) * graph.size(k) < _FEWEST_STEPS or prod(shape) > _MOST_STORED:
        return None
    xs = []
    for read, y, own in zip(reads, node[1:], ([*stack, m, k], [*stack, k, n]), strict=True):
        array, offset, steps, shift = read or _stored(graph, y, home)
        outer = tuple((axis, step) for axis, step in steps.items() if axis not in axes)
        strides = tuple(steps.get(axis, 0) for axis in own)
        view = Strided(array, tuple(map(graph.size, own)), strides, offset, outer, shift)
        xs.append(view if shift is None else dense(whole(graph, view), view.shape))
    if for_tiles(graph, home, xs):  # which read the rows of B a register at a time
        xs[1] = dense(whole(graph, xs[1]), xs[1].shape)
    return [*stack, m, n], call(graph, np.matmul, xs, [shape])[0][0]


def for_tiles(graph: Builder, level: int, xs: Sequence[Strided]) -> bool:
    """Whether our own code takes the product. BLAS has threads, but is called through Python."""
    return level != graph.top or prod(xs[0].shape) * xs[1].shape[-1] < _FEWEST_FOR_BLAS


def _read(graph: Builder, x: int) -> _Read | None:
    if graph.nodes[x][0] != "take":
        return None
    _, index, array = graph.nodes[x]
    if place := graph.affine(index):
        return _Read(array, *place)
    if graph.nodes[index][0] == "add":
        shift, position = sorted(graph.nodes[index][1:], key=lambda k: graph.depth[graph.level(k)])
        if place := graph.affine(position):
            return _Read(array, *place, shift)
    return None


def _stored(graph: Builder, x: int, home: int) -> _Read:
    axes = graph.between(home, graph.level(x))
    layout = dense(-1, tuple(map(graph.size, axes)))
    array = graph.tiled(prod(layout.shape), home, axes[-1], layout.position(graph, axes), x)
    return _Read(array, 0, dict(zip(axes, layout.strides, strict=True)))
