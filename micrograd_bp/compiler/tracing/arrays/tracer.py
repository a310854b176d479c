"""The one array type of a trace. It has a shape and a dtype, and its entries are nodes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.lib.stride_tricks import as_strided

from ...._support.hooks import TracedArray
from ....arrays import ValueArray
from ....engine import Value
from ...ir.arrays import Shape, Strided
from .storage import Storage

if TYPE_CHECKING:
    from .dispatch import Arrays

VALUES = np.dtype(object)  # the dtype of what has a gradient, as it is outside a trace
_AS_FUNCTIONS = """
argmax argmin argpartition argsort cumprod cumsum diagonal dot mean nonzero ravel repeat round
searchsorted squeeze std swapaxes take trace var
"""
_REDUCING = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCING |= {"any": np.logical_or, "all": np.logical_and}


class ArrayTracer(TracedArray, NDArrayOperatorsMixin):
    """A view of `storage`. NumPy's calls on it go to the trace's `arrays`."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, arrays: Arrays, storage: Storage, layout: Strided, writeable: bool = True):
        self.arrays, self.storage, self.layout, self.writeable = arrays, storage, layout, writeable

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """pandas would hand what passes for an array to C, which must ask for the entries."""
        if str(sys._getframe(1).f_globals.get("__name__")).startswith("pandas."):
            return type(self)
        return ValueArray if self.dtype == VALUES else np.ndarray

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        if (new := self.reshape(shape)).storage is not self.storage:
            raise AttributeError("Incompatible shape for in-place modification")
        self.layout = new.layout

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.dtype

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def size(self) -> int:
        return prod(self.layout.shape)

    @property
    def flags(self) -> Any:
        cell = np.zeros(1, bool)
        return as_strided(cell, self.shape, self.layout.strides, writeable=self.writeable).flags

    itemsize = property(lambda self: self.dtype.itemsize)
    T = property(lambda self: self.transpose())
    mT = property(lambda self: np.swapaxes(self, -1, -2))
    real = property(lambda self: self)

    def read(self) -> Strided:
        """Its entries as they are now."""
        return self.arrays.current(self.storage).read(self.layout)

    def viewed(self, layout: Strided, writeable: bool = True) -> Any:
        if 0 in layout.shape:
            return self.arrays.result(layout, self.dtype)
        return ArrayTracer(self.arrays, self.storage, layout, self.writeable and writeable)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        found = self.arrays.entries(self, shared=not copy)
        if found.dtype == VALUES and not self.arrays.is_over:
            self.arrays.expect_finite([x for x in found.flat if isinstance(x, Value)])
        return np.array(found, dtype, copy=copy, subok=True)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return self.arrays.ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return self.arrays.function(function, args, options)

    def __getitem__(self, key: Any) -> Any:
        storage = self.storage
        if (position := self._position(key)) is None:
            return self.arrays.get(self, key)
        if position not in storage.scalars:
            storage.scalars[position] = self.arrays.scalar(storage.entry(position), storage.dtype)
        return storage.scalars[position]

    def __setitem__(self, key: Any, item: Any) -> None:
        is_entry = self.dtype == VALUES and (type(item) is float or isinstance(item, Value))
        if is_entry and (position := self._position(key)) is not None:
            self.arrays.prepare_write(self)
            self.storage.write_entry(position, self.arrays.node(item))
        else:
            self.arrays.set(self, key, item)

    def _position(self, key: Any) -> int | None:
        """Where plain ints lead. Scalar code reads millions of entries, so it takes a short way."""
        (_, shape, strides, position, _, shift), storage = self.layout, self.storage
        if (
            shift is not None
            or storage.memory is not None
            or storage.spoilt_by
            or self.arrays.is_over
        ):
            return None
        if type(key) is int:
            return position + key * strides[0] if len(shape) == 1 and 0 <= key < shape[0] else None
        if type(key) is not tuple or len(key) != len(shape):
            return None
        for k, size, step in zip(key, shape, strides, strict=True):
            if type(k) is not int or not -size <= k < size:
                return None
            position += k % size * step
        return position

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        return getattr(self.arrays.entries(self), name)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        if self.dtype == VALUES:
            return item in self.arrays.entries(self)
        return bool(np.any(self == item))

    def __bool__(self) -> bool:
        return bool(self.item() != 0 if self.size == 1 else np.broadcast_to(0, self.shape))

    def __repr__(self) -> str:
        if self.arrays.is_over:
            return repr(self.arrays.entries(self))
        self.arrays.recorder.printed = True
        return f"<an array of shape {self.shape}, in a trace>"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __copy__(self, _: object = None) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.arrays.entries(self).__reduce_ex__(protocol)

    def item(self, *index: Any) -> Any:
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        key = index[0] if len(index) == 1 else index or 0
        return self.arrays.as_python(self[key] if type(key) is tuple else self.reshape(-1)[key])

    def tolist(self) -> Any:
        return [self[k, ...].tolist() for k in range(len(self))] if self.ndim else self.item()

    def copy(self, order: str = "C") -> Any:
        return self.astype(self.dtype, order)

    def astype(self, dtype: Any, order: str = "K", *args: Any, copy: bool = True, **_: Any) -> Any:
        return self.arrays.converted(self, np.dtype(dtype), order, copy)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
        return np.clip(self, min, max, out=out, **options)

    def conj(self) -> Any:
        return self if self.dtype != VALUES else self.copy()

    conjugate = conj

    def resize(self, *args: Any, **options: Any) -> None:
        self.arrays.recorder.fall_back("arrays", "an array that is resized in place")

    def fill(self, item: Any) -> None:
        self[...] = item

    def sort(self, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, *args, **options)


def _as_function(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: getattr(np, name)(self, *args, **options)


def _reducing(ufunc: np.ufunc) -> Callable[..., Any]:
    has_dtype = ufunc in (np.add, np.multiply)
    names = ("axis", *["dtype"] * has_dtype, "out", "keepdims", "initial", "where")

    def method(self: ArrayTracer, *args: Any, **options: Any) -> Any:
        options = {"axis": None, **dict(zip(names, args, strict=False)), **options}
        return self.arrays.ufunc(ufunc, "reduce", (self,), options)

    return method


def _converting(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self: function(self.arrays.entries(self))


for _name in _AS_FUNCTIONS.split():
    setattr(ArrayTracer, _name, _as_function(_name))
for _name, _ufunc in _REDUCING.items():
    setattr(ArrayTracer, _name, _reducing(_ufunc))
for _function in (float, int, complex):
    setattr(ArrayTracer, f"__{_function.__name__}__", _converting(_function))
