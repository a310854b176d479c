"""Value, and backpropagation by topological sort.

A node is plain data: the op that made it, its inputs in order (constants stay plain numbers),
and the numbers that the op saw and gave. The derivatives are in `ops`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from . import copying, faults
from .hooks import Traced, recorder
from .ops import OPS, Op
from .scalars import is_number, to_float

__all__ = ["Value"]

_LEAF = Op("")
_allocate = object.__new__


def _unary(name: str) -> Callable[[Value], Value]:
    op = OPS[name]

    def method(self: Value) -> Value:
        x = self._data
        return make_node(op, (self,), (x, op.forward(x)))

    method.__name__, method.__qualname__ = name, f"Value.{name}"  # for help() and pickle
    return method


def _binary(name: str) -> Callable[[Value, Value | float], Value]:
    op = OPS[name]

    def method(self: Value, other: Value | float) -> Value:
        if isinstance(other, Value):
            b = other._data
        elif type(other) is float or type(other) is int:
            b = float(other)
        else:
            return apply(op, self, other) if is_number(other) else NotImplemented
        a = self._data
        return make_node(op, (self, other), (a, b, op.forward(a, b)))

    return method


def _reflected(name: str) -> Callable[[Value, float], Value]:
    op = OPS[name]

    def method(self: Value, other: float) -> Value:
        if type(other) is not float and type(other) is not int:
            return apply(op, other, self) if is_number(other) else NotImplemented
        a, b = float(other), self._data
        return make_node(op, (other, self), (a, b, op.forward(a, b)))

    return method


def _comparison(test: Callable[[Any, Any], Any]) -> Callable[[Value, Value | float], bool]:
    def method(self: Value, other: Value | float) -> bool:
        if not isinstance(other, Value) and not is_number(other):
            return NotImplemented  # type: ignore[no-any-return]
        if trace := recorder():
            return trace.compare(test, self, other)
        return bool(test(self._data, other._data if isinstance(other, Value) else other))

    return method


class Value:
    """A number that remembers how it was computed.

    >>> x = Value(2.0)
    >>> y = x * x + 3 * x
    >>> y.backward()
    >>> y.data, x.grad
    (10.0, 7.0)
    """

    __slots__ = ("__dict__", "__weakref__", "_data", "_inputs", "_numbers", "_rule", "grad")

    _data: float
    _rule: Op
    _inputs: tuple[Value | float, ...]
    _numbers: tuple[float, ...]  # the operands and then the result, as the forward pass saw them
    grad: float  # the int 0 until a backward pass reaches this node
    label: str = ""

    def __init__(
        self, data: float, _children: Iterable[Value] = (), _op: str = "", label: str = ""
    ) -> None:
        self._data = data if type(data) is float else to_float(data)
        self._inputs = tuple(_children)
        if self._inputs and not all(isinstance(child, Value) for child in self._inputs):
            raise TypeError(f"_children must be Values; for a name, write label={_children!r}")
        self._numbers = ()
        self._rule = Op(_op) if _op or self._inputs else _LEAF
        self.grad = 0
        if label:
            self.label = label
        if trace := recorder():
            trace.leaf(self, data)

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

    def backward(self) -> None:
        """Set every `.grad` below this Value to its derivative. Leaves add to what they hold."""
        if trace := recorder():
            trace.refuse("backward")
        order = topological(self)
        propagate(order)
        faults.warn_if_not_finite(order)

    def detach(self) -> Value:
        """The same number as a new leaf, through which no gradient flows."""
        return apply(OPS["detach"], self) if recorder() else Value(self._data)

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __pow__, __rpow__ = _binary("power"), _reflected("power")
    __neg__, __abs__ = _unary("neg"), _unary("absolute")

    # NumPy's names, so that np.exp(v) finds them.
    exp, expm1, sqrt = _unary("exp"), _unary("expm1"), _unary("sqrt")
    log, log1p, log2, log10 = _unary("log"), _unary("log1p"), _unary("log2"), _unary("log10")
    sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")
    arcsin, arccos, arctan = _unary("arcsin"), _unary("arccos"), _unary("arctan")
    sinh, cosh, tanh, erf = _unary("sinh"), _unary("cosh"), _unary("tanh"), _unary("erf")
    sigmoid, relu, softplus = _unary("sigmoid"), _unary("relu"), _unary("softplus")

    def arctan2(self, x: Value | float) -> Value:
        """The angle of the point (x, self)."""
        return apply(OPS["arctan2"], self, x)

    def leaky_relu(self, slope: Value | float = 0.01) -> Value:
        return apply(OPS["leaky_relu"], self, slope)

    def gaussian(self, sigma: Value | float = 1.0) -> Value:
        """exp(−self² / σ²)."""
        return apply(OPS["gaussian"], self, sigma)

    def __pos__(self) -> Value:
        return self

    conjugate = __pos__  # np.var and np.std call it

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    _equals_number = _comparison(operator.eq)
    _differs_from_number = _comparison(operator.ne)

    # Two Values are equal only if they are one node, so that they can live in sets and dicts.
    def __eq__(self, other: Any) -> bool:
        return self is other if isinstance(other, Value) else self._equals_number(other)

    def __ne__(self, other: Any) -> bool:
        return self is not other if isinstance(other, Value) else self._differs_from_number(other)

    __hash__ = object.__hash__

    def __float__(self) -> NoReturn:
        raise TypeError(
            "turning a Value into a float would cut its gradient. Write v.exp() or np.exp(v) "
            "for math.exp(v), and likewise for other functions, or v.data for the bare number"
        )

    def __repr__(self) -> str:
        return f"Value(data={self._text('')}, grad={self.grad})"

    def __format__(self, spec: str) -> str:
        return self._text(spec) if spec else str(self)

    def _text(self, spec: str) -> str:
        if trace := recorder():
            trace.printed = True
        return format(self._data, spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return copying.reduce(self, topological)

    __setstate__ = copying.restore

    # micrograd's view of a node, worked out on demand so that a node need not store it.
    @property
    def _prev(self) -> set[Value]:
        children = _Children(child for child in self._inputs if isinstance(child, Value))
        children.node = self
        return children

    @_prev.setter
    def _prev(self, children: Iterable[Value]) -> None:
        if self._rule.partials:  # as in micrograd, the step keeps its own operands
            self._backward = self._backward
        self._inputs = tuple(children)

    @property
    def _op(self) -> str:
        if self._rule is OPS["power"] and not isinstance(self._inputs[1], Value):
            return f"**{self._inputs[1]}"
        return self._rule.symbol

    @_op.setter
    def _op(self, symbol: str) -> None:
        self._rule = self._rule.renamed(symbol)

    @property
    def _backward(self) -> Callable[[], object]:
        # A snapshot, so that a replacement can call the step that it replaced.
        if by_hand := self._rule.push:
            return lambda: by_hand(self)
        twin = _allocate(Value)
        twin._rule, twin._inputs, twin._numbers = self._rule, self._inputs, self._numbers

        def step() -> None:
            twin.grad = self.grad
            push([twin])

        return step

    @_backward.setter
    def _backward(self, step: Callable[[], object]) -> None:
        if trace := recorder():
            trace.refuse("hand-written")
        self._rule = Op(self._op, lambda _: step())


def make_node(op: Op, inputs: tuple[Value | float, ...], numbers: tuple[float, ...]) -> Value:
    node = _allocate(Value)
    node._rule = op
    node._inputs = inputs
    node._numbers = numbers
    node._data = numbers[-1]
    node.grad = 0
    if trace := recorder():
        trace.node(node)
    return node


def operand(x: Any) -> Value | float:
    """`x` as a node holds it: a Value, or a plain constant."""
    if type(x) is float or type(x) is int or isinstance(x, Value):
        return x
    return x.node if isinstance(x, Traced) else to_float(x)


def apply(op: Op, *operands: Any) -> Value:
    """The node for `op` of any mix of Values and numbers."""
    numbers = [x._data for x in operands if isinstance(x, Value)]
    if len(numbers) < len(operands):
        operands = tuple(map(operand, operands))
        numbers = [x._data if isinstance(x, Value) else float(x) for x in operands]
    return make_node(op, operands, (*numbers, op.forward(*numbers)))


def topological(root: Value, seen: set[Value] | None = None) -> list[Value]:
    """Every node under `root`, each after its inputs. Stops at those in `seen`, and adds to it."""
    seen = set() if seen is None else seen
    order: list[Value] = []
    stack: list[Any] = [root]
    while stack:
        node = stack.pop()
        if node is None:  # marks that all inputs of the node beneath it are done
            order.append(stack.pop())
        elif node not in seen:
            seen.add(node)
            if seen.issuperset(node._inputs):  # one call settles most of a layer's neurons
                order.append(node)
                continue
            stack += (node, None)
            for child in node._inputs[::-1]:
                if isinstance(child, Value) and child not in seen:
                    stack.append(child)
    return order


def propagate(order: Sequence[Value]) -> None:
    """Backpropagate from the last node of a topological order."""
    for node in order:
        node.grad = 0.0 if node._inputs else node.grad + 0.0
    order[-1].grad = 1.0
    push(reversed(order))


def push(nodes: Iterable[Value]) -> None:
    """The chain rule: each input of each node gains upstream × local. 0 times anything is 0."""
    for node in nodes:
        rule, upstream = node._rule, node.grad
        if rule.partials is None:
            if rule.push:
                rule.push(node)
        elif upstream:
            for child, local in zip(node._inputs, rule.partials(*node._numbers)):
                if local and isinstance(child, Value):
                    child.grad += upstream * local


def _written_back(change: Any) -> Any:
    def method(self: _Children, *args: Any) -> Any:
        result = change(self, *args)
        self.node._prev = self
        return result

    return method


class _Children(set[Value]):
    """What `_prev` gives. A plain copy would lose `out._prev.add(a)`, and a's gradient with it."""

    node: Value
    add, update, clear = map(_written_back, (set.add, set.update, set.clear))
    remove, discard = map(_written_back, (set.remove, set.discard))

    def __repr__(self) -> str:
        return repr(set(self))
