"""The programs of array_programs.py, each one text over `lib.xp`, which is NumPy or a copy of it.

Each maker gives a function, and its arguments. `scale` multiplies the work. GradBench's two are
written from its public descriptions, with random data of the same sizes.
"""

from functools import partial

import numpy as np


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def network(rows, inputs, hidden, scale=1):
    def loss(lib, p, X, Y):
        xp = lib.xp
        z = xp.tanh(X @ p[0] + p[1]) @ p[2] + p[3]
        return xp.mean(xp.log(xp.sum(xp.exp(z), axis=1)) - xp.sum(z * Y, axis=1))

    shapes, rows = [(inputs, hidden), (hidden,), (hidden, 10), (10,)], rows * scale
    labels = np.eye(10)[np.arange(rows) % 10]
    return loss, [normal(*shape) / 20 for shape in shapes], normal(rows, inputs), labels


def gaussian_process(points, scale=1):
    def cost(lib, p, x, y):
        xp = lib.xp
        K = xp.exp(p[0] - (x[:, None] - x) ** 2 / xp.exp(p[1])) + xp.exp(p[2]) * np.eye(len(x))
        L = xp.linalg.cholesky(K)
        return xp.sum(xp.linalg.solve(L, y) ** 2) / 2 + xp.sum(xp.log(xp.diag(L)))

    x = normal(round(points * scale ** (1 / 3)))
    return cost, np.array([0.1, -0.2, -1.0]), x, np.sin(3 * x)


def factorisation(scale=1):
    def cost(lib, p, R):
        return lib.xp.sum((p[0] @ p[1].T - R) ** 2)

    return cost, [normal(300 * scale, 10), normal(200, 10)], normal(300 * scale, 200)


def cluster(atoms, scale=1):
    def energy(lib, x):
        xp = lib.xp
        squares = xp.sum((x[:, None] - x) ** 2, axis=2) + np.eye(len(x))
        return 4 * xp.sum(xp.triu(squares**-6 - squares**-3, 1))

    atoms = round(atoms * scale**0.5)
    return energy, 1.1 * np.indices((10, 10, 10)).reshape(3, -1).T[:atoms] + normal(atoms, 3) / 20


def total_variation(scale=1):
    def cost(lib, u, seen):
        xp = lib.xp
        down, right = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
        return xp.sum((u - seen) ** 2) / 2 + 0.1 * xp.sum(xp.sqrt(down**2 + right**2 + 1e-6))

    image = normal(128 * scale, 128)
    return cost, image, image[::-1] / 2


def products(scale=1):
    def cost(lib, A, start):
        last, _ = lib.scan(lambda M, _: (lib.xp.tanh(A @ M), None), start, length=20 * scale)
        return lib.xp.sum(last**2)

    return cost, normal(30, 30) / 6, np.eye(30)


def cavity(scale=1):
    """Navier and Stokes in a box whose lid moves, with 50 of Jacobi's sweeps for each pressure."""
    h, dt, viscosity = 0.05, 0.001, 0.1

    def energy(lib, lid):
        xp = lib.xp

        def dx(f):
            return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)

        def dy(f):
            return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)

        def around(f):
            return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]

        def walled(inside, top):
            side = np.zeros((39, 1))
            rows = xp.concatenate([side, inside, side], axis=1)
            return xp.concatenate([np.zeros((1, 41)), rows, top[None]])

        def step(state, _):
            u, v, p = state
            b = (dx(u) + dy(v)) / dt - dx(u) ** 2 - 2 * dy(u) * dx(v) - dy(v) ** 2

            def sweep(p, _):
                inside = (around(p) - h * h * b) / 4
                rows = xp.concatenate([inside[:, :1], inside, inside[:, -1:]], axis=1)
                return xp.concatenate([rows[:1], rows, np.zeros((1, 41))]), None

            p, _ = lib.scan(sweep, p, length=50)

            def moved(f, push):
                carried = u[1:-1, 1:-1] * dx(f) + v[1:-1, 1:-1] * dy(f)
                spread = viscosity * (around(f) - 4 * f[1:-1, 1:-1]) / h**2
                return f[1:-1, 1:-1] + dt * (spread - carried - push)

            return (walled(moved(u, dx(p)), lid), walled(moved(v, dy(p)), np.zeros(41)), p), None

        (u, v, _), _ = lib.scan(step, (np.zeros((41, 41)),) * 3, length=100 * scale)
        return xp.sum(u**2 + v**2)

    return energy, 1 + normal(41) / 10


