"""The closed forms, against a published example, the graph, and their own identities."""

import ast
import inspect
from functools import reduce

import mpmath
import numpy as np
import pandas as pd
import pytest
from handwritten import ERROR, F, random_net
from handwritten import backprop as by_hand
from numpy.testing import assert_allclose
from planting import MAZUR, model_of

import micrograd_bp as bp
from micrograd_bp import activations, analytic, losses
from micrograd_bp.checks.cross_check.replay import Replay

LISTS = ("z", "a", "delta", "dW", "db")
NETS = [random_net(np.random.default_rng(seed)) for seed in range(60)]


def test_mazur():
    result = analytic.backprop(**MAZUR)
    assert result.loss == pytest.approx(0.298371109, abs=1e-8)
    assert result.delta[1][0] == pytest.approx(0.138498562, abs=1e-8)
    assert result.dW[1][0, 0] == pytest.approx(0.082167041, abs=1e-8)
    assert result.dW[0][0, 0] == pytest.approx(0.000438568, abs=1e-8)


def test_everything_built_in_has_a_closed_form_and_a_witness():
    assert {rule.name for rule in analytic.ACTIVATIONS} == set(activations.NAMES) == set(F)
    assert {rule.name for rule in analytic.LOSSES} == set(losses.NAMED) == set(ERROR)
    assert {name for net in NETS for name in net["activations"]} == set(F)
    assert {net["loss"] for net in NETS} == set(ERROR)


def test_shares_no_rule_with_the_engine():
    tree = ast.parse(inspect.getsource(analytic))
    imports = [n for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and n.level]
    names = {n.module for n in imports} | {alias.name for n in imports for alias in n.names}
    assert names.isdisjoint({"ops", "engine", "functions", "derivatives", "Value", "activate"})


def test_equals_a_backprop_written_by_hand():
    for net in NETS:
        result, expected = analytic.backprop(**net), by_hand(net)
        for name in LISTS:
            for ours, theirs in zip(getattr(result, name), expected[name], strict=True):
                assert_allclose(ours, theirs, rtol=1e-11, atol=1e-13, strict=True)


def test_cross_check_compares_with_these_very_numbers():
    for net in NETS:
        result = analytic.backprop(**net)
        for (name, k), array in Replay(analytic.pose(**net))().items():
            value = array.value if name == "dW" else array.value.T
            gap = abs(value - getattr(result, name)[k])
            assert (gap <= 1e-15 * (array.scale if name == "dW" else array.scale.T)).all()


def test_a_batch_is_the_mean_of_its_samples():
    for net in NETS:
        batch = analytic.backprop(**net)
        pairs = zip(net["X"], net["Y"], strict=True)
        singles = [analytic.backprop(**{**net, "X": x, "Y": y}) for x, y in pairs]
        assert batch.loss == pytest.approx(np.mean([s.loss for s in singles]), rel=1e-12)
        for name in LISTS:
            for k, array in enumerate(getattr(batch, name)):
                stack = np.array([getattr(s, name)[k] for s in singles])
                joined = stack.mean(axis=0) if name in ("dW", "db") else stack.reshape(array.shape)
                assert_allclose(array, joined, rtol=1e-11, atol=1e-13)


def jacobians(net, z):
    """Gᵏ (Wᵏ⁺¹)ᵀ for each hidden layer, and then the last G."""
    rules = {rule.name: rule for rule in analytic.ACTIVATIONS}
    G = [np.diag(rules[f].slope(zk[0])) for f, zk in zip(net["activations"], z, strict=True)]
    return [G[k] @ W.T for k, W in enumerate(net["weights"][1:])] + G[-1:]


def test_the_recurrence_equals_the_unrolled_product():
    for net in NETS:
        result = analytic.backprop(**net)
        factors, error = jacobians(net, result.z), ERROR[net["loss"]](result.a[-1], net["Y"])[0]
        for k, delta in enumerate(result.delta):
            unrolled = reduce(np.matmul, factors[k:]) @ error
            assert_allclose(delta[0], unrolled, rtol=1e-11, atol=1e-13)


