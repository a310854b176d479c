"""The instructions that find their operands through the tape's index: GATHER, DOTS, REDUCE, TAKE.

Each is emitted twice from one text: for narrow slots, and with SIMD for wide ones.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ..tape import REDUCTIONS, WIDTH
from .emit import F64, I64, Reg, Variable, agree, kernel, llvm, loop, select, switch, when
from .frame import Frame
from .vectormath import chain, forward


class _Sweep:
    """An instruction, with the width that its code is being emitted for."""

    def __init__(self, frame: Frame, step: Any, wide: int) -> None:
        self.frame, self.step, self.wide = frame, step, wide
        self.values, self.grads, self.index = frame.values, frame.grads, frame.index
        self.width = WIDTH if wide else 1
        self.size: Any = frame.lanes if wide else 1  # of a slot

    def results(self) -> Iterator[tuple[Reg, Reg]]:
        """Each result's number and offset."""
        for j in loop(0, self.step.n):
            yield j, self.step.out + j * self.size

    def lanes(self) -> Iterator[Any]:
        return loop(0, self.size, WIDTH) if self.wide else iter([0])

    def terms(self, j: Reg, stride: int = 1) -> Iterator[Reg]:
        spans = self.frame.spans + self.step.at
        return loop(spans[j], spans[j + 1], stride)

    def value(self, offset: Reg) -> Reg:
        return self.values.load(offset, self.width)  # type: ignore[no-any-return]

    def grad(self, offset: Reg) -> Reg:
        return self.grads.load(offset, self.width)  # type: ignore[no-any-return]

    def variable(self, start: float) -> Variable:
        return Variable(agree(start)[0].spread(self.width))

    def narrow_or_not(self, is_narrow: Reg) -> Iterator[int]:
        """A branch for a narrow operand of a wide result, and one for all else."""
        return switch(select(is_narrow, 1, 0), (0, 1)) if self.wide else iter([0])


def _sweeps(address: Reg, number: Reg) -> Iterator[_Sweep]:
    frame = Frame(address)
    step = frame.instruction(number)
    for wide in switch(step.wide, (0, 1)):
        yield _Sweep(frame, step, wide)


@kernel
def gather_forward(address: Reg, number: Reg) -> None:
    for s in _sweeps(address, number):
        for j, out in s.results():
            source = s.index[s.step.at + j]
            for narrow in s.narrow_or_not(source < s.frame.wide_start):
                shared = s.values[source].spread(s.width)
                for lane in s.lanes():
                    s.values[out + lane] = shared if narrow else s.value(source + lane)


@kernel
def gather_backward(address: Reg, number: Reg) -> None:
    for s in _sweeps(address, number):
        for j, out in s.results():
            source = s.index[s.step.at + j]
            for narrow in s.narrow_or_not(source < s.frame.wide_start):
                _add_back(s, source, narrow, lambda lane: s.grad(out + lane))  # noqa: B023


def _add_back(s: _Sweep, target: Reg, narrow: int, contribution: Any) -> None:
    """Add to a slot's gradient, lane by lane, or the sum over the lanes if it is narrow."""
    total = s.variable(0.0)
    for lane in s.lanes():
        if narrow:
            total.value += contribution(lane)
        else:
            s.grads.add(target + lane, contribution(lane))
    if narrow:
        s.grads.add(target, total.value.total())


@kernel
def dots_forward(address: Reg, number: Reg) -> None:
    for s in _sweeps(address, number):
        for narrow in s.narrow_or_not(s.step.k != 0):
            for j, out in s.results():
                total = Variable(s.values[out])
                for t in s.terms(j, 2):
                    left, right = s.index[t], s.index[t + 1]
                    shared = s.values[left]
                    for lane in s.lanes():
                        term = (shared if narrow else s.value(left + lane)) * s.value(right + lane)
                        if s.wide:
                            s.values.add(out + lane, term)
                        else:
                            total.value += term
                if not s.wide:
                    s.values[out] = total.value


@kernel
def dots_backward(address: Reg, number: Reg) -> None:
    for s in _sweeps(address, number):
        for narrow in s.narrow_or_not(s.step.k != 0):
            for bits in switch(s.step.code, (1, 2, 3)):
                for j, out in s.results():
                    upstream = s.grads[out]
                    for t in s.terms(j, 2):
                        _product_backward(s, t, out, upstream, narrow, bits)


