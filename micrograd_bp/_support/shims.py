"""A node's fields, and the views of them that programs written for micrograd expect."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Iterable
from math import nan
from types import FrameType
from typing import Any

from ..op_table import Call, Op
from ..ops import OPS
from .freeing import free_in_a_loop
from .hooks import building_graph, recorder
from .scalars import to_float


class Node:
    """The base of Value. `_prev`, `_op` and `_backward` are worked out on demand, not stored."""

    __slots__ = ("__dict__", "__weakref__", "_data", "_inputs", "_numbers", "_rule", "grad")

    _data: float
    _rule: Op
    _inputs: tuple[Any, ...]
    _numbers: tuple[float, ...]
    grad: float
    label: str = ""

    # Value itself and the chain rule, which the engine lends to this folder.
    _plain: type[Node]
    _push: Callable[..., None]

    if sys.platform == "emscripten":
        __del__ = free_in_a_loop

    @property
    def data(self) -> float:
        if trace := recorder():
            trace.refuse("read")
        return self._data

    @data.setter
    def data(self, number: float) -> None:
        if trace := recorder():
            trace.refuse("write")
        self._data = number if type(number) is float else to_float(number)

    def __float__(self) -> float:
        if is_formatting(sys._getframe(1)):
            return nan if (text := self._text("")).startswith("~") else float(text)
        raise TypeError(
            "turning a Value into a float would cut its gradient. Write v.exp() or np.exp(v) "
            "for math.exp(v), and likewise for other functions. To store Values in an array, "
            "make it with bp.array(np.zeros(n)) or np.zeros_like(values), and leave out any "
            "dtype=float. Only where no gradient should pass, v.data is the bare number, and "
            "bp.evaluate(f) is a function or a derivative that gives floats"
        )

    def __repr__(self) -> str:
        return f"Value(data={self._text('')}, grad={self.grad})"

    def __format__(self, spec: str) -> str:
        return self._text(spec) if spec else str(self)

    def _text(self, spec: str) -> str:
        if trace := recorder():
            trace.printed = True
            trace.peek(self, if_any=True)
            if not trace.is_plain:  # so that it cannot be parsed back into a frozen number
                return "~" + format(self._data, spec)
        return format(self._data, spec)

    @property
    def _prev(self) -> set[Any]:
        children = _Children(child for child in self._inputs if isinstance(child, Node))
        children.node = self
        return children

    @_prev.setter
    def _prev(self, children: Iterable[Any]) -> None:
        if self._rule.partials:  # as in micrograd, the step keeps its own operands
            self._backward = self._backward
        self._inputs = tuple(child for child in children if child is not None)

    @property
    def _op(self) -> str:
        if self._rule is OPS["power"] and not isinstance(self._inputs[1], Node):
            return f"**{self._inputs[1]}"
        return self._rule.symbol

    @_op.setter
    def _op(self, symbol: str) -> None:
        self._rule = self._rule.renamed(symbol)

    @property
    def _backward(self) -> Callable[[], object]:
        # A snapshot, so that a replacement can call the step that it replaced.
        if isinstance(self._rule, Call):
            return lambda: self._push(self)
        if by_hand := self._rule.push:
            return lambda: by_hand(self)
        snapshot = Node()
        snapshot._rule, snapshot._inputs = self._rule, self._inputs
        snapshot._numbers = self._numbers

        def step() -> None:
            snapshot.grad = self.grad
            self._push(snapshot)

        return step

    @_backward.setter
    def _backward(self, step: Callable[[], object]) -> None:
        if trace := recorder():
            trace.refuse("hand-written")
        self._rule = Op(self._op, lambda _: step())


def is_formatting(frame: FrameType) -> bool:
    """Whether it is within a derivative and at a `%`, which asks for a number to make text of."""
    if building_graph.get() is None:
        return False
    steps = (x for x in dis.get_instructions(frame.f_code) if x.offset == frame.f_lasti)
    return any(x.argrepr == "%" or x.opname == "BINARY_MODULO" for x in steps)


def _written_back(change: Any) -> Any:
    def method(self: _Children, *args: Any) -> Any:
        result = change(self, *args)
        self.node._prev = self
        return result

    return method


class _Children(set[Any]):
    """What `_prev` gives. A plain copy would lose `out._prev.add(a)`, and a's gradient with it."""

    node: Node
    add, update, clear = map(_written_back, (set.add, set.update, set.clear))
    remove, discard = map(_written_back, (set.remove, set.discard))

    def __repr__(self) -> str:
        return repr(set(self))
