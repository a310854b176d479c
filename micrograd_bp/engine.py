"""Value, and backpropagation by topological sort. The derivatives themselves are in `ops`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import filterfalse
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from ._support import faults, pickling
from ._support.hooks import leaf_rule, recorder, stands_for_float
from ._support.marks import Marks, Unknown
from ._support.numpy_hooks import NumPyScalar
from ._support.operators import absolute, binary, comparison, operand, reflected, unary
from ._support.scalars import to_float
from ._support.shims import Node
from .extra_ops.singularities import SINGULAR
from .op_table import Call, Op
from .ops import OPS

__all__ = ["Value"]

_allocate = object.__new__
_OF_A_SUM, _OF_A_PRODUCT = OPS["add"].partials, OPS["mul"].partials


class Value(NumPyScalar):
    """A number that remembers how it was computed.

    >>> x = Value(2.0)
    >>> y = x * x + 3 * x
    >>> y.backward()
    >>> y.data, x.grad
    (10.0, 7.0)
    """

    __slots__ = ()

    _rule: Op  # the op that made it
    _inputs: tuple[Value | float, ...]  # the op's operands, in order; constants stay numbers
    _numbers: tuple[float, ...]  # the operands and then the result, as the forward pass saw them
    grad: float  # the int 0 until a backward pass reaches this node

    def __init__(
        self, data: float, _children: Iterable[Value] = (), _op: str = "", label: str = ""
    ) -> None:
        self._data = data if type(data) is float else to_float(data)
        self._inputs = tuple(_children)
        if self._inputs and not all(isinstance(child, Value) for child in self._inputs):
            raise TypeError(f"_children must be Values; for a name, write label={_children!r}")
        self._numbers = ()
        self._rule = Op(_op) if _op or self._inputs else leaf_rule.get()
        self.grad = 0
        if label:
            self.label = label
        if trace := recorder():  # None, unless `jit` is watching
            trace.leaf(self, data)

    def backward(self) -> None:
        """Set every `.grad` below this Value to its derivative. Leaves add to what they hold."""
        if trace := recorder():
            trace.refuse("backward")
        order = topological(self)
        propagate(order)
        faults.warn_if_not_finite(order)

    def detach(self) -> Value:
        """The same number as a new leaf, through which no gradient flows."""
        as_node = recorder() or stands_for_float(self)
        return apply(OPS["detach"], self) if as_node else Value(self._data)

    # Each of these makes one node, as `apply` below does.
    __add__, __radd__ = binary("add"), reflected("add")
    __sub__, __rsub__ = binary("sub"), reflected("sub")
    __mul__, __rmul__ = binary("mul"), reflected("mul")
    __truediv__, __rtruediv__ = binary("div"), reflected("div")
    __pow__, __rpow__ = binary("power"), reflected("power")
    __neg__, __abs__ = unary("neg"), absolute()
    exp, expm1, sqrt = unary("exp"), unary("expm1"), unary("sqrt")
    log, log1p, log2, log10 = unary("log"), unary("log1p"), unary("log2"), unary("log10")
    sin, cos, tan = unary("sin"), unary("cos"), unary("tan")
    arcsin, arccos, arctan = unary("arcsin"), unary("arccos"), unary("arctan")
    sinh, cosh, tanh, erf = unary("sinh"), unary("cosh"), unary("tanh"), unary("erf")
    sigmoid, relu, softplus = unary("sigmoid"), unary("relu"), unary("softplus")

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

    __lt__, __le__, __gt__, __ge__ = comparison(lt), comparison(le), comparison(gt), comparison(ge)
    # Two Values are equal only if they are one node, so that they can live in sets and dicts, and
    # each is true. But within `grad` and its kin they stand for floats, and go by their numbers.
    __eq__, __ne__ = comparison(eq, by_identity=True), comparison(ne, by_identity=True)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return not stands_for_float(self) or bool(self != 0)

    def __reduce__(self) -> Any:
        return pickling.reduce(self, topological)

    __setstate__ = pickling.restore


def apply(op: Op, *operands: Any) -> Value:
    """The forward pass of one op, on any mix of Values and numbers."""
    numbers = [x._data for x in operands if isinstance(x, Value)]
    if len(numbers) < len(operands):
        operands = tuple(map(operand, operands))
        numbers = [x._data if isinstance(x, Value) else float(x) for x in operands]
    return make_node(op, operands, (*numbers, op.forward(*numbers)))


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


def topological(root: Value, seen: set[Value] | None = None) -> list[Value]:
    """Every node under `root`, each after its inputs. Stops at those in `seen`, and adds to it."""
    seen = set() if seen is None else seen
    order: list[Value] = []
    stack: list[Any] = [root]
    while stack:
        node = stack.pop()
        if node is None:  # marks that all inputs of the node beneath it are done
            order.append(stack.pop())
        elif isinstance(node, Value) and node not in seen:
            seen.add(node)
            inputs = node._inputs
            if not inputs:
                order.append(node)
            elif len(inputs) == 2:  # most nodes, so it is spelt out
                stack += node, None, inputs[1], inputs[0]
            elif seen.issuperset(inputs):  # one call settles most of a layer's neurons
                order.append(node)
            else:
                stack += node, None, *filterfalse(seen.__contains__, reversed(inputs))
    return order


def propagate(order: Sequence[Value], wrt: Sequence[Value] | None = None) -> None:
    """Backpropagate from the last node of a topological order. Only `wrt` need come out right."""
    for node in order:
        node.grad = 0.0 if node._inputs else node.grad + 0.0
    order[-1].grad = 1.0
    push(reversed(order), Marks(order, wrt))


def push(nodes: Iterable[Value], marks: Marks) -> None:
    """The chain rule: each input of each node gains upstream × local.

    Where that could be 0 × inf, `marks` tell an unselected branch's 0 from an unknown limit's NaN.
    """
    for node in nodes:
        partials, upstream = node._rule.partials, node.grad
        if partials is None:
            if step := node._rule.push:  # a compiled call, or a hand-written step
                step(node, marks) if type(node._rule) is Call else step(node)
        elif not upstream:
            if node._rule.name in SINGULAR:
                marks.push(node)
        elif partials is _OF_A_SUM:  # this and the product are the last case, spelt out for speed
            for child in node._inputs:
                if isinstance(child, Value):
                    child.grad += upstream
        elif upstream - upstream:  # an inf or a NaN
            marks.push(node)
        elif partials is _OF_A_PRODUCT:
            (left, right), (a, b, _) = node._inputs, node._numbers
            if b and isinstance(left, Value):
                left.grad += upstream * b
            if a and isinstance(right, Value):
                right.grad += upstream * a
        else:
            for child, local in zip(node._inputs, partials(*node._numbers)):
                if local and isinstance(child, Value):
                    child.grad += upstream * local


Node._plain, Node._push = Value, staticmethod(lambda node: push([node], Unknown(node)))
