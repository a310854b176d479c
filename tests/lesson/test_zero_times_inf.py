"""0 × inf in the chain rule is right or NaN, and every back end says the same."""

import math
import random
import warnings
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from rounds import rounds
from scipy.special import rgamma

import micrograd_bp as bp
from micrograd_bp import Value
from micrograd_bp.compiler.native.loop_machine import Loops
from micrograd_bp.compiler.runners import InLoops
from micrograd_bp.losses import cross_entropy
from micrograd_bp.training.descent import Descent
from micrograd_bp.viz import animate_backward

ROWS = 600  # enough for a long array


def backward(f, x):
    leaf = Value(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        f(leaf).backward()
    return leaf.grad


def over_rows(f, x, rows, compiled=True):
    model = bp.Neuron(1)

    def loss(outputs, targets):
        return f(model.b + targets[0])

    fn = bp.objective(model, np.zeros((rows, 1)), np.zeros((rows, 1)), loss=loss, jit=compiled)
    return fn(np.array([0.0, x]))[1][1]


def scanned(f):
    return lambda x: bp.scan(lambda total, k: (total + f(x * k), None), 0.0, np.ones(4))[0] / 4


def mapped(f):
    return lambda x: bp.vmap(lambda k: f(x * k))(np.ones(4)).sum() / 4


def forward(f):
    return lambda x: bp.jvp(f, (x,), (1.0,))[1]


EAGER = {
    "backward": backward,
    "grad": lambda f, x: bp.grad(f)(x),
    "jvp": lambda f, x: forward(f)(x),
    "grad as a graph": lambda f, x: bp.grad(f)(Value(x)).data,
    "jvp as a graph": lambda f, x: forward(f)(Value(x)).data,
    "eager rows": lambda f, x: over_rows(f, x, 2, False),
}
COMPILED = {
    "scalar tape": lambda f, x: bp.grad(bp.jit(f))(x),
    "vector tape": lambda f, x: bp.grad(bp.jit(lambda p: sum(map(f, p))))(np.full(8, x))[3],
    "one row": lambda f, x: over_rows(f, x, 1),
    "wide rows": lambda f, x: over_rows(f, x, 8),
    "jitted call": lambda f, x: backward(bp.jit(f), x),
    "traced grad": lambda f, x: bp.evaluate(bp.jit(bp.grad(f)))(x),
    "traced jvp": lambda f, x: bp.evaluate(bp.jit(forward(f)))(x),
    "vmap": lambda f, x: bp.grad(bp.jit(mapped(f)))(x),
    "jvp of vmap": lambda f, x: bp.evaluate(bp.jit(forward(mapped(f))))(x),
    "scan": lambda f, x: bp.grad(bp.jit(scanned(f)))(x),
    "jvp of scan": lambda f, x: bp.evaluate(bp.jit(forward(scanned(f))))(x),
    "long array": lambda f, x: bp.grad(bp.jit(lambda p: f(p).sum()))(np.full(ROWS, x))[7],
}


def slopes(f, x=0.0):
    return {name: float(way(f, x)) for name, way in (EAGER | COMPILED).items()}


def function(text, names=np):
    return eval(f"lambda x: {text}", {**vars(names), "bp": bp, "rgamma": rgamma})


@pytest.mark.parametrize(
    "text",
    [
        "sqrt(x) ** 2",
        "cos(sqrt(x))",
        "exp(log(x))",
        "1 / (1 / x)",
        "cbrt(x) ** 3",
        "cbrt(x ** 3)",
        "(x ** 3) ** (1 / 3)",
        "sqrt(x ** 1.5)",
        "cbrt(1 - cos(x ** 1.5))",
        "((x ** 2.5) ** 2) ** 0.2",
        "(((x ** 1.5) ** 2) ** 2) ** (1 / 6)",
        "cbrt(x * x * x)",
        "cbrt(x * (1 - cos(x)))",
        "sqrt(sqrt(x * x * x))",
        "cbrt(sqrt(x * x * x) ** 2)",
        "exp(log(x * x * x) / 3)",
        "logaddexp(log(2 * x), log1p(-x))",
        "sqrt(x) * sqrt(x)",
        "arccos(1 - x) ** 2",
        "where(x > -1, sqrt(x), x) ** 2",
        "cos(arctan2(0.0, x))",
    ],
)
def test_a_limit_that_the_chain_rule_cannot_know_is_nan(text):
    assert {name: x for name, x in slopes(function(text)).items() if not math.isnan(x)} == {}


@pytest.mark.parametrize(
    ("text", "x", "slope"),
    [
        ("where(x > 0, sqrt(x), x)", 0.0, 1.0),
        ("where(x > 0, sqrt(x), x)", -1.0, 1.0),
        ("where(x > 0, x * log(x), 2 * x)", 0.0, 2.0),
        ("where(x > 0, cos(sqrt(x)) ** 2, x)", 0.0, 1.0),
        ("sqrt(maximum(x - 1, 0.0)) + x", 0.0, 1.0),
        ("maximum(sqrt(x), 1 + x)", 0.0, 1.0),
        ("minimum(1 / x, 1 + x)", 0.0, 1.0),
        ("clip(log(x), -5, 5) + x", 0.0, 1.0),
        ("sqrt(floor(x + 0.5)) + floor(sqrt(x) + 0.5) + x", 0.0, 1.0),
        ("(x > 1) * sqrt(x) + x", 0.0, 1.0),
        ("0 * sqrt(x) + (0 * x) ** 0.3 + x", 0.0, 1.0),
        ("(0 / x) ** 0.7 + 0.0 ** x + x", 2.0, 1.0),
        ("sqrt(abs(x)) + hypot(x, x) + x", 0.0, 1.0),
        ("sqrt(x * x) + (x ** 2) ** 0.25 + x", 0.0, 1.0),
        ("cos(sqrt(x * (2 * x))) + x", 0.0, 1.0),
        ("sqrt(x ** 3) + x", 0.0, 1.0),
        ("logaddexp(x, (x - inf) / (1 + x * x) * (2 + x))", 0.0, 1.0),
        ("1 / (1 + exp(-x)) + x", -1000.0, 1.0),
        ("rgamma(x) + x", 800.0, 1.0),
        ("sqrt(exp(x)) + x", -2000.0, 1.0),
        ("sqrt(x)", 0.0, math.inf),
        ("cbrt(-x)", 0.0, -math.inf),
    ],
)
def test_a_choice_a_zero_factor_or_a_square_stops_an_inf(text, x, slope):
    found = slopes(function(text), x)
    assert {name: x for name, x in found.items() if x != slope} == {}


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: (x.sqrt() - 1).relu() + x, 1.0),
        (lambda x: x.relu().sqrt() + x, 1.0),
        (lambda x: x.detach().sqrt() + x.sqrt().detach() + x, 1.0),
        (lambda x: bp.take([x.sqrt(), x], x + 1), 1.0),
        (lambda x: np.nansum(bp.array([np.sqrt(x) + math.nan, x])), 1.0),
        (lambda x: np.linalg.norm(bp.array([x, 2 * x])) + np.std(bp.array([x, 3 * x])) + x, 1.0),
        (lambda x: cross_entropy([x, -x, (x - math.inf) * (1 + x)], [1.0, 0.0, 0.0]), -1.0),
        (lambda x: cross_entropy([x, -x, x - math.inf], [0]), -1.0),
    ],
)
def test_choices_among_single_values(f, slope):
    ways = {name: way for name, way in (EAGER | COMPILED).items() if name != "long array"}
    assert {name: way(f, 0.0) for name, way in ways.items()} == dict.fromkeys(ways, slope)


