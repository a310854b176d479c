"""An object as it was when it was found, and the places at which it has changed since."""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_
from types import (
    ModuleType,
)
from typing import Any, NamedTuple, Protocol

import numpy as np

ABSENT: Any = object()
WHOLE: Any = object()  # as a key: the contents of an object, taken together
CHEAP = 250  # the cost up to which contents are copied without asking whether they are read


class Substitute:
    """It stands for a library's object in a copy, and holds nothing of the user's."""


class Substitution(Protocol):
    def __call__(self, item: Any, made: Any, node: Node | None) -> Any:
        """What stands for `item`, whose plain copy is `made`."""

    def builtins(self, copy: Copier) -> dict[str, Any]: ...


class Copier(Protocol):
    writable: bool

    def __call__(self, item: Any) -> Any: ...

    def base(self, array: Any) -> Any: ...

    def module(self, space: dict[str, Any]) -> ModuleType: ...

    def library(self, module: ModuleType) -> ModuleType: ...


class Reading(NamedTuple):
    fields: dict[str, Any]
    entries: Any = ()  # a dict or a list


class Node:
    """An object, and what it held when it was found."""

    can_be_copied = True
    is_mutable = True
    is_librarys = False  # so that what it holds, and cannot be compared, is left

    def __init__(self, target: Any) -> None:
        self.target, self.reading = target, self.read(target)
        self.address: Any = id(target)
        self.children: list[Node] = []
        self.shared = False  # with an object that cannot be copied, so nothing can stand in for it

    @property
    def is_copied(self) -> bool:
        return self.can_be_copied and not self.shared

    @property
    def cost(self) -> int:
        """Of comparing it, in pointers."""
        return 4 + len(self.reading.fields) + len(self.reading.entries)

    def read(self, target: Any) -> Reading:
        return Reading({})

    def held(self) -> Sequence[Any]:
        fields, entries = self.reading
        return [*fields.values(), *entries, *(entries.values() if type(entries) is dict else ())]

    def blank(self, copy: Copier) -> Any:
        """A new object, for `write` to fill."""
        raise NotImplementedError

    def write(self, target: Any, reading: Reading) -> None:
        pass

    def changes(self) -> list[Any]:
        """The keys at which the object has changed since it was found."""
        return differences(self.reading, self.read(self.target)) if self.is_mutable else []

    def remember(self) -> None:
        """Copy what is too large to be copied on the chance that it is needed."""


class Place(NamedTuple):
    node: Node
    key: Any

    @property
    def address(self) -> tuple[Any, Any]:
        return self.node.address, self.key

    @property
    def content(self) -> Any:
        """What was found there."""
        return self.node.target if self.key is WHOLE else lookup(self.node.reading, self.key)


def lookup(reading: Reading, key: Any) -> Any:
    fields, entries = reading
    return fields.get(key, entries.get(key, ABSENT) if type(entries) is dict else ABSENT)


def differences(before: Reading, now: Reading) -> list[Any]:
    keys = changed_keys(before.fields, now.fields)
    old, new = before.entries, now.entries
    if len(old) != len(new) or not (all(map(is_, old, new)) or all(map(_alike, old, new))):
        return [*keys, WHOLE]
    return keys + changed_keys(old, new) if type(old) is dict else keys


def changed_keys(old: dict[Any, Any], new: dict[Any, Any]) -> list[Any]:
    if old.keys() == new.keys() and all(map(is_, old.values(), new.values())):
        return []
    return [key for key in old | new if not _alike(old.get(key, ABSENT), new.get(key, ABSENT))]


def _alike(a: Any, b: Any) -> bool:
    """Running `lam = 0.1` again changes nothing. As text, NaN is NaN, and 0.0 is not −0.0."""
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    return repr(a) == repr(b) if kind in (float, np.float64) else kind in (int, str) and a == b
