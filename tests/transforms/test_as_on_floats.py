"""Within grad and its kin, a function written for floats does as on floats, or is refused."""

import contextlib
import copy
import math
import numbers

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import fixed_quad
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.stats import norm

import micrograd_bp as bp
from micrograd_bp import Value as V

compiled = pytest.mark.parametrize("wrap", [lambda fn: fn, bp.jit], ids=["eager", "jit"])
pytestmark = pytest.mark.filterwarnings("ignore:invalid value")
Y, LONG = pd.Series([1.0, 2, 4, 3]), np.linspace(0, 1, 1000)
SPLINE = CubicSpline([0, 2], [1, 2])


@compiled
@pytest.mark.parametrize(
    "fn",
    [
        lambda p: sum(v for v in p if v != p.max()),
        lambda p: (np.exp(p[0]) - 1) / p[0] if p[0] else 1 + p[0] / 2,
        lambda p: p[0] * 2 if p[0] == p[1] else p[2] * 3,
        lambda p: p[0] or (p[1] and p[2]),
        lambda p: p[2] * list(p).index(max(p)) * list(p).count(p[0]),
        lambda p: p[0] * (2 * p[1] in p) + p[1] * (p[0] in [p[1], p[2]]),
        lambda p: p[0] * (any(p) + all(p) + (not p[0])),
        lambda p: p[0] * ((p[0], p[1]) < (p[1], p[2])),
        lambda p: p[0] * np.count_nonzero(np.array([p[0], p[1]]) == np.array([p[1], p[1]])),
        lambda p: p[0] * np.unique(np.array([p[0], p[1], p[2]])).size,
        lambda p: p[0] * bool(p[1].detach() if isinstance(p[1], V) else p[1]),
    ],
)
def test_equality_and_truth_go_by_the_numbers(wrap, fn):
    f = wrap(fn)
    for p in np.array([[1, 3, 2], [0, 0, 1], [2, 2, 2], [2, 1, 0], [0, 0, 0], [1, 3, 2.0]]):
        assert_allclose(bp.evaluate(f)(p), fn(p), rtol=1e-14)


@compiled
def test_the_slope_of_the_way_that_floats_take(wrap):
    f = wrap(lambda a: (np.exp(a) - 1) / a if a else 1 + a / 2)
    assert bp.value_and_grad(f)(0.0) == (1, 0.5)
    assert bp.hessian(wrap(lambda p: p[0] ** 3 if p[0] == p[1] else p[1]))([2.0, 2.0])[0, 0] == 12


def test_bare_values_keep_micrograds_rules():
    same = bp.jit(lambda a, b: a * (2 if a == b else 3) * (5 if a - b else 7))
    assert V(1.0) != V(1.0) and V(0.0) and same(V(1.0), V(1.0)).data == 15
    assert bp.grad(lambda x: same(x, x * 1))(1.0) == 14
    assert same(V(1.0), V(1.0)).data == 15
    weights = [V(0.0), V(0.0)]
    others = bp.evaluate(lambda x: x * sum(1 for w in weights if w and w not in weights[:1]))
    assert others(1.0) == 1


def swallowing(a):
    try:
        return math.exp(a)
    except Exception:
        return 1e10


def swallowing_scipys(a):
    with contextlib.suppress(TypeError):
        return norm.logpdf(a)
    return -np.inf


def swallowing_a_spline(a):
    with contextlib.suppress(TypeError):
        return SPLINE(a)
    return -np.inf


def dividing(a):
    try:
        return 1 / (a - 1)
    except ZeroDivisionError:
        return 0.0


def helper(a):
    return 2 * a if type(a) is float else 3 * a


@compiled
@pytest.mark.parametrize(
    ("fn", "x", "words"),
    [
        (swallowing_a_spline, 1.0, "SPLINE.*`except` hides"),
        (lambda a: np.sum(swallowing_a_spline(a) * a * LONG), 1.0, "`except` hides"),
        (dividing, 1.0, "gives 0 on floats, but inf"),
        (lambda a: 2 * a if isinstance(a, numbers.Real) else 3 * a, 1.0, "isinstance"),
        (lambda a: 2 * a if isinstance(a, numbers.Real) else 3 * a, 0.0, "isinstance"),
        (lambda a: helper(a) + 1, 1.0, "type"),
        (lambda a: np.sum(helper(a) * LONG), 1.0, "type"),
        (lambda a: 2 * a if a in {0, 1} else 3 * a, 1.0, "A set or a dict"),
        (lambda a: a * {1.0: 2}.get(a, 3), 1.0, "A set or a dict"),
        (lambda a: ((Y - a * Y.shift(1)) ** 2).sum(), 0.5, "12.25 on floats, but nan.*pandas"),
        (lambda a: a * (a * Y.shift(1)).count(), 0.5, "1.5 on floats, but 2.*pandas"),
    ],
)
def test_where_floats_would_go_another_way_it_is_refused(wrap, fn, x, words):
    f = wrap(fn)
    for check in (bp.grad(f), bp.grad(f), bp.hessian(f), lambda x: bp.gradcheck(f, x)):
        with pytest.raises(TypeError, match=words):
            check(x)


