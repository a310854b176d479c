"""Python's own idioms, and that substituting for them does no harm."""

import builtins
import cmath
import copy
import logging
import math
import threading
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from math import lgamma
from math import sqrt as root
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from differences import check, close, differences
from numpy import zeros
from scipy import fft, interpolate, special, stats

import micrograd_bp as bp

X = np.array([0.4, 0.7])
DATA = np.array([0.3, -1.2, 0.8, 0.5])
WAYS = pytest.mark.parametrize("wrap", [lambda f: f, bp.jit], ids=["eager", "jit"])

NOT_OF_FLOATS = {"comb", "factorial", "gcd", "isqrt", "lcm", "perm"}
OF_TWO = "atan2 copysign fmax fmin fmod hypot isclose log nextafter pow remainder"
ARGUMENTS = {
    **dict.fromkeys(
        OF_TWO.split(),
        tuple,
    ),
    **dict.fromkeys(["fsum", "prod"], lambda x: [(y for y in x)]),
    **dict.fromkeys(["dist", "sumprod"], lambda x: [x, (x[1], 2.0)]),
    "acosh": lambda x: [1 + x[0]],
    "ldexp": lambda x: [x[0], 3],
    "fma": lambda x: [*x, x[0]],
}


@pytest.mark.parametrize(
    "name", sorted({k for k in dir(math) if type(getattr(math, k)) is type(abs)} - NOT_OF_FLOATS)
)
def test_all_of_math(name):
    arguments = ARGUMENTS.get(name, lambda x: [x[0]])
    space = {"math": math, "np": np, "arguments": arguments, "__name__": "program"}
    exec(f"def f(x): return float(x[1]) * np.sum(math.{name}(*arguments(x)))", space)
    check(space["f"], X, 1e-6, traces=None if name in ("nextafter", "ulp") else 1)


def buffers(x):
    out, matrix, late = np.zeros(3), np.eye(2), np.empty(2)
    for k in range(3):
        out[k] = x[0] ** k
    out += x[1]
    matrix[0, 1] += x[1]
    late[:] = x
    full = np.full(2, 0.5)
    full[1] *= x[0]
    return np.sin(out).sum() + np.linalg.det(matrix + matrix.T) + late @ full + np.full(2, x[0])[1]


def derived_buffers(x):
    a, b, c = DATA.var() * np.ones(4), DATA.copy(), np.zeros_like(DATA)
    d, e = DATA**2, np.concatenate([DATA, [0.0]])
    for k in range(1, 4):
        for y in (a, b, c, d, e):
            y[k] = x[0] * y[k - 1] + x[1] ** 2
    return sum(y.sum() for y in (a, b, c, d, e))


def views(x):
    grid = zeros((2, 3))
    row, same = grid[1], np.asarray(grid).reshape(-1)
    row[1:] = x
    same[0] = x[0] * x[1]
    np.fill_diagonal(grid[:, 1:], x[1] ** 3)
    np.add.at(counts := np.ones(2), [0, 0], x)
    np.multiply(x, x, out=(squares := np.zeros(2)))
    return np.exp(grid).sum() + counts @ squares


def data_stays_numbers(x):
    signal, out = np.zeros(8), np.zeros(2)
    signal[:4] = DATA
    out[0] = x[0] ** 2 * abs(np.fft.rfft(signal)[1]) * x[1]
    return out.sum()


def conversions(x):
    a, b = np.array([x[0], 1.0]), np.asarray(x, dtype=float)
    c, d = np.array([[x[0], 1], [2, x[1]]], np.float64), np.fromiter((y * y for y in x), float)
    return np.exp(a) @ b + np.linalg.inv(c).sum() + d.sum() + np.float64(x[0]) * int(3 * x[1])


def lists(x):
    largest = np.max(terms := [x[0], 1.0, x[1]])
    return np.log(np.sum(np.exp(terms - largest))) + np.linalg.det([[x[0], 1], [2, x[1]]])


def types(x):
    first, *others = map(float, x)
    scale = 2.0 if isinstance(first, float) and type(DATA.item(0)) == float else 3.0  # noqa: E721
    return scale * first**2 * others[0] * np.ones(2, dtype=float).astype(int).sum()


