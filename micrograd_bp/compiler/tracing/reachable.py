"""What a function or a model can reach, through globals, closures, attributes and containers."""

from __future__ import annotations

import array
import dataclasses
import gc
import sys
from collections import Counter, deque
from collections.abc import Collection
from itertools import islice
from types import CellType, CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from ..._support.hooks import Long, Traced
from ..._support.tables import PLAIN_ARRAYS
from ..._support.user_lines import is_library
from ...engine import Value
from .places import Attributes, Contents, Entries, Length, Members
from .spies import Spy, real

MOST_ENTRIES = 20_000  # of data in all, which are copied to be put back
_MOST_OBJECTS, _MOST_ITEMS = 50_000, 500
_MOST_FOREIGN = 40
_SETTINGS = (int, float, str, np.float64, *PLAIN_ARRAYS)
_ENDS = {float, int, str, bool, bytes, type(None), np.float64, np.int64, Value, CodeType, FrameType}
_CONTAINERS = (dict, list, deque, set, bytearray, array.array, np.ndarray)
# Objects of these modules only hold what they were given.
_PLAIN = {"builtins", "types", "functools", "collections", "argparse"}


class Reach:
    """`found` has the objects, and `holders` those places in them that are the program's own.

    The inside of another package's object, such as a data frame or a logger, is its own affair.
    It is never put back or taken for state, and only its nearest numbers and arrays are watched.
    Data can be huge, so unless the search is `whole` it is bounded, and takes the nearest first.
    """

    def __init__(self, *roots: object, whole: bool = False) -> None:
        self.found: list[Any] = []
        self.holders: list[Entries] = []
        self.foreign: list[tuple[Any, Entries]] = []  # others' objects, and their plain data
        self.large: list[tuple[Any, Any]] = []  # arrays past the budget, each after its owner
        self.values: list[Value] = []
        self.has_code = False  # of the user's own
        self._budget = np.inf if whole else MOST_ENTRIES
        self._packages = {"micrograd_bp", *(_package(root) for root in roots if callable(root))}
        self._spaces: set[tuple[int, str]] = set()
        queue: list[tuple[Any, Any]] = [(root, None) for root in roots]
        seen, sizes = set(map(id, roots)), Counter[int]()
        for item, owner in queue:  # which grows meanwhile
            self.found.append(item)
            if type(item) is list and item and set(map(type, item)) == {Value}:  # a neuron's
                self.values += item
                self.holders += [Contents(item)] * (owner is None)
                continue
            inner, own = self._inside(item) if owner is None else (_referents(item), False)
            if not own:
                owner = item if owner is None else owner
                sizes[id(owner)] += 1
                if sizes[id(owner)] <= _MOST_FOREIGN:
                    self._note(owner, item)
            kinds = set(map(type, inner))
            if any(issubclass(kind, Value) for kind in kinds):
                self.values += [x for x in inner if issubclass(type(x), Value)]
            if kinds <= _ENDS or (len(seen) > _MOST_OBJECTS and not whole):
                continue
            for other in inner:
                if type(other) not in _ENDS and id(other) not in seen:
                    seen.add(id(other))
                    queue.append((other, owner))

    def _note(self, owner: Any, item: Any) -> None:
        is_array = type(item) in PLAIN_ARRAYS and item.dtype != object
        if is_array and item.size <= self._budget:
            self._budget -= item.size
            self.foreign.append((owner, Contents(item)))
        elif is_array:
            self._note_large(owner, item)
        elif type(item) is dict or (type(item).__dictoffset__ and not callable(item)):
            entries = item if type(item) is dict else getattr(item, "__dict__", {})
            names = [key for key, x in entries.items() if type(x) in _SETTINGS]
            self.foreign.append((owner, Entries(entries, names[:_MOST_FOREIGN])))

    def _note_large(self, owner: Any, item: Any) -> None:
        if not item.dtype.hasobject:
            self.large.append((owner, item))

    def of(self, kinds: Any) -> list[Any]:
        wanted = {kind for kind in set(map(type, self.found)) if issubclass(kind, kinds)}
        return [item for item in self.found if type(item) in wanted]

    def _inside(self, item: Any) -> tuple[list[Any], bool]:
        """What `item` holds, and whether that is the program's own."""
        kind = type(item)
        if kind is FunctionType:
            return self._function(item), True
        if kind is CellType:
            return self._hold(Attributes(item, ["cell_contents"])), True
        if issubclass(kind, type):
            # Our own models are looked into as well, since people patch their methods.
            closed = is_library(item.__module__) and not hasattr(item, "parameters")
            if closed or not self._owns(item):
                return [], True
            self.holders.append(Members(item))
            return [*vars(item).values(), *item.__bases__], True
        if issubclass(kind, (ModuleType, Value, Traced, Long)):
            return [real(item)] * (kind is Spy), True
        if issubclass(kind, _CONTAINERS):
            return self._container(item), True
        attributes = getattr(item, "__dict__", {}) if kind.__dictoffset__ else {}
        if "__wrapped__" in attributes:  # and not a wrapper's own cache or tapes
            return [attributes["__wrapped__"]], True
        if not self._owns(kind) and _package(kind) not in _PLAIN:
            return _referents(item), False
        if kind.__dictoffset__:
            self.holders.append(Entries(attributes))
        if hasattr(kind, "__slots__") and _package(kind) not in _PLAIN:
            members = (pair for cls in kind.__mro__ for pair in vars(cls).items())
            self._hold(Attributes(item, [n for n, x in members if type(x) is MemberDescriptorType]))
        others = [x for x in _referents(item) if x is not attributes]
        return [*others, *attributes.values(), kind], True

    def _owns(self, kind: type) -> bool:
        """Whether a class is the program's: of a script, of the roots' package, or a model."""
        package = _package(kind)
        script = not hasattr(sys.modules.get(package), "__path__") and not is_library(package)
        ours = any(_package(base) == "micrograd_bp" for base in kind.__mro__)
        return script or ours or package in self._packages or dataclasses.is_dataclass(kind)

    def _function(self, function: FunctionType) -> list[Any]:
        found: list[Any] = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        if is_library(function.__globals__.get("__name__")):
            return found
        self.has_code = True
        if vars(function):
            found.append(vars(function))
        names, spaces = _names(function.__code__), [function.__globals__]
        for space in spaces:  # its globals, and then those of the modules that it uses
            items = [space[name] for name in names if name in space]
            if space is vars(np) and "random" in names:  # it is loaded at first use
                items.append(np.random)
            if not is_library(space.get("__name__")):
                self._hold(Entries(space, [n for n in names if (id(space), n) not in self._spaces]))
                self._spaces.update((id(space), name) for name in names)
                found += items
            modules = [item for item in items if type(item) is ModuleType]
            found += modules
            spaces += [vars(m) for m in modules if not any(vars(m) is known for known in spaces)]
        return found

    def _container(self, item: Any) -> list[Any]:
        is_array = isinstance(item, (np.ndarray, bytearray, array.array))
        size = item.size if isinstance(item, np.ndarray) else len(item)
        if is_array:
            entries = item.flat if getattr(item, "dtype", None) == "O" else ()
        else:
            entries = item.values() if isinstance(item, dict) else item
        # Parameters and layers are the model, however many there are.
        first = next(iter(entries), None)
        is_model = isinstance(first, Value) or hasattr(type(first), "parameters")
        if isinstance(entries, np.flatiter):
            entries = item.flat
        if is_model or size + 20 <= self._budget:
            self._budget -= 0 if is_model else size + 20
            self.holders.append(Entries(item) if isinstance(item, dict) else Contents(item))
            return list(entries)
        if isinstance(item, list):
            self.holders.append(Length(item))
        elif isinstance(item, np.ndarray):
            self._note_large(item, item)
        return list(islice(entries, _MOST_ITEMS))

    def _hold(self, holder: Entries) -> list[Any]:
        if holder.names:
            self.holders.append(holder)
        return list(holder.read().values())


def _package(item: Any) -> str:
    return str(getattr(item, "__module__", "")).partition(".")[0]


def _referents(item: Any) -> list[Any]:
    if hasattr(type(item), "bit_generator"):
        return [item.bit_generator]
    if issubclass(type(item), (type, ModuleType, FunctionType, Value, Traced, Long)):
        return []
    return gc.get_referents(item)[: 20 * _MOST_ITEMS]


def _names(code: CodeType) -> Collection[str]:
    """Every global and attribute that the code could look up."""
    inner = (name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c))
    return dict.fromkeys([*code.co_names, *inner])
