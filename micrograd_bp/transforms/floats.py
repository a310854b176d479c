"""Holds a function that was written for floats to what it gives on floats.

A Value can pass for a float in arithmetic and comparisons. It cannot in a test of its type, in a
set, or to pandas when it is NaN, and an `except` may hide that it was refused. Where any of that
may have happened, the function is run on floats too, on a copy of all that it can reach.
"""

from __future__ import annotations

import copy as copying
import gc
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from enum import IntEnum
from functools import partial
from math import isfinite
from types import FrameType, FunctionType, MethodType
from typing import Any

import numpy as np

from .._support.hooks import Leaves
from ..captured import code, nodes
from ..captured.copying import Copy, harmlessly
from ..captured.reach import Reach, builtin_sources
from ..captured.readings import ABSENT, WHOLE, Place
from ..captured.unknown import Unknown
from ..data.ndarrays import Array
from ..user_lines import Line, defined_at, describe, is_library
from .blocks import flat, numbers_of

# From a copy of what the function reaches, and x's blocks: its "floats", "values" or "slopes",
# or the values that compiled code has "at hand".
Run = Callable[[Any, list[Array], str], Array]

_TESTS_OF_TYPE = {"type", "isinstance", "__class__", "isscalar", "hasattr", "getattr", "dtype"}
_MATRICES = {"matrix", "asmatrix", "bmat"}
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
_BOOL = (
    "A comparison of Values gives Python's bool, and one of an array's entries NumPy's, whose ~ "
    "and + differ. Write `not c`, `c or d` or int(c), or compare the whole array"
)
_LABELS = (
    "x is a pandas object, which the function gets as a plain array, and on that it gives another "
    "result. Pass x.to_numpy() in the order that the function needs, or x.to_dict()"
)
_MATRIX = "np.matrix has a * of its own. Use plain arrays, as from np.asarray, with @"
_CACHE = (
    "the function reuses what it kept from an earlier call at the same x, and no gradient passes "
    "through that. Leave that cache out: bp.value_and_grad shares the work as it is"
)
BY_IDENTITY = (
    "A set or a dict finds a Value by its identity. Compare with ==, as in `x in (0, 1)`, or look "
    "up with bp.take"
)
_ITERATOR = "An iterator gives each run another item. Take the item outside, and pass it"
_OTHER = "A Value gives inf or NaN where a float raises, or becomes complex. Test the operand first"


class Doubt(IntEnum):
    NONE = 0
    ONCE = 1  # it tests types, which stay the same from call to call
    ALWAYS = 2


_doubts: dict[Any, Doubt] = {}


def doubt_of(reach: Reach) -> Doubt:
    """From what the code names. That only decides whether to look, and never what is found."""
    if _catches(reach) or may_hash(reach) or uses_other_packages(reach):
        return Doubt.ALWAYS
    return Doubt(bool(reach.names & _MATRICES) or _tests_types(reach))


def _catches(reach: Reach) -> bool:
    return "CATCH" in reach.opcodes or "suppress" in reach.names


def uses_other_packages(reach: Reach) -> bool:
    """Their C code may test for a float, and do without a word what suits any other object."""
    known = {"micrograd_bp", "numpy", "scipy", *sys.stdlib_module_names}
    return bool(reach.of(nodes.Foreign) or reach.packages - known)


def may_hash(reach: Reach) -> bool:
    """Whether the function could look for a number in a set or a dict."""
    keyed = (x.reading.entries for x in reach.of(nodes.Instance) if x.base in (dict, set))
    by_number = any(isinstance(next(iter(keys), None), (int, float)) for keys in keyed)
    return by_number or "BUILD_SET" in reach.opcodes or bool(reach.names & _BY_HASH)


def _tests_types(reach: Reach) -> bool:
    return bool(reach.names & _TESTS_OF_TYPE or "MATCH_CLASS" in reach.opcodes)


