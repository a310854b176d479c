"""Schedules the dots of one depth: as matrix products where they share vectors, or else as DOTS."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..ir.passes import ONE
from .slots import Layout
from .tape import IN_PLACE, OP_NUMBER, OWN_BIAS, WIDTH, Dots, Instruction, Kind

_MOST_TO_UNROLL = 16  # products in all; so few are faster as scalar instructions
_MATMUL_OVERHEAD = 24  # in multiply-adds

Vector = tuple[int, ...]
Pairs = Sequence[tuple[int, int]]


class Dot(NamedTuple):
    node: int
    left: Vector
    right: Vector
    bias: int


def schedule_dots(layout: Layout, group: list[int], varying: bool, strict: bool) -> None:
    dots = [_oriented(layout, node) for node in group]
    if not strict:
        done = _matrix_products(layout, dots, varying)
        dots = [dot for dot in dots if dot.node not in done]
    if not varying and sum(len(dot.left) for dot in dots) <= _MOST_TO_UNROLL:
        for dot in dots:
            _unroll(layout, dot)
        return
    alike = defaultdict(list)
    for dot in dots:
        bits = layout.any_active(dot.left) + 2 * layout.any_active(dot.right)
        alike[bits, varying and not layout.any_varying(dot.left)].append(dot)
    for (bits, uniform_left), members in alike.items():
        if varying:
            _varying_dots(layout, members, bits, uniform_left)
        else:
            _uniform_dots(layout, members, bits, strict)


def _oriented(layout: Layout, node: int) -> Dot:
    """The dot with its weights on the left, whichever way round the program multiplied."""
    _, *args, bias = layout.graph.nodes[node]
    left, right = args[: len(args) // 2], args[len(args) // 2 :]
    varying, nodes = layout.varying, layout.graph.nodes
    is_a_neuron = not layout.any_varying(left) and all(map(varying.__getitem__, right))
    for k, (w, x) in enumerate(() if is_a_neuron else zip(left, right, strict=True)):
        if nodes[w] != ONE and (varying[x], not layout.is_leaf(x)) < (
            varying[w],
            not layout.is_leaf(w),
        ):
            left[k], right[k] = x, w
    return Dot(node, tuple(left), tuple(right), bias)


def _matrix_products(layout: Layout, dots: list[Dot], varying: bool) -> set[int]:
    """Emit the blocks in which every left vector meets every right one. Returns their nodes."""
    nodes = layout.graph.nodes
    by_right: dict[Vector, dict[Vector, Dot]] = defaultdict(dict)
    for dot in dots:
        from_zero = len(dot.left) > 1 and layout.constants.get(dot.bias) == 0
        if from_zero and nodes[dot.left[-1]] == ONE != nodes[dot.left[0]]:
            dot = Dot(dot.node, dot.left[:-1], dot.right[:-1], dot.right[-1])  # Σ w x + 1 × b
        if (
            varying and len(dot.right) > 1 and layout.in_a_row(dot.right[::-1])
        ):  # as a derivative's is
            dot = Dot(dot.node, dot.left[::-1], dot.right[::-1], dot.bias)
        if dot.left and not layout.any_varying(dot.left):
            by_right[dot.right].setdefault(dot.left, dot)
    blocks: dict[tuple[Vector, ...], list[list[Dot]]] = defaultdict(list)
    for column in by_right.values():
        lefts = list(column)
        if varying and layout.in_a_row(
            [left[0] for left in reversed(lefts)]
        ):  # a transposed matrix
            lefts.reverse()
        blocks[tuple(lefts)].append([column[left] for left in lefts])
    done: set[int] = set()
    for block in blocks.values():
        if not varying and len(block[0]) == 1:  # one vector against many: those are the matrix
            block = [[Dot(d.node, d.right, d.left, d.bias) for (d,) in block]]
        if _matmul(layout, block, varying):
            done.update(dot.node for column in block for dot in column)
    return done


def _matmul(layout: Layout, block: list[list[Dot]], varying: bool) -> bool:
    """Emit one matrix product, unless gathering its operands would cost more than it saves."""
    W = [w for dot in block[0] for w in dot.left]
    X = [x for column in block for x in column[0].right]
    cost = 2 * len(X) * layout.needs_copy(X, varying)
    cost += 4 if varying else _MATMUL_OVERHEAD + 2 * len(W) * layout.needs_copy(W, False)
    plain_sums = all(layout.graph.nodes[x] == ONE for x in X)
    if len(W) * len(block) < cost or plain_sums:
        return False
    a = layout.block(W, False, exclusive={*map(layout.uses.__getitem__, W)} == {len(block)})
    b = layout.block(X, varying)
    dots, m = [dot for column in block for dot in column], len(block[0])
    bits = layout.any_active(W) + 2 * layout.any_active(X) + IN_PLACE * layout.is_direct(a)
    biases = [dot.bias for dot in dots]
    if varying and not layout.any_varying(biases) and biases == biases[:m] * len(block):
        c, out = layout.block(biases[:m], False), layout.allot([dot.node for dot in dots])
        bits += OWN_BIAS + 4 * layout.any_active(biases)
    else:
        c, out = 0, _start(layout, dots)
    layout.emit(Instruction(Kind.MATMUL, varying, bits, out, a, b, c, len(block), m, len(W) // m))
    return True


def _start(layout: Layout, dots: list[Dot]) -> int:
    """Place the results, each at its bias. The products are added to that."""
    return layout.gather([dot.node for dot in dots], [dot.bias for dot in dots])


def _emit(layout: Layout, out: int, sums: Sequence[Pairs], bits: int, form: Dots) -> None:
    if any(sums):
        at = layout.spanned([[node for pair in pairs for node in pair] for pairs in sums])
        layout.emit(
            Instruction(Kind.DOTS, layout.varying[out], bits, out, n=len(sums), at=at, k=form)
        )


def _varying_dots(layout: Layout, dots: list[Dot], bits: int, uniform_left: bool) -> None:
    rights = layout.broadcast([dot.right for dot in dots])
    lefts = [dot.left for dot in dots] if uniform_left else layout.broadcast([d.left for d in dots])
    sums = [list(zip(*vectors, strict=True)) for vectors in zip(lefts, rights, strict=True)]
    _emit(layout, _start(layout, dots), sums, bits, Dots.SHARED_LEFT if uniform_left else Dots.EACH)


def _uniform_dots(layout: Layout, dots: list[Dot], bits: int, strict: bool) -> None:
    # Neighbours that take one vector against adjacent columns fill a register together.
    bundled, alone, k = [], [], 0
    while k < len(dots):
        quad = dots[k : k + WIDTH]
        if (
            len(quad) == WIDTH
            and all(dot.left == quad[0].left for dot in quad)
            and all(map(layout.in_a_row, zip(*(dot.right for dot in quad), strict=True)))
        ):
            bundled += quad
            k += WIDTH
        else:
            alone.append(dots[k])
            k += 1
    if bundled:
        sums = [list(zip(dot.left, dot.right, strict=True)) for dot in bundled[::WIDTH]]
        _emit(layout, _start(layout, bundled), sums, bits, Dots.SHARED_LEFT)
    if alone:
        quads, singles = zip(*(_split(layout, dot, strict) for dot in alone), strict=True)
        out = _start(layout, alone)
        _emit(layout, out, quads, bits, Dots.ALONG)
        _emit(layout, out, singles, bits, Dots.EACH)


def _split(layout: Layout, dot: Dot, strict: bool) -> tuple[Pairs, Pairs]:
    """The leading products that lie a register at a time, and the rest."""
    quads, k = [], 0
    while not strict and k + WIDTH <= len(dot.left) and layout.in_a_row(dot.right[k : k + WIDTH]):
        left = dot.left[k : k + WIDTH]
        if left[0] in layout.constants and len(set(left)) == 1:
            quads.append((layout.repeated(left[0]), dot.right[k]))
        elif layout.in_a_row(left):
            quads.append((left[0], dot.right[k]))
        else:
            break
        k += WIDTH
    return quads, list(zip(dot.left[k:], dot.right[k:], strict=True))


def _unroll(layout: Layout, dot: Dot) -> None:
    total = dot.bias
    if not dot.left:
        layout.scalar(dot.node, 8 * OP_NUMBER["identity"] + layout.bits([total]), [total])
    for k, (w, x) in enumerate(zip(dot.left, dot.right, strict=True), 1):
        plain = layout.graph.nodes[w] == ONE
        name, args = ("add", [total, x]) if plain else ("mul_add", [w, x, total])
        last = k == len(dot.left)
        total = dot.node if last else layout.fresh(1, active=layout.any_active(args))[0]
        layout.scalar(total, 8 * OP_NUMBER[name] + layout.bits(args), args)
