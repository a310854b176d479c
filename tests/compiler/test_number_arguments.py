"""Programs over number arguments of every kind give under jit what they give plainly."""

import math
import random

import numpy as np
import pytest
from rounds import rounds

import micrograd_bp as bp
from micrograd_bp import Value as V

WHOLES, FLOATS = [0, 1, 1, 2, 4, -1, -3, 7], [0.0, 1.0, 1.0, 2.0, 0.5, -1.5, 3.25, -0.0, math.nan]
ENTRIES = [
    (int, WHOLES),
    (np.int64, WHOLES),
    (np.int8, [*WHOLES, 100]),
    (np.uint8, [0, 1, 2, 200]),
    (bool, [0, 1]),
    (np.bool_, [0, 1]),
    *[(float, FLOATS), (np.float64, FLOATS)] * 2,
    (np.float32, [*FLOATS, 0.1]),
]
HOLDERS = [np.array, np.array, list, tuple, lambda entries: entries[0]]

# Each takes two operands, which may be numbers, lists or arrays.
STEPS = """
a + b | a - b | a * b | a / b | a ** 2 | a // b | a % 3 | -a | abs(a) | a > b | a <= 1 | a == b
a != 0 | ~(a > 0) | (a > 0) & (b > 0) | (a > 0) + (b > 0) | a if a > b else b | a and b | not a
2 if (a > 0) is True else 3 | max(a, b) | sum(a) | sum(v > 1 for v in a) | len(a) | a[0] | a[::-1]
sorted(a) | [a, b] | int(a) | float(a) | round(a) | bool(a) | math.exp(a) | isinstance(a, int)
type(a) is float | np.asarray(a) | np.array([a, b]) | np.asarray(a, float) | np.add(a, b)
np.multiply(a, b) | np.divide(a, b) | np.power(a, 2) | np.sum(a) | np.mean(a) | np.var(a)
np.std(a) | np.prod(a) | np.cumsum(a) | np.diff(a) | np.dot(a, b) | np.median(a) | np.average(a)
np.max(a) | np.min(a) | np.argmax(a) | np.sort(a) | np.argsort(a) | np.maximum(a, b) | np.fmin(a, b)
np.clip(a, 0, 2) | np.where(a, a, b) | np.where(a > 0, a, b) | np.sign(a) | np.abs(a) | np.exp(a)
np.sqrt(a) | np.log(a) | np.tanh(a) | np.square(a) | np.floor(a) | np.round(a) | np.isnan(a)
np.nansum(a) | np.nanmax(a) | np.nan_to_num(a) | np.logical_and(a, b) | np.logical_or(a, b)
np.logical_not(a) | np.any(a) | np.all(a) | np.count_nonzero(a) | np.linalg.norm(a) | np.unique(a)
np.append(a, b) | np.zeros_like(a) + 0.5 | np.full_like(a, 1.5) | np.pad(a, 1, constant_values=0.5)
a.astype(int) | a.dtype.kind == "f" | a[a > 0] | a.mean() | a.sum() | a.max() | stored(a, b)
np.reciprocal(a) | np.ptp(a) | np.isclose(a, b) | np.outer(a, b) | np.trapezoid(a) | a.tolist()
"""
STEPS = [step.strip() for line in STEPS.strip().split("\n") for step in line.split(" | ")]


def stored(a, b):
    copy = a.copy()
    copy[0] = np.sum(b) / 2
    return copy


def outcome(f, *args):
    try:
        x = V(1.5)
        y, plain = f(x, *args)
        y.backward()
        return np.hstack([y.data, x.grad, np.ravel(plain)]).astype(float), np.asarray(plain).dtype
    except Exception as error:
        return type(error)


