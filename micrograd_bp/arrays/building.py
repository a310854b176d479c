"""NumPy's functions that build, reshape and choose from arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..engine import Value
from . import entries, refusals
from .dispatch import FUNCTIONS, implements, numpys_own
from .value_array import (
    as_array,
    each,
    holds_values,
    narrowed,
    plain,
)

# NumPy's own code for these only moves entries about, or looks at shapes.
NUMPYS_OWN = """
append apply_over_axes array2string array_repr array_split array_str atleast_1d atleast_2d
atleast_3d block broadcast_arrays broadcast_to can_cast column_stack concatenate delete diag
diag_indices_from diagflat diagonal dsplit dstack einsum_path expand_dims fft.fftshift fft.ifftshift
flip fliplr flipud hsplit hstack iscomplexobj isrealobj ix_ lib.stride_tricks.sliding_window_view
linalg.diagonal linalg.matrix_transpose matrix_transpose may_share_memory meshgrid moveaxis ndim
ravel repeat reshape resize result_type roll rollaxis rot90 save savez savez_compressed shape
shares_memory size split squeeze stack swapaxes tile transpose tril tril_indices_from triu
triu_indices_from unstack vsplit vstack
"""
FUNCTIONS.update(dict.fromkeys(NUMPYS_OWN.split()))


def _indexed(function: Any, position: int, keyword: str, *args: Any, **options: Any) -> Any:
    """For a function with an index or a mask among its arguments, which NumPy needs to be real."""

    def given(place: int | str, x: Any) -> Any:
        if place in (position, keyword):
            x = _mask(x) if keyword in ("mask", "condition") else x
            if holds_values(x):
                raise TypeError("an index must be an int. To look up by a Value, use bp.take")
        return plain(x) if _is_ours(x) else x

    target = args[0] if args else None
    args = tuple(given(*pair) for pair in enumerate(args))
    options = {key: given(key, x) for key, x in options.items()}
    writes = function.__name__ not in ("take", "take_along_axis", "compress", "extract")
    if writes and args and plain(args[0]).dtype != object:
        if any(map(holds_values, args)):
            raise refusals.float_buffer(function.__name__, target)
        args = args[0], *(narrowed(x) if _is_ours(x) and x.dtype == object else x for x in args[1:])
    return function(*args, **options)


def _is_ours(x: Any) -> bool:
    return isinstance(x, (np.ndarray, Value))


def _mask(x: Any) -> Any:
    return plain(as_array(x) != 0).astype(bool)


for _name, _position, _keyword in (
    ("take", 1, "indices"),
    ("take_along_axis", 1, "indices"),
    ("put", 1, "ind"),
    ("put_along_axis", 1, "indices"),
    ("compress", 0, "condition"),
    ("extract", 0, "condition"),
    ("place", 1, "mask"),
    ("putmask", 1, "mask"),
    ("copyto", 3, "where"),
    ("fill_diagonal", -1, ""),
):
    FUNCTIONS[_name] = partial(_indexed, getattr(np, _name), _position, _keyword)


@implements("full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *args: Any, **options: Any) -> Any:
    """A buffer that can take Values later."""
    if dtype is not None and np.dtype(dtype).kind not in "fO":
        return np.full_like(np.zeros(np.shape(a)), fill_value, dtype, *args, **options)
    buffer = np.empty_like(plain(a), object, *args, **options)
    buffer[...] = plain(fill_value)
    return buffer


FUNCTIONS["zeros_like"] = lambda a, *args, **options: _full_like(a, 0.0, *args, **options)
FUNCTIONS["ones_like"] = lambda a, *args, **options: _full_like(a, 1.0, *args, **options)
FUNCTIONS["empty_like"] = FUNCTIONS["zeros_like"]
FUNCTIONS["copy"] = lambda a, order="K", subok=False: plain(a).copy(order)
FUNCTIONS["astype"] = lambda x, dtype, copy=True, device=None: x.astype(dtype, copy=copy)
FUNCTIONS["real"] = lambda val: val
FUNCTIONS["real_if_close"] = lambda a, tol=100: a
FUNCTIONS["imag"] = lambda val: np.zeros(np.shape(val))[()]
FUNCTIONS["isreal"] = lambda x: np.ones(np.shape(x), bool)[()]
FUNCTIONS["iscomplex"] = lambda x: np.zeros(np.shape(x), bool)[()]


@implements("where")
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    a, b = choices
    result = each(entries.choose, condition, a, b)
    kinds = plain(a).dtype, plain(b).dtype
    return result if object in kinds else narrowed(result, np.result_type(*kinds))


@implements("select")
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = np.where(as_array(condition), choice, result)
    return result


@implements("choose")
def _choose(a: Any, choices: Sequence[Any], mode: Any = "raise") -> Any:
    return np.choose(plain(a), [plain(x) for x in choices], mode=mode)


@implements("piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **options: Any) -> Any:
    if not isinstance(condlist, (list, tuple)):
        condlist = [condlist]
    conditions = [_mask(condition) for condition in condlist]
    return numpys_own(np.piecewise, as_array(x), conditions, funclist, *args, **options)


@implements("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    return np.insert(plain(as_array(arr)), obj, plain(values), axis)


@implements("pad")
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise TypeError("the mode must be constant, edge, reflect, symmetric or wrap")
    options = {key: plain(x) if _is_ours(x) else x for key, x in options.items()}
    return np.pad(plain(as_array(array)), pad_width, mode, **options)


@implements("apply_along_axis")
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **options: Any) -> Any:
    def on_row(row: Any) -> Any:  # as objects, in case the first result is a plain number
        return plain(as_array(func1d(as_array(row), *args, **options)))

    return narrowed(np.apply_along_axis(on_row, axis, plain(arr)))


@implements("linspace")
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    axis: int = 0,
) -> Any:
    start, stop = as_array(start), as_array(stop)
    fractions, step = np.linspace(0, 1, num, endpoint, retstep=True)
    points = start + np.multiply.outer(fractions, stop - start)
    if endpoint and num > 1:
        points[-1] = stop
    points = np.moveaxis(points, 0, axis)
    return (points, (stop - start) * step) if retstep else points


@implements("logspace")
def _logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return np.power(base, _linspace(start, stop, num, endpoint))


@implements("geomspace")
def _geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    if not np.all(np.sign(start) * np.sign(stop) > 0):
        raise TypeError("start and stop must be both positive or both negative")
    sign = np.sign(start)
    return sign * np.exp(_linspace(np.log(sign * start), np.log(sign * stop), num, endpoint))


@implements("trim_zeros")
def _trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if np.ndim(filt) != 1:
        raise TypeError("it takes one axis")
    kept = np.trim_zeros(_mask(filt), trim)
    first = int(np.argmax(_mask(filt))) if "f" in trim.lower() else 0
    return filt[first : first + len(kept)]
