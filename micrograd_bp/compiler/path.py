"""One way through a jitted function: a trace of one call, compiled, and run for later ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .. import hooks
from ..data import Array
from ..engine import Value, make_node
from ..errors import TraceError
from ..ops import Call, Op
from .blame import Line, defined_at, describe, first_line_where, raised_at
from .machine import Machine
from .passes import optimize
from .reach import Before
from .schedule import build
from .standins import Number, pinned
from .structures import Form, Parts, rebuild
from .tape import Tape
from .trace import Trace, no_collection, record

_RANDOM = (
    "a random draw, or a reading of the clock, would be frozen into the compiled code. "
    "Draw outside the function, and pass the numbers as arguments"
)
_CHANGED = "compiled code cannot repeat changing an argument. Change a copy, and return that"


class Path:
    """Its sources are the call's Values, then its numbers, then the captured Values.

    With `wrt`, only that many of the first have a gradient.
    """

    @no_collection()
    def __init__(self, fn: Any, form: Form, parts: Parts, wrt: int | None) -> None:
        self.arguments = len(parts.values) + len(parts.numbers)
        trace = self._first_trace(fn, form, parts)
        self.captured, self.guard_lines = trace.captured, trace.guard_lines
        self.identity = hash((trace.graph, *trace.captured))
        self._graph = optimize(trace.graph)
        sources = range(len(trace.graph.sources))
        numbers = range(len(parts.values), self.arguments)
        self._active = {k for k in sources if k not in numbers} if wrt is None else range(wrt)
        # A result that is an argument or a captured Value must come back as that very object.
        position = {node: k for k, node in enumerate(trace.graph.sources)}
        self._passed_on = [position.get(node) for node in trace.graph.outputs]
        self.tape = build(self._graph, self._active)
        self._idle: tuple[list[Machine], list[Machine]] = ([], [])

    def _first_trace(self, fn: Any, form: Form, parts: Parts) -> Trace:
        # An exception may be due only to the stand-ins, as when a library wants real numbers.
        for pin in (False, True) if parts.numbers else (True,):
            try:
                return self._trace(fn, form, parts, pin)
            except TraceError:
                raise
            except Exception as error:
                failure = error
        numbers = iter(parts.numbers)
        args, kwargs = rebuild(form, list(parts.values), lambda kind: kind(next(numbers)))
        fn(*args, **kwargs)  # if the fault is the function's own, it is raised from here
        problem = (
            f"this raises {failure!r} only in a trace, where arguments and comparisons are "
            "stand-ins. Wrap a comparison in bool(), or move this step out of the function"
        )
        raise TraceError(describe(raised_at(failure, defined_at(fn)), problem)) from failure

    def _trace(self, fn: Any, form: Form, parts: Parts, pin: bool) -> Trace:
        values = [_stand_in(value) for value in parts.values]
        leaves = [Value(number) for number in parts.numbers]
        before, line = Before(fn, *parts.objects), defined_at(fn)

        def arguments(traced: bool) -> Any:
            pairs = zip(leaves, parts.numbers, strict=True)

            def number(kind: Any) -> Any:
                leaf, given = next(pairs)
                stand_in = Number(leaf, kind(given))
                return stand_in if traced and not pin else pinned(stand_in)

            return rebuild(form, values, number)

        def run() -> list[Value]:
            args, kwargs = arguments(traced=True)
            changed = _watch(args, kwargs)
            result = fn(*args, **kwargs)
            self._changed = changed()
            if not pin and getattr(hooks.recorder(), "wants_real_numbers", False):
                raise TypeError("arithmetic in a narrow dtype")
            return self._outputs(result, parts, line)

        try:
            trace = record(run, [*values, *leaves], line)
            steady = not before.may_vary or record(run, [*values, *leaves], line)[:2] == trace[:2]
        except Exception:
            before.restore()
            raise
        rolled = before.rolled()
        if steady and not rolled and not self._changed:
            return trace
        before.restore()
        if rolled or (self._changed and not parts.objects):  # an object is the caller's own
            args, kwargs = arguments(traced=False)
            happened = before.rolled if rolled else _watch(args, kwargs)
            line = first_line_where(happened, lambda: fn(*args, **kwargs), line)
            before.restore()
        raise TraceError(describe(line, _CHANGED if self._changed else _RANDOM))

    def _outputs(self, result: Any, given: Parts, line: Line) -> list[Value]:
        parts = Parts()
        self.form = parts.form(result)
        foreign = [x for x in parts.objects if not any(x is y for y in given.objects)]
        recorder = hooks.recorder()
        if foreign or (recorder and recorder.printed and _holds_text(self.form)):
            what = f"a {type(foreign[0]).__name__}" if foreign else "text made from a Value"
            raise TraceError(
                describe(
                    line,
                    f"compiled code cannot return {what}. Return Values and numbers, "
                    "alone or in lists, tuples, dicts, dataclasses or arrays",
                )
            )
        self.labels = [value.label for value in parts.values]
        return [*parts.values, *(x.node if type(x) is Number else Value(x) for x in parts.numbers)]

    def numbers(self, given: Any) -> Array:
        """Every source's number, from the arguments' numbers."""
        if not self.captured:
            return np.asarray(given, dtype=float)
        return np.concatenate((given, np.array([value._data for value in self.captured], float)))

    def run(self, numbers: Array, job: Callable[[Machine], Array]) -> Array | int:
        """Run forward, and then `job`. If a guard fails, its number comes back instead."""
        for careful in (False, True):
            idle = self._idle[careful]
            try:
                machine = idle.pop()
            except IndexError:  # the first call, or another thread is using it
                machine = Machine(self._careful_tape if careful else self.tape)
            if not machine.forward(numbers) and not careful:
                outcomes = machine.results[self.tape.outputs :] != 0
                failed = int(np.argmax(outcomes != self.tape.guards))
                idle.append(machine)
                return failed
            answer = job(machine)
            idle.append(machine)
            if not self.tape.needs_care or np.isfinite(answer).all():
                break
        return answer

    @cached_property
    def _careful_tape(self) -> Tape:
        return build(self._graph, self._active, careful=True)

    def result(self, name: str, values: Sequence[Value], numbers: Array, outputs: Array) -> Any:
        """What the function returns, as Values through which backward reaches the sources."""
        inputs = (*values, *self.captured)
        wanted = np.r_[0 : len(values), self.arguments : len(numbers)]
        seeds = np.zeros(len(outputs))

        def backward(machine: Machine) -> Array:
            machine.seeds[:] = seeds
            return machine.backward()[wanted]

        def push_call(_: Value) -> None:
            # The forward pass is run again, so that a result holds no machine's memory.
            grads: Any = self.run(numbers, backward)
            seeds[:] = 0
            for value, grad in zip(inputs, grads.tolist(), strict=True):
                value.grad += grad

        def output(k: int, number: float, label: str) -> Value:
            if (source := self._passed_on[k]) is not None:
                return (
                    values[source]
                    if source < len(values)
                    else self.captured[source - self.arguments]
                )

            def push_output(node: Value) -> None:
                seeds[k] = node.grad

            node = make_node(Op(f"[{k}]", push_output), (call,), (call._data, number))
            if label:
                node.label = label
            return node

        plain = outputs.tolist()
        call = make_node(Call(f"jit {name}", push_call), inputs, (*numbers[wanted].tolist(), 0.0))
        results = [output(k, plain[k], label) for k, label in enumerate(self.labels)]
        rest = iter(plain[len(results) :])
        return rebuild(self.form, results, lambda kind: kind(next(rest)))


def _stand_in(value: Value) -> Value:
    """A leaf like `value`, whose free attributes refuse to be read, as they would be frozen."""
    kind = type(value)

    def refuse(_: Value) -> None:
        if recorder := hooks.recorder():
            recorder.refuse("attribute")

    if extra := vars(value).keys() - {"label"}:
        kind = type(kind.__name__, (kind,), dict.fromkeys(extra, property(refuse)))
    copy = object.__new__(kind)
    Value.__init__(copy, value._data, label=value.label)
    return copy


def _watch(*structure: Any) -> Callable[[], bool]:
    """A function that tells whether `structure` has changed."""

    def look() -> Any:
        parts = Parts()
        form = parts.form(structure)
        return (
            form,
            list(parts.values),
            [id(x) if type(x) is Number else repr(x) for x in parts.numbers],
        )

    first = look()
    return lambda: bool(look() != first)


def _holds_text(form: Any) -> bool:
    if form[0] == "atom":
        return isinstance(form[1], (str, bytes))
    return form[0] in ("sequence", "dict", "objects", "record") and any(map(_holds_text, form[2:]))
