"""One call of a jitted function, as a program to trace: its arguments going in, and its result."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..._support import hooks
from ...captured.copying import Originals
from ...captured.reach import Reach
from ...engine import Value
from ...errors import TraceError
from ...functions import as_value, values_of
from ...transforms.substitutes.buffers import Origin, tagged
from ...user_lines import defined_at, describe, first_line_where, user_line
from ..ir.arrays import Shape, whole
from . import active
from .arguments import Form, Parts, rebuild, translated
from .arrays.dispatch import Arrays
from .arrays.tracer import VALUES
from .numbers import NumberTracer, specialised, unless_nan
from .recorder import CHANGED, Observer
from .runs import Run

Start = Callable[["Call", Any, Any, list[Any], Any, Any], tuple[list[Any], Any, Any]]


class Result(NamedTuple):
    """What the function returned, but for the numbers."""

    form: Form
    labels: list[str]  # of its Values
    scalars: int  # of its Values and numbers
    blocks: list[tuple[Shape, list[int]]]  # a derivative's, with the order in which each lies
    note: Any


class Held:
    """The Values that a function can reach without its Value arguments. It keeps none alive."""

    def __init__(self, values: Iterable[Value]) -> None:
        self._by_id = {id(value): weakref.ref(value) for value in values}

    def __contains__(self, value: Value) -> bool:
        return id(value) in self._by_id and self._by_id[id(value)]() is value

    def among(self, values: Collection[Value]) -> list[tuple[int, Value]]:
        if self._by_id.keys().isdisjoint(map(id, values)):  # the usual case, at C speed
            return []
        return [(k, value) for k, value in enumerate(values) if value in self]


class Call:
    """A `runs.Program`. `blocks` are arrays of numbers that the function gets as Values.

    `start(call, fn, trees, blocks, args, kwargs)` gives blocks, a note that is only compared, and
    any result. The `trees` are the nests of the blocks.
    """

    reads_in_place = True

    def __init__(
        self, fn: Any, start: Start, trees: Any, blocks: list[Any], form: Form, parts: Parts
    ) -> None:
        if any(isinstance(item, Iterator) for item in parts.objects):
            problem = "a trace would use up an argument that is an iterator. Pass a list"
            raise TraceError(describe(user_line(), problem))
        self.start, self.blocks, self.form, self.parts = start, blocks, form, parts
        self.trees, self.passed, self.line = trees, parts.objects, defined_at(fn)
        found: dict[int, Any] = {}  # the objects among the arguments, and the classes
        translated((form, trees), lambda x: found.setdefault(id(x), x))
        self.roots = [fn, *found.values(), *set(map(type, parts.values)) - {Value}]
        self.has_numbers = bool(parts.numbers or parts.arrays)
        self.blocks_in = sum(x.ndim > 0 and x.size > 0 for x in blocks)
        self.meets_floats = bool(blocks)
        self.shape: Any = None
        self._held: Held | None = None

    def held(self, reach: Reach) -> Held:
        """As of the first run, which may go on to store an argument."""
        self._held = self._held or Held(reach.values if self.parts.values else ())
        return self._held

    def run(self, copy: Originals, plain: bool, real_data: bool) -> Run:
        parts, form = self.parts, translated(self.form, copy)
        begin = partial(self.start, self, copy(self.roots[0]), translated(self.trees, copy))
        scalars = [Value(x.item()) for x in self.blocks if not x.ndim]
        values, leaves, copies = list(parts.values), [], []
        if not plain:
            # New ones each time, so that an argument kept from the last run shows as captured.
            # One that the function also holds stays itself, since `is` could compare the two.
            held = self.held(copy.reach)
            values = [v if v in held else _fresh_leaf(v) for v in values]
            copies = [value for value in values if value not in parts.values]
            leaves = list(map(Value, parts.numbers))
        entries: list[Value] = []
        sites = getattr(copy.reach.substitution, "for_values", None)
        passed = None if sites is None else Origin("an argument", sites)  # for its copies

        def start() -> list[Any]:
            arrays, cells = active.arrays(), iter(scalars)
            blocks: list[Any] = []
            for x in self.blocks:
                if not x.ndim or not x.size or not arrays:
                    blocks.append(values_of(x if x.ndim else next(cells)))
                    entries.extend(blocks[-1].flat if x.ndim else ())
                else:
                    blocks.append(tracer := arrays.argument(np.ascontiguousarray(x), VALUES))
                    arrays.unused.add(tracer.read().node)
            args, kwargs = self._arguments(form, values, leaves, arrays, real_data, passed)
            changed = _change_detector(args, kwargs)
            try:
                result = begin(blocks, args, kwargs)
                if changed() or any(v.grad is not _UNREAD for v in copies):
                    raise TraceError(describe(self._line_of_change(begin, form), CHANGED))
            finally:
                for value in copies:  # the function may have stored a graph that holds them
                    value.grad = 0
            return self._outputs(copy, arrays, *result)

        return Run([*scalars, *values, *leaves], start, len(scalars) + len(values), entries)

    def _arguments(
        self,
        form: Form,
        values: list[Value],
        leaves: list[Value],
        arrays: Arrays | None,
        real: bool,
        passed: Origin | None = None,
    ) -> Any:
        """Without `leaves`, the numbers are the real ones."""
        given, nodes, data = iter(self.parts.numbers), iter(leaves), iter(self.parts.arrays)

        def number(kind: Any) -> Any:
            if not leaves:
                return kind(next(given))
            tracer = NumberTracer(next(nodes), kind(next(given)))
            is_real = arrays and "numbers" in arrays.recorder.given_up
            return specialised(tracer) if is_real else unless_nan(tracer)

        def array(_: Form) -> Any:
            x = next(data)
            if arrays:
                tracer = arrays.argument(x, x.dtype)
                if not real:
                    return tracer
                arrays.specialise(tracer.read().node)
            return tagged(x.copy("K"), passed) if passed else x.copy("K")

        return rebuild(form, values, number, array)

    def _line_of_change(self, begin: Any, form: Form) -> Any:
        if self.blocks:
            return self.line
        values = list(map(_fresh_leaf, self.parts.values))
        args, kwargs = self._arguments(form, values, [], None, True)
        run = partial(Observer().run, lambda: begin([], args, kwargs))
        return first_line_where(_change_detector(args, kwargs), run, self.line)

    def _outputs(
        self, copy: Originals, arrays: Arrays | None, blocks: list[Any], note: Any, result: Any
    ) -> list[Any]:
        parts = Parts(of_results=True)
        form, note = translated((parts.form(result), note), copy.original)
        foreign = [x for x in parts.objects if not any(copy.original(x) is y for y in self.passed)]
        recorder = hooks.recorder()
        if foreign or (recorder and recorder.printed and _holds_text(form)):
            what = f"a {type(foreign[0]).__name__}" if foreign else "text made from a Value"
            if foreign and type(foreign[0]) is np.ndarray and foreign[0].dtype.kind in "iu":
                what = "an array with an int of 2⁵³ or more"
            raise TraceError(
                describe(
                    self.line,
                    f"compiled code cannot return {what}. Return Values and numbers, "
                    "alone or in lists, tuples, dicts, dataclasses or arrays",
                )
            )
        # A derivative's block stays as it lies, which spares a copy.
        if arrays:
            orders = [arrays.lift(x).layout.order() for x in blocks]
        else:
            orders = [order for _, order in self.shape.blocks] if self.shape else []
        if list(map(len, orders)) != [x.ndim for x in blocks]:
            orders = [list(range(x.ndim)) for x in blocks]
        shapes = [(x.shape, order) for x, order in zip(blocks, orders, strict=True)]
        labels = [value.label for value in parts.values]
        self.shape = Result(form, labels, len(parts.values) + len(parts.numbers), shapes, note)

        def ends(x: Any, order: Any = None) -> list[Any]:
            if not arrays or not x.size:
                cells = np.transpose(np.asarray(x), order or range(x.ndim))
                return list(map(as_value, cells.flat))
            entries = arrays.lift(x).read()
            if x.size == 1:
                return [arrays.value(entries.entry(arrays.graph))]
            return [whole(arrays.graph, entries, order, own=True)]

        # A number has no gradient, whatever it was computed from.
        return [
            *(y for x, order in zip(blocks, orders, strict=True) for y in ends(x, order)),
            *parts.values,
            *map(Value, parts.numbers),
            *(y for x in parts.arrays for y in ends(x)),
        ]


def _refuse_attribute(*_: object) -> NoReturn:
    if recorder := hooks.recorder():
        recorder.refuse("attribute")
    raise AttributeError("a trace's argument has no such attribute")


class _Unread:
    """An argument's `.grad` in a trace. It may be printed, and any other use raises."""

    __bool__ = __float__ = __eq__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse_attribute
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __neg__ = __abs__ = _refuse_attribute
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse_attribute

    def __repr__(self) -> str:
        return "?"


