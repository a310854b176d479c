import math
from itertools import product

import numpy as np
import pytest
from differences import check, close, differences, slow_but
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from scipy.spatial import distance
from scipy.stats import norm

import micrograd_bp as bp
from micrograd_bp.transforms.substitutes import namespaces
from micrograd_bp.transforms.substitutes.densities import FAMILIES

SHAPES = {
    "lognorm": [0.7],
    "gamma": [2.5],
    "chi2": [3.5],
    "beta": [1.5, 3.2],
    "t": [4.5],
    "weibull_min": [1.7],
    "poisson": [3.3],
    "binom": [12, 0.3],
    "bernoulli": [0.3],
    "nbinom": [4.5, 0.4],
}
POINTS = [
    -np.inf,
    -300,
    -35,
    -3,
    -1e-4,
    0,
    1e-12,
    1e-4,
    0.3,
    0.999999,
    1,
    4,
    35,
    300,
    np.inf,
    np.nan,
]
COUNTS = [-np.inf, -1, -0.5, 0, 0.5, 1, 2, 2.5, 7, 11, 12, 13, 60, 150, np.nan]


def methods(name):
    density = "pmf" if hasattr(getattr(stats, name), "pmf") else "pdf"
    return [density, f"log{density}", "cdf", "logcdf", "sf", "logsf"]


def call(name, method, x, p, frozen=False):
    """Through names that the code spells, as a program's would be."""
    family = DISTRIBUTIONS[name]
    shapes = [12, *p[1:]] if name == "binom" else p
    return getattr(family(*shapes), method)(x) if frozen else getattr(family, method)(x, *shapes)


DISTRIBUTIONS = {name: getattr(stats, name) for name in FAMILIES}


def parameters(name, loc=0.0, scale=1.0):
    return np.array(SHAPES.get(name, []) + [loc, scale] * ("pdf" in methods(name)), float)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_tails_and_the_outside_are_scipys(name):
    points = np.array(POINTS if "pdf" in methods(name) else COUNTS)
    for method, sign in product(methods(name), (1, -1)):  # negative parameters are not valid
        is_density = method.endswith(("pdf", "pmf"))  # for which SciPy has NaN at some infs
        x, p = (
            points[~np.isinf(points)] if is_density or sign < 0 else points,
            sign * parameters(name),
        )
        x = x if sign > 0 else x[x >= 0][:1]
        with np.errstate(all="ignore"):
            expected = call(name, method, x, p)
            found = bp.evaluate(lambda p, x, m=method: call(name, m, x, p))(p, x)
        assert_allclose(found, expected, 1e-9, 1e-15 * method.startswith("log"), err_msg=method)


@pytest.mark.parametrize(
    "name",
    slow_but(["norm"], FAMILIES),
)
def test_two_derivatives(name):
    x = np.array(
        [0.25, 0.5, 1.1] if "pdf" in methods(name) else [0, 0] if name == "bernoulli" else [0, 5]
    )

    def f(p):
        return sum(call(name, m, x, p, k % 2).sum() / (k + 1) for k, m in enumerate(methods(name)))

    check(f, parameters(name, 0.1, 1.3), 1e-6)


@pytest.mark.parametrize("name", ["t", "laplace", "logistic", "cauchy"])
def test_the_cdf_has_its_slope_at_the_centre(name):
    p = parameters(name)
    slope = bp.grad(lambda x: call(name, "cdf", x, p))(0.0)
    assert slope == pytest.approx(call(name, "pdf", 0.0, p), 1e-12)


def test_an_entry_outside_the_support_spoils_no_gradient():
    def f(p):
        x = np.array([-1.0, 0.0, 2.0])
        return stats.lognorm.pdf(x, p[0], scale=p[1]).sum() + stats.gamma.cdf(x, 1 + p[0]).sum()

    check(f, [0.5, 1.5], second=False)


def test_a_slope_far_in_the_tail():
    assert bp.grad(lambda z: norm.logcdf(z))(-100.0) == pytest.approx(100.009998001, 1e-10)


PRIOR, LOG_DENSITY = stats.gamma(2.0, scale=3.0), norm.logpdf
BIVARIATE = stats.multivariate_normal([0.1, 0.2], [[2.0, 0.3], [0.3, 1.0]])
ROWS = np.array([[0.3, -1.2], [0.8, 0.5], [1.0, 2.0]])


def covariance(p):
    return np.array([[1 + p[0], p[1]], [p[1], 2.0]])


