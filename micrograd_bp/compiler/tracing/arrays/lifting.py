"""Between tracers and real things: arrays coming into a trace, and entries going out of it."""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from math import prod
from typing import Any

import numpy as np

from ...._support import hooks
from ...._support.operators import operand
from ...._support.scalars import is_number
from ....arrays import ValueArray
from ....data.ndarrays import PLAIN_ARRAYS, Array, span
from ....engine import Value
from ....errors import WantsSubstitutes
from ....transforms.substitutes.buffers import Buffer
from ....transforms.substitutes.namespaces import is_within_an_original
from ...ir.arrays import Strided, dense, whole
from ..context import Context, Evaluate, NoRule
from ..numbers import LARGEST_INT, NumberTracer, number_of, specialised, unless_nan
from ..proxies import CapturedArray, ReadProxy, is_traced
from ..recorder import Recorder
from .storage import Storage, positions, through
from .tracer import VALUES, ArrayTracer

_ARRAYS = (*PLAIN_ARRAYS, ValueArray, Buffer, CapturedArray)
_MOST_ENTRIES = 2**31
BORROWED = "a write into a view of a captured array or of a loop's row"
Site = tuple[Any, int]  # code, and a line. The offset of a call shifts as Python specialises it


class Lifting(Context):
    """The `live` captured arrays are read where they lie, at each call. Others are constants."""

    is_lifting = True  # False while calls go entry by entry

    def __init__(
        self,
        recorder: Recorder,
        evaluate: Evaluate,
        checks_now: bool,
        live: Sequence[Any],
        owns: Callable[[Any], bool],
    ) -> None:
        super().__init__(recorder, evaluate, checks_now)
        self.owns = owns  # tells what the function held before it began
        self.is_over, self.errors = False, np.geterr()
        self.size = 0  # the steps that a plain run would take
        self.spills: set[Site] = set()  # where code has asked for the entries of Values
        self.expected_spills: Collection[Site] | None = None
        self.lost_gradient = False
        self.is_hasty = False  # whether it gives way to substitutes as soon as one would serve
        self.buffers: dict[int, tuple[weakref.ref[Any], object]] = {}  # with where each was made
        self.has_objects = False  # whether Values have gone where NumPy knows no NaN among them
        self.needs_copy = False  # whether it met a call that the real things would not pass on
        self._live, self._inputs = live, dict[Any, int]()
        self._tables: dict[bytes, tuple[Any, int, np.dtype[Any] | None]] = {}
        self.storages: weakref.WeakSet[Storage] = weakref.WeakSet()

    def live_arrays(self) -> list[int]:
        return sorted({k for storage in self.storages for k in storage.nodes()})

    def _tracer(self, storage: Storage, layout: Strided) -> ArrayTracer:
        return ArrayTracer(self.recorder.arrays, storage, layout)

    def borrowed(self, x: Strided, dtype: np.dtype[Any], why: str = BORROWED) -> ArrayTracer:
        """A tracer of what must not be written through it."""
        storage = Storage(self.graph, x._replace(shift=None), dtype, why)
        return self._tracer(storage, Strided(-1, x.shape, x.strides, 0, (), x.shift))

    def result(self, x: Strided, dtype: np.dtype[Any], order: Sequence[int] | None = None) -> Any:
        """A new array, which lies in that `order`: by default as `x` does."""
        size = prod(x.shape)
        if not size:
            return np.empty(x.shape, dtype).view(ValueArray if dtype == VALUES else np.ndarray)
        if size > _MOST_ENTRIES:
            self.recorder.refuse("entries")
        order = x.order() if order is None else order
        storage = Storage(self.graph, x, dtype, self.forks[-1] if self.forks else None)
        storage.base = x.permuted(order)
        storage.shape = storage.base.shape
        if dtype.kind in "biu":
            self.whole_numbers.add(storage.base.node)
        self.storages.add(storage)
        self.size += size
        return self._tracer(storage, dense(-1, x.shape, order))

    def scalar(self, k: int, dtype: np.dtype[Any]) -> Any:
        if dtype == VALUES:
            return self.value(k)
        if (number := self.graph.number(k)) is not None:
            return dtype.type(number)
        value = self.value(k)
        number = dtype.type(1 if self.recorder.is_blank(value) else value._data)
        return unless_nan(NumberTracer(value, number))

    def as_python(self, x: Any) -> Any:
        if type(x) is NumberTracer:
            return NumberTracer(x.node, np.asarray(x.number).item())
        return x if isinstance(x, Value) else x.item()

    def argument(self, array: Any, dtype: np.dtype[Any]) -> ArrayTracer:
        array = as_input(array)
        return self.borrowed(_laid_out(self.input(array), array), dtype, "argument")

    def lift(self, x: Any) -> ArrayTracer:
        """Any operand as a tracer, to be read."""
        kind = type(x)
        if issubclass(kind, ArrayTracer):
            if x.arrays is not self:
                self.recorder.refuse("unseen")
            return x  # type: ignore[no-any-return]
        if kind is NumberTracer or issubclass(kind, Value):
            dtype = np.dtype(type(x.number)) if kind is NumberTracer else VALUES
            return self.borrowed(Strided(self.node(operand(x))), dtype)
        if kind in (list, tuple) and is_traced(x):
            if any(isinstance(y, (hooks.TracedArray, list, tuple)) for y in x):
                return self.lift(np.stack([self.lift(y) for y in x]))
            x = np.fromiter(x, object, len(x))
        elif kind is ReadProxy:
            is_numeric = type(x._target) is np.ndarray and x.dtype != VALUES
            return self._numeric(x._target, x._read) if is_numeric else self.lift(x._read())
        if type(x) not in (*_ARRAYS, list, tuple, range) and not is_number(x):
            raise NoRule
        array = np.asarray(x)
        if array.dtype == VALUES:
            return self._objects(array, kind is ValueArray)
        return self._numeric(array)

    def _numeric(self, array: Any, read: Callable[[], object] = object) -> ArrayTracer:
        dtype = np.asarray(array).dtype
        if dtype.kind not in "biuf" or dtype.itemsize > 8 or not is_exact(array):
            raise NoRule
        if array.size <= 1:
            read()
            return self.borrowed(dense(self.graph.const(array.sum()), array.shape), dtype)
        numbers = as_input(array)
        if any(np.may_share_memory(numbers, other) for other in self._live):
            key = numbers.ctypes.data, numbers.shape, numbers.strides
            if key not in self._inputs:
                self._inputs[key] = self.input(_writable(numbers))
            return self.borrowed(_laid_out(self._inputs[key], numbers), dtype)
        read()
        numbers = numbers.copy("K") if len(span(numbers)) > numbers.size else numbers
        return self.borrowed(_laid_out(self.graph.literal(span(numbers)), numbers), dtype)

    def _objects(self, array: Any, is_ours: bool) -> ArrayTracer:
        """A table is made once for the same entries, in the same order."""
        if not array.size:
            return self.borrowed(dense(self.graph.const(0.0), array.shape), VALUES)
        order = _laid_out(-1, array).order()
        cells = array.transpose(order).ravel()
        if (key := cells.tobytes()) not in self._tables:
            kinds = set(map(type, cells))
            if not all(map(_is_entry, kinds)):
                raise NoRule
            is_data = NumberTracer in kinds and not any(issubclass(x, Value) for x in kinds)
            dtype = np.result_type(*{type(number_of(x)) for x in cells}) if is_data else None
            table = self.graph.add(("table", *(self.node(operand(x)) for x in cells)))
            self._tables[key] = cells.copy(), table, dtype
            self.recorder.count(len(cells))
        _, table, dtype = self._tables[key]
        dtype = VALUES if is_ours or dtype is None else dtype
        return self.borrowed(dense(table, array.shape, order), dtype)

    def current(self, storage: Storage) -> Storage:
        """With whatever has been written into its real array."""
        if self.is_over:
            self.recorder.refuse("unseen")
        if storage.spoilt_by:
            self.recorder.fall_back(storage.spoilt_by, "a step that writes into its first carry")
        if storage.memory is not None and storage.memory.tobytes() != storage.snapshot.tobytes():
            storage.snapshot = storage.memory.copy()
            storage.base = self.lift(storage.memory.reshape(storage.shape)).read()
        return storage

    def entries(self, x: ArrayTracer, shared: bool = True) -> Any:
        """A real array, of Values or else of today's numbers. If `shared`, writes reach `x`."""
        storage = x.storage
        if self.is_over and storage.memory is None:
            self.recorder.refuse("unseen")
        if x.dtype == VALUES and self.is_hasty and is_within_an_original(sys._getframe()):
            self.recorder.fault = self.recorder.fault or WantsSubstitutes()
            raise self.recorder.fault
        if storage.memory is None and x.dtype == VALUES and self._is_unexpected():
            self.lost_gradient = True
            return np.array(self._numbers_of(x.read(), self.number))
        if storage.memory is None and (not shared or isinstance(storage.owner, str)):
            return _guarded(self._entries(x.read(), x.dtype), not shared)
        if storage.memory is None:
            storage.memory = np.asarray(
                self._entries(self.current(storage).base, x.dtype)
            ).flatten()
            storage.snapshot = storage.memory.copy()
        layout = x.layout
        if layout.shift is not None:
            shift = int(self.specialise(layout.shift, True))
            layout = layout._replace(offset=layout.offset + shift)
        found = _guarded(through(storage.memory, layout), x.writeable)
        return found.view(ValueArray) if found.dtype == VALUES else found

    def handed(self, x: Any) -> Any:
        """An array as the program gets it."""
        is_real = not self.is_lifting and isinstance(x, ArrayTracer)
        return self.entries(x, shared=False).copy() if is_real else x

    def real(self, x: Any) -> Any:
        """A nest with real arrays and numbers for its tracers."""
        kind = type(x)
        if kind in (list, tuple):
            return kind(map(self.real, x))
        if kind is dict:
            return {key: self.real(item) for key, item in x.items()}
        if kind is slice:
            return slice(*self.real((x.start, x.stop, x.step)))
        if issubclass(kind, ArrayTracer):
            return x.arrays.entries(x)
        if kind is np.ndarray and x.dtype == VALUES and is_traced(x) and not has_values([x]):
            return np.array(self.real(x.tolist()))
        return x._read() if kind is ReadProxy else specialised(x)

    def claim(self, array: Any) -> None:
        """Traced data is to be written into it. If the program made it, it should be a tracer."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        made, site = self.buffers.get(id(array), (object, None))
        if made() is array and site not in self.recorder.given_up:
            self.recorder.fall_back(site, "a write into a new array")

    def expect_finite(self, xs: Sequence[Value]) -> None:
        """They leave for a plain array. A new inf or NaN takes a new trace, checked on floats."""
        if xs and hooks.building_graph.get() is not None and not self.forks and not self.in_rule:
            self.has_objects, zero = True, self.graph.const(0.0)
            total = self.graph.add(("dot", *[zero] * len(xs), *map(self.node, xs), zero))
            self.require(self.graph.op("eq", total, zero))

    def _is_unexpected(self) -> bool:
        """On the real things, `X.dot(p)` asks for entries that it did not need on their copy."""
        frame: Any = sys._getframe()
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith("micrograd_bp."):
            frame = frame.f_back
        self.spills.add(site := (frame.f_code, frame.f_lineno))
        return self.expected_spills is not None and site not in self.expected_spills

    def _entries(self, x: Strided, dtype: np.dtype[Any]) -> Any:
        if dtype != VALUES:
            found = self._numbers_of(x, lambda k: self.specialise(k, dtype.kind != "f"))
            return found.astype(dtype)
        self.recorder.count(size := prod(x.shape), nodes=2 * size)
        places = positions(x.offset, x.shape, x.strides).ravel().tolist()
        one = x._replace(shape=(), strides=())
        values = (self.value(one._replace(offset=k).entry(self.graph)) for k in places)
        return np.fromiter(values, object, size).reshape(x.shape).view(ValueArray)

    def _numbers_of(self, x: Strided, find: Callable[[int], Any]) -> Array:
        if not self.graph.size(x.node) or prod(x.shape) == 1:
            return np.full(x.shape, find(x.entry(self.graph)))
        if x.outer or x.shift is not None:
            x = dense(whole(self.graph, x), x.shape)
        return through(find(x.node), x)  # type: ignore[no-any-return]

    def numbers(self, x: ArrayTracer) -> Array:
        """Today's, with no guard."""
        return self._numbers_of(x.read(), self.number)

    def let_go(self) -> None:
        super().let_go()
        self._tables.clear()

    def close(self, kept: Sequence[tuple[weakref.ref[Value], int]]) -> None:
        """The arrays that the program has stored away get their numbers too."""
        if self.storages:
            gc.collect(0)  # what only a cycle holds is not worth compiling for
        super().close(kept)
        for storage in list(self.storages):
            if storage.memory is not None:
                continue
            if self.graph.deepest(storage.base.uses()) == self.graph.top:
                dtype = float if storage.dtype == VALUES else storage.dtype
                storage.memory = self._numbers_of(storage.base, self.number).astype(dtype).ravel()
            else:  # it has other numbers in each row of a loop
                storage.memory = np.full(prod(storage.shape), np.nan)
        self.is_over = True


