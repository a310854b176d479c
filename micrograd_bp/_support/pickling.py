"""Pickle and deepcopy of graphs of any depth.

Both recurse into a node's inputs. So a node first hands over its ancestors in topological order:
each then finds its own inputs copied already, and the recursion stays one level deep.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ..op_table import Op
from ..ops import OPS
from .hooks import recorder, stands_for_float
from .members import members
from .shims import Node

_local = threading.local()


class _Visit:
    """What one pickler has met, so that copying many nodes of a graph walks it only once.

    It travels in each node's state, so the pickler's memo keeps it alive for just as long.
    """

    def __init__(self) -> None:
        self.queued: set[Node] = set()
        self.reduced: set[Node] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def reduce(node: Node, topological: Callable[..., list[Any]]) -> Any:
    if stands_for_float(node) and sys._getframe(2).f_globals.get("__name__") == "copy":
        return "itself"  # as a float's copy is. A new node would be cut off from x
    if trace := recorder():  # a copy would keep this call's number for ever
        trace.refuse("unseen")
    rule = node._rule
    if rule.push is not None:
        raise TypeError(
            f"cannot copy or pickle the node {rule.symbol!r}: its backward step is a function "
            "(hand-written, or from jit) that would still change the original graph. "
            "Copy the leaves, and compute it again"
        )
    visit, ancestors = None, []
    if node._inputs:
        visit = _local.visit() if hasattr(_local, "visit") else None
        if visit is None or node in visit.reduced:  # no pickler asks for a node twice
            visit = _Visit()
            _local.visit = weakref.ref(visit)
        visit.reduced.add(node)
        ancestors = topological(node, visit.queued)[:-1]
    attributes = vars(node)
    slots = {name: item for name, item in members(node).items() if name not in attributes}
    slots["_rule"] = rule.name, rule.symbol, *([rule.partials] if rule.name == "primitive" else [])
    return object.__new__, (type(node),), (visit, ancestors, slots, attributes)


def restore(node: Node, state: tuple[Any, ...]) -> None:
    _, _, slots, attributes = state
    for name, content in slots.items():
        setattr(node, name, content)
    name, symbol, *own = slots["_rule"]
    rule = OPS[name] if name else Op(symbol)
    node._rule = rule if rule.symbol == symbol else rule.renamed(symbol)
    if own:  # a user's op, whose partials travel with it
        node._rule = rule.renamed(symbol)
        node._rule.partials = own[0]
    vars(node).update(attributes)
