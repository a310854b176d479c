"""What a function or a model can reach, such as the random generators that it might draw from."""

from __future__ import annotations

import dis
import gc
import random
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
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
# Names through which code can tell a number's stand-in from the number.
_TYPES = {"type", "dtype", "copy", "empty_like", "full_like", "ones_like", "zeros_like"}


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


@lru_cache(maxsize=1024)
def _tests_for_bool(code: CodeType) -> bool:
    """Whether it has `x is True`, `x is False` or such a `case`, where x is no attribute."""
    if any(_tests_for_bool(c) for c in code.co_consts if isinstance(c, CodeType)):
        return True
    steps = dis.get_instructions(code) if any(type(c) is bool for c in code.co_consts) else ()
    return any(
        x.opname != "LOAD_ATTR" and type(constant.argval) is bool and test.opname == "IS_OP"
        for (x, constant), (_, test) in pairwise(pairwise(steps))
    )


class _Counter:
    """Stands in for a number that may be counted on with. Any other use raises TypeError."""

    __eq__ = __bool__ = None  # type: ignore[assignment]

    def __add__(self, step: object) -> Any:
        return self if isinstance(step, (int, float)) else NotImplemented

    __sub__ = __add__


class Before:
    """What a trial run of `roots` could disturb, and what their code could do to a trace."""

    def __init__(self, *roots: object) -> None:
        found = list(reachable(*roots))
        kinds = (random.Random, np.random.BitGenerator, np.random.RandomState)
        own = [x for x in found if isinstance(x, kinds) and not isinstance(x, random.SystemRandom)]
        self._generators: list[Any] = [(g, _state(g)) for g in (random, np.random, *own)]
        self._modules = [(x, dict(vars(x))) for x in found if isinstance(x, Module)]
        functions = (x for x in found if isinstance(x, FunctionType))
        code = [function.__code__ for function in functions if not is_library(function.__module__)]
        names = {name for each in code for name in _names(each)}
        entropy = any(isinstance(x, random.SystemRandom) for x in found)
        self.may_vary = entropy or not _ENTROPY.isdisjoint(names)
        self.asks_types = not _TYPES.isdisjoint(names)
        self.wants_bools = any(map(_tests_for_bool, code))

    def altered(self) -> list[tuple[dict[str, Any], str, Any]]:
        """Each attribute of a Module that has been replaced: where it is, its name, what it was."""
        return [
            (vars(module), name, old)
            for module, attributes in self._modules
            for name, old in attributes.items()
            if vars(module).get(name) is not old
        ]

    def reads_a_counter(self, run: Callable[[], object]) -> bool:
        """Whether `run` depends on a number that it changes, as a warm-up does after many calls."""
        counters = [
            (attributes, name, attributes[name])
            for attributes, name, old in self.altered()
            if type(old) in (int, float) and type(attributes.get(name)) in (int, float)
            if attributes[name] != old
        ]
        try:
            for attributes, name, _ in counters:
                attributes[name] = _Counter()
            if counters:
                run()
        except Exception:
            return True
        finally:
            for attributes, name, number in counters:
                attributes[name] = number
        return False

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