@dataclass
class Model:
    shape: float
    link = staticmethod(math.tanh)

    def __call__(self, x, functions=(math.sin, math.cos)):
        return self.link(lgamma(self.shape + x[0])) * root(x[1]) + functions[1](x[0])


def late_imports(x):
    import math as m

    from scipy.stats import norm

    return m.exp(x[0]) * norm.cdf(x[1])


HELPERS = ModuleType("helpers")
exec("import math\ndef decay(a): return math.exp(-a * a)", vars(HELPERS))
exec(
    "def sees_the_real_names(): return (type(1.0), math.exp.__self__) == (float, math)",
    vars(HELPERS),
)
SPREAD = np.vectorize(lambda t, a: math.exp(a * t) if t > 0 else 1.0, otypes=[float])


def swallowed(x):
    try:
        return math.exp(x[0]) * x[1]
    except Exception:
        return 1e10


def outside_the_domain(x):
    try:
        return math.log(-x[0])
    except ValueError:
        return math.log(x[0]) * x[1]


def with_pandas(x):
    frame = pd.DataFrame({"y": DATA})
    return stats.norm.logpdf(frame["y"] - x[0], 0, x[1]).sum()


def as_a_numpy_float(x):
    text = "%d %.2f" % (x[0], x[1])  # noqa: UP031
    return (x @ x).item() * x[0].T * x[1].real * bool(text)


def copies(x):
    return copy.deepcopy({"x": [x[0]]})["x"][0] * copy.copy(x[1]) * copy.deepcopy(x)[0]


def beside_data(x):
    np.place(out := DATA.copy(), DATA < 0, x)
    out = out * (np.eye(1) * np.ones((1, 1)).view(np.matrix)).item() * np.asarray(1.0, like=x)
    return np.interp(DATA, [-2, 2], x) @ out


PROGRAMS = [
    as_a_numpy_float,
    copies,
    beside_data,
    buffers,
    derived_buffers,
    views,
    data_stays_numbers,
    conversions,
    lists,
    types,
]
PROGRAMS += [Model(2.0), late_imports, swallowed, with_pandas]
PROGRAMS += [lambda x: HELPERS.decay(x[0]) * x[1], lambda x: SPREAD(DATA[::-1] - 0.6, x[0]).sum()]


@pytest.mark.parametrize("f", PROGRAMS)
def test_a_program_runs_as_written(f):
    check(f, X)


@WAYS
def test_math_raises_as_it_does_on_floats(wrap):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit.* runs this call eagerly")
        close(bp.grad(wrap(outside_the_domain))(X), differences(outside_the_domain, X), 1e-8)
    slope = bp.grad(wrap(lambda a: math.sqrt(a)))
    assert slope(4.0) == 0.25
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        slope(-4.0)


def test_all_of_grads_kin():
    def f(x):
        return [math.exp(x[0] * x[1]), float(x[1])]

    expected = differences(f, X)
    close(bp.jacobian(f)(X), expected, 1e-8)
    close(bp.jit(bp.jacobian(f))(X), expected, 1e-8)
    close(bp.jvp(f, (X,), (X,))[1], expected @ X, 1e-8)
    close(bp.jit(lambda x: x - bp.grad(lambda y: f(y)[0])(x))(X), X - expected[0], 1e-8)
    close(bp.evaluate(f)(X), f(X), 1e-15)
    assert bp.gradcheck(f, X).ok
    inner = bp.grad(lambda a: bp.grad(lambda b: math.sin(a * b))(1.0))(0.5)
    assert inner == pytest.approx(math.cos(0.5) - 0.5 * math.sin(0.5))


def test_a_function_that_holds_values():
    weight = bp.Value(2.0)
    slope = bp.grad(lambda a: math.exp(weight * a))(0.5)
    slope.backward()
    assert (slope.data, weight.grad) == pytest.approx((2 * math.e, 2 * math.e))
    log = []
    with pytest.raises(TypeError, match="holds Values"):
        bp.grad(lambda a: log.append(1) or math.exp(weight * a))(0.5)


