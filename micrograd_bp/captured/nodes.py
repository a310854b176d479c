"""The kinds of object that a function can reach. Each can be read, compared and copied."""

from __future__ import annotations

import copy as copying
import gc
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from types import (
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ..engine import Value
from .fingerprints import Contents, Fingerprint, attached, contents_of
from .readings import ABSENT, CHEAP, WHOLE, Copier, Node, Reading, changed_keys
from .unknown import Unknown

_BASES = (OrderedDict, defaultdict, dict, list, deque, set, tuple, SimpleNamespace, object)


class Variable(Node):
    """One global. Its target is the module's dict."""

    def __init__(self, space: dict[str, Any], name: str) -> None:
        self.name = name
        super().__init__(space)
        self.address = id(space), name

    def read(self, target: Any) -> Reading:
        return Reading({self.name: target.get(self.name, ABSENT)})

    def write(self, target: Any, reading: Reading) -> None:
        if (item := reading.fields[self.name]) is ABSENT:
            target.pop(self.name, None)
        else:
            target[self.name] = item


class Size(Node):
    """How many names a module has, since `getattr` may have found one missing."""

    can_be_copied = False

    def __init__(self, space: dict[str, Any]) -> None:
        super().__init__(space)
        self.address = id(space), len

    def read(self, target: Any) -> Reading:
        return Reading({}, [len(target)])


class Module(Node):
    """Its children are the variables that some code names."""

    is_mutable = False
    is_users, is_trusted = True, False

    def blank(self, copy: Copier) -> Any:
        return copy.module(vars(self.target)) if self.is_users else copy.library(self.target)


class Cell(Node):
    def read(self, target: Any) -> Reading:
        return Reading({"cell_contents": (*gc.get_referents(target), ABSENT)[0]})

    def blank(self, copy: Copier) -> Any:
        return CellType()

    def write(self, target: Any, reading: Reading) -> None:
        _set_fields(target, self.read(target), reading)


class Function(Node):
    is_users = True

    def read(self, target: Any) -> Reading:
        names = "__code__", "__defaults__", "__kwdefaults__", "__dict__", "__name__", "__doc__"
        return Reading({name: getattr(target, name) for name in names})

    def held(self) -> Sequence[Any]:
        return [*self.reading.fields.values(), *(self.target.__closure__ or ())]

    def blank(self, copy: Copier) -> Any:
        old = self.target
        space = vars(copy.module(old.__globals__)) if self.is_users else old.__globals__
        closure = tuple(map(copy, old.__closure__ or ()))
        new = FunctionType(self.reading.fields["__code__"], space, old.__name__, None, closure)
        new.__qualname__, new.__module__ = old.__qualname__, old.__module__
        return new

    def write(self, target: Any, reading: Reading) -> None:
        _set_fields(target, self.read(target), reading)


class Class(Node):
    def read(self, target: Any) -> Reading:
        members = dict(vars(target)).items()
        return Reading({name: x for name, x in members if _is_written_by_hand(name, x)})

    def held(self) -> Sequence[Any]:
        if self.is_librarys:  # its settings, and not its machinery
            return [x for x in self.reading.fields.values() if type(x) in (list, dict, set)]
        return [*self.reading.fields.values(), *self.target.__bases__, type(self.target)]

    def blank(self, copy: Copier) -> Any:
        old = self.target
        members = {
            name: x
            for name, x in vars(old).items()
            if name.startswith("__") and name not in self.reading.fields and not _is_slot(x)
        }
        members["__qualname__"] = old.__qualname__
        new = type(old)(old.__name__, tuple(map(copy, old.__bases__)), members)
        if "__abstractmethods__" in members:  # it has no methods yet, and would count as abstract
            new.__abstractmethods__ = old.__abstractmethods__
        return new

    def write(self, target: Any, reading: Reading) -> None:
        _set_fields(target, self.read(target), reading, type)


def _is_slot(member: Any) -> bool:
    return type(member) in (MemberDescriptorType, GetSetDescriptorType)


def _is_written_by_hand(name: str, member: Any) -> bool:
    """Python adds other members to a class, some of them at first use."""
    if name.startswith("__") and name.endswith("__"):
        return hasattr(type(member), "__get__") and not _is_slot(member) and "annotat" not in name
    return name != "_abc_impl" and not _is_slot(member)


@lru_cache(maxsize=1024)
def layout(kind: type) -> tuple[Any, list[str]] | None:
    """A class's built-in base and its slots; None if C code keeps more in its instances."""
    base = next(base for base in _BASES if issubclass(kind, base))
    if not hasattr(kind, "__del__"):
        try:
            base.__new__(kind)
        except TypeError:
            return None
    members = (pair for owner in kind.__mro__ for pair in vars(owner).items())
    slots = [n for n, x in members if type(x) is MemberDescriptorType and not n.endswith("__")]
    return base, slots + ["__dict__"] * bool(kind.__dictoffset__)


class Instance(Node):
    """A built-in container, or an object whose class is written in Python, or both at once."""

    def __init__(self, target: Any) -> None:
        self.base, self.slots = layout(type(target))  # type: ignore[misc, arg-type]
        super().__init__(target)
        self.is_mutable = self.base is not tuple or bool(self.slots)

    def read(self, target: Any) -> Reading:
        base, fields = self.base, {} if type(target) is self.base else {"__class__": type(target)}
        for name in self.slots:
            with suppress(AttributeError):
                fields[name] = object.__getattribute__(target, name)
        if base in (object, SimpleNamespace):
            return Reading(fields)
        # One call into C, during which no other thread can change it.
        return Reading(
            fields, dict(base.items(target)) if self.is_dict else [*base.__iter__(target)]
        )

    @property
    def is_dict(self) -> bool:
        return issubclass(self.base, dict)

    def blank(self, copy: Copier) -> Any:
        kind = copy(type(self.target))
        if self.base is tuple:
            return tuple.__new__(kind, map(copy, self.reading.entries))
        new = self.base.__new__(kind)
        if self.base is deque:
            deque.__init__(new, (), self.target.maxlen)
        return new

    def write(self, target: Any, reading: Reading) -> None:
        base = self.base
        if reading.fields:
            _set_fields(target, self.read(target), reading)
        if self.is_dict:
            base.clear(target)
            any(map(partial(base.__setitem__, target), reading.entries, reading.entries.values()))
        elif base in (list, deque, set):
            base.clear(target)
            (base.update if base is set else base.extend)(target, reading.entries)


class Compiled(Instance):
    """A jitted function. Its slots hold its traces, which are no part of what it computes."""

    def read(self, target: Any) -> Reading:
        return Reading({"__dict__": vars(target)})

    def blank(self, copy: Copier) -> Any:
        return type(self.target)(self.target.__wrapped__)


def _set_fields(target: Any, now: Reading, wanted: Reading, base: Any = object) -> None:
    for name in changed_keys(now.fields, wanted.fields):
        if (item := wanted.fields.get(name, ABSENT)) is ABSENT:
            base.__delattr__(target, name)
        else:
            base.__setattr__(target, name, item)


class Bundle(Node):
    """An object that only holds its parts, such as a bound method. `build` makes another."""

    is_mutable = False

    def __init__(self, target: Any, parts: Iterable[Any], build: Callable[..., Any] | None) -> None:
        super().__init__(target)
        self.reading, self._build = Reading({}, list(parts)), build
        self.can_be_copied = build is not None

    def blank(self, copy: Copier) -> Any:
        assert self._build
        return self._build(*map(copy, self.reading.entries))


def bundle(item: Any) -> Bundle | None:
    kind = type(item)
    if kind is MethodType:
        return Bundle(item, (item.__func__, item.__self__), _method)
    if kind in (staticmethod, classmethod):
        return Bundle(item, (item.__func__,), kind)
    if kind is property:
        return Bundle(item, (item.fget, item.fset, item.fdel), property)
    if kind is partial:
        parts = item.func, item.args, item.keywords
        return Bundle(item, parts, _partial)
    return None


def _method(function: Any, owner: Any) -> Any:
    return owner if type(owner) is Unknown else MethodType(function, owner)


def _partial(fn: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """It must keep this very dict, which is filled later."""
    new = partial(fn)
    new.__setstate__((fn, args, keywords, None))  # type: ignore[attr-defined]
    return new


class Cache(Node):
    """A function under `functools.cache`. What it gives stays the same until it is cleared."""

    can_be_copied = False

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._calls = sum(target.cache_info()[:2])

    def held(self) -> Sequence[Any]:
        found = gc.get_referents(self.target)
        inner = (y for x in found for y in (list(x.values()) if type(x) is dict else [x]))
        return [x for x in inner if type(x).__name__ != "_lru_list_elem"]  # its links

    def changes(self) -> list[Any]:
        if (calls := sum(self.target.cache_info()[:2])) < self._calls:
            self._calls = np.inf
            return [WHOLE]
        self._calls = calls
        return []


class Array(Node):
    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self.layout, self.contents = self._layout(), list[Contents]()
        if self.cost <= CHEAP or target.dtype.hasobject:
            self.remember()

    @property
    def cost(self) -> int:
        return 20 + int(self.target.nbytes) // 64

    def _layout(self) -> tuple[Any, ...]:
        return self.target.shape, self.target.strides, self.target.dtype

    def read(self, target: Any) -> Reading:
        return Reading({}, np.asarray(target).ravel().tolist() if target.dtype == object else ())

    def remember(self) -> None:
        self.contents = self.contents or [contents_of(self.target)]

    def changes(self) -> list[Any]:
        same = self._layout() == self.layout and (not self.contents or self.contents[0].holds())
        return [] if same else [WHOLE]

    def blank(self, copy: Copier) -> Any:
        """Data may be huge, and few functions write to it, so at first it is a read-only view."""
        old = self.target
        if self.children and old.dtype == object:
            return np.ndarray.copy(old)
        if not copy.writable:
            new = old.view()
            new.flags.writeable = False
            return new
        base = old.base
        if type(base) is np.ndarray and base.flags.forc and not old.dtype.hasobject and old.size:
            offset = old.ctypes.data - base.ctypes.data  # so that views go on sharing their memory
            new = np.ndarray(old.shape, old.dtype, copy.base(base).ravel("K"), offset, old.strides)
        else:
            new = np.ndarray.copy(old, "K")
        new.flags.writeable = old.flags.writeable
        return new

    def write(self, target: Any, reading: Reading) -> None:
        if reading.entries and target.flags.writeable:
            np.asarray(target).flat[:] = np.fromiter(reading.entries, object, target.size)


class Foreign(Node):
    """Another package's object. A frame can be copied, if pandas makes that free until a write."""

    is_librarys = True

    def __init__(self, target: Any, is_apart: Callable[[type], bool]) -> None:
        super().__init__(target)
        self._is_apart, self._print = is_apart, Fingerprint(target, is_apart)
        self._bytes, self._buffers = sum(map(len, self._print.buffers)), list[bytearray]()
        pandas, kind = sys.modules.get("pandas"), type(target)
        is_frame = pandas and kind in (pandas.Series, pandas.DataFrame)
        self.can_be_copied = bool(is_frame and int(pandas.__version__.split(".")[0]) >= 3)  # type: ignore[union-attr]
        if self._bytes // 64 <= CHEAP:
            self.remember()

    @property
    def cost(self) -> int:
        return 2_000 + len(self._print.text) // 4 + self._bytes // 64

    def held(self) -> Sequence[Any]:
        return [type(self.target), *self._print.apart]

    def blank(self, copy: Copier) -> Any:
        new = self.target.copy(deep=False)
        vars(new).update(attached(self.target))
        return new

    def fingerprint(self, target: Any) -> Fingerprint:
        return Fingerprint(target, self._is_apart)

    def remember(self) -> None:
        self._buffers = self._buffers or list(map(bytearray, self._print.buffers))
        self._print.buffers = []  # or they could not be resized

    def depend_on(self, values: Collection[Value]) -> None:
        """Its computed Values count by identity too, if the trace reads one of those."""
        if any(value in values for value in self._print.results):
            self._print.by_identity = True

    def changes(self) -> list[Any]:
        with suppress(Exception):
            now = self.fingerprint(self.target)
            if self._print.matches(now) and self._buffers in ([], now.buffers):
                return []
        return [WHOLE]


class Generator(Node):
    """A source of random numbers. A copy gives the same ones."""

    is_mutable = False

    def blank(self, copy: Copier) -> Any:
        return copying.deepcopy(self.target)


class Probe(Node):
    """An object that shows its state only when asked, perhaps another to each thread."""

    can_be_copied = False

    def __init__(self, target: Any, ask: Callable[[], dict[str, Any]]) -> None:
        self._ask = ask
        super().__init__(target)

    def read(self, target: Any) -> Reading:
        return Reading(self._ask())


class Output(Node):
    """A logger, or a stream that is only written to."""

    can_be_copied = is_mutable = False


class Opaque(Node):
    """What can be neither compared nor copied, such as an iterator or the clock."""

    can_be_copied = is_mutable = False

    def __init__(self, target: Any, source: str = "") -> None:
        super().__init__(target)
        self.source = source  # what it reads, if it is a built-in function


class Attribute(Node):
    """One attribute of each of some Values, such as `.grad`. Its target is their list."""

    can_be_copied = False

    def __init__(self, values: list[Any], name: str) -> None:
        self.name = name
        super().__init__(values)
        self.address = Attribute, name

    def read(self, target: Any) -> Reading:
        return Reading({}, [getattr(value, self.name, ABSENT) for value in target])
