"""A long Python loop is compiled as a loop, and gives what it gives eagerly."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import micrograd_bp as bp
from micrograd_bp.compiler.lowering import rerolling
from micrograd_bp.compiler.runners import InLoops, OnTape
from micrograd_bp.compiler.tracing import recorder

ROWS = 400
DATA, GROUPS = np.sin(np.arange(ROWS) * 1.7), np.arange(ROWS) ** 2 % 3
READS = ["p[0]", "p[GROUPS[t]]", "y[t]", "y[t - 2]", "shifted[t - 1]", "DATA[t]", "0.3", "t / 500"]
READS += ["a", "b", "out[t - 1, 0]", "out[t - 3, 1]"]
STEPS = [
    "np.tanh({} * a + {})",
    "0.3 * np.sin(b - {}) + 0.2 * {}",
    "np.maximum(0.5 * {}, a) * np.cos({})",
]
ENDS = ["total", "a * b", "np.sum(out**2) / 99", "out[200, 1] + total", "np.cos(out[::2, 0]).sum()"]


@pytest.fixture(autouse=True)
def short_loops_count(monkeypatch):
    monkeypatch.setattr(rerolling, "_SHORTEST", 1_200)


def program(seed):
    rng = random.Random(seed)

    def loop():
        targets = rng.sample(["a", "b", "out[t, 0]", "out[t, 1]"], 4)
        lines = [f"{x} = {rng.choice(STEPS).format(*rng.choices(READS, k=2))}" for x in targets]
        lines.append(f"total {rng.choice('+-')}= {rng.choice(READS[:2] + READS[8:])} * p[1]")
        return f" for t in range(3, {ROWS - rng.randrange(3)}):\n" + "".join(
            f"  {x}\n" for x in lines
        )

    start = "def f(p, y):\n a, b, total, shifted = p[1], p[2], 0.0, y - p[0]\n"
    start += " out = bp.array(np.ones((ROWS, 2)))\n"
    space = dict(globals())
    exec(f"{start}{loop()}{loop() * (seed % 2)} return {rng.choice(ENDS)}", space)
    return space["f"]


def runner(jitted):
    return type(jitted._paths[0][2].runner)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(k, marks=pytest.mark.slow) for k in range(4, 40))]
)
def test_random_loops(seed):
    jitted = bp.jit(f := program(seed))
    for scale in (1.0, -0.7):
        p, y = scale * np.array([0.3, -0.5, 0.8]), scale * DATA[::-1]
        assert_allclose(*(np.append(*bp.value_and_grad(g)(p, y)) for g in (jitted, f)), 1e-9, 1e-12)
    assert (len(jitted.traces), runner(jitted)) == (1, InLoops)


def orbit(a, b):
    x = a
    for _ in range(1_000):
        x = (x * b + a).sin()
    return x, a


def test_values_in_and_out():
    results = []
    for f in (orbit, jitted := bp.jit(orbit)):
        x, same = f(a := bp.Value(0.5), b := bp.Value(0.25))
        x.backward()
        assert same is a
        results.append([x.data, a.grad, b.grad])
    assert_allclose(*results, 1e-12)
    assert runner(jitted) is InLoops


def test_a_second_derivative():
    def f(p):
        return orbit(p[0], p[1])[0]

    assert_allclose(bp.hessian(bp.jit(f))([0.5, 0.25]), bp.hessian(f)([0.5, 0.25]), 1e-10)


def test_a_loop_with_branches_stays_on_a_tape():
    def f(a):
        return sum(a * x if a * x > 0 else np.sin(a * x) for x in DATA.tolist() * 3)

    assert bp.grad(jitted := bp.jit(f))(0.5) == pytest.approx(bp.grad(f)(0.5), 1e-12)
    assert runner(jitted) is OnTape


def test_a_long_loop_within_a_vmap():
    def f(a, xs):
        return bp.vmap(lambda x: orbit(a * x, a)[0])(xs).sum()

    assert bp.grad(bp.jit(f))(0.5, DATA[:40]) == pytest.approx(bp.grad(f)(0.5, DATA[:40]), 1e-10)


def test_a_long_trace_lets_go_of_its_values(monkeypatch):
    def f(a):
        first, size = a * a, abs(a - 1)
        return orbit(a, size)[0] * first + size**2

    monkeypatch.setattr(recorder, "_KEPT_WHOLE", 50)
    assert bp.grad(bp.jit(f))(0.5) == pytest.approx(bp.grad(f)(0.5), 1e-12)
    assert bp.hessian(bp.jit(f))(0.5) == pytest.approx(bp.hessian(f)(0.5), 1e-10)
    with pytest.raises(bp.TraceError, match="does not keep"):
        bp.grad(bp.jit(lambda a: len([a * a, orbit(a, a)][0]._prev) * a))(0.5)
