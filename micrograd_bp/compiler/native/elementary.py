"""The elementary functions on registers of any width, each within 2 ulp.

A lane's result depends on that lane alone. There are no tables, whose gathers would be slow.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import binding

from .assembly import F64, I64, call, now
from .emit import Variable, when
from .loader import FEATURES
from .registers import Reg, agree, fma, libm, llvm, select

_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")  # short, so that k times it is exact
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_HALF_PI = (math.pi / 2, float.fromhex("0x1.1a626330p-54"), float.fromhex("0x1.45c06e0e68948p-86"))
_FAR = 2.0**23  # below it, k times the second of those is exact
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which the low bits then hold
_TWO_BIASES = 2 * 1023
_SIGN = -(2**63)

_fused = partial(llvm, "fma")  # with one rounding, where `fma` may have two


def _economized(series: Sequence[float], low: float, high: float, terms: int) -> list[float]:
    """A power series in fewer terms, by dropping its last Chebyshev terms on [low, high]."""
    kept = list(series)
    while (degree := len(kept) - 1) >= terms:
        last = [kept[-1]]
        for k in range(degree):
            root = low + (high - low) * math.cos(math.pi * (k + 0.5) / (2 * degree)) ** 2
            last = [a - root * b for a, b in zip([0.0, *last], [*last, 0.0], strict=True)]
        kept = [a - b for a, b in zip(kept, last, strict=True)][:-1]
    return kept


def _tanh_series(terms: int) -> list[float]:
    series = [1.0]  # of the odd powers, from tanh′ = 1 − tanh²
    for n in range(1, terms):
        square = math.fsum(a * b for a, b in zip(series, series[::-1], strict=True))
        series.append(-square / (2 * n + 1))
    return series


# What follows each function's leading terms, on the range that its argument is reduced to.
_EXP = _economized([1 / math.factorial(n) for n in range(2, 16)], -0.3466, 0.3466, 10)
_TANH = _economized(_tanh_series(15)[1:], 0, 0.1202, 8)
_LOG = _economized([2 / n for n in range(3, 27, 2)], 0, 0.02944, 7)
_FINE_LOG = _economized([2 / (n * 2**n) for n in range(5, 31, 2)], 0, 0.1178, 8)
_SIN = _economized([(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 10)], 0, 0.617, 6)
_COS = _economized([(-1) ** n / math.factorial(2 * n) for n in range(2, 11)], 0, 0.617, 6)


def _polynomial(x: Reg, coefficients: Sequence[Any]) -> Reg:
    """Σ cₖ xᵏ by Estrin's scheme, whose products do not wait for one another as Horner's do."""
    while len(coefficients) > 1:
        pairs = [coefficients[k : k + 2] for k in range(0, len(coefficients), 2)]
        coefficients = [fma(pair[1], x, pair[0]) if len(pair) == 2 else pair[0] for pair in pairs]
        x = x * x if len(coefficients) > 1 else x
    return agree(coefficients[0])[0]


def _bits(x: Reg) -> Reg:
    return x.convert("bitcast", I64)


def _power_of_two(k: Reg, offset: int = 0) -> Reg:
    """Of the integer in the low bits of `k`, plus `offset`."""
    return ((k + (1023 + offset)) << 52).convert("bitcast", F64)


def _flipped(x: Reg, bits: Reg) -> Reg:
    """−x where the top one of `bits` is set."""
    return (_bits(x) ^ (bits & _SIGN)).convert("bitcast", F64)


def _clamped(x: Reg, low: float, high: float) -> Reg:
    x = select(x > high, high, x)  # NaN passes both tests
    return select(x < low, low, x)


def _shared(name: str, write: Callable[..., Reg], *regs: Reg, rare: bool = False) -> Reg:
    """Call `write` as a function, so that many uses compile once. LLVM inlines a lone use."""
    module, like = now.function.module, regs[0]
    name = f"{name}.{like.width}"
    if name not in module.functions:
        function = module.define(
            name,
            like.type,
            [like.type] * len(regs),
            lambda *names: write(*(Reg(x, F64, like.width) for x in names)),
        )
        function.linkage = "internal"
        function.attributes += ["readnone", *(("cold", "noinline") if rare else ())]
    elif "noinline" not in module.functions[name].attributes:
        module.functions[name].attributes.append("noinline")
    return like.like(call(like.type, name, regs))


# Exponentials
def _reduced(x: Reg, bias: int = 0) -> tuple[Reg, Reg, Reg]:
    """k + bias in an integer's low bits, k as a float, and x − k × _LN2_HIGH, which is exact."""
    rounded = fma(x, 1 / math.log(2), _ROUNDER + bias)
    k = rounded - (_ROUNDER + bias)
    return _bits(rounded), k, fma(k, -_LN2_HIGH, x)


