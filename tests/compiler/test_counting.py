"""A long trace is broken off and counted. That must change nothing for one that fits."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import micrograd_bp as bp
from micrograd_bp.compiler.tracing import counting, faithful, recorder

LIMIT = 4_000


@pytest.fixture(autouse=True)
def counts(monkeypatch):
    """How often a program was counted, with a limit that is quick to reach."""
    monkeypatch.setattr(recorder, "MAX_NODES", LIMIT)
    monkeypatch.setattr(recorder, "MAX_OPERANDS", 10 * LIMIT)
    seen, make = [], counting._bare_values
    monkeypatch.setattr(counting, "_bare_values", lambda counter: seen.append(1) or make(counter))
    return seen


def stepped(x, steps=200):
    for _ in range(steps):
        x = x + 0.01 * np.sin(x) if x > 0 else x / 2
    return x


def with_inner_gradient(x):
    return stepped(x) * bp.grad(lambda y: y**3 * x)(x)


def with_a_loop_after(x):
    y = stepped(x)
    return bp.vmap(lambda t: np.cos(t * y))(np.arange(LIMIT + 1.0)).sum()


def with_norms(x):
    v = np.array([x, 2 * x])
    return sum(np.linalg.norm(v * k) ** 2 for k in range(1, 100))


def with_numpys_dot(x):
    v = np.array([x, 1 - x])
    for _ in range(100):
        v = np.dot(v, np.array([[0.9, 0.1], [0.3, 0.7]]) * x)
    return np.log(v[0])


def with_a_catch_all(x):
    try:
        return stepped(x)
    except Exception:
        return x


@pytest.mark.parametrize(
    "fn",
    [
        stepped,
        with_inner_gradient,
        with_a_loop_after,
        with_norms,
        with_numpys_dot,
        with_a_catch_all,
    ],
)
def test_a_long_trace_that_fits_is_compiled(fn, counts):
    assert_allclose(bp.value_and_grad(bp.jit(fn))(0.7), bp.value_and_grad(fn)(0.7), 1e-9)
    assert counts == [1]


def test_a_python_loop_over_data_is_told_what_to_write(monkeypatch):
    monkeypatch.setattr(faithful, "SMALL", 1_000)
    f = bp.jit(lambda m, xs: sum((x - m) ** 2 for x in xs))
    with pytest.raises(bp.TraceError, match=r"(?s)test_counting.py.*bp\.scan\(step.*bp\.vmap"):
        bp.grad(f)(0.7, np.arange(5_000.0))


def test_side_effects_happen_once(counts):
    log = []

    def logged(x):
        log.append("called")
        return stepped(x)

    bp.jit(logged)(bp.Value(0.7))
    assert (log, counts) == (["called"], [1])


def test_a_cache_is_never_left_with_a_counted_value():
    w = bp.Value(0.7)
    late = functools.cache(lambda: w * w)
    bp.jit(lambda x: stepped(x) + late())(bp.Value(0.3))
    late().backward()
    assert w.grad == 1.4


def test_one_that_does_not_fit_is_refused_without_a_graph(counts, monkeypatch):
    longest, add = [0], recorder.Recorder.node

    def node(self, value):
        longest[0] = max(longest[0], len(self.nodes))
        add(self, value)

    monkeypatch.setattr(recorder.Recorder, "node", node)
    with pytest.raises(bp.TraceError, match=r"(?s)test_counting.py.*bp\.scan\(step.*bp\.vmap"):
        bp.grad(bp.jit(lambda x: stepped(x, LIMIT)))(0.7)
    assert counts == [1]
    assert 0 < longest[0] < LIMIT / 10