def check(
    roots: list[Any],
    run: Run,
    blocks: list[Any],
    found: list[Any] | None,
    notes: Leaves,
    given: Reach | None = None,
) -> Doubt:
    """Raises TypeError unless the Values' results are the floats'. `roots[0]` is the function.

    `found` has those results, if they are at hand, and `notes` what their run has met.
    """
    key, reach = (key_of(roots), bool(given)), None
    if (doubt := _doubts.get(key)) is None:
        doubt = doubt_of(reach := given or Reach(*roots))
    keeps_a_bool = any(at in code.kept_comparisons(body) for body, at in notes.comparisons)
    is_finite = all(isfinite(getattr(y, "_data", y)) for x in found or () for y in x.flat)
    if doubt or keeps_a_bool or notes.met_nan or notes.met_tie or not is_finite:
        comparison = _Comparison(reach or given or Reach(*roots), run, keeps_a_bool)
        numbers = list(map(numbers_of, blocks)), None if found is None else flat(found)
        Context().run(comparison.make, *numbers, bool(reach))  # outside any trace or derivative
        if notes.met_tie:
            Context().run(comparison.refuse_a_cache, numbers[0])
    if len(_doubts) > _MOST_KEPT:
        _doubts.clear()
    _doubts[key] = Doubt.NONE if doubt is Doubt.ONCE else doubt
    return doubt


def check_results(reach: Reach, run: Run, blocks: list[Any], expected: Array, found: Array) -> None:
    """Raises TypeError unless those of a run on floats and of one on Values agree."""
    if not _agree(expected, found, 0.0):
        judge = _Comparison(reach, run, False).judge
        Context().run(judge, list(map(numbers_of, blocks)), expected, found)


def check_each(roots: list[Any], run: Run, points: Iterable[list[Array]]) -> None:
    """The same at many points, whatever the doubt."""
    comparison = _Comparison(Reach(*roots), run, False)
    for blocks in points:
        Context().run(comparison.make, blocks, None, False)


def check_labels(roots: list[Any], run: Run, blocks: list[Any], given: list[Any]) -> None:
    """Raises TypeError if the function needs x to be pandas, as `given`, and not bare `blocks`."""

    def with_labels(copy: Copy, blocks: list[Array], way: str) -> Array:
        pairs = zip(given, blocks, strict=False)
        labelled = [type(x)(y, *x.axes) if hasattr(x, "iloc") else y for x, y in pairs]
        return run(copy, labelled if way == "pandas" else blocks, "floats")

    comparison = _Comparison(Reach(*roots), with_labels, False)
    numbers = list(map(numbers_of, blocks))
    for at in (numbers, moved(numbers, 1e-3)):
        expected, actual = (Context().run(comparison.results, at, x) for x in ("pandas", "floats"))
        if expected is not None and (actual is None or not _agree(expected, actual, 0.0)):
            raise TypeError(describe(defined_at(roots[0]), _LABELS))


def key_of(roots: list[Any]) -> tuple[Any, ...]:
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
    # A copy with substitutes has built-ins of its own, and what holds for it may not for the real.
    return tuple(
        (x.__code__, getattr(x, "__builtins__", {}).get("float") is float)
        if type(x) is FunctionType
        else type(x)
        for x in found
    )


