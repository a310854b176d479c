"""An array in a trace means what it does in NumPy, and costs the same, at every size."""

import math
from math import inf, nan

import numpy as np
import pandas as pd
import pytest
import scipy.special as sp
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import micrograd_bp as bp
from micrograd_bp.compiler import ledger
from micrograd_bp.compiler.tracing import recorder
from micrograd_bp.pytree import flatten

rng = np.random.default_rng(0)
sizes = pytest.mark.parametrize("n", [3, 499, 1_000])


def later(fn, *calls):
    """The result of the last call, and how many traces all of them took."""
    f = bp.jit(fn)
    return [f(*args) for args in calls][-1], len(f.traces)


@sizes
def test_rows_are_changed_in_place(n):
    def fn(w):
        y = w * np.ones((n, 2))
        for row in y:
            row *= 2
        return y.sum()

    assert bp.value_and_grad(bp.jit(fn))(1.0) == (4 * n, 4 * n)


@sizes
@pytest.mark.parametrize("wrap", [bp.jit, lambda fn: fn])
def test_views_share_their_base(n, wrap):
    def half(w):
        y = w * np.ones((2 * n, 2))
        z = np.split(y, 2)[0]
        y *= 2
        return z.sum()

    def same(w):
        y = w * np.ones((n, 2))
        z = y.astype(float, copy=False)
        z *= 2
        return y.sum()

    assert [bp.value_and_grad(wrap(fn))(1.0) for fn in (half, same)] == [(4 * n, 4 * n)] * 2


