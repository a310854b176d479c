"""Random nests of maps and scans, at odd lengths, against the plain loops."""

import random

import numpy as np
from numpy.testing import assert_allclose

import micrograd_bp as bp

LENGTHS = [1, 2, 3, 4, 5, 7, 9, 13, 33, 67, 131, 501]


def scalar(rng, xs, arrays, room):
    """A random function of the scalars and arrays in scope, in at most about `room` rows."""
    a, b = rng.choice(xs[-3:]), rng.choice(xs)
    kind = rng.randrange(12 if room > 1 else 5)
    if kind < 5:
        if kind == 4:
            return a * 0.5 if b > 0.1234 else np.cos(b)
        return [np.sin(a * b), np.tanh(a + b), a - 0.3 * b, np.maximum(a, 0.5 * b + 0.01)][kind]
    n = rng.choice([n for n in LENGTHS if n <= room])
    data = np.random.default_rng(rng.randrange(99)).normal(size=(n, 2))
    rows = rng.choice([data[:, 0] * a, data[::-1, 1] + b, *(x for x in arrays if len(x) <= room)])
    seed, inner = rng.random(), room // len(rows)

    def body(*new):
        local, scope = random.Random(seed), [*xs, *new]
        for _ in range(local.randint(1, 2)):
            scope.append(scalar(local, scope, [*arrays, rows], inner))
        return scope[-1] + 0.1 * new[-1]

    if kind < 7:
        ys = bp.vmap(body)(rows)
    elif kind < 10:
        (last, _), ys = bp.scan(
            lambda c, x: ((np.sin(body(*c, x)), c[0]), c[1] * x), (a, 0.5), rows
        )
        ys = ys + last
    elif kind == 10:
        ys = np.concatenate([np.sin(rows[1:] * rows[:-1]), [a]])
    else:
        ys = bp.scan(lambda u, x: (np.tanh(u[::-1] * x + u.mean()), None), rows, data[:2, 0])[0]
    ending = rng.randrange(6)
    if ending < 2:
        arrays.append(ys)
    picks = np.random.default_rng(0).integers(0, len(ys), len(ys))
    return [
        np.mean,
        lambda ys: np.max(ys + np.arange(len(ys)) / 997),
        lambda ys: ys[-1] * ys[0] + ys[len(ys) // 2],
        lambda ys: np.mean(ys * ys[picks]),
        lambda ys: bp.logsumexp(ys * a),
        lambda ys: sum(ys) / len(ys),
    ][ending](ys)


def check_random_program(seed):
    def fn(p):
        rng, xs, arrays = random.Random(seed), list(p), []
        for _ in range(3):
            xs.append(scalar(rng, xs, arrays, rng.choice([30, 140, 510])))
        return xs[-1] * xs[-2] + xs[-3]

    f, x = bp.jit(fn), np.array([0.4, -0.9])
    derivative = [bp.value_and_grad, bp.hessian][seed % 4 == 0]
    for p in (x, x[::-1] * 1.1):
        got, expected = (np.hstack(derivative(g)(p)) for g in (f, fn))
        assert_allclose(got, expected, rtol=1e-9, atol=1e-11 * (1 + abs(expected).max()))
