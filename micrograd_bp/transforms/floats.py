"""Holds a function that was written for floats to what it gives on floats.

A Value can pass for a float in arithmetic and comparisons. It cannot in a test of its type, in a
set, or to pandas when it is NaN, and an `except` may hide that it was refused. Where any of that
may have happened, the function is run on floats too, on a copy of all that it can reach.
"""

from __future__ import annotations

import copy as copying
import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from enum import IntEnum
from functools import partial
from math import isfinite
from types import FrameType, FunctionType, MethodType
from typing import Any

import numpy as np

from .._support.tables import Array
from .._support.user_lines import Line, defined_at, describe, is_library
from ..captured import code, nodes
from ..captured.copying import Copy, harmlessly
from ..captured.nodes import ABSENT, WHOLE, Place
from ..captured.reach import Reach, builtin_sources
from ..captured.unknown import Unknown
from .blocks import flat, numbers_of

# From a copy of the function's world, x's blocks, and whether they go in as Values: all results.
Run = Callable[[Copy, list[Array], bool], Array]

_TESTS_OF_TYPE = {"type", "isinstance", "__class__", "isscalar", "hasattr", "getattr", "dtype"}
_BY_HASH = {"set", "frozenset", "hash", "Counter", "get"}
_NUDGE = 1e-7
_MOST_KEPT = 256

_CAUGHT = (
    "this `except` hides that a Value was refused ({error}). With it, the function gives {values}, "
    "but on floats it gives {floats}"
)
_DIFFERS = "the function gives {floats} on floats, but {values} on the Values that stand for them. "
_MISSING = (
    "pandas, and NumPy on a plain object array, do not know a Value that is NaN for a missing "
    "one. Drop or fill the missing entries before they meet x, or take the numbers out with "
    "bp.array(series) and use np.nansum and its kin"
)
_TYPE = (
    "A Value is no float to isinstance, type or np.isscalar. Leave that test out, let it accept "
    "bp.Value too, or ask np.ndim(x) == 0"
)
_OTHER = (
    "A set or a dict finds a Value by its identity, and a Value gives inf or NaN where a float "
    "raises. Compare with == or <, as in `x in (0, 1)`"
)


class Doubt(IntEnum):
    NONE = 0
    ONCE = 1  # it tests types, which stay the same from call to call
    ALWAYS = 2


_doubts: dict[Any, Doubt] = {}


def doubt_of(reach: Reach) -> Doubt:
    """From what the code names. That only decides whether to look, and never what is found."""
    keyed = (x.reading.entries for x in reach.of(nodes.Instance) if x.base in (dict, set))
    if (
        reach.opcodes & {"CATCH", "BUILD_SET"}
        or reach.names & {"suppress", *_BY_HASH}
        or reach.of(nodes.Foreign)
        or reach.packages - {"micrograd_bp", "numpy", "scipy", *sys.stdlib_module_names}
        or any(isinstance(next(iter(keys), None), (int, float)) for keys in keyed)
    ):
        return Doubt.ALWAYS
    return Doubt(bool(reach.names & _TESTS_OF_TYPE or "MATCH_CLASS" in reach.opcodes))


def check(
    roots: list[Any], run: Run, blocks: list[Any], found: list[Any] | None, nan: bool
) -> None:
    """Raises TypeError unless the Values' results are the floats'. `roots[0]` is the function.

    `found` has those results, if they are at hand. `nan` says that a NaN was compared.
    """
    key, reach = _key(roots), None
    if (doubt := _doubts.get(key)) is None:
        doubt = doubt_of(reach := Reach(*roots))
    if doubt or nan or not all(isfinite(y._data) for x in found or () for y in x.flat):
        comparison = _Comparison(reach or Reach(*roots), run)
        numbers = list(map(numbers_of, blocks)), None if found is None else flat(found)
        Context().run(comparison.make, *numbers, bool(reach))  # outside any trace or derivative
    if len(_doubts) > _MOST_KEPT:
        _doubts.clear()
    _doubts[key] = Doubt.NONE if doubt is Doubt.ONCE else doubt


def _key(roots: list[Any]) -> tuple[Any, ...]:
    """The user's functions that lie nearest, and the types of what those hold.

    It is the same for a lambda that is made anew at each step, and never looks into their data.
    """
    found, seen = list(roots), set[int]()
    for item in found:
        kind = type(item)
        if not callable(item) or id(item) in seen:
            continue
        seen.add(id(item))
        if kind is partial:
            found += item.func, *item.args
        elif kind is MethodType:
            found += item.__func__, item.__self__
        elif kind is not FunctionType:
            found.append(getattr(item, "__dict__", {}).get("__wrapped__"))
        else:
            found += gc.get_referents(*item.__closure__ or ())
            if not is_library(item.__globals__.get("__name__")):
                found += map(item.__globals__.get, code.mentions(item.__code__).variables)
    return tuple(x.__code__ if type(x) is FunctionType else type(x) for x in found)


