"""What stands for captured data in a trace's private copy."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..._support import hooks
from ...engine import Value
from ...transforms.substitutes.buffers import Buffer, has_values
from ...user_lines import is_library
from . import active

if TYPE_CHECKING:
    from .arrays.dispatch import Arrays

_LAYOUT = ("shape", "ndim", "size", "dtype")
_VIEWING = (np.transpose, np.moveaxis, np.reshape)


def is_traced(x: Any) -> bool:
    """Whether an operand or an index has a tracer or a Value in it."""
    kind = type(x)
    if kind in (tuple, list):
        return any(map(is_traced, x))
    if kind is slice:
        return any(map(is_traced, (x.start, x.stop, x.step)))
    if issubclass(kind, np.ndarray):
        return x.dtype == object and any(map(is_traced, x.flat))
    return issubclass(kind, (Value, hooks.Traced, hooks.TracedArray)) and kind is not ReadProxy


def passed_on() -> Arrays:
    """The trace's arrays, for a call that reaches them only because it runs on a copy."""
    arrays = active.arrays()
    assert arrays
    arrays.needs_copy = True
    return arrays


class CapturedArray(Buffer):
    """The real numbers. It passes on the calls that NumPy would not hand to a tracer."""

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not int and hooks.array_tracer() and is_traced(key):
            return passed_on().get(self, key)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, item: Any) -> None:
        is_for_values = isinstance(item, Value) or (self.origin and has_values(item))
        if is_traced((key, item)) and not is_for_values and (arrays := active.arrays()):
            arrays.claim(self)
        super().__setitem__(key, item)

    def dot(self, other: Any, out: Any = None) -> Any:
        if is_traced(other) and hooks.array_tracer():
            passed_on()
        return np.dot(self, other, out=out)

    def take(self, *args: Any, **options: Any) -> Any:
        return (np.take if is_traced(args) else np.ndarray.take)(self, *args, **options)


class ReadProxy(hooks.TracedArray, NDArrayOperatorsMixin):
    """It acts as its target does, and adds to `reads` whenever the contents may have been used.

    Comparing bulky data at each call can cost more than the call. There is no need if the function
    never touches it, or only hands an array to the graph, which reads it afresh.
    """

    def __init__(self, target: Any, reads: list[bool]) -> None:
        self._target, self._reads = target, reads

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A program that tests its type may go another way, on which the real one is read."""
        if not is_library(sys._getframe(1).f_globals.get("__name__")):
            self._read()
        return ReadProxy

    def _read(self) -> Any:
        self._reads.append(True)
        return (
            self._target.view(CapturedArray) if type(self._target) is np.ndarray else self._target
        )

    def _viewed(self, view: Callable[[Any], Any]) -> Any:
        target = self._target
        result = view(target)
        if type(result) is type(target) is np.ndarray and np.may_share_memory(result, target):
            return ReadProxy(result, self._reads)
        return view(self._read())

    def __getattr__(self, name: str) -> Any:
        if name in _LAYOUT and type(self._target) is np.ndarray:
            return getattr(self._target, name)
        if name == "T":
            return self._viewed(lambda x: x.T)
        if name == "reshape":
            return lambda *args, **options: self._viewed(lambda x: x.reshape(*args, **options))
        if name == "dot" and type(self._target) is np.ndarray:
            return partial(np.dot, self)
        getattr(self._target, name)  # a failed probe reads nothing
        return getattr(self._read(), name)

    def __len__(self) -> int:
        return len(self._target if type(self._target) is np.ndarray else self._read())

    def __getitem__(self, key: Any) -> Any:
        if type(self._target) is np.ndarray and (arrays := hooks.array_tracer()) and is_traced(key):
            return arrays.get(self, key)
        return self._viewed(lambda x: x[key])

    def __setitem__(self, key: Any, item: Any) -> None:
        self._read()[key] = item

    def __iter__(self) -> Iterator[Any]:
        yield from self._read()

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._read()(*args, **options)

    def __bool__(self) -> bool:
        return bool(self._read())

    def __repr__(self) -> str:
        return repr(self._read())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._read(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if (arrays := hooks.array_tracer()) and is_traced(inputs):
            return arrays.ufunc(ufunc, method, inputs, options)
        return getattr(ufunc, method)(*_given(inputs), **{k: _given(x) for k, x in options.items()})

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if (arrays := hooks.array_tracer()) and is_traced(args):
            return arrays.function(function, args, options)
        call = partial(function, **{k: _given(x) for k, x in options.items()})
        if function in _VIEWING and args and args[0] is self:
            return self._viewed(lambda x: call(x, *args[1:]))
        return call(*_given(args))


def _given(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_given, x))
    return x._read() if type(x) is ReadProxy else x
