"""Works out one sample in an MLP, and takes steps of descent."""

from __future__ import annotations

import math
from typing import Any

import micrograd_bp as bp
from micrograd_bp import activations

from .results import Json, Refusal, as_json, in_both_themes

MOST_NEURONS = 8
NOT_FINITE = "The loss is not finite, so no step was taken. Try smaller numbers, or a lower rate."
NEEDS = {
    "cross_entropy": "It needs identity as the last activation, and targets that sum to 1.",
    "binary_cross_entropy": "It needs identity as the last activation, and targets in [0, 1].",
    "hinge": "It needs targets of −1 or 1.",
}


def network(
    result: Json, x: list[float], y: list[float], loss: str, rate: float, steps: int, **net: Any
) -> None:
    result["names"] = {"activations": activations.NAMES, "losses": list(bp.losses.NAMED)}
    *hidden, output = net["activations"]
    model = bp.MLP.from_weights(net["weights"], net["biases"], activation=hidden, output=output)
    try:
        objective = bp.objective(model, [x], [y], loss=loss, jit=False)
        losses = [float(objective(model.get_vector())[0])]
    except ValueError as error:
        raise Refusal(
            f"That loss does not suit. {NEEDS[loss]} ({error})" if loss in NEEDS else error
        ) from None
    if steps:
        options = {"loss": loss, "epochs": steps, "progress": False, "jit": False}
        try:
            history = bp.train(model, [x], [y], bp.SGD(model.parameters(), rate), **options)
            losses = [*history.loss, float(objective(model.get_vector())[0])]
        except bp.DivergenceError:
            raise Refusal(NOT_FINITE) from None
    if not math.isfinite(losses[-1]):
        raise Refusal(NOT_FINITE)
    result["losses"] = losses
    result |= {name: [x.tolist() for x in getattr(model, name)] for name in ("weights", "biases")}
    picture = {"loss": loss, "max_neurons": MOST_NEURONS}
    result["diagram"] = in_both_themes(bp.viz.draw_network, model, x, y, **picture)
    result["report"] = as_json(bp.cross_check(model, [x], [y], loss=loss))
    result["solution"] = bp.explain(model, x, y, loss=loss, lr=rate)
