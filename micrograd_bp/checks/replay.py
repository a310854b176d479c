"""The matrix formulas again, keeping rounding scales, and with mistakes made on purpose.

Samples are columns, as in `analytic`, whose rules these are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .. import analytic
from ..data import Array
from .rounding import Scaled

SYMBOLS = {"z": "z", "a": "a", "delta": "δ", "dW": "∂L/∂W", "db": "∂L/∂b", "dsigma": "∂L/∂σ"}
KINKED = ("relu", "leaky_relu", "hinge")
SATURATING = ("sigmoid", "tanh", "softplus", "cross_entropy", "binary_cross_entropy")
LINKS = {"cross_entropy": analytic.softmax, "binary_cross_entropy": analytic.sigmoid}


class Place(NamedTuple):
    """One array of the computation."""

    quantity: str
    layer: int | None = None

    def __str__(self) -> str:
        return SYMBOLS.get(self.quantity, self.quantity) + raised(self.layer)

    @property
    def name(self) -> str:
        """As a program spells it."""
        return self.quantity if self.layer is None else f"{self.quantity}[{self.layer}]"


def raised(layer: int | None) -> str:
    """The superscript of a layer's index. Formulas count layers from 1."""
    return "" if layer is None else "".join("⁰¹²³⁴⁵⁶⁷⁸⁹"[int(d)] for d in str(layer + 1))


class Slip(NamedTuple):
    """One way to make the mistake `code`: in these steps of these layers."""

    code: str
    steps: tuple[str, ...]
    layers: tuple[int, ...]
    number: float = 1.0  # the factor of a mistake that scales; the rate of stale weights
    variant: str = ""


SCALING = ("sign", "factor_two", "batch_sum", "output_mean")


@dataclass
class Replay:
    """Runs one problem as often as asked.

    `slack` widens the scales of saturating functions, whose textbook forms such as 1 − f² have
    an absolute error. `tiny` widens them all, for underflow. `sides` holds the slopes to take in
    place of ours for a function with a kink, by layer; the loss counts as one more layer.
    """

    problem: analytic.Problem
    slack: float = 0.0
    tiny: float = 0.0
    sides: dict[int, Array] = field(default_factory=dict)

    def __call__(self, slips: Sequence[Slip] = ()) -> dict[Place, Scaled]:
        """Every array, in the order of computation."""

        def made(step: str, k: int) -> dict[str, Slip]:
            return {s.code: s for s in slips if step in s.steps and k in s.layers}

        def layer_input(mistakes: dict[str, Slip], k: int) -> Scaled:
            if "input_for_every_layer" in mistakes:
                return A[0]
            return Z[k - 1] if "preactivation_input" in mistakes else A[k]

        problem, found = self.problem, {}
        W, m, n = [Scaled.of(W) for W in problem.W], len(problem.W), problem.X.shape[1]
        Z: list[Scaled] = []
        A = [Scaled.of(problem.X)]
        for k, f in enumerate(problem.f):
            mistakes = made("z", k)
            matrix = W[k].T if "missing_transpose" in mistakes else W[k]
            Z.append(matrix @ layer_input(mistakes, k) + Scaled.of(problem.b[k]))
            A.append(self._widened(Z[k].through(f.value), f))
            found[Place("z", k)], found[Place("a", k)] = Z[k], A[k + 1]

        upstream = self.loss_slope(A[m])
        for k in reversed(range(m)):
            mistakes = made("delta", k)
            delta = _scaled(self._delta(k, Z[k], A[k + 1], upstream, mistakes), mistakes)
            found[Place("delta", k)] = delta = delta.widened(self.tiny)

            mistakes = made("dW", k)
            dW = _scaled(delta @ layer_input(mistakes, k).T * (1 / n), mistakes).widened(self.tiny)
            found[Place("dW", k)] = dW.T if "transposed" in mistakes else dW
            db = delta @ Scaled.of(np.full((n, 1), 1 / n))
            found[Place("db", k)] = _scaled(db, made("db", k)).widened(self.tiny)

            if k:
                mistakes, matrix = made("delta", k - 1), W[k]
                if "stale_weights" in mistakes and dW.value.shape == matrix.value.shape:
                    matrix = matrix + dW * -mistakes["stale_weights"].number
                upstream = (matrix if "missing_transpose" in mistakes else matrix.T) @ delta
        return found

    def loss_slope(self, a: Scaled) -> Scaled:
        """∂L/∂a, on the scale of |a| + |t| or its like."""
        loss, T = self.problem.loss, self.problem.T
        if loss.name == "hinge":
            return Scaled(self.sides.get(len(self.problem.W), loss.slope(a.value, T)), np.abs(T))
        if loss.name == "cross_entropy":
            slope = Scaled(loss.slope(a.value, T), self.probabilities(a).scale)
        else:
            slope = a.through(lambda moved: loss.slope(moved, T))
        return self._widened(slope.widened(np.abs(T)), loss)

    def probabilities(self, a: Scaled) -> Scaled:
        """What an entropy makes of the logits `a`."""
        loss = self.problem.loss
        if loss.name == "binary_cross_entropy":
            return self._widened(a.through(analytic.sigmoid), loss)
        p = analytic.softmax(a.value)
        moved = (1 - 2 * p) * a.scale + (p * a.scale).sum(axis=0)
        return self._widened(Scaled(p, p * (1 + moved)), loss)

    def _delta(
        self, k: int, z: Scaled, a: Scaled, upstream: Scaled, mistakes: dict[str, Slip]
    ) -> Scaled:
        f = self.problem.f[k]
        if "missing_derivative" in mistakes:
            return upstream
        if "activation_for_derivative" in mistakes:
            return a * upstream
        if f.name in KINKED:
            G = Scaled.of(self.sides.get(k, f.slope(z.value)))
        else:
            point = a if "derivative_at_activation" in mistakes else z
            G = self._widened(point.through(f.slope), f)
        if "extra_derivative" not in mistakes:
            return G * upstream
        variant = mistakes["extra_derivative"].variant
        if variant == "twice":
            return G * G * upstream
        p = self.probabilities(a)
        if variant == "jacobian":
            total = Scaled.of(np.ones((1, len(p.value)))) @ (p * upstream)
            return G * p * (upstream + total * -1)
        if variant == "sigmoid":
            p = self._widened(a.through(analytic.sigmoid), self.problem.loss)
        return G * p * (Scaled.of(np.ones(1)) + p * -1) * upstream

    def _widened(self, result: Scaled, rule: analytic.Rule) -> Scaled:
        return result.widened(self.tiny + self.slack * (rule.name in SATURATING))


def _scaled(result: Scaled, mistakes: dict[str, Slip]) -> Scaled:
    for slip in mistakes.values():
        if slip.code in SCALING:
            result = result * slip.number
    return result
