"""cross_check(decimals=): right hand work passes however it is rounded, and a slip counts once."""

import numpy as np
import pytest
from handwritten import CODES, ERROR, F, backprop, random_net
from planting import MAZUR, check
from rounds import rounds

import micrograd_bp as bp

STYLES = ["each array", "each operation", "Jacobian", "only when writing"]
FROM_OUTPUT = {"sigmoid": lambda a: a * (1 - a), "tanh": lambda a: 1 - a * a}


def by_hand(net, decimals=4, style="each array", slips=None, carried=True):
    """The arrays as a student writes them. `slips` maps a place to what is added to one entry."""
    out = {name: {} for name in ("z", "a", "delta", "dW", "db")}

    def inner(x):
        return np.round(x, decimals) if style in ("each operation", "Jacobian") else x

    def times(A, B):
        return inner(A[:, :, None] * B).sum(axis=1)

    def write(name, k, x):
        slip = np.zeros_like(x)
        slip.flat[0] = (slips or {}).get((name, k), 0)
        out[name][k] = np.round(x + slip, decimals)
        x = x + slip * carried
        return x if style == "only when writing" else np.round(x, decimals)

    Ws, names, A, Z = net["weights"], net["activations"], [net["X"]], []
    for k, name in enumerate(names):
        Z.append(write("z", k, times(A[k], Ws[k].T) + net["biases"][k]))
        sigmoid = name == "sigmoid"
        A.append(write("a", k, 1 / (1 + inner(np.exp(-Z[k]))) if sigmoid else F[name][0](Z[k])))
    delta = None
    for k, name in reversed(list(enumerate(names))):
        slope = inner(FROM_OUTPUT[name](A[k + 1]) if name in FROM_OUTPUT else F[name][1](Z[k]))
        if delta is None:
            delta = slope * inner(ERROR[net["loss"]](A[-1], net["Y"]))
        elif style == "Jacobian":
            delta = inner(delta[:, :, None] * inner(slope[:, None] * Ws[k + 1])).sum(axis=1)
        else:
            delta = slope * times(delta, Ws[k + 1])
        delta = write("delta", k, delta)
        write("dW", k, times(delta.T, A[k]) / len(delta))
        write("db", k, delta.mean(axis=0))
    return {name: [layers[k] for k in sorted(layers)] for name, layers in out.items()}


def exercise(seed, **options):
    rng = np.random.default_rng(seed)
    sizes = [*rng.integers(1, 4, rng.integers(2, 4)), 2]
    net = random_net(rng, **{"sizes": sizes, "rows": int(rng.integers(1, 3)), **options})
    short = {key: [(x / 2).round(2) for x in net[key]] for key in ("weights", "biases")}
    return {**net, **short, "X": net["X"].round(2), "Y": net["Y"].round(2)}


def named(report):
    return [(mistake.code, mistake.layer) for mistake in report.mistakes]


NET = exercise(1, sizes=[2, 3, 2], rows=1, names=["sigmoid", "tanh"], loss="half_squared_error")
PLACES = [(name, k) for name in ("z", "a", "delta", "dW", "db") for k in (0, 1)]


def test_a_trailing_zero():
    model = bp.MLP.from_weights([[[0.12704]]], [[0]])
    verdicts = [bp.cross_check(model, [1], [0], dW=[[[x]]], decimals=4).ok for x in
                (0.1269, 0.1270, 0.12704, 0.1271)]  # fmt: skip
    assert verdicts == [False, True, True, False]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("seed", rounds(range(15), quick=range(3)))
def test_right_work_passes(style, seed):
    net, decimals = exercise(seed), 2 + seed % 3
    work = by_hand(net, decimals, style)
    for shown in (work, {"dW": work["dW"]}):
        report = check(net, **shown, decimals=decimals)
        assert report, str(report)


