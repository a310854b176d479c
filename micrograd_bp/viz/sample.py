"""One sample's trip through an MLP: each neuron's z, a and δ, and whether it has gone flat."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import data, losses
from ..activations import Activation, Gaussian, activate
from ..engine import Value, propagate, topological
from ..nn import MLP
from .gradients import scratch_gradients

FLAT = 0.01  # a neuron with a smaller slope passes next to no gradient


class Reading(NamedTuple):
    z: float
    a: float
    delta: float | None
    state: str  # "dead", "saturated" or ""


class Sample(NamedTuple):
    x: list[float]
    target: list[float] | None
    loss: float | None
    readings: list[list[Reading]]
    grads: dict[Value, float]  # of the parameters; empty without a target


def run(model: MLP, x: Any, y: Any, loss: losses.Loss) -> Sample:
    rows, _ = data.inputs(_plain(x), len(model.layers[0].neurons[0].w))
    if len(rows) != 1:
        raise ValueError(f"x must be one sample, got {len(rows)}; pass a row, such as X[0]")
    forward = model.forward(rows[0].tolist())
    target, total, grads = None, None, {}
    if y is not None:
        outputs = forward.a[-1]
        target = data.targets(_plain(y), 1, len(outputs), losses.name_of(loss))[0].tolist()
        root = losses.resolve(loss)(outputs, [Value(t) for t in target])
        if not isinstance(root, Value):
            raise TypeError(f"the loss must return one Value, got {type(root).__name__}")
        total, grads = root.data, _gradients(root)
        if losses.name_of(loss) == "cross_entropy" and len(target) == 1:
            target = [float(k == target[0]) for k in range(len(outputs))]

    def readings(k: int) -> Iterator[Reading]:
        for neuron, z, a in zip(model.layers[k].neurons, forward.z[k], forward.a[k], strict=True):
            delta = None if y is None else grads.get(z, 0.0)
            yield Reading(z.data, a.data, delta, _state(neuron.activation, z.data))

    layers = [list(readings(k)) for k in range(len(model.layers))]
    return Sample(rows[0].tolist(), target, total, layers, grads)


def _plain(given: Any) -> Any:
    if isinstance(given, (list, tuple)) or getattr(given, "dtype", None) == "O":
        return [item.data if isinstance(item, Value) else item for item in given]
    return given.data if isinstance(given, Value) else given


def _gradients(root: Value) -> dict[Value, float]:
    order = topological(root)
    with scratch_gradients(order):
        propagate(order)
        return {node: node.grad for node in order}


def _state(activation: Activation, number: float) -> str:
    z = Value(number)
    a = activate(activation, z)
    if activation == "gaussian" or isinstance(activation, Gaussian):
        return "saturated" if a.data < FLAT else ""  # its peak is flat too, but not stuck
    slope = _gradients(a).get(z, 0.0)
    if slope == 0 and a.data == 0 and activation not in ("sigmoid", "softplus"):
        return "dead"
    return "saturated" if abs(slope) < FLAT else ""
