"""What a function or a model can reach: above all, the random generators that it might draw from."""

from __future__ import annotations

import gc
import random
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..engine import Value
from .blame import is_library

_MOST_OBJECTS = 20_000  # nearest first, so a huge structure costs a bounded time
_ENDS = {float, int, str, bool, bytes, type(None), Value}


def reachable(*roots: object) -> Iterator[Any]:
    """The roots' attributes, items, closures and the globals that their code names, at any depth."""
    queue, seen = deque(roots), {id(root): root for root in roots}
    while queue and len(seen) < _MOST_OBJECTS:
        item = queue.popleft()
        yield item
        for other in _references(item):
            if type(other) not in _ENDS and id(other) not in seen:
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
    return [] if isinstance(item, (ModuleType, Value)) else gc.get_referents(item)


def _names(code: CodeType) -> list[str]:
    inner = (name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c))
    return [*code.co_names, *inner]


class Dice:
    """The global generators and those that `roots` can reach, as they are now."""

    def __init__(self, *roots: object) -> None:
        kinds = (random.Random, np.random.BitGenerator, np.random.RandomState)
        found = [item for item in reachable(*roots) if isinstance(item, kinds)]
        self.stateless = any(isinstance(item, random.SystemRandom) for item in found)
        self._generators = [] if self.stateless else [random, np.random, *found]
        self._states = [_state(generator) for generator in self._generators]

    def rolled(self) -> bool:
        pairs = zip(self._generators, self._states, strict=True)
        return self.stateless or not all(_same(_state(g), state) for g, state in pairs)

    def restore(self) -> None:
        for generator, state in zip(self._generators, self._states, strict=True):
            if isinstance(generator, np.random.BitGenerator):
                generator.state = state
            else:
                (getattr(generator, "setstate", None) or generator.set_state)(state)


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
