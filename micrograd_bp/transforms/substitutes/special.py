"""The functions of `scipy.special` that are no ufuncs, and so never ask a Value."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from math import factorial, inf
from typing import Any

import numpy as np

from ...arrays import RULES as UFUNCS
from ...arrays.entries import detach
from ...arrays.value_array import as_array, each
from .buffers import has_values
from .operands import bare, operand


def _top(x: Any, axis: Any) -> Any:
    top = each(detach, np.max(x, axis, keepdims=True))
    return np.where(np.isfinite(top), top, 0.0)


def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: bool = False
) -> Any:
    a = np.atleast_1d(as_array(operand(a)))
    if b is None and not return_sign:
        return np.logaddexp.reduce(a, axis, keepdims=keepdims)
    a, b = np.broadcast_arrays(a, operand(1.0 if b is None else b))
    top = _top(np.where(b == 0, -inf, as_array(a)), axis)
    # A weight of 0 has a slope, but may not meet an exponential that overflows.
    total = np.sum(
        b * np.exp(np.minimum(a - top, np.where(b == 0, 700.0, inf))), axis, keepdims=True
    )
    results = np.log(abs(total) if return_sign else total) + top, np.sign(total)
    size, sign = (x if keepdims else bare(np.squeeze(x, axis)) for x in results)
    return (size, sign) if return_sign else size


def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = operand(x)
    x = x - _top(x, axis)
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def _polygamma(n: Any, x: Any) -> Any:
    if has_values(n):
        raise TypeError("scipy.special.polygamma does not take Values as its order")

    def of_order(k: int) -> Any:
        if not k:
            return each(UFUNCS["psi"], operand(x))
        return (
            (-1) ** (k + 1)
            * float(factorial(k))
            * each(partial(UFUNCS["_zeta"], k + 1), operand(x))
        )

    first, *others = np.unique(n).astype(int).tolist()
    found = of_order(first) + np.zeros(np.shape(n))
    return reduce(lambda y, k: np.where(np.equal(n, k), of_order(k), y), others, found)


RULES: dict[str, Callable[..., Any]] = {
    "logsumexp": _logsumexp,
    "log_softmax": _log_softmax,
    "softmax": lambda x, axis=None: np.exp(_log_softmax(x, axis)),
    "polygamma": _polygamma,
    "factorial": lambda n: bare(
        np.where(operand(n) < 0, 0.0, each(UFUNCS["gamma"], operand(n) + 1))
    ),
}
