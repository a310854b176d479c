"""`cross_check`: a model's graph, and a user's own arrays, against the closed forms."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ..losses import Loss
from ..nn import MLP
from ..scalars import bounded
from .graph import check_graph, problem_of
from .report import Report
from .rounding import Tolerance

__all__ = ["cross_check"]


def cross_check(
    model: MLP,
    X: ArrayLike,
    Y: ArrayLike,
    *,
    loss: Loss = "half_squared_error",
    rtol: float = 1e-12,
    atol: float = 0.0,
) -> Report:
    """Compare the loss, z, a, δ, ∂L/∂W and ∂L/∂b of the model's graph with the matrix formulas."""
    tolerance = Tolerance(bounded("rtol", rtol), bounded("atol", atol))
    problem = problem_of(model, X, Y, loss)
    with np.errstate(all="ignore"):
        return Report({"graph": check_graph(model, problem, tolerance)})
