"""What happens when NumPy hands over a ufunc or a function that was given Values."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, TypeVar

import numpy as np

from .._support.hooks import array_tracer, note_solver
from ..engine import Value
from . import entries, refusals
from .entries import Rule
from .special import SPECIAL
from .ufuncs import LOGICAL, NUMERIC, OBJECT_LOOPS, ONE_NODE, VALUE_METHODS
from .value_array import (
    SCALARS,
    ValueArray,
    as_array,
    each,
    holds_values,
    is_mask,
    narrowed,
    packed,
    plain,
    rows,
    wrap,
)

RULES: dict[str, Rule] = {**NUMERIC, **LOGICAL, **SPECIAL}
# By name within NumPy, such as "linalg.solve". None: NumPy's own code is right on our arrays.
FUNCTIONS: dict[str, Rule | None] = {}

F = TypeVar("F", bound=Rule)
_FLOATS = {float, int, np.float64, np.int64}
_OPERANDS = {*_FLOATS, Value, ValueArray, np.ndarray}
_USERS_OWN = "(vectorized)"  # ends the name of what np.vectorize and np.frompyfunc make
_NEUTRAL = {"maximum": -math.inf, "minimum": math.inf, "fmax": math.nan, "fmin": math.nan}


def implements(*names: str) -> Callable[[F], F]:
    def register(rule: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, rule))
        return rule

    return register


def store(result: Any, out: Any, name: str, where: Any = True) -> Any:
    """Put `result` in the caller's buffer, if there is one."""
    if out is None:
        return result
    if where is not True:
        result = each(entries.choose, where, result, out)
    if out.dtype != object and holds_values(result):
        raise refusals.float_buffer(name, out)
    out[...] = result
    return wrap(out)  # so that after `buffer += values`, the name holds an array of ours


