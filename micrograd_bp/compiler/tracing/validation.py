"""A trace that is true to its program, or a TraceError.

The program is traced on a copy of all that it can reach, and then run plainly on the real things.
Where the two differ, a tracer was found out, so it is traced again with fewer of them. What it
changes, it must be able to do without.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ...captured import nodes
from ...captured.copying import Originals, is_about_writing, is_alone
from ...captured.reach import Reach
from ...captured.readings import Node, Place
from ...errors import TraceError
from ...transforms.floats import Doubt, doubt_of, may_hash
from ...transforms.substitutes.namespaces import Substitution
from ...user_lines import describe, raised_at
from ..guards import selection
from ..guards.cache_guards import Guards
from ..guards.trials import RANDOM, STATE, Trial, refuse_shared_opaque, why_unsteady
from ..ir.graph import Graph
from .proxies import ReadProxy
from .recorder import CHANGED, MAX_NODES, TOO_LONG, WRITE_A_LOOP, Fallback, Trace
from .runs import Again, Backend, Program, Record, Run, Runs, close, replayed

_HASHED = (
    "a set or a dict finds a Value by its identity, where it would find a float by its number. "
    "Compare with ==, as in `x in (0, 1)`, or look up with bp.take"
)
_ATTEMPTS = 3


class Validated(NamedTuple):
    trace: Trace
    flat: Graph | None
    truncated: bool
    shape: Any
    guards: Guards
    reach: Reach
    steps: int  # that a plain run would take


class Attempt(NamedTuple):
    """With a `substitution`, all runs are on copies, and `for_real` has the side effects.

    If it `is_tentative`, a refusal on a copy is raised at once, so that one with a substitution
    can follow. Unless it `is_patient`, so is a call of SciPy that has a substitute.
    """

    is_tentative: bool = False
    substitution: Substitution | None = None
    for_real: Callable[[], object] = object
    meets_floats: bool = False  # whether a run on floats will check it, in place of one on Values
    is_patient: bool = False


class _CopyDiffers(Exception):
    """The program tells the copy from the real things, or finds a name that it does not spell."""


def validated_trace(
    program: Program,
    backend: Backend,
    suspects: Collection[Place],
    checks_now: bool,
    attempt: Attempt = Attempt(),  # noqa: B008
) -> Validated:
    """Afterwards the program's side effects have happened once; after a TraceError, not at all.

    `suspects` have changed since an earlier trace. If they prove unread, they are not guarded.
    """
    whole, attempts = False, 0
    while attempts < _ATTEMPTS:
        reach = Reach(*program.roots, whole=whole, substitution=attempt.substitution)
        tracer = _Tracer(program, reach, backend, not attempts)
        tracer.checks_now, tracer.attempt = checks_now, attempt
        tracer.is_hasty = attempt.is_tentative and not (attempt.is_patient or attempts or whole)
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
        tracer.refuse(why_unsteady(own))
    return found


class _Tracer(Runs):
    """If it is the `first`, one of its runs is on the real things."""

    attempt = Attempt()

    def __init__(self, program: Program, reach: Reach, backend: Backend, first: bool) -> None:
        super().__init__(program, reach, backend)
        self.first, self.has_run = first, not first
        self.flat: Graph | None = None

    def settle(self, suspects: Collection[Place]) -> Validated:
        program, reach = self.program, self.reach
        refuse_shared_opaque(reach, program.line)
        record = self._agreeing()
        trace, shape, changes, *_ = record
        steps = self.size + trace.work // 2
        if selection.lie_within(reach, changes, program.passed):
            self.refuse(CHANGED)
        if self.flat and may_hash(reach) and (line := self.line_of_hashing()):
            self.refuse(_HASHED, line)
        if self.attempt.substitution and self.attempt.substitution.captured:
            self._refuse_reused_buffers(record)
        repeats = partial(self._repeats, record)
        can_be_hidden = not self.first or all(map(selection.is_data, changes))
        if changes and not (can_be_hidden and repeats(changes)):
            if not self.first or not self._after_a_call(lambda it, its: it._is_settled(trace, its)):
                self.refuse(STATE.format(selection.named(changes, " in ")))
            self._run_for_real(record)
            guards = Guards(reach, [], [], trace.captured)
            return Validated(trace, self.flat, record.truncated, shape, guards, reach, steps)
        unread = selection.unread(reach, changes, suspects, repeats)
        untouched = self._untouched(record, unread)
        guards = Guards(reach, unread, untouched, trace.captured)
        if not self.has_run:
            self._run_for_real(record)
        # Bulky data is copied only now, so a change to it while the trace was made must show.
        could_change = not (reach.is_pure and is_alone())
        if could_change and selection.bulky(reach, unread, untouched, 0) and not repeats(unread):
            guards.expire()
        return Validated(trace, self.flat, record.truncated, shape, guards, reach, steps)

    def _refuse_reused_buffers(self, record: Record) -> None:
        """A copy's arrays of Values keep what a run wrote, so the next must not read that."""
        trial = self.trial()
        with suppress(Exception):
            self.record(trial)
            if self.record(trial).trace[:2] == record.trace[:2]:
                return
        self.refuse(STATE.format(" in an array"))

    def _run_for_real(self, record: Record) -> None:
        if self.reach.substitution:
            self.attempt.for_real()
        else:
            self._agrees(record, Originals(self.reach))

    def _after_a_call(self, ask: Callable[[_Tracer, Record], bool]) -> bool:
        """What `ask` says of the next call, since the first may set things up."""
        trial = Trial(self.reach, self.writable)
        try:
            self._run_once(trial)
            roots = list(map(trial, self.program.roots))
            later = _Tracer(_After(self.program, trial, roots), Reach(*roots), self.backend, False)
            later.given_up, later.checks_now = self.given_up, self.checks_now
            later.writable, later.seeds = self.writable, self.seeds
            return ask(later, later.record(listen=True))
        except Exception:
            return False
        finally:
            trial.discard()

    def _is_settled(self, first: Trace, record: Record) -> bool:
        """Whether it gives what the `first` call gave, and needs nothing of what it changes."""
        then, now = (x.outputs or self.outputs(x, record) for x in (first, record.trace))
        return close(then, now) and (not record.changes or self._repeats(record, record.changes))

    def _run_once(self, copy: Originals) -> None:
        if self.size <= MAX_NODES:
            self.run_plainly(copy)
        else:
            self._recorded(copy).finish(self.program.line)

    def _repeats(self, record: Record, hidden: Iterable[Place], proxies: Any = None) -> bool:
        """Whether it gives the same trace without knowing what is `hidden`."""
        with suppress(Exception):
            trial = self.trial(hidden, proxies)
            again = self.record(trial, listen=not proxies)
            same = again.trace[:2] == record.trace[:2] and again.shape == record.shape
            return same and not trial.needs_hidden and all(map(selection.is_private, hidden))
        return False

    def _untouched(self, record: Record, unread: list[Place]) -> list[Node]:
        """The bulky data that the program never uses, or hands only to the graph."""
        found = [] if self.writable else selection.bulky(self.reach, unread, [], record.trace.work)
        if not self.reach.has_code:  # our own models read all their lists
            found = [node for node in found if not isinstance(node, nodes.Instance)]
        for last in (False, False, True):
            found = [node for node in found if not last or isinstance(node, nodes.Array)]
            reads: dict[Node, list[bool]] = {node: [] for node in found}
            proxies = {node: partial(ReadProxy, reads=reads[node]) for node in found}
            same = not found or self._repeats(record, unread, proxies)
            found = [node for node in found if not reads[node]]
            if same:
                return found
        return []

    def _concessions(self) -> Iterator[set[object]]:
        """Nothing at first. Then each kind of tracer that the program met, and at last all."""
        yield set()
        kinds: list[object] = [x for x in ("numbers", "loops", "arrays", "bools") if x in self.used]
        # Entry by entry, it would not fit in a trace.
        kinds = [kind for kind in kinds if kind == "numbers" or self.size <= MAX_NODES]
        yield from ({kind} for kind in kinds)
        yield from [set(kinds)] * (len(kinds) > 1)

    def _agreeing(self) -> Record:
        """A trace that agrees with a plain run."""
        program, reach = self.program, self.reach
        failures: list[Exception] = []
        for given_up in self._concessions():
            self.given_up = given_up
            try:
                record = self._settled_record(failures)
            except TraceError as refusal:
                if failures and str(refusal).endswith(TOO_LONG):  # what stopped a loop is the news
                    raise _too_many_rows(failures[-1]) from None
                raise
            except Exception as error:  # perhaps only because of a tracer
                failures.append(error)
                record = None
            if record is None:
                if self.size <= MAX_NODES:
                    self._raise_its_own_fault()
                continue
            if record.is_long_and_plain and not reach.substitution:  # a plain run would repeat it
                self.has_run = True
                return record
            if self.attempt.meets_floats and not reach.values and doubt_of(reach) is Doubt.NONE:
                return record
            if self.has_run or record.changes or reach.substitution:
                if self._agrees(record, Trial(reach, self.writable)):
                    return record
            elif self._agrees(record, Originals(reach)):
                self.has_run = True
                return record
            elif record.trace.assumed and not self.checks_now:  # the real run may have met an error
                self.checks_now = True
                return self._agreeing()
            elif self._agrees(record, Trial(reach, self.writable)):
                if not reach.changes():
                    raise _CopyDiffers
                self.has_run = True
                return record
        if not failures:
            changes = reach.changes()
            self.refuse(STATE.format(selection.named(changes, " in ")) if changes else RANDOM)
        if self.size > MAX_NODES:
            raise _too_many_rows(failures[-1])
        problem = f"this raises {failures[-1]!r} only in a trace. Move it out of the function"
        raise TraceError(describe(raised_at(failures[-1], program.line), problem)) from failures[-1]

    def _raise_its_own_fault(self) -> None:
        trial = Trial(self.reach, self.writable)
        try:
            self.on(trial, partial(self.run_plainly, trial))
            return
        except TraceError as refusal:
            if str(refusal).endswith(TOO_LONG):
                return
            raise
        except Exception:
            if self.reach.substitution or self.attempt.is_tentative:
                raise
        self.run_plainly(Originals(self.reach))
        raise _CopyDiffers

    def _agrees(self, record: Record, copy: Originals) -> bool:
        if self.flat:
            run = partial(self.agrees_on_values, record, self.flat, copy)
        else:
            copy = self.trial() if isinstance(copy, Trial) else copy
            run = partial(self.agrees_as_traced, record, copy)
        with suppress(Fallback):
            return self.on(copy, run) if isinstance(copy, Trial) else run()
        return False

    def _settled_record(self, failures: list[Exception]) -> Record:
        """It learns from each run that fails for a known cause."""
        while True:
            try:
                record = self.record(listen=True)
            except Again:
                continue
            except Exception as error:
                if isinstance(error, Fallback) and error.what not in self.given_up:
                    self.given_up.add(error.what)
                    failures.append(error)
                elif not self.writable and is_about_writing(error):
                    self.writable = True
                elif self.has_assumed and not self.checks_now and not isinstance(error, TraceError):
                    self.checks_now = True
                else:
                    raise
                continue
            trace, self.flat = record.trace, self.backend.flatten(record.trace, record.has_branches)
            if record.complaint and not self._after_a_call(lambda _, its: not its.complaint):
                raise TraceError(record.complaint)
            if trace.unconsumed:
                self.given_up |= trace.unconsumed  # `is` must have looked at those
            elif self._holds(trace):
                return record
            elif self.checks_now:  # a row takes a way that raises, or that was not explored
                self.given_up.add("loops")
            else:
                self.checks_now = True

    def _holds(self, trace: Trace) -> bool:
        """Whether the guards do that were not evaluated. For loops, the first run shows that."""
        is_sure = self.checks_now and "loops" in self.given_up
        if not self.flat or is_sure or not (trace.assumed or "loops" in self.used):
            return True
        guards = self.flat.guards
        *_, found = replayed(trace, self.flat._replace(outputs=()), self.program.blocks_in)
        return [x._data != 0 for x in found] == [truth for _, truth in guards]


class _After:
    """A program as it is after a run on `copy`, whose `roots` those are."""

    def __init__(self, program: Program, copy: Originals, roots: list[Any]) -> None:
        self._program, self._copy, self.roots = program, copy, roots

    def __getattr__(self, name: str) -> Any:
        return getattr(self._program, name)

    def run(self, copy: Originals, plain: bool, real_data: bool) -> Run:
        return self._program.run(self._copy.then(copy), plain, real_data)


def _too_many_rows(failure: Exception) -> Exception:
    if isinstance(failure, Fallback):
        return TraceError(f"{failure}, and there are too many rows to unroll. {WRITE_A_LOOP}")
    return failure
