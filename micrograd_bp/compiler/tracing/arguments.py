"""Takes a jitted function's arguments and results apart into scalars, and puts them back.

The *form* is what remains without the scalars: a hashable description, which keys the cache.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ..._support.scalars import is_number
from ...arrays import ValueArray
from ...data.ndarrays import PLAIN_ARRAYS
from ...engine import Value
from ...transforms.substitutes.buffers import Buffer
from .arrays.lifting import is_exact
from .arrays.tracer import VALUES, ArrayTracer
from .numbers import LARGEST_INT, NumberTracer
from .proxies import CapturedArray, ReadProxy

Form = tuple[Any, ...]

_ATOMS = (str, bytes, int, float, complex, np.generic, range, type(None))
# A bool is part of the form, since no tracer could pass `flag is True`.
_NUMBERS = {float, np.bool_, np.float64, np.float32, np.float16}
_ARRAYS = (*PLAIN_ARRAYS, Buffer, CapturedArray, ValueArray)
_WHOLE = {int, np.int64, np.int32, np.int16, np.int8, np.uint64, np.uint32, np.uint16, np.uint8}


class Same:
    """An object in a form. It equals only the same object, and keeps that alive."""

    def __init__(self, item: Any, key: Any = None) -> None:
        self.item, self.key = item, key or id(item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)


class Parts:
    """The scalars of a structure, in order. A Value that occurs twice is listed once."""

    def __init__(self, of_results: bool = False) -> None:
        self.of_results = of_results
        self.values: dict[Value, int] = {}
        self.numbers: list[Any] = []
        self.objects: list[Any] = []
        self.arrays: list[Any] = []

    def form(self, item: Any) -> Form:
        kind = type(item)
        if item is None:  # in the place of each argument to differentiate by
            return "atom", None, kind
        if (
            kind in _NUMBERS
            or (kind is bool and self.of_results)
            or (kind in _WHOLE and -LARGEST_INT < item < LARGEST_INT)
        ):
            self.numbers.append(item)
            return "number", kind
        if kind is NumberTracer:
            self.numbers.append(item)
            return "number", type(item.number)
        if isinstance(item, Value):
            position = self.values.setdefault(item, len(self.values))
            extra = item.__dict__
            return "value", position, kind, item.label if extra else "", *extra
        if kind is list or kind is tuple or (isinstance(item, tuple) and hasattr(item, "_make")):
            return "sequence", kind, *map(self.form, item)
        if kind is dict and all(isinstance(key, (*_ATOMS, tuple)) for key in item):
            return "dict", tuple(item), *map(self.form, item.values())
        if kind is ReadProxy:
            return self.form(item._read())
        if (kind in _ARRAYS or issubclass(kind, ArrayTracer)) and (found := self._array(item)):
            return found
        if (
            dataclasses.is_dataclass(kind)
            and hasattr(item, "__dict__")
            and not hasattr(item, "parameters")  # a model is an object, and keeps its identity
        ):
            return "record", kind, self.form(vars(item))
        if isinstance(item, _ATOMS):
            return "atom", item, kind
        self.objects.append(item)
        if kind is FunctionType and not (
            item.__closure__ or item.__defaults__ or item.__kwdefaults__
        ):
            return "object", Same(item, (item.__code__, id(item.__globals__)))  # a lambda made anew
        if kind is MethodType:  # which is made anew at each look-up
            return "object", Same(item, (id(item.__func__), id(item.__self__)))
        return "object", Same(item)

    def _array(self, x: Any) -> Form | None:
        kind, dtype = type(x), x.dtype
        if not x.size and dtype.kind in "biufO":
            return "empty", x.shape, dtype
        if dtype.kind in "biuf" and x.itemsize <= 8 if kind in _ARRAYS else dtype != VALUES:
            if kind in _ARRAYS and not is_exact(x):
                return None
            self.arrays.append(x)
            if self.of_results or kind not in _ARRAYS or (x.flags.c_contiguous and x.flags.aligned):
                return "array", x.shape, dtype
            return "array", x.shape, dtype, x.strides, x.flags.aligned
        if dtype != VALUES:
            return None
        if kind not in _ARRAYS or (
            self.of_results and all(isinstance(y, Value) or is_number(y) for y in x.flat)
        ):
            self.arrays.append(x)
            if kind is np.ndarray and not any(isinstance(y, Value) for y in x.flat):
                return "array", x.shape, np.result_type(*{y.__class__ for y in x.flat})
            return "array", x.shape, dtype, kind is np.ndarray
        return "values" if kind is ValueArray else "objects", x.shape, *map(self.form, x.flat)


def translated(form: Any, new: Callable[[Any], Any]) -> Any:
    """A form, or a tree, with `new` of each class and object in it."""
    if isinstance(form, tuple) and form[:1] not in (("value",), ("number",)):
        parts = [translated(part, new) for part in form]
        return form._make(parts) if hasattr(form, "_make") else tuple(parts)
    if isinstance(form, Same):
        return form if (item := new(form.item)) is form.item else Same(item)
    return new(form) if isinstance(form, type) else form


def rebuild(
    form: Form,
    values: list[Any],
    number: Callable[[Any], Any],
    array: Callable[[Form], Any],
    floats: bool = False,
) -> Any:
    """The structure that `form` describes. `number` makes the next number, given its type.

    With `floats`, the `values` are floats, and an array of them is an ordinary one.
    """
    tag = form[0]
    if tag == "value":
        return values[form[1]]
    if tag == "number":
        return number(form[1])
    if tag == "atom":
        return form[1]
    if tag == "array":
        return array(form)
    if tag == "empty":
        if form[2] != VALUES:
            return np.empty(*form[1:])
        return np.empty(form[1]) if floats else np.empty(*form[1:]).view(ValueArray)
    if tag == "object":
        return form[1].item
    items = [rebuild(inner, values, number, array, floats) for inner in form[2:]]
    if tag == "sequence":
        return form[1]._make(items) if hasattr(form[1], "_make") else form[1](items)
    if tag == "dict":
        return dict(zip(form[1], items, strict=True))
    if tag in ("objects", "values"):
        if floats and all(inner[0] in ("value", "number") for inner in form[2:]):
            return np.array(items, float).reshape(form[1])
        for item in items:
            if type(item) is NumberTracer:
                item.in_array = True
        cells = np.fromiter(items, object, len(items)).reshape(form[1])
        return cells.view(ValueArray if tag == "values" else np.ndarray)
    record = object.__new__(form[1])
    vars(record).update(items[0])
    return record