def test_nests_keep_their_classes():
    def f(model):
        return math.exp(model.shape), Model(np.zeros(1))

    slope, aux = bp.grad(f, has_aux=True)(Model(0.0))
    assert slope == Model(1.0)
    assert (type(aux), type(aux.shape)) == (Model, np.ndarray)


class Garch:
    def __init__(self):
        self.variances, self.calls, self.history = np.ones(4), 0, []

    def __call__(self, x, buffer=None):
        self.calls += 1
        self.history.append(x[0])
        variances = self.variances if buffer is None else buffer
        for k in range(1, 4):
            variances[k] = x[0] + x[1] * variances[k - 1]
        print("at %.2f" % variances[3])  # noqa: UP031
        logging.getLogger("garch").warning("once")
        return np.log(variances).sum()


def test_side_effects_happen_once_and_on_floats(capsys, caplog):
    model, expected = Garch(), differences(Garch(), X)
    capsys.readouterr(), caplog.clear()
    for calls in (1, 2):
        close(bp.grad(model)(X), expected, 1e-8)
        assert (model.calls, model.history) == (calls, [0.4] * calls)
    assert type(model.history[0]) is np.float64
    assert (type(model.variances), model.variances[1]) == (np.ndarray, pytest.approx(1.1))
    assert capsys.readouterr().out == "at 1.22\n" * 2
    assert len(caplog.records) == 2


def test_buffers_that_are_captured_or_passed():
    check(Garch(), X, traces=None)
    expected, buffer = differences(Garch(), X), np.ones(4)
    close(bp.grad(Garch())(X, buffer), expected, 1e-8)
    assert buffer[1] == pytest.approx(1.1)
    with pytest.raises(bp.TraceError, match="changing an argument"):
        bp.grad(bp.jit(Garch()))(X, buffer)


@pytest.mark.parametrize("make", [np.zeros_like, np.copy, lambda y: y.copy(), lambda y: y**2])
def test_a_buffer_that_is_made_from_passed_data(make):
    def f(a, y):
        out = make(y)
        out[0] = a * a * y[1]
        return out.sum()

    slope = bp.grad(bp.jit(f))
    assert [slope(0.5, y) for y in (DATA, 2 * DATA)] == pytest.approx([-1.2, -2.4])


def test_state_in_a_buffer_is_not_frozen():
    state = np.ones(1)

    def f(a):
        state[0] = a * state[0]
        return state[0]

    slope = bp.grad(bp.jit(f))
    with pytest.warns(RuntimeWarning, match="eagerly.*state"):
        assert [slope(2.0) for _ in range(3)] == [1, 2, 4]


def test_a_file_is_written_once(tmp_path):
    def f(a):
        y = math.exp(a)
        with open(tmp_path / "log", "a") as log:
            log.write(f"{y}\n")
        return y

    assert bp.grad(f)(0.0) == 1
    assert (tmp_path / "log").read_text() == "1.0\n"


def test_the_draws_are_those_on_floats():
    def noisy(rng):
        return lambda a: rng.normal() * math.exp(a)

    slope, plain = bp.grad(noisy(np.random.default_rng(1))), noisy(np.random.default_rng(1))
    assert [slope(0.0), slope(0.0)] == [plain(0.0), plain(0.0)]


def test_a_cache_that_the_refused_run_half_filled_is_not_used():
    cache = {"at": None, "result": 7.0}

    def f(a):
        if cache["at"] != a:
            cache["at"] = a
            cache["result"] = math.exp(a)
        return cache["result"]

    assert bp.value_and_grad(f)(0.0) == (1, 1)
    with pytest.raises(TypeError, match="kept from an earlier call"):
        bp.grad(f)(0.0)


