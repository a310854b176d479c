"""Pickles and models that a released version wrote open whole, and go on as they did there."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stored_code import Gated

import micrograd_bp as bp

FIXTURES = Path(__file__).parents[1] / "fixtures"
X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


def load(name, release="220d492"):
    return pickle.loads((FIXTURES / f"{name}-{release}.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "release"),
    [("mlp", "220d492"), ("mlp", "6b9e757"), ("grnn", "6b9e757"), ("module", "6b9e757")],
)
def test_a_model_and_its_optimizers_go_on_training(name, release):
    old = load(name, release)
    for optimizer in (old["adam"], old["sgd"]):
        bp.train(old["model"], X, Y, optimizer, loss=old["loss"], epochs=3)
    assert_allclose(old["model"].get_vector(), old["later"], rtol=1e-12)


@pytest.mark.parametrize("release", ["220d492", "6b9e757"])
def test_a_history(release):
    old = load("history", release)
    assert old["history"] == bp.History(*old["curves"])


def test_a_grnn():
    old = load("grnn")
    assert (old["model"].X.tolist(), old["model"].sigma.tolist()) == (X, [0.5, 2.0])
    assert_allclose(old["model"]([0.25, 0.75]).data, old["output"], rtol=1e-14)


def test_a_graph():
    old = load("graph")
    root, leaves = old["root"], [old["x"], *old["w"]]
    assert (root._op, old["x"].label, old["x"].note) == ("total", "x", "a free attribute")
    assert [v.grad for v in leaves] == old["grads"]
    root.backward()
    assert_allclose([v.grad / 2 for v in leaves], old["grads"], rtol=1e-14)


def saved_module(path):
    model = Gated()
    model.load_state_dict(bp.load(path))
    return model


@pytest.mark.parametrize(
    ("name", "read"), [("mlp", bp.load), ("grnn", bp.load), ("module", saved_module)]
)
def test_a_saved_model(name, read):
    model = read(FIXTURES / f"{name}-6b9e757.safetensors")
    then = json.loads((FIXTURES / "saved-6b9e757.json").read_text())[name]
    assert model.get_vector().tolist() == then["vector"]
    assert_allclose(bp.predict(model, X), then["outputs"], rtol=1e-13)


@pytest.mark.parametrize("name", ["extra-ops", "cut-off", "primitive", "arrays"])
def test_a_graph_gives_the_gradients_that_it_gave(name):
    old = load(name, "6b9e757")
    old["root"].backward()
    assert old["root"].data == old["data"]
    assert_allclose([leaf.grad for leaf in old["leaves"]], old["grads"], rtol=1e-13)


def test_the_ops_keep_their_symbols():
    old = load("extra-ops", "6b9e757")
    assert [node._op for node in old["nodes"]] == old["symbols"] and len(old["nodes"]) == 23


def test_cut_off_derivatives_are_their_numbers():
    old = load("cut-off", "6b9e757")
    assert_allclose([old["slope"], *old["slopes"]], [1.5 / np.cosh(0.75) ** 2, 4.5, 3], rtol=1e-14)


def test_a_primitive():
    op = load("primitive", "6b9e757")["op"]
    assert bp.value_and_grad(bp.jit(op))(2.0) == (8, 12) and bp.hessian(op)(2.0) == 12


def test_arrays_still_act_as_arrays_of_floats():
    old = load("arrays", "6b9e757")
    matrix, solved = old["matrix"], old["solved"]
    assert (
        type(matrix) is type(solved) is type(bp.array([0.0])) and matrix[0, 1] is old["leaves"][1]
    )
    assert np.linalg.det(matrix).data == pytest.approx(1.75, rel=1e-14)
    assert_allclose([x.data for x in matrix @ solved], np.exp([2.0, 0.5]), rtol=1e-14)


def test_compiled_functions_derivatives_and_objectives():
    old = load("functions", "6b9e757")
    compiled, *others = old["functions"]
    for function, answer in zip(
        [*others, bp.evaluate(compiled)], [*old["answers"], old["answers"][-1]], strict=True
    ):
        assert_allclose(function([0.5, 2.0]), answer, rtol=1e-14)
    theta = load("mlp", "6b9e757")["model"].get_vector()
    assert_allclose(np.hstack(old["objective"](theta)), np.hstack(old["mean"]), rtol=1e-11)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator LabelBinarizer")  # scikit-learn's
def test_estimators():
    old = load("estimators", "6b9e757")
    labels, chances, numbers = old["answers"]
    assert old["classifier"].predict(X).tolist() == labels
    assert_allclose(old["classifier"].predict_proba(X), chances, rtol=1e-12, atol=1e-15)
    assert_allclose(old["regressor"].predict(X), numbers, rtol=1e-12, atol=1e-15)
