"""Nests of dicts, lists, tuples and dataclasses: their leaves, and the way back from those."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._support.hooks import Traced
from .._support.scalars import is_number
from ..engine import Value


class Tree(NamedTuple):
    """A nest without its leaves. It can be compared and hashed."""

    kind: Any = None  # None for a leaf
    keys: Any = ()  # or, for None and for text, the thing itself
    children: tuple[Tree, ...] = ()

    def __repr__(self) -> str:
        return repr(join(self, iter(lambda: ..., None))).replace("Ellipsis", "*")


LEAF = Tree()


def is_scalar(x: Any) -> bool:
    return isinstance(x, (Value, Traced)) or is_number(x)


def is_row(x: Any) -> bool:
    """A flat list or tuple of numbers, which counts as a 1-D array."""
    return type(x) in (list, tuple) and all(map(is_scalar, x))


def is_table(x: Any) -> bool:
    """A row, or lists of lists down to rows."""
    return is_row(x) or (type(x) is list and all(type(y) is list and is_table(y) for y in x))


def split(x: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Tree]:
    leaves: list[Any] = []
    return leaves, _split(x, is_leaf, leaves)


def _split(x: Any, is_leaf: Callable[[Any], bool] | None, leaves: list[Any]) -> Tree:
    kind = type(x)
    keys: tuple[Any, ...] = ()
    children: Any = None
    if x is None or kind is str:
        return Tree(kind, x)
    if kind is float or kind is np.ndarray or (is_leaf and is_leaf(x)):
        pass
    elif isinstance(x, dict):
        kind, keys, children = kind if kind is OrderedDict else dict, tuple(x), x.values()
    elif kind in (list, tuple) or (isinstance(x, tuple) and hasattr(x, "_make")):
        children = x
    elif dataclasses.is_dataclass(kind) and not hasattr(x, "parameters"):
        keys = tuple(field.name for field in dataclasses.fields(x))
        children = [getattr(x, key) for key in keys]
    if children is None:
        leaves.append(x)
        return LEAF
    return Tree(kind, keys, tuple([_split(child, is_leaf, leaves) for child in children]))


def join(tree: Tree, leaves: Iterable[Any]) -> Any:
    return _join(tree, iter(leaves))


def _join(tree: Tree, leaves: Iterator[Any]) -> Any:
    kind = tree.kind
    if kind is None:
        return next(leaves)
    if kind in (str, type(None)):
        return tree.keys
    children = [_join(child, leaves) for child in tree.children]
    if issubclass(kind, dict):
        return kind(zip(tree.keys, children, strict=True))
    if issubclass(kind, (list, tuple)):
        return getattr(kind, "_make", kind)(children)
    record = object.__new__(kind)  # its own __init__ might convert the fields to floats
    for key, child in zip(tree.keys, children, strict=True):
        object.__setattr__(record, key, child)
    return record


def kinds_of(trees: Iterable[Tree]) -> list[Any]:
    return [
        kind for tree in trees if tree.children for kind in (tree.kind, *kinds_of(tree.children))
    ]


def with_kinds(trees: Iterable[Tree], new: Callable[[Any], Any]) -> tuple[Tree, ...]:
    return tuple(Tree(new(x.kind), x.keys, with_kinds(x.children, new)) for x in trees)


def paths(tree: Tree, above: str = "x") -> list[str]:
    """How Python would spell each leaf."""
    if tree.kind is None:
        return [above]
    named = tree.children and not issubclass(tree.kind, (dict, list, tuple))
    keys = tree.keys if tree.children and tree.keys else range(len(tree.children))
    steps = (f".{key}" if named else f"[{key!r}]" for key in keys)
    return [
        p
        for step, child in zip(steps, tree.children, strict=True)
        for p in paths(child, above + step)
    ]


def like(tree: Tree, x: Any) -> list[Any]:
    """The parts of `x` that stand where `tree` has leaves. Raises ValueError if it does not fit."""
    if tree.kind is None:
        return [x]
    children, top = split(x, lambda item: item is not x)
    if issubclass(tree.kind, (list, tuple)) and isinstance(x, (list, tuple)):
        fits, children = len(x) == len(tree.children), list(x)
    elif issubclass(tree.kind, dict) and isinstance(x, dict):
        fits, children = x.keys() == set(tree.keys), [x.get(key) for key in tree.keys]
    else:
        fits = top[:2] == tree[:2]
        children = [getattr(x, key) for key in tree.keys] if fits and tree.children else []
    if not fits:
        raise ValueError(f"expected the nest {tree}, got {split(x)[1]}")
    return [leaf for pair in zip(tree.children, children, strict=True) for leaf in like(*pair)]
