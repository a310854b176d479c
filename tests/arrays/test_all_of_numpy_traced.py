"""All of NumPy under jit: NumPy's answer at every size and in every dtype, or the eager refusal.

Only a trace's first call is validated, so each is called again on other numbers.
"""

import warnings
import zlib
from math import inf, nan

import numpy as np
import pytest
from all_of_numpy import CALLS, FORMS, forms
from numpy.testing import assert_allclose
from rounds import rounds

import micrograd_bp as bp
from micrograd_bp import pytree
from micrograd_bp.transforms import retries

SMALL, LARGE = 4, 576
DTYPES = [np.float64, np.int64, np.bool_, np.float32, np.int8, np.uint8]
# With Values, a new trace may be due: the shapes of their results depend on the numbers, they have
# an argument that must be real, or they go entry by entry.
RETRACED = """
argwhere array asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray bincount
choose compress ediff1d extract flatnonzero frexp histogram mintypecode nanmedian nanpercentile
nanquantile nextafter nonzero piecewise polymul require spacing trim_zeros union1d unique unique_all
unique_counts unique_inverse unique_values where ndarray.resize
"""
# LAPACK's SVD may never return, given an inf.
BY_SVD = "linalg.cond linalg.lstsq linalg.matrix_rank linalg.pinv linalg.svd linalg.svdvals polyfit"
JOINING = (
    "block choose column_stack concatenate dstack hstack multi_dot piecewise select stack vstack"
)


def points(size, dtype, label):
    """The first is harmless. The others have zeros, ties, NaN, inf and other indices."""
    rng = np.random.default_rng(size)
    smooth = rng.uniform(0.3, 1.8, size)
    rough = rng.choice([0.0, -1.5, 2.0, 2.0], size)
    xs = [smooth, -smooth[::-1], rough, rough.copy(), smooth.copy()]
    if np.dtype(dtype).kind == "f":
        xs[3][1], xs[4][[0, 2]] = nan, (inf, -inf)
        xs = xs[:4] if label in BY_SVD.split() else xs
    else:
        xs = [rng.integers(low, high, size) for low, high in [(1, 4), (-3, 4), (0, 2), (90, 127)]]
    for k, x in enumerate(xs):
        data = np.sort(rng.uniform(-1, 2, size))
        yield x.astype(dtype), data, rng.integers(0, size if k else min(size, 3), size)


def program(label, form):
    def run(x, data, index):
        args = list(FORMS[form](x := x.copy(), data.copy(), index.copy()))
        options = args.pop() if isinstance(args[-1], dict) else {}
        result = CALLS[label](*args, **options)
        return x if result is None else result

    return run


def outcome(run, *args):
    try:
        return pytree.leaves(run(*args))
    except Exception as error:
        return error


def is_numeric(leaves):
    kinds = (np.ndarray, np.generic, int, float)
    return not isinstance(leaves, Exception) and all(
        type(x).__module__ in ("numpy", "builtins")
        and type(x) not in (np.matrix, np.recarray)
        and isinstance(x, kinds)
        and np.asarray(x).dtype.kind in "biuf"
        and np.size(x) < 20_000
        and (np.asarray(x).dtype.kind == "f" or np.all(np.abs(np.asarray(x, float)) < 2**53))
        for x in leaves
    )


def numbers(x):
    return np.array([getattr(y, "_data", y) for y in np.asarray(x).flat], float)


def assert_alike(found, right, tolerance=1e-10):
    assert not isinstance(found, Exception), repr(found)
    for a, b in zip(found, right, strict=True):
        assert (np.shape(a), np.asarray(a).dtype) == (np.shape(b), np.asarray(b).dtype)
        a, b = numbers(a), numbers(b)
        scale = np.abs(b[np.isfinite(b)]).max(initial=0)
        assert_allclose(a, b, rtol=tolerance, atol=1e-13 * (1 + scale))


def on_data(label, form, size, dtype):
    """Returns the reasons for its traces; None if NumPy does not take the call."""
    run = program(label, form)
    compiled = bp.jit(run)
    for k, args in enumerate(points(size, dtype, label)):
        if label in ("tile", "resize") and k > 2:  # those counts would fill the memory
            break
        right = outcome(run, *args)
        if is_numeric(right):
            assert_alike(outcome(compiled, *args), right)
        elif not k:
            return None
        elif isinstance(right, Exception):
            assert type(outcome(compiled, *args)) is type(right), repr(right)
    return compiled.traces