class _Comparison:
    def __init__(self, reach: Reach, run: Run, keeps_a_bool: bool) -> None:
        self.reach, self.run, self.keeps_a_bool = reach, run, keeps_a_bool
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
        expected = self.results(blocks, "floats")
        if expected is None:  # it was written for Values
            return
        if found is None or not _agree(expected, found, 0.0):
            self._compare(blocks, expected)
        # Two ways can meet in value, as 2 x and 3 x do at 0.
        if is_first and doubt_of(self.reach):
            beside = moved(blocks, 1e-3)
            self._compare(beside, self.results(beside, "floats"))

    def refuse_a_cache(self, blocks: list[Array]) -> None:
        """What a function has kept from an equal x does not depend on this one."""
        beside = moved(blocks, 1e-3)

        def after_another_point(copy: Copy) -> Array | None:
            self.run(copy, beside, "floats" if is_for_floats else "values")
            if not copy.changes():
                return None
            with suppress(TypeError):
                return self.run(copy, blocks, "slopes")
            return np.zeros(0)  # what it skips at this x refuses Values

        is_for_floats = self.results(beside, "floats") is not None
        fresh = None
        with suppress(Exception), np.errstate(all="ignore"):
            fresh = harmlessly(self.reach, after_another_point, self.substitutes)
        usual = None if fresh is None else self.results(blocks, "slopes")
        if fresh is not None and usual is not None and not fresh.size:
            raise TypeError(describe(defined_at(self.reach.first), _CACHE))
        if fresh is not None and usual is not None and usual.shape == fresh.shape:
            (values, slopes), (fresh_values, fresh_slopes) = np.split(usual, 2), np.split(fresh, 2)
            if _agree(values, fresh_values, 0.0) and not _agree(slopes, fresh_slopes, 0.0):
                raise TypeError(describe(defined_at(self.reach.first), _CACHE))

    def _compare(self, blocks: list[Array], expected: Array | None) -> None:
        """Both runs start from equal copies, so they see the same state and the same draws."""
        if expected is None:
            return
        if (found := self.results(blocks, "at hand")) is not None and _agree(expected, found, 0.0):
            return
        actual = self.results(blocks, "values")
        actual = found if actual is None else actual
        if actual is not None and not _agree(expected, actual, 0.0):
            self.judge(blocks, expected, actual)

    def judge(self, blocks: list[Array], expected: Array, actual: Array) -> None:
        """Rounding differs, and the function may amplify it."""
        near, far = (self.results(moved(blocks, k * _NUDGE), "floats") for k in (1, 2))
        spread: Any = 0.0
        if near is not None and far is not None and near.shape == far.shape == expected.shape:
            with np.errstate(all="ignore"):
                spread = np.nan_to_num(100 * np.abs(near - far), posinf=0.0)
        if not _agree(expected, actual, spread):
            raise TypeError(self._cause(blocks, expected, actual))

    def results(self, blocks: list[Array], way: str) -> Array | None:
        with suppress(Exception), np.errstate(all="ignore"):
            copies = [x.copy() for x in blocks]
            return harmlessly(self.reach, lambda w: self.run(w, copies, way), self.substitutes)
        return None

    def _cause(self, blocks: list[Array], expected: Array, actual: Array) -> str:
        words = {"floats": f"{expected.size} numbers", "values": str(actual.size)}
        if expected.shape == actual.shape:
            k = np.isclose(expected, actual, 1e-6, 0, equal_nan=True).argmin()
            words = {"floats": f"{expected[k]:.6g}", "values": f"{actual[k]:.6g}"}
        on_floats, on_values = (self._caught(blocks, way) for way in ("floats", "values"))
        for line, error in on_values.items() if _catches(self.reach) else ():
            if line not in on_floats or error.startswith("TypeError"):
                return describe(line, _CAUGHT.format(error=error, **words))
        reach = self.reach
        matrices = any(isinstance(x.target, np.matrix) for x in reach.of(nodes.Foreign))
        causes = {
            _MATRIX: matrices or reach.names & _MATRICES,
            _MISSING: np.isnan([*expected, *actual]).any() or "pandas" in reach.packages,
            _OTHER: not np.isfinite(actual).all(),
            _BOOL: self.keeps_a_bool,
            BY_IDENTITY: may_hash(reach),
            _TYPE: _tests_types(reach),
            _ITERATOR: any(not node.source for node in reach.of(nodes.Opaque)),
        }
        cause = " Or: ".join(f"{text}." for text, fits in causes.items() if fits) or _OTHER
        return describe(defined_at(reach.first), _DIFFERS.format(**words) + cause)

    def _caught(self, blocks: list[Array], way: str) -> dict[Line, str]:
        """The exceptions that reach the user's code in one run."""
        caught: dict[Line, str] = {}

        def note(frame: FrameType, event: str, raised: Any) -> Any:
            if event == "exception" and not issubclass(raised[0], (StopIteration, GeneratorExit)):
                line = frame.f_code.co_filename, frame.f_lineno
                caught.setdefault(line, f"{raised[0].__name__}: {raised[1]}")
            return note if self.reach.is_users(frame.f_globals) else None

        debugger = sys.gettrace()
        try:
            sys.settrace(note)
            self.results(blocks, way)
        finally:
            sys.settrace(debugger)
        return caught


def moved(blocks: list[Array], step: float) -> list[Array]:
    """Each entry moves by its own amount, so that differences move too."""
    sizes = (np.where(np.isfinite(x) & (x != 0), np.abs(x), 1.0) for x in blocks)
    return [
        x + step * size * (1 + np.arange(x.size).reshape(x.shape) * 0.618 % 1)
        for x, size in zip(blocks, sizes, strict=True)
    ]


def _agree(a: Array, b: Array, slack: Any) -> bool:
    """To float32's rounding, in which NumPy computes if the data is such."""
    if a.shape != b.shape:
        return False
    scale = np.abs(a[np.isfinite(a)]).max(initial=0.0)
    with np.errstate(all="ignore"):
        return bool(np.isclose(a, b, 1e-6, 1e-12 * (1 + scale) + slack, equal_nan=True).all())
