"""Published examples, and inputs that have tripped up engines of this kind."""

import math
import random

import numpy as np
import pytest
from pytest import approx

import micrograd_bp as bp
from micrograd_bp import MLP, Neuron, Value


def run(fn, *numbers):
    xs = [Value(x) for x in numbers]
    y = fn(*xs)
    y.backward()
    return y.data, [x.grad for x in xs]


def exactly(x):
    return approx(x, rel=1e-15, abs=0)


def test_mazur_by_hand():
    model = MLP.from_weights(
        [[[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]],
        [[0.35, 0.35], [0.60, 0.60]],
        activation="sigmoid",
        output="sigmoid",
    )
    x, t = [0.05, 0.10], [0.01, 0.99]
    z, a = model.forward(x)
    loss = bp.losses.half_squared_error(a[-1], t)
    loss.backward()
    first, second = (layer.neurons[0].w[0].grad for layer in model.layers)
    assert [loss.data, z[1][0].grad, second, first] == approx(
        [0.298371109, 0.138498562, 0.082167041, 0.000438568], abs=1e-8
    )
    for w in (w for layer in model.layers for neuron in layer.neurons for w in neuron.w):
        w.data -= 0.5 * w.grad
    after = [
        [[0.149780716, 0.19956143], [0.24975114, 0.29950229]],
        [[0.35891648, 0.408666186], [0.511301270, 0.561370121]],
    ]
    np.testing.assert_allclose(model.weights, after, rtol=0, atol=1e-8)
    assert bp.losses.half_squared_error(model(x), t).data == approx(0.29102777369, abs=1e-10)


def test_cs231n():
    def neuron(w0, x0, w1, x1, w2):
        return 1 / (1 + (-(w0 * x0 + w1 * x1 + w2)).exp())

    value, gradient = run(neuron, 2, -1, -3, -2, -3)
    assert [value, *gradient] == approx([0.73, -0.20, 0.39, -0.39, -0.59, 0.20], abs=0.005)
    gates = run(lambda x, y, z, w: 2 * (x * y + bp.maximum(z, w)), 3, -4, 2, -1)
    assert gates == (-20, [-8, 6, 2, 0])


def test_micrograds_seeded_weights_and_reprs():
    random.seed(1337)
    assert [w.data for w in Neuron(2).w] == [0.23550571390294128, 0.06653114721000164]
    random.seed(1337)
    params = MLP(2, [16, 16, 1]).parameters()
    assert (len(params), params[-2].data) == (337, -0.2532524374373504)
    assert random.random() == 0.2158536848686471
    assert repr(MLP(2, [2, 1])) == (
        "MLP of [Layer of [ReLUNeuron(2), ReLUNeuron(2)], Layer of [LinearNeuron(2)]]"
    )
    assert repr(Value(2.0)) == "Value(data=2.0, grad=0)"


@pytest.mark.parametrize(
    "fn, point, value, gradient",
    [
        (lambda x: (h := x * x) * h + h, [2.0], 20, [36]),
        (lambda x: x + x, [2.0], 4, [2]),
        (lambda x: x - x, [2.0], 0, [0]),
        (lambda x: x / x, [2.0], 1, [0]),
        (lambda x: x**x, [1.0], 1, [1]),
        (lambda x: 5.0 - x, [2.0], 3, [-1]),
        (lambda x: 6 / x, [2.0], 3, [-1.5]),
        (lambda *xs: sum(xs), [1.0, 2.0], 3, [1, 1]),
        (lambda *xs: math.prod(xs), [3, 3], 9, [3, 3]),
        (lambda a, b: a**b, [2.0, 5.0], 32, [80, 22.18070977791825]),
        (lambda x: 2**x, [5.0], 32, [22.18070977791825]),
        (lambda x: 0**x, [2.0], 0, [0]),
        (lambda x: x**3, [-2.0], -8, [12]),
        (lambda x: x**-2, [-2], 0.25, [0.25]),
        (lambda x: x**0, [0.0], 1, [0]),
        (lambda a, b: a / b, [1e200, 1e200], 1, [1e-200, -1e-200]),
        (lambda a, b: a / b, [1e-200, 1e-200], 1, [1e200, -1e200]),
        (Value.tanh, [1000.0], 1, [0]),
        (Value.sigmoid, [-1000.0], 0, [0]),
        (Value.softplus, [1000.0], 1000, [1]),
        (Value.tanh, [20.0], 1, [1.6993417021166355e-17]),
        (Value.sigmoid, [40.0], 1, [4.248354255291589e-18]),
        (lambda x: np.int64(2) * x, [3.0], 6, [2]),
        (lambda x: (np.array([1.0, 2.0]) * x)[1], [3.0], 6, [2]),
        (lambda *xs: (bp.array([[1, 2], [3, 4]]) @ np.array(xs))[1], [1.0, 1.0], 7, [3, 4]),
        (lambda x: bp.where(x > 0, x.sqrt(), x), [-1.0], -1, [1]),
        (lambda x: bp.where(x != 0, x.sin() / x, 1), [0.0], 1, [0]),
        (lambda x: x.relu().sqrt(), [-1.0], 0, [0]),
        (lambda *xs: bp.losses.cross_entropy(xs, 1), [1000, 0], 1000, [1, -1]),
        (lambda x: bp.losses.binary_cross_entropy(x, 0), [50], 50, [1]),
    ],
)
def test_known_answers_without_a_warning(fn, point, value, gradient):
    assert run(fn, *point) == (exactly(value), exactly(gradient))


def test_known_answers_that_are_not_finite():
    with pytest.warns(RuntimeWarning):
        assert run(lambda x: x**0.5, 0.0) == (0, [math.inf])
    assert math.isnan((Value(-4.0) ** 0.5).data)
    assert math.isnan(((-8) ** Value(1 / 3)).data)


def test_backward_twice_adds_to_leaves_only():
    x = Value(2.0)
    h = x * 3
    y = h * 5
    y.backward()
    y.backward()
    assert (x.grad, h.grad, y.grad) == (30, 5, 1)


def test_two_graphs_add_up_in_a_shared_leaf_or_subgraph():
    w = Value(1.0)
    (w * 2).backward()
    (w * 3).backward()
    assert w.grad == 5
    w.grad = 0
    h = w * 2
    (h * 3).backward()
    (h * 4).backward()
    assert (w.grad, h.grad) == (14, 4)


def test_a_chain_of_a_million_additions():
    y = x = Value(0.0)
    for _ in range(1_000_000):
        y = y + 1
    y.backward()
    assert repr(y) == "Value(data=1000000.0, grad=1.0)"
    del y
    assert x.grad == 1


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: a * b,
        lambda a, b: a**b / b,
        lambda a, b: (a * b).tanh().exp(),
        lambda a, b: bp.dot([a, b], [b, a]) + bp.maximum(a, b) + bp.logsumexp([a, b]),
        lambda a, b: MLP(2, [2, 1], activation="tanh", seed=0)([a, b]),
    ],
)
def test_backward_uses_the_numbers_of_the_forward_pass(fn):
    a, b = Value(2.0), Value(3.0)
    y = fn(a, b)
    a.data, b.data, y.data = 20.0, 10.0, -1.0
    y.backward()
    assert [a.grad, b.grad] == run(fn, 2.0, 3.0)[1]


def test_nested_derivatives():
    assert bp.grad(bp.grad(lambda x: (x - 1) ** 2))(1.0) == 2
    assert bp.grad(lambda x: x * bp.grad(lambda y: x * y)(2.0))(3.0) == 6
    assert bp.grad(lambda x: x * bp.grad(lambda y: x + y)(x))(3.0) == 1
