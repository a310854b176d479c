"""Random programs of views and writes in place give under jit what they give on plain floats."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rounds import rounds

import micrograd_bp as bp

# `a` and `b` are earlier arrays, `k` a passed int, `ks` passed indices and `s` a Value.
MAKING = """
a[1:] | a[:-1] | a[::2] | a[::-1] | a[..., 1:] | a[..., ::-2] | a[0] | a[-1] | a[..., 0] | a[None]
a.T | a.ravel() | a.flatten() | a.reshape(-1) | a.reshape(2, -1) | a.reshape(-1, 3, order="F")
a.T.ravel() | (a.T * 2).ravel("F") | a.copy() | a.copy("K") | a.astype(float, copy=False)
a.astype(float) | np.split(a, 2)[1] | np.array_split(a, 3, -1)[0] | np.flip(a) | np.squeeze(a)
np.atleast_2d(a) | np.swapaxes(a, 0, -1) | np.einsum("ij->ji", a) | np.real(a) | +a | a * 1
a[k] | a[..., k] | a[k : k + 2] | a[ks] | a[..., ks] | a[[0, 1, 0]] | a[ks, ks] | a[a > 0.5]
np.roll(a, 1, 0) | np.roll(a, k) | np.concatenate([a, b]) | np.stack([a, b], -1) | np.tile(a, 2)
np.zeros_like(a) | a + b | np.sin(a) * s | a.sum(0) | a.cumsum(-1) | a @ b.T | np.sort(a)
np.pad(a, 1) | np.triu(a) | np.diff(a) | np.where(a > b, a, 0.5) | np.asanyarray(a) | np.copy(a)
"""
WRITING = """
a *= s | a += b | a -= a.mean() | a[...] = b | a[0] = s | a[-1] = b[0] | a[1:] = a[:-1] | a[::2] = 0
a[..., 1] += s | a[k] = b[-1] | a[k] *= 2 | a[..., k] = s | a[ks] = s | a[ks] += s | a[ks] = b[ks]
a[[1, 0, 1]] = b[:3] | a[a > 0.5] = s | a[a < 0.5] *= s | a[b > 0] = b[b > 0] | a.fill(0.5)
np.add.at(a, ks, s) | np.multiply(a, b, out=a) | np.sin(b, out=a) | np.copyto(a, b) | a.sort()
np.fill_diagonal(a, s) | np.add(a, s, out=a, where=b > 0.5) | a[0, 1] = a[1, 0] * s | a += a.T
for row in a: row -= row.mean() | a[0], a[1] = a[1] * 1, a[0] * 1 | a.flat[1] = s
np.put(a, [0, 2], s) | a[k : k + 2] = s | a[1:-1, 1:-1] = a[2:, 2:] - a[:-2, :-2]
"""
MAKING, WRITING = (
    [x for line in t.strip().split("\n") for x in line.split(" | ")] for t in (MAKING, WRITING)
)


def arguments(seed, shape):
    rng = np.random.default_rng(seed)
    return rng.uniform(size=shape), int(rng.integers(0, 2)), rng.integers(-2, 2, 3)


def compiled(lines, names):
    weighed = (
        f"np.sum({x} * np.cos(np.arange(np.size({x}))).reshape(np.shape({x})))" for x in names
    )
    head = ["def fn(x, k, ks):", "s, r0, r1 = x.sum() / x.size, x * 1.5, x + 0.25"]
    source, scope = "\n    ".join([*head, *lines, f"return {' + '.join(weighed)}"]), {"np": np}
    exec(source, scope)
    return source, scope["fn"]


def program(seed, shape):
    """It grows by the steps that run on floats."""
    rng, lines, names = random.Random(seed), [], ["r0", "r1"]
    while len(lines) < 20:
        pick = f"a, b = {rng.choice(names[-3:])}, {rng.choice(names)}"
        new = [f"r{len(names)}"] * (rng.random() < 0.55)
        step = f"{new[0]} = {rng.choice(MAKING)}" if new else rng.choice(WRITING)
        is_array = [
            f"assert isinstance({x}, np.ndarray) and 0 < {x}.size < 9 * x.size" for x in new
        ]
        try:
            for example in range(3):
                compiled([*lines, pick, step, *is_array], names + new)[1](
                    *arguments(example, shape)
                )
        except (AssertionError, IndexError, TypeError, ValueError):
            continue
        lines, names = [*lines, pick, step], names + new
    return compiled(lines, names)


@pytest.mark.parametrize("seed", rounds(range(120), quick=range(4)))
def test_random_programs(seed, lowering):
    shape = [(4, 6), (6, 6), (12,), (2, 4, 6), (502, 4)][seed % 5]
    source, fn = program(seed, shape)
    f = bp.value_and_grad(bp.jit(fn))
    for example in range(3):
        x, *rest = arguments(example, shape)
        value, slope = f(x, *rest)
        assert value == pytest.approx(fn(x, *rest), rel=1e-10, abs=1e-10), source
        way, h = np.random.default_rng(seed).normal(size=shape), 1e-9
        change = (fn(x + h * way, *rest) - fn(x - h * way, *rest)) / (2 * h)
        assert_allclose(np.sum(slope * way), change, 1e-4, 1e-3, err_msg=source)