@compiled
@pytest.mark.parametrize(
    ("fn", "x", "slope"),
    [
        (swallowing, 1.0, math.e),
        (swallowing_scipys, 1.0, -1),
        (lambda a: np.sum(swallowing(a) * a * LONG), 1.0, 1000 * math.e),
        (lambda a: 2 * a if isinstance(a, float) else 3 * a, 1.0, 2),
        (lambda a: 2 * a if isinstance(a, float) else 3 * a, 0.0, 2),
        (lambda a: 2 * a if np.isscalar(a) else 3 * a, 1.0, 2),
        (lambda a: np.array([np.log(a), a]).max(), -1.0, np.nan),
    ],
)
def test_or_else_substitutes_take_it_the_way_that_floats_go(wrap, fn, x, slope):
    found = bp.value_and_grad(wrap(fn))(x)
    assert_allclose(found[0], fn(x), rtol=1e-13)
    assert np.isnan(slope) or found[1] == pytest.approx(slope)


@compiled
@pytest.mark.parametrize(
    ("fn", "later"),
    [
        (lambda a: np.log(a * Y - 1.5).sum(), 1.0),
        (dividing, 1.0),
        (lambda a: a * np.log(a * Y - 1.5).count(), 1.0),
    ],
)
def test_and_also_when_that_first_happens_at_a_later_call(wrap, fn, later):
    f = bp.evaluate(wrap(fn))
    assert_allclose(f(2.0), fn(2.0), rtol=1e-14)
    with pytest.raises(TypeError, match="on floats"):
        f(later)


def test_a_look_up_by_number_is_never_compiled():
    with pytest.raises(bp.TraceError, match="a set or a dict"):
        bp.grad(bp.jit(lambda a: a * (3 if a in {0, 1} else a)))(2.5)


@compiled
@pytest.mark.parametrize(
    "fn",
    [
        lambda p: p[1] * ((p[0] > 0) + (p[1] > 0)),
        lambda p: p[1] ** 2 + (100 if ~(p[0] > 0) else 0),
    ],
)
@pytest.mark.filterwarnings("ignore:Bitwise inversion")
def test_pythons_bool_in_place_of_numpys_is_refused(wrap, fn):
    with pytest.raises(TypeError, match="Python's bool"):
        bp.grad(wrap(fn))(np.array([0.5, 1.5]))


@compiled
@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize(
    "fn",
    [
        lambda w, m: np.dot(w * m, w).sum(),
        lambda w, m: np.trace(w[0] * m * m),
        lambda w, m: np.sum(np.square(w * m)),
    ],
)
def test_a_matrix_keeps_its_own_product(wrap, fn):
    m, w = np.matrix([[2.0, 1], [1, 3]]), np.array([0.5, 1.5])
    assert_allclose(bp.value_and_grad(wrap(lambda w: fn(w, m)))(w)[0], fn(w, m), rtol=1e-14)


def test_a_cache_of_the_last_point_is_refused():
    kept = {"at": None}

    def loss(p):
        if tuple(p) != kept["at"]:
            kept.update(at=tuple(p), residuals=p[0] * LONG[:3] - p[1])
        return np.sum(kept["residuals"] ** 2)

    loss(p := np.array([0.5, 1.5]))
    with pytest.raises(TypeError, match="kept from an earlier call"):
        bp.grad(loss)(p)


@compiled
def test_a_constant_branch_gives_floats(wrap):
    relu, hinge = wrap(lambda x: x if x > 0 else 0.0), wrap(lambda w: [max(0, 1 - w[0]), 2])
    assert [(type(y), y) for y in bp.value_and_grad(relu)(-1.0)] == [(float, 0)] * 2
    assert bp.jacobian(hinge)([3.0]).dtype == float