_UNREAD: Any = _Unread()


def _fresh_leaf(value: Value) -> Value:
    """A leaf like `value`, whose other attributes refuse to be read, as they would be frozen."""
    kind = type(value)
    if extra := vars(value).keys() - {"label"}:
        kind = type(kind.__name__, (kind,), dict.fromkeys(extra, property(_refuse_attribute)))
    copy = object.__new__(kind)
    Value.__init__(copy, value._data, label=value.label)
    copy.grad = _UNREAD
    if hooks.stands_for_float(value):
        copy._rule = hooks.ARGUMENT
    return copy


def _change_detector(*structure: Any) -> Callable[[], bool]:
    """A function that tells whether `structure` has changed."""

    def look() -> Any:
        parts = Parts()
        form = parts.form(structure)
        return (
            form,
            list(map(id, parts.values)),
            [id(x) if type(x) is NumberTracer else repr(x) for x in parts.numbers],
            [x.tobytes() if issubclass(type(x), np.ndarray) else id(x) for x in parts.arrays],
        )

    first = look()
    return lambda: bool(look() != first)


def _holds_text(form: Any) -> bool:
    if form[0] == "atom":
        return isinstance(form[1], (str, bytes))
    nested = form[0] in ("sequence", "dict", "objects", "values", "record")
    return nested and any(map(_holds_text, form[2:]))
