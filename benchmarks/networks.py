"""Training an MLP by plain descent, written for each contender at its best.

A contender takes a `Task` and returns `run(epochs)`, which trains from the task's starting
weights and returns the last layer's final matrix. All take the same batches in the same order.
"""

from typing import NamedTuple

import casadi
import jax
import jax.numpy as jnp
import micrograd.nn
import numpy as np
import torch
from scipy.special import expit

import micrograd_bp as bp


class Task(NamedTuple):
    X: np.ndarray
    T: np.ndarray  # ±1 for hinge, and otherwise one-hot
    weights: list
    activation: str
    loss: str
    batch: int
    lr: float

    @property
    def batches(self):
        count = len(self.X) // self.batch
        return self.X.reshape(count, self.batch, -1), self.T.reshape(count, self.batch, -1)

    @property
    def biases(self):
        return [np.zeros(len(W)) for W in self.weights]


def task(X, T, widths, activation, loss, batch, lr):
    rows = len(X) // batch * batch
    weights = bp.MLP(X.shape[1], widths, init="xavier", seed=0).weights
    return Task(
        X[:rows].astype(float), T[:rows].astype(float), weights, activation, loss, batch, lr
    )


def ours(task):
    model = bp.MLP.from_weights(task.weights, task.biases, activation=task.activation)
    start, optimizer = model.get_vector(), bp.SGD(model.parameters(), task.lr)
    options = {"loss": task.loss, "batch_size": task.batch, "shuffle": False, "progress": False}

    def run(epochs):
        model.set_vector(start)
        bp.train(model, task.X, task.T, optimizer, epochs=epochs, **options)
        return model.weights[-1]

    return run


def by_hand(task):
    f, slope = {
        "relu": (lambda z: np.maximum(z, 0, out=z), lambda a: a > 0),
        "tanh": (lambda z: np.tanh(z, out=z), lambda a: 1 - a * a),
        "sigmoid": (lambda z: expit(z, out=z), lambda a: a * (1 - a)),
    }[task.activation]
    batches, rate = list(zip(*task.batches, strict=True)), task.lr / task.batch

    def run(epochs):
        Ws, bs = [W.T.copy() for W in task.weights], task.biases
        for _ in range(epochs):
            for x, t in batches:
                inputs = [x]
                for W, b in zip(Ws[:-1], bs[:-1], strict=True):
                    inputs.append(f(inputs[-1] @ W + b))
                z = inputs[-1] @ Ws[-1] + bs[-1]
                if task.loss == "hinge":
                    delta = (t * z < 1) * t * -rate
                else:
                    e = np.exp(z - z.max(axis=1, keepdims=True))
                    delta = (e / e.sum(axis=1, keepdims=True) - t) * rate
                for k in reversed(range(len(Ws))):
                    below = (delta @ Ws[k].T) * slope(inputs[k]) if k else None
                    Ws[k] -= inputs[k].T @ delta
                    bs[k] -= delta.sum(axis=0)
                    delta = below
        return Ws[-1].T

    return run