@compiled
@pytest.mark.parametrize(
    "fn",
    [
        lambda p: (p * Y[::-1]).sum(),
        lambda p: p.std(),
        lambda p: ((p[1:] - p[:-1]) ** 2).sum(),
        lambda p: p.iloc[0],
    ],
)
def test_x_may_be_pandas_only_if_its_labels_do_not_matter(wrap, fn):
    assert_allclose(bp.grad(wrap(lambda p: (p * p).sum()))(Y), 2 * Y)
    for x in (Y, 0 * Y):
        with pytest.raises(TypeError, match="x is a pandas object"):
            bp.grad(wrap(fn))(x)


@compiled
def test_a_frame_of_nullable_dtypes(wrap):
    df = pd.DataFrame({"x": [1.5, 2, 3], "y": [1.5, 2, 5]}).convert_dtypes()
    slope = bp.grad(wrap(lambda p: ((df.y - p[0] * df.x - p[1]) ** 2).sum()))
    assert slope([1.0, 2]).tolist() == [14, 8]
    df.loc[2, "y"] = 4
    assert slope([1.0, 2]).tolist() == [20, 10]


def test_pandas_own_refusal_names_its_method():
    with pytest.raises(TypeError, match="std of pandas does not take Values"):
        bp.grad(lambda a: (Y.to_frame() @ a).std())(np.ones(1))


@compiled
def test_the_ways_round_work(wrap):
    lagged = wrap(lambda a: ((Y - a * Y.shift(1).dropna()).iloc[1:] ** 2).sum())
    skipping = wrap(lambda a: np.nansum(bp.array((Y - a * Y.shift(1)) ** 2)))
    assert bp.value_and_grad(lagged)(0.5) == bp.value_and_grad(skipping)(0.5) == (12.25, -23)


def either(a):
    try:
        return math.exp(a)
    except TypeError:
        return a.exp()


@compiled
@pytest.mark.parametrize(
    "fn",
    [
        either,
        lambda a: math.exp(a) if isinstance(a, float) else a.exp(),
        lambda a: (a if isinstance(a, V) else V(a)).exp(),
        lambda a: np.exp(a) + (a * Y - Y * a).sum(),
        lambda a: (
            np.exp(a) * np.sum(a * np.float32([0.1, 0.9])) / np.sum(a * np.float32([0.1, 0.9]))
        ),
    ],
)
def test_code_that_serves_both_is_not_refused(wrap, fn):
    assert_allclose(bp.value_and_grad(wrap(fn))(1.0), [math.e] * 2, rtol=1e-14)


def test_the_run_on_floats_leaves_no_mark(capsys):
    calls, rng, rows, frame = (
        [],
        np.random.default_rng(0),
        iter([1.0, 2.0]),
        pd.DataFrame({"k": []}),
    )

    def fn(a):
        print("called")
        calls.append(1)
        frame.loc[len(frame)] = 1
        return a * len(calls) * rng.random() * isinstance(a, (V, float))

    assert [bp.grad(fn)(1.0) for _ in range(2)] == [*np.random.default_rng(0).random(2) * [1, 2]]
    assert (len(calls), len(frame), capsys.readouterr().out) == (2, 2, "called\n" * 2)
    assert [bp.grad(lambda a: either(a * next(rows)))(0.0) for _ in range(2)] == [1, 2]


@compiled
@pytest.mark.parametrize(
    "penalty",
    [
        lambda f, x: np.square(bp.grad(f)(x(0.5)) - 1),
        lambda f, x: np.mean([np.exp(bp.grad(f)(x(t))) for t in (0.1, 0.5)]),
        lambda f, x: np.linalg.norm(bp.jacobian(f)([x(0.5)])),
        lambda f, x: bp.hessian(f)(x(0.5)) ** 2,
        lambda f, x: np.prod(bp.value_and_grad(f)(x(0.5))),
        lambda f, x: np.prod(bp.jvp(f, (x(0.5),), (2.0,))),
        lambda f, x: bp.grad(lambda t: f(t) ** 2)(x(0.5)),
    ],
)
def test_a_derivative_in_a_loss_reaches_the_weights(wrap, penalty):
    model, results = bp.MLP(1, [3, 1], activation="tanh", seed=0), []
    for f, x in ((wrap(model), float), (model, V)):
        model.zero_grad()
        loss = penalty(f, x) + model(0.0) ** 2
        theta = model.get_vector()
        model.set_vector(theta + 1)  # as everywhere, backward uses the forward pass's numbers
        loss.backward()
        model.set_vector(theta)
        results.append([loss.data, *(p.grad for p in model.parameters())])
    assert_allclose(*results, rtol=1e-12, atol=1e-15)