def _mantissa(x: Reg, bias: int = 0) -> tuple[Reg, Reg]:
    """k + bias in an integer's low bits, and p, such that eˣ = 2ᵏ (1 + p)."""
    bits, k, r = _reduced(x, bias)
    r = fma(k, -_LN2_LOW, r)
    # Two runs of Horner's rule need fewer registers than Estrin's scheme, and exp spills them.
    square = r * r
    even: Any = _EXP[-2]
    odd: Any = _EXP[-1]
    for n in range(len(_EXP) - 4, -1, -2):
        even, odd = fma(square, even, _EXP[n]), fma(square, odd, _EXP[n + 1])
    return bits, fma(square, fma(r, odd, even), r)


def _beyond(r: Reg, low: Reg) -> Reg:
    """exp(r + low) − 1 − r."""
    whole = r + low
    return fma(whole * whole, fma(whole, _polynomial(whole, _EXP[1:]), _EXP[0]), low)


def _halves(k: Reg) -> list[Reg]:
    """Two factors of 2ᵏ, which alone can leave the normal numbers. `k` has _TWO_BIASES added."""
    half = k >> 1
    return [(part << 52).convert("bitcast", F64) for part in (half, k - half)]


def exp(x: Reg) -> Reg:
    k, p = _mantissa(_clamped(x, -746.0, 710.0), _TWO_BIASES)
    first, second = _halves(k)
    return fma(p, first, first) * second


def expm1(x: Reg) -> Reg:
    bits, k, r = _reduced(_clamped(x, -40.0, 710.0))
    scale = _power_of_two(bits, -1)  # 2ᵏ itself may overflow
    half = fma(scale, _beyond(r, k * -_LN2_LOW), fma(scale, r, scale - 0.5))
    return select(llvm("fabs", x) < 2.0**-54, x, half + half)


def _small_power_of_two(k: Reg) -> Reg:
    return _power_of_two(k, 64) * 2.0**-64  # by way of a normal number


def tanh_and_slope(x: Reg) -> tuple[Reg, Reg]:
    """By the addition formula, from u = tanh h, where exp(−2|x|) = s exp(−2h) and s = 2ᵏ."""
    size = llvm("fabs", x)
    size = select(size > 374.0, 374.0, size)
    rounded = fma(size, -2 / math.log(2), 0.5) + _ROUNDER  # upwards, so that h ≥ 0
    k = rounded - _ROUNDER
    h = fma(k, _LN2_LOW / 2, fma(k, _LN2_HIGH / 2, size))
    z = h * h
    u = fma(h * z, _polynomial(z, _TANH), h)
    s = _small_power_of_two(_bits(rounded))
    near = 1.0 - s  # exact, and so near the result that the rest's errors hardly count
    inverse = 1.0 / fma(u, near, 1.0 + s)
    share = s * inverse
    result = fma(share, fma(u, 3.0 - s, -near), near)
    return llvm("copysign", result, x), share * (inverse * fma(u * -4.0, u, 4.0))


def sigmoid_and_slope(x: Reg) -> tuple[Reg, Reg]:
    below = -llvm("fabs", x)
    k, p = _mantissa(select(below < -746.0, -746.0, below))
    scale = _small_power_of_two(k)
    small = fma(p, scale, scale)
    large = 1.0 / (1.0 + small)
    return select(x < 0.0, small * large, large), small * large * large


# Logarithms
def _split(x: Reg) -> tuple[Reg, Reg]:
    """k and f, such that x = 2ᵏ (1 + f) and 1 + f is from √½ to √2."""
    subnormal = x < 2.0**-1022
    bits = _bits(select(subnormal, x * 2.0**54, x))
    exponent = (bits + 0x00095F619980C433) >> 52  # the offset carries from √2 up
    m = (bits - ((exponent - 1023) << 52)).convert("bitcast", F64)
    k = (exponent | 0x4330000000000000).convert("bitcast", F64)
    return k - select(subnormal, 2.0**52 + 1077, 2.0**52 + 1023), m - 1.0


def _with_log_edges(x: Reg, result: Reg) -> Reg:
    edge = select(x == 0.0, -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), result, edge)


def log(x: Reg, extra: Reg | None = None) -> Reg:
    """`extra` is small, and is added before the last rounding."""
    k, f = _split(x)
    s = f / (f + 2.0)  # log(1 + f) = 2 artanh s, and 2s = f − s f
    z = s * s
    low = k * _LN2_LOW if extra is None else fma(k, _LN2_LOW, extra)
    rest = fma(s, fma(z, _polynomial(z, _LOG), -f), low)
    return _with_log_edges(x, fma(k, _LN2_HIGH, f) + rest)


def log1p(x: Reg) -> Reg:
    u = 1.0 + x
    lost = (x - (u - 1.0)) / u  # what rounding 1 + x took away
    return select(x == 0.0, x, log(u, lost))


