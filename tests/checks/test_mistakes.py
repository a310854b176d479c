"""cross_check of a user's own arrays: mistakes are named, and right answers pass."""

import numpy as np
import pytest
from handwritten import CODES, backprop, random_net, sigmoid, softmax
from planting import MAZUR, check, planted, right_code
from rounds import rounds

import micrograd_bp as bp


def network(sizes=(3, 4, 4, 5), rows=7, loss="half_squared_error", names=None, seed=0):
    names = names or ["tanh"] * (len(sizes) - 2) + ["identity"]
    rng = np.random.default_rng(seed)
    return random_net(rng, sizes=sizes, rows=rows, loss=loss, names=names, gain=0.7)


def named(report):
    assert report.ok == (not report.mistakes)
    return [(mistake.code, mistake.layer) for mistake in report.mistakes]


def text(report):
    assert f"{report} {report!r} {report.mistakes}".isascii()
    return " ".join(str(report).split())


NET = network()
RIGHT = backprop(NET)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize(("doubles", "singles"), rounds([(1, 1), (8, 2)], quick=[(1, 1)]))
def test_a_planted_mistake_is_named_in_random_networks(code, doubles, singles):
    rng = np.random.default_rng(CODES.index(code))
    for dtype in [float] * doubles + [np.float32] * singles:
        report = planted(code, rng, dtype)
        codes = [mistake.code for mistake in report.mistakes]
        assert not report and code in codes and text(report), str(report)
        assert codes == [code] or "cannot tell" in text(report)


