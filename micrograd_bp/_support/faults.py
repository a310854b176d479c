"""Finds the operation where an inf or a NaN began, for backward's warning."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any

from .marks import Marks
from .shims import Node


def warn_if_not_finite(order: Sequence[Node]) -> None:
    """Warn about the result or the leaves. An interior inf that a 0 absorbed harms nobody."""
    root = order[-1]
    if not isfinite(result := _result(root)):
        origin = first_bad_value(order)
        message = f"the result is {result}: it began at {describe(origin)} = {_result(origin)}"
    elif leaves := [v for v in order if not v._inputs and not isfinite(v.grad)]:
        message = f"a gradient is {leaves[0].grad}: {_gradient_cause(order, leaves)}"
    else:
        return
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def warn_if_corner(node: Node, upstream: object) -> None:
    """Before a derivative is differentiated: 0 times a corner's slope hides a curvature."""
    at_corner = node._rule.name in ("absolute", "sqrt", "length", "hypot") and not _result(node)
    if at_corner and isinstance(upstream, Node) and not upstream._data:
        message = (
            f"a higher derivative passes through {describe(node)}, which has no slope there, so "
            "it may lack a term. Write the square without the root, as in np.sum(x**2)"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def first_bad_value(order: Sequence[Node]) -> Any:
    """The earliest node whose inf or NaN reaches the root through other such nodes."""
    first = order[-1]
    suspects = {first}
    for node in reversed(order):
        if node in suspects and not isfinite(_result(node)):
            first = node
            # Prefer inputs that the result depends on: not the branch that `where` left aside.
            used = [child for child, x, local in _steps(node) if local and not isfinite(x)]
            suspects.update(_nodes(used or node._inputs))
    return first


def describe(node: Node) -> str:
    """A node with its operands, such as `log(-1.0)`."""
    named = f" (labelled {node.label!r})" if node.label else ""
    if not node._inputs:
        return f"a leaf{named}"
    numbers = node._numbers[:-1] or [getattr(child, "_data", child) for child in node._inputs]
    shown = [repr(x) for x in numbers[:6]] + ["..."] * (len(numbers) > 6)
    symbol = node._rule.symbol or "a hand-written op"
    if len(shown) == 2 and not symbol[0].isalpha():
        return f"{shown[0]} {symbol} {shown[1]}{named}"
    return f"{symbol}({', '.join(shown)}){named}"


def _result(node: Node) -> float:
    return node._numbers[-1] if node._numbers else node._data


def _nodes(operands: Iterable[Node | float]) -> list[Node]:
    return [x for x in operands if not isinstance(x, (int, float))]


def _steps(node: Node) -> list[tuple[Node | float, float, float]]:
    """Each operand, its number and its local derivative; nothing for an op without formulas."""
    if node._rule.partials is None:
        return []
    slopes = node._rule.partials(*node._numbers)
    return list(zip(node._inputs, node._numbers[:-1], slopes, strict=True))


def _gradient_cause(order: Sequence[Node], leaves: list[Node]) -> str:
    spoilt, marks = set(leaves), Marks(order)
    cause = "the leaf held it before this pass, or its sum overflowed"
    for node in order:
        if node._rule.partials is None:
            fed = node._inputs if node._rule.push else ()
        elif node.grad or marks.of(node):
            fed = tuple(x for x, gain in marks.terms(node) if not isfinite(gain))
        else:
            continue
        if not spoilt.isdisjoint(_nodes(fed)):  # the last here is the first that backward met
            cause = f"it began at the derivative of {describe(node)}"
            if not node.grad and node._rule.partials:
                cause += ", where 0 × inf is a limit that the chain rule cannot know"
            if not isfinite(node.grad):
                spoilt.add(node)
    return cause
