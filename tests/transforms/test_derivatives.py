"""evaluate, grad, value_and_grad, jacobian and hessian."""

import cmath
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import optimize

import micrograd_bp as bp
from micrograd_bp import Value
from micrograd_bp.transforms import derivatives


def rosenbrock(x, steepness=100):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def cube_by_hand(x):
    out = Value(x.data**3, (x,), "cube")

    def step():
        x.grad += 3 * x.data**2 * out.grad

    out._backward = step
    return out


@pytest.mark.parametrize("x", [[-1.2, 1.0, 0.5], [1.0, 1.0, 1.0], [0, 0, 0]])
def test_rosenbrock_against_scipys_formulas(x):
    point = np.array(x, dtype=float)
    value, gradient = bp.value_and_grad(rosenbrock)(x)
    assert value == bp.evaluate(rosenbrock)(x) == approx(optimize.rosen(point))
    assert_allclose(gradient, optimize.rosen_der(point), rtol=1e-14)
    assert_allclose(bp.hessian(rosenbrock)(x), optimize.rosen_hess(point), rtol=1e-14)


def test_scipys_minimize():
    fn, hess = bp.value_and_grad(rosenbrock), bp.hessian(rosenbrock)
    found = optimize.minimize(fn, [-1.2, 1], args=(10,), jac=True, hess=hess, method="trust-exact")
    assert found.success and found.x == approx([1, 1], abs=1e-4)


def test_scipys_least_squares():
    def residuals(p, t, y):
        return p[0] * np.exp(-p[1] * t) - y

    t = np.linspace(0, 2, 9)
    fn, jac = bp.evaluate(residuals), bp.jacobian(residuals)
    found = optimize.least_squares(fn, [1, 1], jac=jac, args=(t, 2.5 * np.exp(-1.3 * t)))
    assert found.x == approx([2.5, 1.3])


def test_shapes_and_types():
    assert [type(r) for r in bp.value_and_grad(Value.exp)(0)] == [float, float]
    assert type(bp.hessian(Value.exp)(np.float32(0))) is float
    assert bp.grad(lambda x: x * x)([3.0]).tolist() == [6]
    assert bp.jacobian(lambda x: [x, x * x])(3.0).tolist() == [1, 6]
    assert bp.jacobian(np.sum)((1, 2)).tolist() == [1, 1]
    assert bp.jacobian(lambda x: [x[1], 5, x[1]])([1, 2]).tolist() == [[0, 1], [0, 0], [0, 1]]
    assert bp.jacobian(lambda x: np.outer(x, x))([1, 2, 3]).shape == (3, 3, 3)
    assert bp.evaluate(lambda x: [x, 2])(1).dtype == float
    assert bp.hessian(lambda x: 3.0)([1, 2]).tolist() == [[0, 0], [0, 0]]


def test_a_function_may_overwrite_its_argument():
    def fn(x):
        x[0] = x[0] * x[1]
        return x[0]

    point = np.array([2.0, 3.0])
    assert bp.grad(fn)(point).tolist() == [3, 2] and point.tolist() == [2, 3]


@pytest.mark.parametrize(
    "fn, x, derivatives",
    [
        (lambda x: x**4, 0.0, [0, 0, 0, 24, 0]),
        (lambda x: x * x * x, 0.0, [0, 0, 6, 0, 0]),
        (Value.sin, 0.0, [1, 0, -1, 0, 1]),
        (Value.tanh, 0.0, [1, 0, -2, 0, 16]),
        (Value.arctan, 0.0, [1, 0, -2, 0, 24]),
        (Value.arcsin, 0.0, [1, 0, 1, 0, 9]),
        (Value.gaussian, 0.0, [0, -2, 0, 12, 0]),
        (Value.log, 1.0, [1, -1, 2, -6, 24]),
        (lambda x: x**x, 1.0, [1, 2, 3, 8, 10]),
        (lambda x: bp.logsumexp([x, 0]), 0.0, [1 / 2, 1 / 4, 0, -1 / 8, 0]),
        (lambda x: bp.where(x > 0, x.sqrt(), x**3), -1.0, [3, -6, 6, 0, 0]),
        (lambda x: x * x * x.detach(), 2.0, [8, 4, 0, 0, 0]),
    ],
)
def test_any_order(fn, x, derivatives):
    for right in derivatives:
        fn = bp.grad(fn)
        assert fn(x) == approx(right, abs=1e-13)