def _product_backward(s: _Sweep, t: Reg, out: Reg, first: Reg, narrow: int, bits: int) -> None:
    left, right = s.index[t], s.index[t + 1]
    shared = s.values[left]

    def times(lane: Reg, factor: Reg) -> Reg:
        return chain(s.grad(out + lane) if s.wide else first, factor)

    if bits & 1:
        _add_back(s, left, narrow, lambda lane: times(lane, s.value(right + lane)))
    if bits & 2:
        _add_back(s, right, 0, lambda lane: times(lane, shared if narrow else s.value(left + lane)))


def _partials(s: _Sweep) -> Any:
    """Where a REDUCE keeps the partial derivative of the operand at each place of the index."""
    first = s.frame.spans[s.step.at]
    return lambda t: s.step.a + (t - first) * s.size


@kernel
def reduce_forward(address: Reg, number: Reg) -> None:
    for s in _sweeps(address, number):
        kept = _partials(s)
        for op in switch(s.step.code >> 3, range(len(REDUCTIONS))):
            name = REDUCTIONS[op]
            for j, out in s.results():
                for lane in s.lanes():
                    top = s.variable(math.inf if name == "minimum" else -math.inf)
                    for t in s.terms(j):
                        x = s.value(s.index[t] + lane)
                        better = x < top.value if name == "minimum" else x > top.value
                        top.value = select(better | (x != x), x, top.value)
                    s.values[out + lane] = top.value
                    for t in s.terms(j):
                        x = s.value(s.index[t] + lane)
                        weight = (
                            x - top.value if name == "logsumexp" else forward("eq", x, top.value)
                        )
                        s.values[kept(t) + lane] = weight
            if name == "logsumexp":
                for i in loop(s.step.a, kept(s.frame.spans[s.step.at + s.step.n]), WIDTH):
                    s.values[i] = forward("exp", s.values.load(i, WIDTH))
            for j, out in s.results():
                for lane in s.lanes():
                    _normalize(s, name, j, out, lane)


def _normalize(s: _Sweep, name: str, j: Reg, out: Reg, lane: Reg) -> None:
    """Scale one result's weights to sum to 1, which makes them its partial derivatives."""
    kept, top = _partials(s), s.value(out + lane)
    ties, rest = s.variable(0.0), s.variable(0.0)
    for t in s.terms(j):
        tied = s.value(s.index[t] + lane) == top
        ties.value += select(tied, 1.0, 0.0)
        rest.value += select(tied, 0.0, s.value(kept(t) + lane))
    if name == "logsumexp":
        # The leader's 1 stays out of the sum, so that log1p keeps the others' tiny share.
        excess = forward("log1p", rest.value + (ties.value - 1.0))
        s.values[out + lane] = select(llvm("fabs", top) < math.inf, top + excess, top)
    share = 1.0 / (ties.value + rest.value)
    for t in s.terms(j):
        leads = (s.value(s.index[t] + lane) == top) & (ties.value == 1.0)
        s.values[kept(t) + lane] = select(leads, 1.0, s.value(kept(t) + lane)) * share


@kernel
def reduce_backward(address: Reg, number: Reg) -> None:
    for s in _sweeps(address, number):
        kept = _partials(s)
        for j, out in s.results():
            for t in s.terms(j):
                target = s.index[t]
                for lane in s.lanes():
                    s.grads.add(target + lane, chain(s.grad(out + lane), s.value(kept(t) + lane)))


def _lookups(address: Reg, number: Reg) -> Iterator[tuple[Frame, Reg, Reg, Reg]]:
    """Each result of a TAKE, whether its index is valid, and an offset that is safe either way."""
    frame = Frame(address)
    step = frame.instruction(number)
    lanes = frame.lanes_of(step)
    for j in loop(0, step.n):
        at, table, size = (frame.spans[step.at + 3 * j + k] for k in range(3))
        for lane in loop(0, lanes):

            def offset(slot: Reg) -> Reg:
                return slot + select(slot < frame.wide_start, 0, lane)  # noqa: B023

            wanted, limit = frame.values[offset(frame.index[at])], size.convert("sitofp", F64)
            inside = (wanted >= -limit) & (wanted < limit)
            whole = select(inside, wanted, 0.0).convert("fptosi", I64)
            entry = frame.index[table + select(whole < 0, whole + size, whole)]
            valid = whole.convert("sitofp", F64) == wanted
            yield frame, step.out + j * lanes + lane, valid, offset(entry)


@kernel
def take_forward(address: Reg, number: Reg) -> None:
    for frame, out, valid, entry in _lookups(address, number):
        frame.values[out] = select(valid, frame.values[entry], 0.0)  # the 0 fails the index's guard


@kernel
def take_backward(address: Reg, number: Reg) -> None:
    for frame, out, valid, entry in _lookups(address, number):
        with when(valid):
            frame.grads.add(entry, frame.grads[out])
