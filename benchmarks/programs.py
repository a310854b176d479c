"""Gradients of two scalar programs from examples/, written for each contender at its best.

A contender returns `run(steps)`, which takes that many descent steps from a fixed start and
returns where it ends. The steps keep a compiler from computing the gradient only once.
"""

import random
import sys
from pathlib import Path

import casadi
import jax
import jax.numpy as jnp
import micrograd.engine
import numpy as np
import torch
from networks import buffered

import micrograd_bp as bp

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import lotka_volterra
import transformer

RATES = np.array([1.5, 1.0, 3.0, 1.0])
RK4_STEPS = 1000
LR = 1e-4


def descent(start, gradient):
    def run(steps):
        theta = start
        for _ in range(steps):
            theta = theta - LR * gradient(theta)
        return theta

    return run


def jax_descent(start, loss, *args):
    def step(_, theta, args):
        return jax.tree.map(lambda p, g: p - LR * g, theta, jax.grad(loss)(theta, *args))

    train = jax.jit(
        lambda theta, n, args: jax.lax.fori_loop(0, n, lambda i, p: step(i, p, args), theta)
    )
    start, args = jax.device_put((start, args))
    return lambda steps: np.concatenate(
        [np.ravel(p) for p in jax.tree.leaves(train(start, steps, args))]
    )


def final_population(rates):
    *_, (prey, predators) = lotka_volterra.simulate(rates, RK4_STEPS)
    return prey + predators


def rk4_ours():
    return descent(RATES, bp.grad(bp.jit(final_population)))


def rk4_casadi():
    rates, point = casadi.SX.sym("rates", 4), RATES.copy()
    gradient = casadi.gradient(final_population(casadi.vertsplit(rates)), rates)
    call, output = buffered(casadi.Function("gradient", [rates], [gradient], {"cse": True}), point)

    def at(theta):
        point[:] = theta
        call()
        return output

    return descent(RATES, at)


def rk4_jax():
    def loss(rates):
        def step(populations, _):
            return next(lotka_volterra.simulate(rates, 1, populations)), None

        return sum(jax.lax.scan(step, (1.0, 1.0), length=RK4_STEPS)[0])

    return jax_descent(list(RATES), loss)


def rk4_by_hand():
    """The adjoint of RK4, derived by hand. On four numbers, Python's floats beat NumPy's arrays."""
    h = lotka_volterra.STEP
    stages = ((0, h / 6), (h / 2, h / 3), (h / 2, h / 3), (h, h / 6))  # reach, and weight

    def gradient(rates):
        a, b, c, d = rates.tolist()
        x, y, points = 1.0, 1.0, []
        for _ in range(RK4_STEPS):
            x0, y0, dx, dy = x, y, 0.0, 0.0
            for reach, weight in stages:
                u, v = x0 + reach * dx, y0 + reach * dy
                dx, dy = u * (a - b * v), v * (d * u - c)
                x, y = x + weight * dx, y + weight * dy
                points.append((u, v))
        gx, gy, ga, gb, gc, gd = 1.0, 1.0, 0.0, 0.0, 0.0, 0.0
        for _ in range(RK4_STEPS):
            gx1, gy1, px, py = gx, gy, 0.0, 0.0
            for reach, weight in stages[::-1]:
                u, v = points.pop()
                p, q = weight * gx1 + px, weight * gy1 + py
                ga, gb, gc, gd = ga + p * u, gb - p * u * v, gc - q * v, gd + q * u * v
                gu, gv = p * (a - b * v) + q * d * v, q * (d * u - c) - p * b * u
                gx, gy, px, py = gx + gu, gy + gv, reach * gu, reach * gv
        return np.array([ga, gb, gc, gd])

    return descent(RATES, gradient)


def rk4_torch():
    def gradient(theta):
        rates = torch.tensor(theta, requires_grad=True)
        return torch.autograd.grad(final_population(rates), rates)[0].numpy()

    return descent(RATES, gradient)


def rk4_micrograd():
    sys.setrecursionlimit(1_000_000)

    def gradient(theta):
        rates = [micrograd.engine.Value(rate) for rate in theta.tolist()]
        final_population(rates).backward()
        return np.array([rate.grad for rate in rates])

    return descent(RATES, gradient)


SHAPES = dict(sorted(transformer.SHAPES.items()))  # the order in which JAX flattens a dict
SIZES = [rows * columns for rows, columns in SHAPES.values()]
THETA = np.array([random.Random(k).gauss(0, 0.08) for k in range(sum(SIZES))])
TOKENS, SHARES = map(np.array, transformer.encoded("differentiation"))


def matrices(theta):
    ends = np.cumsum(SIZES).tolist()
    pieces = zip(SHAPES.items(), SIZES, ends, strict=True)
    return {name: theta[end - size : end].reshape(shape) for (name, shape), size, end in pieces}


def transformer_ours():
    """Through train, which is to us what a loop within jit is to JAX."""
    model = bp.Module()
    model.theta = bp.array(THETA)
    weights, optimizer = matrices(model.theta), bp.SGD(model.parameters(), LR)

    def run(steps):
        model.set_vector(THETA)
        bp.train(
            lambda tokens: tokens,
            [TOKENS],
            [SHARES],
            optimizer,
            loss=lambda tokens, shares: transformer.word_loss(weights, tokens, shares),
            epochs=steps,
            progress=False,
        )
        return model.get_vector()

    return run


def transformer_ours_from_python():
    gradient = bp.grad(bp.jit(lambda theta, *word: transformer.word_loss(matrices(theta), *word)))
    return descent(THETA, lambda theta: gradient(theta, TOKENS, SHARES))


def tensor_loss(w, tokens, shares, xp, nn):
    """The same transformer in tensors. `xp` and `nn` are JAX's modules or PyTorch's."""
    n = transformer.CONTEXT

    def normalized(x):
        return x / xp.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5)

    x = w["token"][tokens[:-1]] + w["position"]
    h = normalized(x)
    q, k, v = (
        (h @ w[name].T).reshape(n, transformer.HEADS, -1).swapaxes(0, 1)
        for name in ("query", "key", "value")
    )
    scores = q @ k.swapaxes(1, 2) / transformer.HEAD**0.5
    attention = nn.softmax(xp.where(xp.tril(xp.ones((n, n))) > 0, scores, -np.inf), -1)
    x = x + (attention @ v).swapaxes(0, 1).reshape(n, -1) @ w["mix"].T
    x = x + nn.relu(normalized(x) @ w["up"].T) @ w["down"].T
    return -(shares * nn.log_softmax(x @ w["out"].T, -1)[xp.arange(n), tokens[1:]]).sum()


def transformer_jax():
    return jax_descent(
        matrices(THETA), lambda *args: tensor_loss(*args, jnp, jax.nn), TOKENS, SHARES
    )


def transformer_torch():
    word = torch.tensor(TOKENS), torch.tensor(SHARES)

    def gradient(theta):
        weights = {name: torch.tensor(W, requires_grad=True) for name, W in matrices(theta).items()}
        loss = tensor_loss(weights, *word, torch, torch.nn.functional)
        return torch.cat([g.ravel() for g in torch.autograd.grad(loss, weights.values())]).numpy()

    return descent(THETA, gradient)