@pytest.mark.parametrize("count", rounds([4, 15], quick=[4]))
def test_without_the_keyword_rounding_is_not_taken_for_a_mistake(count):
    hinted = 0
    for seed in range(count):
        net = exercise(seed, sizes=[2, 2, 1], rows=1, names=["sigmoid"] * 2, loss="squared_error")
        work = by_hand(net, style="each operation")
        assert check(net, **work)
        for mistake in check(net, dW=work["dW"]).mistakes:
            assert mistake.code == "unknown" and "decimals=4" in mistake.message
            hinted += 1
    assert hinted


@pytest.mark.parametrize("carried", [True, False])
@pytest.mark.parametrize("place", PLACES, ids=str)
def test_a_slip_counts_once(place, carried):
    report = check(NET, **by_hand(NET, slips={place: 0.01}, carried=carried), decimals=4)
    assert named(report) == [("unknown", place[1])], str(report)
    assert [row[1] for row in report.rows if "WRONG" in row[-1]] == ["{}[{}]".format(*place)]


def test_two_slips_count_twice_and_show_the_numbers():
    work = by_hand(NET, slips={("z", 0): 0.1, ("dW", 1): 0.0005})
    first, second = check(NET, **work, decimals=4).mistakes
    theirs = work["z"][0][0, 0]
    assert f"you have {theirs}, and your earlier numbers give {theirs - 0.1:.4f}" in first.message
    assert "z1 = W1 x + b1" in first.message and "dW[1]" in second.message


def test_a_slip_in_a_step_that_is_not_shown_counts_once():
    work = by_hand(NET, slips={("delta", 1): 0.01})
    assert named(check(NET, dW=work["dW"], db=work["db"], decimals=4)) == [("unknown", 1)]


KNOWN = [code for code in CODES if code != "extra_derivative"]


@pytest.mark.parametrize("code", rounds(KNOWN, quick=KNOWN[::3]))
def test_known_mistakes_are_named(code):
    net = exercise(0, sizes=[2, 3, 3, 4], rows=5, names=["tanh"] * 3, loss="half_squared_error")
    work = backprop(net, code, 0 if code == "missing_transpose" else 1)
    report = check(net, **{n: [x.round(4) for x in xs] for n, xs in work.items()}, decimals=4)
    assert [mistake.code for mistake in report.mistakes] == [code], str(report)


def test_other_habits():
    net = exercise(2, sizes=[2, 3, 3], rows=3, names=["tanh", "identity"], loss="cross_entropy")
    work = backprop(net)
    work["a"][1] = work["delta"][1] + net["Y"]
    work["delta"] = [delta / 3 for delta in work["delta"]]
    columns = {name: [x.T.round(3) for x in work[name]] for name in ("z", "a", "delta")}
    assert check(net, **columns, dW=[x.round(3) for x in work["dW"]], decimals=3)


@pytest.mark.parametrize("fill", [0.0, np.nan, np.inf])
def test_placeholders_do_not_pass(fill):
    work = by_hand(NET)
    work["delta"][1][:] = fill
    assert named(check(NET, **work, decimals=4)) == [("unknown", 1)]


@pytest.mark.parametrize("decimals", [-1, 2.5, True, 400])
def test_bad_decimals(decimals):
    with pytest.raises(ValueError, match="decimals must be"):
        check(MAZUR, decimals=decimals)


def test_a_slip_in_the_last_digit_is_not_given_a_false_name():
    found = []
    for seed in (7, 8, 12, 24):
        net = exercise(seed)
        report = check(net, **by_hand(net, slips={PLACES[seed % 10]: 2e-4}), decimals=4)
        found += [mistake.code for mistake in report.mistakes]
    assert found == ["unknown"] * 4


def test_too_much_to_be_hand_work():
    with pytest.raises(ValueError, match="up to 20,000 weights x rows"):
        bp.cross_check(bp.MLP(150, [150]), [0] * 150, [0] * 150, db=[[0] * 150], decimals=4)
