"""Under jit a loop is compiled once, and gives what the plain loop gives, in every derivative."""

import math
from functools import reduce

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import micrograd_bp as bp
from micrograd_bp import Value as V
from micrograd_bp.compiler.native import loop_program

rng = np.random.default_rng(0)
N = 503  # long, and no multiple of a register
X, y, t = rng.normal(size=(N, 3)), rng.normal(size=N), np.linspace(0.1, 2, N)
labels, counts = rng.integers(0, 3, N), rng.poisson(3, N)
short, noise = rng.normal(size=7), rng.normal(size=(9, 5))
P = np.array([0.3, -0.7, 1.1])


def leaves(x):
    if isinstance(x, dict):
        x = list(x.values())
    if isinstance(x, (tuple, list)):
        return [leaf for item in x for leaf in leaves(item)]
    return [] if x is None else [x]


def assert_same(got, expected):
    for a, b in zip(leaves(got), leaves(expected), strict=True):
        assert np.shape(a) == np.shape(b) and np.asarray(a).dtype == np.asarray(b).dtype
        scale = np.abs(np.nan_to_num(np.asarray(b, float), posinf=0, neginf=0)).max(initial=0)
        assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=1e-10, atol=1e-12 * scale)


def check(fn, *args, derivatives=(bp.value_and_grad,), looped=True):
    f = bp.jit(fn)
    for derivative in derivatives:
        for p in (P, P * 0.9):
            assert_same(derivative(f)(p, *args), derivative(fn)(p, *args))
        assert looped in (None, " over " in str(f.tape)), f.tape
    assert len(f.traces) <= len(derivatives), f.traces
    return f


def recurrence(p):
    last, ys = bp.scan(lambda h, x: (np.tanh(p[0] * h + x), h * p[1]), p[2], short)
    return last * np.sum(ys**2)


def scan_in_map(p):
    def path(z):
        (s, total), _ = bp.scan(
            lambda c, e: ((c[0] * np.exp(p[0] * e), c[1] + c[0]), None), (p[2], 0.0), z
        )
        return np.sin(s) + np.maximum(total - 5, 0) * p[1]

    return bp.vmap(path)(noise).mean()


def map_in_scan(p):
    def step(h, x):
        return np.tanh(bp.vmap(lambda s: np.sin(s * h + p[0]))(short).sum() * p[1] + x), h

    last, ys = bp.scan(step, p[2], short[:5])
    return last + ys[1] * ys[-1]


def scan_in_scan(p):
    def outer(h, row):
        inner, ys = bp.scan(lambda g, x: (np.sin(g * p[0] + x * h), g), h, row)
        return inner * p[1] + ys.mean(), inner

    last, ys = bp.scan(outer, p[2], noise)
    return last + ys @ ys


def two_scans(p):
    _, first = bp.scan(lambda h, x: (np.sin(h * p[0] + x),) * 2, 0.0, short)
    _, back = bp.scan(lambda h, x: (np.cos(h * p[1]) * x,) * 2, p[2], first[::-1])
    return (
        np.sum(first * back) + bp.scan(lambda h, x: (h * x[0] + x[1], None), 1.0, (first, back))[0]
    )


def derivative_in_map(p):
    def u(x):
        return np.sin(p[0] * x) * np.tanh(p[1] * x + p[2])

    return np.mean(bp.vmap(lambda x: (bp.grad(bp.grad(u))(x + 0 * p[0]) + u(x)) ** 2)(short))


def map_in_map(p):
    centres = np.outer(p, [1.0, 2.0, -1.0, 0.5, 0.1])
    return bp.vmap(lambda x: bp.vmap(lambda c: np.sum((x - c) ** 2))(centres).min())(noise).sum()


def pairs(p):
    r = bp.vmap(lambda x: np.sin(x * p[0]))(short)
    return bp.vmap(lambda a: np.log(np.exp(r * a * p[1]).sum()))(r).sum() * p[2]


def branches(p):
    def row(x):
        if x * p[0] > 0.1:
            return (x * p[2]).sqrt() if x > 0 else p[1]
        return max(x * p[1], -0.2) ** 2 + 0 * p[0]

    return bp.vmap(row)(short).sum()


