"""The rules of NumPy's other functions, and the way to those that need none of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from inspect import getmodule
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....arrays import FUNCTIONS as EAGER
from ....arrays import decompositions
from ....engine import Value
from ....pytree import leaves
from ..context import NoRule
from ..numbers import number_of
from . import reductions, ufuncs
from .lifting import Lifting
from .numpys_own import numpys_own, zeros
from .rules import RULES, implements
from .tracer import VALUES
from .ufuncs import FLOAT

# Our eager rules for these are made of calls on whole arrays.
_COMPOSITE = """
allclose around array_equal array_equiv average corrcoef cov geomspace gradient interp isclose
linalg.matrix_norm linalg.matrix_power linalg.norm linalg.vector_norm linspace logspace mean median
nan_to_num nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum nanvar percentile
polyval quantile round select sinc std unwrap var
"""
COMPOSITE = set(_COMPOSITE.split())
_FOR_ANY_DATA = ("mean", "var", "std", "select")  # the others follow NumPy on float64 alone
_FOR_VALUES_ALONE = ("corrcoef", "cov")
_DECOMPOSITIONS = {name for name, rule in EAGER.items() if getmodule(rule) is decompositions}
# NumPy's code for these hands its array to C.
_NEED_MEMORY = ("array2", "array_", "may_share", "save", "shares", "union", "unique")


def composed(
    arrays: Lifting, name: str, function: Callable[..., Any], args: Sequence[Any], options: Any
) -> Any:
    """A function that is Python over other calls: NumPy's own code, or our eager rule."""
    if name not in EAGER:
        raise NoRule
    # Lifting refuses another package's array.
    xs = [arrays.lift(x) for x in leaves((tuple(args), options)) if hasattr(x, "__array_ufunc__")]
    if (rule := EAGER[name]) is None:
        if name.startswith(_NEED_MEMORY) and name not in COMPOSITE:
            raise NoRule
        return numpys_own(function)(*args, **options)
    has_values = any(x.dtype == VALUES for x in xs)
    has_dtype = "dtype" in options or (name in _FOR_ANY_DATA and len(args) > 2)
    suits_data = not (has_dtype or name in _FOR_VALUES_ALONE) and all(
        x.dtype == FLOAT or (x.dtype.kind != "f" and name in _FOR_ANY_DATA) for x in xs
    )
    if not (
        has_values or suits_data if name in COMPOSITE else has_values and name in _DECOMPOSITIONS
    ):
        raise NoRule
    if has_values and "dtype" in options and np.dtype(options["dtype"]).kind == "f":
        options = {key: x for key, x in options.items() if key != "dtype"}
    try:
        return rule(*args, **options)
    except TypeError as error:  # entry by entry, it gets its full message
        if arrays.recorder.fault:
            raise
        raise NoRule from error


RULES["real"] = RULES["real_if_close"] = lambda _, a, tol=100: a
RULES["iscomplexobj"] = lambda _, x: False
RULES["isrealobj"] = lambda _, x: True
RULES["copy"] = lambda arrays, a, order="K", subok=False: arrays.lift(a).copy(order)
RULES["astype"] = lambda _, x, dtype, copy=True, device=None: x.astype(dtype, copy=copy)


@implements("result_type")
def _result_type(_: Lifting, *xs: Any) -> Any:
    kinds = (x.dtype if isinstance(x, np.ndarray) else number_of(x) for x in xs)
    return np.result_type(*(VALUES if isinstance(x, Value) else x for x in kinds))


@implements("count_nonzero")
def _count_nonzero(arrays: Lifting, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return (arrays.lift(a) != 0).sum(axis, keepdims=keepdims)


@implements("trace")
def _trace(arrays: Lifting, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(arrays.lift(a), offset, axis1, axis2).sum(-1)


@implements("cross", "linalg.cross")
def _cross(arrays: Lifting, a: Any, b: Any, *, axis: Any = None) -> Any:
    dim = -1 if axis is None else axis
    a, b = arrays.lift(a), arrays.lift(b)
    a, b = np.moveaxis(a, dim, -1), np.moveaxis(b, dim, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise NoRule
    parts = [a[..., j] * b[..., k] - a[..., k] * b[..., j] for j, k in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(np.stack(parts, -1), -1, dim)


@implements("where")
def _where(arrays: Lifting, condition: Any, *choices: Any) -> Any:
    if len(choices) == 1:
        raise NoRule
    return ufuncs.choose(arrays, condition, *choices) if choices else np.nonzero(condition)


@implements("clip")
def _clip(arrays: Lifting, a: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    low, high = named.pop("min", a_min), named.pop("max", a_max)
    if named:
        raise NoRule
    if low is not None and high is not None:
        return ufuncs.call(arrays, np._core.umath.clip, a, low, high)  # type: ignore[attr-defined]
    a = arrays.lift(a)
    return +a if low is high else np.minimum(a, high) if low is None else np.maximum(a, low)


@implements("full_like")
def _full_like(
    arrays: Lifting,
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    x = arrays.lift(a)
    dtype = x.dtype if dtype is None or (x.dtype, np.dtype(dtype).kind) == (VALUES, "f") else dtype
    found = zeros(x.shape if shape is None else shape, dtype, "F" if order == "F" else "C")
    if shape is None and order not in ("C", "F"):
        found = arrays.result(arrays.lift(found).read(), np.dtype(dtype), x.layout.order())
    found[...] = fill_value
    return found


def _filled(number: int, arrays: Lifting, a: Any, *args: Any, **options: Any) -> Any:
    return _full_like(arrays, a, number, *args, **options)


RULES["zeros_like"] = RULES["empty_like"] = partial(_filled, 0)
RULES["ones_like"] = partial(_filled, 1)


@implements("copyto")
def _copyto(_: Lifting, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, np.ndarray) or dst.dtype not in (VALUES, FLOAT):
        raise NoRule
    dst[...] = src if where is True else np.where(where, src, dst)


def _running(ufunc: np.ufunc, arrays: Lifting, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    x = arrays.lift(a)
    x = x.ravel() if axis is None or not x.ndim else x
    return reductions.accumulate(arrays, ufunc, x, axis or 0, dtype)


RULES["cumsum"], RULES["cumprod"] = partial(_running, np.add), partial(_running, np.multiply)


@implements("correlate")
def _correlate(arrays: Lifting, a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = arrays.lift(a), arrays.lift(v)
    are_rows = (a.ndim, v.ndim) == (1, 1) and a.size and v.size
    if not are_rows or mode not in ("valid", "same", "full"):
        raise NoRule
    if (n := len(v)) > len(a):
        return _correlate(arrays, v, a, mode)[::-1].copy()
    if mode == "valid":
        return sliding_window_view(a, n) @ v
    widths = (n // 2, n - 1 - n // 2) if mode == "same" else n - 1
    inside, rows = (sliding_window_view(np.pad(x, widths), n) for x in (np.ones(len(a), bool), a))
    # An inf must not meet the zeros of the padding.
    return np.where(inside, rows * v, False).sum(1, np.result_type(a.dtype, v.dtype))


@implements("convolve")
def _convolve(arrays: Lifting, a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = sorted((np.atleast_1d(arrays.lift(x)) for x in (a, v)), key=len, reverse=True)
    return _correlate(arrays, a, v[::-1], mode)
