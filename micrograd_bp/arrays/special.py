"""The ufuncs of scipy.special by name, each as a rule on entries. SciPy itself is not needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from math import inf, nan
from typing import Any

from .._support.hooks import recorder
from ..engine import Value
from ..extra_ops.scientific import BERNOULLI, ROOT_2, ROOT_2PI
from .entries import (
    Rule,
    absolute,
    chain,
    divide,
    eq,
    exp,
    expm1,
    floor,
    le,
    less,
    log,
    log1p,
    lt,
    polynomial,
    power,
    primitive,
    specialised,
    sqrt,
    where,
)

_gamma, _gammaln, _digamma, _zeta = map(primitive, ("gamma", "gammaln", "digamma", "zeta"))
_erfc, _hazard, _ndtri = map(primitive, ("erfc", "hazard", "ndtri"))
_softplus, _remainder = primitive("softplus"), primitive("remainder")
_STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI[:5], 1)]
_EXPREL = [1 / math.factorial(k + 1) for k in range(16)]
_USUAL_TERMS, _MOST_TERMS = 256, 4096  # a trace assumes the first, until that fails

Terms = list[tuple[Any, Any]]


def _gammasgn(x: Any) -> Any:
    negative = where(lt(floor(x), x), 1.0 - 2.0 * _remainder(floor(x), 2.0), nan)
    return where(le(0, x), 1.0, negative)


def _log_poch(a: Any, b: Any) -> Any:
    """log |Γ(a + b) / Γ(a)|. For a large a, the leading terms are cancelled beforehand."""

    def rest(z: Any) -> Any:
        small = divide(1.0, z)
        return small * polynomial(small * small, _STIRLING)

    z = a + b
    far = (a - 0.5) * log1p(divide(b, a)) + b * (log(z) - 1.0) + (rest(z) - rest(a))
    return where(lt(20, a) * lt(20, z) * lt(a, inf), far, _gammaln(z) - _gammaln(a))


def _betaln(a: Any, b: Any) -> Any:
    swap = lt(a, b)
    large, small = where(swap, b, a), where(swap, a, b)
    return _gammaln(small) - _log_poch(large, small)


def _beta(a: Any, b: Any) -> Any:
    return _gammasgn(a) * _gammasgn(b) * _gammasgn(a + b) * exp(_betaln(a, b))


def _rgamma(x: Any) -> Any:
    """1 / Γ(x). By reflection below ½, so that it has derivatives at the poles of Γ."""
    whole = floor(x + 0.5)
    sine = primitive("sin")(math.pi * (x - whole)) * (1.0 - 2.0 * _remainder(whole, 2.0))
    return where(lt(x, 0.5), chain(sine, _gamma(1.0 - x)) / math.pi, divide(1.0, _gamma(x)))


def _binom(n: Any, k: Any) -> Any:
    inside = divide(exp(-_betaln(n - k + 1.0, k + 1.0)), n + 1.0)
    outside = _gamma(n + 1.0) * _rgamma(k + 1.0) * _rgamma(n - k + 1.0)
    outside = where(eq(n, -1), nan, outside)
    return where(lt(-1, k) * lt(k, n + 1.0) * lt(-1, n), inside, outside)


def _hurwitz(s: Any, x: Any) -> Any:
    if isinstance(s, Value) or specialised(s) not in range(2, 90):
        raise TypeError("scipy.special.zeta(s, x) takes Values as x, with a whole s from 2 to 89")
    return _zeta(s, x)


def _fraction(name: str, start: Any, terms: Callable[[Any], Terms], uses: Sequence[Any]) -> Any:
    """start + a₁/(b₁ + a₂/(b₂ + …)), by Lentz's method. `terms(k)` gives the kth two pairs.

    It goes on to twice the length at which the value seems to settle, since derivatives settle
    later. The lengths tried double, so a trace has few paths.
    """

    def step(k: Any, total: Any, upper: Any, lower: Any) -> list[Any]:
        for a, b in terms(k):
            upper, lower = b + divide(a, upper), divide(1.0, b + a * lower)
            total = total * (upper * lower)
        return [total, upper, lower]

    def is_restless(state: list[Any]) -> Any:
        return lt(1e-13, absolute(state[1] * state[2] - 1.0))

    state, settled = [start, start, 0.0], False
    if (trace := recorder()) and (arrays := trace.arrays) and any(map(trace.is_blank, uses)):
        # It is traced for many entries at once.
        half = (_MOST_TERMS if arrays.checks_now else _USUAL_TERMS) // 4
        state = arrays.iterate(step, state, half, uses)
        arrays.assume(arrays.node(eq(is_restless(state), 0)))
        return arrays.iterate(lambda k, *xs: step(k + half, *xs), state, half, uses)[0]
    for k in range(1, _MOST_TERMS // 2 + 1):
        state = step(k - 1, *state)
        if k >= 8 and k & (k - 1) == 0:
            if settled:
                return state[0]
            settled = not less(0, is_restless(state))
    raise ValueError(f"scipy.special.{name} of Values needs over {_MOST_TERMS} terms here")


def _gamma_tails(a: Any, x: Any) -> tuple[Any, Any]:
    """The regularised incomplete gamma functions, P and Q. The smaller has a fraction."""
    a = where(lt(0, a) * le(0, x), a, nan)  # which ends the fraction at once
    near = lt(x, 1)
    small_x, large_x = where(near, x, 1.0), where(near, 1.0, x)  # so that neither way overflows
    front = where(
        near,
        power(small_x, a) * exp(-x) * _rgamma(a + 1.0),
        exp(a * log(large_x) - x - _gammaln(a + 1.0)),
    )
    low = lt(x, a + 1.0)

    def terms(k: Any) -> Terms:
        odd, even = 2 * k + 1, 2 * k + 2
        series = (-(a + k) * x, a + odd), ((k + 1) * x, a + even)
        tail = ((j * (a - j), x - a + (2 * j + 1)) for j in (odd, even))
        return [
            (where(low, p, r), where(low, q, s))
            for (p, q), (r, s) in zip(series, tail, strict=True)
        ]

    small = divide(a * front, _fraction("gammainc", where(low, a, x - a + 1.0), terms, (a, x)))
    small = where(eq(x, inf), 0.0, small)
    return where(low, small, 1.0 - small), where(low, 1.0 - small, small)


def beta_tails(a: Any, b: Any, x: Any, rest: Any) -> tuple[Any, Any]:
    """The regularised incomplete beta function and its complement. `rest` is 1 − x."""
    a = where(lt(0, a) * lt(0, b) * le(0, x) * le(0, rest), a, nan)
    swap = lt(a + 1.0, x * (a + b + 2.0))  # the fraction converges fast below the mean
    a, b, x, rest = (where(swap, *pair) for pair in ((b, a), (a, b), (rest, x), (x, rest)))

    def terms(k: Any) -> Terms:
        return [
            (divide(-(a + k) * (a + b + k) * x, (a + 2 * k) * (a + (2 * k + 1))), 1.0),
            (divide((k + 1) * (b - (k + 1)) * x, (a + (2 * k + 1)) * (a + (2 * k + 2))), 1.0),
        ]

    shared = b * log(rest) - _betaln(a, b)
    front = where(eq(x, 0), power(x, a) * exp(shared), exp(a * log(x) + shared))
    small = divide(front, a * _fraction("betainc", 1.0, terms, (a, b, x)))
    return where(swap, 1.0 - small, small), where(swap, small, 1.0 - small)


def _times(x: Any, logarithm: Any, y: Any) -> Any:
    """x × logarithm, which is 0 where x is, unless y is NaN."""
    return where(eq(y, y) * eq(x, 0), chain(x, logarithm), x * logarithm)


def _rel_entr(x: Any, y: Any) -> Any:
    outside = where(eq(x, x) * eq(y, y), inf, nan)
    inside = where(eq(x, 0), 0.0, x * log(divide(x, y)))
    return where(le(0, x) * le(0, y), inside, outside)


def _exprel(x: Any) -> Any:
    far = where(eq(x, inf), inf, divide(expm1(x), x))
    return where(lt(absolute(x), 0.5), polynomial(x, _EXPREL), far)


def _boxcox(logarithm: Any, shape: Any) -> Any:
    u = where(eq(shape, shape), chain(shape, logarithm), shape)
    return where(lt(absolute(u), 0.5), logarithm * polynomial(u, _EXPREL), divide(expm1(u), shape))


def _huber(delta: Any, r: Any) -> Any:
    loss = where(le(absolute(r), delta), 0.5 * r * r, delta * (absolute(r) - 0.5 * delta))
    return where(lt(delta, 0), inf, loss)


def _pseudo_huber(delta: Any, r: Any) -> Any:
    loss = divide(r * r, 1.0 + sqrt(1.0 + power(divide(r, delta), 2)))
    return where(
        lt(delta, 0), inf, where(eq(delta, 0) + eq(r, 0) * (1.0 - lt(0, delta)), 0.0, loss)
    )


SPECIAL: dict[str, Rule] = {
    "gamma": _gamma,
    "gammaln": _gammaln,
    "loggamma": lambda x: where(lt(x, 0), nan, _gammaln(x)),
    "gammasgn": _gammasgn,
    "rgamma": _rgamma,
    "psi": _digamma,
    "_zeta": _hurwitz,
    "poch": lambda a, b: _gammasgn(a) * _gammasgn(a + b) * exp(_log_poch(a, b)),
    "gammainc": lambda a, x: _gamma_tails(a, x)[0],
    "gammaincc": lambda a, x: _gamma_tails(a, x)[1],
    "beta": _beta,
    "betaln": _betaln,
    "binom": _binom,
    "betainc": lambda a, b, x: beta_tails(a, b, x, 1.0 - x)[0],
    "betaincc": lambda a, b, x: beta_tails(a, b, x, 1.0 - x)[1],
    "erf": primitive("erf"),
    "erfc": _erfc,
    "erfcx": lambda x: divide(2 / ROOT_2PI, _hazard(ROOT_2 * x)),
    "erfinv": primitive("erfinv"),
    "erfcinv": lambda x: _ndtri(0.5 * x) / -ROOT_2,
    "ndtr": lambda x: 0.5 * _erfc(x / -ROOT_2),
    "log_ndtr": primitive("log_ndtr"),
    "ndtri": _ndtri,
    "expit": primitive("sigmoid"),
    "log_expit": lambda x: -_softplus(-x),
    "logit": lambda p: log(p) - log1p(-p),
    "xlogy": lambda x, y: _times(x, log(y), y),
    "xlog1py": lambda x, y: _times(x, log1p(y), y),
    "entr": lambda x: where(lt(x, 0), -inf, -_times(x, log(x), x)),
    "rel_entr": _rel_entr,
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "exprel": _exprel,
    "boxcox": lambda x, shape: _boxcox(log(x), shape),
    "boxcox1p": lambda x, shape: _boxcox(log1p(x), shape),
    "huber": _huber,
    "pseudo_huber": _pseudo_huber,
}
PUBLIC_NAMES = sorted({"psi": "digamma", "_zeta": "zeta"}.get(name, name) for name in SPECIAL)
