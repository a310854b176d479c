"""A trace that is true to its program, or a TraceError. It observes runs, and reads no code.

The program is traced, and then run plainly. Where the two differ, a stand-in was found out, so it
is traced again with fewer of them. What it changes, it must be able to do without.
"""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from ..._support.errors import TraceError
from ..._support.user_lines import Line, describe, first_line_where, raised_at
from ...engine import Value
from .counting import can_count, refuse_if_too_long
from .loops.context import SMALL, Evaluate
from .loops.trace import Loops
from .places import Place, names_of
from .recorder import MAX_NODES, TOO_LONG, WRITE_A_LOOP, Lengthy, Observer, Recorder, Trace, Unfit
from .side_effects import Snapshot, listening
from .watch import Watch, can_change

_RANDOM = (
    "a random draw, or a reading of the clock, would be frozen into the compiled code: its graph "
    "differs from one run to the next. Draw outside the function, and pass the numbers as arguments"
)
_STATE = (
    "it keeps state{}, so its graph differs from one run to the next, which compiled code would "
    "freeze. Take the state as an argument, and return the new one"
)


class Mode(NamedTuple):
    """How much is stood in for. The default is the most."""

    data: str = "long"  # long arguments are "long" arrays, arrays of "stand-ins", or "real"
    long_blocks: bool = True  # and so are long arguments to differentiate by, or else Values
    pinned: bool = False  # guards hold number arguments to their real values
    implicit: bool = True  # long captured arrays are loops
    loops: bool = True  # `vmap` and `scan` are
    bools: bool = False  # every comparison gives a real bool


class Run(NamedTuple):
    """One run of a program, ready to start."""

    known: Sequence[Value]  # the first sources
    start: Callable[[], Sequence[Any]]  # gives the outputs
    values: int  # how many of those are Values to the program; the rest are numbers


class Program(Protocol):
    roots: list[Any]  # all that the user gave, besides numbers and Values
    line: Line  # blamed where no other is
    has_numbers: bool
    long_data: int  # entries in long arguments
    long_blocks: int
    shape: Any  # all else that the latest run gave, besides its outputs

    def run(self, mode: Mode, reach: Any, plain: bool) -> Run:
        """In a `plain` run, its number arguments are the real ones."""


class Faithful(NamedTuple):
    trace: Trace
    mode: Mode
    shape: Any
    watch: Watch
    reach: Any


def trace_faithfully(
    program: Program, evaluate: Evaluate, suspects: Collection[Place] = ()
) -> Faithful:
    """Afterwards the program's side effects have happened once, or if this raises, not at all.

    `suspects` have changed since an earlier trace. If they prove unread, they are not watched.
    """
    before = Snapshot(*program.roots)
    try:
        return _Tracer(program, before, evaluate).settle(suspects)
    except BaseException:
        before.restore()
        raise


