"""What a function or a model can reach, such as the random generators that it might draw from."""

from __future__ import annotations

import gc
import random
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..engine import Value
from ..module import Module
from .blame import is_library

# Data can be huge, so the search is bounded. It takes the nearest objects first.
_MOST_OBJECTS, _MOST_ITEMS = 20_000, 500
_ENDS = {float, int, str, bool, bytes, type(None), Value}
# Names through which code can get numbers that no generator of ours accounts for.
_ENTROPY = {"default_rng", "Random", "RandomState", "SystemRandom", "secrets", "urandom", "time"}
_ENTROPY |= {"rand", "randn", "perf_counter", "now"}


def reachable(*roots: object) -> Iterator[Any]:
    """The roots' attributes, items and closures, and the globals that their code names."""
    queue, seen = deque(roots), {id(root): root for root in roots}
    while queue:
        item = queue.popleft()
        yield item
        if len(seen) < _MOST_OBJECTS:
            others = [other for other in _references(item) if type(other) not in _ENDS]
            for other in others[:_MOST_ITEMS]:
                if id(other) not in seen:
                    seen[id(other)] = other
                    queue.append(other)


def held_values(root: object) -> list[Value]:
    """The leaf Values that `root` holds."""
    found = (other for item in reachable(root) for other in _references(item))
    return [other for other in found if isinstance(other, Value) and not other._inputs]


def _references(item: Any) -> list[Any]:
    if isinstance(item, FunctionType):
        found = [item.__closure__, item.__defaults__, item.__kwdefaults__]
        if not is_library(item.__module__):
            names = _names(item.__code__)
            found += [item.__globals__.get(name) for name in names]
            modules = [m for m in found if isinstance(m, ModuleType) and not is_library(m.__name__)]
            found += [vars(module).get(name) for module in modules for name in names]
        return found
    if isinstance(item, type):
        return [] if is_library(item.__module__) else [*vars(item).values(), *item.__bases__]
    if isinstance(item, np.ndarray):
        return list(item.flat) if item.dtype == object else []
    if isinstance(item, np.random.Generator):
        return [item.bit_generator]
    if type(item).__name__ == "Jitted":  # and not its tapes
        return [item.__wrapped__]
    return [] if isinstance(item, (ModuleType, Value)) else gc.get_referents(item)


def _names(code: CodeType) -> list[str]:
    inner = (name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c))
    return [*code.co_names, *inner]


class Before:
    """The state that a trial run of `roots` could disturb: random generators, and Modules."""

    def __init__(self, *roots: object) -> None:
        found = list(reachable(*roots))
        kinds = (random.Random, np.random.BitGenerator, np.random.RandomState)
        own = [x for x in found if isinstance(x, kinds) and not isinstance(x, random.SystemRandom)]
        self._generators: list[Any] = [(g, _state(g)) for g in (random, np.random, *own)]
        self._modules = [(x, dict(vars(x))) for x in found if isinstance(x, Module)]
        code = (x for x in found if isinstance(x, FunctionType) and not is_library(x.__module__))
        self.may_vary = any(isinstance(x, random.SystemRandom) for x in found) or any(
            not _ENTROPY.isdisjoint(_names(function.__code__)) for function in code
        )

    def rolled(self) -> bool:
        """Whether a random number has been drawn."""
        return not all(_same(_state(generator), state) for generator, state in self._generators)

    def restore(self) -> None:
        for generator, state in self._generators:
            if isinstance(generator, np.random.BitGenerator):
                generator.state = state
            else:
                (getattr(generator, "setstate", None) or generator.set_state)(state)
        for module, attributes in self._modules:
            vars(module).clear()
            vars(module).update(attributes)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return (
        generator.getstate()
        if hasattr(generator, "getstate")
        else generator.get_state(legacy=False)
    )


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return all(_same(a[key], b[key]) for key in a)
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)