METRIC = np.array([[2.0, 0.5], [0.5, 1.0]])
SQUARES = {
    "power": lambda d, w: (d**2).sum(-1),
    "product": lambda d, w: (d * d).sum(-1),
    "einsum": lambda d, w: np.einsum("ijk,ijk->ij", d, d),
    "weights": lambda d, w: (w * d**2).sum(-1),
    "weights first": lambda d, w: (w * d * d).sum(-1),
    "mahalanobis": lambda d, w: ((d @ (w[0] * METRIC)) * d).sum(-1),
}
USES = {
    "sum": lambda D, eye: D.sum(),
    "stress": lambda D, eye: ((D - (1 - eye)) ** 2).sum(),
    "gaussian": lambda D, eye: np.exp(-(D**2)).sum(),
    "matern": lambda D, eye: ((1 + D) * np.exp(-D)).sum(),
    "masked": lambda D, eye: (D * (1 - eye)).sum(),
    "rms": lambda D, eye: np.sqrt(((D - (1 - eye)) ** 2).mean()),
}
DISTANCES = {name: lambda d, w, f=f: np.sqrt(f(d, w)) for name, f in SQUARES.items()}
DISTANCES["half power"] = lambda d, w: (d**2).sum(-1) ** 0.5
DISTANCES["norm"] = lambda d, w: np.linalg.norm(d, axis=-1)


