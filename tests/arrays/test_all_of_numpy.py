"""Every public function, ufunc and array method of NumPy: its answer, or a refusal that names it.

Nothing is listed by hand. Each is tried with many forms of arguments, and every form that NumPy
takes with floats must give the same with Values, and a derivative that passes gradcheck.
"""

import warnings
from math import nan

import numpy as np
import pytest
from all_of_numpy import CALLS, FORMS, flat, forms

import micrograd_bp as bp
from micrograd_bp.arrays import FUNCTIONS, RULES
from micrograd_bp.arrays.ufuncs import OBJECT_LOOPS

SMOOTH = np.array([0.9, 0.35, 0.6, 1.7])
ROUGH = [np.array([0.0, -1.5, 2.0, 2.0]), np.array([2.0, nan, 0.0, -1.0])]
DATA, INDEX = np.array([-1.0, 0.0, 0.5, 2.0]), np.array([1, 0, 1, 3])


def outline(result):
    """Shapes and kinds of number. Floats may have become objects."""
    if isinstance(result, (tuple, list)):
        return list(map(outline, result))
    return np.shape(result), np.asarray(result).dtype.kind.replace("O", "f")


def arguments(form, x):
    args = [a.copy() if a is DATA or a is INDEX else a for a in FORMS[form](x, DATA, INDEX)]
    options = args.pop() if isinstance(args[-1], dict) else {}
    return args, options


def call(function, form, x):
    """The result, and x afterwards if that is None, since some work in place."""
    args, options = arguments(form, x := x.copy())
    if x.dtype == float and function in (np.power.reduce, np.arctan2.reduce):
        # With AVX-512, NumPy 2.4 reduces only the first float64 with the last.
        return function(*args, dtype=np.longdouble, **options).astype(float)
    result = function(*args, **options)
    return x if result is None else result


class Reached(BaseException):
    pass


class Spy(np.ndarray):
    def __array_ufunc__(self, *_, **__):
        raise Reached

    __array_function__ = __array_ufunc__

    def __gt__(self, other):
        return np.asarray(self) > other

    def __mul__(self, other):
        return self

    def __getitem__(self, key):
        return super().__getitem__((key, ...))


def is_fair(function, form):
    """Whether the first argument is an array of Values, or NumPy looks for one where it is."""
    args, options = arguments(form, SMOOTH.copy().view(Spy))
    if isinstance(args[0], Spy) and args[0].ndim:
        return True
    try:
        function(*args, **options)
    except Reached:
        return True
    except Exception:
        pass
    return False


def fault(label, form, point):
    """What is wrong with one call, or "same", "refused", or None if NumPy does not take it."""
    function = CALLS[label]
    try:
        right = call(function, form, point)
    except np.linalg.LinAlgError:
        with pytest.raises((np.linalg.LinAlgError, TypeError)):
            call(function, form, bp.array(point))
        return None
    except Exception:
        return None
    try:
        found = call(function, form, bp.array(point))
    except TypeError as error:
        names = {*label.split(".")[-2:], getattr(function, "__name__", label)} - {"ndarray"}
        if label not in FUNCTIONS or form.startswith(
            ("data", "index")
        ):  # NumPy may never have asked us
            names |= {"a Value into a float", "a Value is not an int", "in an array of numbers"}
        return "refused" if any(name in str(error) for name in names) else f"unnamed: {error}"
    except Exception as error:
        return repr(error)
    if label in ("linalg.eig", "linalg.eigvals"):  # newer NumPy types real results as complex
        drop_zero_imag = lambda x: x if np.imag(x).any() else x.real  # noqa: E731
        right = (
            right._make(map(drop_zero_imag, right))
            if label == "linalg.eig"
            else drop_zero_imag(right)
        )
    numbers, wanted = [getattr(x, "_data", x) for x in flat(found)], flat(right)
    if outline(found) != outline(right):
        return f"{outline(found)}, not {outline(right)}"
    if not all(isinstance(x, (np.number, np.bool_)) for x in wanted):
        return None  # text, or an argument handed back
    if not np.allclose(np.array(numbers, complex), wanted, 1e-12, 1e-14, equal_nan=True):
        return f"{numbers}, not {wanted}"
    if (
        np.isnan(point).any()
        or len(wanted) > 64
        or not any(isinstance(x, np.floating) for x in wanted)
    ):
        return "same"
    return derivative_fault(lambda x: flat(call(function, form, x)), point)


def derivative_fault(fn, point):
    """Differences of NumPy's own results settle most cases, and gradcheck the kinks."""
    at, steps = np.array(fn(point), float), np.eye(len(point))
    try:
        above, below = (np.array([fn(point + h * s) for s in steps], float) for h in (1e-6, -1e-6))
        agree = np.isclose(bp.jacobian(fn)(point).T, (above - below) / 2e-6, 1e-7, 1e-8)
    except (np.linalg.LinAlgError, ValueError):
        return None  # a step left the domain, or broke a tie and so changed the shape
    steady = np.maximum(abs(above - at), abs(below - at)) < 1e-4 * (abs(at) + (at == 0))
    for j, i in np.argwhere(steady & ~agree):  # at a jump or a pole there is no derivative
        report = bp.gradcheck(
            lambda t, i=i, j=j: fn(np.where(steps[j], t, bp.array(point)))[i], point[j]
        )
        if not report.ok:
            return repr(report)
    return "same"


def findings(label):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        found = {
            (form, k): fault(label, form, x)
            for form in forms(label)
            if is_fair(CALLS[label], form)
            for k, x in enumerate([SMOOTH, *ROUGH])
        }
    return {case: finding for case, finding in found.items() if finding}


@pytest.mark.parametrize("label", CALLS)
def test_numpys_answer_or_a_refusal(label):
    found = findings(label)
    assert not {case: x for case, x in found.items() if x not in ("same", "refused")}
    assert found, "no form suits it: add one to FORMS, or its name to NO_FLOATS"
    assert "same" in found.values() or label not in {*FUNCTIONS, *RULES, *OBJECT_LOOPS}


def test_it_notices_a_wrong_value_a_wrong_slope_and_a_nameless_refusal(monkeypatch):
    def refuse(a):
        raise TypeError("no")

    for rule in (lambda a: a.max()), (lambda a: np.sum(a[1:]) + a[0].detach()), None:
        monkeypatch.setitem(
            CALLS,
            "probe",
            lambda a, rule=rule: np.sum(a) if a.dtype == float else (rule or refuse)(a),
        )
        assert fault("probe", "x", SMOOTH) not in ("same", "refused", None)