@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize("regime", ["ordinary", "saturated", "minimum"])
@pytest.mark.parametrize("count", rounds([8, 25], quick=[8]))
def test_right_code_raises_no_alarm(regime, dtype, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        report = right_code(regime, rng, dtype)
        assert report, str(report)


@pytest.mark.parametrize("code", [code for code in CODES if code != "extra_derivative"])
def test_the_layer_and_the_formula_are_given(code):
    layer = 0 if code == "missing_transpose" else 1
    report = check(NET, **backprop(NET, code, layer))
    assert named(report) == [(code, layer)]
    assert f"{layer + 1} = " in report.mistakes[0].message


def test_mazurs_stale_weights():
    stale = [[0.00036472288, 0.00072944576], [0.0004236296, 0.00084725921]]
    exact = bp.analytic.backprop(**MAZUR).dW[1]
    for last in (exact, exact.round(9)):
        report = check(MAZUR, dW=[stale, last])
        assert named(report) == [("stale_weights", 0)]
        assert "rate of about 0.5," in report.mistakes[0].message


@pytest.mark.parametrize("rate", [1e-6, 1e-2, 30])
def test_stale_weights_at_any_rate(rate):
    report = check(NET, db=backprop(NET, "stale_weights", rate=rate)["db"])
    assert named(report) == [("stale_weights", 1)] and f"about {rate:g}," in text(report)


def test_a_rate_that_would_fit_any_factor_is_not_sold_as_certain():
    net = network([3, 1, 1], rows=1)
    report = check(net, dW=backprop(net, "stale_weights")["dW"])
    assert named(report) == [("stale_weights", 0)] and "any other wrong factor" in text(report)


def test_ties_are_declared():
    net = network([3, 4, 2], rows=2)
    report = check(net, dW=backprop(net, "output_mean")["dW"])
    assert {code for code, _ in named(report)} == {"factor_two", "batch_sum", "output_mean"}
    assert all("cannot tell" in mistake.message for mistake in report.mistakes)


def test_a_pass_says_what_the_data_could_not_show():
    assert "cannot tell" not in text(check(NET, **RIGHT))
    one = network(rows=1)
    assert "batch_sum" in text(check(one, **backprop(one)))
    solved = {**NET, "Y": RIGHT["a"][-1]}
    report = check(solved, **backprop(solved, "sign"))
    assert report and "cannot tell right code from these mistakes: sign" in text(report)


def test_a_wrong_sign_shows_even_deep_in_saturation():
    net = {**MAZUR, "biases": [[0, 0], [-60, -70]]}
    assert named(check(net, dW=[-d for d in bp.analytic.backprop(**net).dW])) == [("sign", 1)]


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("code", ["sign", "transposed"])
def test_two_mistakes_at_once(code, rows):
    net = network(rows=rows)
    change = np.negative if code == "sign" else np.transpose
    for other, layer in [("missing_derivative", 1), ("preactivation_input", 2)]:
        report = check(net, dW=[change(d) for d in backprop(net, other)["dW"]])
        assert set(named(report)) == {(code, 2), (other, layer)}


def test_a_flipped_delta_beside_right_gradients():
    report = check(NET, delta=[-d for d in RIGHT["delta"]], dW=RIGHT["dW"])
    assert named(report) == [("sign", 2)]


def test_pytorchs_mean_squared_error():
    report = check(NET, dW=[2 * d / 5 for d in RIGHT["dW"]])
    assert named(report) == [("output_mean", 2)] and "MSELoss" in text(report)


def test_the_softmax_jacobian_applied_again():
    net = network([3, 4], loss="cross_entropy")
    p = softmax(backprop(net)["z"][0])
    e = p - net["Y"]
    delta = p * (e - (p * e).sum(axis=1, keepdims=True))
    assert named(check(net, delta=[delta])) == [("extra_derivative", 0)]


def test_a_mistake_in_the_forward_pass_is_found_there():
    W = NET["weights"]
    arrays = backprop({**NET, "weights": [W[0], W[1].T, W[2]]})
    report = check(NET, z=arrays["z"], a=arrays["a"])
    assert named(report) == [("missing_transpose", 1)] and "z2 (z[1])" in text(report)


def test_an_entropy_after_a_sigmoid_is_pointed_out():
    net = network([3, 1], loss="binary_cross_entropy", names=["sigmoid"])
    report = check(net, delta=[backprop(net)["a"][0] - net["Y"]])
    assert not report and 'output="identity"' in text(report)


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.parametrize("factor", [1.0005, 0.9995, np.nan, np.inf])
def test_one_bad_entry_is_unknown_with_its_place_and_both_numbers(name, factor):
    arrays = backprop(NET)
    index = (2,) if name == "db" else (3, 2)
    right = arrays[name][1][index]
    arrays[name][1][index] *= factor
    report = check(NET, **arrays)
    assert named(report) == [("unknown", 1)]
    place = {"dW": "row 3, column 2", "db": "neuron 2"}.get(name, "sample 3, neuron 2")
    numbers = f"you have {right * factor:.9g} and the formulas give {right:.9g}"
    assert f"{name}[1] at {place}, {numbers}" in report.mistakes[0].message


def test_the_first_wrong_place_comes_first():
    arrays = backprop(NET, "sign")
    arrays["a"][0] = arrays["a"][0] + 1
    assert named(check(NET, **arrays))[0] == ("unknown", 0)


@pytest.mark.parametrize("fill", [0.0, 1.0])
def test_placeholders_do_not_pass(fill):
    near = {**NET, "Y": RIGHT["a"][-1] + 1e-8}
    for net in (NET, near):
        assert not check(net, dW=[np.full_like(d, fill) for d in RIGHT["dW"]])


@pytest.mark.parametrize("rows", [1, 4, 7])
def test_other_habits_pass_with_a_remark(rows):
    net = network([3, 4, 4], rows=rows)  # with 4 rows, no shape shows the layout
    right, narrow = backprop(net), backprop(net, dtype=np.float32)
    habits = [
        ("float32", narrow),
        ("float32", {"dW": [d.tolist() for d in narrow["dW"]]}),
        ("as columns", {name: [M.T for M in right[name]] for name in ("z", "a", "delta")}),
        ("column-shaped", {"db": [b[:, None] for b in right["db"]]}),
        ("rounded", {"dW": (d.round(8) for d in right["dW"])}),
        *[("already divided", {**right, "delta": [d / rows for d in right["delta"]]})] * (rows > 1),
    ]
    for remark, arrays in habits:
        report = check(net, **arrays)
        assert report and remark in text(report) and remark not in text(check(net, **right))


def test_a_mistake_is_named_under_other_habits():
    net = network([3, 4, 4], rows=4)
    wrong = backprop(net, "derivative_at_activation", dtype=np.float32)
    report = check(net, delta=[d.T / 4 for d in wrong["delta"]], dW=wrong["dW"])
    assert named(report) == [("derivative_at_activation", 0)]


@pytest.mark.parametrize(
    ("loss", "link"), [("cross_entropy", softmax), ("binary_cross_entropy", sigmoid)]
)
def test_probabilities_as_the_last_activation(loss, link):
    net = network(loss=loss)
    *hidden, logits = backprop(net)["a"]
    report = check(net, a=[*hidden, link(logits)])
    assert report and "probabilities" in text(report)


def test_either_slope_at_a_kink():
    net = network([2, 3, 1], rows=3, names=["relu", "identity"])
    net["X"][0], net["biases"][0][:] = 0, 0
    right = backprop(net)
    delta = [right["delta"][1] @ net["weights"][1] * (right["z"][0] >= 0), right["delta"][1]]
    report = check(net, delta=delta)
    assert report and "kink" in text(report)
    assert named(check(net, delta=[-d for d in delta])) == [("sign", 1)]


def test_float32_that_lands_on_the_other_side_of_a_kink():
    net = network([9, 6, 2], rows=1, names=["relu", "identity"])
    net["biases"][0] = -net["weights"][0] @ net["X"][0] + 1e-10 * np.array([1, -1] * 3)
    narrow = backprop(net, dtype=np.float32)
    assert ((narrow["z"][0] > 0) != (backprop(net)["z"][0] > 0)).any()
    assert check(net, dW=narrow["dW"])
    assert not check(net, dW=[narrow["dW"][0] * np.float32(1.01), narrow["dW"][1]])


def test_a_long_float32_sum_raises_no_alarm():
    net = {**network([1, 2], rows=4000), "X": np.full((4000, 1), 0.3), "Y": np.ones((4000, 2))}
    db = backprop(net, dtype=np.float32)["db"][0]
    assert abs(db / backprop(net)["db"][0] - 1).max() > 1e-5
    assert check(net, db=[db]) and not check(net, db=[db * np.float32(1.001)])


def test_near_misses_suggest_a_tolerance_that_works():
    dW = backprop({**NET, "X": NET["X"].astype(np.float32)})["dW"]
    report = check(NET, dW=dW)
    assert not report
    assert check(NET, dW=dW, rtol=float(text(report).split("rtol=")[1].split(". ")[0]))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"dW": None}, "dW is None"),
        ({"dW": ...}, "list of 3 arrays"),
        ({"db": {"b1": [0]}}, "list of 3 arrays, one for each layer, got dict"),
        ({"dW": [*RIGHT["dW"][:2], None]}, r"dW\[2\] is None"),
        ({"db": [[0, None, 0, 0], *RIGHT["db"][1:]]}, r"db\[0\] at row 1.*None"),
        ({"dW": [[[1], [1, 2]], *RIGHT["dW"][1:]]}, r"dW\[0\] is ragged"),
        ({"dW": []}, "must have 3 arrays, one for each layer, got 0"),
        ({"a": [NET["X"], *RIGHT["a"]]}, "must have 3 arrays.*got 4; the input"),
        ({"dW": RIGHT["dW"][::-1]}, r"dW\[0\].*\(4, 3\), got \(5, 4\)"),
        ({"dW": [np.ones((3, 4)), *RIGHT["dW"][1:]]}, r"dW\[0\].*\(4, 3\), got \(3, 4\)"),
        ({"db": RIGHT["delta"]}, r"db\[0\].*\(4,\), got \(7, 4\)"),
        ({"delta": RIGHT["db"]}, r"delta\[0\].*\(7, 4\), got \(4,\)"),
    ],
)
def test_bad_arrays(arrays, message):
    with pytest.raises(ValueError, match=message):
        check(NET, **arrays)