def on_values(label, form, size):
    run = program(label, form)

    def total(x, data, index):
        parts = pytree.leaves(results := run(x, data, index))
        weights = (np.cos(np.arange(np.size(y))).reshape(np.shape(y)) for y in parts)
        return sum(np.sum(w * y) for w, y in zip(weights, parts, strict=True)) + 0 * x[0], results

    retries._substitutions.clear()  # all these programs share their code, but not their buffers
    eager, compiled = (bp.grad(f, has_aux=True) for f in (total, bp.jit(total)))
    for k, args in enumerate(points(size, float, label)):
        right = outcome(eager, *args) if is_numeric(floats := outcome(run, *args)) else None
        if not k and not (right and is_numeric(right)):
            return None
        found = outcome(compiled, *args) if right else None
        if isinstance(right, Exception):
            if type(found) is not type(right):  # a trace can follow a few calls that Values cannot
                assert not isinstance(found, Exception), repr(found)
                assert_alike(found[1:], floats)
        elif right and label == "linalg.det" and k > 3:  # inf or NaN, by the order of the products
            assert not np.isfinite(numbers(found[-1])).any()
        elif right and label.startswith("linalg.") and size == LARGE and k > 2:
            assert_alike(found[1:], floats, 1e-9)  # LAPACK spreads a NaN in its own way
        elif right:
            assert not isinstance(found, Exception), repr(found)
            assert_alike(found[1:], right[1:], 1e-9)
            if all(np.isfinite(numbers(y)).all() for y in (args[0], *right)):
                assert_alike(found[:1], right[:1], 1e-8)
    return compiled.__wrapped__.traces


def check(label, form, size, dtype):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return on_data(label, form, size, dtype) if dtype else on_values(label, form, size)
        except AssertionError as error:
            raise AssertionError(f"{label}({form}), {size} of {dtype}: {error}") from error


def usable(label):
    """NumPy looks into a list for arrays only in a few functions."""
    looks = label.split(".")[-1] in JOINING.split()
    return [form for form in forms(label) if looks or "[" not in form]


def is_quick(label):
    return zlib.crc32(label.encode()) % 24 == 0


# With AVX-512, NumPy 2.4 reduces only the first float64 with the last in these two.
LABELS = [label for label in CALLS if label not in ("power.reduce", "arctan2.reduce")]


@pytest.mark.parametrize("label", rounds(LABELS, quick=list(filter(is_quick, LABELS))))
def test_on_values(label):
    traces = {form: check(label, form, SMALL, None) for form in usable(label)}
    taken = [form for form, found in traces.items() if found]
    for form in taken[: label != "poly"]:  # 576 roots leave it no correct digit
        large = check(label, form, LARGE, None) or []
        is_excused = {label, *label.split(".")} & {*RETRACED.split()}
        if not is_excused and form in ("x", "x, x", "M", "M, M"):
            assert len(traces[form]) == 1 >= len(large), (form, traces[form], large)


@pytest.mark.parametrize("label", rounds(LABELS, quick=list(filter(is_quick, LABELS))))
def test_on_data(label):
    """Each dtype takes the next form that NumPy accepts, and the sizes take turns."""
    start = zlib.crc32(label.encode())
    for k, dtype in enumerate(DTYPES):
        size, options = (SMALL, LARGE)[(start + k) % 2], usable(label)
        turned = options[(start + 7 * k) % len(options) :] + options
        any(check(label, form, size, dtype) for form in turned if "one" not in form)


def test_it_notices_a_trace_that_is_right_only_at_first(monkeypatch):
    def careless(x):  # it drops a NaN, but only in a trace
        return np.maximum(x, 0.0) if type(x) is np.ndarray else np.where(x > 0, x, 0.0)

    monkeypatch.setitem(CALLS, "probe", careless)
    with pytest.raises(AssertionError, match="nan"):
        check("probe", "x", SMALL, np.float64)
