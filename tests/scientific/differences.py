"""Holds a function of an array to its floats and their differences, eagerly and under jit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import micrograd_bp as bp

WAYS = pytest.mark.parametrize(
    "wrap", [lambda f: f, pytest.param(bp.jit, marks=pytest.mark.slow)], ids=["eager", "jit"]
)


def slow_but(quick, cases):
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in cases]


def differences(f, x, step=2e-4):
    """The Jacobian, by central differences of the fourth order."""
    x = np.asarray(x, float)

    def central(h):
        return (np.asarray(f(x + h)) - np.asarray(f(x - h))) / 2

    steps = step * np.eye(len(x))
    return np.stack([(8 * central(h) - central(2 * h)) / (6 * step) for h in steps], -1)


def close(actual, expected, tolerance):
    assert_allclose(actual, expected, tolerance, tolerance * np.max(np.abs(expected)) + 1e-12)


def check(f, x, tolerance=1e-7, second=True, traces=1):
    """At x and beside it. Compiled, both points take that many `traces`; None allows any."""
    x, jitted = np.asarray(x, float), bp.jit(f)
    for at in (x, 1.01 * x):
        expected = differences(f, at)
        for g in (f, jitted):
            value, slope = bp.value_and_grad(g)(at)
            close(value, f(at), 1e-10)
            close(slope, expected, tolerance)
    assert traces in (None, len(jitted.traces)), jitted.traces
    if second:
        expected = differences(bp.grad(jitted), x)
        for g in (f, jitted):
            close(bp.hessian(g)(x), expected, 10 * tolerance)
