"""Tells at each call whether all that a trace could have read is still as it was."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Collection
from itertools import chain
from operator import is_
from typing import Any

from ...captured import nodes
from ...captured.reach import Reach
from ...captured.readings import ABSENT, CHEAP, WHOLE, Node, Place, lookup
from ...engine import Value
from .selection import needed

_FEW = 100  # pointers, up to which `is` on each is quicker than comparing their memory
_BY_REFERENTS = (nodes.Instance, nodes.Function, nodes.Cell, nodes.Class)


class _Expired(Node):
    can_be_copied = False

    def changes(self) -> list[Any]:
        return [WHOLE]


class Guards:
    """Of the places in `unread`, which the trace was shown not to need, only the type counts.

    Of the objects in `untouched`, only an array's shape does. `used` are the Values that
    the trace reads.
    """

    def __init__(
        self,
        reach: Reach,
        unread: list[Place],
        untouched: Collection[Node],
        used: Collection[Value] = (),
    ) -> None:
        self.unread, self._ignored = unread, {place.address for place in unread}
        self._nodes = [node for node in needed(reach, unread, untouched) if node.is_mutable]
        for node in self._nodes:
            node.remember()
            if isinstance(node, nodes.Foreign):
                node.depend_on(set(used))
        self._nodes += (
            node for node in untouched if isinstance(node, nodes.Array) and not node.contents
        )
        # The quick test takes a few calls into C for all of these. If it fails, `changes` decides.
        self._objects: list[Any] = []  # by the pointers that they hold
        self._spaces: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._dicts: list[Any] = []  # by their keys too
        self._sized: list[Any] = []
        self._lists: list[Any] = []  # the long ones
        self._arrays: list[Any] = []  # the short ones
        self._others: list[Node] = []
        split = {address for address, _ in self._ignored}
        attributes = {id(node.reading.fields.get("__dict__")) for node in self._nodes}
        for node in self._nodes:
            if node.address in split:
                self._others.append(node)
            elif node.address in attributes and type(node.target) is dict:
                self._objects.append(node.target)  # whose keys are names in the code
            else:
                self._sort(node)
        self._absent = [ABSENT] * len(self._names)
        self._pointers: list[Any] = []
        self._summary: list[Any] | None = None

    def _sort(self, node: Node) -> None:
        target = node.target
        if isinstance(node, nodes.Variable):
            self._spaces.append(target)
            self._names.append(node.name)
        elif isinstance(node, nodes.Size):
            self._sized.append(target)
        elif isinstance(node, nodes.Array) and node.cost <= CHEAP:
            self._arrays.append(target)
        elif not isinstance(node, _BY_REFERENTS) or isinstance(node, nodes.Compiled):
            self._others.append(node)
        elif isinstance(node, nodes.Class):
            self._objects += gc.get_referents(vars(target))
        elif type(target) is list and len(target) >= _FEW:
            self._lists.append(target)
        elif type(target) in (dict, list, set):
            self._sized.append(target)
            self._objects += [target] * bool(node.reading.entries)
            self._dicts += [target] * (type(target) is dict and bool(node.reading.entries))
        elif node.reading.entries == ():
            self._objects.append(target)
        else:  # a container's subclass may have its own idea of its length and its keys
            self._others.append(node)

    def holds(self) -> bool:
        pointers = gc.get_referents(*self._objects)
        if self._names:
            pointers += map(dict.get, self._spaces, self._names, self._absent)
        if self._dicts:
            pointers += chain.from_iterable(self._dicts)
        summary: list[Any] = [len(pointers)]
        if self._sized:
            summary += map(len, self._sized)
        for array in self._arrays:
            summary += array.shape, array.dtype, array.tobytes()
        held = None
        if self._lists or len(pointers) >= _FEW:
            held = [*map(tuple, self._lists), tuple(pointers)]
            summary += map(_memory, held)
        if summary == self._summary and (held or all(map(is_, pointers, self._pointers))):
            return not (self._others and any(map(self._changes, self._others)))
        if any(map(self._changes, self._nodes)):
            return False
        self._pointers, self._summary = held or pointers, summary  # kept, so no address recurs
        return True

    def expire(self) -> None:
        """From now on it never holds."""
        self._nodes, self._summary = [_Expired(None)], None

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


def _memory(items: tuple[Any, ...]) -> bytes:
    """The addresses of `items`. `==` would take 1 for True, and 0.0 for −0.0."""
    return ctypes.string_at(id(items) + tuple.__basicsize__, len(items) * tuple.__itemsize__)
