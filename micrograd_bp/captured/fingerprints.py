"""The contents of an array or of another package's object, kept to be compared later."""

from __future__ import annotations

import io
import logging
import pickle
import random
import sys
import weakref
from collections.abc import Callable
from operator import is_
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from ..engine import Value
from . import code

_BY_IDENTITY: tuple[type, ...] = (FunctionType, type, ModuleType, Value, weakref.ref, np.ufunc)
_BY_IDENTITY += (logging.Logger, MappingProxyType)
_SHORT = 65_536  # bytes, up to which making a copy to compare is quicker than making a view


def generator_types() -> tuple[type, ...]:
    """NumPy loads its own at first use, which takes longer than a small trace."""
    module = sys.modules.get("numpy.random")
    theirs = (module.Generator, module.BitGenerator, module.RandomState) if module else ()
    return random.Random, *theirs


def state_of(generator: Any) -> Any:
    if hasattr(generator, "manual_seed"):  # PyTorch's
        return generator.get_state().numpy().tobytes()
    return generator.getstate() if isinstance(generator, random.Random) else pickle.dumps(generator)


def position_of(generator: Any) -> Any:
    """What `rewind` takes, for one of the `generator_types`."""
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def rewind(generator: Any, position: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(position)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(position)
    else:
        getattr(generator, "bit_generator", generator).state = position


def is_output(item: Any) -> bool:
    """Whether it is a stream that can only be written to."""
    return issubclass(type(item), io.IOBase) and (item.closed or not item.readable())


class Contents:
    """A copy of an array's bytes. A checksum that notices a shuffle takes longer than comparing."""

    def __init__(self, array: Any) -> None:
        self.array, self._short = array, array.nbytes <= _SHORT or array.dtype.hasobject
        self._bytes = array.tobytes() if self._short else bytearray(self._memory())

    def _memory(self) -> Any:
        return np.asarray(self.array).ravel("K").view(np.uint8).data

    def holds(self) -> bool:
        return bool(self._bytes == (self.array.tobytes() if self._short else self._memory()))

    def restore(self) -> None:
        """For a short one."""
        self.array[...] = np.frombuffer(self._bytes, self.array.dtype).reshape(self.array.shape)


_CONTENTS: weakref.WeakValueDictionary[int, Contents] = weakref.WeakValueDictionary()


def contents_of(array: Any) -> Contents:
    """All traces share one copy."""
    contents = _CONTENTS.get(id(array))
    if contents is None or not contents.holds():
        contents = _CONTENTS[id(array)] = Contents(array)
    return contents


def attached(item: Any) -> dict[str, Any]:
    """What the user may have set on an object. Its class may leave that out of its pickle."""
    return {name: x for name, x in getattr(item, "__dict__", {}).items() if name[:1] != "_"}


def _without_cache(state: Any) -> Any:
    """pandas pickles what its arrays and dtypes have worked out at their first use."""
    if type(state) is tuple:
        return tuple(y for x in state if (y := _without_cache(x)) is not None or x is None)
    if type(state) is dict:
        return {name: x for name, x in state.items() if name != "_cache"} or None
    return state


class Fingerprint(pickle.Pickler):
    """An object's pickle, which leaves out its caches. It raises if there can be none.

    Arrays stay where they lie, as `buffers`. What `is_apart`, or has no state to pickle, counts
    by its identity, and is listed in `apart`. Computed Values, which a function may have left in
    a scratch column, are listed in `results`, and count only if `by_identity`.
    """

    by_identity = False

    def __init__(self, item: Any, is_apart: Callable[[type], bool]) -> None:
        file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        super().__init__(file, 5, buffer_callback=buffers.append)
        self._item, self._is_apart, self._kinds = item, is_apart, _BY_IDENTITY + generator_types()
        self.apart, self.results, self._gradients = list[Any](), list[Value](), list[Any]()
        # A label such as patsy's `design_info` is searched like any object, and needs no pickle.
        attributes = attached(item)
        labels = attributes.values() if hasattr(type(item), "ndim") else ()
        self._labels = {id(x) for x in labels if not code.is_trusted(code.home(type(x)))}
        self.dump([item, attributes, self._gradients])
        self.text, self.buffers = file.getvalue(), [buffer.raw() for buffer in buffers]
        self.clear_memo()

    def matches(self, other: Fingerprint) -> bool:
        same = not self.by_identity or all(map(is_, self.results, other.results))
        return same and self.text == other.text

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if issubclass(kind, Value) and item._inputs:
            self.results.append(item)
            return id, ()
        if item is not self._item and (
            issubclass(kind, self._kinds)
            or self._is_apart(kind)
            or is_output(item)
            or id(item) in self._labels
        ):
            self.apart.append(item)
            return id, (id(item),)
        if hasattr(kind, "is_leaf") and hasattr(kind, "grad") and item.is_leaf:
            self._gradients.append(item.grad)  # which PyTorch does not pickle
        if kind.__module__.startswith("pandas.") and hasattr(item, "__dict__"):
            match item.__reduce_ex__(5):
                case (make, arguments, state, *rest):
                    return make, arguments, _without_cache(state), *rest
        if (
            issubclass(kind, np.ndarray)
            and hasattr(item, "__dict__")
            and not code.is_trusted(code.home(kind))
        ):
            return id, (kind, np.asarray(item), vars(item))  # patsy's refuses to be pickled
        return NotImplemented
