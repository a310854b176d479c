import math

import numpy as np
import pytest
from differences import WAYS, check, close, differences, slow_but
from scipy import interpolate, optimize, special, stats
from scipy.integrate import odeint, quad, solve_ivp

import micrograd_bp as bp

X, TIMES = np.array([0.6, 0.3]), np.linspace(0, 4, 5)
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def kepler(anomaly, mean, eccentricity):
    return anomaly - eccentricity * math.sin(anomaly) - mean


def slope(anomaly, mean, eccentricity):
    return 1 - eccentricity * math.cos(anomaly)


def system(y, p):
    out = np.zeros(2)
    out[0], out[1] = y[0] ** 3 + p[0] * y[1] - 1, math.exp(y[1]) - p[1] * y[0] - 2
    return out


def system_and_jacobian(y, p):
    return system(y, p), np.array([[3 * y[0] ** 2, p[0]], [-p[1], math.exp(y[1])]])


ROOTS = {
    "brentq": lambda p: optimize.brentq(kepler, 0, 3, args=tuple(p)),
    "bisect": lambda p: optimize.bisect(lambda e: kepler(e, *p), 0, 3 + p[0], xtol=1e-14),
    "in full": lambda p: optimize.brentq(kepler, 0, 3, tuple(p), full_output=True)[1].root,
    "secant": lambda p: optimize.newton(kepler, p[0], args=tuple(p), tol=1e-13),
    "newton": lambda p: optimize.newton(kepler, 1.0, slope, tuple(p), tol=1e-13),
    "of an array": lambda p: optimize.newton(
        lambda e: e - p[1] * np.sin(e) - p[0] * (1 + TIMES), np.ones(5), tol=1e-13
    ),
    "root_scalar": lambda p: optimize.root_scalar(kepler, tuple(p), bracket=[0, 3]).root,
    "with its slope": lambda p: (
        optimize.root_scalar(
            lambda e: (kepler(e, *p), slope(e, *p)), x0=1.0, fprime=True, xtol=1e-13
        ).root
    ),
    "fsolve": lambda p: optimize.fsolve(system, [1, 1], p, xtol=1e-12),
    "of one number": lambda p: optimize.fsolve(lambda e: e**3 + p[0] * e - p[1], 1.0, xtol=1e-12)[
        0
    ],
    "root": lambda p: optimize.root(system_and_jacobian, [1, 1], (p,), jac=True, tol=1e-12).x,
    "lm": lambda p: optimize.root(system, [1, 1], (p,), "lm", options={"xtol": 1e-13}).x,
}
INTEGRALS = {
    "passed": lambda p: quad(lambda x, a, b: math.exp(-a * x * x) * b, 0, 2, tuple(p))[0],
    "infinite": lambda p: quad(lambda x: np.exp(-p[0] * x) * np.cos(p[1] * x), 0, np.inf)[0],
    "limits": lambda p: quad(lambda x: math.sin(p[0] * x * x), p[1], 1 / p[0])[0],
    "only limits": lambda p: quad(np.cos, p[1], p[0] ** 2)[0],
    "singular end": lambda p: quad(lambda x: x ** -p[1] * p[0], 0, 1, epsabs=1e-12)[0],
    "weight": lambda p: quad(lambda x: 1 / (p[0] + x * p[1]), 0, 2, weight="cos", wvar=9)[0],
    "fixed jump": lambda p: quad(lambda x: p[0] if x < 1 else x ** p[1], 0, 2, points=[1])[0],
    "double": lambda p: quad(lambda y: quad(lambda x: np.exp(p[0] * x * y), 0, y)[0], 0, p[1])[0],
    "in a root": lambda p: optimize.brentq(
        lambda b: quad(lambda x: np.exp(p[0] * x * x), 0, b)[0] - p[1], 0, 2
    ),
    "of a root": lambda p: quad(lambda m: optimize.brentq(kepler, 0, 3, (m, p[1])), 0.1, p[0])[0],
}