def with_jax(task):
    f = {"relu": jax.nn.relu, "tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid}[task.activation]

    def loss(layers, x, t):
        for W, b in layers[:-1]:
            x = f(x @ W + b)
        z = x @ layers[-1][0] + layers[-1][1]
        terms = jax.nn.relu(1 - t * z) if task.loss == "hinge" else -t * jax.nn.log_softmax(z)
        return terms.sum() / task.batch

    def step(layers, batch):
        grads = jax.grad(loss)(layers, *batch)
        return jax.tree.map(lambda p, g: p - task.lr * g, layers, grads), None

    @jax.jit
    def train(layers, batches, epochs):
        return jax.lax.fori_loop(0, epochs, lambda _, p: jax.lax.scan(step, p, batches)[0], layers)

    start = jax.device_put([(W.T, b) for W, b in zip(task.weights, task.biases, strict=True)])
    batches = jax.device_put(task.batches)
    return lambda epochs: np.asarray(train(start, batches, epochs)[-1][0]).T


def with_torch(task):
    f = getattr(torch, task.activation)
    X, T = map(torch.tensor, task.batches)
    batches = list(zip(X, T if task.loss == "hinge" else T.argmax(dim=2), strict=True))
    F = torch.nn.functional

    def run(epochs):
        Ws = [torch.tensor(W, requires_grad=True) for W in task.weights]
        bs = [torch.tensor(b, requires_grad=True) for b in task.biases]
        for _ in range(epochs):
            for x, t in batches:
                for W, b in zip(Ws[:-1], bs[:-1], strict=True):
                    x = f(F.linear(x, W, b))
                z = F.linear(x, Ws[-1], bs[-1])
                loss = F.relu(1 - t * z).mean() if task.loss == "hinge" else F.cross_entropy(z, t)
                grads = torch.autograd.grad(loss, Ws + bs)
                with torch.no_grad():
                    torch._foreach_add_(Ws + bs, grads, alpha=-task.lr)
        return Ws[-1].detach().numpy()

    return run


def buffered(function, *inputs):
    """A CasADi function bound to arrays, which is its cheapest call. Returns it and its output."""
    buffer, call = function.buffer()
    output = np.zeros(function.nnz_out(0))
    for k, array in enumerate(inputs):
        buffer.set_arg(k, memoryview(array))
    buffer.set_res(0, memoryview(output))
    return (lambda keep=buffer: call()), output


def with_casadi(task):
    f = {
        "relu": lambda z: z * (z > 0),
        "tanh": casadi.tanh,
        "sigmoid": lambda z: 1 / (1 + casadi.exp(-z)),
    }[task.activation]
    Ws = [casadi.SX.sym("W", *W.T.shape) for W in task.weights]
    bs = [casadi.SX.sym("b", len(W)) for W in task.weights]
    x, t = (casadi.SX.sym("column", table.shape[1], task.batch) for table in (task.X, task.T))
    z = x
    for k, (W, b) in enumerate(zip(Ws, bs, strict=True)):
        z = W.T @ (f(z) if k else z) + casadi.repmat(b, 1, task.batch)
    if task.loss == "hinge":
        loss = casadi.sum2((1 - t * z) * (t * z < 1))
    else:
        loss = casadi.sum2(casadi.log(casadi.sum1(casadi.exp(z))) - casadi.sum1(t * z))
    theta = casadi.vertcat(*bs, *map(casadi.vec, Ws))
    moved = theta - task.lr / task.batch * casadi.gradient(loss, theta)
    start = np.concatenate([*task.biases, *(W.ravel() for W in task.weights)])
    now, rows, targets = start.copy(), *(table[0].ravel().copy() for table in task.batches)
    step, after = buffered(casadi.Function("step", [theta, x, t], [moved]), now, rows, targets)
    batches = [(x.ravel(), t.ravel()) for x, t in zip(*task.batches, strict=True)]

    def run(epochs):
        now[:] = start
        for _ in range(epochs):
            for batch in batches:
                rows[:], targets[:] = batch
                step()
                now[:] = after
        return now[-task.weights[-1].size :].reshape(task.weights[-1].shape)

    return run


def with_micrograd(task):
    """It has ReLU and no other activation, so it can run only the hinge task."""
    model = micrograd.nn.MLP(task.X.shape[1], [len(W) for W in task.weights])
    start = bp.MLP.from_weights(task.weights, task.biases).get_vector().tolist()
    params, rows = (
        model.parameters(),
        list(zip(task.X.tolist(), task.T[:, 0].tolist(), strict=True)),
    )

    def run(epochs):
        for p, number in zip(params, start, strict=True):
            p.data = number
        for _ in range(epochs):
            model.zero_grad()
            sum((1 - model(x) * t).relu() for x, t in rows).backward()
            for p in params:
                p.data -= task.lr / len(rows) * p.grad
        return np.array([[w.data for w in neuron.w] for neuron in model.layers[-1].neurons])

    return run
