"""The distributions of `scipy.stats` as one table."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce
from math import inf, log, nan, pi, tau
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from ...arrays import RULES
from ...arrays.special import beta_tails
from ...arrays.value_array import each
from ...captured.readings import Substitute
from .buffers import has_values
from .operands import bare, is_varying, operand

Function = Callable[..., Any]


def _special(name: str) -> Function:
    return partial(each, RULES[name])


gammaln, betaln, xlogy, xlog1py = map(_special, ("gammaln", "betaln", "xlogy", "xlog1py"))
gammainc, gammaincc, betainc, betaincc = map(
    _special, ("gammainc", "gammaincc", "betainc", "betaincc")
)
ndtr, log_ndtr, ndtri, erf, erfc = map(_special, ("ndtr", "log_ndtr", "ndtri", "erf", "erfc"))
expit, log_expit = map(_special, ("expit", "log_expit"))


def _are_positive(*shapes: Any) -> Any:
    return reduce(and_, (x > 0 for x in shapes), True)


class Family(NamedTuple):
    """The standard form, within its support. Each function takes z, and then the shapes."""

    log_density: Function
    cdf: Function
    sf: Function | None = None  # by default that of a symmetric one
    low: float = -inf
    high: float | Function = inf
    logcdf: Function | None = None  # where the cdf underflows
    logsf: Function | None = None
    is_valid: Function = _are_positive
    is_open: bool = False  # whether the density is 0 at the ends, where its formula has no value
    ppf: Function | None = None


def _normal(z: Any) -> Any:
    return -z * z / 2 - log(tau) / 2


def _student_cdf(z: Any, df: Any) -> Any:
    """Near 0 by its series, since the incomplete beta function of z² has no slope there."""
    near = abs(z) * (1 + 1 / df) < 1e-3
    far = np.where(near, 1.0, z)
    x, rest = df / (df + far * far), far * far / (df + far * far)
    tail = each(lambda *xs: beta_tails(*xs)[0], df / 2, 0.5, x, rest) / 2
    u = z * z * (df + 1) / df
    series = z * (1 - u / 6 + u * u * (df + 3) / (df + 1) / 40) * np.exp(_student(0.0, df))
    return np.where(near, 0.5 + series, np.where(z < 0, tail, 1 - tail))


def _student(z: Any, df: Any) -> Any:
    return -betaln(df / 2, 0.5) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(z * z / df)


def _size(z: Any) -> Any:
    """|z|, as the branches of a function that is smooth at 0 need it."""
    return np.where(z < 0, -z, z)


def _is_chance(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


FAMILIES = {
    "norm": Family(_normal, ndtr, logcdf=log_ndtr, ppf=ndtri),
    "lognorm": Family(
        lambda z, s: _normal(np.log(z) / s) - np.log(s * z),
        lambda z, s: ndtr(np.log(z) / s),
        lambda z, s: ndtr(-np.log(z) / s),
        low=0,
        logcdf=lambda z, s: log_ndtr(np.log(z) / s),
        logsf=lambda z, s: log_ndtr(-np.log(z) / s),
        is_open=True,
    ),
    "expon": Family(
        lambda z: -z, lambda z: -np.expm1(-z), lambda z: np.exp(-z), 0, logsf=lambda z: -z
    ),
    "gamma": Family(
        lambda z, a: xlogy(a - 1, z) - z - gammaln(a),
        lambda z, a: gammainc(a, z),
        lambda z, a: gammaincc(a, z),
        low=0,
    ),
    "chi2": Family(
        lambda z, df: xlogy(df / 2 - 1, z) - z / 2 - gammaln(df / 2) - df / 2 * log(2),
        lambda z, df: gammainc(df / 2, z / 2),
        lambda z, df: gammaincc(df / 2, z / 2),
        low=0,
    ),
    "beta": Family(
        lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b),
        lambda z, a, b: betainc(a, b, z),
        lambda z, a, b: betaincc(a, b, z),
        low=0,
        high=1,
    ),
    "t": Family(_student, _student_cdf),
    "cauchy": Family(lambda z: -log(pi) - np.log1p(z * z), lambda z: np.arctan2(1.0, -z) / pi),
    "halfnorm": Family(
        lambda z: _normal(z) + log(2),
        lambda z: erf(z / 2**0.5),
        lambda z: erfc(z / 2**0.5),
        low=0,
    ),
    "halfcauchy": Family(
        lambda z: log(2 / pi) - np.log1p(z * z),
        lambda z: 2 / pi * np.arctan(z),
        lambda z: 2 / pi * np.arctan2(1.0, z),
        low=0,
    ),
    "laplace": Family(
        lambda z: -abs(z) - log(2),
        lambda z: np.where(z < 0, np.exp(-_size(z)) / 2, 1 - np.exp(-_size(z)) / 2),
        logcdf=lambda z: np.where(z < 0, z - log(2), np.log1p(-np.exp(-_size(z)) / 2)),
    ),
    "logistic": Family(lambda z: log_expit(z) + log_expit(-z), expit, logcdf=log_expit),
    "uniform": Family(lambda z: 0 * z, lambda z: z, lambda z: 1 - z, low=0, high=1),
    "weibull_min": Family(
        lambda z, c: np.log(c) + xlogy(c - 1, z) - z**c,
        lambda z, c: -np.expm1(-(z**c)),
        lambda z, c: np.exp(-(z**c)),
        low=0,
        logsf=lambda z, c: -(z**c),
    ),
    "poisson": Family(
        lambda k, mu: xlogy(k, mu) - gammaln(k + 1) - mu,
        lambda k, mu: gammaincc(k + 1, mu),
        lambda k, mu: gammainc(k + 1, mu),
        low=0,
        is_valid=lambda mu: mu >= 0,
    ),
    "binom": Family(
        lambda k, n, p: xlogy(k, p) + xlog1py(n - k, -p) - np.log1p(n) - betaln(n - k + 1, k + 1),
        lambda k, n, p: betaincc(k + 1, n - k, p),
        lambda k, n, p: betainc(k + 1, n - k, p),
        low=0,
        high=lambda n, p: n,
        is_valid=lambda n, p: (n >= 0) & (n == np.floor(n)) & _is_chance(p),
    ),
    "bernoulli": Family(
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
        lambda k, p: 1 - p,
        lambda k, p: p,
        low=0,
        high=1,
        is_valid=_is_chance,
    ),
    "nbinom": Family(
        lambda k, n, p: n * np.log(p) + xlog1py(k, -p) - np.log(n + k) - betaln(n, k + 1),
        lambda k, n, p: betainc(n, k + 1, p),
        lambda k, n, p: betaincc(n, k + 1, p),
        low=0,
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
}
_DENSITIES = ("pdf", "logpdf", "pmf", "logpmf")
METHODS = (*_DENSITIES, "cdf", "logcdf", "sf", "logsf", "ppf")


def _tail(family: Family, method: str, z: Any, *shapes: Any) -> Any:
    if family.sf is None and method.endswith("sf"):
        return _tail(family, method.replace("sf", "cdf"), -z, *shapes)
    if rule := getattr(family, method):
        return rule(z, *shapes)
    own, other = (
        _tail(family, x, z, *shapes) for x in ("cdf", "sf")[:: 1 if "cdf" in method else -1]
    )
    return np.where(own < 0.5, np.log(own), np.log1p(-other))


def _evaluate(family: Family, method: str, x: Any, shapes: Any, loc: Any, scale: Any) -> Any:
    """`scale` is None if the distribution is discrete."""
    x, loc, *shapes = map(operand, (x, loc, *shapes))
    is_valid, size = family.is_valid(*shapes), 1.0 if scale is None else operand(scale)
    if method == "ppf":
        return np.where(is_valid & (size > 0), loc + size * family.ppf(x, *shapes), nan)  # type: ignore[misc]
    z = x - loc if scale is None else (x - loc) / size
    whole = np.floor(z) if scale is None else z
    low, high = family.low, family.high(*shapes) if callable(family.high) else family.high
    if method in _DENSITIES:
        inside = (z > low if family.is_open or low == -inf else z >= low) & (z <= high) & (z < inf)
        inside = inside & (whole == z) if scale is None else inside
        found = family.log_density(np.where(inside, whole, _within(scale)), *shapes) - np.log(size)
        found = np.where(inside, found, -inf)
        found = found if method.startswith("log") else np.exp(found)
    else:
        below, above = z < low if scale is None else z <= low, z >= high
        found = _tail(family, method, np.where(below | above, _within(scale), whole), *shapes)
        ends = (-inf, 0.0) if method.startswith("log") else (0.0, 1.0)
        first, last = ends if method.endswith("cdf") else ends[::-1]
        found = np.where(below, first, np.where(above, last, found))
    return np.where(is_valid & (size > 0) & (z == z), found, nan)


def _within(scale: Any) -> float:
    """A point of every support, for the entries that lie outside theirs."""
    return 0.0 if scale is None else 0.5


def _multivariate_normal(
    method: str,
    x: Any,
    mean: Any = None,
    cov: Any = 1,
    allow_singular: Any = False,
    seed: Any = None,
) -> Any:
    x, cov = operand(x), operand(cov)
    size = np.size(mean) if mean is not None else len(cov) if cov.ndim == 2 else 1
    cov = cov if cov.ndim == 2 else cov * np.eye(size)
    x = x.reshape(-1, 1) if size == 1 and x.ndim < 2 else np.atleast_2d(x)
    x = x if mean is None else x - operand(mean).ravel()
    low = np.linalg.cholesky(cov)
    rows = x.reshape(-1, size)
    # With many rows, as SciPy does it: the product joins the loop over them, and a solve would not.
    white = np.linalg.inv(low) @ rows.T if len(rows) > size else np.linalg.solve(low, rows.T)
    found = -np.sum(white * white, 0) / 2 - np.log(np.diagonal(low)).sum() - size * log(tau) / 2
    found = np.squeeze(found.reshape(x.shape[:-1]))
    return found if method == "logpdf" else np.exp(found)


def is_distribution(item: Any) -> bool:
    """Whether it is one of SciPy's own, frozen or not."""
    kind = type(item)
    return str(kind.__module__).startswith("scipy.stats.") and hasattr(kind, "rvs")


