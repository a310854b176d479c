"""The op table's rules on registers.

One number goes to the C library, like Python's own `math`. A vector does too, lane by lane,
except for the functions that have SIMD forms in `elementary`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from types import FunctionType
from typing import Any

from ...extra_ops.singularities import DOUBLE, ONE_SIDED, PRODUCTS, ROOT, SINGULAR, kinds
from ...extra_ops.user_ops import CALLBACKS
from ...op_table import rebind
from ..lowering.tape import ELEMENTWISE
from . import callbacks
from .elementary import FORMS, sigmoid_and_slope, tanh_and_slope, whole_power
from .registers import Reg, agree, branchless, is_constant, libm, select

__all__ = ["WITH_SLOPE", "by_factor", "chain", "forward", "own_forms", "tanh_and_slope", "terms"]

WITH_SLOPE = {"tanh": tanh_and_slope, "sigmoid": sigmoid_and_slope}
_PRODUCTS = {*PRODUCTS, "mul_add", "mul_sub", "mul_rsub"}
_own_forms = ContextVar("own_forms", default=False)


@contextmanager
def own_forms() -> Iterator[None]:
    """Within it one number takes the SIMD forms too, so that its bits do not depend on width."""
    token = _own_forms.set(True)
    try:
        yield
    finally:
        _own_forms.reset(token)


class _Indicator(Reg):
    """1 where a condition holds and 0 elsewhere. As a local derivative it is only a mask."""

    def __init__(self, condition: Reg) -> None:
        self.number, self.condition = select(condition, 1.0, 0.0), condition
        super().__init__(self.number.name, self.number.element, self.number.width)

    def __rsub__(self, other: Any) -> Reg:
        return _Indicator(~self.condition) if is_constant(other, 1) else other - self.number


def forward(name: str, *args: Any) -> Reg:
    regs = agree(*(x if isinstance(x, Reg) else float(x) for x in args))
    if name in FORMS and (regs[0].width > 1 or _own_forms.get()):
        if name == "power" and isinstance(args[1], float) and abs(args[1]) in range(2, 17):
            return whole_power(regs[0], int(args[1]))
        return FORMS[name](*regs)
    if name in CALLBACKS:
        return callbacks.forward(name, regs)
    if name in ("lt", "le", "eq"):
        return _Indicator(getattr(operator, name)(*regs))
    formula = ELEMENTWISE[name][1]
    if formula.__module__ == "math":
        return libm(formula.__name__, *regs)
    return agree(branchless(_bound(formula), *regs), regs[0])[0]


def partials(name: str, *numbers: Reg) -> Sequence[Any]:
    return _bound(ELEMENTWISE[name][2])(*numbers)  # type: ignore[no-any-return]


def chain(upstream: Reg, local: Any) -> Reg:
    """upstream × local, where 0 times anything is 0."""
    if isinstance(local, _Indicator):
        return select(local.condition, upstream, 0.0)
    if isinstance(local, Reg):
        return select((upstream == 0.0) | (local == 0.0), 0.0, upstream * local)
    return agree(0.0, upstream)[0] if is_constant(local, 0) else upstream * local


def by_factor(upstream: Reg, local: Reg, own: Reg, square: Reg) -> Reg:
    """`chain` in a product of two active factors. If both are 0, only a square absorbs an inf."""
    return select(
        (upstream == 0.0) | ((local == 0.0) & ((own != 0.0) | square)), 0.0, upstream * local
    )


def terms(
    name: str, bits: int, upstream: Reg, numbers: Sequence[Reg], square: Reg
) -> Iterator[tuple[int, Reg]]:
    """What each operand in `bits` gains. `square`: whether the first two are one slot.

    A tape has no marks, so wherever they would decide 0 × inf, it gives NaN.
    """
    locals_ = partials(name, *numbers)
    keys = [k if bits >> k & 1 else None for k in range(len(numbers) - 1)]
    for k in (k for k in keys if k is not None):
        if name in _PRODUCTS and k < 2 and bits & 3 == 3:
            yield k, by_factor(upstream, locals_[k], numbers[k], square)
        elif name in SINGULAR:
            flat, steep, local, _ = agree(
                *kinds(forward, name, numbers, keys, k), locals_[k], upstream
            )
            absorbed = ((upstream == 0.0) & (steep < ROOT)) | ((local == 0.0) & (flat < DOUBLE))
            product = select(absorbed, 0.0, upstream * local)
            if name == "power":  # its upstream 0 may hide an inf
                product = select((upstream == 0.0) & (flat == ONE_SIDED), math.nan, product)
            yield k, product
        else:
            yield k, chain(upstream, locals_[k])


@cache
def _bound(rule: Any) -> Any:
    if not isinstance(rule, FunctionType):  # from `operator`, which registers overload
        return rule
    return rebind(rule, {"math": _Math(), **{name: partial(forward, name) for name in ELEMENTWISE}})


class _Math:
    """Stands for the `math` module within a rule."""

    def __getattr__(self, name: str) -> Any:
        original = getattr(math, name)

        def function(*args: Any) -> Any:
            emitted = any(isinstance(x, Reg) for x in args)
            return libm(name, *args) if emitted else original(*args)

        return function if callable(original) else original
