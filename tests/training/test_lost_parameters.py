"""Models that would train or save wrongly without a sign are refused."""

import logging
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import micrograd_bp as bp
from micrograd_bp.sklearn import MLPRegressor

X, Y, W = np.array([[1.0, 2.0], [3.0, -1.0]]), np.array([0.0, 1.0]), np.array([0.5, -2.0])


class Model(bp.Module):
    def __init__(self, forward=None, **members):
        vars(self).update(members, b=bp.Value(0.5), forward=forward)

    def __call__(self, x):
        return self.forward(self, x)


@dataclass(slots=True)
class Box:
    content: object


def train(model, **options):
    return bp.train(model, X, Y, bp.SGD(model.parameters(), 0.1), **options)


@pytest.mark.parametrize(
    "hide, message",
    [
        (lambda: 0.1 * bp.array(W), "computed from no parameter"),
        (lambda: [(bp.Value(1.0) - 0.5) / 3], "computed from no parameter"),
        (lambda: {bp.Value(1.0)}, "in a set"),
        (lambda: SimpleNamespace(w=bp.array(W)), "in a SimpleNamespace"),
        (lambda: [Box({"net": Box(bp.Neuron(2))})], "in a Box"),
        (lambda: Model(inner=Box(bp.Value(1.0))), "in a Box"),
    ],
)
def test_values_that_are_no_parameters(hide, message, tmp_path):
    model = Model(w=hide())
    for use in (model.parameters, model.state_dict, lambda: bp.save(model, tmp_path / "model")):
        with pytest.raises(TypeError, match=f"{message}.*neither trained nor saved"):
            use()


def test_a_file_without_them_still_loads():
    model = Model(w=0.1 * bp.array(W))
    model.load_state_dict({"b": 3.0})
    assert model.b.data == 3


def test_an_override_has_the_last_word():
    class Picky(Model):
        def parameters(self):
            return [*super().parameters(), self.box.content]

    model = Model(part=Picky(box=Box(bp.Value(2.0)), frozen={bp.Value(3.0)}))
    assert model.get_vector().tolist() == [0.5, 2, 0.5]
    assert model.state_dict()["parameters()"].tolist() == [2]


def test_what_else_a_model_may_hold():
    model = Model(log=logging.getLogger(), frame=pd.DataFrame(X), rng=np.random.default_rng(0))
    model.optimizer, model.owner = bp.Adam(model.parameters()), Box(model)
    model.fast, model.again = bp.jit(lambda x: model.b * x), {model.b}
    model.last, model.seen = model.fast(bp.Value(2.0)), bp.Neuron(2)([1, 2])
    assert model.parameters() == [model.b]


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize("make", [lambda m: m.b.exp(), lambda m: np.linalg.norm(bp.array(W))])
def test_a_value_that_was_computed_once(make, jit):
    model = Model(lambda m, x: m.scale * x[0] + m.b)
    model.scale = make(model)
    for use in (lambda: train(model, jit=jit), lambda: bp.objective(model, X, Y, jit=jit)):
        with pytest.raises(ValueError, match="computed before the call"):
            use()
    assert model.b.data == 0.5


def test_a_computed_weight_in_an_mlp():
    model = bp.MLP(2, [1], seed=0)
    w = model.layers[0].neurons[0].w
    w[1] = -w[0]
    with pytest.raises(ValueError, match="computed before the call"):
        train(model)


@pytest.mark.parametrize("jit", [True, False])
def test_an_mlp_that_ends_in_a_sigmoid_is_left_as_it_was(jit):
    model = bp.MLP(2, [1], output="sigmoid", seed=0)
    before = model.get_vector().tolist()
    with pytest.raises(ValueError, match='output="identity"'):
        train(model, loss="binary_cross_entropy", jit=jit)
    assert model.get_vector().tolist() == before


def test_a_memory_of_the_last_row_is_not_stale():
    def recurrent(m, x):
        m.h = m.b.exp() * m.h + x[0]
        return m.h

    model = Model(recurrent, h=0.0)
    train(model, jit=False)
    train(model, jit=False)
    assert model.b.data < 0.5


def softmax(z):
    return np.exp(z) / np.exp(z).sum()


@pytest.mark.parametrize(
    "loss, squash",
    [
        ("binary_cross_entropy", lambda z: z[0].sigmoid()),
        ("binary_cross_entropy", lambda z: expit(z[0])),
        ("binary_cross_entropy", lambda z: 1 / (1 + np.exp(-z[0]))),
        ("binary_cross_entropy", lambda z: z[0].exp() / (z[0].exp() + 1)),
        ("cross_entropy", bp.softmax),
        ("cross_entropy", softmax),
        ("cross_entropy", lambda z: [v.exp() / sum(u.exp() for u in z) for v in z]),
        ("cross_entropy", expit),
    ],
)
def test_probabilities_under_an_entropy(loss, squash):
    model = Model(lambda m, x: squash(m.b * bp.array(x)))
    for use in (
        lambda: train(model, loss=loss),
        lambda: bp.objective(model, X, Y, loss=loss),
        lambda: getattr(bp.losses, loss)(model(X[0]), 1),
    ):
        with pytest.raises(ValueError, match=r"takes logits.*twice"):
            use()


@pytest.mark.parametrize("f", [lambda z: z / (1 + np.exp(-z)), lambda z: np.exp(z) / (z + 2)])
def test_other_quotients_are_logits(f):
    loss = bp.losses.binary_cross_entropy(f(bp.Value(0.3)), 1)
    assert_allclose(loss.data, -np.log(expit(f(0.3))))


def test_constant_arrays_are_saved_and_settings_are_not(tmp_path):
    def build(seed):
        rng = np.random.default_rng(seed)
        inner = Model(order=rng.permutation(5).astype(">i2"), mask=rng.random((2, 3)).T > 0.5)
        return Model(
            lambda m, x: m.b * (m.R @ x)[0] / m.stats["spread"] + m.rows[0][0],
            R=rng.normal(size=(3, 2)).astype(np.float32),
            stats={"spread": rng.random(4).std()},
            rows=[(rng.random(), 1), [np.inf, np.array(rng.random())]],
            parts=[inner],
            dropout=seed / 2,
            **({"later": np.ones(2)} if seed else {}),
        )

    model, fresh = build(1), build(0)
    bp.save(model, tmp_path / "model")
    state = bp.load(tmp_path / "model")
    assert state.keys() == model.state_dict().keys() == {"b", "parts.0.b"}
    fresh.load_state_dict(state)
    assert fresh([1, 2]).data == model([1, 2]).data and fresh.dropout == 0
    for name in ("R", "stats", "rows", "later"):
        assert repr(getattr(fresh, name)) == repr(getattr(model, name))
    assert repr(vars(fresh.parts[0])) == repr(vars(model.parts[0]))


def test_arrays_too_large_for_a_file_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"too large.*images"):
        bp.save(Model(images=np.zeros(9_000_000), mean=W), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_an_estimators_weights_refuse_a_write():
    fitted = MLPRegressor(2, tol=9).fit(X, Y)
    for weights in (fitted.coefs_, fitted.intercepts_):
        with pytest.raises(TypeError, match="does not support item assignment"):
            weights[0] = 2 * weights[0]
