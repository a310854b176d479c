"""Reading gradients, and taking new ones without leaving a trace in the graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..engine import Value


def gradient(node: Value) -> float | None:
    """None where no backward pass has been."""
    return None if type(node.grad) is int and node.grad == 0 else float(node.grad)


@contextmanager
def scratch_gradients(nodes: Sequence[Value]) -> Iterator[None]:
    """Every `.grad` starts from 0 inside, and is put back afterwards.

    The real attribute has to serve, since a hand-written `_backward` knows no other place.
    """
    kept = [node.grad for node in nodes]
    try:
        for node in nodes:
            node.grad = 0.0
        yield
    finally:
        for node, grad in zip(nodes, kept, strict=True):
            node.grad = grad