def test_so_does_one_that_scipy_integrates():
    w = V(3.0)
    fixed_quad(bp.vmap(bp.grad(lambda x: w * x * x)), 0, 1)[0].backward()
    assert_allclose(w.grad, 1, rtol=1e-14)


@compiled
def test_its_other_result_does_too(wrap):
    w = V(3.0)
    slope, aux = bp.grad(wrap(lambda x: (w * x * x, {"y": w * x})), has_aux=True)(2.0)
    (slope + aux["y"]).backward()
    assert (slope.data, w.grad) == (12, 6)


@compiled
def test_floats_come_back_when_nothing_is_lost_or_they_are_asked_for(wrap):
    w = V(3.0)
    f = wrap(lambda p: ((p - w) ** 2).sum())
    with pytest.raises(TypeError, match=r"bp\.evaluate"):
        math.exp(bp.grad(f)(np.ones(1))[0])
    assert bp.evaluate(bp.grad(f))(np.ones(2)).dtype == float
    assert_allclose(minimize(bp.value_and_grad(f), [0.0, 1.0], jac=True).x, 3)
    assert type(bp.grad(wrap(lambda x: V(2.0) * x * bp.array([1.0])[0]))(1.0)) is float


def test_a_compiled_derivative_that_cannot_be_made_again_says_so():
    w, scale = V(3.0), [1.0]
    slope = bp.grad(bp.jit(lambda x: scale[0] * w * x))(1.0)
    scale[0] = 2.0
    with pytest.raises(RuntimeError, match="Pass x as a Value"):
        slope.backward()


@pytest.mark.parametrize("jit", [False, True])
def test_a_rows_cells_stand_for_floats(jit):
    class Signed(bp.Module):
        def __init__(self):
            self.w = V(2.0)

        def __call__(self, x):
            return self.w * x[0] if x[0] - x[1] else -self.w

    def loss(y, t):
        return y[0] if t[0] else 3 * y[0]

    model, X = Signed(), np.tile([[1.0, 0], [1, 1]], (20, 1))
    assert bp.predict(model, X, jit=jit).tolist() == [model(row).data for row in X]
    value, slope = bp.objective(model, X, X[:, 1], loss=loss, jit=jit)([2.0])
    assert (value, slope.item()) == (2, 1)


W, DAYS = V(0.5), np.c_[np.linspace(1, 2, 70), np.arange(70) % 7]
SIZES = dict.fromkeys(range(7), 2.0)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(
    ("term", "words"),
    [
        (lambda u: u in {5, 6}, "A set or a dict"),
        (lambda u: {6: 2.0}.get(abs(u), 1.0), "A set or a dict"),
        (lambda u: SIZES[u], "A set or a dict"),
        (lambda u: helper(u + 1), "isinstance"),
        (swallowing, "`except` hides"),
    ],
)
def test_a_model_or_a_loss_that_would_leave_the_floats_way_is_refused(term, words, jit):
    with pytest.raises(TypeError, match=words):
        bp.predict(lambda x: W * term(x[1]), DAYS, jit=jit)
    model = bp.MLP(2, [1], seed=0)
    options = {"loss": lambda y, t: y[0] * term(t[0]), "jit": jit}
    with pytest.raises(TypeError, match=words):
        bp.objective(model, DAYS, DAYS[:, 1], **options)
    with pytest.raises(TypeError, match=words):
        bp.train(model, DAYS, DAYS[:, 1], bp.SGD(model.parameters(), 0.1), **options)


def test_a_model_may_keep_values_in_a_set():
    found = bp.predict(lambda x: W * len({x[0], x[0]}) * x[1], DAYS)
    assert_allclose(found, DAYS[:, 1] / 2)


@pytest.mark.parametrize("jit", [False, True])
def test_cells_that_a_model_keeps_are_no_parameters(jit):
    class Caching(bp.Module):
        def __init__(self):
            self.w = V(0.5)

        def __call__(self, x):
            self.x, self.doubled = x, 2 * x[0]
            return self.w * x[0]

    model = Caching()
    bp.train(model, DAYS, DAYS[:, 0], bp.SGD(model.parameters(), 0.1), jit=jit)
    for each in (model, copy.deepcopy(model)):
        assert list(each.state_dict()) == ["w"] and len(each.parameters()) == 1


@compiled
def test_a_power_that_would_be_complex_is_nan(wrap):
    slopes = [bp.grad(wrap(lambda x: x**1.5))(x) for x in (-1.0, 0.0, 1.0)]
    assert_allclose(slopes, [np.nan, 0, 1.5])
