"""Model-written programs that keep the idioms of public likelihoods and models."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import micrograd_bp as bp

logpdf, cdf, logsumexp = stats.norm.logpdf, stats.norm.cdf, special.logsumexp

r = np.random.default_rng(0)
n = 12
X = r.normal(size=(n, 2))
x = np.linspace(0.2, 3, n)
y = r.normal(size=n)
k = r.poisson(3, n)
N = k + r.poisson(4, n)
c = r.integers(0, 2, n)
lab = r.integers(0, 3, n)
df = pd.DataFrame({"x": k, "T": x + 3, "t": x})
PROGRAMS = {}


def program(*p):
    def add(f):
        PROGRAMS[f.__name__] = (f, np.array(p, float))
        return f

    return add


@program(0.1, 0.2, 1.1)
def normal_regression(p):
    return -np.sum(logpdf(y, p[0] + p[1] * x, p[2]))


@program(0.1, 0.2, 4, 1.1)
def student_t(p):
    nu, s = p[-2], p[-1]
    z = (y - np.dot(X, p[:-2])) / s
    ll = special.gammaln((nu + 1) / 2) - special.gammaln(nu / 2.0)
    ll -= 0.5 * np.log(nu * np.pi) + (nu + 1) / 2.0 * np.log(1 + z**2 / nu)
    ll -= np.log(s)
    return -ll.sum(0)


@program(0.5, 2, 0.8, 2.4)
def bgnbd_frame(p):
    q, al, a, b = p
    G = special.gamma
    return -(
        np.log(G(df["x"] + q))
        + q * np.log(al)
        - np.log(G(q))
        + np.log(G(a + b))
        + np.log(G(b + df["x"]))
        - np.log(G(a + b + df["x"]))
        - (q + df["x"]) * np.log(al + df["T"])
    ).sum()


@program(0.5, 1.5)
def poisson_unfolding(p):
    a = np.array(p, ndmin=1)
    g = np.dot(np.abs(X), a)
    ok = g > 0
    return np.sum(g[ok] - k[ok] * np.log(g[ok]))


@program(*r.normal(size=4))
def mixture_einsum(p):
    m = p.reshape(2, 2)
    ic = np.stack([np.eye(2)] * 2)
    d = np.atleast_2d(X)[:, :, np.newaxis] - m.T[np.newaxis]
    s = np.einsum("ijk,lji->lki", ic, d)
    return logsumexp(-0.5 * np.sum(s * d, axis=1) + np.log([0.4, 0.6]), axis=1).sum()


@program(0.7)
def gp_cho(p):
    K = np.exp(-0.5 * (x[:, None] - x) ** 2 / p[0] ** 2)
    L = linalg.cho_factor(K + 0.1 * np.eye(n), lower=True)[0]
    return np.sum(np.log(np.maximum(np.diagonal(L), 1e-200))) + y @ np.linalg.solve(
        K + 0.1 * np.eye(n), y
    )


@program(0.1, 0.3, 0.9)
def ar1_buffer(p):
    ll = np.zeros(n)
    for i in range(1, n):
        ll[i] = -0.5 * np.log(p[2]) - 0.5 * (y[i] - p[0] - p[1] * y[i - 1]) ** 2 / p[2]
    return ll.sum()


@program(0.0, 0.1, 0.1, 0.05, 0.7)
def gjr_garch(p):
    s2 = np.repeat(np.var(y), n)
    e = y - p[0]
    for t in range(1, np.size(y, 0)):
        s2[t] = (
            p[1] + p[2] * e[t - 1] ** 2 + p[3] * e[t - 1] ** 2 * (e[t - 1] < 0) + p[4] * s2[t - 1]
        )
    return np.sum(0.5 * (np.log(s2) + e**2 / s2))


@program(0.3, 0.3, 0.8)
def garch_ones(p):
    w, a, b = p**2
    v = np.ones(n)
    for i in range(1, n):
        v[i] = w + a * y[i - 1] ** 2 + b * v[i - 1]
    return 0.5 * (np.log(v) + y**2 / v).sum()


@program(0.8, 0.4, 1.2)
def scalar_kalman(p):
    phi, s, mu = p
    a = 2 * np.log(mu)
    Q = s**2
    V = Q / (1 - phi**2) if abs(phi) < 1 else 1.0
    m = 0
    ll = -n / 2 * np.log(2 * np.pi)
    for t in range(n):
        F = V + np.pi**2 / 2
        e = y[t] - a - m
        ll -= 0.5 * np.log(F)
        ll -= 0.5 * e**2 / F
        g = V / F
        m = phi * (m + g * e)
        V = phi**2 * V * (1 - g) + Q
    return -ll


@program(0.1, 0.2, 0.3)
def olsen_reparam(p):
    th = 1.0 / p[-1]
    return np.sum(np.r_[p[:-1] * th, th] ** 2)


@program(0.1, 0.2, 0.3)
def tobit(p):
    h = np.dot(X, p[:2])
    s = np.exp(p[2])
    z = y <= 0
    ll = np.zeros(n)
    ll[z] = np.log(cdf(-h[z] / s))
    ll[~z] = logpdf((y - h)[~z] / s, 0, 1) - np.log(s)
    return -ll.sum()


@program(0.1, 0.2)
def emcee_gaussian(p):
    d = p - X[0]
    return -np.dot(d, np.dot(X.T @ X, d)) / 2.0


@program(0.5, 0.2)
def emcee_box_prior(p):
    lp = (
        0.0
        if np.all([lo <= v <= hi for v, lo, hi in zip(list(p), [0, 0], [2, 2], strict=True)])
        else -np.inf
    )
    if not np.isfinite(lp):
        return -np.inf
    return lp + np.sum(-((y - p[0] * x - p[1]) ** 2) / 0.3**2 / 2)


@program(2.4, 1.5, 0.9)
def spectrum(p):
    s = 1.25 - 0.18 * p[0]
    m = p[1] * ((x / p[2]) ** (-s * 2.5) + (x / p[2]) ** (-s * (1 - p[0]) / 2)) ** (-1 / s)
    return -0.5 * np.sum((y - m) ** 2 / 0.1)


@program(*r.normal(size=9))
def affine_softmax(p):
    s = X.reshape(n, -1).dot(p[:6].reshape(2, 3)) + p[6:]
    e = np.exp(s - np.max(s, axis=1, keepdims=True))
    q = e / np.sum(e, axis=1, keepdims=True)
    d = q.copy()
    d[range(n), lab] -= 1
    d /= n
    return np.sum(-np.log(q[range(n), lab])) / n + 0.5 * np.sum(p * p)


@program(*r.normal(size=6))
def softmax_loops(p):
    W = p.reshape(2, 3)
    dW = np.zeros_like(W)
    L = 0.0
    for i in range(n):
        s = X[i].dot(W)
        s -= np.max(s)
        t = np.sum(np.exp(s))
        L += -s[lab[i]] + np.log(t)
        for j in range(3):
            dW[:, j] += np.exp(s[j]) / t * X[i]
    return L / n + 0.1 * np.sum(W * W)


@program(*r.normal(size=6))
def softmax_rows(p):
    S = X.dot(p.reshape(2, 3))
    e = np.exp(S - np.reshape(np.max(S, 1), (n, 1)))
    return np.log(e / np.reshape(e.sum(1), (n, 1)))[np.arange(n), lab].mean()


@program(*r.normal(size=9))
def bundle_adjust(p):
    rv = p[:6].reshape(2, 3)
    pts = np.tile(p[6:], (2, 1))
    th = np.linalg.norm(rv, axis=1)[:, np.newaxis]
    with np.errstate(invalid="ignore"):
        v = np.nan_to_num(rv / th)
    d = np.sum(pts * v, axis=1)[:, np.newaxis]
    q = np.cos(th) * pts + np.sin(th) * np.cross(v, pts) + d * (1 - np.cos(th)) * v
    q += 1
    q = -q[:, :2] / q[:, 2, np.newaxis]
    q *= (1 + np.sum(q**2, axis=1))[:, np.newaxis]
    return np.sum((q - X[:2]).ravel() ** 2)


@program(0.3, 0.2, 0.5)
def rodrigues(p):
    a = np.sqrt(np.sum(p**2))
    if a <= 1e-3:
        return 0.0
    u = p / a
    K = np.array([[0, -u[2], u[1]], [u[2], 0, -u[0]], [-u[1], u[0], 0]])
    return np.sum(
        (np.eye(3) * np.cos(a) + (1 - np.cos(a)) * np.outer(u, u) + K * np.sin(a)) @ np.arange(3.0)
    )


@program(0.5, 0.3, 0.4)
def rescorla_probit(p):
    Q = [p[0]] * 2
    L = 0
    for t in range(n):
        L += -np.log(cdf((Q[c[t]] - Q[1 - c[t]]) / p[2]))
        Q[c[t]] += p[1] * (y[t] - Q[c[t]])
    return L


@program(0.3, 1.2)
def q_learning(p):
    Q = np.zeros(2)
    L = 0
    for a, w in zip(c, y, strict=True):
        Q[a] += p[0] * (w - Q[a])
        L += np.log((np.exp(Q * p[1]) / np.sum(np.exp(Q * p[1]), axis=0))[a])
    return -L


@program(0.3, 1.2)
def q_scipy_softmax(p):
    return -np.log(
        special.softmax(np.outer(x, [1, 2]) * p[0] * p[1], axis=1)[np.arange(n), c]
    ).sum()


@program(2, 3)
def betabinomial_math(p):
    return sum(math.lgamma(v) for v in k + p[0]) - np.log(p[0] + p[1])


@program(2, 3)
def betabinomial(p):
    def B(a, b):
        return special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)

    return np.sum(B(p[0] + k, p[1] + N - k) - B(*p))


@program(2, 3, 0.5)
def dirichlet_norm(p):
    return sum(map(special.gammaln, p)) - special.gammaln(sum(p))


@program(2, 0.3)
def betabin_betaln(p):
    a, b = p[0] * p[1], p[0] * (1 - p[1])
    return np.sum(
        special.gammaln(N + 1)
        - special.gammaln(k + 1)
        + special.betaln(k + a, N - k + b)
        - special.betaln(a, b)
    )


@program(0.02, 0.03, 0.04, 0.5, 0.6)
def svensson(p):
    g = (1 - np.exp(-p[3] * x)) / (p[3] * x)
    return np.sum(
        (p[0] + p[1] * g + p[2] * (g - np.exp(-p[3] * x)) + p[4] * (1 - np.exp(-p[4] * x)) - y) ** 2
    )


@program(0.02, 0.03, 0.04, 1.5)
def nelson_siegel_frame(p):
    t = np.array(df["t"])
    g = (1 - np.exp(-t / p[3])) / (t / p[3])
    return ((df["T"] - (p[0] + p[1] * g + p[2] * (g - np.exp(-t / p[3])))) ** 2).sum()


@program(1.0, 1.5, 0.4)
def erf_step(p):
    return np.sum((p[0] * 0.5 * (1 + special.erf((x - p[1]) / p[2])) - y) ** 2)


@pytest.mark.parametrize("wrap", [lambda fn: fn, bp.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_runs_as_it_is(name, wrap):
    fn, p = PROGRAMS[name]
    if name == "q_scipy_softmax":  # in 1.13 it turned every object array away
        pytest.importorskip("scipy", "1.17")
    value, slopes = fn(p), [(fn(p + h) - fn(p - h)) / 2e-6 for h in 1e-6 * np.eye(len(p))]
    found = bp.value_and_grad(wrap(fn))(p)
    assert_allclose(found[0], value, rtol=1e-12)
    assert_allclose(found[1], slopes, rtol=1e-6, atol=1e-6)
