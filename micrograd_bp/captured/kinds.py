"""Which kind of node an object is, and whether it is the user's or a library's."""

from __future__ import annotations

import gc
import logging
import operator
import random
import re
import sys
import threading
import weakref
from abc import ABCMeta
from collections.abc import Callable, Collection, Iterator, MappingView, Sequence
from contextlib import suppress
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta, tzinfo
from enum import Enum
from functools import cache, partial
from numbers import Number
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GenericAlias,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    UnionType,
)
from typing import Any, Generic

import numpy as np

from .._support.hooks import Traced, TracedArray
from ..arrays import ValueArray
from ..data.ndarrays import PLAIN_ARRAYS
from ..engine import Value
from ..op_table import Op
from . import code, nodes
from .fingerprints import generator_types, is_output
from .readings import ABSENT, Node, Substitute, Substitution
from .unknown import Unknown

ATOMS = {float, int, bool, str, bytes, complex, range, type(None), type(...), object, CodeType}
ATOMS |= {kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)}
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_IMMUTABLE: tuple[type, ...] = (date, time, timedelta, tzinfo, Number, PurePath, re.Pattern, Enum)
_IMMUTABLE += (GenericAlias, UnionType, np.dtype, np.finfo, np.iinfo)
_LEVELS = {"level", "isEnabledFor", "getEffectiveLevel"}
_CACHE = type(cache(len))
_WRAPPERS = (MappingView, MappingProxyType, frozenset, slice, np.ufunc, operator.itemgetter)
# Instances of these modules' classes only hold what they were given.
_PLAIN = {"builtins", "types", "collections", "argparse", "functools", "micrograd_bp"}
# Code that names only these packages, and none of those names, is known to read nothing else.
_PURE = {"builtins", "math", "cmath", "operator", "_operator", "itertools", "functools", "abc"}
_PURE |= {"_functools", "collections", "typing", "dataclasses", "types", "numpy", "micrograd_bp"}
IMPURE = {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap"}
IMPURE |= {"random", "default_rng", "RandomState", "SeedSequence", "lib"}
IMPURE |= {"eval", "exec", "open", "input"}


class Classifier:
    """The package that defines one of the `roots` counts as the user's."""

    substitution: Substitution | None = None

    def __init__(self, roots: Sequence[object]) -> None:
        self.names: set[str] = set()  # that the user's code has
        self.packages: set[str] = set()  # of the libraries that it uses
        self.modules: list[nodes.Module] = []
        self.is_pure = True  # known to run no code but what is found, and arithmetic
        self._own = set(filter(None, map(_package_of, roots)))
        self._ordinary: set[type] = {list, dict}  # classes whose instances are simply copied
        self._is_users_class: Callable[[type], bool] = cache(self._users_class)

    def is_users(self, space: code.Namespace) -> bool:
        return not code.is_installed(space) or code.package(space) in self._own

    def classify(self, item: Any, lenient: bool) -> Node | None:
        """None for what never changes."""
        kind = type(item)
        if kind in self._ordinary:
            return nodes.Instance(item)
        if kind is tuple:
            return None if set(map(type, item)) <= ATOMS else nodes.Instance(item)
        if kind in (*PLAIN_ARRAYS, ValueArray):
            return nodes.Array(item)
        if kind is CellType:
            return nodes.Cell(item)
        if issubclass(kind, ModuleType):
            self.modules.append(module := nodes.Module(item))
            module.is_users = self.is_users(vars(item))
            module.is_trusted = code.is_trusted(vars(item))
            self._uses(vars(item))
            return module
        if kind is np.vectorize and self.substitution:
            return nodes.Bundle(item, [item.pyfunc], partial(_vectorized, item))
        if issubclass(kind, type):
            return self._class(item, lenient)
        if kind is FunctionType:
            return self._function(item)
        if kind in (BuiltinFunctionType, MethodWrapperType) or "cython_func" in kind.__name__:
            return self._builtin(item)
        return nodes.bundle(item) or self._instance(item, lenient)

    def _uses(self, space: code.Namespace, name: str = "") -> None:
        if not self.is_users(space):
            self.packages.add(code.package(space))
            self.is_pure = self.is_pure and code.package(space) in _PURE and name not in IMPURE

    def _users_class(self, kind: type) -> bool:
        return self.is_users(code.home(kind))

    def _class(self, kind: type, lenient: bool) -> Node | None:
        space = code.home(kind)
        self._uses(space, kind.__name__)
        if kind in (date, datetime) and self.names & code.NOW:
            return nodes.Opaque(kind, code.CLOCK)
        # People patch the methods of our models and of Value.
        patchable = code.package(space) == "micrograd_bp" and hasattr(kind, "parameters")
        if kind is getattr(sys.modules.get("decimal"), "Decimal", None):
            context = sys.modules["decimal"].getcontext
            return nodes.Probe(kind, lambda: {"prec": context().prec, "mode": context().rounding})
        # Another package may keep its settings on a class, as mpmath does.
        has_settings = not lenient and not code.is_trusted(space)
        if not (self.is_users(space) or patchable or has_settings or kind is Value):
            return None
        node = nodes.Class(kind)
        node.is_librarys = has_settings and not self.is_users(space)
        hooks = [base for base in kind.__mro__[1:-1] if "__init_subclass__" in vars(base)]
        node.can_be_copied = (
            self.is_users(space)
            and type(kind) in (type, ABCMeta)
            and hooks in ([], [Generic])
            and not issubclass(kind, (Value, BaseException))  # the caller may be handed those
        )
        return node

    def _function(self, function: FunctionType) -> Node | None:
        is_users = self.is_users(function.__globals__)
        if not is_users:
            self._uses(function.__globals__, function.__name__)
            # A library's function holds nothing of the user's, unless it was made for them.
            module = getattr(sys.modules.get(function.__module__), "__dict__", {})
            if not self.is_users(module) and "<locals>" not in function.__qualname__:
                return None
        node = nodes.Function(function)
        node.is_users = is_users
        return node

    def _builtin(self, function: Any) -> Node | None:
        owner, name = getattr(function, "__self__", None), function.__name__
        if name == "seed" and function is getattr(sys.modules.get("numpy.random"), "seed", None):
            owner = np.random.random.__self__  # type: ignore[attr-defined]
        if type(function) is BuiltinFunctionType and (source := code.outside_source(function)):
            self.is_pure = False
            return nodes.Opaque(function, source)
        if owner is None or type(owner) is ModuleType:
            module = str(function.__module__).partition(".")[0]
            self.is_pure = self.is_pure and module in _PURE and name not in IMPURE
            return None
        return nodes.Bundle(function, [owner], lambda new: getattr(new, name))

    def _instance(self, item: Any, lenient: bool) -> Node | None:
        kind: Any = type(item)
        space = code.home(kind)
        name, is_users = code.package(space), self._is_users_class(kind)
        self._uses(space)
        tracing = name == "micrograd_bp" and ".compiler." in kind.__module__
        if tracing and hasattr(kind, "on_floats"):
            return nodes.Compiled(item)
        if name == "micrograd_bp" and issubclass(kind, np.ndarray):
            return nodes.Array(item)
        if tracing or issubclass(kind, (Op, Traced, TracedArray, *_LOCKS, Unknown, Substitute)):
            return None
        if issubclass(kind, logging.Logger) and self.names & _LEVELS:
            return nodes.Probe(item, lambda: {"level": item.getEffectiveLevel()})
        if issubclass(kind, logging.Logger) or is_output(item):
            return nodes.Output(item)
        if kind is ContextVar:
            return nodes.Probe(item, lambda: {item.name: item.get(ABSENT)})
        if issubclass(kind, threading.local):
            return nodes.Probe(item, lambda: vars(item) | {"__class__": kind})
        if kind in weakref.ProxyTypes:
            with suppress(ReferenceError, AttributeError):
                return nodes.Bundle(item, [item.__repr__.__self__], None)
            return None
        if issubclass(kind, generator_types()) and not issubclass(kind, random.SystemRandom):
            return nodes.Generator(item)
        if issubclass(kind, (Iterator, random.SystemRandom)) and not is_users:
            self.is_pure = False
            return nodes.Opaque(item)
        if kind is _CACHE:
            return nodes.Cache(item)
        if issubclass(kind, (*_WRAPPERS, weakref.ref)) and not is_users:
            parts = [item()] if issubclass(kind, weakref.ref) else gc.get_referents(item)
            if kind is np.ufunc:  # one from np.frompyfunc holds a function
                parts = [x for x in parts if type(x) in (FunctionType, MethodType, partial)]
            return None if set(map(type, parts)) <= ATOMS else nodes.Bundle(item, parts, None)
        if not is_users and code.is_trusted(space) and _is_constant(item, space):
            self._uses(space, getattr(item, "__name__", ""))
            return None
        is_plain = is_users or name in _PLAIN or hasattr(kind, "__dataclass_fields__")
        if (is_plain or (lenient and not code.is_trusted(space))) and nodes.layout(kind):
            node = nodes.Instance(item)
            is_primitive = name == "micrograd_bp" and kind.__name__ == "Primitive"
            is_unique = hasattr(kind, "__del__") or issubclass(kind, Enum)
            # Compiled code calls the real primitive, and a copy's __del__ would close real things.
            node.can_be_copied = not (is_primitive or is_unique)
            if node.can_be_copied and is_plain and (is_users or name == "micrograd_bp"):
                self._ordinary.add(kind)
            return node
        self.is_pure = False
        try:
            return nodes.Foreign(item, self._is_users_class)
        except Exception:
            is_decorator = callable(item) and hasattr(item, "__wrapped__")
            return (
                nodes.Bundle(item, [item.__wrapped__], None) if is_decorator else nodes.Opaque(item)
            )


def _vectorized(old: Any, function: Any) -> Any:
    return np.vectorize(function, old.otypes, excluded=old.excluded, signature=old.signature)


def _is_constant(item: Any, space: code.Namespace) -> bool:
    """Whether a trusted library's object is one of its functions, or is a value like a date."""
    kind: Any = type(item)
    if issubclass(kind, _IMMUTABLE) or code.package(space) == "typing":
        return True
    is_function = kind.__name__ in ("_ArrayFunctionDispatcher", "_tuplegetter")
    if is_function or hasattr(kind, "__objclass__"):
        return True
    is_own = code.package(space) != "os" and not issubclass(kind, Collection)
    return is_own and any(item is x for x in list(space.values()))  # such as scipy.stats.norm


def _package_of(root: Any) -> str:
    """A function that is handed to us is the user's, even if they have installed it."""
    for _ in range(20):
        if type(root) is FunctionType:
            space = root.__globals__
            return "" if code.is_trusted(space) else code.package(space)
        if type(root) in (partial, MethodType):
            root = root.func if type(root) is partial else root.__func__
        elif hasattr(type(root), "zero_grad") and hasattr(type(root), "get_vector"):
            root = getattr(type(root), "__call__", None)  # noqa: B004
        elif type(root).__module__.startswith("micrograd_bp."):
            root = getattr(root, "__wrapped__", None)
        else:
            break
    return ""
