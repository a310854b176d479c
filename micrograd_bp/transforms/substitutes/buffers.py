"""Float arrays that know where they were made, in case a Value is stored in one.

An array cannot change its dtype. So that run ends, and in the next the same place makes an array of
Values. All other arrays stay numbers, for the libraries that need them.
"""

from __future__ import annotations

import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from ..._support import hooks
from ...arrays import ValueArray
from ...arrays.refusals import float_buffer
from ...arrays.value_array import holds_values
from ...captured.copying import Restart
from ...engine import Value
from ...user_lines import is_library


class Origin(NamedTuple):
    site: object  # a place in the code, or the id of a captured array
    for_values: set[object]  # the sites that are known to need an array of Values


class Buffer(np.ndarray[Any, Any]):
    """Its views have its origin. What is computed from it has one of its own."""

    origin: Origin | None = None

    def __array_finalize__(self, parent: Any) -> None:
        self.origin = getattr(parent, "origin", None) if isinstance(parent, Buffer) else None

    def take_values(self) -> None:
        """Called before a Value is refused."""
        if self.origin and self.origin.site not in self.origin.for_values and _is_wanted():
            self.origin.for_values.add(self.origin.site)
            raise Restart

    def __setitem__(self, key: Any, item: Any) -> None:
        if self.origin and self.dtype.kind == "f" and has_values(item):
            raise float_buffer("ndarray.__setitem__", self)
        super().__setitem__(key, item)

    def fill(self, item: Any) -> None:
        self[...] = item

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        """NumPy asks a subclass before a plain array, but of two subclasses it asks the first."""
        if ValueArray in types:
            return NotImplemented
        return super().__array_function__(function, types, args, options)

    def __mul__(self, other: Any) -> Any:
        """A matrix has the last word beside a plain array, and takes this for a matrix product."""
        return NotImplemented if isinstance(other, np.matrix) else super().__mul__(other)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if return_scalar:
            return array[()]
        return self._derived(array.view(type(self))) if type(array) is np.ndarray else array

    def copy(self, order: Any = "C") -> Any:
        return self._derived(super().copy(order))

    def astype(self, *args: Any, **options: Any) -> Any:
        result = super().astype(*args, **options)
        return result if result is self else self._derived(result)

    def _derived(self, array: Any) -> Any:
        if not self.origin or not isinstance(array, Buffer):
            return array
        if array.dtype == object:
            return array.view(ValueArray if holds_values(array) else np.ndarray)
        array.origin, caller = self.origin, sys._getframe(2)
        caller = caller.f_back if caller.f_back and caller.f_globals is globals() else caller
        if is_library(caller.f_globals.get("__name__")):
            return array
        return placed(array, self.origin._replace(site=site_of(caller)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.view(np.ndarray).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def site_of(frame: FrameType) -> object:
    return _site(frame.f_code, frame.f_lasti, frame.f_lineno)


@lru_cache(maxsize=4096)
def _site(code: CodeType, offset: int, line: int) -> object:
    """With its columns, where Python has them. A call's offset shifts as Python specialises it."""
    return code, next(islice(getattr(code, "co_positions", tuple)(), offset // 2, None), line)


def placed(array: Any, origin: Origin) -> Any:
    """A new array of numbers, as what its site is known to need."""
    if origin.site in origin.for_values and array.dtype.kind == "f" and _is_wanted():
        if arrays := hooks.array_tracer():
            return arrays.lift(array).astype(object)
        return as_objects(array)
    return tagged(array, origin)


def as_objects(array: Any) -> Any:
    """Its entries stay NumPy's floats, which divide by 0 without raising."""
    found = np.empty_like(array, object, subok=False)
    found.flat[:] = np.fromiter(array.flat, object, array.size)
    return found.view(ValueArray)


def tagged(array: Any, origin: Origin | None) -> Any:
    array = array.view(Buffer) if type(array) is np.ndarray else array
    if issubclass(type(array), Buffer):
        array.origin = origin
    return array


def has_values(x: Any) -> bool:
    """Whether an argument is of the kind that has a gradient."""
    kind = type(x)
    if kind is list or kind is tuple:
        return any(map(has_values, x))
    if issubclass(kind, (Value, ValueArray)):
        return True
    return holds_values(x.to_numpy() if hasattr(kind, "iloc") else x)


def _is_wanted() -> bool:
    return hooks.building_graph.get() is not None
