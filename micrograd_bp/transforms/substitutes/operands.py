"""The arguments of a substitute: numbers, lists, arrays or pandas, with or without Values."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._support import hooks
from ...arrays.value_array import as_array, each, holds_values, wrap
from .buffers import has_values


def is_varying(x: Any) -> bool:
    """Whether it has a Value in it, or data that a trace follows."""
    if type(x) in (list, tuple):
        return any(map(is_varying, x))
    return isinstance(x, (hooks.Traced, hooks.TracedArray)) or has_values(x)


def operand(x: Any) -> Any:
    """`x` as an array. Data stays floats."""
    x = x.to_numpy() if hasattr(type(x), "iloc") else x
    if not is_varying(x):
        return np.asarray(x, float)
    return as_array(
        adopted(np.array(x, object)) if type(x) in (list, tuple) and not hooks.array_tracer() else x
    ).astype(float, copy=False)


def bare(x: Any) -> Any:
    """The entry of an array without axes."""
    return x[()] if isinstance(x, np.ndarray) and not x.ndim else x


def scalar(x: Any) -> Any:
    return x.item() if isinstance(x, np.ndarray) and x.size == 1 else x


def adopted(x: Any) -> Any:
    """A plain array of Values as one of ours; anything else as it is."""
    if type(x) is not np.ndarray or not holds_values(x):
        return x
    if not any(hasattr(kind, "__len__") for kind in set(map(type, x.flat))):
        return wrap(x)
    if any(map(np.ndim, x.flat)):
        raise ValueError("setting an array element with a sequence")
    return each(scalar, x)