def test_values_in_give_values_out():
    x = Value(3.0)
    slope = bp.grad(lambda y: y * y * x)(x)  # x is also captured, and that use is held fixed
    slope.backward()
    assert (slope.data, x.grad) == (18, 12)
    assert [g.data for g in bp.grad(lambda p: p[0] * p[1])([x, 2.0])] == [2, 3]
    assert [g.data for g in bp.grad(lambda p: p[0] * p[1] ** 2)([x, x])] == [9, 18]


def test_an_outer_variable_passed_as_an_extra_argument():
    inner = bp.grad(lambda y, a: a * a * y * y)
    assert bp.grad(lambda a: inner(1.0, a))(3.0) == 12
    assert bp.grad(lambda a: bp.evaluate(lambda y: a * y)(2.0))(3.0) == 2


def test_a_nested_derivative_uses_the_numbers_of_the_forward_pass():
    def fn(x):
        w = Value(3.0)
        y = w * x * x
        w.data = 10.0
        return y

    assert bp.hessian(fn)(1.0) == 6


def test_no_grad_is_changed():
    w = Value(2.0)
    hidden = w * w
    hidden.backward()
    for derivative in (bp.grad, bp.jacobian, bp.hessian):
        derivative(lambda x: hidden * x * x)(1.0)
    assert (w.grad, hidden.grad) == (4, 1)


def test_a_deep_graph_at_second_order():
    def fn(x):
        y = x
        for _ in range(3000):
            y = y + x * x
        return y

    assert bp.hessian(fn)(1.0) == 6000


def test_threads_may_share_a_model():
    model = bp.MLP(2, [8, 1], activation="tanh", seed=0)
    points = np.random.default_rng(0).normal(size=(200, 2))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(slope := bp.evaluate(bp.grad(model)), points))
    assert_array_equal(found, [slope(x) for x in points])
    assert not any(p.grad for p in model.parameters())


def test_a_hand_written_derivative_works_once_and_then_raises():
    assert bp.grad(cube_by_hand)(2.0) == 12
    with pytest.raises(NotImplementedError, match=r"'cube'.*hand-written"):
        bp.hessian(cube_by_hand)(2.0)
    assert bp.grad(lambda a: bp.grad(lambda y: cube_by_hand(a) * y)(1.0))(2.0) == 12


def test_a_hand_written_step_that_names_no_inputs_raises_too():
    def square(x):
        out = Value(x.data**2)
        out._backward = lambda: setattr(x, "grad", x.grad + 2 * x.data * out.grad)
        return out

    assert bp.grad(square)(3.0) == 6
    with pytest.raises(NotImplementedError, match="hand-written"):
        bp.hessian(square)(3.0)


def test_an_exception_leaves_no_state_behind():
    with pytest.raises(TypeError, match="cut its gradient"):
        bp.hessian(cmath.exp)(1.0)
    assert type(bp.grad(Value.exp)(1.0)) is float


@pytest.mark.parametrize(
    "derivative, fn, x, error, message",
    [
        (bp.grad, lambda x: x, [1, 2], ValueError, "returned 2; use jacobian"),
        (bp.value_and_grad, lambda x: [x, x], 1, ValueError, "jacobian"),
        (bp.hessian, lambda x: x, [1, 2], ValueError, "jacobian"),
        (bp.grad, np.sum, ["1"], TypeError, "one real number"),
        (bp.grad, np.sum, 1j, TypeError, "one real number"),
        (bp.evaluate, lambda x: None, 1, TypeError, "must return a Value.*NoneType"),
        (bp.jacobian, lambda x: {x}, 1, TypeError, "set"),
    ],
)
def test_bad_input(derivative, fn, x, error, message):
    with pytest.raises(error, match=message):
        derivative(fn)(x)


def test_a_large_eager_derivative_advises_jit_once(monkeypatch):
    monkeypatch.setattr(derivatives, "_MANY_STEPS", 1_000)

    def loss(b, rows):
        return np.sum(np.tanh(b * np.arange(rows)))

    bp.grad(loss)(0.1, 100)
    bp.grad(bp.jit(loss))(0.1, 1_000)
    with pytest.warns(RuntimeWarning, match=r"bp.value_and_grad\(bp.jit\(loss\)\)") as caught:
        for _ in range(2):
            bp.value_and_grad(loss)(0.1, 1_000)
    assert [w.filename for w in caught] == [__file__]
