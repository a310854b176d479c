"""Turns an entry of the op table into methods of Value.

Each is `engine.apply` written out, since one more call would cost a fifth of an operation.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, TypeVar

from ..extra_ops import scientific, user_ops  # noqa: F401  (they complete the table)
from ..ops import OPS
from .hooks import Traced, building_graph, note_comparison, order, recorder, stands_for_float
from .scalars import is_number, to_float
from .shims import Node

V = TypeVar("V", bound=Node)
_allocate = object.__new__
CORNERS = {OPS["absolute"], OPS["length"], OPS["hypot"]}


def operand(x: Any) -> Any:
    """`x` as a node holds it: a Value, or a plain constant."""
    if type(x) is float or type(x) is int or isinstance(x, Node):
        return x
    return x.node if isinstance(x, Traced) else to_float(x)


def unary(name: str) -> Callable[[V], V]:
    op = OPS[name]

    def method(self: Any) -> Any:
        x = self._data
        node = _allocate(self._plain)
        node._data = y = op.forward(x)
        node._rule, node.grad = op, 0
        node._inputs, node._numbers = (self,), (x, y)
        if trace := recorder():
            trace.node(node)
        return node

    # For help() and pickle.
    method.__name__, method.__qualname__ = name, f"Value.{name}"
    method.__module__ = "micrograd_bp.engine"
    return method


def _squared(corner: Any) -> Any:
    """|x|² without the |·|, whose slope of 0 at 0 would make the curvature 0 there too."""
    parts = corner._inputs
    return parts[0] if corner._rule is OPS["length"] else reduce(add, (x**2 for x in parts))


def _with_list(name: str, a: Any, b: Any) -> Any:
    """Within a derivative a Value may stand for NumPy's float, which takes a list for an array."""
    if building_graph.get() is None or not {list, tuple}.intersection(map(type, (a, b))):
        return NotImplemented
    np = sys.modules["numpy"]
    ufunc = getattr(np, {"sub": "subtract", "mul": "multiply", "div": "divide"}.get(name, name))
    return ufunc(*(x if isinstance(x, Node) else np.stack(x) for x in (a, b)))


def binary(name: str) -> Callable[[V, Any], V]:
    op, is_power = OPS[name], name == "power"

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, Node):
            b = other._data
        elif type(other) is float or type(other) is int:
            b = float(other)
            # Only where the corner's own .grad is 0 anyway, or nobody can look at it.
            if is_power and self._rule in CORNERS and b == 2 and (not self._data or recorder()):
                return _squared(self)
        else:
            return (
                method(self, operand(other)) if is_number(other) else _with_list(name, self, other)
            )
        a = self._data
        node = _allocate(self._plain)
        node._data = y = op.forward(a, b)
        node._rule, node.grad = op, 0
        node._inputs, node._numbers = (self, other), (a, b, y)
        if trace := recorder():
            trace.node(node)
        return node

    return method


def reflected(name: str) -> Callable[[V, float], V]:
    op, plain = OPS[name], binary(name)

    def method(self: Any, other: Any) -> Any:
        if type(other) is not float and type(other) is not int:
            if not is_number(other):
                return _with_list(name, other, self)
            if isinstance(other := operand(other), Node):
                return plain(other, self)
        a, b = float(other), self._data
        node = _allocate(self._plain)
        node._data = y = op.forward(a, b)
        node._rule, node.grad = op, 0
        node._inputs, node._numbers = (other, self), (a, b, y)
        if trace := recorder():
            trace.node(node)
        return node

    return method


def absolute() -> Callable[[V], V]:
    usual, below = unary("absolute"), binary("lt")

    def method(self: Any) -> Any:
        if order.get() < 2:
            return usual(self)
        # A slope of 0 at the corner would hide the curvature of |x|². One side's slope does not.
        return self * (1.0 - 2.0 * below(self, 0.0)) + 0.0

    return method


def comparison(test: Callable[[Any, Any], Any], by_identity: bool = False) -> Callable[..., bool]:
    """With `by_identity`, two Values are compared as nodes, unless one stands for a float."""

    def method(self: Node, other: Any) -> bool:
        if isinstance(other, Node):
            if by_identity and not (stands_for_float(self) or stands_for_float(other)):
                return bool(test(id(self), id(other)))
        elif not is_number(other):
            return NotImplemented  # type: ignore[no-any-return]
        trace, a, b = recorder(), self._data, other._data if isinstance(other, Node) else other
        if building_graph.get() is not None and self is not other:
            note_comparison(a, b, sys._getframe(1))
        return trace.compare(test, self, other) if trace else bool(test(a, b))

    return method