def halving(p):
    def row(x):
        h = abs(x) * 9 * p[2]
        while h > 1:
            h = h / 2
        return h * p[0]

    return bp.vmap(row)(short).sum()


def kalman(p):
    A, R = np.array([[1.0, 0.1], [0.0, 0.9]]), np.diag(np.exp(p[:2]))

    def step(state, seen):
        mean, cov = A @ state["mean"], A @ state["cov"] @ A.T + p[2] ** 2 * np.eye(2)
        S, error = cov + R, seen - mean
        gain = cov @ np.linalg.inv(S)
        cost = np.linalg.slogdet(S)[1] + error @ np.linalg.solve(S, error)
        return {"mean": mean + gain @ error, "cov": cov - gain @ cov}, cost

    return bp.scan(step, {"mean": np.zeros(2), "cov": np.eye(2)}, noise[:, :2])[1].sum()


def long_carry(p):
    def step(u, _):
        return u + 0.1 * np.concatenate([p[:1], np.sin(u[:-1] * p[1]) * t[1:]]), u[3]

    last, ys = bp.scan(step, y * p[2], length=3)
    return np.mean(last**2) + ys.sum()


def counter(p):
    def step(carry, _):
        k, total = carry
        return (k + 1, total + (p[0] * k if k % 2 else p[k % 3] ** 2)), None

    return bp.scan(step, (0, 0), length=6)[0][1]


LOOPS = [recurrence, scan_in_map, map_in_scan, scan_in_scan, two_scans, derivative_in_map]
LOOPS += [map_in_map, pairs, branches, halving, kalman, long_carry, counter]


@pytest.mark.parametrize("fn", LOOPS)
def test_loops_nest_with_each_other_and_with_derivatives(fn, lowering):
    derivatives = (bp.value_and_grad, bp.hessian)[: 1 if fn is kalman else 2]
    f = check(fn, derivatives=derivatives, looped=lowering == "as loops" or None)
    assert_same(bp.jvp(f, (P,), (P[::-1],)), bp.jvp(fn, (P,), (P[::-1],)))
    results = []
    for function in (f, fn):
        p = bp.array(P)
        out = function(p)
        out.backward()
        results.append([out.data, np.array([v.grad for v in p], float)])
    assert_same(*results)


def stores(p, X, y, k):
    r = X @ p
    r += 1
    r[r < 0] = 0.0
    out = np.zeros_like(r)
    out[1:] = r[:-1] * y[1:]
    return np.sum(out * r)


NUMPY = [
    "np.sum(np.logaddexp(0, X @ p) - y * (X @ p))",
    "np.mean((X.dot(p) - y) ** 2) if passed else np.mean((np.dot(X, p) - y) ** 2)",
    "np.sum(X.T @ np.tanh(X @ p))",
    "np.sum(np.where(y > 0, np.sqrt(y * p[2]), p[0] * y))",
    "np.sum(np.exp(-((y[:, None] - p) ** 2)) * X)",
    "(X * p).max(axis=1).sum() + (X * p).min() + (X * p).max(axis=0) @ p",
    "np.std(y * p[0] + X[:, 1]) + np.var(X * p, axis=0, ddof=1) @ p",
    "np.linalg.norm(X @ p) + np.linalg.norm(X * p, axis=1).mean()",
    "bp.logsumexp(X @ p) + bp.dot(y * p[0], X[:, 0])",
    "np.sum(np.diff(np.sin(y * p[0])) ** 2) + np.cumsum(y * p[1])[::7].sum()",
    "np.sum(p[k] * y) + np.log(np.exp(X * p)[np.arange(N), k]).sum()",
    "np.sum(special.gammaln(k + np.exp(p[0])) - special.gammaln(k + 1))",
    "np.sum(np.clip(X @ p, -1, 1) * (k == 1)) + np.sum(bp.maximum(y * p[0], 0))",
    "np.einsum('ij,j,i->', X, p, np.sin(y * p[0]))",
    "np.linalg.slogdet(X.T @ (X * np.exp(X @ p)[:, None]))[1]",
    "np.sum(np.column_stack([y * p[0], X[:, 0], np.ones(N)]) @ p)",
    "np.sum(np.polyval(p, y) ** 2) + np.average(y * p[0], weights=np.abs(y))",
    "(lambda s: s * s if s > 0 else -s)(np.sum(y * p[0] + 1))",
    "np.sum((y - y.mean()) / y.std() * p[0] * X[:, 0])",
    "np.sum(np.sin(y * p[0])[y > 0])",
    "np.sum((y * p[0] - np.median(y)) ** 2)",
    "np.sum(np.roll(np.sin(y * p[0]), 1) * y)",
    "sum(np.sin(y * p[0]))",
    "stores(p, X, y, k)",
]