def mazur_dW(x=MAZUR["X"]):
    return bp.analytic.backprop(**{**MAZUR, "X": x}).dW


@pytest.mark.parametrize("decimals", [4, 5, 6])
def test_answers_rounded_to_decimal_places(decimals):
    right = mazur_dW()
    assert check(MAZUR, dW=[d.round(decimals) for d in right])
    assert named(check(MAZUR, dW=[(-d).round(decimals) for d in right])) == [("sign", 1)]
    assert not check(MAZUR, dW=[right[0].round(decimals) + 10.0**-decimals, right[1]])
    assert not check(MAZUR, dW=[0 * right[0], right[1].round(decimals)])


def test_a_layer_that_rounds_to_zero():
    net = {**MAZUR, "X": [0.0005, 0.001]}
    dW = [d.round(4) for d in mazur_dW(net["X"])]
    assert not dW[0].any() and check(net, dW=dW)
    assert not check(net, dW=[0 * d for d in dW])


@pytest.mark.parametrize(
    ("dW", "hint"),
    [
        ([0.03 * d for d in RIGHT["dW"]], "0.03 times the right array"),
        ([0 * d for d in RIGHT["dW"]], "All your entries are 0"),
        (backprop({**NET, "activations": ["sigmoid"] * 3})["dW"], "tanh, tanh, identity"),
    ],
)
def test_an_unknown_mistake_gets_a_hint(dW, hint):
    report = check(NET, dW=dW)
    assert named(report) == [("unknown", 2)] and hint in text(report)


def test_a_short_exact_number_excuses_no_layer_of_zeros():
    model = bp.MLP.from_weights([[[1, 1]], [[1e-4]]], [[0], [0]], activation="identity")
    assert bp.cross_check(model, [500, 751], 0.1251 - 1, dW=[[[0.05, 0.0751]], [[1251.0]]])
    assert not bp.cross_check(model, [500, 751], 0.1251 - 1, dW=[[[0.0, 0.0]], [[1251.0]]])


def test_a_bias_left_out_is_named_unless_the_weights_hide_it():
    without = {**NET, "biases": [0 * b for b in NET["biases"]]}
    assert named(check(NET, **backprop(without))) == [("missing_bias", 0)]
    assert named(check(NET, dW=backprop(without)["dW"]))[0][0] == "missing_bias"
    report = check(without, **backprop(without))
    assert report and "would hide a bias left out" in text(report)
    assert "hide" not in text(check(NET, **RIGHT))


def test_an_unknown_mistake_points_to_check_backprop():
    (mistake,) = check(NET, dW=[d + 1 for d in RIGHT["dW"]]).mistakes
    assert mistake.code == "unknown" and "check_backprop" in mistake.message
