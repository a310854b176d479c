"""Substitutes for `math`, and for `float` and `int`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._support import hooks
from ...arrays import RULES
from ...arrays.entries import number
from ...arrays.value_array import as_array
from ...engine import Value
from .buffers import has_values
from .operands import is_varying, scalar

Function = Callable[..., Any]

_AS_IN_NUMPY = """
cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmax fmin fmod frexp isfinite isinf isnan ldexp
log10 log1p log2 modf nextafter radians signbit sin sinh sqrt tan tanh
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
    "isnormal": lambda x: np.isfinite(x) & np.greater_equal(abs(x), sys.float_info.min),
    "issubnormal": lambda x: np.not_equal(x, 0) & np.less(abs(x), sys.float_info.min),
    "ulp": lambda x: np.spacing(abs(x)),
}
_TAKE_ROWS = (math.fsum, math.dist, getattr(math, "sumprod", None))


def of_math(original: Function, rule: Function) -> Function:
    def call(*args: Any, **options: Any) -> Any:
        if original in _TAKE_ROWS:
            args = tuple(x if hasattr(x, "shape") else list(x) for x in args)
        elif is_varying(args):
            args = tuple(map(scalar, args))
        if not has_values(args) and not (hooks.traced_arrays() and is_varying(args)):
            return original(*args, **options)
        if not hooks.traced_arrays() and original not in _TAKE_ROWS:
            original(*map(number, args), **options)  # for its error outside the domain
        return rule(*args, **options)

    return call


class TypeSubstitute(type):
    """A stand-in for `float` or its like, which is that type to all but a call."""

    real: type

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if len(args) != 1 or not is_varying(x := args[0]) or type(x) in (list, tuple):
            return cls.real(*args, **options)
        if cls.real is np.float64 and np.ndim(x):
            return as_array(x).astype(float)
        if has_values(x := scalar(x)):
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


TYPES = {
    kind: TypeSubstitute(kind.__name__, (), {"real": kind}) for kind in (float, int, np.float64)
}