@pytest.mark.parametrize("source", NUMPY)
def test_numpy_over_long_arrays(source, lowering):
    scope = {**globals(), "k": labels, "special": scipy.special}
    captured = eval(f"lambda p: {source}", {**scope, "passed": False})
    passed = eval(f"lambda p, X, y, k: {source}", {**scope, "passed": True})
    expected = [(p, bp.value_and_grad(captured)(p)) for p in (P, P * 0.9)]
    for f, args in ((bp.jit(captured), ()), (bp.jit(passed), (X, y, labels))):
        for p, answer in expected:
            assert_same(bp.value_and_grad(f)(p, *args), answer)
        assert len(f.traces) == 1, f.traces
        assert lowering == "by cost" or " over " in str(f.tape)
    other = (X[::-1] * 0.5, np.roll(y, 5), labels[::-1].copy())
    assert_same(bp.grad(f)(P, *other), bp.grad(passed)(P, *other))
    assert len(f.traces) == 1, f.traces


@pytest.mark.usefixtures("as_loops")
def test_a_long_result_and_a_long_argument():
    def peaks(p, t):
        return {
            "curve": p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2)),
            "both": np.outer(t, p[:2] ** 2),
        }

    check(peaks, t, derivatives=(bp.evaluate, bp.jacobian))

    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) + x.max() * x[3]

    f = bp.jit(rosenbrock)
    assert_same(bp.value_and_grad(f)(y), bp.value_and_grad(rosenbrock)(y))
    assert_same(bp.jvp(bp.grad(f), (y,), (t,)), bp.jvp(bp.grad(rosenbrock), (y,), (t,)))
    assert " over " in str(f.tape)


@pytest.mark.usefixtures("as_loops")
def test_a_gradient_for_each_row():
    def fn(p):
        each = bp.grad(
            lambda p, x: bp.scan(lambda h, u: (np.sin(h * p[0] + u * p[1]), None), p[2], x)[0]
        )
        return bp.vmap(each, in_axes=(None, 0))(p, noise)

    check(fn, derivatives=(bp.evaluate, bp.jacobian))


@pytest.mark.usefixtures("lowering")
def test_results_are_what_the_plain_loop_gives():
    def fn(w, xs):
        (n, total), (sums, signs) = bp.scan(
            lambda c, x: ((c[0] + 1, c[1] + x), (c[1], x > 0)), (0, 0.0), xs
        )
        return n, total, sums, signs, bp.vmap(lambda x: [w * x, 2 * x])(xs)

    w = V(2.0)
    *plain, (scaled, doubled) = bp.jit(fn)(w, short)
    assert_same([plain, doubled], [fn(w, short)[:4], 2 * short])
    assert type(plain[0]) is int and type(scaled) is type(bp.array([1]))
    (scaled @ scaled).backward()
    assert w.grad == pytest.approx(4 * short @ short)


@pytest.mark.usefixtures("lowering")
def test_no_branch_is_frozen_and_a_branch_may_raise():
    def row(x, p):
        if x < -5:
            raise KeyError("too low")
        return p * x if x > 0 else (p * -x).sqrt()

    def fn(p, xs):
        return bp.vmap(row, (0, None))(xs, p).sum()

    f = bp.jit(fn)
    for xs in (np.ones(5), -np.ones(5), short[:5]):
        assert_same(bp.value_and_grad(f)(2.0, xs), bp.value_and_grad(fn)(2.0, xs))
    assert len(f.traces) == 1
    with pytest.raises(KeyError, match="too low"):
        bp.grad(f)(2.0, np.array([1.0, 1, 1, -6, 1]))


