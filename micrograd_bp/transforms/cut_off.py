"""A derivative that comes back as floats is cut off from the Values that its function captured.

A loss that contains it would train without that term. So these floats remember where they came
from, through arithmetic too, and `backward` warns if it meets one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._support.faults import CUT_OFF
from .._support.hooks import CutOff
from ..engine import Value


class _Mark(CutOff):
    def leaf(self) -> Value:
        leaf = Value(float(self))  # type: ignore[arg-type]
        leaf._rule = CUT_OFF
        return leaf

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__bases__[1], (float(self),)  # type: ignore[arg-type]


class Float(_Mark, float):
    pass


class Float64(_Mark, np.float64):  # type: ignore[misc]
    pass


class Floats(np.ndarray[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        return marked(super().__getitem__(key))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return marked(np.asarray(array) if array.ndim else np.asarray(array)[()])

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def marked(x: Any) -> Any:
    if type(x) is np.ndarray and x.dtype == float:
        return x.view(Floats) if x.ndim else Float(x)
    return Float(x) if type(x) is float else Float64(x) if type(x) is np.float64 else x


def is_marked(x: Any) -> bool:
    return isinstance(x, (Floats, _Mark))


def _keeping_the_mark(method: Callable[..., Any]) -> Callable[..., Any]:
    def marking(self: Any, *others: Any) -> Any:
        return (
            NotImplemented
            if any(isinstance(x, Value) for x in others)
            else marked(method(self, *others))
        )

    return marking


for _kind, _base in ((Float, float), (Float64, np.float64)):
    for _name in ("add", "sub", "mul", "truediv", "pow"):
        for _method in (f"__{_name}__", f"__r{_name}__"):
            setattr(_kind, _method, _keeping_the_mark(getattr(_base, _method)))
    for _method in ("__neg__", "__abs__"):
        setattr(_kind, _method, _keeping_the_mark(getattr(_base, _method)))
