"""Parameters as people hold them, the forward mode, and the plain loops. Each also under jit."""

import dataclasses
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import micrograd_bp as bp
from micrograd_bp import Value as V

compiled = pytest.mark.parametrize("wrap", [lambda f: f, bp.jit], ids=["eager", "jit"])
Pair = namedtuple("Pair", "a b")
W = np.arange(6.0).reshape(2, 3)


@dataclasses.dataclass(frozen=True)
class Dense:
    W: object
    b: object
    name: str = "dense"


@compiled
def test_the_gradient_has_the_nest_of_its_argument(wrap):
    def fn(p):
        layer, (a, b) = p["layers"][0], p["pair"]
        return np.sum(layer.W**2) * layer.b + a * b + np.sum(p["row"] ** 3)

    p = {"layers": [Dense(W, 2)], "pair": Pair(3.0, 4.0), "row": (1, 2), "unused": None}
    value, g = bp.value_and_grad(wrap(fn))(p)
    assert (value, g["pair"], g["unused"], g["row"].tolist()) == (131, Pair(4, 3), None, [3, 12])
    (layer,) = g["layers"]
    assert (type(layer), layer.W.tolist(), layer.b, layer.name) == (
        Dense,
        (4 * W).tolist(),
        55,
        "dense",
    )
    assert type(layer.b) is float and bp.gradcheck(wrap(fn), p)


@compiled
def test_argnums_aux_and_keywords(wrap):
    @wrap
    def fn(data, w, b, *, power=1):
        z = data @ w + b
        return np.sum(z**power), {"z": z, "rows": len(data), "note": "text"}

    args = W, [1.0, 0, 0], 1.0
    (value, aux), (dw, db) = bp.value_and_grad(fn, (1, -1), has_aux=True)(*args, power=2)
    assert (value, dw.tolist(), db) == (17, [24, 34, 44], 10)
    assert (aux["z"].tolist(), aux["z"].dtype, aux["rows"], aux["note"]) == (
        [1, 4],
        float,
        2,
        "text",
    )
    assert bp.grad(fn, argnums=2, has_aux=True)(*args)[0] == 2


@compiled
def test_jacobians_and_hessians_of_nests(wrap):
    J = bp.jacobian(wrap(lambda p: {"y": p["W"] @ p["x"], "s": p["x"].sum()}))(
        {"W": W, "x": [1, 2, 3]}
    )
    assert_allclose(J["y"]["W"], np.einsum("ik,j->ikj", np.eye(2), [1, 2, 3]))
    assert (J["y"]["x"].tolist(), J["s"]["x"].tolist(), J["s"]["W"].shape) == (
        W.tolist(),
        [1] * 3,
        (2, 3),
    )
    assert bp.hessian(wrap(lambda a, b: a**3 * b**2), (0, 1))(2.0, 3.0) == ((108, 72), (72, 16))
    H = bp.hessian(wrap(lambda p: (p[0] @ p[1]) ** 2))([np.array([1.0, 2]), np.array([3.0, 4])])
    assert H[0][1].tolist() == [[28, 12], [8, 38]] and H[1][1].tolist() == [[2, 4], [4, 8]]


@compiled
def test_forward_and_backward_agree(wrap):
    t = np.linspace(0.1, 2, 40)

    def fn(p):
        return bp.where(t > 1, (p[0] * (t - 1)) ** 0.5, np.tanh(p[1] * t)) * bp.logsumexp(p)

    x, v = np.array([0.5, -1.0]), np.array([2.0, 3.0])
    rows = np.array([bp.grad(lambda p, k=k: fn(p)[k])(x) for k in range(40)])
    assert_allclose(bp.jacobian(wrap(fn))(x), rows, rtol=1e-13)
    value, tangent = bp.jvp(wrap(fn), (x,), (v,))
    assert_allclose([value, tangent], [bp.evaluate(fn)(x), rows @ v], rtol=1e-13)


@compiled
def test_jvp_nests_with_the_others(wrap):
    f = wrap(lambda p, s: p["a"] ** 3 * s)
    assert bp.jvp(f, ({"a": 2.0}, 5.0), ({"a": 1.0}, 0.5)) == (40, 64)
    cube = wrap(lambda x: x**4)
    assert bp.jvp(bp.grad(cube), (2.0,), (1.0,)) == (32, 48)
    assert bp.grad(lambda x: bp.jvp(cube, (x,), (x,))[1])(2.0) == 128