def keeps_a_total(p):
    totals = [0.0]

    def row(x):
        totals[0] = totals[0] + x * p[0]
        return totals[0]

    return bp.vmap(row)(short) @ short


def draws(p):
    local = np.random.default_rng(0)
    return bp.vmap(lambda x: x * p[0] * local.normal())(short) @ short


def reuses_a_buffer(p):
    buffer = np.ones(N)
    first = buffer * p[0]
    buffer[:] = y
    return first @ (buffer * p[1])


@pytest.mark.parametrize(
    "fn",
    [
        keeps_a_total,
        draws,
        reuses_a_buffer,
        lambda p: bp.vmap(lambda x: math.exp(x) * p[0])(short).sum(),
        lambda p: bp.vmap(lambda k: [p[0], p[1] ** 2, 3.0][k])(labels[:9]).sum(),
    ],
)
def test_what_cannot_be_a_loop_is_unrolled(fn):
    check(fn, looped=False)


@pytest.mark.parametrize("jit", [False, True])
def test_a_model_with_a_scan_trains(jit):
    class Recurrent(bp.Module):
        def __init__(self):
            self.w = bp.array([0.5, -0.3, 0.8])

        def __call__(self, x):
            h, _ = bp.scan(lambda h, u: (np.tanh(self.w[0] * h + self.w[1] * u), None), 0.0, x)
            return h * self.w[2] if x[0] > 0 else h

    def unrolled(x):
        h = 0.0
        for u in x:
            h = (expected.w[0] * h + expected.w[1] * u).tanh()
        return h * expected.w[2] if x[0] > 0 else h

    model, expected = Recurrent(), Recurrent()
    options = {"epochs": 2, "batch_size": 4, "seed": 0}
    bp.train(model, noise, y[:9], bp.Adam(model.parameters(), 0.1), jit=jit, **options)
    bp.train(unrolled, noise, y[:9], bp.Adam(expected.parameters(), 0.1), **options)
    assert_same(model.get_vector(), expected.get_vector())
    assert_same(bp.predict(model, noise, jit=jit), bp.predict(unrolled, noise))


def heat(u, c=0.1):
    def step(u, _):
        return np.concatenate([u[:1], u[1:-1] + c * (u[2:] - 2 * u[1:-1] + u[:-2]), u[-1:]]), None

    return bp.scan(step, u, length=3)[0]


@pytest.mark.usefixtures("as_loops")
def test_a_jacobian_of_many_sweeps_compiles_one():
    f = bp.jit(lambda u, scale, c: {"u": heat(u, c), "first": scale * u[0]})
    for u in (y, y[:40]):
        found = bp.jacobian(f, (0, 1))(u, 2.0, c=0.2)
        assert_allclose(found["u"][0], heat(np.eye(len(u)), 0.2), atol=1e-15)
        assert not found["u"][1].any()
        assert_same(found["first"], (2 * np.eye(len(u))[0], float(u[0])))
        assert str(f.tape).count("scan") < 4

    def cost(u):
        return np.sum(heat(u) ** 3)

    assert_same(bp.hessian(bp.jit(cost))(y[:35]), bp.hessian(cost)(y[:35]))


def test_a_few_long_rows_are_not_unrolled():
    def spread(p):
        return bp.vmap(lambda a: heat(y * a, p[0]))(short[:3]).var(axis=0).sum()

    assert check(spread).tape.program.top.code < 500


@pytest.mark.usefixtures("as_loops")
def test_a_grid_is_carried_as_rows():
    def step(c, u):
        inner = u[1:-1, 1:-1] + c * (u[2:, 1:-1] + u[1:-1, :-2] - 2 * u[1:-1, 1:-1])
        return np.concatenate([u[:1], np.hstack([u[1:-1, :1], inner, u[1:-1, -1:]]), u[-1:]])

    def fn(p):
        grid = np.resize(y, (91, 10))
        return np.sum(bp.scan(lambda u, c: (step(c, u), None), grid, p)[0] ** 2)

    assert "  map over 89 rows" in str(check(fn).tape)