def bundle_adjustment(scale=1):
    def cost(lib, p, camera, point, seen):
        xp, (cameras, points, weights) = lib.xp, p
        c = cameras[camera]
        x, angle = points[point] - c[:, 3:6], xp.sqrt(xp.sum(c[:, :3] ** 2, axis=1, keepdims=True))
        axis, cos = c[:, :3] / angle, xp.cos(angle)
        along = xp.sum(axis * x, axis=1, keepdims=True) * (1 - cos)
        x = x * cos + xp.cross(axis, x) * xp.sin(angle) + axis * along
        flat = x[:, :2] / x[:, 2:]
        r = xp.sum(flat**2, axis=1, keepdims=True)
        image = flat * (1 + c[:, 9:10] * r + c[:, 10:] * r * r) * c[:, 6:7] + c[:, 7:9]
        return xp.sum((weights[:, None] * (image - seen)) ** 2) + xp.sum((1 - weights**2) ** 2)

    count, points = 31_843 * scale, 7_776 * scale
    p = [normal(49, 11) / 5, normal(points, 3) + np.array([0, 0, 10]), normal(count)]
    return cost, p, np.arange(count) % 49, np.arange(count) % points, normal(count, 2)


def lstm(scale=1):
    """Four layers with diagonal weights, which predict the 14 bits of the next character."""

    def loss(lib, p, text):
        xp, (layers, extra) = lib.xp, p

        def sigmoid(x):
            return 1 / (1 + xp.exp(-x))

        def step(state, pair):
            x, after = pair[0] * extra[0], []
            for (w, b), (hidden, cell) in zip(layers, state, strict=True):
                forget, take = sigmoid(x * w[0] + b[0]), sigmoid(hidden * w[1] + b[1])
                cell = cell * forget + take * xp.tanh(hidden * w[3] + b[3])
                x = sigmoid(x * w[2] + b[2]) * xp.tanh(cell)
                after.append((x, cell))
            z = x * extra[1] + extra[2]
            return after, xp.sum(pair[1] * (z - xp.log(xp.sum(xp.exp(z)) + 2)))

        start = [(np.full(14, 0.1), np.full(14, 0.2))] * 4
        return -xp.sum(lib.scan(step, start, (text[:-1], text[1:]))[1]) / text[1:].size

    return loss, [normal(4, 2, 4, 14), normal(3, 14)], 1.0 * (normal(1_024 * scale, 14) > 0)


WORKLOADS = {
    "network 64-32-10, 400 rows": partial(network, 400, 64, 32),
    "network 784-128-10, 64 rows": partial(network, 64, 784, 128),
    "Gaussian process, 60 points": partial(gaussian_process, 60),
    "Gaussian process, 200 points": partial(gaussian_process, 200),
    "factorisation, 300 × 200, rank 10": factorisation,
    "Lennard-Jones, 38 atoms": partial(cluster, 38),
    "Lennard-Jones, 300 atoms": partial(cluster, 300),
    "total variation, 128 × 128": total_variation,
    "scan of 20 products, 30 × 30": products,
    "cavity flow, 41 × 41, 100 × 50 steps": cavity,
    "ba, 31,843 observations": bundle_adjustment,
    "lstm, 4 layers, 1,024 characters": lstm,
}