def sir(t, y, beta, gamma):
    s, i = y
    return [-beta * s * i, beta * s * i - gamma * i]


def dosed(y, t, p):
    change = np.zeros(2)
    change[0] = (1.0 if t < 1.5 else 0.0) - p[0] * y[0]
    change[1] = p[0] * y[0] - p[1] * y[1]
    return change


def ivp(p, span=(0, 4), y0=(0.9, 0.1), **options):
    return solve_ivp(sir, span, y0, args=tuple(p), **TIGHT | options)


def in_pieces(p):
    first = solve_ivp(sir, (0, 3 * p[0]), [0.9, 0.1], t_eval=[3 * p[0]], args=(1.0, p[1]), **TIGHT)
    return ivp(p, (3 * p[0], 4), first.y[:, -1], t_eval=[3, 4]).y


FLOWS = {
    "odeint": lambda p: odeint(lambda y, t: sir(t, y, *p), [0.9, 0.1], TIMES, **TIGHT),
    "a dose": lambda p: odeint(dosed, [0, 0], TIMES, (p,), tcrit=[1.5, 4], rtol=1e-13, atol=1e-13),
    "initial state": lambda p: odeint(
        sir, [1 - p[1], p[1]], TIMES, (p[0], 0.2), tfirst=True, **TIGHT
    ),
    "times": lambda p: odeint(
        sir, [0.9, 0.1], p[1] + TIMES * p[0], (1, p[1]), tfirst=True, **TIGHT
    ),
    "a matrix": lambda p: odeint(lambda y, t: -np.outer(p, p) @ y * math.cos(t), p, TIMES, **TIGHT),
    "solve_ivp": lambda p: ivp(p, t_eval=TIMES).y,
    "dense": lambda p: ivp(p, dense_output=True, t_eval=[4]).sol([3, 1, p[0]]),
    "pieces": in_pieces,
    "vectorized": lambda p: ivp(p, t_eval=TIMES, vectorized=True, method="DOP853").y,
    "backwards": lambda p: ivp(p, (4, 0), t_eval=TIMES[::-1], atol=[1e-12, 1e-13]).y,
}
ALL = ROOTS | INTEGRALS | FLOWS


def scalar(form):
    def f(p):
        y = np.ravel(form(p))
        return np.sin(y) @ np.cos(np.arange(len(y)))

    return f


@pytest.mark.parametrize("name", slow_but(["brentq", "passed", "odeint"], ALL))
def test_two_derivatives(name):
    check(scalar(ALL[name]), X, 2e-6)


@WAYS
def test_known_derivatives_to_the_third(wrap):
    forms = {
        lambda a: optimize.brentq(lambda x: math.log(x) - a, 0.1, 9): math.exp(0.5),
        lambda a: quad(lambda x: a**3 * x, 0, a)[0]: 30 * 0.5**2,
        lambda a: odeint(lambda y, t: a * y, 1.0, [0, 2], **TIGHT)[1, 0]: 8 * math.e,
    }
    for f, expected in forms.items():
        assert bp.grad(bp.grad(bp.grad(wrap(f))))(0.5) == pytest.approx(expected, 1e-7)


def test_a_backward_pass_over_a_derivative():
    def f(a, rate):
        return odeint(lambda y, t: a * rate * y, 1.0, [0, 1], **TIGHT)[1, 0]

    bp.grad(f)(a := bp.Value(0.5), 2.0).backward()
    bp.grad(f)(0.5, rate := bp.Value(2.0)).backward()
    assert (a.grad, rate.grad) == pytest.approx((4 * math.e, 2 * math.e), 1e-7)


