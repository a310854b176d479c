"""What a private copy of the user's code finds under the libraries' names.

Objects are replaced by identity, so `from math import exp` is found too. The real modules, the
user's and the libraries', are never touched.
"""

from __future__ import annotations

import builtins
import inspect
import io
import logging
import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, wraps
from types import FrameType, MethodType, ModuleType
from typing import Any

import numpy as np

from ...captured import nodes
from ...captured.readings import Copier, Node, Substitute
from ...user_lines import is_library
from . import densities, linalg, solvers, special
from .buffers import Origin, as_objects, has_values, tagged
from .builtin import MATH, TYPES, of_math
from .numpy_calls import of_numpy, vectorized

Function = Callable[..., Any]

_signature = cache(inspect.signature)


def _when_given_values(original: Function, rule: Function) -> Function:
    def call(*args: Any, **options: Any) -> Any:
        if not has_values([*args, *options.values()]):
            return original(*args, **options)
        # A rule takes by name all that has a default.
        names = [
            x.name for x in _signature(original).parameters.values() if x.default is not x.empty
        ]
        bound = _signature(original).bind(*args, **options).arguments
        named = {name: bound[name] for name in names if name in bound}
        return rule(*args[: len(args) - len(named.keys() - options.keys())], **options | named)

    return call


# For each module, its rules by name, and what makes a substitute of an original and its rule.
_TABLES: dict[str, tuple[dict[str, Any], Function]] = {
    "math": (MATH, of_math),
    "scipy.special": (special.RULES, _when_given_values),
    "scipy.linalg": (linalg.RULES, _when_given_values),
    "scipy.spatial.distance": (linalg.DISTANCES, _when_given_values),
    "scipy.optimize": (solvers.ROOTS, solvers.substitute),
    "scipy.integrate": (solvers.INTEGRALS, solvers.substitute),
}


def is_within_an_original(frame: FrameType | None) -> bool:
    """Whether the library call that is under way is one of SciPy's that has a substitute."""
    while frame and is_library(module := str(frame.f_globals.get("__name__"))):
        name = frame.f_code.co_name
        if module.startswith("scipy.stats.") and name in densities.METHODS:
            return True
        if any(module.startswith(home) and name in rules for home, (rules, _) in _TABLES.items()):
            return True
        frame = frame.f_back
    return False


class Muting(Substitute):
    """It only keeps a copy from printing and writing, which a run on floats then does."""

    def __call__(self, item: Any, made: Any, node: Node | None) -> Any:
        if isinstance(node, nodes.Compiled) and made is not item:
            made.trace_no_more()
        elif item is logging or (isinstance(node, nodes.Output) and made is item):
            return io.StringIO() if isinstance(item, io.TextIOBase) else _Mute(item)
        return made

    def builtins(self, copy: Copier) -> dict[str, Any]:
        def imported(*args: Any, **options: Any) -> Any:
            return copy(builtins.__import__(*args, **options))

        return vars(builtins) | {"print": _silent, "open": _reading_only, "__import__": imported}


class Substitution(Muting):
    """One function's. It keeps the sites of the buffers that need Values."""

    def __init__(self) -> None:
        self.for_values: set[object] = set()

    @property
    def captured(self) -> set[object]:
        """The ids of the captured arrays that need Values."""
        return {site for site in list(self.for_values) if type(site) is int}

    def forget_arrays_outside(self, ids: Iterable[object]) -> None:
        self.for_values -= self.captured.difference(ids)

    def __call__(self, item: Any, made: Any, node: Node | None) -> Any:
        if isinstance(node, nodes.Array) and made is not item and item.dtype.kind in "biuf":
            if id(item) in self.for_values and item.dtype.kind == "f":
                return as_objects(item)
            return tagged(made, Origin(id(item), self.for_values))
        if type(item) is MethodType and densities.is_distribution(item.__self__):
            return getattr(densities.Distribution(item.__self__), item.__name__)
        return self.of_library(super().__call__(item, made, node))

    def builtins(self, copy: Copier) -> dict[str, Any]:
        return super().builtins(copy) | {"float": TYPES[float], "int": TYPES[int]}

    def of_library(self, item: Any) -> Any:
        kind = type(item)
        if issubclass(kind, ModuleType):
            is_ours = item.__name__.partition(".")[0] in ("math", "numpy", "scipy")
            return _Members(item, self) if is_ours and "random" not in item.__name__ else item
        if item is np.float64:
            return TYPES[item]
        if item is np.vectorize:
            return vectorized
        if kind is np.vectorize:
            return vectorized(
                item.pyfunc, item.otypes, excluded=item.excluded, signature=item.signature
            )
        if densities.is_distribution(item):
            return densities.Distribution(item)
        if kind is np.ufunc:
            return _Members(item, self)
        name = getattr(item, "__name__", "") if kind in _function_types() else ""
        for module, (rules, make) in _TABLES.items():
            if name in rules and getattr(sys.modules.get(module), name, None) is item:
                return _named(make(item, rules[name]), item)
        module = str(getattr(item, "__module__", "")) if name else ""
        is_method = isinstance(getattr(item, "__self__", None), np.ufunc) if name else False
        if is_method or (module.partition(".")[0] == "numpy" and "random" not in module):
            return _named(of_numpy(item, self.for_values), item)
        return item


class _Members(Substitute):
    """A library's module, or a ufunc."""

    def __init__(self, target: Any, substitution: Substitution) -> None:
        self.__target, self.__substitution = target, substitution
        self.__call = of_numpy(target, substitution.for_values) if callable(target) else target

    __call__ = property(lambda self: self.__call)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_Members"):
            raise AttributeError(name)
        found = vars(self)[name] = self.__substitution.of_library(getattr(self.__target, name))
        return found


class _Mute(Substitute):
    """`logging`, a logger, or a stream of bytes."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        if name in ("getLogger", "getChild"):
            return lambda *args: _Mute(found(*args))
        return _silent if callable(found) else found


@cache
def _function_types() -> set[type]:
    return {type(f) for f in (np.array, np.sum, np.eye, np.add.reduce)}


def _named(substitute: Function, original: Any) -> Function:
    return wraps(original, updated=())(substitute)


def _silent(*_: Any, **__: Any) -> None:
    pass


def _reading_only(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
    writes = not set(mode).isdisjoint("wax+")
    return open(os.devnull if writes else file, mode.replace("x", "w"), *args, **options)
