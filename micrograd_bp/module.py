"""Module: finds the parameters of a model, and moves their numbers in and out."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .engine import Value

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray


class Module:
    """The base of every model.

    Its parameters are the leaf Values in its attributes, at any depth of lists, tuples, dicts,
    object arrays and other Modules. One that is shared counts once.
    """

    def parameters(self) -> list[Value]:
        return list(dict.fromkeys(_parameters(self, {id(self)})))

    def zero_grad(self) -> None:
        for p in self.parameters():
            p.grad = 0

    def get_vector(self) -> NDArray[np.float64]:
        """The parameters' data as one array, in the order of `parameters()`."""
        import numpy as np

        return np.array([p.data for p in self.parameters()], dtype=float)

    def set_vector(self, theta: ArrayLike) -> None:
        """The inverse of `get_vector`."""
        params = self.parameters()
        for p, number in zip(params, _numbers("theta", theta, (len(params),)), strict=True):
            p.data = number

    def state_dict(self) -> dict[str, NDArray[np.float64]]:
        """A copy of the parameters' data, as arrays named after the attributes that hold them."""
        import numpy as np

        return {
            name: np.array([p.data for p in block.flat], dtype=float).reshape(block.shape)
            for name, block in self._state().items()
        }

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        """The inverse of `state_dict`. Unless every name and shape fits, nothing changes."""
        blocks = self._state()
        missing, extra = blocks.keys() - state.keys(), state.keys() - blocks.keys()
        if missing or extra:
            raise ValueError(
                f"the state does not fit this {type(self).__name__}: "
                f"missing {sorted(missing)}, unexpected {sorted(extra)}"
            )
        numbers = {name: _numbers(name, state[name], b.shape) for name, b in blocks.items()}
        for name, block in blocks.items():
            for p, number in zip(block.flat, numbers[name], strict=True):
                p.data = number

    def _members(self) -> dict[str, Any]:
        slots = [n for cls in type(self).__mro__ for n in getattr(cls, "__slots__", ())]
        return {**{n: getattr(self, n, None) for n in slots}, **vars(self)}

    def _saved_as(self) -> dict[str, Any]:
        """What holds the parameters, under the names that the state dict uses."""
        return self._members()

    def _state(self) -> dict[str, NDArray[Any]]:
        import numpy as np

        blocks: dict[str, NDArray[Any]] = {}
        for name, block in _blocks(self, "", set()):
            if name in blocks:
                raise ValueError(f"two parameters would both be named {name!r}; rename a key")
            blocks[name] = np.array(block, dtype=object)
        # An overridden parameters() can know of Values that no attribute holds.
        named = {p for block in blocks.values() for p in block.flat}
        if rest := [p for p in self.parameters() if p not in named]:
            blocks["parameters()"] = np.array(rest, dtype=object)
        return blocks


def _children(item: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(item, Module):
        return iter(item._members().items())
    if isinstance(item, Mapping):
        return iter(item.items())
    if isinstance(item, (list, tuple, deque)):
        return enumerate(item)
    if getattr(item, "dtype", None) == "O":
        return enumerate(item if item.ndim else item.flat)
    return iter(())


def _is_parameter(item: Any) -> bool:
    return isinstance(item, Value) and not item._inputs


def _parameters(item: Any, above: set[int]) -> Iterator[Value]:
    for _, child in _children(item):
        if isinstance(child, Value):
            if not child._inputs:
                yield child
        elif id(child) in above:  # a reference back to an owner
            continue
        elif isinstance(child, Module) and type(child).parameters is not Module.parameters:
            yield from child.parameters()
        else:
            yield from _parameters(child, above | {id(child)})


def _shape(item: Any) -> tuple[int, ...] | None:
    """The shape of a rectangular block of parameters, or None for anything else."""
    if _is_parameter(item):
        return ()
    if not (isinstance(item, (list, tuple)) or getattr(item, "dtype", None) == "O"):
        return None
    shapes = {_shape(child) for _, child in _children(item)}
    inner = shapes.pop() if len(shapes) == 1 else None
    return None if inner is None else (len(item), *inner)


def _blocks(item: Any, name: str, above: set[int]) -> Iterator[tuple[str, Any]]:
    if _shape(item) is not None:
        yield name, item
    elif id(item) not in above:
        for key, child in item._saved_as().items() if isinstance(item, Module) else _children(item):
            yield from _blocks(child, f"{name}.{key}" if name else str(key), above | {id(item)})


def _numbers(name: str, given: ArrayLike, shape: tuple[int, ...]) -> list[float]:
    import numpy as np

    numbers = np.asarray(given).astype(float, casting="same_kind")
    if numbers.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {numbers.shape}")
    return list(numbers.ravel().tolist())
