"""NumPy's ways of making an array, which it hands to no tracer. They are replaced in its own
Python code, and in the copy of the user's on which a trace runs.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ....engine import Value
from ....pytree import leaves
from ....transforms.substitutes import numpy_calls
from ...ir.arrays import Strided
from .. import active
from ..context import NoRule
from ..proxies import CapturedArray, is_traced, passed_on
from .lifting import has_values
from .tracer import ArrayTracer

_PUBLIC = ("numpy", "numpy._core.numeric")  # the modules through which its code finds the makers


def _as_array(
    a: Any, dtype: Any = None, order: Any = None, *, ndmin: int = 0, copy: Any = None, **more: Any
) -> Any:
    if not is_traced(a) or not (arrays := active.arrays()):
        return np.array(a, dtype, order=order, copy=copy, ndmin=ndmin, **more)
    x = arrays.lift(a)
    x = x.astype(x.dtype if dtype is None else dtype, order or "K", copy=bool(copy) or x is not a)
    return x[(*[None] * (ndmin - x.ndim), ...)] if ndmin > x.ndim else x


def zeros(shape: Any, dtype: Any = float, order: str = "C") -> Any:
    if not (arrays := active.arrays()) or np.dtype(dtype).kind not in "biufO":
        raise NoRule
    zero = Strided(arrays.graph.const(0.0)).broadcast(np.broadcast_shapes(arrays.real(shape)))
    return arrays.result(
        zero, np.dtype(dtype), range(len(zero.shape))[:: -1 if order == "F" else 1]
    )


_MAKERS: dict[Any, Callable[..., Any]] = {
    np.asarray: _as_array,
    np.asanyarray: partial(_as_array, subok=True),
    np.array: partial(_as_array, copy=True),
    np.ascontiguousarray: partial(_as_array, order="C", ndmin=1),
    np.empty: zeros,
    np.zeros: zeros,
}


@cache
def _rebound(name: str) -> ModuleType:
    """A copy of one of NumPy's modules, with its own functions on that copy."""
    module, copy = sys.modules[name], ModuleType(name)
    space = vars(copy)
    for key, x in vars(module).items():
        if type(x) is FunctionType and x.__globals__ is vars(module):
            x = _on(space, x)
        elif type(x) is ModuleType and x.__name__ in _PUBLIC and module is not np:
            x = _rebound(x.__name__)
        space[key] = _MAKERS.get(x, x) if type(x) is type(np.array) else x
    return copy


def _on(space: dict[str, Any], code: FunctionType) -> FunctionType:
    copy = FunctionType(code.__code__, space, None, code.__defaults__, code.__closure__)
    copy.__kwdefaults__ = code.__kwdefaults__
    return copy


@cache
def numpys_own(function: Callable[..., Any]) -> Callable[..., Any]:
    code = getattr(function, "_implementation", None)
    if type(code) is not FunctionType:
        raise NoRule
    return _on(vars(_rebound(code.__globals__["__name__"])), code)


def _suits_a_tracer(x: Any, dtype: Any = None) -> bool:
    """Scalar Values stay in an object array, as they do outside a trace. So does their refusal."""
    arrays = active.arrays()
    if not arrays or not arrays.is_lifting or not is_traced(x):
        return False
    if not has_values(parts := leaves(x)):
        return True
    return dtype is None and any(isinstance(part, ArrayTracer) for part in parts)


def _made(x: Any, site: object) -> Any:
    """A tracer can index it, as in `np.eye(10)[labels]`. If one writes into it, it becomes one."""
    arrays = active.arrays()
    if not arrays or type(x) is not np.ndarray:
        return x
    if x.dtype.kind not in "biuf":
        arrays.expect_finite(
            [y for y in x.flat if isinstance(y, Value)] if x.dtype == object else []
        )
        return x
    if site in arrays.recorder.given_up and x.size and arrays.is_lifting:
        entries = passed_on().lift(x.flat[0] if x.min() == x.max() else x).read()
        return arrays.result(
            entries.broadcast(x.shape), x.dtype, Strided(-1, x.shape, x.strides).order()
        )
    if x.base is None:
        arrays.buffers[id(x)] = weakref.ref(x), site
    return x.view(CapturedArray)


def _maker(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def make(*args: Any, **options: Any) -> Any:
        dtype = args[1] if args[1:] else options.get("dtype")
        if original in _CONVERTING and args and _suits_a_tracer(args[0], dtype):
            passed_on()
            with suppress(NoRule):
                return _MAKERS[original](*args, **options)
        frame: Any = sys._getframe(1)
        frame = frame.f_back if frame.f_globals is vars(numpy_calls) else frame
        return _made(original(*args, **options), (frame.f_code, frame.f_lineno, "buffer"))

    return make


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        if _suits_a_tracer(key):
            passed_on()
            code = type(self._original).__getitem__
            with suppress(NoRule):
                return _on(vars(_rebound(code.__globals__["__name__"])), code)(self._original, key)
        return self._original[key]


_CONVERTING = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
_CREATING = (np.arange, np.eye, np.full, np.identity, np.linspace, np.ones, np.zeros)
OVERRIDES: dict[int, Any] = {id(x): _maker(x) for x in (*_CONVERTING, *_CREATING)}
OVERRIDES |= {id(x): _Joiner(x) for x in (np.r_, np.c_)}