class Distribution(Substitute):
    """It is frozen if it has `given` arguments. Those may be Values, which SciPy never sees."""

    def __init__(self, target: Any, given: tuple[Any, dict[str, Any]] | None = None) -> None:
        self._frozen = None
        if type(target).__name__ == "multivariate_normal_frozen":
            self._frozen, given = target, ((target.mean, target.cov), {})
            target = sys.modules["scipy.stats"].multivariate_normal
        elif hasattr(target, "dist") and hasattr(target, "kwds"):
            self._frozen, given, target = target, (target.args, target.kwds), target.dist
        self._target, self._given = target, given
        self._name = type(target).__name__.removesuffix("_gen")

    def __call__(self, *args: Any, **options: Any) -> Any:
        return Distribution(self._target, (args, options))

    freeze = __call__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in METHODS and hasattr(self._target, name):
            return partial(self._call, name)
        return getattr(self._original(name), name)

    def _original(self, name: str) -> Any:
        if self._given and has_values([*self._given[0], *self._given[1].values()]):
            raise self._refusal(name)
        if self._given and self._frozen is None:
            self._frozen = self._target(*self._given[0], **self._given[1])
        return self._target if self._frozen is None else self._frozen

    def _refusal(self, method: str) -> TypeError:
        return TypeError(
            f"scipy.stats.{self._name}.{method} does not take Values. The density, cdf and sf, and "
            f"their logarithms, do for {', '.join(FAMILIES)}; and multivariate_normal's density. "
            "Write this one with NumPy and scipy.special, or as a bp.primitive"
        )

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        given, named = self._given or ((), {})
        every, named = (*args, *given), options | named
        family = FAMILIES.get(self._name)
        is_multivariate = self._name == "multivariate_normal" and method in _DENSITIES
        has_rule = is_multivariate or (family and (method != "ppf" or family.ppf))
        if not (is_varying if has_rule else has_values)([*every, *named.values()]):
            return getattr(self._original(method), method)(*args, **options)
        if not has_rule:
            raise self._refusal(method)
        if not family:
            return bare(_multivariate_normal(method, *every, **named))
        first = next(iter(inspect.signature(getattr(self._target, method)).parameters))
        x, *rest = (named.pop(first), *every) if first in named else every
        shapes, loc, scale = self._target._parse_args(*rest, **named)
        is_discrete = hasattr(self._target, "pmf")
        with np.errstate(all="ignore"):
            return bare(_evaluate(family, method, x, shapes, loc, None if is_discrete else scale))
