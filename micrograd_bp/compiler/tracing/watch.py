"""Tells at each call whether what a trace could reach is still as it was."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from mmap import mmap
from operator import is_
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..._support import hooks
from ..._support.borrowing import within
from ...engine import Value
from .places import ABSENT, WHOLE, Attributes, Contents, Length, Members, Place
from .side_effects import Snapshot


class _NeverEqual:
    """As the recorder, it keeps a Value from passing for the number that it replaced."""

    def compare(self, *_: object) -> bool:
        return False


class Watch:
    """Of the places in `unread`, which the trace was seen not to need, only the type counts."""

    def __init__(
        self, snapshot: Snapshot, captured: Collection[Value], unread: list[Place], large: list[Any]
    ) -> None:
        self.unread, self._readings = unread, []
        ignored, used = {place.address for place in unread}, set(captured)
        split = {target for target, _ in ignored}
        # Variables are compared by identity. Containers go by ==, which is one call for them all.
        self._readers: list[Callable[[], Any]] = []
        self._sizers: list[Callable[[], Any]] = []
        self._containers: list[Any] = []
        self._copies: list[Any] = []
        others = [pair for pair in snapshot.reach.foreign if (id(pair[0]), WHOLE) not in ignored]
        self._owners = {id(holder): Place(Contents(owner), WHOLE) for owner, holder in others}
        for holder, before in [*snapshot.readings, *((h, h.read()) for _, h in others)]:
            target = holder.target
            if (id(target), WHOLE) in ignored or _are_unused_values(before, used):
                continue
            self._readings.append((holder, before))
            if isinstance(holder, Length):
                self._sizers.append(target.__len__)
            elif isinstance(target, np.ndarray):
                self._sizers.append(target.tobytes)
            elif isinstance(holder, Contents) or (holder.names is None and id(target) not in split):
                self._containers.append(target)
                self._copies.append(before)
            else:
                space = vars(target) if isinstance(holder, Members) else target
                read = partial(getattr, target) if type(holder) is Attributes else space.get
                for key in before:
                    if (id(target), key) in ignored:
                        self._sizers.append(lambda h=holder, k=key: type(h.get(k)))  # type: ignore[misc]
                    elif before[key] is not ABSENT:
                        self._readers.append(partial(read, key, ABSENT))
                if holder.names is None:
                    self._sizers.append(target.__len__)
        self._large = [_copy_of(x) for x in large if (id(x), WHOLE) not in ignored]
        self._sizers += [copy.holds for copy in self._large]
        self._items = [read() for read in self._readers]
        self._sizes = [read() for read in self._sizers]

    def holds(self) -> bool:
        try:
            if self._readers:
                items = [read() for read in self._readers]
                if not (all(map(is_, items, self._items)) or all(map(_alike, items, self._items))):
                    return False
            if self._sizers and [read() for read in self._sizers] != self._sizes:
                return False
            if not self._containers:
                return True
            return within(
                hooks.active, _NeverEqual(), partial(self._containers.__eq__, self._copies)
            )
        except Exception:  # arrays, for one, have no single answer to ==
            return False

    def changes(self) -> list[Place]:
        changed = ((h, key) for h, before in self._readings for key in h.changed(before))
        large = [Place(Contents(copy.array), WHOLE) for copy in self._large if not copy.holds()]
        return [self._owners.get(id(h), Place(h, key)) for h, key in changed] + large


class _Copy:
    """Of a large array. A checksum that notices a shuffle takes longer than comparing does."""

    def __init__(self, array: Any) -> None:
        self.array, self._shape, self._bytes = array, array.shape, bytearray(_bytes(array))

    def holds(self) -> bool:
        return bool(self.array.shape == self._shape and self._bytes == _bytes(self.array))


_COPIES: WeakValueDictionary[int, _Copy] = WeakValueDictionary()  # which all traces share


def _copy_of(array: Any) -> _Copy:
    copy = _COPIES.get(id(array))
    if copy is None or not copy.holds():
        copy = _COPIES[id(array)] = _Copy(array)
    return copy


def _bytes(array: Any) -> Any:
    if isinstance(array, np.ma.MaskedArray):
        return array.tobytes()
    return np.asarray(array).ravel("K").view(np.uint8).data


def can_change(array: Any) -> bool:
    """A view that is read-only may still change through its base, or its mapped file."""
    if not isinstance(array, np.ndarray):
        return isinstance(array, mmap)
    return array.flags.writeable or can_change(array.base)


def _alike(a: Any, b: Any) -> bool:
    """Running `lam = 0.1` again changes nothing."""
    return a is b or (
        type(a) is type(b) and isinstance(a, (int, float, str)) and repr(a) == repr(b)
    )


def _are_unused_values(reading: Any, used: set[Value]) -> bool:
    if not isinstance(reading, list) or len(reading) < 100:
        return False
    return set(map(type, reading)) == {Value} and used.isdisjoint(reading)
