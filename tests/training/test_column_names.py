"""A model that was fitted on named columns reads later tables by name."""

import copy
import pickle
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal, assert_equal

import micrograd_bp as bp
from micrograd_bp.sklearn import MLPRegressor

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 2)), columns=["a", "b"], index=RNG.permutation(40))
Y = pd.DataFrame({"u": X.a > X.b, "v": X.a <= X.b}).astype(float)
PLAIN = X.to_numpy(), Y.to_numpy()


def flipped(table):
    return table.iloc[:, ::-1]


def network():
    return bp.MLP(2, [3, 2], activation="tanh", seed=0)


def fitted(model, X=X, Y=Y, params=None, **options):
    bp.train(model, X, Y, bp.SGD(params or model.parameters(), 0.1), jit=False, **options)
    return model


def validated(model, X, Y):
    optimizer = bp.SGD(model.parameters(), 0.1)
    return bp.train(model, *PLAIN, optimizer, validation=(X, Y), jit=False).validation_loss


def first(table):
    return table.iloc[0] if hasattr(table, "iloc") else table[0]


def checked(model, X, Y):
    truth = bp.analytic.backprop(model.weights, model.biases, *PLAIN, model.activations)
    return bp.cross_check(model, X, Y, dW=truth.dW).ok


READ_X = {
    "predict": lambda m, X, Y: bp.predict(m, X),
    "jitted": lambda m, X, Y: bp.predict(bp.jit(m), X[:2]),
    "a row": lambda m, X, Y: bp.predict(m, first(X)),
    "a list of rows": lambda m, X, Y: bp.predict(m, [first(X)] * 2),
    "a call": lambda m, X, Y: [y.data for y in m(first(X))],
    "forward": lambda m, X, Y: [y.data for y in m.forward(first(X)).z[0]],
}
READ_BOTH = {
    "train": lambda m, X, Y: fitted(m, X, Y).get_vector(),
    "train on a row": lambda m, X, Y: fitted(m, first(X), first(Y)).get_vector(),
    "validation": validated,
    "objective": lambda m, X, Y: bp.objective(m, X, Y, jit=False)(m.get_vector()),
    "diagnose": lambda m, X, Y: str(bp.diagnose(m, X, Y)),
    "cross_check": checked,
    "explain": lambda m, X, Y: str(bp.explain(m, first(X), first(Y))),
    "draw_network": lambda m, X, Y: bp.viz.draw_network(m, first(X), first(Y)).source,
    "plot_boundary": lambda m, X, Y: bp.viz.plot_boundary(m, X, Y, Figure().gca()).get_title(),
}
READERS = READ_X | READ_BOTH


@pytest.mark.parametrize("name", READERS)
def test_every_call_goes_by_name(name):
    def read(X, Y):
        return READERS[name](fitted(network()), X, Y)

    expected = read(*PLAIN)
    assert_equal(read(flipped(X), Y), expected)
    assert_equal(read(X, flipped(Y)), expected)
    assert_equal(read(*map(pd.DataFrame, PLAIN)), expected)
    with pytest.raises(ValueError, match=r"X does not.*missing \['b'\], unexpected \['c'\]"):
        read(X.rename(columns={"b": "c"}), Y)
    with pytest.raises(ValueError, match=r"missing \[\], unexpected \['c'\]"):
        read(X.assign(c=0.0), Y)
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        read(X[["a", "a"]], Y)
    if name in READ_BOTH:
        with pytest.raises(ValueError, match=r"Y does not.*missing \['v'\]"):
            read(X, Y.rename(columns={"v": "w"}))


def test_validation_in_the_first_fit():
    def losses(X, Y, validation):
        model = network()
        optimizer = bp.SGD(model.parameters(), 0.1)
        return bp.train(model, X, Y, optimizer, validation=validation, jit=False).validation_loss

    for pair in ((X, Y), [*map(pd.DataFrame, PLAIN)]):
        assert losses(*pair, [*map(flipped, pair)]) == losses(*PLAIN, PLAIN)


@dataclass(frozen=True, slots=True)
class Frozen(bp.Module):
    net: bp.MLP

    def __call__(self, x):
        return self.net(x)


def by_objective():
    bp.objective(model := network(), X, Y)
    return model


def wrapped(wrap):
    net = network()
    return fitted(wrap(net), params=net.parameters())


MODULES = {
    "MLP": lambda: fitted(network()),
    "Layer": lambda: fitted(bp.Layer(2, 2, False, seed=0)),
    "Neuron": lambda: fitted(bp.Neuron(2, False, seed=0), Y=Y.u),
    "GRNN": lambda: bp.GRNN(X, Y),
    "slots": lambda: fitted(Frozen(network())),
    "objective": by_objective,
    "estimator": lambda: MLPRegressor(2, tol=9, random_state=0).fit(X, Y).model_,
}
MODELS = MODULES | {
    "function": lambda: wrapped(lambda net: lambda x: net(x)),
    "partial": lambda: wrapped(partial),
    "method": lambda: wrapped(lambda net: net.__call__),
}


def goes_by_name(model):
    return np.array_equal(bp.predict(model, flipped(X)[:3]), bp.predict(model, PLAIN[0][:3]))


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_model_learns_names(name):
    assert goes_by_name(MODELS[name]())
    assert not goes_by_name(network()) and not goes_by_name(network().__call__)