def test_the_jacobian_between_layers_is_the_graphs():
    deep = [net for net in NETS if len(net["weights"]) > 1]
    assert deep
    for net in deep:
        z = model_of(net).forward(net["X"][0].tolist()).z
        for k, expected in enumerate(jacobians(net, analytic.backprop(**net).z)[:-1]):
            for j, later in enumerate(z[k + 1]):
                later.backward()
                assert_allclose([v.grad for v in z[k]], expected[:, j], rtol=1e-11)


@pytest.mark.parametrize(
    ("activation", "f", "z"),
    [
        ("tanh", mpmath.tanh, 20),
        ("sigmoid", mpmath.sigmoid, 40),
        ("sigmoid", mpmath.sigmoid, -300),
        ("softplus", lambda z: mpmath.log1p(mpmath.exp(z)), -50),
        (bp.Gaussian(2), lambda z: mpmath.exp(-(z**2) / 4), 30),
    ],
)
def test_slopes_stay_accurate_in_the_tails(activation, f, z):
    result = analytic.backprop([[[1]]], [[0]], z, 3, [activation])
    with mpmath.workdps(200):
        assert_allclose(result.delta[0], [float(mpmath.diff(f, z) * (f(z) - 3))], rtol=1e-13)


def test_entropies_of_extreme_logits():
    def of(logits, target, loss):
        n = len(logits)
        result = analytic.backprop([np.eye(n)], [[0] * n], [logits], target, ["identity"], loss)
        return [result.loss, *result.delta[0][0]]

    tiny = np.exp(-50)
    assert of([1000, 0], 1, "cross_entropy") == [1000, 1, -1]
    assert of([50], 0, "binary_cross_entropy") == [50, 1]
    assert_allclose(of([50, 0], 0, "cross_entropy"), [tiny, -tiny, tiny], rtol=1e-13)
    assert_allclose(of([50], 1, "binary_cross_entropy"), [tiny, -tiny], rtol=1e-13)


def test_shapes_and_other_forms_of_the_same_data():
    net = random_net(np.random.default_rng(0), sizes=[2, 4, 3], rows=5, loss="cross_entropy")
    batch = analytic.backprop(**net)
    one = analytic.backprop(**{**net, "X": net["X"][0], "Y": net["Y"][0]})
    assert [z.shape for z in batch.z + one.z] == [(5, 4), (5, 3), (4,), (3,)]
    assert [g.shape for g in one.dW + one.db] == [(4, 2), (3, 4), (4,), (3,)]
    other = {
        "X": pd.DataFrame(net["X"]),
        "Y": pd.Series(net["Y"].argmax(axis=1)),
        "biases": [b[:, None].tolist() for b in net["biases"]],
        "loss": bp.losses.cross_entropy,
    }
    assert_allclose(analytic.backprop(**{**net, **other}).dW[0], batch.dW[0], rtol=1e-14)
    column = analytic.backprop([[[2]]], [[0]], [1, 2, 3], [0, 0, 0], ["identity"])
    assert column.a[0].tolist() == [[2], [4], [6]]


class Wider(bp.Gaussian):
    def __call__(self, z):
        return super().__call__(z / 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activations": ["sigmoid", lambda v: v * v]}, "custom activation.*gradcheck"),
        ({"activations": ["sigmoid", Wider()]}, "custom activation.*gradcheck"),
        ({"loss": lambda a, t: a[0]}, "custom loss.*gradcheck"),
        ({"activations": ["sigmoid", "swish"]}, "unknown activation 'swish'.*tanh"),
        ({"loss": "mse"}, "unknown loss 'mse'.*hinge"),
        ({"activations": "sigmoid"}, "one for each of the 2 layers"),
        ({"activations": ["sigmoid"]}, "one for each of the 2 layers"),
        ({"X": [1, 2, 3]}, "takes 2 inputs, but X has 3"),
        ({"X": [[1, 2]] * 3}, "X has 3 rows, but Y has 2"),
        ({"Y": [np.nan, 1]}, "not finite"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        analytic.backprop(**{**MAZUR, **change})
