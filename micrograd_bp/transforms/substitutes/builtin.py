"""`math`, `float` and `int`, and NumPy's functions on lists and on plain arrays of objects."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..._support import hooks
from ...arrays import RULES
from ...arrays.entries import number
from ...arrays.value_array import as_array, each, holds_values, wrap
from ...engine import Value
from .buffers import Buffer, Origin, has_values, placed, site_of, tagged

Function = Callable[..., Any]

_AS_IN_NUMPY = """
cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod frexp isfinite isinf isnan ldexp log10 log1p
log2 modf nextafter radians sin sinh sqrt tan tanh
"""
_NUMPYS_NAMES = {name: name for name in _AS_IN_NUMPY.split()} | {"pow": "power", "atan2": "arctan2"}
_NUMPYS_NAMES |= {f"a{x}": f"arc{x}" for x in ("cos", "cosh", "sin", "sinh", "tan", "tanh")}


def _whole(name: str) -> Function:
    return lambda x: getattr(np, name)(x).astype(int)


def _remainder(x: Any, y: Any) -> Any:
    return x - y * np.rint(x / y)


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    bound = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return np.equal(a, b) | (np.isfinite(a - b) & np.less_equal(abs(a - b), bound))


MATH: dict[str, Function] = {name: getattr(np, own) for name, own in _NUMPYS_NAMES.items()}
MATH |= {name: _whole(name) for name in ("floor", "ceil", "trunc")}
MATH |= {name: RULES[name] for name in ("erf", "erfc", "gamma")}
MATH |= {
    "lgamma": RULES["gammaln"],
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "hypot": lambda *xs: np.hypot.reduce(as_array(xs)),
    "dist": lambda p, q: np.hypot.reduce(as_array(p) - as_array(q)),
    "fsum": lambda xs: as_array(xs).sum(),
    "sumprod": lambda p, q: as_array(p) @ as_array(q),
    "fma": lambda x, y, z: x * y + z,
    "remainder": _remainder,
    "isclose": _isclose,
    "ulp": lambda x: np.spacing(abs(x)),
}
_TAKE_ROWS = (math.fsum, math.dist, getattr(math, "sumprod", None))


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
        _ours(np.array(x, object)) if type(x) in (list, tuple) and not hooks.array_tracer() else x
    ).astype(float, copy=False)


def bare(x: Any) -> Any:
    """The entry of an array without axes."""
    return x[()] if isinstance(x, np.ndarray) and not x.ndim else x


def of_math(original: Function, rule: Function) -> Function:
    def call(*args: Any, **options: Any) -> Any:
        if original in _TAKE_ROWS:
            args = tuple(x if hasattr(x, "shape") else list(x) for x in args)
        elif is_varying(args):
            args = tuple(map(_scalar, args))
        if not has_values(args) and not (hooks.traced_arrays() and is_varying(args)):
            return original(*args, **options)
        if not hooks.traced_arrays() and original not in _TAKE_ROWS:
            original(*map(number, args), **options)  # for its error outside the domain
        return rule(*args, **options)

    return call


def _scalar(x: Any) -> Any:
    return x.item() if isinstance(x, np.ndarray) and x.size == 1 else x


class _Type(type):
    """A stand-in for `float` or its like, which is that type to all but a call."""

    real: type

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if len(args) != 1 or not is_varying(x := args[0]) or type(x) in (list, tuple):
            return cls.real(*args, **options)
        if cls.real is np.float64 and np.ndim(x):
            return as_array(x).astype(float)
        if has_values(x := _scalar(x)):
            return x.astype(int) if cls.real is int else x
        return cls.real(x) if cls.real is int else x + 0.0

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, cls.real) or (cls.real is not int and isinstance(x, Value))

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls.real)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.real

    def __hash__(cls) -> int:
        return hash(cls.real)

    def __getattr__(cls, name: str) -> Any:
        return np.dtype(cls.real) if name == "dtype" else getattr(cls.real, name)

    def __repr__(cls) -> str:
        return repr(cls.real)


TYPES = {kind: _Type(kind.__name__, (), {"real": kind}) for kind in (float, int, np.float64)}
# A trace must be the same each time.
_EMPTY: dict[str, Function] = {"empty": np.zeros, "empty_like": np.zeros_like}


def of_numpy(original: Function, for_values: set[object]) -> Function:
    """Its arrays of Values are ours, and its new arrays of numbers know their site."""
    name = getattr(original, "__name__", "")
    original = _EMPTY.get(name, original)

    def call(*args: Any, **options: Any) -> Any:
        args = tuple(x.real if type(x) is _Type else x for x in args)
        options = {key: x.real if type(x) is _Type else x for key, x in options.items()}
        options.pop("like", None)
        if name == "fromiter" and args and isinstance(args[0], Iterator):
            args = list(args[0]), *args[1:]
        if has_values(args) or has_values(list(options.values())):
            return _on_values(original, name, args, options)
        result = original(*args, **options)
        if not isinstance(result, np.ndarray) or result.dtype.kind not in "biuf":
            return result
        if type(result) is np.ndarray or isinstance(result, Buffer):
            for x in args:
                if issubclass(type(x), np.ndarray) and np.may_share_memory(x, result):
                    return tagged(result, x.origin) if isinstance(x, Buffer) else result
        return placed(result, Origin(site_of(sys._getframe(1)), for_values))

    return call


def _on_values(original: Function, name: str, args: Any, options: dict[str, Any]) -> Any:
    if name == "fill_diagonal" and args and isinstance(args[0], Buffer):
        args[0].take_values()  # NumPy does not look at what it is filled with
    if name == "isscalar":
        return isinstance(args[0], Value)
    if name == "fromiter":
        return as_array(list(args[0]))
    if name in ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "full"):
        args, place = list(args), 2 if name == "full" else 1
        dtype = options.pop("dtype", args[place] if args[place:] else None)
        args[place : place + 1] = [None] * len(args[place : place + 1])
        found = _ours(original(*args, **options))
        return found if dtype is None else found.astype(dtype, copy=False)
    args, options = list(map(_ours, args)), {key: _ours(x) for key, x in options.items()}
    # A list may stand for one array, which NumPy would make a plain one, or for several.
    if not name.endswith(("stack", "concatenate", "block", "select", "multi_dot", "choose")):
        with suppress(ValueError, TypeError):
            args = [operand(x) if _is_table(x) else x for x in args]
    return _ours(original(*args, **options))


def vectorized(pyfunc: Any = None, otypes: Any = None, **options: Any) -> Any:
    """`np.vectorize`, which would take the type of all results from `otypes`, or from the first."""
    if pyfunc is None:
        return partial(vectorized, otypes=otypes, **options)

    def call(*args: Any, **named: Any) -> Any:
        with suppress(TypeError):
            return _ours(np.vectorize(pyfunc, otypes, **options)(*args, **named))
        return wrap(np.vectorize(pyfunc, "O" * len(otypes or "d"), **options)(*args, **named))

    return call


def _is_table(x: Any) -> bool:
    return type(x) in (list, tuple) and has_values(x) and not callable(x[0])


def _ours(x: Any) -> Any:
    if type(x) is not np.ndarray or not holds_values(x):
        return x
    if not any(hasattr(kind, "__len__") for kind in set(map(type, x.flat))):
        return wrap(x)
    if any(map(np.ndim, x.flat)):
        raise ValueError("setting an array element with a sequence")
    return each(_scalar, x)
