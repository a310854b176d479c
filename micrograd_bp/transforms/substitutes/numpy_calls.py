"""NumPy's functions on lists and on plain arrays of Values, and the float arrays that they make."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...arrays.value_array import as_array, wrap
from ...engine import Value
from .buffers import Buffer, Origin, has_values, placed, site_of, tagged
from .builtin import TypeSubstitute
from .operands import adopted, operand

Function = Callable[..., Any]

# A trace must be the same each time.
_EMPTY: dict[str, Function] = {"empty": np.zeros, "empty_like": np.zeros_like}


def of_numpy(original: Function, for_values: set[object]) -> Function:
    """Its arrays of Values are ours, and its new arrays of numbers know their site."""
    name = getattr(original, "__name__", "")
    original = _EMPTY.get(name, original)

    def call(*args: Any, **options: Any) -> Any:
        args = tuple(x.real if type(x) is TypeSubstitute else x for x in args)
        options = {key: x.real if type(x) is TypeSubstitute else x for key, x in options.items()}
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
        found = adopted(original(*args, **options))
        return found if dtype is None else found.astype(dtype, copy=False)
    args, options = list(map(adopted, args)), {key: adopted(x) for key, x in options.items()}
    # A list may stand for one array, which NumPy would make a plain one, or for several.
    if not name.endswith(("stack", "concatenate", "block", "select", "multi_dot", "choose")):
        with suppress(ValueError, TypeError):
            args = [operand(x) if _is_table(x) else x for x in args]
    return adopted(original(*args, **options))


def vectorized(pyfunc: Any = None, otypes: Any = None, **options: Any) -> Any:
    """`np.vectorize`, which would take the type of all results from `otypes`, or from the first."""
    if pyfunc is None:
        return partial(vectorized, otypes=otypes, **options)

    def call(*args: Any, **named: Any) -> Any:
        with suppress(TypeError):
            return adopted(np.vectorize(pyfunc, otypes, **options)(*args, **named))
        return wrap(np.vectorize(pyfunc, "O" * len(otypes or "d"), **options)(*args, **named))

    return call


def _is_table(x: Any) -> bool:
    return type(x) in (list, tuple) and has_values(x) and not callable(x[0])
