"""A private copy of all that a function can reach, on which it can run and leave no mark.

What the copy's objects gain or lose is that run's doing, whatever other threads do meanwhile.
"""

from __future__ import annotations

import random
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, TypeVar

from . import nodes
from .fingerprints import state_of
from .kinds import ATOMS
from .reach import Reach
from .readings import WHOLE, Node, Place, Reading, differences

T = TypeVar("T")
# By the address of a place: what stands there, given a function that makes the copy of its content.
Substitutes = Mapping[tuple[Any, Any], Callable[[Callable[[], Any]], Any]]

_OF_EVERY_MODULE = ("__name__", "__file__", "__package__", "__spec__", "__path__", "__builtins__")


class Restart(BaseException):
    """The substitution has learnt something. The user's `except Exception` must not hide this."""


class Originals:
    """The real objects, behind the interface of a copy."""

    def __init__(self, reach: Reach) -> None:
        self.reach = reach

    def __call__(self, item: Any) -> Any:
        return item

    def original(self, item: Any) -> Any:
        return item

    def owns(self, item: Any) -> bool:
        """Whether the function held `item` before it began to run."""
        return id(item) in self.reach.nodes or id(item) in self.reach.variables

    def then(self, later: Originals) -> Originals:
        """For a copy that was made of this one."""
        return _Twice(self, later)


class _Twice(Originals):
    def __init__(self, first: Originals, later: Originals) -> None:
        self.reach, self._first, self._later = later.reach, first, later

    def __call__(self, item: Any) -> Any:
        return self._later(self._first(item))

    def original(self, item: Any) -> Any:
        return self._first.original(self._later.original(item))


