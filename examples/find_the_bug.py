"""A backpropagation written in NumPy has a bug. cross_check finds it, and passes the repair."""

import numpy as np

import micrograd_bp as bp


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def sigmoid_prime(z):
    return sigmoid(z) * (1 - sigmoid(z))


def backprop(weights, biases, X, T, repaired):
    (W1, W2), (b1, b2) = weights, biases
    z1 = X @ W1.T + b1
    a1 = sigmoid(z1)
    a2 = a1 @ W2.T + b2

    delta2 = a2 - T
    delta1 = (delta2 @ W2) * sigmoid_prime(z1 if repaired else a1)
    return {
        "dW": [delta1.T @ X / len(X), delta2.T @ a1 / len(X)],
        "db": [delta1.mean(axis=0), delta2.mean(axis=0)],
    }


rng = np.random.default_rng(0)
X, T = rng.normal(size=(8, 3)), rng.normal(size=(8, 2))
model = bp.MLP(3, [4, 2], activation="sigmoid", seed=0)

for repaired in (False, True):
    gradients = backprop(model.weights, model.biases, X, T, repaired)
    print("After the repair:" if repaired else "As first written:")
    print(bp.cross_check(model, X, T, **gradients), end="\n\n")