def test_a_nest_of_derivatives_of_a_jitted_function_is_compiled():
    f = bp.jit(lambda x: x[0] ** 3 * x[1])
    assert bp.hessian(f)([1.0, 2]).tolist() == [[12, 3], [3, 0]]
    assert bp.jacobian(bp.hessian(f))([1.0, 2])[0].tolist() == [[12, 6], [6, 0]]
    assert bp.hessian(f)([2.0, 2]).tolist() == [[24, 12], [12, 0]] and len(f.traces) == 2


def test_a_hand_written_step_has_a_tall_jacobian_too():
    def double(x):
        out = V(2 * x.data, (x,), "double")
        out._backward = lambda: setattr(x, "grad", x.grad + 2 * out.grad)
        return out

    assert bp.jacobian(lambda x: [double(x), x * x])(3.0).tolist() == [2, 6]
    assert bp.jvp(double, (3.0,), (5.0,)) == (6, 10)


def test_gradcheck_names_the_entry_of_a_nest():
    report = bp.gradcheck(
        lambda p: p["W"].sum() + p["W"][1, 2].detach() * p["b"], {"W": W, "b": 2.0}
    )
    assert not report and str(report).split("\n")[2].startswith("x['W'][1, 2] ")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bp.grad(abs, 1)(1.0), TypeError, r"argnums is \(1,\), but 1"),
        (lambda: bp.grad(max, (0, -2))(1.0, 2.0), ValueError, "twice"),
        (lambda: bp.grad(abs, has_aux=True)(1.0), TypeError, "pair"),
        (lambda: bp.grad(lambda x: (x, x))(1.0), ValueError, "has_aux=True"),
        (lambda: bp.jvp(abs, 1.0, 1.0), TypeError, r"\(x,\), \(v,\)"),
        (lambda: bp.jvp(sum, ([1, 2],), ([1],)), ValueError, r"\(2,\).*\(1,\)"),
        (lambda: bp.jvp(len, ({"a": 1},), ({"b": 1},)), ValueError, "expected the nest {'a': \\*}"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@compiled
def test_vmap_and_scan_take_nests_and_axes(wrap):
    @wrap
    def fn(W, scale):
        columns = bp.vmap(
            lambda c, d: {"sum": c.sum() * d["s"], "both": (c, d["k"])}, (1, {"s": None, "k": 0})
        )
        last, ys = bp.scan(
            lambda c, x: ({"n": c["n"] + x[1]}, x[0] * c["n"]), {"n": 1}, (W, [2, 3])
        )
        return columns(W, {"s": scale, "k": [7, 8, 9]}), last, ys, bp.vmap(lambda *, x: -x)(x=W[0])

    columns, last, ys, negated = fn(W, 2.0)
    assert (columns["sum"].tolist(), columns["both"][1].tolist()) == ([6, 10, 14], [7, 8, 9])
    assert columns["both"][0].tolist() == W.T.tolist() and negated.tolist() == [0, -1, -2]
    assert last == {"n": 6} and ys.tolist() == [[0, 1, 2], [9, 12, 15]]


@compiled
def test_zero_rows(wrap):
    def fn(p, X):
        last, ys = bp.scan(lambda c, x: (c * 2, x * c), p, X)
        assert ys.shape == (0, 3)
        return bp.vmap(lambda x: x.sum() * p)(X).sum() + ys.sum() + last

    assert bp.value_and_grad(wrap(fn))(3.0, np.zeros((0, 3))) == (3, 1)


@compiled
@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda p: bp.vmap(np.add)(p, np.ones(600)), r"unequal numbers of rows: \[2, 600\]"),
        (lambda p: bp.vmap(np.sum)([[1, 2], [3]]), r"unequal lengths: \[1, 2\]"),
        (lambda p: bp.vmap(abs, 1)(p), r"axis 1 of the shape \(2,\)"),
        (lambda p: bp.vmap(abs, (0, 0))(p), "2 entries, for 1 arguments"),
        (lambda p: bp.vmap(abs, "rows")(p), "whole number or None"),
        (lambda p: bp.vmap(abs, None)(p), "nothing to map"),
        (lambda p: bp.scan(lambda c, x: (np.append(c, x), x), p, p), r"\(2,\), got \(3,\)"),
        (lambda p: bp.scan(lambda c, _: ((c[0],), None), (1, 2), length=10**7), "nest"),
        (lambda p: bp.scan(lambda c, x: (c, x), 0, p, length=3), r"\[2, 3\]"),
        (lambda p: bp.scan(lambda c, x: (c, x), 0), "xs or a length"),
    ],
)
def test_bad_loops_name_the_sizes_and_the_line(wrap, fn, message):
    with pytest.raises(ValueError, match=rf"test_nests.py, line \d+ .*: .*{message}"):
        wrap(fn)(bp.array([1.0, 2.0]))
