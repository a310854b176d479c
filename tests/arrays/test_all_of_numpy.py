"""Every public function, ufunc and array method of NumPy: its answer, or a refusal that names it.

Nothing is listed by hand. Each is tried with many forms of arguments, and every form that NumPy
takes with floats must give the same with Values, and a derivative that passes gradcheck.
"""

import re
import warnings
from math import nan

import numpy as np
import pytest

import micrograd_bp as bp
from micrograd_bp.arrays import FUNCTIONS, RULES
from micrograd_bp.arrays.ufuncs import OBJECT_LOOPS

SMOOTH = np.array([0.9, 0.35, 0.6, 1.7])
ROUGH = [np.array([0.0, -1.5, 2.0, 2.0]), np.array([2.0, nan, 0.0, -1.0])]
DATA, INDEX = np.array([-1.0, 0.0, 0.5, 2.0]), np.array([1, 0, 1, 3])


def square(x):
    return x.reshape(2, 2)


# Each gives the arguments, and may end with the keywords.
FORMS = {
    "x": lambda x: (x,),
    "one": lambda x: (x[0],),
    "one, one": lambda x: (x[2], x[3]),
    "one, one, 3": lambda x: (x[0], x[3], 3),
    "M": lambda x: (square(x),),
    "cube": lambda x: (x.reshape(1, 2, 2),),
    "cube, 2": lambda x: (x.reshape(1, 2, 2), 2),
    "M, axis": lambda x: (square(x), {"axis": 0}),
    "M, keepdims": lambda x: (square(x), {"axis": -1, "keepdims": True}),
    "x, where": lambda x: (x, {"where": INDEX > 0, "initial": 0.5}),
    "x, x": lambda x: (x, x[::-1]),
    "x, data": lambda x: (x, DATA),
    "data, x": lambda x: (DATA, x),
    "x, 0.3": lambda x: (x, 0.3),
    "x, 2": lambda x: (x, 2),
    "M, 1": lambda x: (square(x), 1),
    "M, -2": lambda x: (square(x), -2),
    "M, 0, 1": lambda x: (square(x), 0, 1),
    "M, M": lambda x: (square(x), square(x).T),
    "v, M": lambda x: (x[2:], square(x)),
    "v, data": lambda x: (x[:2], DATA[1:3].copy()),
    "M, v": lambda x: (square(x), x[2:]),
    "three, three": lambda x: (x[:3], x[1:]),
    "x, data, data": lambda x: (x, DATA, DATA**2),
    "data, data, x": lambda x: (DATA + 0.2, DATA, x),
    "x, index": lambda x: (x, INDEX),
    "index, x": lambda x: (INDEX, x),
    "data, 1, one": lambda x: (DATA, 1, x[0]),
    "x, index, 0": lambda x: (x, INDEX, 0),
    "x, index, x": lambda x: (x, INDEX, x[::-1] * 2),
    "x, shape": lambda x: (x, (1, 4)),
    "x, index, x, 0": lambda x: (x, INDEX[:2].copy(), x[2:] * 2, 0),
    "x, 0, 1": lambda x: (x, 0.0, 1.0),
    "x, data, x": lambda x: (x, DATA, x[::-1]),
    "[x, data]": lambda x: ([x, DATA],),
    "[mask], [x]": lambda x: ([x > 0.5], [x]),
    "x, [mask], [f]": lambda x: (x, [x > 0.5], [np.square, 1.0]),
    "index, [x]": lambda x: (INDEX % 2, [x, DATA]),
    "f, 0, M": lambda x: (np.sum, 0, square(x)),
    "f, M, 0": lambda x: (np.sum, square(x), 0),
    "spec, M, M": lambda x: ("ij,jk->k", square(x), square(x)),
    "x, float": lambda x: (x, float),
    "x, int": lambda x: (x[[0, 2, 3]], int),
}

# These are about an array's type, text or memory, which are those of an object array.
NOT_ABOUT_NUMBERS = """
array2string array_repr array_str base byteswap can_cast ctypes data dtype dump dumps einsum_path
empty_like flags getfield isscalar may_share_memory result_type setfield setflags shares_memory
tobytes view
"""
# These change a setting, do input or output, or take no array of numbers.
NOT_CALLED = r"test|info|show_|set|save|load|^from|genfromtxt|options|tofile|nested|^empty$"
# These take no floats, or NumPy does not look for Values among their arguments.
NO_FLOATS = r"""(?x)
bitwise_.* | invert | (gcd|lcm|left_shift|right_shift).* | (ldexp|matmul|matvec|vecdot|vecmat)\..*
| (divmod|(not_)?equal|(greater|less)(_equal)?)\.(reduce|accumulate)
| bartlett | blackman | hamming | hanning | kaiser | fft\.r?fftfreq | eye | identity | full | ones
| zeros | (mask_)?indices | ravel_multi_index | unravel_index | broadcast_shapes | (un)?packbits
| binary_repr | format_float_.* | datetime_.* | isnat | is(sub)?dtype | promote_types | typename
| get(_include|bufsize|err|errcall) | ndarray\.(choose|device|to_device)
"""