def of_points(distance, use, count):
    def f(p):
        points = p[1:]
        return USES[use](DISTANCES[distance](points[:, None] - points, p[0]), np.eye(count))

    return f, np.random.default_rng(0).uniform(0.5, 2, (count + 1, 2))


def differences(f, p):
    steps = 1e-6 * np.eye(p.size).reshape(-1, *p.shape)
    return np.array([(f(p + h) - f(p - h)) / 2e-6 for h in steps])


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("distance", DISTANCES)
def test_distances_with_a_zero_diagonal(distance, use):
    f, p = of_points(distance, use, 3)
    right, way = differences(f, p).reshape(p.shape), np.arange(8.0).reshape(p.shape)

    def along(q):
        return bp.jvp(f, (q,), (way,))[1]

    for gradient in (bp.grad(f), bp.grad(bp.jit(f)), bp.evaluate(bp.jit(bp.grad(f)))):
        assert_allclose(gradient(p), right, atol=1e-7)
    for slope in (along, bp.evaluate(bp.jit(along))):
        assert_allclose(slope(p), (right * way).sum(), atol=1e-6)


@pytest.mark.parametrize("use", ["stress", "gaussian", "matern", "masked"])
@pytest.mark.parametrize("distance", ["power", "product", "mahalanobis"])
def test_their_second_derivatives(distance, use):
    f, p = of_points(distance, use, 3)
    right = differences(bp.grad(f), p).reshape(8, 8)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a higher derivative passes through")
        for hessian in (bp.hessian(f), bp.hessian(bp.jit(f))):
            assert_allclose(hessian(p).reshape(8, 8), right, atol=1e-6)


@pytest.mark.parametrize("use", ["sum", "stress", "matern"])
@pytest.mark.parametrize("distance", ["power", "weights first", "mahalanobis"])
def test_coincident_points_in_long_arrays(distance, use):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(ROWS, 1, 2))
    points[[5, 400]] = 0.5
    same = 1.0 * (points == 0.5).all(-1)

    def f(p):
        return USES[use](DISTANCES[distance](points - p[1], p[0]), same)

    p, fast = np.array([[1.0, 2.0], [0.5, 0.5]]), bp.jit(f)
    assert_allclose(bp.grad(fast)(p).ravel(), differences(f, p), atol=1e-4)
    assert isinstance(fast.tape, Loops)


def test_a_diagonal_that_only_the_loops_meet():
    def f(p):
        def row(a):
            return bp.vmap(lambda b: (np.sqrt((a - b) * (2 * (a - b))) - abs(a - b)) ** 2)(p).sum()

        return bp.vmap(row)(p).sum()

    p = np.linspace(0, 1, ROWS)
    right = (2**0.5 - 1) ** 2 * 4 * (p[:, None] - p).sum(1)
    assert_allclose(bp.grad(bp.jit(f))(p), right, atol=1e-9)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_output_that_is_not_used(compiled):
    def f(x):
        return bp.array([x.sqrt(), 3 * x, x.sqrt() ** 2])

    f = bp.jit(f) if compiled else f

    def wide(p):
        return f(p[0]) + p[1:].sum()  # this one goes backward

    assert_allclose(bp.jacobian(f)(0.0), [math.inf, 3, math.nan])
    assert_allclose(
        bp.jacobian(bp.jit(wide) if compiled else wide)(np.zeros(4))[:, 0], [math.inf, 3, math.nan]
    )
    assert backward(lambda x: f(x)[1], 0.0) == 3
    assert backward(lambda x: bp.where(x > 0, f(x)[0], x), 0.0) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, mapped])
@pytest.mark.parametrize(
    ("outer", "inner", "slope"),
    [
        ("x ** 2", "sqrt(x)", math.nan),
        ("cbrt(x)", "x * x * x", math.nan),
        ("sqrt(x)", "x * (2 * x)", 0.0),
        ("where(x > 1, x, 0.0)", "sqrt(x)", 0.0),
    ],
)
def test_marks_cross_a_compiled_call(outer, inner, slope, wrap):
    f, g = wrap(function(outer)), wrap(function(inner))
    for a, b in ((bp.jit(f), g), (f, bp.jit(g)), (bp.jit(f), bp.jit(g))):
        assert_allclose(backward(lambda x, a=a, b=b: a(b(x)), 0.0), slope)