@pytest.mark.slow
@WAYS
@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
@pytest.mark.parametrize("has_jacobian", [False, True])
def test_a_stiff_system(wrap, method, has_jacobian):
    def f(k):
        matrix = np.array([[-k[0], 0.0], [k[0], -k[1]]])
        jac = {"jac": lambda t, y: matrix} if has_jacobian else {}
        found = solve_ivp(
            lambda t, y: matrix @ y, (0, 2), [1, 0], method, [2], rtol=1e-8, atol=1e-12, **jac
        )
        return found.y[1, 0]

    def exact(k):
        return k[0] / (k[0] - k[1]) * (np.exp(-2 * k[1]) - np.exp(-2 * k[0]))

    k = np.array([1e5, 0.7])
    close(k * bp.grad(wrap(f))(k), k * bp.grad(exact)(k), 1e-6)


@WAYS
def test_the_end_of_the_solvers_own_steps(wrap):
    def f(p):
        found = ivp(p, (0, 9 * p[1]))
        return found.y[1, -1] * found.t[-1] if found.success else 0.0

    slope = bp.grad(wrap(f))
    for x in (X, 1.5 * X):
        close(slope(x), differences(f, x), 1e-6)


def test_what_the_function_captures_is_read_at_the_call():
    def f(p):
        total = 0.0
        for rate in p:
            total += quad(lambda x: math.exp(rate * x), 0, 1)[0]  # noqa: B023
        return total

    check(f, X)


def test_in_a_vmap_and_with_passed_data():
    def f(p, ends):
        return bp.vmap(lambda b: quad(lambda x: math.exp(p[0] * x) * p[1], 0, b)[0])(ends).sum()

    jitted = bp.jit(f)
    for ends in (TIMES, TIMES / 2):
        close(bp.grad(jitted)(X, ends), differences(lambda p, b=ends: f(p, b), X), 1e-7)
    assert len(jitted.traces) == 1


FORCING = interpolate.interp1d([0, 2, 9], [1.0, 3.0, 2.0])


def test_a_function_that_needs_the_number_of_t_runs_eagerly():
    def f(p):
        return odeint(lambda y, t: p[0] * FORCING(t) - p[1] * y, 0.0, [0, 1.5], **TIGHT)[1, 0]

    close(bp.grad(f)(X), differences(f, X), 1e-6)
    with pytest.warns(RuntimeWarning, match="runs this call eagerly"):
        close(bp.grad(bp.jit(f))(X), differences(f, X), 1e-6)


@WAYS
def test_a_solver_that_meets_no_value_is_scipys_own(wrap):
    def f(a):
        found = solve_ivp(
            lambda t, y: -FORCING(t) * y, (0, 4), [1.0], events=lambda t, y: y[0] - 0.5
        )
        return math.exp(a) * found.t_events[0][0]

    assert bp.grad(wrap(f))(0.0) == f(0.0)


def switched(p):
    def change(t, y):
        return -y * (p[1] if t < p[0] else 1.0)

    return solve_ivp(change, (0, 1), [1.0], t_eval=[1]).y[0, 0]


def kinked(p):
    return quad(lambda x: max(x - p[0], 0.0) * p[1], 0, 1, epsabs=1e-11, limit=200)[0]


