"""Where edits are tried: the program with its answers, the truth, and a budget of time."""

from __future__ import annotations

import ast
import contextlib
import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...data.ndarrays import Array
from . import nests
from .failures import ProgramError
from .matching import AnswerReader
from .program import Point
from .sites import Site
from .source import Source
from .truth import Truth
from .verdict import Verdict, judge

_RATE = re.compile(r"(?i)(lr|eta|alpha|step(_?size)?|.*rate)$")
_LITERAL_RATE = re.compile(r"[-+]= *(0?\.\d+|\de-\d+) *\*")  # as in W -= 0.1 * dW
_cpu_time = getattr(time, "thread_time", time.monotonic)  # Pyodide has no threads


class Clock:
    """Counts this thread's CPU time, so that a busy machine finds the same fixes, only later."""

    def __init__(self, seconds: float) -> None:
        self._cpu, self._wall = _cpu_time() + seconds, time.monotonic() + 5 * seconds

    @property
    def left(self) -> float:
        return min(self._cpu - _cpu_time(), self._wall - time.monotonic())


class Harness:
    def __init__(self, reader: AnswerReader, truths: list[Truth]) -> None:
        self.reader, self.program, self.truths = reader, reader.program, truths
        self.source, self.original = self.program.source, self.program.source.original
        self.rates = self._likely_rates()
        self.other_data: Point | None = None

    def _likely_rates(self) -> list[float]:
        program = self.program
        program.start.restore()
        named = [(nests.last_name(path), node) for path, node in nests.walk(program.params)]
        named += [("rate", arg) for arg in program.args]
        for function in program.deep_copy.functions:
            code, defaults = function.__code__, function.__defaults__ or ()
            named += zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False)
            named += [(name, function.__globals__.get(name)) for name in code.co_names]
        source = "\n".join(line for each in self.original.values() for line in each.lines)
        named += [("rate", float(text)) for text in _LITERAL_RATE.findall(source)]
        return [v for name, v in named if isinstance(v, float) and v > 0 and _RATE.match(name)]

    def ration(self) -> None:
        """Gives `while` loops few more turns than they need, so an endless one costs little."""

        def allow(turns: int) -> None:
            for unit in self.original:
                unit.fuel = turns
            self.source.reload()

        if not any(isinstance(n, ast.While) for each in self.original.values() for n in each.nodes):
            return
        for turns in (30, 300, 3000, 30_000):
            allow(turns)
            with contextlib.suppress(ProgramError):  # the fuel ran out
                for truth in self.truths:
                    self.program.loss(truth.point)
                    self.reader(truth.point)
                break
        allow(4 * turns)

    def measure(self) -> list[Truth]:
        """The truth for the loss that is loaded, at the same points."""
        weights = list(self.reader.places)
        truths = [Truth(self.program, old.point, weights, old.seed) for old in self.truths]
        for truth in truths:
            for weight in weights:
                truth[weight]
        return truths

    def judge(self, truths: Sequence[Truth]) -> Verdict:
        return judge(self.reader, truths, self.rates)


def hear(
    source: Source, sites: Sequence[Site], run: Callable[[Point], Any], point: Point
) -> dict[Site, list[Array]]:
    """The numbers that each of these sites gives in a run, in the order of their first turns."""
    heard: dict[Site, list[Array]] = {}

    def record(number: int, value: Any) -> Any:
        if (array := float_array(value)) is not None:
            heard.setdefault(sites[number], []).append(array.copy())
        return value

    with source.watching(source.original, sites):
        source.listen(record)
        run(point)
    return heard


def scope_of_caller() -> dict[str, Any]:
    """For a listener: the local variables at the site, also from within a comprehension."""
    frame: Any = sys._getframe(3)
    scope = dict(frame.f_locals)
    while frame.f_code.co_name.endswith(("comp>", "genexpr>")):
        frame = frame.f_back
        scope = {**frame.f_locals, **scope}
    return {
        name: value for name, value in scope.items() if name.isidentifier() and "__" not in name
    }


def float_array(value: Any) -> Array | None:
    """The value as an array, if it is a float, or an array or a list of them."""
    if isinstance(value, np.ndarray | list | float | np.floating) and nests.holds_floats(value):
        return nests.numbers(value)
    return None
