"""Errors for what cannot take Values. Each names the call, and a way round."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from .special import PUBLIC_NAMES

P = ParamSpec("P")
T = TypeVar("T")

_NUMBERS = "If no gradient should pass through it, give it the numbers: [v.data for v in xs]"
_WAYS_ROUND = {
    r"fft": "Values are real. Multiply by a matrix of cosines and one of sines, or use np.convolve",
    r"linalg|roots|polyfit": "Of np.linalg, solve, inv, det, slogdet, cholesky, matrix_power and "
    "norm do; least squares is np.linalg.solve(X.T @ X, X.T @ y)",
}
_SPECIAL = ", ".join(PUBLIC_NAMES)
# For code that turns its arguments into plain arrays first, and so never reaches our hooks.
_LIBRARIES = {
    "scipy.stats": f"Write the density with NumPy and these of scipy.special: {_SPECIAL}",
    "scipy.linalg": "Use np.linalg's solve, inv, det, slogdet or cholesky",
    "scipy.special": "For logsumexp write np.logaddexp.reduce(x, axis), for softmax "
    "np.exp(x - np.logaddexp.reduce(x, axis, keepdims=True)), and for polygamma(1, x) zeta(2, x). "
    f"These take Values: {_SPECIAL}",
    "scipy.integrate": "Write the steps as a loop, or use np.trapezoid",
}
_PANDAS = "Take them out with bp.array(series), and use NumPy on that, as in bp.array(r).mean()"
_PLAIN = (
    "np.array([...]) and np.asarray give a plain array of objects, which NumPy does not hand to "
    "micrograd_bp. Write bp.array([...]) or np.stack([...]) in their place"
)
_ABOUT_OBJECTS = (
    r"dtype\('O'\)|not supported for the input types|no callable \w+ method"
    r"|'(float|int|bool)' object has no attribute '(arctan2|fmod|hypot)'"
)


def unsupported(name: str) -> TypeError:
    if name.startswith("scipy."):
        return TypeError(f"{name} does not take Values. These of scipy.special do: {_SPECIAL}")
    advice = next((way for key, way in _WAYS_ROUND.items() if re.search(key, name)), _NUMBERS)
    return TypeError(f"np.{name} does not take Values. {advice}")


def float_buffer(name: str) -> TypeError:
    return TypeError(
        f"np.{name} cannot put Values in an array of numbers. Write a = a + b for a += b, or "
        "make a buffer that holds Values: bp.array(np.zeros(n)). For a derivative in floats, "
        "write bp.evaluate(bp.grad(f))"
    )


def explained(run: Callable[P, T]) -> Callable[P, T]:
    """For a function that calls the user's with Values."""

    @wraps(run)
    def wrapper(*args: P.args, **options: P.kwargs) -> T:
        try:
            return run(*args, **options)
        except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
            _explain(error)
            raise

    return wrapper


def _explain(error: Exception) -> None:
    """If `error` came from code that hides Values from our hooks, raise one that says so."""
    if "does not take Values" in str(error):
        return  # it is explained already
    calls = [
        (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    inside = [(module, name) for module, name in calls if re.match(r"scipy\.[a-z]", module)]
    if inside and re.search(rf"{_ABOUT_OBJECTS}|[Oo]bject|Value", str(error)):
        module, name = ".".join(inside[0][0].split(".")[:2]), inside[0][1]
        advice = _LIBRARIES.get(module, "Write this step with NumPy")
        raise TypeError(f"{name} of {module} does not take Values. {advice}") from error
    in_pandas = [name for module, name in calls if module.startswith("pandas.")]
    in_pandas = [name for name in in_pandas if name != "wrapper"]
    if in_pandas and re.search("[Oo]bject|Value|numeric", str(error)):
        raise TypeError(f"{in_pandas[0]} of pandas does not take Values. {_PANDAS}") from error
    if re.search(_ABOUT_OBJECTS, str(error)):
        raise TypeError(
            f"this call does not take Values in a plain array ({error}). {_PLAIN}"
        ) from error