@pytest.mark.parametrize("name", ["MLP", "Layer", "Neuron", "GRNN"])
def test_a_call_takes_a_series_by_name(name):
    model = MODULES[name]()
    assert repr(model(first(flipped(X)))) == repr(model(PLAIN[0][0]))


@pytest.mark.parametrize("name", MODULES)
def test_names_survive_copies_and_files(name, tmp_path):
    model = MODULES[name]()
    bp.save(model, tmp_path / "model")
    loaded = bp.load(tmp_path / "model")
    if isinstance(state := loaded, dict):
        loaded = MODULES[name]()
        vars(loaded).update(feature_names_in_=None, target_names_in_=None)
        loaded.load_state_dict(state)
    for twin in (loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert goes_by_name(twin) and twin.target_names_in_ == model.target_names_in_


def test_a_held_grnn_gets_its_names_back_with_its_rows(tmp_path):
    bp.save(Frozen(bp.GRNN(X, Y)), tmp_path / "model")
    model = Frozen(bp.GRNN(flipped(X), Y))
    model.load_state_dict(bp.load(tmp_path / "model"))
    assert model.net.feature_names_in_ == ("a", "b") and model.feature_names_in_ is None


@pytest.mark.parametrize(
    "labels",
    [
        [2019, 2020],
        [1, 0],
        [0, 1],
        [0.5, "é"],
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]),
        pd.date_range("2020", periods=2),
    ],
    ids=str,
)
def test_labels_of_any_type(labels, tmp_path):
    table = X.set_axis(labels, axis=1)
    bp.save(fitted(network(), table), tmp_path / "model")
    model = bp.load(tmp_path / "model")
    assert_array_equal(bp.predict(model, flipped(table)), bp.predict(model, PLAIN[0]))


def test_names_are_no_parameters():
    assert_equal(fitted(network()).state_dict(), fitted(network(), *PLAIN).state_dict())


def test_a_model_of_one_input_checks_a_series_name():
    model = fitted(bp.MLP(1, [1], seed=0), X.a, Y.u)
    expected = bp.predict(model, X.a.to_numpy())
    for same in (X.a, X[["a"]], X.a.rename(None)):
        assert_array_equal(bp.predict(model, same), expected)
    assert bp.predict(model, first(X[["a"]])) == pytest.approx(expected[:1])
    with pytest.raises(ValueError, match=r"missing \['a'\], unexpected \['b'\]"):
        bp.predict(model, X.b)


def test_class_numbers_after_one_hot_columns_are_no_row():
    def weights(*pair):
        model = fitted(network(), loss="cross_entropy")
        return fitted(model, *pair, loss="cross_entropy").get_vector()

    assert_array_equal(weights(X[:2], Y.v[:2]), weights(PLAIN[0][:2], PLAIN[1][:2, 1]))


def test_fitting_on_other_columns_on_purpose():
    model, other = fitted(network()), X.set_axis(["c", "d"], axis=1)
    with pytest.raises(ValueError, match=r"model\.feature_names_in_ = None"):
        fitted(model, other)
    assert fitted(model, other.to_numpy()).feature_names_in_ == ("a", "b")
    model.feature_names_in_ = None
    assert fitted(model, other).feature_names_in_ == ("c", "d")


def test_a_refused_call_teaches_no_names():
    model = network()
    with pytest.raises(ValueError, match="validation"):
        fitted(model, validation=(X[["a"]], Y))
    with pytest.raises(ValueError, match="more than one column"):
        fitted(model, X[["a", "a"]])
    assert model.feature_names_in_ is None


def test_a_model_that_cannot_keep_names_is_refused_them():
    class Slotted:
        __slots__ = ()

        def __call__(self, x):
            return net(x)

    net = network()
    with pytest.raises(TypeError, match=r"no __dict__.*bp\.Module"):
        fitted(Slotted(), params=net.parameters())
    fitted(Slotted(), *map(pd.DataFrame, PLAIN), params=net.parameters())
    assert_array_equal(net.get_vector(), fitted(network()).get_vector())


def test_names_go_with_a_state_dict():
    model, twin = fitted(network()), network()
    twin.load_state_dict(pickle.loads(pickle.dumps(model.state_dict())))
    assert_array_equal(bp.predict(twin, flipped(X)), bp.predict(model, X))


def test_what_goes_by_position_refuses_another_order():
    model = fitted(network())
    assert_equal(bp.evaluate(model)(first(X)), bp.predict(model, X, jit=False)[0])
    assert bp.vmap(model)(X)[1][0].data == model(first(X))[1].data
    with pytest.raises(ValueError, match="not in the order"):
        bp.vmap(model)(flipped(X))
    with pytest.raises(TypeError, match="x is a pandas object"):
        bp.jacobian(model)(first(flipped(X)))


def test_a_file_keeps_constant_series_and_frames(tmp_path):
    model = network()
    model.mean, model.table = X.mean().rename("mean"), X.assign(n=range(40), on=X.a > 0)
    bp.save(model, tmp_path / "model")
    loaded = bp.load(tmp_path / "model")
    pd.testing.assert_series_equal(loaded.mean, model.mean, check_exact=True)
    pd.testing.assert_frame_equal(loaded.table, model.table, check_exact=True)