def candidates():
    for module in np, np.linalg, np.fft, np.lib.stride_tricks:
        for name in sorted(getattr(module, "__all__", ["sliding_window_view"])):
            item = getattr(module, name)
            label = f"{module.__name__}.{name}".removeprefix("numpy.")
            if isinstance(item, np.ufunc):
                if item.__name__ != name:  # a second name for the same ufunc
                    continue
                yield label, item
                for method in ("reduce", "accumulate", "outer") * (item.nin == 2):
                    yield f"{label}.{method}", getattr(item, method)
            elif callable(item) and not isinstance(item, type):
                yield label, item
    for name in dir(np.ndarray):
        if not name.startswith("_"):
            yield f"ndarray.{name}", lambda a, *args, name=name, **k: member(a, name, *args, **k)


def member(a, name, *args, **options):
    if not isinstance(a, np.ndarray):
        raise TypeError
    found = getattr(a, name)
    return found(*args, **options) if callable(found) or args or options else found


CALLS = {
    label: item
    for label, item in candidates()
    if label.split(".")[-1] not in NOT_ABOUT_NUMBERS.split()
    and (not re.search(NOT_CALLED, label.split(".")[-1]) or label.endswith("1d"))
    and not re.fullmatch(NO_FLOATS, label)
}


def flat(result):
    if isinstance(result, (tuple, list, np.flatiter)):
        return [x for part in result for x in flat(part)]
    return [] if result is None else list(np.asarray(result).flat)


def outline(result):
    """Shapes and kinds of number. Floats may have become objects."""
    if isinstance(result, (tuple, list)):
        return list(map(outline, result))
    return np.shape(result), np.asarray(result).dtype.kind.replace("O", "f")


def arguments(form, x):
    args = [a.copy() if a is DATA or a is INDEX else a for a in FORMS[form](x)]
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
    numbers, wanted = [getattr(x, "_data", x) for x in flat(found)], flat(right)
    if "partition" in label and "arg" not in label:  # NumPy promises no more than the kth
        numbers, wanted = np.sort(numbers), np.sort(wanted)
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


def forms(label):
    """All of them, but for a ufunc, whose arguments are known."""
    ufunc = getattr(CALLS[label], "__self__", CALLS[label])
    if label == "unwrap":  # its second argument is one number, though NumPy 2.6 does not insist
        return ["x", "M", "cube", "M, axis", "x, 0.3", "x, 2", "M, 0, 1"]
    if not isinstance(ufunc, np.ufunc):
        return FORMS
    if ufunc is not CALLS[label]:
        return ["v, data"] if label.endswith("outer") else ["x", "M, keepdims", "x, where"]
    if ufunc.nin == 1:
        return ["x", "one", "x, x"][: 4 - ufunc.nout]  # the last has out=
    if label == "ldexp":
        return ["x, index"]
    return ["x, x", "data, x", "one, one", "M, v", "v, M"] + ["x, data, x"] * (ufunc.nout == 1)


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


def outcome(fn, point):
    try:
        return bp.evaluate(fn)(point), bp.jacobian(fn)(point)
    except (TypeError, ValueError, ZeroDivisionError):  # a refusal, or NumPy's own error
        return ()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("label", [x for x in CALLS if FUNCTIONS.get(x) or x in RULES])
def test_a_trace_follows_the_numbers_or_is_guarded(label):
    def usable(form):
        return is_fair(CALLS[label], form) and fault(label, form, SMOOTH) == "same"

    def fn(x):
        return sum(k * y for k, y in enumerate(flat(call(CALLS[label], form, x)), 1)) + 0 * x[0]

    form, compiled = next(filter(usable, forms(label))), bp.jit(fn)
    assert outcome(fn, SMOOTH)  # at the other points, both may refuse
    for point in SMOOTH, -SMOOTH[::-1], *ROUGH:
        for found, right in zip(outcome(compiled, point), outcome(fn, point), strict=True):
            np.testing.assert_allclose(found, right, rtol=1e-12, atol=1e-13)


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
