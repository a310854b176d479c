"""Tells at each call whether all that a trace could have read is still as it was."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Collection
from functools import partial
from itertools import chain
from operator import is_
from typing import Any

from ..._support import hooks
from ..._support.borrowing import within
from ...captured import nodes
from ...captured.nodes import ABSENT, WHOLE, Node, Place, lookup
from ...captured.reach import Reach
from .selection import needed

_FEW = 100  # pointers, up to which `is` on each is quicker than comparing their memory
_BY_REFERENTS = (nodes.Instance, nodes.Function, nodes.Cell, nodes.Class)


class _NeverEqual:
    """As the recorder, it keeps a Value from passing for the number that replaced it."""

    def compare(self, *_: object) -> bool:
        return False


class _Expired(Node):
    can_be_copied = False

    def changes(self) -> list[Any]:
        return [WHOLE]


class Guards:
    """Of the places in `unread`, which the trace was shown not to need, only the type counts.

    Of the objects in `untouched`, only an array's shape does.
    """

    def __init__(self, reach: Reach, unread: list[Place], untouched: Collection[Node]) -> None:
        self.unread, self._ignored = unread, {place.address for place in unread}
        self._nodes = [node for node in needed(reach, unread, untouched) if node.is_mutable]
        for node in self._nodes:
            node.remember()
        self._nodes += (
            node for node in untouched if isinstance(node, nodes.Array) and not node.contents
        )
        # The quick test compares pointers, in a few calls into C. If it fails, `changes` decides.
        self._objects: list[Any] = []
        self._spaces: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._dicts: list[Any] = []
        self._sized: list[Any] = []
        self._weights: list[Node] = []
        self._others: list[Node] = []
        split = {address for address, _ in self._ignored}
        for node in self._nodes:
            self._others.append(node) if node.address in split else self._sort(node)
        self._absent = [ABSENT] * len(self._names)
        self._same_weights = partial(
            [node.target for node in self._weights].__eq__,
            [node.reading.entries for node in self._weights],
        )
        self._seen: Any = None

    def _sort(self, node: Node) -> None:
        target = node.target
        if isinstance(node, nodes.Variable):
            self._spaces.append(target)
            self._names.append(node.name)
        elif isinstance(node, nodes.Size):
            self._sized.append(target)
        elif node.of_values:
            self._weights.append(node)
        elif not isinstance(node, _BY_REFERENTS) or isinstance(node, nodes.Compiled):
            self._others.append(node)
        elif isinstance(node, nodes.Class):
            self._objects += gc.get_referents(vars(target))
        elif type(target) in (dict, list, set) or node.reading.entries == ():
            self._objects.append(target)
            self._sized += [target] * (node.reading.entries != ())
            self._dicts += [target] * (type(target) is dict and len(target) > 0)
        else:  # a subclass may have its own idea of its length and its keys
            self._others.append(node)

    def holds(self) -> bool:
        now = gc.get_referents(*self._objects)
        if self._names:
            now += map(dict.get, self._spaces, self._names, self._absent)
        if self._dicts:
            now += chain.from_iterable(self._dicts)
        sizes, seen = [*map(len, self._sized)], self._seen
        if not (
            seen
            and sizes == seen[1]
            and len(now) == len(seen[0])
            and (all(map(is_, now, seen[0])) if len(now) < _FEW else _memory(now) == seen[2])
        ):
            if any(map(self._changes, self._nodes)):
                return False
            self._seen = now, sizes, _memory(now)
            return True
        if self._others and any(map(self._changes, self._others)):
            return False
        try:
            return not self._weights or within(hooks.active, _NeverEqual(), self._same_weights)
        except Exception:  # arrays, for one, have no single answer to ==
            return False

    def expire(self) -> None:
        """From now on it never holds."""
        self._nodes, self._seen = [_Expired(None)], None

    def changes(self) -> list[Place]:
        return [Place(node, key) for node in self._nodes for key in self._changes(node)]

    def _changes(self, node: Node) -> list[Any]:
        keys = node.changes()
        if keys and self._ignored:
            now = node.read(node.target)
            return [
                key
                for key in keys
                if (node.address, key) not in self._ignored
                or type(lookup(now, key)) is not type(lookup(node.reading, key))
            ]
        return keys


def _memory(items: list[Any]) -> bytes:
    """The addresses of `items`. `==` would take 1 for True, and 0.0 for −0.0."""
    fixed = tuple(items)
    return ctypes.string_at(id(fixed) + tuple.__basicsize__, len(fixed) * tuple.__itemsize__)
