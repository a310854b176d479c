"""A trace that is true to its program, or a TraceError.

The program is traced on a copy of all that it can reach, and then run plainly on the real things.
Where the two differ, a stand-in was found out, so it is traced again with fewer of them. What it
changes, it must be able to do without.
"""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import numpy as np

from ..._support.errors import TraceError
from ..._support.user_lines import Line, describe, raised_at
from ...captured import nodes
from ...captured.copying import Originals, is_about_writing, is_alone
from ...captured.nodes import CHEAP, Node, Place
from ...captured.reach import Reach
from ...engine import Value
from ..guards import selection
from ..guards.cache_guards import Guards
from ..guards.trials import RANDOM, STATE, Drew, Trial, refuse_shared_opaque
from .counting import refuse_if_too_long
from .loops.context import SMALL, Evaluate
from .loops.trace import Loops
from .recorder import MAX_NODES, TOO_LONG, WRITE_A_LOOP, Lengthy, Observer, Recorder, Trace, Unfit
from .spies import Spy

T = TypeVar("T")

CHANGED = "compiled code cannot repeat changing an argument. Change a copy, and return that"
_ATTEMPTS = 3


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
    passed: list[Any]  # those of them that are arguments, which it must not change
    line: Line  # blamed where no other is
    has_numbers: bool
    long_data: int  # entries in long arguments
    long_blocks: int
    shape: Any  # all else that the latest run gave, besides its outputs

    def run(self, mode: Mode, copy: Originals, plain: bool) -> Run:
        """On `copy` of each root. In a `plain` run, its number arguments are the real ones."""


class Faithful(NamedTuple):
    trace: Trace
    mode: Mode
    shape: Any
    guards: Guards
    reach: Reach


class _Record(NamedTuple):
    trace: Trace
    shape: Any
    changes: list[Place]
    complaint: str


class _CopyDiffers(Exception):
    """The program tells the copy from the real things, or finds a name that it does not spell."""


def trace_faithfully(
    program: Program, evaluate: Evaluate, suspects: Collection[Place] = ()
) -> Faithful:
    """Afterwards the program's side effects have happened once; after a TraceError, not at all.

    `suspects` have changed since an earlier trace. If they prove unread, they are not guarded.
    """
    whole, attempts = False, 0
    while attempts < _ATTEMPTS:
        tracer = _Tracer(program, Reach(*program.roots, whole=whole), evaluate, not attempts)
        try:
            found = tracer.settle(suspects)
        except _CopyDiffers:
            if whole:
                tracer.refuse(RANDOM)
            whole = True
            continue
        # The real run may have set things up, or another thread may have been at work.
        if found.guards.holds() or not (changes := found.guards.changes()):
            return found
        suspects, attempts = [*suspects, *changes], attempts + 1
    if own := [place for place in changes if not place.node.is_copied]:
        tracer.refuse(STATE.format(selection.named(own, " in ")))
    return found


