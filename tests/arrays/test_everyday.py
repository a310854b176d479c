"""Ordinary NumPy code that a plain array of objects gets silently wrong, or cannot run."""

import copy
import math
import pickle
import statistics
from math import nan

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import micrograd_bp as bp
from micrograd_bp import Value as V

MASKED = np.ma.masked_invalid([1.0, nan, 3.0])
both_ways = pytest.mark.parametrize("wrap", [lambda fn: fn, bp.jit], ids=["eager", "jit"])


@both_ways
@pytest.mark.parametrize(
    "fn, x, value, gradient",
    [
        (lambda v: np.maximum(100 * np.exp(np.sqrt(v)) - 90, 0.0), -0.04, nan, nan),
        (lambda p: np.nansum(np.log(p)), [2.0, -1.0], math.log(2), [0.5, 0]),
        (lambda x: np.sum(x * (x == bp.maximum(*x))), [1, 3], 3, [0, 1]),
        (lambda p: np.where(p, p, 1.0).sum(), [0, 2], 3, [0, 1]),
        (lambda p: np.count_nonzero(p) * p[1], [0, 2], 2, [0, 1]),
        (lambda a: np.log(np.maximum(a, 1.0)).sum(), [0.5, 2], math.log(2), [0, 0.5]),
        (lambda v: np.arctan2(1.0, v), 1.0, math.pi / 4, -0.5),
        (lambda a: np.linalg.norm(a, 1.5), [-4, 0], 4, [-1, 0]),
        (lambda p: p[0] % p[1] + p[0] // p[1] + round(p[0] / 4, 1), [7, 3], 4.8, [1, -2]),
        (lambda v: sum(divmod(7, v)) + math.ceil(v) + math.floor(v) + math.trunc(-v), 2.5, 7, -2),
        (lambda v: np.float32(2) * v.clip(0, 1).sum() + np.cbrt(np.array([v]))[0], 8.0, 4, 1 / 12),
        (lambda p: np.sqrt(np.eye(2).dot(p) * (p > 1)).max(), [1, 4], 2, [0, 0.25]),
        (lambda p: p[p.astype(int)].sum() + p.astype(float)[0], [1.2, 1.7], 4.6, [1, 2]),
        (lambda p: np.vectorize(lambda x: x if x > 0 else 0.0)(p).sum(), [1, -1], 1, [1, 0]),
        (lambda p: np.maximum(pd.Series([1.0, 3.0]), p[0]).sum(), [2], 5, [1]),
        (lambda p: p.std() + p.var(), [1, 5], 6, [-2.5, 2.5]),
        (lambda p: np.array([*p]).std() + np.array([*p]).var(), [1, 5], 6, [-2.5, 2.5]),
        (lambda p: p.real @ (p.imag + 2) + np.array([*p]).real[0], [1, 5], 13, [3, 2]),
        (lambda p: np.unwrap(p, period=4) @ [1, 2, 3], [1, 4, 6], 7, [1, 2, 3]),
        (lambda p: np.unwrap(p[:2], period=p[2])[1], [1, 8, 3], 2, [0, 1, -2]),
        (lambda p: ((p > 0) + (p > 1)) @ p + (~(p > 1)[0]) * p[0], [0.5, 2], 3, [2, 1]),
    ],
)
def test_known_answers(fn, x, value, gradient, wrap):
    found = bp.value_and_grad(wrap(fn))(x)
    assert_allclose(found[0], value, rtol=1e-15)
    assert_allclose(found[1], gradient, rtol=1e-15)


@pytest.mark.parametrize(
    "fn",
    [
        lambda m: MASKED - m,
        lambda m: m - MASKED,
        lambda m: np.ma.exp(m),
        lambda m: np.ma.multiply(2.0, m),
        lambda m: np.dot(np.ones(3) * m, MASKED),
        lambda m: np.ones(3) * m @ MASKED,
        lambda m: bp.array(MASKED) * m,
        lambda m: bp.maximum(MASKED, m),
    ],
)
def test_a_masked_array_cannot_cut_the_gradient(fn):
    with pytest.raises(TypeError, match=r"np\.ma.*compressed"):
        fn(V(0.0))


def test_the_ways_round_a_masked_array():
    assert bp.grad(lambda m: ((MASKED.compressed() - m) ** 2).sum())(0.0) == -8
    assert bp.grad(lambda m: np.nansum((MASKED.filled(nan) - m) ** 2))(0.0) == -8
    for fn in (lambda p: (p * MASKED).sum()), (lambda p: (MASKED * p).sum()):
        assert bp.grad(fn)([1.0, 1.0, 1.0]).tolist() == [1, 0, 3]


@pytest.mark.parametrize("hessian", [bp.hessian, lambda fn: bp.jacobian(bp.jit(bp.grad(fn)))])
@pytest.mark.parametrize(
    "fn",
    [
        lambda p: np.linalg.norm(p) ** 2,
        lambda p: np.sum(abs(p) ** 2),
        lambda p: np.square(np.abs(p)).sum(),
        lambda p: np.hypot(*p) ** 2,
        lambda p: abs(p) @ abs(p),
        lambda p: np.sum(np.minimum(abs(2 * p), 9) ** 2) / 4,
    ],
)
def test_a_squared_length_curves_at_0(fn, hessian):
    run = hessian(fn)
    for point in [1.0, -2.0], [0.0, 0.0]:
        assert_allclose(run(point), 2 * np.eye(2), atol=1e-15)


@pytest.mark.parametrize(
    "fn", [lambda p: (np.linalg.norm(p) / 2) ** 2, lambda p: np.cosh(np.hypot(*p))]
)
def test_a_curvature_behind_the_corner_of_a_length_is_not_made_up(fn):
    with pytest.warns(RuntimeWarning, match=r"through sqrt\(0.0"):
        assert np.isnan(bp.hessian(fn)([0.0, 0.0]).diagonal()).all()
    assert np.isnan(bp.hessian(bp.jit(fn))([0.0, 0.0]).diagonal()).all()


def test_a_squared_corner_keeps_its_own_gradient():
    size = abs(V(-3.0))
    (size**2).backward()
    assert size.grad == 6


def test_buffers():
    v, floats = V(2.0), np.zeros(3)
    with pytest.raises(TypeError, match=r"bp\.array\(np\.zeros\(n\)\)"):
        floats[0] = v
    for fill in (lambda: floats.__iadd__(v)), (lambda: np.add.at(floats, [0], v)):
        with pytest.raises(TypeError, match=r"np\.add.*bp\.array\(np\.zeros\(n\)\)"):
            fill()
    for buffer in bp.array(floats), np.zeros_like(bp.array(floats)), np.zeros(3, object):
        buffer[0] = v
        buffer += v
        np.add.at(buffer, [1, 1], v)
        np.multiply(buffer, 2, out=buffer, where=[True, True, False])
        v.grad = 0
        np.sum(np.exp(0 * buffer) * buffer).backward()
        assert v.grad == 11


def test_what_depends_on_no_value_keeps_its_type():
    p = bp.array([1.0, -2.0])
    assert np.where(p > 0, 1, 0).dtype == np.where(p, 1, 0).dtype == np.argsort(p).dtype == int
    assert np.isnan(p).dtype == (p == p).dtype == bool and np.isfinite(p[0]) is np.True_
    assert np.broadcast_arrays(p, np.ones(2))[1].dtype == float
    assert (0.9 * np.zeros_like(p) + np.exp(np.zeros_like(p))).tolist() == [1.0, 1.0]


def test_what_released_programs_rely_on():
    p = bp.array([0.0, 0.0])
    assert isinstance(p, np.ndarray) and p.dtype == object and repr(p).startswith("array([Value(")
    assert p[0] != p[1] and p[0] and p[0] in p and V(0.0) not in p
    assert not p[:1] and (p == p[::-1]).all()
    read = np.frompyfunc(lambda v: v.data, 1, 1)
    for numbers in (
        np.vectorize(lambda v: v.data)(p),
        read(p).astype(float),
        np.ones_like(p).astype(float),
    ):
        assert type(numbers) is np.ndarray and numbers.dtype == float
    for twin in copy.deepcopy(p), pickle.loads(pickle.dumps(p)), p.copy(), p.T:
        assert type(twin) is type(p)


def test_where_maximum_and_minimum_take_arrays():
    def fn(p):
        return [bp.where(p > 0, p, 5.0), bp.maximum(p, 0, p[::-1]), bp.minimum(np.zeros(2), p[1])]

    assert_array_equal(bp.evaluate(fn)([1.0, -2.0]), [[1, 5], [1, 1], [-2, -2]])
    assert bp.gradcheck(fn, [1.0, -2.0])


def test_another_array_class_gets_its_turn():
    class Other:
        def __array_ufunc__(self, *_, **__):
            return "theirs"

        __array_function__ = __array_ufunc__

    for ours in V(1.0), bp.array([1.0]):
        assert np.add(ours, Other()) == np.where(True, ours, Other()) == "theirs"


@both_ways
@pytest.mark.parametrize(
    "fn, words",
    [
        (lambda p: scipy.linalg.lu(np.diag(p)), "scipy.linalg.lu.*solve, cholesky"),
        (lambda p: statistics.NormalDist().cdf(p[0]), r"NormalDist.*bp\.primitive"),
        (lambda p: np.roots(p), "np.roots does not take.*brentq"),
        (lambda p: p.sum(dtype=int), "dtype=int"),
    ],
)
def test_a_refusal_names_the_call_and_the_way_round(fn, words, wrap):
    with pytest.raises(TypeError, match=words):
        bp.grad(wrap(fn))([1.0, 2.0])


def test_the_real_part_is_a_view():
    x = bp.array([1.0, 2.0])
    x.real[0] = 3.0
    x.real *= 2
    assert (x[0], x[1].data) == (6, 4)


@both_ways
@pytest.mark.parametrize("rows", [4, 600])
@pytest.mark.parametrize(
    "part", [lambda a: a.std(), lambda a: a.var(), lambda a: a.real, lambda a: a.imag, np.unwrap]
)
def test_what_new_numpy_does_by_private_ufuncs(part, rows, wrap):
    def fn(w, data):
        return np.sum(part(w * data)) + w * np.sum(part(data))

    derivative = bp.value_and_grad(wrap(fn))
    for data in np.random.default_rng(0).normal(0, 3, (2, rows)):
        slope = (fn(1.5 + 1e-7, data) - fn(1.5 - 1e-7, data)) / 2e-7
        assert_allclose(derivative(1.5, data), [fn(1.5, data), slope], rtol=1e-6)


def test_an_option_without_a_rule_is_named():
    with pytest.raises(TypeError, match="cov of Values: it does not take the argument 'aweights'"):
        np.cov(bp.array([1.0, 2.0]), aweights=[1, 2])