FAULTS = {
    "singular": lambda p: optimize.brentq(lambda x: (x - p[0]) ** 3, -1, 2, maxiter=500),
    "is singular": lambda p: optimize.newton(lambda x: (x - p[0]) ** 2, 2.0),
    "root is singular": lambda p: optimize.fsolve(lambda y: [y[0] + y[1] - p[0]] * 2, [0, 0])[0],
    "not 0 where": lambda p: optimize.brentq(lambda x: x + np.sign(x - p[0]) - p[0], -2, 2),
    "progress": lambda p: optimize.fsolve(lambda x: x * x + p[0], 1.0)[0],
    "convergence": lambda p: optimize.bisect(kepler, 0, 3, tuple(p), maxiter=3, disp=False),
    "quad gives no": lambda p: quad(lambda x: p[0] / x, 0, 1)[0],
    "step size": lambda p: solve_ivp(lambda t, y: p[0] * y * y, (0, 9), [1.0], t_eval=[9]).y[0, 0],
    "jumps": switched,
    "jumps at": lambda p: quad(lambda x: 1.0 if x < p[0] else 0.0, 0, 1)[0],
    "jumps at a": lambda p: quad(lambda x: np.floor(x / p[0]), 0, 1)[0],
    "jumps at a point": lambda p: quad(lambda x: x % p[0], 0, 1)[0],
    "jumps at a point that": lambda p: quad(lambda x: (x - p[0]) / abs(x - p[0]), 0, 1)[0],
    "the function jumps": lambda p: quad(lambda x: TIMES[np.searchsorted(p[:1], x)], 0, 1)[0],
    "function jumps": lambda p: quad(lambda x: TIMES[np.argmax([p[0], x])], 0, 1)[0],
    "events": lambda p: ivp(p, events=lambda t, y, *_: y[0] - 0.5).y[0, -1],
    "different signs": lambda p: optimize.brentq(lambda x: x * x + p[0], 0, 1),
}


@WAYS
@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_an_error(wrap, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        bp.grad(wrap(FAULTS[message]))(X)


def in_two(c):
    def change(t, y):
        return -y if t < c else -2 * y

    first = solve_ivp(change, (0, c), [1.0], t_eval=[c], **TIGHT).y[:, 0]
    return np.log(solve_ivp(change, (c, 3), first, t_eval=[3], **TIGHT).y[0, 0])


AT_A_LIMIT = [
    (lambda b: quad(lambda x: 1.0 if x < b else 0.0, 0, b)[0], 1),
    (lambda a: quad(lambda x: x * stats.uniform.pdf(x, a, 0.2), a, a + 0.2)[0], 1),
    (lambda r: quad(lambda x: math.sqrt(r * r - x * x), 0, r)[0], math.pi * 0.7 / 2),
    (lambda a: quad(lambda x: math.exp(a - x) if x > a else 9.0, a, np.inf)[0] + a, 1),
    (in_two, 1),
]


@WAYS
@pytest.mark.parametrize(("f", "expected"), AT_A_LIMIT)
def test_a_function_that_jumps_or_ends_at_a_moving_limit(wrap, f, expected):
    assert bp.grad(wrap(f))(0.7) == pytest.approx(expected, 1e-6)


@WAYS
@pytest.mark.parametrize("top", [20, np.inf])
def test_a_slope_that_is_one_narrow_peak(wrap, top):
    def electrons(level):
        return quad(lambda e: np.sqrt(e) * special.expit((level - e) / 0.025), 0, top)[0]

    assert bp.grad(wrap(electrons))(7.0) == pytest.approx(7**0.5, 1e-5)


@WAYS
def test_nothing_is_printed(wrap, capfd):
    bp.grad(wrap(lambda a: optimize.fsolve(lambda x: [x[0] ** 3 - a], 1.0)[0]))(2.0)
    bp.grad(wrap(lambda a: odeint(lambda y, t: [-a * y[0]], 1.0, [0, 1])[1, 0]))(2.0)
    assert capfd.readouterr() == ("", "")


@WAYS
def test_a_corner_has_one_derivative(wrap):
    close(bp.grad(wrap(kinked))(X), [-0.4 * 0.3, 0.08], 1e-7)
    with pytest.raises(RuntimeError, match="corner"):
        bp.hessian(wrap(kinked))(X)


def test_a_later_failure_is_raised_and_may_be_caught():
    def f(a):
        try:
            return optimize.brentq(lambda x: x * x - a, 0, 2)
        except ValueError:
            return 3 * a

    slope = bp.grad(jitted := bp.jit(f))
    assert [slope(a) for a in (1.0, 9.0, 0.25, 16.0)] == pytest.approx([0.5, 3, 1, 3])
    assert len(jitted.traces) == 1