class _Tracer:
    def __init__(self, program: Program, before: Snapshot, evaluate: Evaluate) -> None:
        self.program, self.before, self.evaluate = program, before, evaluate
        self.mode, self.real, self.concrete = Mode(), set[Any](), False
        self.looped = self.lengthened = False  # in some run so far
        self.counted = False
        self.entries = self.passed = program.long_data + program.long_blocks

    def settle(self, suspects: Collection[Place]) -> Faithful:
        program, now = self.program, self.before
        if (iterators := now.iterators()) and not now.without(iterators, self._attempt):
            self._refuse(_STATE.format(_named(iterators)))
        trace, shape, changes = self._agreeing()
        if changes:  # the first call may have set things up, so what counts is the next
            first, now = trace, Snapshot(*program.roots)
            trace, later = self._record(now)
            if not _close(first.outputs, trace.outputs):
                self._refuse(_STATE.format(_named(changes)))
            changes, shape = later, program.shape

        def repeats() -> bool:
            return self._record(now)[0][:2] == trace[:2] and program.shape == shape

        def unread(places: list[Place]) -> bool:
            return bool(now.without(places, repeats))

        if changes and not unread(changes):
            self._refuse(_STATE.format(_named(changes)))
        others = [place for place in suspects if place.can_be_hidden]
        if others and unread(changes + others):
            changes += others
        large = [x for _, x in now.reach.large if can_change(x)]
        if sum(x.size for x in large) > trace.work:  # or comparing costs little beside the tape
            large = list(filter(can_change, now.arrays_read(repeats)))
        watch = Watch(now, trace.captured, changes, large)
        return Faithful(trace, self.mode, shape, watch, self.before.reach)

    def _modes(self) -> Iterator[Mode]:
        """From the most stand-ins to none, leaving out what would change nothing or not fit."""
        program, tried = self.program, set()
        unrolled = Mode("stand-ins", False)
        real, flat = (
            Mode("real", program.long_blocks > SMALL, True),
            unrolled._replace(implicit=False),
        )
        bare = Mode("real", False, True, False, False)
        for mode in (
            Mode(),
            unrolled,
            flat,
            real,
            flat._replace(loops=False),
            bare,
            bare._replace(bools=True),
        ):
            key = (
                mode.data if program.long_data else "",
                mode.long_blocks and program.long_blocks > 0,
                mode.pinned and program.has_numbers,
                not mode.implicit and self.lengthened,
                not mode.loops and self.looped,
                mode.bools,
            )
            if mode is unrolled:
                too_large = self.passed > SMALL
            else:
                too_large = not mode.implicit and self.entries > (
                    SMALL if mode.loops else MAX_NODES // 2
                )
            if key not in tried and not too_large:
                tried.add(key)
                yield mode

    def _agreeing(self) -> tuple[Trace, Any, list[Place]]:
        """A trace that agrees with the plain run, the shape of its result, and what it changed."""
        program, before = self.program, self.before
        failures: list[Exception] = []
        for mode in self._modes():
            self.mode = mode
            try:
                trace, changes = self._settled_record()
            except TraceError as refusal:
                if failures and self.looped and str(refusal).endswith(TOO_LONG):
                    raise _too_many_rows(
                        failures[-1]
                    ) from None  # what stopped the loop is the news
                raise
            except Exception as error:  # perhaps only because of a stand-in
                failures.append(error)
                trace = None
            if trace is None:
                if before.drew():
                    self._refuse(_RANDOM, before.drew)
                before.restore()
                if not (self.looped and self.mode.loops):
                    self._plain_run(None, set())  # which raises a fault of the program's own
                    before.restore()
                continue
            shape, heard = program.shape, set[str]()
            try:
                agrees = self._plain_run(trace, heard) and shape == program.shape
            except Unfit:
                agrees = False
            if agrees:
                if "clock" in heard and not changes:
                    agrees = self._record(before)[0][:2] == trace[:2]
                if not agrees or "entropy" in heard:
                    self._refuse(_RANDOM)
                return trace, shape, changes
            before.restore()
        if not failures:
            self._refuse(_RANDOM)
        if self.looped and self.mode.loops:
            raise _too_many_rows(failures[-1])
        problem = f"this raises {failures[-1]!r} only in a trace. Move it out of the function"
        raise TraceError(describe(raised_at(failures[-1], program.line), problem)) from failures[-1]

    def _settled_record(self) -> tuple[Trace, list[Place]]:
        while True:
            concrete = self.concrete
            try:
                trace, changes = self._record(self.before, stop_early=not self.counted)
            except Lengthy:
                trace = None
            except Unfit:
                if concrete == self.concrete:
                    raise
                self.before.restore()
                continue
            if trace is None:
                self._count()
            elif trace.unconsumed:
                self.real |= trace.unconsumed  # `is` must have looked at those
            else:
                return trace, changes

    def _count(self) -> None:
        before, mode, self.counted = self.before, self.mode, True
        gc.collect(0)  # the trace that was broken off lies in cycles, and collection is paused
        before.restore()
        start = self.program.run(mode._replace(data="real"), before.reach, True).start
        before.harmlessly(partial(refuse_if_too_long, start, mode.loops, mode.implicit))

    def _attempt(self) -> bool:
        with suppress(Exception):  # it will be met again
            self._record(self.before)
        return True

    def _recorded(
        self, plain: bool, heard: set[str] | None = None, stop_early: bool = False
    ) -> Recorder:
        mode = self.mode
        known, start, _ = self.program.run(mode, self.before.reach, plain)
        recorder = Recorder(known, None if mode.bools else self.real)
        recorder.stood_in = self.program.has_numbers and not mode.pinned
        if stop_early and can_count(self.before.reach):
            recorder.stop_early()
        if not mode.loops:
            recorder.record(start)
            return recorder
        outer = {id(holder.target) for holder, _ in self.before.readings}
        evaluate = self.evaluate if self.concrete else None
        large = [x for _, x in self.before.reach.large]
        loops = recorder.loops = Loops(recorder, outer, large, evaluate, mode.implicit)
        recorder.can_unroll = mode == Mode() and 0 < self.passed <= SMALL
        try:
            recorder.record(start if heard is None else partial(listening, start, heard))
        except Exception:
            if recorder.misfit is None or recorder.fault:
                raise
        finally:
            self.looped, self.lengthened = (
                self.looped or loops.used,
                self.lengthened or loops.lengthened,
            )
            self.entries = max(self.entries, loops.entries)
            self.concrete |= recorder.wants_numbers
        if recorder.misfit:
            raise recorder.misfit
        return recorder

    def _record(self, snapshot: Snapshot, stop_early: bool = False) -> tuple[Trace, list[Place]]:
        """A trace, and what it changed. That is undone first, or the Values in it would count."""
        recorder = self._recorded(plain=False, stop_early=stop_early)
        if snapshot.drew():
            self._refuse(_RANDOM, snapshot.drew)
        if changes := snapshot.changes():
            snapshot.restore()
        return recorder.finish(self.program.line), changes

    def _plain_run(self, trace: Trace | None, heard: set[str]) -> bool:
        """Whether it agrees with `trace`. Loops stay loops, and what goes into them is compared."""
        if trace and trace.inputs is not None:
            return _close(
                self._recorded(True, heard).finish(self.program.line).outputs, trace.outputs
            )
        mode = self.mode._replace(data="real", long_blocks=False)
        observer, (known, start, values) = (
            Observer(),
            self.program.run(mode, self.before.reach, True),
        )
        has_code = self.before.reach.has_code
        outputs = observer.run(partial(listening, start, heard) if has_code else start)
        numbers = [y._data for y in outputs]
        if trace is None or trace.slopes is None:  # the same code ran twice, so all bits must agree
            return trace is not None and np.array_equal(numbers, trace.outputs, equal_nan=True)
        # Two branches can meet in value, as x × 2 and x × 3 do at 0.
        captured = [] if self.before.changes() else trace.captured  # it may have made new leaves
        slopes = [*trace.slopes[:values], *trace.slopes[len(trace.slopes) - len(captured) :]]
        plain = observer.slopes(outputs, [*known[:values], *captured])
        return _close(numbers, trace.outputs) and _close(plain, slopes)

    def _refuse(self, problem: str, happened: Callable[[], bool] | None = None) -> NoReturn:
        line = self.program.line
        if happened:
            self.before.restore()
            start = self.program.run(Mode("real", False), self.before.reach, True).start
            line = first_line_where(happened, partial(Observer().run, start), line)
        raise TraceError(describe(line, problem))


def _too_many_rows(failure: Exception) -> Exception:
    if isinstance(failure, Unfit):
        return TraceError(f"{failure}, and there are too many rows to unroll. {WRITE_A_LOOP}")
    return failure


def _named(places: list[Place]) -> str:
    names = names_of(places)
    return f" in {names}" if names else ""


def _close(a: Sequence[float], b: Sequence[float]) -> bool:
    """To rounding, since NumPy adds real arrays in another order than arrays of stand-ins."""
    if a == b or len(a) != len(b):
        return a == b
    scale = max((abs(x) for x in a if math.isfinite(x)), default=0.0)
    with np.errstate(all="ignore"):
        return bool(np.isclose(a, b, rtol=1e-10, atol=1e-14 * scale, equal_nan=True).all())
