"""The runs of a program that a trace takes: recorded or plain, on a copy or on the real things."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import numpy as np

from ...captured import nodes
from ...captured.copying import Originals
from ...captured.reach import Reach
from ...captured.readings import CHEAP, Node, Place
from ...data.ndarrays import Array, span
from ...engine import Value, apply
from ...errors import TraceError
from ...functions import as_value
from ...ops import OPS
from ...transforms.floats import Doubt, doubt_of, uses_other_packages
from ...user_lines import Line, describe
from ..guards.trials import RANDOM, Drew, Trial
from ..ir.graph import SOURCE, Graph, number_of
from ..ir.loops import Builder
from ..ir.passes import DEAD
from .arrays.dispatch import Arrays
from .arrays.lifting import Site
from .arrays.numpys_own import OVERRIDES
from .context import Compile, Evaluate
from .proxies import CapturedArray
from .recorder import HashObserver, Observer, Recorder, Trace

T = TypeVar("T")
Proxies = dict[Node, Callable[[Any], Any]]


class Backend(NamedTuple):
    evaluate: Evaluate
    compile: Compile
    # The graph as straight code, if that is how it will run. It is also told of rows' branches.
    flatten: Callable[[Trace, bool], Graph | None]


class Run(NamedTuple):
    """One run of a program, ready to start."""

    known: Sequence[Value]  # the first sources
    start: Callable[[], Sequence[Any]]  # gives the outputs
    values: int  # how many of those are Values to the program; the rest are numbers
    entries: Sequence[Value] = ()  # of the arrays to differentiate by, once a plain run has begun


class Program(Protocol):
    roots: list[Any]  # all that the user gave, besides numbers and Values
    passed: list[Any]  # those of them that are arguments, which it must not change
    line: Line  # blamed where no other is
    has_numbers: bool
    blocks_in: int  # the arrays to differentiate by, which are the first inputs
    meets_floats: bool  # whether it is checked against a run on floats, if there is a doubt
    reads_in_place: bool  # whether its code can take captured arrays where they lie
    shape: Any  # all else that the latest run gave, besides its outputs

    def run(self, copy: Originals, plain: bool, real_data: bool) -> Run:
        """On `copy` of each root. In a `plain` run, its number arguments are the real ones."""


class Record(NamedTuple):
    trace: Trace
    shape: Any
    changes: list[Place]
    complaint: str
    truncated: bool  # whether a loop's body has more branches than were explored
    has_branches: bool
    has_derivative: bool
    needs_copy: bool
    spills: set[Site]
    is_long_and_plain: bool  # whether it made very many Values, and met no tracer but their array


class Again(Exception):
    """A run has shown something by which it must be made otherwise."""


class Runs:
    """It keeps what the runs so far have shown."""

    def __init__(self, program: Program, reach: Reach, backend: Backend) -> None:
        self.program, self.reach, self.backend = program, reach, backend
        self.writable = False  # whether the copies' arrays must be
        self.given_up: set[object] = set()  # kinds of tracer, and places in the code
        self.used: set[str] = {"numbers"} if program.has_numbers else set()  # kinds, in some run
        self.checks_now = self.has_assumed = False
        self.size = 0  # the most entries that a plain run would compute
        self.is_hasty = False  # whether it gives way to substitutes as soon as one would serve
        self.seeds = False  # whether it seeds each generator before it draws

    def refuse(self, problem: str, line: Line | None = None) -> NoReturn:
        raise TraceError(describe(line or self.program.line, problem))

    def on(self, trial: Trial, run: Callable[[], T], listen: bool = False) -> T:
        try:
            return trial.run(run, self.program.line, listen, self.seeds)
        except Drew:
            pass
        finally:
            trial.discard()
        if not self.seeds and self._draws_the_same():
            self.seeds = True
            raise Again
        again = Trial(self.reach, self.writable)
        start = self.program.run(again, True, True).start
        self.refuse(RANDOM, again.line_of_draw(partial(Observer().run, start), self.program.line))

    def _draws_the_same(self) -> bool:
        """Whether its generators end in the same states, wherever they begin."""
        ends = []
        for moved in (False, True):
            trial = Trial(self.reach, self.writable)
            if moved:
                trial.skip_a_draw()
            with suppress(Exception):
                self.run_plainly(trial)
                ends.append(trial.drawn())
            trial.discard()
        return len(ends) == 2 and bool(ends[0]) and ends[0] == ends[1]

    def line_of_hashing(self) -> Line | None:
        observer, trial = HashObserver(), Trial(self.reach, self.writable)
        with suppress(Exception):
            observer.run(self.program.run(trial, True, True).start)
        trial.discard()
        return observer.line

    def _has_real_data(self) -> bool:
        return not self.given_up.isdisjoint({"numbers", "arrays"})

    def trial(self, hidden: Iterable[Place] = (), proxies: Proxies | None = None) -> Trial:
        """A copy to trace on."""
        found = [] if self._has_real_data() else self.reach.of(nodes.Array)
        found = [x for x in found if type(x.target) is np.ndarray and x.target.dtype.kind in "biuf"]
        views: Proxies = {x: lambda array: array.view(CapturedArray) for x in found if not x.shared}
        overrides = None if self._has_real_data() else OVERRIDES
        return Trial(self.reach, self.writable, hidden, views | (proxies or {}), overrides)

    def record(self, trial: Trial | None = None, listen: bool = False) -> Record:
        """What it stores is dropped before the trace ends, or the Values in that would count."""
        copy = trial or self.trial()
        recorder, changes = self.on(copy, lambda: (self._recorded(copy), copy.changes()), listen)
        trace, arrays = recorder.finish(self.program.line), recorder.arrays
        facts = arrays.truncated, arrays.has_branches, arrays.has_derivative, arrays.needs_copy
        uses_numpy = recorder.calls > self.program.blocks_in  # each block is handed over as a copy
        is_plain = bool(recorder.forgotten) and not (uses_numpy or trace.has_tracers)
        is_plain = is_plain and not (changes or arrays.spills or arrays.has_loops or trace.assumed)
        shape = self.program.shape
        return Record(trace, shape, changes, copy.complaint, *facts, arrays.spills, is_plain)

    def _recorded(self, copy: Originals, like: Record | None = None) -> Recorder:
        """A run that is `like` another has the real numbers, to check that one by."""
        program, reach, given_up = self.program, self.reach, self.given_up
        doubt = doubt_of(reach)
        real_data = self._has_real_data() or bool(like and doubt and not program.meets_floats)
        known, start, *_ = program.run(copy, bool(like), real_data)
        recorder = Recorder(
            known, given_up, not self._is_disposable() or not isinstance(copy, Trial)
        )
        recorder.has_tracers = program.has_numbers and "numbers" not in given_up
        recorder.is_plain, recorder.is_doubted = bool(like), doubt is Doubt.ALWAYS
        recorder.needs_real_nan = uses_other_packages(reach)
        # A change to any other may go unseen, and the graph's new numbers would meet NumPy's old.
        live = [x.target for x in reach.of(nodes.Array) if x.cost > CHEAP and not x.shared]
        live = live if program.reads_in_place and not self.writable else []
        arrays = Arrays(recorder, self.backend.evaluate, self.checks_now, live, copy.owns)
        arrays.compile, arrays.is_hasty = self.backend.compile, self.is_hasty and not like
        recorder.arrays, arrays.is_lifting = arrays, "arrays" not in given_up
        arrays.expected_spills = like.spills if like and not isinstance(copy, Trial) else None
        try:
            recorder.record(start)
        finally:
            uses = {"loops": arrays.has_loops, "arrays": recorder.calls or arrays.inputs}
            self.used |= {kind for kind, is_used in uses.items() if is_used}
            self.used |= {"bools"} if recorder.has_tracers else set()
            self.has_assumed, self.size = bool(arrays.assumed), max(self.size, arrays.size)
        return recorder

    def _is_disposable(self) -> bool:
        """Whether nothing but the function itself can look at the graph of its Values."""
        return self.program.reads_in_place and self.reach.is_pure and not doubt_of(self.reach)

    def run_plainly(
        self, copy: Originals, keeps_graph: bool = True
    ) -> tuple[Observer, Run, Sequence[Value]]:
        """On Values, as it runs without `jit`."""
        observer, run = Observer(keeps_graph), self.program.run(copy, True, True)
        return observer, run, observer.run(run.start)

    def agrees_on_values(self, record: Record, flat: Graph, copy: Originals) -> bool:
        needs_graph = record.trace.has_tracers or record.has_derivative or bool(record.changes)
        observer, run, outputs = self.run_plainly(copy, needs_graph or not self._is_disposable())
        if record.shape != self.program.shape:
            return False
        trace, expected = record.trace, [y._data for y in outputs]
        if trace.outputs is not None and not trace.has_tracers:
            return close(expected, trace.outputs)
        first, last = len(run.entries) + run.values, len(run.entries) + len(trace.numbers)
        if trace.has_tracers:  # two branches can meet in value, as x × 2 and x × 3 do at 0
            expected += observer.slopes(
                outputs, [*run.entries, *run.known[: run.values], *trace.captured]
            )

        def found(trace: Trace) -> list[float]:
            again, sources, results = replayed(
                trace, flat._replace(guards=()), self.program.blocks_in
            )
            values = [*sources[:first], *sources[last - len(trace.captured) : last]]
            slopes = again.slopes(results, values) if trace.has_tracers else []
            return [*(y._data for y in results), *slopes]

        return self._rounds_to(expected, found, trace, run.values)

    def agrees_as_traced(self, record: Record, copy: Originals) -> bool:
        """For what is too large to run on Values. Its arrays and loops are traced here too."""
        is_plain = self.reach.is_pure and not doubt_of(self.reach) and not record.changes
        if record.needs_copy and is_plain:  # the real run would show nothing, and at great cost
            return True
        recorder = self._recorded(copy, record)
        trace, other = record.trace, recorder.finish(self.program.line)
        if recorder.arrays.lost_gradient and record.has_derivative:
            return True
        if record.shape != self.program.shape and not recorder.arrays.lost_gradient:
            return False
        both, ends = Builder([]), []
        for graph, numbers in ((x.graph, x.numbers) for x in (trace, other)):
            new = dict(zip(graph.sources, map(both.const, numbers), strict=True))
            ends.append(both.copy(Builder(list(graph.nodes)), graph.outputs, new))
        found = partial(self.outputs, like=record)
        values = len(recorder.known)
        return ends[0] == ends[1] or self._rounds_to(found(other), found, trace, values)

    def outputs(self, trace: Trace, like: Record) -> list[float]:
        graph = trace.graph._replace(guards=())
        found = self.backend.evaluate(graph, trace.numbers, trace.inputs, like.has_branches)
        return found.tolist()  # type: ignore[no-any-return]

    def _rounds_to(
        self, expected: list[float], find: Callable[[Trace], list[float]], trace: Trace, values: int
    ) -> bool:
        """The graph adds in another order than NumPy, and the function may amplify that.

        So a difference counts only beside what a nudge to the last bits of the Values makes.
        """
        found = find(trace)
        if close(expected, found) or len(expected) != len(found):
            return len(expected) == len(found)
        blocks, numbers = self.program.blocks_in, np.array(trace.numbers)
        places = np.arange(len(numbers))
        varies = (places < values) | (places[::-1] < len(trace.captured))
        nudged = trace._replace(
            numbers=np.where(varies, _nudged(numbers), numbers).tolist(),
            inputs=[*map(_nudged, trace.inputs[:blocks]), *trace.inputs[blocks:]],
        )
        with np.errstate(all="ignore"):
            noise = np.nan_to_num(np.abs(np.subtract(find(nudged), found)), posinf=0.0)
        return close(expected, found, 10 * noise.max(initial=0.0))


def _nudged(x: Array) -> Array:
    return x * (1 + 1e-14 * np.cos(np.arange(x.size)).reshape(x.shape))


def replayed(trace: Trace, flat: Graph, blocks: int) -> tuple[Observer, list[Value], list[Value]]:
    """The flat graph on Values: its sources, and its outputs and guards.

    The entries of the first inputs, the `blocks`, come before the trace's own sources.
    """
    parts = [span(x).tolist() for x in trace.inputs]
    parts.insert(blocks, trace.numbers)
    sources = [Value(x) for part in parts for x in part]
    found: dict[int, Any] = dict(zip(flat.sources, sources, strict=True))

    def run() -> list[Value]:
        for k, node in enumerate(flat.nodes):
            if node[0] == "const":
                found[k] = number_of(node)
            elif node[0] == "take":
                index, table = found[node[1]], flat.nodes[node[2]][1:]
                index = index._data if isinstance(index, Value) else index
                found[k] = found[table[int(index)]] if -len(table) <= index < len(table) else 0.0
            elif node is not SOURCE and node is not DEAD and node[0] != "table":
                found[k] = apply(OPS[node[0]], *map(found.__getitem__, node[1:]))
        return [as_value(found[k]) for k in ends]

    ends = [*flat.outputs, *(k for k, _ in flat.guards)]
    observer = Observer()
    return observer, sources, list(observer.run(run))


def close(a: Sequence[float], b: Sequence[float], slack: float = 0.0) -> bool:
    if a == b or len(a) != len(b):
        return a == b
    scale = max((abs(x) for x in a if math.isfinite(x)), default=0.0)
    with np.errstate(all="ignore"):
        return bool(np.isclose(a, b, 1e-10, 1e-14 * scale + slack, equal_nan=True).all())