@pytest.mark.parametrize(
    ("text", "slope"), [("sqrt(x) ** 2", math.nan), ("where(x > 0, sqrt(x), x)", 1)]
)
def test_a_body_large_enough_for_the_tape(text, slope):
    g, data = function(text), np.linspace(0, 1, ROWS)

    def filler(x):
        return sum(np.sin(k * x) for k in range(1, 400))

    def f(x):
        return bp.vmap(lambda k: g(x + k) + 1e-300 * filler(x + k))(data).sum()

    right = slope + (0.5 / np.sqrt(data[1:])).sum()
    assert_allclose(bp.grad(bp.jit(f))(0.0), right)
    assert_allclose(backward(bp.jit(f), 0.0), right)


def test_a_users_op_may_have_any_pole():
    root = bp.primitive(math.sqrt, lambda x, y: (0.5 / y,))
    ways = {name: way for name, way in (EAGER | COMPILED).items() if name != "long array"}
    for name, way in ways.items():
        assert math.isnan(way(lambda x: root(x) ** 2, 0.0)), name
        assert way(lambda x: bp.where(x > 0, root(x), x), 0.0) == 1, name


@pytest.mark.parametrize("text", ["sqrt(x)", "x ** 1.5", "cos(sqrt(x))", "x * log(x)"])
def test_higher_derivatives_of_an_unselected_branch(text):
    f = function(f"where(x > 0, {text}, x) ** 2 + x ** 3")
    for outer in (bp.grad, forward):
        for inner in (bp.grad, forward):
            second = outer(inner(f))
            assert second(0.0) == bp.evaluate(bp.jit(second))(0.0) == 2
            assert bp.evaluate(bp.jit(outer(inner(mapped(f)))))(0.0) == 2
    assert bp.grad(bp.grad(bp.grad(f)))(0.0) == 6


def test_the_curvature_behind_a_root_is_not_made_up():
    f = function("cos(sqrt(x * x))")
    with pytest.warns(RuntimeWarning, match="higher derivative"):
        assert math.isnan(bp.hessian(f)(0.0))
    assert math.isnan(bp.hessian(bp.jit(f))(0.0))


def test_an_unselected_root_trains_natively(monkeypatch):
    monkeypatch.delattr(Descent, "_one_step")
    model = bp.MLP(2, [4, 1], activation=lambda z: bp.where(z > 0, z.sqrt(), z), seed=0)
    X = np.random.default_rng(0).normal(size=(16, 2))
    history = bp.train(model, X, X[:, :1], optimizer=bp.SGD(model.parameters(), 0.01), epochs=20)
    assert history.loss[-1] < history.loss[0]


@pytest.mark.parametrize(
    "f",
    [
        lambda p: np.log(p[:9]).sum() + p[9:].sum(),
        lambda p: np.sqrt(p[8::-1] + 1).sum() + (1 / p[:9]).sum(),
        lambda p: np.where(p > 2, np.sqrt(p - 2), p).sum(),
        lambda p: ((p[:9] * np.arange(9.0)) ** 0.3).sum(),
        *(
            lambda p, d=d: USES["stress"](
                DISTANCES[d](p.reshape(6, 1, 2) - p.reshape(6, 2), 1 + p[:2]), np.eye(6)
            )
            for d in ("power", "product", "einsum", "weights", "norm")
        ),
    ],
)
def test_ordinary_zeros_stay_on_the_tape(f, monkeypatch):
    monkeypatch.delattr(InLoops, "pull_exactly")
    p = np.r_[np.linspace(0.5, 1, 9), np.zeros(3)]
    with np.errstate(invalid="ignore"):
        right = differences(f, p)
    assert_allclose(bp.grad(bp.jit(f))(p), right, atol=1e-6)


def test_any_tape_can_be_run_again_with_marks():
    def f(p, k):
        rest = bp.take(list(p), k) * bp.logsumexp(p) + bp.maximum(*p) + bp.dot(p, p).tanh()
        return bp.where(p[0] > 0, p[0].sqrt(), p[0]) + (rest if p[1] > 0 else 0)

    p, fast = np.array([0.0, 0.5, 0.25]), bp.grad(bp.jit(f))
    for k in (1, -1, -3, 2):
        assert_allclose(fast(p, Value(k)), bp.grad(f)(p, k))
        assert np.isfinite(fast(p, Value(k))).all()