FORMS = {
    "keywords": lambda p: norm.pdf(x=0.3, loc=p[0], scale=p[1]) + stats.poisson.pmf(k=2, mu=p[0]),
    "captured": lambda p: (
        PRIOR.logpdf(p[0]) + LOG_DENSITY(p[1]) + BIVARIATE.logpdf(p) + PRIOR.mean()
    ),
    "quantile": lambda p: norm.ppf(p[0], 1.0, p[1]) + stats.t.ppf(0.9, 4),
    "multivariate": lambda p: stats.multivariate_normal.logpdf(ROWS, p, covariance(p)).sum(),
    "frozen": lambda p: stats.multivariate_normal(mean=p, cov=p[0]).pdf(ROWS[0]),
    "diagonal": lambda p: stats.multivariate_normal.pdf(ROWS, [0, 0], p).sum(),
    "univariate": lambda p: stats.multivariate_normal.pdf(ROWS[:, 0], p[0], p[1]).sum(),
    "logsumexp": lambda p: special.logsumexp(1000 + ROWS * p, 1, keepdims=True).sum() - 3000,
    "of a list": lambda p: special.logsumexp([p[0], -np.inf, math.sin(p[1])]),
    "weights": lambda p: special.logsumexp(ROWS * p[0], 0, np.array([p[1], 1.0])).sum(),
    "signs": lambda p: np.prod(special.logsumexp(p, b=[1, -1], return_sign=True)),
    "softmax": lambda p: np.sum(ROWS * special.softmax(ROWS * p, axis=1)),
    "log_softmax": lambda p: np.sum(ROWS * special.log_softmax(ROWS * p)),
    "polygamma": lambda p: special.polygamma(2, p[0]) + special.polygamma([0, 1], p).sum(),
    "factorial": lambda p: special.factorial(p).sum(),
}


def square(p):
    return np.array([[2 + p[0], p[1], 0.3], [p[0] * p[1], 3.0, p[1]], [-0.2, p[0], 2.5]])


FORMS |= {
    "solve": lambda p: linalg.solve(square(p), ROWS, transposed=True),
    "positive": lambda p: linalg.solve(square(p), ROWS[:, 0], assume_a="pos"),
    "symmetric": lambda p: linalg.solve(square(p), ROWS, True, assume_a="sym"),
    "upper": lambda p: linalg.solve_triangular(square(p), ROWS[:, 0], "T"),
    "lower": lambda p: linalg.solve_triangular(square(p), ROWS, lower=True, unit_diagonal=True),
    "cholesky": lambda p: linalg.cholesky(square(p)) + 2 * linalg.cholesky(square(p), True),
    "cho_solve": lambda p: linalg.cho_solve(linalg.cho_factor(square(p), check_finite=False), ROWS),
    "lower cho_solve": lambda p: linalg.cho_solve((square(p), True), [1.0, p[0], 2.0]),
    "expm": lambda p: linalg.expm(square(p) / 3),
    "large expm": lambda p: linalg.expm(np.array([[-900 * p[0], p[1]], [900 * p[0], -p[1]]])),
    "eigh": lambda p: linalg.eigh(square(p), square(p * p), subset_by_index=[1, 2])[1] ** 2,
    "eigvalsh": lambda p: linalg.eigvalsh(square(p), lower=False),
    "svd": lambda p: linalg.svd(square(p))[1] + linalg.svdvals(square(p)),
    "qr": lambda p: linalg.qr(ROWS * p + 1, mode="economic")[0],
    "others": lambda p: linalg.inv(square(p)) * linalg.det(square(p)) + linalg.norm(p),
    "cdist": lambda p: (
        distance.cdist(ROWS / p, ROWS / p) + distance.cdist(ROWS * p, ROWS, "cityblock")
    ),
    "pdist": lambda p: distance.squareform(np.exp(-distance.pdist(ROWS / p, metric="sqeuclidean"))),
    "block_diag": lambda p: linalg.block_diag(square(p), p[0], ROWS),
}
FORMS["lstsq"] = lambda p: (
    np.append(*linalg.lstsq(ROWS + p, ROWS[:, 0] ** 2)[:2]) @ linalg.pinv(ROWS + p).T
)


@pytest.mark.parametrize("name", slow_but(["keywords", "softmax", "cho_solve"], FORMS))
def test_a_form(name):
    form = FORMS[name]

    def f(p):
        y = np.ravel(form(p))
        return np.sin(y) @ np.cos(np.arange(len(y)))

    check(f, [0.4, 0.7], 1e-6)


def test_the_exponential_of_zero():
    def f(p):
        return linalg.expm(p[0] * square(p))[0, 1]

    close(bp.hessian(f)([0.0, 0.5]), differences(bp.grad(f), [0.0, 0.5]), 1e-7)


@pytest.mark.parametrize(
    "call",
    [
        lambda z: stats.t.logpdf(z, 2.4, 0.5),
        lambda z: norm(0, 2).cdf(z),
        lambda z: special.logsumexp(z, axis=1),
        lambda z: special.softmax(z, axis=1) ** 2,
        lambda z: distance.cdist(z, np.ones((2, 3))),
    ],
)
def test_jit_never_hands_scipy_an_array_entry_by_entry(call, monkeypatch):
    monkeypatch.setattr("micrograd_bp.compiler.tracing.recorder.MAX_NODES", 2_000)
    X, p = np.random.default_rng(0).normal(size=(5_000, 3)), np.array([0.3, -0.2, 0.9])

    def fn(p):
        return call(X * p).mean()

    assert_allclose(bp.grad(bp.jit(fn))(p), differences(fn, p), rtol=1e-6)


def test_jit_lets_scipy_take_the_values_if_substitutes_cannot_serve(monkeypatch):
    def refuse(*_, **__):
        raise TypeError("no rule for these options")

    def fn(p):
        return linalg.block_diag(np.outer(p, p), p).sum()

    monkeypatch.setitem(namespaces.linalg.RULES, "block_diag", refuse)
    f = bp.jit(fn)
    assert bp.grad(f)(np.array([1.0, 2.0])).tolist() == [7, 7]
    assert len(f.traces) == 1
