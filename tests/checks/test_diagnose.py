"""diagnose: each fault is found, its remedy makes the network learn, and healthy ones pass."""

import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import load_digits, make_moons
from sklearn.preprocessing import scale

import micrograd_bp as bp

X, Y = make_moons(100, noise=0.1, random_state=0)
XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
BCE = "binary_cross_entropy"


def normal(sd):
    rng = np.random.default_rng(0)
    return lambda: rng.normal(0, sd)


def build(nouts=(12, 1), X=X, Y=Y, loss="half_squared_error", biases=None, **options):
    model = bp.MLP(2, nouts, **{"activation": "tanh", "init": "xavier", "seed": 0, **options})
    for (k, i), bias in (biases or {}).items():
        model.layers[k].neurons[i].b.data = bias
    return model, X, Y, loss


def diagnosed(model, X, Y, loss):
    return bp.diagnose(model, X, Y, loss=loss)


def codes(*problem):
    return [mistake.code for mistake in diagnosed(*problem).mistakes]


def learns(model, X, Y, loss):
    """Whether ordinary training removes nine tenths of a constant's loss."""
    optimizer = bp.SGD(model.parameters(), 0.02, momentum=0.9)
    function = bp.losses.unguarded(loss)  # train itself refuses a second sigmoid
    try:
        history = bp.train(model, X, Y, optimizer, loss=function, epochs=800, batch_size=10, seed=0)
    except bp.DivergenceError:
        return False
    constant = {BCE: np.log(2), "cross_entropy": np.log(2), "hinge": 1}.get(loss, np.var(Y) / 2)
    return history.loss[-1] < 0.1 * constant


def remedied(options, message):
    """Do what the message says, and nothing else."""
    remedy = message.partition("\nRemedy: ")[2]
    fixed = options | dict(re.findall(r'(\w+)="(\w+)"', remedy))
    if remedy.startswith("Start") or "output" in remedy:
        fixed.pop("biases", None)
    if table := re.match(r"Subtract each column's mean from (.), and divide", remedy):
        fixed[table[1]] = scale(options[table[1]])
    return fixed