class _Tracer:
    """If it is the `first`, one of its runs is on the real things."""

    def __init__(self, program: Program, reach: Reach, evaluate: Evaluate, first: bool) -> None:
        self.program, self.reach, self.evaluate = program, reach, evaluate
        self.first, self.has_run, self.writable = first, not first, False
        self.mode, self.real, self.concrete = Mode(), set[Any](), False
        self.looped = self.lengthened = False  # in some run so far
        self.counted = False
        self.entries = self.passed = program.long_data + program.long_blocks

    def settle(self, suspects: Collection[Place]) -> Faithful:
        program, reach = self.program, self.reach
        refuse_shared_opaque(reach, program.line)
        record = self._agreeing()
        trace, shape, changes, _ = record
        if selection.lie_within(reach, changes, program.passed):
            self.refuse(CHANGED)
        repeats = partial(self._repeats, record)
        can_be_hidden = not self.first or all(map(selection.is_data, changes))
        if changes and not (can_be_hidden and repeats(changes)):
            if not self.first or not self._after_a_call(lambda it, its: it._is_settled(trace, its)):
                self.refuse(STATE.format(selection.named(changes, " in ")))
            self._agrees(record, Originals(reach))
            return Faithful(trace, self.mode, shape, Guards(reach, [], []), reach)
        unread = selection.unread(reach, changes, suspects, repeats)
        untouched = self._untouched(record, unread)
        guards = Guards(reach, unread, untouched)
        if not self.has_run:
            self._agrees(record, Originals(reach))
        # Bulky data is copied only now, so a change to it while the trace was made must show.
        could_change = not (reach.is_pure and is_alone())
        if could_change and selection.bulky(reach, unread, untouched, 0) and not repeats(unread):
            guards.expire()
        return Faithful(trace, self.mode, shape, guards, reach)

    def refuse(self, problem: str, line: Line | None = None) -> NoReturn:
        raise TraceError(describe(line or self.program.line, problem))

    def _after_a_call(self, ask: Callable[[_Tracer, _Record], bool]) -> bool:
        """What `ask` says of the next call, since the first may set things up."""
        trial = Trial(self.reach, self.writable)
        try:
            self._plain_run(None, trial)
            roots = list(map(trial, self.program.roots))
            later = _Tracer(_After(self.program, trial, roots), Reach(*roots), self.evaluate, False)
            later.mode, later.real, later.concrete = self.mode, self.real, self.concrete
            later.writable = self.writable
            return ask(later, later._record(listen=True))
        except Exception:
            return False
        finally:
            trial.discard()

    def _is_settled(self, first: Trace, record: _Record) -> bool:
        """Whether it gives what the `first` call gave, and needs nothing of what it changes."""
        same = _close(first.outputs, record.trace.outputs)
        return same and (not record.changes or self._repeats(record, record.changes))

    def _repeats(self, record: _Record, hidden: Iterable[Place], proxies: Any = None) -> bool:
        """Whether it gives the same trace without knowing what is `hidden`."""
        with suppress(Exception):
            trial = Trial(self.reach, self.writable, hidden, proxies)
            again = self._record(trial, listen=not proxies)
            same = again.trace[:2] == record.trace[:2] and again.shape == record.shape
            return same and not trial.needs_hidden and all(map(selection.is_private, hidden))
        return False

    def _untouched(self, record: _Record, unread: list[Place]) -> list[Node]:
        """The bulky data that the program never uses, or hands only to loops."""
        found = [] if self.writable else selection.bulky(self.reach, unread, [], record.trace.work)
        for last in (False, False, True):
            found = [node for node in found if not last or isinstance(node, nodes.Array)]
            reads: dict[Node, list[bool]] = {node: [] for node in found}
            spies = {node: partial(Spy, reads=reads[node]) for node in found}
            same = not found or self._repeats(record, unread, spies)
            found = [node for node in found if not reads[node]]
            if same:
                return found
        return []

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

    def _agreeing(self) -> _Record:
        """A trace that agrees with a plain run."""
        program, reach = self.program, self.reach
        failures: list[Exception] = []
        for mode in self._modes():
            self.mode = mode
            try:
                record = self._settled_record()
            except TraceError as refusal:
                if failures and self.looped and str(refusal).endswith(TOO_LONG):
                    # What stopped the loop is the news.
                    raise _too_many_rows(failures[-1]) from None
                raise
            except Exception as error:  # perhaps only because of a stand-in
                failures.append(error)
                record = None
            if record is None:
                if not (self.looped and self.mode.loops):
                    self._raise_its_own_fault()
                continue
            if self.has_run or record.changes:
                if self._agrees(record, Trial(reach, self.writable)):
                    return record
            elif self._agrees(record, Originals(reach)):
                self.has_run = True
                return record
            elif self._agrees(record, Trial(reach, self.writable)):
                if not reach.changes():
                    raise _CopyDiffers
                self.has_run = True
                return record
        if not failures:
            changes = reach.changes()
            self.refuse(STATE.format(selection.named(changes, " in ")) if changes else RANDOM)
        if self.looped and self.mode.loops:
            raise _too_many_rows(failures[-1])
        problem = f"this raises {failures[-1]!r} only in a trace. Move it out of the function"
        raise TraceError(describe(raised_at(failures[-1], program.line), problem)) from failures[-1]

    def _raise_its_own_fault(self) -> None:
        trial = Trial(self.reach, self.writable)
        try:
            self._on(trial, partial(self._plain_run, None, trial))
            return
        except TraceError:
            raise
        except Exception:
            pass
        self._plain_run(None, Originals(self.reach))
        raise _CopyDiffers

    def _agrees(self, record: _Record, copy: Originals) -> bool:
        run = partial(self._plain_run, record.trace, copy)
        with suppress(Unfit):
            agrees = self._on(copy, run) if isinstance(copy, Trial) else run()
            return agrees and record.shape == self.program.shape
        return False

    def _settled_record(self) -> _Record:
        while True:
            concrete = self.concrete
            try:
                record = self._record(listen=True, stop_early=not self.counted)
            except Lengthy:
                record = None
            except Exception as error:
                if not self.writable and is_about_writing(error):
                    self.writable = True
                elif not isinstance(error, Unfit) or concrete == self.concrete:
                    raise
                continue
            if record is None:
                self._count()
            elif record.complaint and not self._after_a_call(lambda _, its: not its.complaint):
                raise TraceError(record.complaint)
            elif record.trace.unconsumed:
                self.real |= record.trace.unconsumed  # `is` must have looked at those
            else:
                return record

    def _count(self) -> None:
        mode, self.counted, trial = self.mode, True, Trial(self.reach, self.writable)
        gc.collect(0)  # the trace that was broken off lies in cycles, and collection is paused
        start = self.program.run(mode._replace(data="real"), trial, True).start
        self._on(trial, partial(refuse_if_too_long, start, mode.loops, mode.implicit))

    def _on(self, trial: Trial, run: Callable[[], T], listen: bool = False) -> T:
        try:
            return trial.run(run, self.program.line, listen)
        except Drew:
            pass
        finally:
            trial.discard()
        again = Trial(self.reach, self.writable)
        start = self.program.run(Mode("real", False), again, True).start
        self.refuse(RANDOM, again.line_of_draw(partial(Observer().run, start), self.program.line))

    def _record(
        self, trial: Trial | None = None, listen: bool = False, stop_early: bool = False
    ) -> _Record:
        """What it stores is dropped before the trace ends, or the Values in that would count."""
        copy = trial or Trial(self.reach, self.writable)
        recorder, changes = self._on(
            copy, lambda: (self._recorded(copy, False, stop_early), copy.changes()), listen
        )
        return _Record(
            recorder.finish(self.program.line), self.program.shape, changes, copy.complaint
        )

    def _recorded(self, copy: Originals, plain: bool, stop_early: bool = False) -> Recorder:
        mode, reach = self.mode, self.reach
        known, start, _ = self.program.run(mode, copy, plain)
        recorder = Recorder(known, None if mode.bools else self.real)
        recorder.stood_in = self.program.has_numbers and not mode.pinned
        recorder.is_plain = plain
        if stop_early and not reach.of(nodes.Cache):  # it could keep a Value that has no graph
            recorder.stop_early()
        if not mode.loops:
            recorder.record(start)
            return recorder
        evaluate = self.evaluate if self.concrete else None
        large = [node.target for node in reach.of(nodes.Array) if node.cost > CHEAP]
        loops = recorder.loops = Loops(recorder, copy.owns, large, evaluate, mode.implicit)
        recorder.can_unroll = mode == Mode() and 0 < self.passed <= SMALL
        try:
            recorder.record(start)
        except Exception:
            if recorder.misfit is None or recorder.fault:
                raise
        finally:
            self.looped |= loops.used
            self.lengthened |= loops.lengthened
            self.entries = max(self.entries, loops.entries)
            self.concrete |= recorder.wants_numbers
        if recorder.misfit:
            raise recorder.misfit
        return recorder

    def _plain_run(self, trace: Trace | None, copy: Originals) -> bool:
        """Whether it agrees with `trace`. Loops stay loops, and what goes into them is compared."""
        if trace and trace.inputs is not None:
            return _close(self._recorded(copy, True).numbers, trace.outputs)
        mode = self.mode._replace(data="real", long_blocks=False)
        observer, (known, start, values) = Observer(), self.program.run(mode, copy, True)
        outputs = observer.run(start)
        numbers = [y._data for y in outputs]
        if trace is None or trace.slopes is None:  # the same code ran twice, so all bits must agree
            return trace is not None and np.array_equal(numbers, trace.outputs, equal_nan=True)
        # Two branches can meet in value, as x × 2 and x × 3 do at 0.
        slopes = [*trace.slopes[:values], *trace.slopes[len(trace.slopes) - len(trace.captured) :]]
        plain = observer.slopes(outputs, [*known[:values], *trace.captured])
        return _close(numbers, trace.outputs) and _close(plain, slopes)


class _After:
    """A program as it is after a run on `copy`, whose `roots` those are."""

    def __init__(self, program: Program, copy: Originals, roots: list[Any]) -> None:
        self._program, self._copy, self.roots = program, copy, roots

    def __getattr__(self, name: str) -> Any:
        return getattr(self._program, name)

    def run(self, mode: Mode, copy: Originals, plain: bool) -> Run:
        return self._program.run(mode, self._copy.then(copy), plain)


def _too_many_rows(failure: Exception) -> Exception:
    if isinstance(failure, Unfit):
        return TraceError(f"{failure}, and there are too many rows to unroll. {WRITE_A_LOOP}")
    return failure


def _close(a: Sequence[float], b: Sequence[float]) -> bool:
    """To rounding, since NumPy adds real arrays in another order than arrays of stand-ins."""
    if a == b or len(a) != len(b):
        return a == b
    scale = max((abs(x) for x in a if math.isfinite(x)), default=0.0)
    with np.errstate(all="ignore"):
        return bool(np.isclose(a, b, rtol=1e-10, atol=1e-14 * scale, equal_nan=True).all())
