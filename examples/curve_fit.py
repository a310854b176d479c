"""Fit a damped oscillation with SciPy, which takes our derivatives as they are."""

import numpy as np
from scipy.optimize import least_squares, minimize

import micrograd_bp as bp


def curve(p, t):
    """Plain NumPy code: it runs on floats and on Values alike."""
    amplitude, decay, frequency, phase = p
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def residuals(p, t, y):
    return curve(p, t) - y


def cost(p, t, y):
    return 0.5 * np.sum(residuals(p, t, y) ** 2)


truth, start = [2.0, 0.4, 3.0, 0.5], [1.5, 0.5, 2.8, 0.3]
t = np.linspace(0, 5, 60)
y = curve(truth, t) + np.random.default_rng(0).normal(0, 0.05, t.size)

fit = least_squares(bp.evaluate(residuals), start, jac=bp.jacobian(residuals), args=(t, y))
newton = minimize(
    bp.value_and_grad(cost), start, (t, y), jac=True, hess=bp.hessian(cost), method="trust-exact"
)

# The cost's curvature at the minimum says how well the data pin down each parameter.
variance = 2 * fit.cost / (t.size - len(start))
errors = np.sqrt(variance * np.diag(np.linalg.inv(bp.hessian(cost)(fit.x, t, y))))

print(f"{'':<10}{'truth':>7}{'least_squares':>15}{'minimize':>10}{'error':>8}")
for k, name in enumerate(["amplitude", "decay", "frequency", "phase"]):
    print(f"{name:<10}{truth[k]:>7.3f}{fit.x[k]:>15.3f}{newton.x[k]:>10.3f}{errors[k]:>8.3f}")