TEN_DEAD = {"activation": "relu", "biases": {(0, i): -9 for i in range(10)}}
FAULTS = {
    "10 of 12 dead": ("dead", 0, TEN_DEAD | {"nouts": [12, 12, 1]}),
    "a dead output": ("dead", 1, {"output": "relu", "biases": {(1, 0): -9}}),
    "large weights": ("saturated", 0, {"nouts": [8, 1], "output": "tanh", "init": normal(50)}),
    "a stuck output": ("saturated", 1, {"output": "sigmoid", "biases": {(1, 0): 15}}),
    "huge logits": ("saturated", 1, {"loss": BCE, "biases": {(1, 0): 1000}}),
    "equal weights": ("symmetric", 0, {"init": lambda: 0.5}),
    "zeros": ("symmetric", 0, {"init": lambda: 0.0, "nouts": [8, 8, 1]}),
    "deep sigmoids": ("vanishing", 0, {"nouts": [8] * 6 + [1], "activation": "sigmoid"}),
    "tiny weights": ("vanishing", 0, {"nouts": [8] * 4 + [1], "init": normal(0.01)}),
    "deep ReLUs": (
        "exploding",
        0,
        {"nouts": [16] * 5 + [1], "activation": "relu", "init": normal(2)},
    ),
    "overflow": ("exploding", 0, {"nouts": [8, 8, 1], "activation": "relu", "init": normal(1e120)}),
    "mixed scales": ("unscaled", 0, {"X": X * [1, 1e4]}),
    "an offset": ("unscaled", 0, {"X": X + 2000}),
    "pixels": ("unscaled", 0, {"X": X * 255 + 255}),
    "tiny inputs": ("unscaled", 0, {"X": X * 1e-5}),
    "prices": ("unscaled", 1, {"Y": 1e5 + 1e5 * Y}),
    "signs from a sigmoid": ("unreachable_targets", 1, {"Y": 2 * Y - 1, "output": "sigmoid"}),
    "hinge": ("unreachable_targets", 1, {"Y": 2 * Y - 1, "output": "softplus", "loss": "hinge"}),
    "a second sigmoid": ("unreachable_targets", 1, {"output": "sigmoid", "loss": BCE}),
    "bounded logits": (
        "unreachable_targets",
        1,
        {"nouts": [12, 2], "output": "tanh", "loss": "cross_entropy"},
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_found_and_its_remedy_works(name):
    code, layer, options = FAULTS[name]
    faulty = build(**options)
    report = diagnosed(*faulty)
    first = report.mistakes[0]
    assert (first.code, first.layer) == (code, layer) and not report
    assert "\nWhy: " in first.message and "delta" in first.message and str(report).isascii()
    assert not learns(*faulty)
    mended = build(**remedied(options, first.message))
    assert codes(*mended) == []
    assert learns(*mended)
    assert codes(*mended) == []


def test_the_numbers_are_the_graphs():
    problem = build([8] * 6 + [1], activation="sigmoid")
    squares = np.zeros(7)
    for x, t in zip(X, Y, strict=True):
        forward = problem[0].forward(x)
        bp.losses.half_squared_error(forward.a[-1], t).backward()
        squares += [sum(z.grad**2 for z in layer) for layer in forward.z]
    sizes, report = np.sqrt(squares / len(X)), diagnosed(*problem)
    assert [row[-1] for row in report.rows[1:]] == [f"{size:.3g}" for size in sizes]
    assert f"is {sizes[0] / sizes[-1]:.2g} times as large" in report.mistakes[0].message
    left, right = report.plot(Figure().subplots(1, 2))
    assert right.lines[0].get_ydata() == pytest.approx(sizes, rel=1e-12)
    assert len(left.containers) == 7
    assert "δ¹ = f′(z¹) ⊙ (W²)ᵀ δ²" in report._repr_html_()


def test_dead_is_over_the_whole_data():
    model, *_ = build(**TEN_DEAD)
    assert "10 of 12 in layers[0]" in bp.diagnose(model, X, Y).mistakes[0].message
    assert bp.diagnose(model, [*X, [25, 25], [-25, 25], [0, -25]], [*Y, 0, 0, 0]).rows[1][2] != "10"


def test_a_layer_that_is_off_wherever_the_error_is():
    model = bp.MLP.from_weights([[[1, 1], [-1, -1]], [[-2 / 3, 0]]], [[-1, -1], [2 / 3]])
    (found,) = bp.diagnose(model, *XOR).mistakes
    assert found.code == "dead" and "off on 3 of the 4 rows" in found.message
    assert learns(*build([8, 1], np.tile(XOR[0], (5, 1)), XOR[1] * 5, activation="leaky_relu"))


def test_one_step_back_can_be_enough_to_vanish():
    assert codes(*build([5, 1], *XOR, activation="sigmoid", init=normal(0.01))) == ["vanishing"]
    assert codes(*build([5, 1], *XOR, activation="sigmoid", init=normal(1))) == []


def test_copies_need_the_same_weights_in_and_out():
    W = [[0.5, -1], [1, 1], [0.5, -1]]
    (found,) = bp.diagnose(bp.MLP.from_weights([W, [[1, 2, 1]]], activation="tanh"), X, Y).mistakes
    assert "act as 2" in found.message and "units 0, 2 have" in found.message
    assert bp.diagnose(bp.MLP.from_weights([W, [[1, 2, -1]]], activation="tanh"), X, Y).ok
    trained = build(init=lambda: 0.5)
    assert not learns(*trained) and "symmetric" in codes(*trained)


def test_a_last_layer_of_zeros_is_healthy():
    problem = build()
    problem[0].layers[1].set_vector(np.zeros(13))
    assert codes(*problem) == [] and learns(*problem)


@pytest.mark.parametrize(
    "activation", ["relu", "tanh", "sigmoid", "leaky_relu", "softplus", "gaussian"]
)
def test_digits_are_healthy_though_some_pixels_hardly_vary(activation):
    pixels, labels = load_digits(return_X_y=True)
    model = bp.MLP(64, [32, 10], activation=activation, init="xavier", seed=0)
    report = bp.diagnose(model, pixels / 16, labels, loss="cross_entropy")
    assert report.ok and "A constant output gets 2.302" in str(report)


def test_a_network_that_has_learnt_gets_a_note():
    model = bp.MLP.from_weights(
        [[[20, 20], [20, 20]], [[20, -20]]],
        [[-10, -30], [-10]],
        activation="sigmoid",
        output="sigmoid",
    )
    report = bp.diagnose(model, *XOR)
    assert report.ok and "flat ends" in report.notes[1]
    assert codes(model, XOR[0], [1, 0, 0, 1], "half_squared_error") == ["saturated", "vanishing"]


def test_layers_without_an_activation_get_a_note():
    assert "no more than one layer" in diagnosed(*build(activation="identity")).notes[1]


@pytest.mark.parametrize(
    "name, own, options",
    [("relu", lambda z: bp.maximum(0, z), TEN_DEAD), ("tanh", lambda z: z.tanh(), {"X": X * 99})],
)
def test_an_activation_and_a_loss_of_ones_own(name, own, options):
    ours = diagnosed(*build(**options | {"activation": name}))
    theirs = diagnosed(
        *build(**options | {"activation": own}, loss=lambda a, t: (a[0] - t[0]) ** 2 / 2)
    )
    assert ours.title == theirs.title and not ours.ok
    assert [row[2:] for row in ours.rows] == [row[2:] for row in theirs.rows]


def test_a_step_function_is_flat_everywhere():
    assert codes(*build(activation=lambda z: bp.where(z > 0, 1.0, 0.0))) == ["saturated"]


def test_the_model_is_left_alone_and_frames_give_the_same():
    model, *_ = build(**TEN_DEAD)
    model(X[0]).backward()
    before = repr(model.parameters())
    report = bp.diagnose(model, pd.DataFrame(X), pd.Series(Y == 1))
    assert str(pickle.loads(pickle.dumps(report))) == str(bp.diagnose(model, X.tolist(), Y))
    assert repr(model.parameters()) == before


@pytest.mark.parametrize("name", ["zeros", "overflow", "deep ReLUs"])
def test_any_network_can_be_plotted(name):
    report = diagnosed(*build(**FAULTS[name][2]))
    left, right = report.plot(Figure().subplots(1, 2))
    left.figure.draw_without_rendering()
    shown = np.isfinite(right.lines[0].get_ydata()).sum() + len(right.texts)
    assert shown == len(report.rows) - 1


class Doubled(bp.MLP):
    def __call__(self, x):
        return 2 * super().__call__(x)


def test_bad_input(monkeypatch):
    with pytest.raises(TypeError, match="takes an MLP, got Neuron"):
        bp.diagnose(bp.Neuron(2), X, Y)
    with pytest.raises(ValueError, match="Doubled does more than run its layers"):
        bp.diagnose(Doubled(2, [1], seed=0), X, Y)
    with pytest.raises(ValueError, match="row 1, column 0: nan is not finite"):
        diagnosed(*build(X=[[0, 0], [np.nan, 0]], Y=[0, 1]))
    with pytest.raises(ValueError, match="100 rows, but Y has 99"):
        diagnosed(*build(Y=Y[1:]))
    with pytest.raises(TypeError, match="one Value, got float"):
        diagnosed(*build(loss=lambda a, t: 0.0))
    with pytest.raises(ValueError, match="a pair of axes"):
        diagnosed(*build()).plot(Figure().subplots())
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        diagnosed(*build()).plot()