@sizes
def test_dtypes_keep_their_rules(n):
    ones, turns = np.ones(n), (-1.0) ** np.arange(n)
    assert later(lambda x: np.diff(x > 0).sum(), [ones], [turns]) == (n - 1, 1)
    with np.errstate(all="ignore"):
        counts = np.arange(n)
        assert later(lambda a: (7 // a).sum(), [counts + 1], [counts]) == ((7 // counts).sum(), 1)
    small = np.full(n, 100, np.int8)
    assert later(lambda a: (a + a).max(), [small // 9], [small]) == (-56, 1)
    single = rng.normal(size=n).astype(np.float32)
    assert later(lambda a: (a * 0.1).sum(), [single * 2], [single]) == ((single * 0.1).sum(), 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_library_code_still_sees_nan_and_inf(lowering):
    def whole(a):
        return np.nan_to_num(np.log(a), neginf=0).sum()

    def in_scan(a):
        return bp.scan(lambda s, x: (s + np.nan_to_num(np.log(x), neginf=0), None), 0.0, a)[0]

    for fn in whole, in_scan:
        assert later(fn, [np.array([1.0, 2])], [np.array([0.0, 2])]) == (
            pytest.approx(math.log(2)),
            1,
        )
    assert later(whole, [[1.0, 2.0]], [[0.0, 2.0]])[0] == pytest.approx(math.log(2))

    def known(y):
        return 0 if pd.isna(y) else y

    assert later(known, [1.0], [nan])[0] == 0
    in_rows = bp.jit(lambda w, ys: w * bp.vmap(lambda y: 1.0 * known(y))(ys).sum())
    assert [bp.grad(in_rows)(1.0, np.array(ys)) for ys in ([1.0, 2], [nan, 2])] == [3, 2]


@pytest.mark.parametrize(
    "count",
    [
        lambda gaps, ys: gaps(ys[0]) + gaps(ys[1].item()),
        lambda gaps, ys: sum(gaps(y - y) for y in ys),
        lambda gaps, ys: sum(map(gaps, ys * 2)),
        lambda gaps, ys: bp.vmap(gaps)(ys).sum(),
        lambda gaps, ys: bp.scan(lambda n, y: (n + gaps(2 * y), None), 0.0, ys)[0],
    ],
)
def test_pandas_finds_a_later_nan_that_leaves_the_result_finite(count, lowering):
    f = bp.jit(lambda w, ys: w * count(lambda y: 1.0 if pd.isna(y) else 0.0, ys))
    for ys in np.array([[1, 2], [nan, 2], [1, nan], [nan, nan], [3, 4]]):
        assert bp.grad(f)(1.0, ys) == f(bp.Value(1.0), ys).data == np.isnan(ys).sum()
    g = bp.grad(bp.jit(lambda w, y: w * (1.0 if pd.isna(y) else 2.0)))
    assert [g(1.0, y) for y in (1.0, nan, 3.0)] == [2, 1, 2]


TABLE = rng.normal(size=(9, 2))
INDEXING = {
    "p[g, 0]": lambda p, g, y: p[g, 0] * y,
    "p[g][:, 0]": lambda p, g, y: p[g][:, 0] * y,
    "take": lambda p, g, y: np.take(p, g, 0).sum(1) + p.take(g),
    "a captured table": lambda p, g, y: (
        TABLE[g, 1] * TABLE[np.floor(abs(y) + p[0, 0] ** 2).astype(int), 0] * p[0, 1]
    ),
    "bincount": lambda p, g, y: np.bincount(g, y * p[0, 0], minlength=9) ** 2,
    "add.at": lambda p, g, y: np.add.at(out := np.zeros_like(p), (g, 0), y * p[g, 1]) or out**2,
    "a store": lambda p, g, y: (out := p * 1).__setitem__((g, 1), y * p[0, 0]) or out**2,
    "roll": lambda p, g, y: np.roll(y * p[0, 0], g[0]) * y,
    "argmax": lambda p, g, y: y[np.argmax(y * p[0, 0])] * p[p.argmin(0), [0, 1]],
    "a window": lambda p, g, y: p[g[0] // 2 : g[0] // 2 + 3] ** 2,
    "sort": lambda p, g, y: np.sort(y * p[0, 0])[::2] + np.median(y - p[1, 1]),
    "a mask, summed": lambda p, g, y: np.log(y[y > 0] * p[0, 0] ** 2).sum(),
    "a mask, its mean": lambda p, g, y: (
        np.mean((y - p[g, 0])[g != 1] ** 2) + (y * p[1, 0])[y < 1].std()
    ),
    "a mask, its largest": lambda p, g, y: (y * p[0, 0])[y < y.max()].max(),
    "masked rows": lambda p, g, y: np.sum((p[g][y > 0] @ p[0] - y[y > 0]) ** 2),
    "gammainc": lambda p, g, y: (
        sp.gammainc(1 + p[0, 0] ** 2, 3 * abs(y)) + sp.betainc(2, 1 + p[0, 1] ** 2, sp.expit(y))
    ),
}


@pytest.mark.parametrize("n", [7, 60])
@pytest.mark.parametrize("name", INDEXING)
def test_indices_and_masks_are_data(name, n):
    def fn(p, g, y):
        return np.sum(INDEXING[name](p, g, y))

    f = bp.jit(fn)
    for seed in range(3):
        local = np.random.default_rng([seed, n])
        args = (
            local.uniform(-1, 1, (9, 2)),
            local.integers(0, 9, n).astype(np.int8),
            local.normal(size=n),
        )
        for found, right in zip(*(bp.value_and_grad(g)(*args) for g in (f, fn)), strict=True):
            assert_allclose(found, right, rtol=1e-10, atol=1e-13)
    assert len(f.traces) == 1, f.traces


@pytest.mark.parametrize(
    "fn", [lambda p, g: p[g], lambda p, g: p[g[1]], lambda p, g: TABLE[g] * p[0]]
)
@pytest.mark.parametrize("wrong", [9, -10])
def test_an_index_out_of_range_raises(fn, wrong, lowering):
    def total(p, g):
        return np.sum(fn(p, g))

    def forgiving(p, g):
        try:
            return total(p, g)
        except IndexError:
            return 5 * p[0]

    fresh, used, p = bp.grad(bp.jit(total)), bp.grad(bp.jit(total)), np.ones(9)
    assert_allclose(used(p, np.array([0, -9])), bp.grad(total)(p, np.array([0, -9])))
    for f in fresh, used:
        with pytest.raises(
            IndexError, match=f"index {wrong} is out of bounds for axis 0 with size 9"
        ):
            f(p, np.array([0, wrong]))
    f = bp.grad(bp.jit(forgiving))
    for g in np.array([[0, wrong], [0, 1], [1, wrong]]):
        assert_allclose(f(p, g), bp.grad(forgiving)(p, g))


def spd(A):
    return A @ A.mT + np.eye(A.shape[-2])


LINALG = {
    "@": lambda A: A @ A.mT @ A[0],
    "dot": lambda A: np.dot(A, A[1]) * A[0].dot(A[0, 0]),
    "einsum": lambda A: (
        np.einsum("bij,bkj,k...->bi...", A, A, A[0]) + np.einsum("bii", A)[:, None, None]
    ),
    "solve": lambda A: (
        np.linalg.solve(spd(A) + A, A[0]) + np.linalg.solve(A[0] + 3 * np.eye(len(A[0])), A[1, 0])
    ),
    "inv": lambda A: np.linalg.inv(spd(A) - A.mT),
    "det": lambda A: np.linalg.det(A),
    "slogdet": lambda A: np.linalg.slogdet(A)[1] * np.linalg.slogdet(A)[0],
    "cholesky": lambda A: np.linalg.cholesky(spd(A) + np.triu(A, 1)),
    "upper": lambda A: np.linalg.cholesky(spd(A), upper=True),
    "sort": lambda A: np.sort(A, 1),
    "in a scan": lambda A: bp.scan(
        lambda H, M: (np.tanh(np.linalg.solve(spd(M), H @ M)), H), A[0], A
    )[1],
    "in a map": lambda A: bp.vmap(lambda M: np.linalg.cholesky(spd(M)) @ A[0])(A),
}


@pytest.mark.parametrize("name", LINALG)
def test_linear_algebra_to_any_order_and_in_both_modes(name, lowering):
    A, v = np.random.default_rng(1).normal(size=(2, 2, 3, 3))

    def fn(A):
        return np.sum(np.sin(LINALG[name](A)))

    def along(g):
        return lambda A: bp.jvp(g, (A,), (v,))[1]

    ways = [
        bp.value_and_grad,
        along,
        lambda g: along(bp.grad(g)),
        lambda g: bp.grad(along(along(g))),
    ]
    for way in ways:
        found, right = (
            np.hstack(list(map(np.ravel, bp.pytree.leaves(way(g)(A))))) for g in (bp.jit(fn), fn)
        )
        assert_allclose(found, right, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("n", [2, 60])
def test_a_matrix_that_is_not_positive_definite_can_be_caught(n):
    def cost(p):
        try:
            return np.log(np.diag(np.linalg.cholesky(p * np.eye(n)))).sum()
        except LinAlgError:
            return p * p

    f = bp.value_and_grad(bp.jit(cost))
    assert_allclose(
        [f(p) for p in (1.0, -3.0, 1.0, -2.0)], [(0, n / 2), (9, -6), (0, n / 2), (4, -4)]
    )
    assert len(f.jitted.traces) == 2


def test_a_hessian_of_many_entries_is_one_loop():
    g, y = rng.integers(0, 400, 900), rng.normal(size=900)
    f, p = bp.jit(lambda p: np.sum(np.cosh(p[g] - y))), rng.normal(size=400)
    assert_allclose(bp.hessian(f)(p), np.diag(np.bincount(g, np.cosh(p[g] - y), 400)), atol=1e-13)
    assert str(f.tape).count("map") < 12


PROGRAMS = [
    lambda p, X: np.tanh(X @ np.outer(X[0], p)).sum(),
    lambda p, X: np.sum(X.dot(X[0] * p[0]) ** 2) + np.cross(X[:, :3], p).max(),
    lambda p, X: np.linalg.slogdet(spd(X.T * p[0]))[1] + np.median(X * p[1]),
    lambda p, X: np.sum(((X[:, None, :3] * p - X[:, :3]) ** 2).sum(2) ** 2),
    lambda p, X: np.sum(np.diff(np.pad(np.roll(X * p[0], 1, 0), 1), axis=0) ** 2),
]


@pytest.mark.parametrize("passed", [True, False])
@pytest.mark.parametrize("fn", PROGRAMS)
def test_a_trace_is_as_long_at_any_size(fn, passed, monkeypatch):
    lengths, finish = [], recorder.Recorder.finish
    monkeypatch.setattr(
        recorder.Recorder,
        "finish",
        lambda self, line: lengths.append(len(self.nodes)) or finish(self, line),
    )
    for rows, columns in (5, 4), (40, 30), (400, 50):
        X, p, lengths[:] = rng.normal(size=(rows, columns)), np.array([0.3, -0.7, 1.1]), []
        f, args = (bp.jit(fn), (X,)) if passed else (bp.jit(lambda p, X=X: fn(p, X)), ())
        assert bp.value_and_grad(f)(p, *args)[0] == pytest.approx(fn(p, X), rel=1e-10)
        assert lengths[0] < 120


def test_look_ups_into_a_passed_array_cost_linear_room():
    f = bp.jit(lambda p, index: sum(bp.take(p, k) for k in index))
    for index in rng.integers(0, 600, (2, 600)):
        assert_allclose(bp.grad(f)(np.ones(600), index), np.bincount(index, minlength=600))
    assert len(f.traces) == 1 and len(f.tape.index) < 10 * 600


@sizes
def test_a_later_look_up_may_count_from_the_end(n, lowering):
    f = bp.jit(lambda p, k: bp.grad(lambda p: bp.take(p, k) ** 2)(p))
    for k in 0, -1, -2, 1:
        assert_allclose(bp.evaluate(f)(np.full(n, 1.5), k), 3 * np.eye(n)[k])
    assert len(f.traces) == 1


def test_a_chain_of_sums_does_not_compute_each_step_again_in_every_pass():
    def fn(x, steps):
        for _ in range(steps):
            x = np.sin(x - x.mean())
        return x[0]

    x, code = rng.normal(size=5_000), []
    for steps in 8, 16:
        f = bp.jit(lambda x, steps=steps: fn(x, steps))
        assert bp.value_and_grad(f)(x)[0] == pytest.approx(fn(x, steps))
        code.append(f.tape.program.top.code)
    assert code[1] < 2.6 * code[0]


def test_compiled_sizes_stay_in_use_after_too_many_others(monkeypatch):
    monkeypatch.setattr(ledger, "_FREE_TRACES", 3)
    runs = []

    @bp.grad
    @bp.jit
    def f(w, x):
        runs.append(1)
        return np.sum(w * x)

    assert [f(1.0, np.ones(n)) for n in range(1, 7)] == [1, 2, 3, 4, 5, 6]
    assert len(f.jitted.traces) < 6
    runs.clear()
    assert (f(1.0, np.ones(4)), runs) == (4, [])


@sizes
def test_what_the_function_stores_has_its_numbers(n):
    log, X = [], rng.normal(size=(n, 30))

    def fn(p):
        z = X.dot(p)
        log.append((z, loss := np.sum(z**2)))
        return loss

    value, _ = bp.value_and_grad(bp.jit(fn))(np.ones(30))
    ((z, loss),) = log
    assert_allclose([getattr(x, "data", x) if isinstance(x, bp.Value) else x for x in z], X.sum(1))
    assert (loss.data if isinstance(loss, bp.Value) else loss) == pytest.approx(value)


@pytest.mark.parametrize("returned", [True, False])
def test_a_step_may_write_into_its_carry(returned, lowering):
    def step(u, x):
        u[1:] = u[:-1] * x
        return u if returned else u + 1, u.sum()

    def fn(p):
        first = p * np.arange(1.0, 5)
        last, ys = bp.scan(step, first, np.array([0.5, 2.0, -1.0]))
        return last @ first + ys.sum()

    assert_allclose(bp.value_and_grad(bp.jit(fn))(0.7), bp.value_and_grad(fn)(0.7))


def test_an_array_past_the_limit_is_refused():
    x = np.ones(50_000)
    with pytest.raises(bp.TraceError, match="limit of 2³¹ entries"):
        bp.grad(bp.jit(lambda p: np.sum(np.sin((x * p)[:, None] - x))))(inf)


def pixels(n):
    return np.ones((n, 2), np.uint8), np.tile(
        np.array([[200, 201], [1, 100]], np.uint8), (n // 2, 1)
    )


SHORT_INTS = {
    "a list of bools": lambda w, U: w * np.mean([u > 1 for u in U[:3, 1]]),
    "a list of Values' tests": lambda w, U: w * np.sum([w * u > 1 for u in U[:3, 1]]),
    "lists that are added": lambda w, U: w * np.sum(np.add([U[0, 0] > 1], [U[0, 1] > 1])),
    "a list of pixels": lambda w, U: w * np.mean([U[0, 0], U[0, 1]]),
    "counts in rows": lambda w, U: w * bp.vmap(lambda u: np.sum([u[0] > 1, u[1] > 1]))(U).sum(),
    "einsum": lambda w, U: w * np.einsum("ij,ij,j->", U, U, np.ones(2)),
    "einsum with Values": lambda w, U: np.einsum("ij,ij,j->", U, U, w * np.ones(2)),
    "branches": lambda w, U: w * np.sum(bp.vmap(lambda u: u if u > 2 else -1)(U[:, 0]) - 10),
    "a carry": lambda w, U: w * bp.scan(lambda h, u: (u, 1.0 * (u - h)), 0.0, U[:, 0])[1].sum(),
    "interp": lambda w, U: np.interp(w, [0, 1], U[:2, 0]),
    "average": lambda w, U: np.average(w * np.arange(len(U)), weights=U[:, 0]),
    "mean": lambda w, U: w * np.mean(U[:, 0], dtype=int),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", SHORT_INTS)
def test_short_ints_and_bools_are_promoted_as_numpy_does(name, lowering):
    f = bp.value_and_grad(bp.jit(fn := SHORT_INTS[name]))
    for U in pixels(40):
        assert f(0.5, U)[0] == pytest.approx(fn(0.5, U), rel=1e-12)


@pytest.mark.parametrize("n", [2, 3, 4])
def test_the_curvature_of_a_determinant_near_zero(n, lowering):
    f = bp.hessian(bp.jit(np.linalg.det))
    for A in rng.normal(size=(n, n)), np.arange(1.0, n * n + 1).reshape(n, n) / 7:
        assert_allclose(f(A), bp.hessian(np.linalg.det)(A), atol=1e-12)


@pytest.mark.parametrize(
    "make",
    [
        lambda Z: np.roll(Z, 1, 0),
        lambda Z: np.hstack([Z, Z]),
        lambda Z: np.pad(Z, 1),
        lambda Z: np.sort(Z, 1),
        lambda Z: Z[:, [0, 1]],
        lambda Z: Z.astype(np.float32) * 2,
    ],
)
def test_results_lie_as_numpys_do(make):
    def fn(X):
        return make(X.T).ravel("K")

    X = rng.normal(size=(3, 4))
    assert_allclose(later(fn, [np.ones((3, 4))], [X])[0], fn(X))


@sizes
@pytest.mark.parametrize(
    "fn",
    [
        lambda w, y: np.asarray(y, dtype=float) * np.asarray(w)[0],
        lambda w, y: np.array([y, y * y]).T @ w + np.array([w[0] * y, y]),
        lambda w, y: np.array([[y[0], 1], [0, y[1]]]) @ w,
        lambda w, y, asarray=np.ascontiguousarray: asarray(y) * w[1],
        lambda w, y: np.c_[np.ones(len(y)), y] @ w,
        lambda w, y: np.r_[0, y, w] * w[0],
        lambda w, y: np.eye(2)[(y > 0) * 1] @ w + (np.arange(2) / 3)[(y > 1) * 1],
    ],
)
def test_data_that_is_made_an_array_again_needs_no_new_trace(fn, n):
    f = bp.jit(total := lambda w, y: np.sum(fn(w, y) ** 2))
    for y in rng.normal(size=(3, n)):
        assert_allclose(bp.grad(f)(np.ones(2), y), bp.grad(total)(np.ones(2), y))
    assert len(f.traces) == 1


def test_a_body_that_counts_in_a_new_buffer_is_unrolled(lowering):
    def fn(w, xs):
        calls = np.zeros(1)

        def row(x):
            calls[0] += 1
            return w * x * calls[0]

        return bp.vmap(row)(xs).sum()

    assert bp.grad(bp.jit(fn))(1.0, np.ones(5)) == 15


@pytest.mark.parametrize("number", [lambda a: a.tolist()[0], lambda a: a[0].item()])
def test_an_error_that_is_caught_at_first_does_not_hold_for_ever(number):
    @bp.jit
    def fn(w, a):
        try:
            return w * (2 / number(a))
        except ZeroDivisionError:
            return w * 7

    assert [bp.grad(fn)(1.0, np.array([n])) for n in (0, 4, 0)] == [7, 0.5, 7]


def test_errstate_holds_for_data_at_a_later_call(lowering):
    @bp.jit
    def fn(w, x):
        try:
            with np.errstate(all="raise"):
                return w * np.sum(np.log(x) > 0)
        except FloatingPointError:
            return w * -7

    assert [bp.grad(fn)(1.0, np.array([2.0, x])) for x in (2, -1, 3)] == [2, -7, 2]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("fn", "is_refused"),
    [
        (lambda p, x: np.nan_to_num(np.array([x[0] * p[0], x[1] * p[1]])).sum(), False),
        (lambda p, x: pd.Series(x * p[0]).count() * p[1] + pd.Series(x * p).dropna().sum(), True),
        (lambda p, x: np.min((x[0], p[0])), False),
    ],
)
def test_a_later_nan_among_plain_objects_gives_the_floats_answer_or_a_refusal(
    fn, is_refused, lowering
):
    f, p, x = bp.value_and_grad(bp.jit(fn)), np.array([1.0, 2]), np.array([nan, 2])
    assert f(p, p + 1)[0] == fn(p, p + 1)
    if is_refused:
        with pytest.raises(TypeError, match="on floats, but"):
            f(p, x)
    else:
        np.testing.assert_equal(f(p, x)[0], fn(p, x))


def stored(buffer, key, item):
    buffer[key] = item
    return buffer


@pytest.mark.parametrize(
    "made",
    [
        lambda x, k: stored(np.zeros((len(k), 3)), (np.arange(len(k)), k), 1).sum(0),
        lambda x, k: stored(np.ones(len(x))[::-1], slice(1, None), x[:-1]),
        lambda x, k: stored(np.ones(3, bool), k[0], False) * np.arange(3),
        lambda x, k: np.full(len(x), 0.5).__iadd__(x),
        lambda x, k: np.add.at(z := np.zeros(3), k, x) or z,
    ],
)
def test_data_may_be_written_into_a_new_array(made, lowering):
    f = bp.jit(fn := lambda w, x, k: np.sum(np.sin(w * made(x, k))))
    for _ in range(3):
        args = 0.7, rng.normal(size=9), rng.integers(0, 3, 9)
        assert_allclose(bp.value_and_grad(f)(*args), bp.value_and_grad(fn)(*args))
    assert len(f.traces) == 1


@pytest.mark.parametrize("n", [-16, -7, -2, 5, 12])
def test_a_whole_power_is_within_two_ulp(n):
    x = np.append(
        rng.normal(size=3_000) * 10.0 ** rng.integers(-30, 30, 3_000), [0, -0.0, np.inf, nan]
    )
    with np.errstate(all="ignore"):
        found, expected = bp.evaluate(bp.jit(lambda x: x**n))(x), x ** float(n)
        is_close = abs(found - expected) <= 2 * abs(np.spacing(expected))
    np.testing.assert_array_equal(found[~is_close], expected[~is_close])


@pytest.mark.parametrize("n", [13, 41])
@pytest.mark.parametrize("columns", [(), (9,)])
def test_solving_by_choleskys_factor(n, columns):
    def f(a, b):
        low = np.linalg.cholesky(a @ a.T + np.eye(n))
        return np.sum(np.sin(np.linalg.solve(low, b)) * np.linalg.solve(low.T, b[::-1]))

    a, b, way = rng.normal(size=(n, n)), rng.normal(size=(n, *columns)), rng.normal(size=(n, n))
    value, slope = bp.value_and_grad(bp.jit(f))(a, b)
    assert value == pytest.approx(f(a, b), 1e-11)
    assert np.sum(slope * way) == pytest.approx(
        (f(a + 1e-6 * way, b) - f(a - 1e-6 * way, b)) / 2e-6, 1e-5
    )


@pytest.mark.parametrize("nest", [list, tuple, lambda xs: dict(zip("abc", xs, strict=True))])
def test_later_calls_at_a_nest_of_arrays(nest):
    def f(p, x):
        s, w, v = p.values() if isinstance(p, dict) else p
        return np.sum(s * s * np.tanh(w @ x) * v)

    jitted = bp.value_and_grad(bp.jit(f))
    for s, order in [(0.5, "C"), (1.5, "C"), (2.5, "F"), (3, "C")]:
        p, x = (
            nest([s, np.array(rng.normal(size=(2, 3)), order=order), rng.normal(size=2)]),
            rng.normal(size=3),
        )
        (found, form), (expected, tree) = (flatten(g(p, x)) for g in (jitted, bp.value_and_grad(f)))
        assert (form, list(map(type, found))) == (tree, list(map(type, expected)))
        for pair in zip(found, expected, strict=True):
            np.testing.assert_allclose(*pair, 1e-12)