class Copy(Originals):
    """Call it with an object for that object's copy. Values and libraries stay themselves.

    Arrays are read-only views, unless it is `writable`. The `overrides` stand for some of the
    libraries' functions, by their ids, under whatever name the user's code has for one.
    """

    def __init__(
        self,
        reach: Reach,
        substitutes: Substitutes,
        writable: bool = False,
        overrides: Mapping[int, Any] | None = None,
    ) -> None:
        self.reach, self.writable, self._substitutes = reach, writable, substitutes
        self._overrides = overrides or {}
        self._copies: dict[int, Any] = {}
        self._originals: dict[int, Any] = {}
        self._replaced: dict[int, tuple[Any, Any]] = {}  # with its item, so that no id recurs
        self._modules: dict[int, ModuleType] = {}
        self._unfilled: deque[tuple[Node, Any]] = deque()
        self._keyed: dict[Any, list[Any]] = {}
        for address, key in substitutes:
            if key is not WHOLE:
                self._keyed.setdefault(address, []).append(key)
        self._filled: list[tuple[Node, Any, Any]] = []
        self._draws = [(g, state_of(g)) for g in _shared_generators(reach)]
        self._rewind = _rewinder() if not reach.is_pure and is_alone() else None
        if not (substitutes or reach.has_code) and reach.is_pure:  # our own models change nothing
            self._copies = {id(node.target): node.target for node in reach.nodes.values()}
        for root in reach.roots:
            if root.address == id(root.target):
                self._copy(root.target)
        self._fill()

    def __call__(self, item: Any) -> Any:
        if id(item) in self._overrides:
            made = self._overrides[id(item)]
        else:
            made = self._copy(item) if id(item) in self.reach.nodes else item
        if (substitution := self.reach.substitution) is None or type(item) in ATOMS:
            return made
        if id(item) not in self._replaced:
            new = substitution(item, made, self.reach.nodes.get(id(item)))
            self._replaced[id(item)], self._originals[id(new)] = (new, item), item
        return self._replaced[id(item)][0]

    def original(self, item: Any) -> Any:
        return self._originals.get(id(item), item)

    def owns(self, item: Any) -> bool:
        return id(item) in self._originals or super().owns(item)

    def changes(self) -> list[Place]:
        return [Place(node, key) for node, *pair in self._filled for key in _changes(node, *pair)]

    def drew(self) -> bool:
        """Whether a random number has been drawn."""
        return any(state_of(generator) != state for generator, state in self._draws)

    def skip_a_draw(self) -> None:
        """In each generator that is the copy's own."""
        for k, (generator, _) in enumerate(self._draws):
            if self.original(generator) is not generator:
                (getattr(generator, "random", None) or generator.random_raw)()
                self._draws[k] = generator, state_of(generator)

    def drawn(self) -> list[Any] | None:
        """The states of the generators that were used; None if one is not the copy's own."""
        used = [g for g, state in self._draws if state_of(g) != state]
        return list(map(state_of, used)) if all(self.original(g) is not g for g in used) else None

    def discard(self) -> None:
        """Let go of what a run stored. The copy lies in cycles, and would keep its graph alive."""
        for node, target, before in self._filled:
            if isinstance(node, nodes.Array):
                node.write(target, before[0] if before else Reading({}))
            elif _changes(node, target, before):
                node.write(target, before)
        if self._rewind:
            self._rewind()

    def base(self, array: Any) -> Any:
        return self._copy(array)

    def module(self, space: dict[str, Any]) -> ModuleType:
        if id(space) not in self._modules:
            module = self._modules[id(space)] = ModuleType("")
            vars(module).update({name: space[name] for name in _OF_EVERY_MODULE if name in space})
            if self.reach.substitution:
                vars(module)["__builtins__"] = self.reach.substitution.builtins(self)
            self._originals[id(vars(module))] = space
            self._unfilled += ((node, vars(module)) for node in self.reach.variables[id(space)])
        return self._modules[id(space)]

    def library(self, module: ModuleType) -> ModuleType:
        """Itself, unless it has something that must be replaced, as `np.random` has."""
        self._copies[id(module)], space = module, vars(module)
        found = {
            node.name: self._translated(node).fields[node.name]
            for node in self.reach.variables[id(space)]
        }
        named = self.reach.names.intersection(space)
        overrides = self._overrides
        found |= {
            name: overrides[id(space[name])] for name in named if id(space[name]) in overrides
        }
        if all(item is space.get(name) for name, item in found.items()):
            return module
        clone = ModuleType(module.__name__)
        vars(clone).update(space | found)
        return clone

    def _copy(self, item: Any) -> Any:
        address = id(item)
        if address not in self._copies:
            node = self.reach.nodes.get(address) or nodes.Array(item)
            substitute = self._substitutes.get((address, WHOLE))
            made = substitute(lambda: self._blank(node)) if substitute else self._blank(node)
            self._copies[address], self._originals[id(made)] = made, item
            attributes = node.reading.fields.get("__dict__")
            if node.is_copied and not substitute and attributes is not None:
                self._adopt(attributes, made.__dict__)
        return self._copies[address]

    def _adopt(self, attributes: dict[str, Any], new: dict[str, Any]) -> None:
        """Not every object lets its `__dict__` be replaced, so the one that it has is filled."""
        node = self.reach.nodes[id(attributes)]
        is_free = (
            node.address not in self._copies and (node.address, WHOLE) not in self._substitutes
        )
        if node.is_copied and is_free and type(attributes) is dict:
            self._copies[id(attributes)], self._originals[id(new)] = new, attributes
            self._unfilled.append((node, new))

    def _blank(self, node: Node) -> Any:
        if not node.is_copied:
            return node.target
        new = node.blank(self)
        self._originals[id(new)] = node.target
        if isinstance(node, nodes.Generator):
            self._draws.append((new, state_of(new)))
        elif node.is_mutable:
            self._unfilled.append((node, new))
        return new

    def _fill(self) -> None:
        done, hashed = [], []
        while self._unfilled:
            node, target = self._unfilled.popleft()
            fields, entries = self._translated(node)
            done.append((node, target))
            if isinstance(node, nodes.Instance) and (node.is_dict or node.base is set):
                keys = node.reading.entries
                if node.children and not set(map(type, keys)) <= ATOMS:
                    hashed.append((node, target, fields, entries))  # once its keys are whole
                    continue
            node.write(target, _reading(node, fields, entries))
        for node, target, fields, entries in reversed(hashed):
            node.write(target, _reading(node, fields, entries))
        self._filled = [(node, target, _snapshot(node, target)) for node, target in done]

    def _translated(self, node: Node) -> Reading:
        """The node's reading, with copies for its objects. A dict's entries come as pairs."""
        fields, entries = node.reading
        is_dict = type(entries) is dict
        copy, replaced = self, {}
        for key in self._keyed.get(node.address, ()):
            content = Place(node, key).content
            replaced[key] = self._substitutes[node.address, key](lambda x=content: copy(x))  # type: ignore[misc]
        fields = {
            name: replaced[name] if name in replaced else copy(x) for name, x in fields.items()
        }
        may_hold_functions = self.reach.substitution and not set(map(type, node.held())) <= ATOMS
        if not (node.children or replaced or may_hold_functions):
            return Reading(fields, entries.items() if is_dict else entries)
        if is_dict:
            entries = [
                (copy(key), replaced[key] if key in replaced else copy(x))
                for key, x in entries.items()
            ]
            return Reading(fields, entries)
        return Reading(fields, list(map(copy, entries)))