def call_ufunc(ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if name in LOGICAL:
        note_solver(sys._getframe())
    a, b, plainly = inputs[0], inputs[-1], method == "__call__" and not options
    # The two commonest cases need no checks: scalars, and then plain arrays.
    scalars = (type(a) in _FLOATS or isinstance(a, Value)) and (
        type(b) in _FLOATS or isinstance(b, Value)
    )
    if plainly and scalars and len(inputs) < 3 and name in RULES:
        a = float(a) if type(a) in _FLOATS else a  # a NumPy float would hand it straight back
        result = RULES[name](a, b) if len(inputs) == 2 else RULES[name](a)
        return result & np.True_ if name in LOGICAL else result  # whose ~ is `not`
    if arrays := array_tracer():
        return arrays.ufunc(ufunc, method, inputs, options)
    simple = plainly and type(a) in _OPERANDS and type(b) in _OPERANDS and name in OBJECT_LOOPS
    if simple and not (name == "add" and _masks(inputs)):
        with np.errstate(all="ignore"):
            return wrap(ufunc(*map(np.asarray, inputs)))
    outs = options.get("out", ())
    if plainly and ufunc.nout == 1 and any(isinstance(x, np.matrix) for x in inputs):
        bare = [plain(x) if isinstance(x, np.matrix) else x for x in inputs]
        return np.asarray(call_ufunc(ufunc, method, bare, options)).view(np.matrix)
    for x in (*inputs, *outs):
        if hasattr(x, "__array_ufunc__") and not issubclass(type(x), (np.ndarray, Value)):
            if hasattr(x, "iloc") and any(isinstance(v, Value) for v in inputs):
                inputs = [as_array(v) if isinstance(v, Value) else v for v in inputs]
                return getattr(ufunc, method)(*inputs, **options)  # pandas takes only arrays
            return NotImplemented
    if method == "__call__" and not outs and ufunc.nout == 1 and not ufunc.signature:
        masks = [x.mask for x in inputs if isinstance(x, np.ma.MaskedArray)]
        if masks:
            bare = [x.data if isinstance(x, np.ma.MaskedArray) else x for x in inputs]
            data = call_ufunc(ufunc, method, bare, options)
            return np.ma.array(data, mask=reduce(np.logical_or, masks, np.zeros(data.shape, bool)))
    options = {key: x for key, x in options.items() if key not in ("out", "casting", "subok")}
    dtype = np.dtype(options.pop("dtype", None))
    if dtype.kind not in "fO" and name not in LOGICAL and not is_mask(inputs[0]):
        raise TypeError(f"np.{name} of Values gives floats, and cannot take dtype={dtype}")
    where = options.pop("where", True) if method == "__call__" else True
    with np.errstate(all="ignore"):  # as everywhere, an inf or a NaN is reported by backward()
        result = wrap(_run(ufunc, method, inputs, options))
    if name.endswith(_USERS_OWN) and isinstance(result, ValueArray) and not holds_values(result):
        result = plain(result)  # such as np.vectorize(lambda v: v.grad)
    elif name in LOGICAL:
        result = narrowed(result, bool)
    elif name == "frexp":
        result = result[0], narrowed(result[1])
    if not outs:
        return result
    if ufunc.nout == 1:
        return store(result, outs[0], name, where)
    return tuple(store(*pair, name, where) for pair in zip(result, outs, strict=True))


def _masks(inputs: Any) -> bool:
    """To NumPy, True + True is True."""
    return is_mask(inputs[0]) and is_mask(inputs[1])


@cache
def _loop(ufunc: Any) -> Any:
    """A ufunc over objects that does the work of `ufunc`, and has all its methods."""
    name = ufunc.__name__
    if name in OBJECT_LOOPS:
        return ufunc
    if name not in RULES:
        raise refusals.unsupported(name if hasattr(np, name) else f"scipy.special.{name}")
    return np.frompyfunc(RULES[name], ufunc.nin, ufunc.nout)


def _run(ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    name, arrays = ufunc.__name__, list(inputs)
    if name == "add" and method == "__call__" and _masks(inputs):
        ufunc = np.logical_or
    loop = ufunc if name.endswith(_USERS_OWN) else _loop(ufunc)
    for k, x in enumerate(inputs):
        arrays[k] = x if k == 1 and method in ("at", "reduceat") else plain(x)
    if name in VALUE_METHODS and method == "__call__" and set(map(type, arrays[0].flat)) == {Value}:
        loop = ufunc
    if method == "at" and arrays[0].dtype != object:
        raise refusals.float_buffer(f"{name}.at", inputs[0])
    if method == "reduce" and name in RULES:
        return _reduce(ufunc, arrays[0], **options)
    if method == "accumulate" and name in LOGICAL:
        arrays = [plain(each(entries.truth, *arrays))]
    return getattr(loop, method)(*arrays, **options)


def _reduce(
    ufunc: Any,
    a: Any,
    axis: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    initial: Any = None,
) -> Any:
    name, a = ufunc.__name__, a.astype(object, copy=False)
    axis = axis if a.ndim else None
    start = [initial] if isinstance(initial, SCALARS) else []
    if where is not True:
        if not start and ufunc.identity is None:
            raise ValueError(f"np.{name}.reduce has no identity, so where= needs initial=")
        blank = _NEUTRAL.get(name, ufunc.identity)
        if blank is None:
            raise TypeError(f"np.{name}.reduce of Values does not take where=")
        a = plain(each(entries.choose, np.broadcast_to(plain(where), a.shape), a, blank))
    if name in ("add", "multiply") and a.size and not start:
        return ufunc.reduce(a, axis, keepdims=keepdims)
    if not start and (name in LOGICAL or name == "hypot") and ufunc.identity is not None:
        start = [ufunc.identity]  # these change even a lone entry

    def total(row: list[Any]) -> Any:
        if not row:
            return ufunc.reduce(np.zeros(0)).item()  # the identity, or NumPy's error
        return ONE_NODE[name](*row) if name in ONE_NODE else reduce(RULES[name], row)

    found, shape = rows(a, axis, keepdims)
    return packed((total(start + row) for row in found), shape)


def _adopted(x: Any) -> Any:
    """An argument as NumPy's own code should see it, so that its steps come back to us."""
    if isinstance(x, Value):
        return as_array(x)
    if isinstance(x, np.ndarray):
        return wrap(plain(x))
    return x


def call_function(function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
    if not all(issubclass(kind, (np.ndarray, Value)) for kind in types):
        return NotImplemented
    note_solver(sys._getframe())
    if arrays := array_tracer():
        return arrays.function(function, args, options)
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    if name not in FUNCTIONS:
        raise refusals.unsupported(name)
    options = dict(options)
    if options.get("dtype") is not None and np.dtype(options["dtype"]).kind == "f":
        del options["dtype"]
    out = options.pop("out", None)
    try:
        with np.errstate(all="ignore"):
            rule = FUNCTIONS[name]
            result = rule(*args, **options) if rule else numpys_own(function, *args, **options)
    except TypeError as error:
        reason = re.sub(r"^\S+\(\) got an unexpected keyword", "it does not take the", str(error))
        raise TypeError(f"np.{name} of Values: {reason}") from error
    if name == "dot" and any(isinstance(x, np.matrix) for x in args):
        return store(np.asarray(result).view(np.matrix), out, name)
    return store(wrap(result), out, name)


def numpys_own(function: Any, /, *args: Any, **options: Any) -> Any:
    """Run NumPy's code for `function`. The ufuncs and functions that it calls come back to us."""
    args = tuple(map(_adopted, args))
    options = {key: _adopted(x) for key, x in options.items()}
    return _ANY_ARRAY.__array_function__(function, (np.ndarray,), args, options)


_ANY_ARRAY = np.zeros(0)
