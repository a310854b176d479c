"""Random networks of vector-shaped steps, which reach the matrix, vector and batch instructions.

Blocks that overlap, repeat or run backwards are where a wrong slot or an uncleared gradient hides.
"""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rounds import rounds

import micrograd_bp as bp
from micrograd_bp import Value as V

SIZES = (1, 2, 3, 4, 5, 8, 9, 12, 16, 17)
SEEDS = rounds(range(50), quick=range(12))


class Tangle(bp.Module):
    """The same seed gives the same steps at every call. Each step adds one vector to a pool."""

    def __init__(self, seed):
        self.seed, self.blocks = seed, {}
        self.nin = random.Random(seed).choice(SIZES)
        self([V(0.5)] * self.nin)

    def weights(self, rng, *shape):
        key = f"{shape} {rng.randrange(3)}"  # so that some are tied
        if key not in self.blocks:
            numbers = np.random.default_rng([self.seed, len(self.blocks)]).normal(0, 0.5, shape)
            self.blocks[key] = bp.array(numbers)
        return self.blocks[key]

    def __call__(self, x):
        rng, pool = random.Random(self.seed), [bp.array(x)]
        for _ in range(rng.randint(1, 9)):
            a = pool[-1] if rng.random() < 0.6 else rng.choice(pool)
            b = np.resize(rng.choice(pool), len(a))
            pool.append(bp.array(rng.choice(STEPS)(self, rng, a, b)))
        return [*pool[-1][:3], *rng.choice(pool)[-2:], self.weights(rng, 1)[0] * pool[-1].sum()]


def activated(rng, z):
    f = rng.choice([V.tanh, V.sigmoid, V.relu, V.softplus, V.sin, V.gaussian, V.__pos__])
    return [f(entry) for entry in z]


def layer(net, rng, a, b):
    n = rng.choice(SIZES)
    W = net.weights(rng, n, len(a)) if rng.random() < 0.8 else net.weights(rng, len(a), n).T
    bias = rng.choice([net.weights(rng, n), [0.0] * n, [*net.weights(rng, 1)] * n, np.resize(b, n)])
    if rng.random() < 0.5:
        return activated(rng, [bp.dot(row, a, c) for row, c in zip(W, bias, strict=True)])
    return activated(rng, W @ a + bias)


def two_heads(net, rng, a, b):
    W = net.weights(rng, rng.choice(SIZES), len(a))
    z = W @ a
    return [*activated(rng, z), *activated(rng, W @ b), *z[: rng.randrange(3)]][-20:]


def convolution(net, rng, a, b):
    kernels = net.weights(rng, rng.choice([1, 2, 4]), min(len(a), rng.choice([2, 3, 4])))
    n = kernels.shape[1]
    return activated(rng, [k @ a[i : i + n] for i in range(len(a) - n + 1) for k in kernels][:20])


def attention(net, rng, a, b):
    keys = np.array([a, b, a[::-1], *net.weights(rng, 2, len(a))])
    return bp.array(bp.softmax(keys @ np.tanh(a))) @ keys


def lookup(net, rng, a, b):
    table = rng.choice([net.weights(rng, 3, len(a)), np.array([a, b, a * b])])
    return bp.take(table, (a[0] > 0.123) + (b[-1] > -0.234))


STEPS = [
    *[layer] * 6,
    two_heads,
    convolution,
    attention,
    lookup,
    lambda net, rng, a, b: a + b,
    lambda net, rng, a, b: np.tanh(a * b - a[::-1]),
    lambda net, rng, a, b: np.sin(a * a),
    lambda net, rng, a, b: a * net.weights(rng, len(a)) + net.weights(rng, len(a)),
    lambda net, rng, a, b: np.tanh(net.weights(rng, len(a))) * a,
    lambda net, rng, a, b: np.tanh(net.weights(rng, len(a), 8) @ net.weights(rng, 8)) + a,
    lambda net, rng, a, b: np.tanh(np.linspace(-1, 1, 8 * len(a)).reshape(8, -1) @ a),
    lambda net, rng, a, b: (a - a.mean()) / (1 + a @ a).sqrt(),
    lambda net, rng, a, b: [*a, *b][rng.randrange(len(a)) :][:20],
    lambda net, rng, a, b: np.roll(a, 1) - a / 2,
    lambda net, rng, a, b: activated(rng, a),
    lambda net, rng, a, b: [bp.maximum(*a[i : i + 3]) for i in range(len(a))],
    lambda net, rng, a, b: [bp.logsumexp([u, *b[:i]]) for i, u in enumerate(a)],
    lambda net, rng, a, b: [bp.where(u > 0.123, u, v * 0.5) for u, v in zip(a, b, strict=True)],
    lambda net, rng, a, b: np.cumsum(a) / len(a),
    lambda net, rng, a, b: a * 0.5 if a[0] > 0.123 else np.tanh(b),
]


def loss(outputs, targets):
    return sum((y - targets[0] * k).arctan() ** 2 for k, y in enumerate(outputs))


@pytest.mark.parametrize("seed", SEEDS)
def test_training_equals_the_eager_graph(seed):
    rng, data = random.Random(-seed), np.random.default_rng(seed)
    rows, batch = rng.choice([(3, 1), (5, 2), (9, 4), (7, None), (21, 13)])
    optimizer = rng.choice([bp.SGD, bp.SGD, lambda params, lr: bp.SGD(params, lr, 0.5, 0.1)])
    frozen, results = rng.choice([0, 0, 7]), []
    X, Y = data.normal(size=(rows, Tangle(seed).nin)), data.normal(size=rows)
    for jit in (True, False):
        net = Tangle(seed)
        params = net.parameters()
        params = params[frozen:] or params
        options = {"loss": loss, "epochs": 2, "batch_size": batch, "seed": 0, "jit": jit}
        history = bp.train(net, X, Y, optimizer(params, 0.01), **options)
        results.append([*history.loss, *net.get_vector(), *bp.predict(net, X, jit=jit).flat])
    assert_allclose(*results, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("seed", SEEDS)
def test_repeated_jitted_calls_equal_the_eager_graph(seed):
    net, data = Tangle(seed), np.random.default_rng(seed)
    f = bp.jit(net)
    for x in data.normal(size=(3, net.nin)):
        results = []
        for function in (f, net):
            net.zero_grad()
            loss(function(x), [0.5]).backward()
            grads = [p.grad for p in net.parameters()]
            results.append([*grads, *bp.evaluate(bp.jacobian(function))(x).flat])
        assert_allclose(*results, rtol=1e-9, atol=1e-11)
