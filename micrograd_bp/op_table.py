"""The table that `ops` fills: what an entry holds, how one is added, and the usual edge cases."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from math import copysign, inf, nan
from types import FunctionType
from typing import Any

Formula = Callable[..., float]
Partials = Callable[..., Sequence[float]]


class Op:
    """What made a node.

    An op outside the table has no formulas. It may have `push` instead, which takes the node and
    adds to its inputs' gradients: a hand-written `_backward`, or a compiled call.
    """

    __slots__ = ("arity", "formula", "forward", "name", "partials", "push", "symbol")

    name: str
    arity: int | None  # None: any number of operands
    formula: Formula  # as written in the table; Python may raise where IEEE has an answer
    forward: Formula  # never raises

    def __init__(self, symbol: str, push: Callable[..., object] | None = None) -> None:
        self.name = ""
        self.symbol = symbol
        self.push = push
        self.partials: Partials | None = None

    def renamed(self, symbol: str) -> Op:
        """The same rule under another symbol."""
        other = copy(self)
        other.symbol = symbol
        return other

    def __repr__(self) -> str:
        return f"<op {self.name or self.symbol!r}>"


class Call(Op):
    """A compiled call. Its node has no number of its own: the outputs above it hold those.

    `push` also takes the pass's marks. `marks_below` turns its outputs' marks into its inputs'.
    """

    marks_below: Callable[[Any], Sequence[float]]


class Output(Op):
    """One result of a compiled call. `place` is the array and the index of its seed."""

    place: tuple[Any, int]


class FirstOrder(Op):
    """A step that no higher derivative may pass, and `why`."""

    def __init__(self, push: Callable[..., object], why: str) -> None:
        super().__init__("check", push)
        self.why = why


OPS: dict[str, Op] = {}


def define(
    name: str,
    formula: Formula,
    partials: Partials,
    *,
    symbol: str | None = None,
    edge: Formula | None = None,
) -> Formula:
    """Add a primitive. `edge` gives the IEEE result where `formula` raises."""

    def guarded(*xs: float) -> float:
        try:
            return formula(*xs)
        except (ArithmeticError, ValueError):
            return edge(*xs)  # type: ignore[misc]

    op = OPS[name] = Op(symbol or name)
    op.name, op.formula, op.partials = name, formula, partials
    op.forward = guarded if edge else formula
    named = partials.__code__.co_argcount
    op.arity = named - 1 if named else None
    return op.forward


def rebind(rule: Callable[..., Any], names: Mapping[str, Any]) -> Callable[..., Any]:
    """The same rule, with the primitives' names standing for `names`."""
    return FunctionType(rule.__code__, {**rule.__globals__, **names}, rule.__name__)


# What IEEE arithmetic gives where Python raises
def div_edge(a: float, b: float) -> float:
    return a * copysign(inf, b)


def power_edge(a: float, b: float) -> float:
    if a < 0 and b % 1:
        return nan
    return copysign(inf, a) if b % 2 == 1 else inf


def log_edge(x: float) -> float:
    return -inf if x == 0 else nan


def undefined(x: float) -> float:
    return nan


def overflow(x: float) -> float:
    return inf