def has_values(xs: Iterable[Any]) -> bool:
    for x in xs:
        kind = type(x)
        if issubclass(kind, (Value, ValueArray)):
            return True
        if issubclass(kind, ArrayTracer) and x.dtype == VALUES:
            return True
        if kind is np.ndarray and x.dtype == VALUES and any(isinstance(y, Value) for y in x.flat):
            return True
    return False


def _guarded(array: Any, writeable: bool) -> Any:
    if not writeable:
        array.flags.writeable = False
    return array


@cache
def _is_entry(kind: type) -> bool:
    """A subclass of Value may have arithmetic of its own, which only a call of it follows."""
    if not issubclass(kind, Value):
        return issubclass(kind, (int, float, np.integer, np.floating, np.bool_, NumberTracer))
    own = {name for base in kind.__mro__[: kind.__mro__.index(Value)] for name in vars(base)}
    own -= {"__init__", "__new__", "__hash__", "__repr__", "__str__", "__reduce__"}
    return not any(callable(getattr(Value, name, None)) for name in own)


def _laid_out(node: int, array: Any) -> Strided:
    return Strided(node, array.shape, tuple(step // 8 for step in array.strides))


def _writable(array: Array) -> Array:
    """A writable array's address is quicker to find."""
    array = array.view(np.ndarray)
    with suppress(ValueError):
        array.flags.writeable = True
    return array


def is_exact(array: Any) -> bool:
    """Whether floats can hold its numbers."""
    if array.dtype.kind not in "iu" or array.itemsize < 8 or not array.size:
        return True
    return max(-int(array.min()), int(array.max())) < LARGEST_INT


def as_input(array: Any) -> Array:
    """As the kernels read it. A float64 array is not copied."""
    array = np.asarray(array, dtype=float)
    if array.flags.c_contiguous and array.flags.aligned:
        return array  # type: ignore[no-any-return]
    fits = array.flags.aligned and all(step >= 0 and step % 8 == 0 for step in array.strides)
    return array if fits else array.copy()  # type: ignore[no-any-return]
