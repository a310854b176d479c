"""Backpropagation as a student writes it, with textbook derivatives, and mistakes to order.

It imports nothing from the package, so that it can stand as an independent witness.
"""

import numpy as np

CODES = [
    "sign",
    "factor_two",
    "batch_sum",
    "output_mean",
    "transposed",
    "missing_transpose",
    "missing_derivative",
    "derivative_at_activation",
    "activation_for_derivative",
    "extra_derivative",
    "input_for_every_layer",
    "preactivation_input",
    "stale_weights",
]


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def softmax(z):
    e = np.exp(z - z.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


F = {
    "sigmoid": (sigmoid, lambda z: sigmoid(z) * (1 - sigmoid(z))),
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "gaussian": (lambda z: np.exp(-z * z), lambda z: -2 * z * np.exp(-z * z)),
    "relu": (lambda z: z * (z > 0), lambda z: (z > 0).astype(z.dtype)),
    "leaky_relu": (
        lambda z: np.where(z > 0, z, 0.01 * z),
        lambda z: np.where(z > 0, 1, 0.01).astype(z.dtype),
    ),
    "softplus": (lambda z: np.maximum(z, 0) + np.log(1 + np.exp(-abs(z))), sigmoid),
    "identity": (lambda z: z, np.ones_like),
}
ERROR = {
    "half_squared_error": lambda a, t: a - t,
    "squared_error": lambda a, t: 2 * (a - t),
    "cross_entropy": lambda a, t: softmax(a) - t,
    "binary_cross_entropy": lambda a, t: sigmoid(a) - t,
    "hinge": lambda a, t: -t * (t * a < 1),
}


@np.errstate(all="ignore")
def backprop(net, bug=None, layer=None, *, other=False, rate=0.3, dtype=float):
    """The arrays for `net`, with `bug` in one layer or in all. `other` is a bug's second form."""
    Ws = [W.astype(dtype) for W in net["weights"]]
    X, T, names = net["X"].astype(dtype), net["Y"].astype(dtype), net["activations"]
    n, last = len(X), len(Ws) - 1
    zs, acts = [], [X]
    for W, b, name in zip(Ws, net["biases"], names, strict=True):
        zs.append(acts[-1] @ W.T + b.astype(dtype))
        acts.append(F[name][0](zs[-1]))

    out = {"z": zs, "a": acts[1:], "delta": [], "dW": [], "db": []}
    for k in range(last, -1, -1):
        here = bug if layer in (None, k) else None
        f, prime = F[names[k]]
        if k == last:
            back = ERROR[net["loss"]](acts[-1], T)
        elif here == "missing_transpose" and Ws[k + 1].shape[0] == Ws[k + 1].shape[1]:
            back = out["delta"][0] @ Ws[k + 1].T
        elif here == "stale_weights":
            back = out["delta"][0] @ (Ws[k + 1] - rate * out["dW"][0])
        else:
            back = out["delta"][0] @ Ws[k + 1]

        if here == "missing_derivative":
            d = back
        elif here == "derivative_at_activation":
            d = back * prime(acts[k + 1])
        elif here == "activation_for_derivative":
            d = back * f(zs[k])
        else:
            d = back * prime(zs[k])
        if here == "extra_derivative" and k == last:
            p = (softmax if net["loss"] == "cross_entropy" else sigmoid)(acts[-1])
            d = d * p * (1 - p)
        if k == (last if layer is None else layer):
            factors = {"sign": -1, "factor_two": 0.5 if other else 2, "output_mean": 1 / T.shape[1]}
            d = d * factors.get(bug, 1)

        source = acts[k]
        if here == "input_for_every_layer":
            source = X
        elif here == "preactivation_input" and k:
            source = zs[k - 1]
        count = (n * n if other else 1) if here == "batch_sum" else n
        dW = d.T @ source / count
        out["delta"].insert(0, d)
        out["dW"].insert(0, dW.T if here == "transposed" else dW)
        out["db"].insert(0, d.sum(axis=0) / count)
    return out


def random_net(rng, *, sizes=None, rows=None, loss=None, names=None, gain=1.0):
    if sizes is None:
        sizes = rng.integers(1, 6, rng.integers(2, 6)).tolist()
    if loss is None:
        loss = str(rng.choice([name for name in ERROR if name != "cross_entropy" or sizes[-1] > 1]))
    if names is None:
        names = rng.choice(list(F), len(sizes) - 1).tolist()
        if "entropy" in loss:
            names[-1] = "identity"
    shape = (rows or int(rng.integers(1, 8)), sizes[-1])
    targets = {
        "cross_entropy": np.eye(shape[1])[rng.integers(shape[1], size=shape[0])],
        "binary_cross_entropy": rng.integers(2, size=shape).astype(float),
        "hinge": rng.choice([-1.0, 1.0], shape),
    }
    return {
        "weights": [gain * rng.normal(size=(sizes[k + 1], sizes[k])) for k in range(len(names))],
        "biases": [rng.normal(size=width) for width in sizes[1:]],
        "X": rng.normal(size=(shape[0], sizes[0])),
        "Y": targets.get(loss, rng.normal(size=shape)),
        "activations": names,
        "loss": loss,
    }