# Powers
def _fine_log(x: Reg) -> tuple[Reg, Reg]:
    """log x as a sum of two floats, to 63 bits: a power multiplies its error by up to 745."""
    k, f = _split(x)
    half = 0.5 * f
    inverse = 1.0 / (1.0 + half)
    w = f * inverse  # log(1 + f) = w + w³/12 + w⁵/80 + …
    z = w * w
    cube = z * w
    w_low = _fused(-w, half, f - w) * inverse
    cube_low = _fused(_fused(w, w, -z), w, _fused(z, w, -cube))
    low = _fused(w_low, _fused(z, _fused(z, 1 / 16, 1 / 4), 1.0), k * _LN2_LOW)
    low = _fused(cube_low, 1 / 12, low)
    high = _fused(k, _LN2_HIGH, w)
    low += _fused(k, _LN2_HIGH, -high) + w
    series = _fused(z, _polynomial(z, _FINE_LOG[1:]), _FINE_LOG[0])
    for factor in (1 / 12, _fused(z, series, 2.0**-54 / 12)):  # the float 1/12 is that much short
        before, high = high, _fused(cube, factor, high)
        low += _fused(cube, factor, before - high)
    return _with_log_edges(x, high), low


def _power(x: Reg, y: Reg) -> Reg:
    size = llvm("fabs", x)
    high, low = _fine_log(size)
    product = y * high
    low = select(llvm("fabs", product) < 750.0, _fused(y, low, _fused(y, high, -product)), 0.0)
    product = select((y == 0.0) | (size == 1.0), 0.0, _clamped(product, -750.0, 750.0))
    bits, k, r = _reduced(product, _TWO_BIASES)
    # Only the last addition rounds by much, so a power that is a float, as 3³ is, comes out exact.
    lead = 1.0 + r
    first, second = _halves(bits)
    result = (lead + ((1.0 - lead + r) + _beyond(r, _fused(k, -_LN2_LOW, low)))) * first * second
    whole, half = llvm("rint", y) == y, 0.5 * y
    result = select(whole & (llvm("rint", half) != half), llvm("copysign", result, x), result)
    return select((x < 0.0) & (x > -math.inf) & ~whole, math.nan, result)


def power(x: Reg, y: Reg) -> Reg:
    return _shared("power", _power, x, y)


def whole_power(x: Reg, n: int) -> Reg:
    """By products that carry their rounding errors along, in a third of the steps of `power`."""
    high: Any = x
    low: Any = 0.0
    for bit in bin(abs(n))[3:]:
        for factor, slope in [(high, high + high), (x, x)][: 1 + int(bit)]:
            product = high * factor
            high, low = product, _fused(low, slope, _fused(high, factor, -product))
    if n < 0:
        inverse = 1.0 / high
        error = _fused(-low, inverse, _fused(-high, inverse, 1.0))
        answer = Variable(_fused(error, inverse, inverse))
    else:
        answer = Variable(high + low)
    size = llvm("fabs", high)
    is_odd = ~((size > 1e-280) & (size < 1e280))
    with when(is_odd.any(), rarely=True):
        answer.value = select(is_odd, power(x, agree(float(n), x)[0].spread(x.width)), answer.value)
    return answer.value


# Sines and cosines. LLVM shares nearly all the work between those of one angle.
def _wave(name: str, x: Reg) -> Reg:
    size = llvm("fabs", x)
    rounded = _fused(size, 2 / math.pi, _ROUNDER)
    k = rounded - _ROUNDER
    rough = _fused(k, -_HALF_PI[0], size)  # exact
    r = _fused(k, -_HALF_PI[1], rough)
    low = _fused(k, -_HALF_PI[2], _fused(k, -_HALF_PI[1], rough - r))
    z = r * r
    sine = r + _fused(r * z, _polynomial(z, _SIN), low)
    cosine = _fused(z, _fused(z, _polynomial(z, _COS), -0.5), 1.0)
    quarters = _bits(rounded) + int(name == "cos")
    result = _flipped(select((quarters << 63) < 0, cosine, sine), quarters << 62)
    answer = Variable(result if name == "cos" else _flipped(result, _bits(x)))

    def mend(x: Reg, near: Reg) -> Reg:
        return select(llvm("fabs", x) > _FAR, libm(name, x), near)

    with when((size > _FAR).any(), rarely=True):
        answer.value = _shared(f"far_{name}", mend, x, answer.value, rare=True)
    return answer.value


FORMS: dict[str, Callable[..., Reg]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": lambda x: tanh_and_slope(x)[0],
}
# These need exact products. A processor with no fused multiply-add leaves them to the C library.
if "+fma" in FEATURES.split(",") or binding.get_process_triple().startswith(("arm64", "aarch64")):
    FORMS |= {"sin": partial(_wave, "sin"), "cos": partial(_wave, "cos"), "power": power}