def _reading(node: Node, fields: dict[str, Any], entries: Any) -> Reading:
    return Reading(fields, dict(entries) if type(node.reading.entries) is dict else entries)


def _snapshot(node: Node, target: Any) -> Any:
    if isinstance(node, nodes.Foreign):
        return node.fingerprint(target)
    if not isinstance(node, nodes.Array):
        return node.read(target)
    return (node.read(target), target.tobytes()) if target.flags.writeable else None


def _changes(node: Node, target: Any, before: Any) -> list[Any]:
    if isinstance(node, nodes.Array):
        return [WHOLE] if before and target.tobytes() != before[1] else []
    if isinstance(node, nodes.Foreign):
        now = node.fingerprint(target)
        return [] if before.matches(now) and before.buffers == now.buffers else [WHOLE]
    return differences(before, node.read(target))


def harmlessly(reach: Reach, run: Callable[[Copy], T], substitutes: Substitutes | None = None) -> T:
    """What `run` gives on a copy."""
    writable = False
    while True:
        copy = Copy(reach, substitutes or {}, writable)
        try:
            return run(copy)
        except Restart:
            continue
        except Exception as error:
            if writable or not is_about_writing(error):
                raise
            writable = True
        finally:
            copy.discard()


def is_about_writing(error: BaseException | None) -> bool:
    """Whether it comes of an array's being read-only."""
    while error and not re.search("read-only|(?i:writ(e?)able)", str(error)):
        error = error.__context__
    return error is not None


def is_alone() -> bool:
    """Whether no other thread can be running the user's code."""
    return sum(thread.name != "micrograd_bp" for thread in threading.enumerate()) == 1


def global_generators() -> list[Any]:
    module = sys.modules.get("numpy.random")
    return [random.random.__self__, *([module.random.__self__] if module else [])]  # type: ignore[attr-defined]


def _shared_generators(reach: Reach) -> list[Any]:
    """Those that a run would draw from as they are. Another thread may use a global one."""
    found = [node.target for node in reach.of(nodes.Generator) if node.shared]
    if "torch" in reach.packages:
        found.append(sys.modules["torch"].default_generator)
    return found + (global_generators() if not reach.is_pure and is_alone() else [])


def _rewinder() -> Callable[[], None]:
    module = sys.modules.get("numpy.random")
    python, numpy = random.getstate(), module and module.get_state(legacy=False)

    def rewind() -> None:
        random.setstate(python)
        if module:
            module.set_state(numpy)

    return rewind