@pytest.mark.usefixtures("as_loops")
def test_a_grid_that_is_changed_entry_by_entry_is_still_a_scan():
    def step(u, c):
        u = u * 1.0
        for k in range(40):
            u[k, 1] = u[k, 0] * c
        return u, None

    check(lambda p: bp.scan(step, np.resize(y, (90, 10)) * p[0], p)[0][:40, 1].sum())


def test_code_too_long_to_optimise_gives_the_same(monkeypatch):
    monkeypatch.setattr(loop_program, "_LONG_CODE", 0)
    monkeypatch.setattr(loop_program, "_HUGE_CODE", 0)
    check(lambda p: scan_in_map(p) + bp.logsumexp(X @ p))


def test_many_entries_of_a_long_argument_beside_a_loop():
    def fn(x):
        return np.sum(np.sin(x * x[0])) + bp.softmax(x[100:300])[3]

    assert_same(bp.grad(bp.jit(fn))(y), bp.grad(fn)(y))


@pytest.mark.usefixtures("lowering")
def test_a_row_has_the_same_bits_in_every_pass():
    """Or the largest is not found again, and its gradient is lost."""
    rows = np.random.default_rng(5).normal(size=(6, 37))

    def fn(p):
        def total(row):
            return bp.vmap(lambda x: np.sin(p[0] * x + p[1]))(row).sum()

        z = bp.vmap(total)(rows)
        return bp.scan(lambda h, x: (h * p[2] + x[0] * x[1], None), 0.5, (z, z == z.max()))[0]

    f = bp.value_and_grad(bp.jit(fn))
    for p in np.random.default_rng(6).normal(size=(12, 3)):
        assert_same(f(p), bp.value_and_grad(fn)(p))


@pytest.mark.usefixtures("as_loops")
@pytest.mark.parametrize("steps", [2, 3])
@pytest.mark.parametrize("size", [5, 67])
def test_array_carries_may_swap_share_a_next_or_stay(size, steps):
    def fn(p):
        def step(state, c):
            a, b, kept, twin, _ = state
            moved = np.concatenate([a[:1], np.sin(a[:-1] * c + b[1:]) * kept[1:] + twin[1:]])
            return (b, moved, kept, moved, a), a.sum()

        last, sums = bp.scan(step, tuple(y[k : k + size] * p[k % 3] for k in range(5)), p[:steps])
        return sum(np.sum(x**2) * k for k, x in enumerate(last, 1)) + sums @ sums

    check(fn, derivatives=(bp.value_and_grad, bp.hessian))


def test_a_batch_that_starts_at_a_passed_row_is_a_matrix_product():
    rows, W = rng.normal(size=(120, 40)), rng.normal(size=(40, 30)) / 6

    def fn(W, k):
        return np.tanh(rows[k * 30 : (k + 1) * 30] @ W).sum()

    f = bp.jit(fn)
    for k in (1, 0, 3):
        batch = rows[k * 30 : (k + 1) * 30]
        assert_allclose(bp.grad(f)(W, k), batch.T @ np.cosh(batch @ W) ** -2, atol=1e-12)
    assert len(f.traces) == 1
    assert "\n    map" not in str(f.tape)  # no nest of three loops is left


@pytest.mark.usefixtures("as_loops")
def test_a_long_unrolled_loop_over_arrays_says_what_to_write(monkeypatch):
    def step(u, _):
        return u / np.linalg.norm(u) + y, None

    def unrolled(p):
        return reduce(lambda u, _: step(u, _)[0], range(20), X @ p).sum()

    monkeypatch.setattr(loop_program, "_MANY_PASSES", 19)
    with pytest.warns(RuntimeWarning, match=r"(?s)minutes to compile.*bp\.scan"):
        slope = bp.grad(bp.jit(unrolled))(P)
    assert_same(bp.grad(bp.jit(lambda p: bp.scan(step, X @ p, length=20)[0].sum()))(P), slope)