@WAYS
@pytest.mark.parametrize("is_filled", [False, True])
def test_a_cache_gives_the_whole_slope_or_a_refusal(wrap, is_filled):
    class Cached:
        at = None

        def __call__(self, p):
            if self.at is None or not np.array_equal(self.at, p):
                self.at, self.kept = np.array(p), math.exp(p[0])
            return self.kept * p[0]

    f, x = Cached(), np.ones(1)
    if is_filled:
        f(x)
    with suppress(TypeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert bp.grad(wrap(f))(x) == pytest.approx(2 * math.e)


def test_a_change_in_place_happens_once_or_is_refused():
    def halving(state):
        return lambda a: np.multiply(state, 0.5, out=state)[0] * math.exp(a)

    assert bp.value_and_grad(halving(small := np.ones(2)))(0.0) == (0.5, 0.5)
    assert small.tolist() == [0.5, 0.5]
    large = np.ones(100_000)
    with pytest.raises(TypeError, match="cannot be undone"):
        bp.grad(lambda a: halving(large)(a))(0.0)


def test_a_refusal_on_a_later_branch():
    calls = []

    def f(a):
        calls.append(1)
        return a * a if a < 0 else math.exp(a)

    assert [bp.grad(f)(a) for a in (-1.0, 0.0, -2.0)] == [-2, 1, -4]


@WAYS
def test_a_program_that_works_today_sees_the_real_names(wrap):
    seen = []

    def f(a):
        seen.append((math.exp.__self__ is math, float is builtins.float, type(a)))
        return a * np.zeros(1).sum() + a * math.exp(0)

    assert bp.grad(wrap(f))(1.0) == 1
    assert seen[-1] == (True, True, bp.Value)


@WAYS
def test_its_own_error_is_raised_after_one_run(wrap):
    calls = []

    def f(a):
        calls.append(1)
        raise ValueError("mine")

    with pytest.raises(ValueError, match="mine"):
        bp.grad(wrap(f))(1.0)
    assert calls == [1]


@WAYS
@pytest.mark.parametrize("ending", [None, ZeroDivisionError, KeyboardInterrupt])
def test_other_threads_and_later_code_see_the_real_modules(wrap, ending):
    before, looks, done = dict(vars(HELPERS)), set(), threading.Event()

    def look():
        while not done.wait(1e-4):
            looks.add(HELPERS.sees_the_real_names())

    def f(a):
        y = sum(HELPERS.decay(float(a)) * math.exp(a) for _ in range(500))
        if ending:
            raise ending
        return y

    (thread := threading.Thread(target=look)).start()
    try:
        with pytest.raises(ending) if ending else nullcontext():
            assert [bp.grad(wrap(f))(0.0) for _ in range(3)] == [500] * 3
    finally:
        done.set()
        thread.join()
    assert (looks | {HELPERS.sees_the_real_names()}, vars(HELPERS)) == ({True}, before)


def test_outside_a_derivative_nothing_is_replaced():
    for f in (lambda a: math.exp(a), bp.jit(lambda a: math.exp(a))):
        with pytest.raises(TypeError, match="cut its gradient"):
            f(bp.Value(1.0))


REFUSED = {
    r"x\[0\] \* 1j.*real.*bp.primitive": lambda x: abs(x[0] * 1j),
    "cmath.exp.*real.*bp.primitive": lambda x: cmath.exp(x[0]).real,
    "np.fft.rfft does not take": lambda x: np.fft.rfft(x).real.sum(),
    "scipy.fft.dct does not take": lambda x: fft.dct(x).sum(),
    "CubicSpline.*bp.primitive": lambda x: interpolate.CubicSpline([0, 1], x)(0.5),
    "CubicSpline does not take": lambda x: interpolate.CubicSpline([0, 1], [1, 2])(x[0]),
    "scipy.special.j0.*bp.primitive": lambda x: special.j0(math.exp(x[0])),
    "scipy.stats.rice.pdf.*bp.primitive": lambda x: stats.rice.pdf(1.0, x[0]),
    "scipy.stats.norm.mean": lambda x: stats.norm(x[0]).mean(),
    "np.linalg.eig.*complex": lambda x: np.linalg.eig([[0, x[0]], [-x[1], 0]])[0][0],
}


@WAYS
@pytest.mark.parametrize("message", REFUSED)
def test_what_is_left_is_refused_by_name(wrap, message):
    with pytest.raises(TypeError, match=message):
        bp.grad(wrap(REFUSED[message]))(X)
