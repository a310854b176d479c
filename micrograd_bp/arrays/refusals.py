"""Errors for what cannot take Values. Each names the call, and a way round."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable
from functools import partial, wraps
from types import FrameType
from typing import NamedTuple, ParamSpec, TypeVar

from ..borrowing import showing
from ..user_lines import describe, raised_at
from .special import PUBLIC_NAMES

P = ParamSpec("P")
T = TypeVar("T")

_NUMBERS = "If no gradient should pass through it, give it the numbers: [v.data for v in xs]"
_PRIMITIVE = (
    "If you know its derivative, make it an op: "
    "g = bp.primitive(function, lambda x, y: (slope_at(x),))"
)
_COMPLEX = f"Values are real. Write the real and the imaginary part apart. {_PRIMITIVE}"
_WAYS_ROUND = {
    r"fft": "Values are real. Multiply by a matrix of cosines and one of sines, or use np.convolve",
    r"roots": "Its results may be complex. For a real root, use scipy.optimize.brentq",
    r"polyfit": "Use np.linalg.lstsq(np.vander(x, degree + 1), y)",
    r"interpolate": f"np.interp does, in all its arguments. {_PRIMITIVE}",
    r"scipy\.linalg": "Its solve, cholesky, eigh, svd, qr, lstsq and expm do, and their kin",
    r"scipy\.(integrate|optimize)": "quad, odeint, solve_ivp and the root finders do",
    r"scipy\.special": f"These do: {', '.join(PUBLIC_NAMES)}. {_PRIMITIVE}",
    r"scipy": f"Write this step with NumPy. {_PRIMITIVE}",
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
    advice = next((way for key, way in _WAYS_ROUND.items() if re.search(key, name)), _NUMBERS)
    name = name if name.startswith("scipy.") else f"np.{name}"
    return TypeError(f"{name} does not take Values. {advice}")


def float_buffer(name: str, buffer: object = None) -> TypeError:
    getattr(buffer, "take_values", object)()  # one in a derivative's private copy may yet do so
    return TypeError(
        f"np.{name} cannot put Values in an array of numbers. Write a = a + b for a += b, or "
        "make a buffer that holds Values: bp.array(np.zeros(n)). For a derivative in floats, "
        "write bp.evaluate(bp.grad(f))"
    )


class _Quiet(NamedTuple):
    """SciPy's C code prints a Value's refusal as if it had ended the program, and then raises."""

    usual: Callable[..., object]

    def __call__(self, kind: type, error: BaseException, place: object) -> None:
        if not re.search(rf"Value|{_ABOUT_OBJECTS}", str(error)):
            self.usual(kind, error, place)


def explained(run: Callable[P, T]) -> Callable[P, T]:
    """For a function that calls the user's with Values."""

    @wraps(run)
    def wrapper(*args: P.args, **options: P.kwargs) -> T:
        try:
            if "scipy.optimize" not in sys.modules or type(sys.excepthook) is _Quiet:
                return run(*args, **options)
            return showing(
                [sys], "excepthook", [_Quiet(sys.excepthook)], partial(run, *args, **options)
            )
        except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
            _explain(error)
            raise

    return wrapper


def _explain(error: Exception) -> None:
    """If `error` came from code that hides Values from our hooks, raise one that says so."""
    if "does not take Values" in str(error):
        return  # it is explained already
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    calls = [(frame.f_globals.get("__name__", ""), _name(frame)) for frame in frames]
    line = raised_at(error, ("", 0))
    # A solver calls the user's code, so the call to blame is the first after their last.
    last = max((k for k, x in enumerate(frames) if x.f_code.co_filename == line[0]), default=0)
    inside = [(module, name) for module, name in calls[last:] if re.match(r"scipy\.[a-z]", module)]
    if re.search("'complex'.*'Value'|'Value'.*'complex'|got complex", str(error)):
        raise TypeError(describe(line, f"this does not take Values. {_COMPLEX}")) from error
    if inside and re.search(rf"{_ABOUT_OBJECTS}|[Oo]bject|Value", str(error)):
        module, name = next((x for x in inside if not x[1].startswith("_")), inside[0])
        raise unsupported(".".join([*module.split(".")[:2], name])) from error
    in_pandas = [name for module, name in calls if module.startswith("pandas.")]
    in_pandas = [name for name in in_pandas if name != "wrapper"]
    if in_pandas and re.search("[Oo]bject|Value|numeric", str(error)):
        raise TypeError(f"{in_pandas[0]} of pandas does not take Values. {_PANDAS}") from error
    if re.search(_ABOUT_OBJECTS, str(error)):
        raise TypeError(
            f"this call does not take Values in a plain array ({error}). {_PLAIN}"
        ) from error
    if str(error).startswith("turning a Value into a float") and line[1]:
        advice = _COMPLEX if "cmath" in frames[last].f_code.co_names else _PRIMITIVE
        raise TypeError(
            describe(line, f"this does not take Values, since {error}. {advice}")
        ) from error


def _name(frame: FrameType) -> str:
    """That of the function, or of the class whose object is made or called."""
    name = frame.f_code.co_name
    is_special = name.startswith("__") and "self" in frame.f_locals
    return type(frame.f_locals["self"]).__name__ if is_special else name
