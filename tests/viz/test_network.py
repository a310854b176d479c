"""draw_network, with its SVG's numbers against the closed forms."""

import itertools
import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import micrograd_bp as bp
from micrograd_bp.viz import draw_network

SVG = "{http://www.w3.org/2000/svg}"
X, T = [0.05, 0.10], [0.01, 0.99]


def mazur():
    weights = [[[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]]
    biases = [[0.35, 0.35], [0.60, 0.60]]
    return bp.MLP.from_weights(weights, biases, activation="sigmoid", output="sigmoid")


class Picture:
    def __init__(self, *args, **options):
        tree = ET.fromstring(draw_network(*args, **options).svg)
        self.parts = {g.get("id"): g for g in tree.iter(f"{SVG}g")}

    def __getitem__(self, name):
        return [text.text for text in self.parts[name].iter(f"{SVG}text")]

    def numbers(self, name, start=0, step=1):
        return [float(t.split(" = ")[-1].replace("−", "-")) for t in self[name][start::step]]

    def line(self, name):
        return self.parts[name].find(f"{SVG}path").attrib


def test_mazurs_published_numbers():
    picture = Picture(mazur(), X, T, edges="gradients", precision=9)
    assert picture["n2_0"][-2:] == ["δ²₁", "0.138498562"]
    assert picture["loss"] == ["L = 0.298371109"]
    assert picture.numbers("w2_0_0") == pytest.approx([0.082167041], abs=1e-9)
    assert picture.numbers("w1_0_0") == pytest.approx([0.000438568], abs=1e-9)
    assert (picture["n0_1"], picture["t1"]) == (["x₂", "0.1"], ["t₂ = 0.99"])


@pytest.mark.parametrize("loss, y", [("half_squared_error", [1, 0, -1]), ("cross_entropy", 2)])
def test_every_number_matches_the_closed_forms(loss, y):
    model, x = bp.MLP(3, [4, 2, 3], activation=["tanh", "softplus"], seed=1), [0.5, -1.0, 0.3]
    exact = bp.analytic.backprop(model.weights, model.biases, x, y, model.activations, loss)
    picture = Picture(model, bp.array(x), y, loss=loss, edges="gradients", precision=17)
    for k, dW in enumerate(exact.dW):
        for i, j in np.ndindex(dW.shape):
            shown = picture.numbers(f"n{k + 1}_{i}", 1, 2) + picture.numbers(f"b{k + 1}_{i}")
            shown += picture.numbers(f"w{k + 1}_{i}_{j}")
            wanted = exact.z[k][i], exact.a[k][i], exact.delta[k][i], exact.db[k][i], dW[i, j]
            assert shown == pytest.approx(wanted, rel=1e-12)
    assert picture["t2"] == ["t₃ = 1" if loss == "cross_entropy" else "t₃ = −1"]


def test_edges_give_sign_and_size():
    picture = Picture(bp.MLP.from_weights([[[2.0, 0.5, -2.0, 0.0]]], [[7.0]]))
    big, small, minus, zero = (picture.line(f"e1_0_{j}") for j in range(4))
    assert float(big["stroke-width"]) == float(minus["stroke-width"]) > float(small["stroke-width"])
    assert len({big["stroke"], small["stroke"], minus["stroke"]}) == 3
    assert "stroke-dasharray" in zero and "stroke-dasharray" not in small
    assert (picture["w1_0_2"], picture["b1_0"]) == (["−2"], ["b¹₁ = 7"])


def test_without_a_target_gradients_are_those_that_the_model_holds():
    model = bp.MLP.from_weights([[[2.0]]], [[0.0]])
    picture = Picture(model, 3.0, edges="gradients")
    assert picture["w1_0_0"] == ["?"] and picture["n1_0"] == ["z¹₁", "6", "a¹₁", "6"]
    model([5.0]).backward()
    assert Picture(model, edges="gradients")["w1_0_0"] == ["5"]
    assert Picture(model, 3.0, 2.0, edges="gradients")["w1_0_0"] == ["12"]


def test_neurons_that_are_off_or_saturated_are_marked():
    cases = [
        ("relu", -1, "off"),
        ("relu", 50, None),
        ("leaky_relu", -50, None),
        ("sigmoid", -1000, "saturated"),
        ("sigmoid", 2, None),
        ("tanh", 4, "saturated"),
        ("gaussian", 0, None),
        (bp.Gaussian(0.1), 1, "saturated"),
        (lambda z: bp.maximum(z, 0), -1, "off"),
    ]
    model = bp.MLP.from_weights([[[z] for _, z, _ in cases]], [[0] * len(cases)])
    for neuron, (activation, _, _) in zip(model.layers[0].neurons, cases, strict=True):
        neuron.activation = activation
    picture = Picture(model, 1.0, max_neurons=9)
    for i, (_, _, state) in enumerate(cases):
        assert picture[f"n1_{i}"][4:] == ([state] if state else [])
    assert picture["head1"][1].endswith("2 off for this sample, 3 saturated")


def test_wide_layers_are_elided():
    model, x = bp.MLP(784, [32, 6], seed=0), np.linspace(0, 1, 784)
    picture = Picture(model, x, precision=17)
    assert (picture["gap0"], picture["gap1"]) == (["⋮", "778 more"], ["⋮", "26 more"])
    assert "gap2" not in picture.parts
    assert sum(part.get("class") == "edge" for part in picture.parts.values()) == 72
    z = model.weights[0] @ x
    assert picture["n1_31"][0] == "z¹₃₂"
    assert float(picture["n1_31"][1].replace("−", "-")) == pytest.approx(z[31], rel=1e-12)
    assert picture["head1"][1] == f"32 × ReLU, {np.sum(z <= 0)} off for this sample"


def test_a_worksheet_gives_the_question_and_no_answer():
    model = bp.MLP(4, [4, 1], seed=0)
    picture = Picture(model, [1, 2, 3, 4], 5, worksheet=True, precision=17)
    table = np.reshape(picture["W1"], (5, 5))[1:, 1:]
    assert np.array_equal(np.char.replace(table, "−", "-").astype(float), model.weights[0])
    assert picture.numbers("w2_0_3") == [model.weights[1][0, 3]]
    assert "half squared error" in " ".join(picture["graph0"])
    # Only what is given may differ between two samples: no number, colour or mark gives more away.
    one, other = (
        draw_network(model, [x] * 4, x, worksheet=True).source.replace(shown, "given")
        for x, shown in [(777, "777"), (-888, "−888")]
    )
    assert one == other


@pytest.mark.parametrize(
    "loss, y, formula",
    [
        ("half_squared_error", [0, 1], "L = ½ Σ (aᵢ − tᵢ)²"),
        ("squared_error", [0, 1], "L = Σ (aᵢ − tᵢ)²"),
        (bp.losses.cross_entropy, 1, "p = softmax(a): pᵢ = exp(aᵢ) / Σ exp(aⱼ)"),
        ("binary_cross_entropy", [0, 1], "pᵢ = sigmoid(aᵢ)"),
        ("hinge", [-1, 1], "max(0, 1 − tᵢ aᵢ)"),
        (lambda a, t: a[0] * t[0], [1], "The loss is the <lambda>"),
    ],
)
def test_a_worksheet_states_its_loss_in_full(loss, y, formula):
    model = bp.MLP(1, [1, 1, 2], activation=["relu", bp.Gaussian(2)], seed=0)
    picture = Picture(model, 1, y, loss=loss, worksheet=True)
    task = " ".join(picture["graph0"])
    assert formula in task and "max(0, z)" in task and "exp(−z² / 2²)" in task
    assert ("p₁ = _______" in picture["graph0"]) == ("pᵢ" in formula)


def test_a_worksheet_has_room_for_the_name_and_every_gradient():
    picture = Picture(bp.MLP(4, [5, 2], seed=0), worksheet="Zoë <b>\\N")
    assert picture["name"][-1] == "Zoë <b>\\N"
    assert picture["dW2"][0] == "∂L/∂W²" and "∂L/∂b²" in picture["dW2"]

    def corners(name):
        frames = picture.parts[name].findall(f"{SVG}polygon")
        return np.array([[p.split(",") for p in f.get("points").split()] for f in frames], float)

    assert [len(corners(name)) for name in ("dW1", "dW2")] == [5 * (4 + 1), 2 * (5 + 1)]
    assert corners("W1")[..., 1].max() < corners("dW1")[..., 1].min() - 20
    assert corners("dW1")[..., 0].max() < corners("dW2")[..., 0].min() - 50


@pytest.mark.parametrize("options", [{}, {"precision": 17}, {"worksheet": True}])
def test_the_loss_has_a_column_of_its_own(options):
    picture = Picture(bp.MLP(1, [1], seed=0), 1, -1.2345678e-5, **options)
    assert picture["target"] == ["target", "1 value"] and picture["loss_head"][0] == "loss"
    assert (picture["loss"] == ["L = _______"]) == ("worksheet" in options)
    outline = re.findall(r"([-\d.]+),", picture.line("loss")["d"])
    (target,) = (t for t in picture.parts["graph0"].iter(f"{SVG}text") if t.text.startswith("t₁"))
    assert float(target.get("x")) + 7.5 * len(target.text) < min(map(float, outline))


def test_captions_do_not_overlap():
    picture = Picture(bp.MLP(3, [4, 3], activation="tanh", seed=0), [1, 2, 3], [0, 0, 0])
    frames = [part[0] for name, part in picture.parts.items() if name[0] in "wb"]
    corners = [np.array([p.split(",") for p in f.get("points").split()], float) for f in frames]
    assert len(corners) == 24 + 7
    for a, b in itertools.combinations(corners, 2):
        assert np.any((a.min(0) >= b.max(0)) | (b.min(0) >= a.max(0)))


def test_a_diverged_model_can_be_drawn():
    model = mazur()
    model.layers[1].neurons[0].w[0].data = float("nan")
    picture = Picture(model, X, T)
    assert picture["w2_0_0"] == ["NaN"] and picture["n2_0"][1::2] == ["NaN"] * 3


def test_a_failing_backward_leaves_the_gradients():
    def loss(outputs, targets):
        out = bp.Value(1.0, outputs)
        out._backward = lambda: 1 / 0
        return out

    model = mazur()
    model.layers[0].neurons[0].b.grad = 3.0
    before = repr(model.parameters())
    with pytest.raises(ZeroDivisionError):
        draw_network(model, X, T, loss=loss)
    assert repr(model.parameters()) == before


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"model": bp.Neuron(2)}, TypeError, "got Neuron.*draw_graph"),
        ({"x": "net.svg"}, TypeError, "path='net.svg'"),
        ({"x": [1, 2, 3]}, ValueError, "2 inputs.*3"),
        ({"x": [X, X]}, ValueError, "one sample, got 2"),
        ({"y": T}, ValueError, "without x"),
        ({"x": X, "y": [1]}, ValueError, "2 outputs.*1"),
        ({"x": X, "y": T, "loss": lambda a, t: 0.0}, TypeError, "one Value, got float"),
        ({"loss": "mse"}, ValueError, "unknown loss"),
        ({"edges": "biases"}, ValueError, "weights, gradients"),
        ({"edges": "gradients", "worksheet": True}, ValueError, "has to show the weights"),
        ({"model": bp.MLP(9, [1], seed=0), "worksheet": True}, ValueError, "max_neurons=9"),
        ({"max_neurons": 1}, ValueError, "at least 2, got 1"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        draw_network(**{"model": mazur(), **options})
