"""An MLP's graph against the matrix formulas."""

from __future__ import annotations

import numpy as np

from .. import analytic, losses
from ..data import Array
from ..derivatives import gradient
from ..engine import Value
from ..functions import as_list
from ..nn import MLP
from .replay import KINKED, Place, Replay
from .report import Column, Mistake, judge, worst_entry
from .rounding import Scaled, Tolerance


def problem_of(model: MLP, X: object, Y: object, loss: losses.Loss) -> analytic.Problem:
    """The model and the data as the formulas take them."""
    if not isinstance(model, MLP):
        raise TypeError(
            f"the matrix formulas describe an MLP, got {type(model).__name__}. Build one with "
            "MLP.from_weights, or check any function against finite differences with bp.gradcheck"
        )
    params = _parameters(model)
    if len(set(params)) != len(params):
        raise ValueError(
            "this MLP uses one Value for several weights, which the matrix formulas do not "
            "describe. bp.gradcheck checks any function against finite differences"
        )
    return analytic.pose(model.weights, model.biases, X, Y, model.activations, loss)  # type: ignore[arg-type]


def check_graph(model: MLP, problem: analytic.Problem, tolerance: Tolerance) -> Column:
    graph = _measure(model, problem)
    m, n = len(problem.W), problem.X.shape[1]

    # Rounding decides the side of a kink, so that is taken from the graph, whose z is checked too.
    sides = {k: f.slope(graph[Place("z", k)]) for k, f in enumerate(problem.f) if f.name in KINKED}
    sides[m] = problem.loss.slope(graph[Place("a", m - 1)], problem.T)
    replay = Replay(problem, sides=sides)
    arrays = list(replay().items())
    output = arrays[2 * m - 1][1]
    loss = problem.loss.value(output.value, problem.T).sum().reshape(1, 1) / n
    spread = (replay.loss_slope(output).scale * output.scale).sum() / n
    arrays.insert(2 * m, (Place("loss"), Scaled.of(loss).widened(spread)))
    return compare(graph, dict(arrays), tolerance)


def compare(graph: dict[Place, Array], right: dict[Place, Scaled], tolerance: Tolerance) -> Column:
    column = Column({place: judge(graph[place], right[place], tolerance) for place in right})
    first = next((place for place, cell in column.cells.items() if not cell.ok), None)
    if first is not None:
        numbers = worst_entry(first, graph[first], right[first], tolerance, "the graph has")
        message = (
            f"The model's own graph departs from the formulas, first at {first}.\n{numbers}\n"
            "A subclass or a patched method of Value can do this."
        )
        column.mistakes.append(Mistake("unknown", first.layer, message))
    return column


def _parameters(model: MLP) -> list[Value]:
    return [p for layer in model.layers for n in layer.neurons for p in (*n.w, n.b)]


def _measure(model: MLP, problem: analytic.Problem) -> dict[Place, Array]:
    """Every array as the graph has it. One sample at a time, so memory stays small."""
    loss, params = losses.resolve(problem.loss.name), _parameters(model)
    n = problem.X.shape[1]
    total, grads, per_sample = 0.0, np.zeros(len(params)), []
    for x, t in zip(problem.X.T.tolist(), problem.T.T.tolist(), strict=True):
        if problem.loss.name == "cross_entropy" and max(t) == sum(t) == 1:
            t = [t.index(1)]  # training takes this path through the loss
        targets = [Value(number) for number in t]
        forward = model.forward(x)
        z = [v for layer in forward.z for v in layer]
        a = [v.data for layer in forward.a for v in layer]
        per_sample.append(([v.data for v in z], a, gradient(loss(forward.a[-1], targets), z)))
        # A subclass may compute in a call what `forward` does not, and the call is what trains.
        root = loss(as_list(model([Value(number) for number in x])), targets)
        total += root.data
        grads += gradient(root, params)

    found = {Place("loss"): np.array([[total / n]])}
    by_neuron = np.array(per_sample).transpose(1, 2, 0)
    for k, W in enumerate(problem.W):
        own, by_neuron = np.split(by_neuron, [len(W)], axis=1)
        found |= {Place(quantity, k): own[i] for i, quantity in enumerate(("z", "a", "delta"))}
        block, grads = np.split(grads, [W.size + len(W)])
        block = block.reshape(len(W), -1) / n
        found[Place("dW", k)], found[Place("db", k)] = block[:, :-1], block[:, -1:]
    return found
