"""A user's own code, which the pickles in fixtures/ refer to by name. Keep these names."""

import micrograd_bp as bp


class Gated(bp.Module):
    def __init__(self):
        self.layer, self.neuron = bp.Layer(2, 2, activation="tanh", seed=1), bp.Neuron(2, seed=2)
        self.gains, self.shift = bp.array([0.5, -1.5]), bp.Value(0.25)

    def __call__(self, x):
        return self.gains @ self.layer(x) + self.neuron(x) + self.shift


def cube(x):
    return x**3


def cube_partials(x, y):
    return (3 * x * x,)


def ridge(x):
    return x[0].sin() * x[1] ** 2