class _Comparison:
    def __init__(self, reach: Reach, run: Run) -> None:
        self.reach, self.run = reach, run
        # Nothing outside the copy may notice these runs.
        hidden = [*reach.of(nodes.Opaque), *reach.of(nodes.Output)]
        hidden += (m for m in reach.of(nodes.Module) if not (m.is_users or m.is_trusted))
        places = [*(Place(x, WHOLE) for x in hidden), *builtin_sources(reach)]
        places += (
            Place(x, x.name)
            for x in reach.of(nodes.Variable)
            if x.name == "print" and x.reading.fields["print"] is ABSENT
        )
        self.substitutes: dict[Any, Any] = {
            place.address: lambda _: Unknown(Unknown, strict=True) for place in places
        }
        for node in reach.of(nodes.Foreign):
            self.substitutes[node.address, WHOLE] = lambda make: copying.deepcopy(make())

    def make(self, blocks: list[Array], found: Array | None, is_first: bool) -> None:
        if any(node.shared and not node.source for node in self.reach.of(nodes.Opaque)):
            return
        expected = self._results(blocks, False)
        if expected is None:  # it was written for Values
            return
        if found is None or not _agree(expected, found, 0.0):
            self._compare(blocks, expected)
        # Two ways can meet in value, as 2 x and 3 x do at 0.
        if is_first and doubt_of(self.reach):
            beside = _moved(blocks, 1e-3)
            self._compare(beside, self._results(beside, False))

    def _compare(self, blocks: list[Array], expected: Array | None) -> None:
        """Both runs start from equal copies, so they see the same state and the same draws."""
        actual = None if expected is None else self._results(blocks, True)
        if expected is None or actual is None or _agree(expected, actual, 0.0):
            return
        # Rounding differs, and the function may amplify it.
        near, far = (self._results(_moved(blocks, k * _NUDGE), False) for k in (1, 2))
        spread: Any = 0.0
        if near is not None and far is not None and near.shape == far.shape == expected.shape:
            with np.errstate(all="ignore"):
                spread = np.nan_to_num(100 * np.abs(near - far), posinf=0.0)
        if not _agree(expected, actual, spread):
            raise TypeError(self._cause(blocks, expected, actual))

    def _results(self, blocks: list[Array], as_values: bool) -> Array | None:
        with suppress(Exception), np.errstate(all="ignore"):
            copies = [x.copy() for x in blocks]
            return harmlessly(
                self.reach, lambda w: self.run(w, copies, as_values), self.substitutes
            )
        return None

    def _cause(self, blocks: list[Array], expected: Array, actual: Array) -> str:
        words = {"floats": f"{expected.size} numbers", "values": str(actual.size)}
        if expected.shape == actual.shape:
            k = np.isclose(expected, actual, 1e-6, 0, equal_nan=True).argmin()
            words = {"floats": f"{expected[k]:.6g}", "values": f"{actual[k]:.6g}"}
        on_floats, on_values = (self._caught(blocks, as_values) for as_values in (False, True))
        for line, error in on_values.items():
            if line not in on_floats or error.startswith("TypeError"):
                return describe(line, _CAUGHT.format(error=error, **words))
        reach = self.reach
        if np.isnan(expected).any() or np.isnan(actual).any() or "pandas" in reach.packages:
            cause = _MISSING
        else:
            cause = (
                _TYPE if reach.names & _TESTS_OF_TYPE or "MATCH_CLASS" in reach.opcodes else _OTHER
            )
        return describe(defined_at(reach.first), _DIFFERS.format(**words) + cause)

    def _caught(self, blocks: list[Array], as_values: bool) -> dict[Line, str]:
        """The exceptions that reach the user's code in one run."""
        caught: dict[Line, str] = {}

        def note(frame: FrameType, event: str, raised: Any) -> Any:
            if event == "exception" and not issubclass(raised[0], (StopIteration, GeneratorExit)):
                line = frame.f_code.co_filename, frame.f_lineno
                caught.setdefault(line, f"{raised[0].__name__}: {raised[1]}")
            return None if is_library(frame.f_globals.get("__name__")) else note

        debugger = sys.gettrace()
        try:
            sys.settrace(note)
            self._results(blocks, as_values)
        finally:
            sys.settrace(debugger)
        return caught


def _moved(blocks: list[Array], step: float) -> list[Array]:
    """Each entry moves by its own amount, so that differences move too."""
    return [
        x + step * (np.abs(x) + (x == 0)) * (1 + np.arange(x.size).reshape(x.shape) * 0.618 % 1)
        for x in blocks
    ]


def _agree(a: Array, b: Array, slack: Any) -> bool:
    """To float32's rounding, in which NumPy computes if the data is such."""
    if a.shape != b.shape:
        return False
    scale = np.abs(a[np.isfinite(a)]).max(initial=0.0)
    with np.errstate(all="ignore"):
        return bool(np.isclose(a, b, 1e-6, 1e-12 * (1 + scale) + slack, equal_nan=True).all())