def test_the_warning_names_where_the_nan_began():
    x = Value(0.0)
    with pytest.warns(
        RuntimeWarning, match=r"nan: it began at the derivative of sqrt\(0.0\), where 0 × inf"
    ):
        ((2 * x).sqrt() ** 2).backward()
    x = Value(0.0)
    with pytest.warns(RuntimeWarning, match=r"nan: it began at the derivative of cbrt\(0.0\)$"):
        np.cbrt(x * x * x).backward()


def test_a_step_taken_alone_gives_nan_when_in_doubt():
    x = Value(0.0)
    root = x.sqrt()
    root.grad = 0.0
    root._backward()
    assert math.isnan(x.grad)


# Each is 0 at 0.
UNARY = ["sqrt({})", "cbrt({})", "({}) ** 0.25", "({}) ** 1.5", "({}) ** 2", "({}) ** 3"]
UNARY += ["(1 - cos({}))", "sin({})", "(-{})", "(2 * {})", "exp(log({}))", "arccos(1 - {})"]
BINARY = ["({} * {})", "({} * {})", "({} + {})", "({} * (1 + {}))", "where(x > 1, {}, {})"]
EXACT = SimpleNamespace(
    **{name: getattr(mp, name) for name in ("sqrt", "cos", "sin", "exp", "log")},
    arccos=mp.acos,
    cbrt=lambda x: -mp.cbrt(-x) if mp.re(x) < 0 else mp.cbrt(x),
    where=lambda test, a, b: a if test else b,
)


def composition(rng, depth):
    if not depth:
        return "x"
    if rng.random() < 0.7:
        return rng.choice(UNARY).format(composition(rng, depth - 1))
    return rng.choice(BINARY).format(*(composition(rng, rng.randrange(depth)) for _ in range(2)))


def one_sided(text):
    """The slopes on each side. Beyond its domain, the function goes on in complex numbers."""
    with mp.workdps(3000):
        steps = (sign * mp.mpf(10) ** -100 for sign in (1, -1))
        return [float(mp.re(function(text, EXACT)(h) / h)) for h in steps]


@pytest.mark.parametrize(
    ("compiled", "count"),
    rounds([(False, 600), (False, 6000), (True, 12), (True, 120)], quick=[(False, 600)]),
)
def test_a_finite_slope_of_a_random_composition_is_right(compiled, count):
    rng, finite, ways = random.Random(count), 0, EAGER | COMPILED if compiled else EAGER
    for _ in range(count):
        # With the added x, a slope of 0 is not right by default.
        text = composition(rng, rng.randint(2, 5)) + " + x"
        found = {name: float(way(function(text), 0.0)) for name, way in ways.items()}
        # Forward mode adds before it multiplies, so it may find the inf where reverse mode has NaN.
        assert len({x if math.isfinite(x) else None for x in found.values()}) == 1, (text, found)
        if math.isfinite(slope := found["backward"]):
            finite, sides = finite + 1, one_sided(text)
            assert min(sides) - 1e-3 <= slope <= max(sides) + 1e-3, (text, sides)
    assert finite > count / 5


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("sqrt(x) ** 2", "0 × inf is NaN: the 0 was computed"),
        ("cbrt(x * x * x)", "inf × 0 is NaN: the 0 was computed"),
        ("bp.where(x > 0, sqrt(x), x)", "0 × inf is 0: a choice or a factor of 0 cuts"),
        ("bp.where(x > 1, sqrt(x - 1), x)", "0 × NaN is 0: a choice or a factor of 0 cuts"),
        ("cbrt((x ** 1.5) ** 2)", "0 × 0 is NaN: v1 exists on one side only"),
        ("sqrt(x.relu())", "inf × 0 is 0: v1 does not change with x"),
        ("sqrt(x ** 2)", "inf × 0 is 0: v1 is level on both sides of x"),
        ("cos(sqrt(x * (2 * x)))", "NaN × 0 is 0: v2 is flat to second order"),
        ("1 / (1 + exp(x + 1000))", "0 × inf is 0: the slope is too large or undefined"),
    ],
)
def test_the_page_says_which_rule_it_used(text, rule):
    steps = animate_backward(function(text)(Value(0.0, label="x")))._steps
    assert any(rule in step.get("why", "") for step in steps)
    assert steps[-1]["grad"].lower() == f"{backward(function(text), 0.0):g}"
