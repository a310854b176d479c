"""cross_check of a model's own graph, and the report."""

import numpy as np
import pytest
from handwritten import ERROR, F, backprop, random_net
from planting import MAZUR, check, model_of
from rounds import rounds

import micrograd_bp as bp
from micrograd_bp.ops import OPS


def plant(monkeypatch, op, factor):
    true = OPS[op].partials
    monkeypatch.setattr(OPS[op], "partials", lambda *xs: [factor * d for d in true(*xs)])


@pytest.mark.parametrize("gain", [1e-3, 1, 30])
@pytest.mark.parametrize("count", rounds([40, 100], quick=[40]))
def test_random_networks_agree(gain, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        report = check(random_net(rng, gain=gain))
        assert report.ok and report.max_error < 1e-14 and not report.mistakes, str(report)


@pytest.mark.parametrize("factor", [1.0005, 0.9995])
@pytest.mark.parametrize("name", [name for name in F if name != "identity"])
def test_a_derivative_off_by_a_twentieth_of_a_percent_is_caught(monkeypatch, name, factor):
    net = random_net(np.random.default_rng(1), sizes=[3, 4, 2], names=[name, "identity"], rows=3)
    assert check(net)
    plant(monkeypatch, name, factor)
    report = check(net)
    assert not report and report.max_error > 1e-6
    assert [(m.code, m.layer) for m in report.mistakes] == [("unknown", 0)]
    assert "first at delta1" in report.mistakes[0].message


@pytest.mark.parametrize("factor", [1.0005, 0.9995])
def test_it_is_caught_in_a_linear_network(monkeypatch, factor):
    plant(monkeypatch, "dot", factor)
    assert not check({**MAZUR, "activations": ["identity", "identity"]})


@pytest.mark.parametrize(("name", "z"), [("tanh", 20), ("sigmoid", 40), ("gaussian", 10)])
def test_it_is_caught_in_the_tails(monkeypatch, name, z):
    model = bp.MLP.from_weights([[[1.0]]], [[0.0]], output=name)
    assert bp.cross_check(model, z, 3)
    plant(monkeypatch, name, 1.0005)
    assert not bp.cross_check(model, z, 3)


def test_depth_does_not_blunt_the_check():
    net = random_net(np.random.default_rng(2), sizes=[20] * 16, names=["tanh"] * 15, gain=0.5)
    dW = backprop(net)["dW"]
    assert check(net, dW=dW)
    assert not check(net, dW=[dW[0] * 1.000001, *dW[1:]])


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_converged_linear_regression_is_ok(noise):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(50, 3))
    y = X @ [1, -2, 3] + 4 + noise * rng.normal(size=50)
    W, b = np.zeros((1, 3)), np.zeros(1)
    for _ in range(300):
        step = bp.analytic.backprop([W], [b], X, y, ["identity"])
        W, b = W - 0.5 * step.dW[0], b - 0.5 * step.db[0]
    assert abs(step.dW[0]).max() < 1e-14
    assert bp.cross_check(bp.MLP.from_weights([W], [b]), X, y)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "gaussian"])
def test_a_sum_that_cancels_to_rounding_raises_no_alarm(name):
    rng = np.random.default_rng(4)
    for _ in range(10):
        net = random_net(rng, sizes=[9, 6, 2], names=[name, "identity"], rows=1)
        net["biases"][0] = -net["weights"][0] @ net["X"][0]
        assert check(net)


def test_soft_targets_that_sum_to_one_only_roughly():
    model = bp.MLP(2, [3], seed=0)
    assert bp.cross_check(model, [1, 2], np.float32([0.1, 0.2, 0.7]), loss="cross_entropy")


def test_overflow_never_passes():
    report = bp.cross_check(bp.MLP.from_weights([[[1e300]], [[1e300]]], [[0], [0]]), 1e5, 0)
    assert not report and report.max_error == np.inf and "too large" in str(report)


@pytest.mark.parametrize("loss", ERROR)
def test_the_model_is_left_as_it_was(loss):
    net = random_net(np.random.default_rng(5), sizes=[2, 3, 2], loss=loss, rows=1)
    model = model_of(net)
    for i, p in enumerate(model.parameters()):
        p.grad = i * 0.5 if i else 0
    before = [repr(p) for p in model.parameters()]
    bp.cross_check(model, net["X"], net["Y"], loss=loss, **backprop(net, "stale_weights"))
    bp.explain(model, net["X"], net["Y"], loss=loss, lr=0.1)
    assert [repr(p) for p in model.parameters()] == before


def test_a_subclass_that_computes_something_else_does_not_pass():
    class Residual(bp.MLP):
        def __call__(self, x):
            return [a + b for a, b in zip(super().__call__(x), x, strict=True)]

    model = Residual(2, [2], seed=0)
    report = bp.cross_check(model, [1, 2], [0, 0])
    assert not report and "first at loss" in str(report)
    assert "departs" in bp.explain(model, [1, 2], [0, 0])


@pytest.mark.parametrize("call", [bp.cross_check, bp.explain])
def test_what_has_no_closed_form_points_to_gradcheck(call):
    tied = bp.MLP(2, [1])
    tied.layers[0].neurons[0].w[1] = tied.layers[0].neurons[0].w[0]
    for model, options in [
        (bp.MLP(2, [2, 1], activation=lambda v: v.sin()), {}),
        (bp.MLP(2, [1]), {"loss": lambda a, t: abs(a[0] - t[0])}),
        (bp.Neuron(2), {}),
        (tied, {}),
    ]:
        with pytest.raises((ValueError, TypeError), match="gradcheck"):
            call(model, [1, 2], [0], **options)


def test_tolerances():
    dW = [d * (1 + 1e-9) for d in bp.analytic.backprop(**MAZUR).dW]
    assert not check(MAZUR, dW=dW)
    assert check(MAZUR, dW=dW, rtol=1e-8) and check(MAZUR, dW=dW, atol=1e-9)
    for bad in ({"rtol": -1}, {"rtol": np.nan}, {"atol": np.inf}, {"atol": "0"}):
        with pytest.raises(ValueError, match="tol must be a number"):
            check(MAZUR, **bad)


def test_the_table_in_a_terminal_and_a_notebook():
    net = random_net(np.random.default_rng(6), sizes=[2, 3, 4], loss="hinge", names=["tanh"] * 2)
    report = check(net, dW=backprop(net, "missing_derivative", 0)["dW"])
    rows = {line.split()[0]: line.split()[3::2] for line in str(report).splitlines() if line}
    assert rows["dL/dW2"] == ["ok", "ok"] and rows["dL/dW1"] == ["ok", "WRONG"]
    assert rows["delta1"] == rows["loss"] == ["ok"]
    assert "Right: layers[1]. Wrong: layers[0]." in str(report)
    assert "delta1 = f'(z1) * (W2)^T delta2" in str(report)
    assert "δ¹ = f′(z¹) ⊙ (W²)ᵀ δ²" in report._repr_html_()
    assert report._repr_html_().count("<tr>") == 12
    assert "t a² &lt; 1" in check(net, dW=backprop(net, "sign")["dW"])._repr_html_()


def test_a_bare_assert_shows_the_cause():
    net = random_net(np.random.default_rng(6), sizes=[2, 3, 4], names=["tanh"] * 2)
    report = check(net, dW=backprop(net, "derivative_at_activation", 0)["dW"])
    with pytest.raises(AssertionError, match=r"derivative_at_activation in layers\[0\].*f'\(a1\)"):
        assert report