def program(rng, examples):
    """Source that runs on the example arguments, built a step at a time."""
    lines, names = [], ["p", "q"]
    while True:
        a, b = names[-1] if rng.random() < 0.7 else rng.choice(names), rng.choice(names)
        line = f"    a, b = {a}, {b}; r{len(lines)} = {rng.choice(STEPS)}"
        ending = f"    return sum(x * e for e in np.ravel(r{len(lines)})) + x, r{len(lines)}"
        source, scope = "\n".join(["def fn(x, p, q):", *lines, line, ending]), dict(globals())
        exec(source, scope)
        if isinstance(outcome(scope["fn"], *examples), tuple):
            names.append(f"r{len(lines)}")
            lines.append(line)
            if len(lines) == 3 or rng.random() < 0.4:
                return source, scope["fn"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first", rounds(range(0, 600, 50), quick=[0, 50]))
def test_random_programs(first):
    for seed in range(first, first + 50):
        rng = random.Random(seed)
        kinds = [(*rng.choice(ENTRIES), rng.choice(HOLDERS)) for _ in range(2)]
        size = rng.choice([1, 2, 3])
        calls = [
            [hold([kind(rng.choice(pool)) for _ in range(size)]) for kind, pool, hold in kinds]
            for _ in range(8)
        ]
        source, fn = program(rng, calls[0])
        f = bp.jit(fn)
        for args in calls:
            got, expected = outcome(f, *args), outcome(fn, *args)
            note = f"seed {seed}, after {calls[0]}, at {args}:\n{source}\n{got} {expected}"
            if isinstance(expected, tuple) and isinstance(got, tuple):
                assert got[1] == expected[1] and got[0].shape == expected[0].shape, note
                assert np.allclose(got[0], expected[0], 1e-12, 1e-14, equal_nan=True), note
            elif got is bp.TraceError and isinstance(expected, tuple):
                assert abs(expected[0]).max() > 2**53, note  # a float cannot carry such an int
            else:
                assert got is expected, note


@pytest.mark.parametrize(
    ("fn", "arguments", "expected"),
    [
        (lambda x, k: x * np.mean(k), [list(np.array(k)) for k in ([1, 3], [1, 4])], [2, 2.5]),
        (
            lambda x, a: x * np.mean([sum(v > 1 for v in a), 0]),
            np.array([[0.0, 0, 5], [2, 0, 5]]),
            [0.5, 1],
        ),
        (lambda x, n: x * 2 if True is (x > n) else x * 3, [2, 0], [3, 2]),
        (lambda x, n: x * np.arange(3.0)[np.array([x > n] * 3)].sum(), [0, 2], [3, 0]),
    ],
)
def test_known_answers(fn, arguments, expected):
    f = bp.jit(fn)
    assert [f(V(1.0), argument).data for argument in arguments] == expected


@pytest.mark.parametrize("spread", [np.var, np.std, lambda r: math.exp(r @ r / 7)])
def test_equal_arguments_take_one_trace(spread):
    f = bp.jit(lambda p, r: p * spread(r))
    r = np.random.default_rng(0).normal(size=50)
    assert [bp.grad(f)(2.0, r) for _ in range(3)] == pytest.approx([spread(r)] * 3, rel=1e-13)
    assert len(f.traces) == 1


def test_look_ups_share_their_table():
    table, picks = bp.array(np.arange(500.0)).tolist(), list(range(499, -1, -1))
    f = bp.jit(lambda picks: sum(bp.take(table, k) * k for k in picks))
    f(picks).backward()
    assert [v.grad for v in table] == list(range(500))
    assert len(f.tape.index) < 10 * len(table)


def test_a_table_that_changes_between_look_ups():
    def fn(x, k):
        table = [x, x * 2, x * 3]
        for j in range(3):
            table[j] = bp.take(table, k) * x
        return sum(table)

    f = bp.jit(fn)
    for k in (2, 0, 1):
        assert bp.value_and_grad(f)(2.0, k) == bp.value_and_grad(fn)(2.0, k)
        assert bp.jit(bp.hessian(fn))(V(2.0), k).data == bp.hessian(fn)(2.0, k)
    assert len(f.traces) == 1
