"""Data as people hold it gives the same weights as a clean array, and bad input changes none."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import micrograd_bp as bp

X = np.array([[0, 1], [1, 1], [1, 0], [0, 0], [1, 1]], dtype=float)
y = np.array([1, 0, 1, 0, 0], dtype=float)
INDEX = [7, 2, 9, 0, 4]


def weights(X, Y, nout=1, **options):
    model = bp.MLP(2, [3, nout], activation="tanh", seed=0)
    bp.train(
        model, X, Y, bp.SGD(model.parameters(), 0.1), epochs=3, batch_size=2, seed=0, **options
    )
    return model.get_vector()


def frame(a, **options):
    return (pd.DataFrame if a.ndim == 2 else pd.Series)(a, **options)


def packed(a):
    records = np.zeros(a.shape, dtype=[("flag", "u1"), ("number", "f8")])
    records["number"] = a
    return records["number"]


FORMS = {
    "list": lambda a: a.tolist(),
    "tuples": lambda a: tuple(map(tuple, a.reshape(5, -1))),
    "iterator": lambda a: iter(a.tolist()),
    "list of arrays": list,
    "column": lambda a: a.reshape(5, -1),
    "fortran": np.asfortranarray,
    "reversed view": lambda a: a[::-1].copy()[::-1],
    "strided view": lambda a: np.repeat(a, 3, axis=0)[::3],
    "unaligned view": packed,
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "masked": np.ma.masked_invalid,
    "decimals": np.vectorize(Decimal),
    **{
        t: lambda a, t=t: a.astype(t) for t in ("?", "u1", "i8", "f2", "f4", ">f8", ">i4", "g", "O")
    },
    "pandas": frame,
    "shuffled index": lambda a: frame(a, index=INDEX),
    **{t: lambda a, t=t: frame(a).astype(t) for t in ("Int64", "Float32", "boolean", "category")},
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_same_weights(form):
    assert_array_equal(weights(FORMS[form](X), FORMS[form](y)), weights(X, y))
    model = bp.MLP(2, [3, 1], seed=0)
    assert_array_equal(bp.predict(model, FORMS[form](X)), bp.predict(model, X))


def test_class_numbers_and_one_hot_rows():
    labels, options = np.array([2, 0, 1, 1, 2]), {"nout": 3, "loss": "cross_entropy"}
    expected = weights(X, labels, **options)
    for Y in (
        labels[:, None],
        np.eye(3)[labels],
        pd.get_dummies(labels),
        pd.Series(labels, dtype="UInt8"),
    ):
        assert_array_equal(weights(X, Y, **options), expected)
    soft = np.eye(3)[labels] * 0.7 + 0.1
    assert_allclose(weights(X, soft, **options), weights(X, soft, jit=False, **options), rtol=1e-12)


def test_what_a_flat_x_means():
    w = bp.Value(2.0)
    assert bp.predict(bp.MLP(1, [2, 1]), [1, 2, 3]).shape == (3,)
    assert bp.predict(bp.MLP(3, [2]), [1, 2, 3]).shape == (1, 2)
    assert bp.predict(lambda x: w * x[0], [1, 2, 3]).tolist() == [2, 4, 6]
    assert bp.predict(lambda x: w * x[0] + x[2], [1, 2, 3]).tolist() == [5]
    assert bp.predict(lambda x: w * sum(x), [1, 2, 3]).tolist() == [12]
    assert bp.predict(lambda x: w * np.array(x), [1, 2, 3]).tolist() == [2, 4, 6]
    assert bp.predict(lambda x: [w * sum(x), sum(x)], [1, 2]).tolist() == [[6, 3]]


def replaced(a, cell):
    rows = a.tolist()
    rows[3][1] = cell
    return rows


BAD = [
    ({"X": replaced(X, np.nan)}, "X at row 3, column 1: nan"),
    ({"X": replaced(X, -np.inf)}, "X at row 3, column 1: -inf"),
    ({"X": replaced(X, "1.5")}, "X at row 3, column 1: '1.5'"),
    ({"X": replaced(X, None)}, "X at row 3, column 1: None"),
    ({"X": pd.DataFrame(replaced(X, "n/a"))}, "X at row 3, column 1: 'n/a'"),
    ({"X": pd.DataFrame(replaced(X, None)).astype("Int64")}, "X at row 3, column 1"),
    ({"X": np.ma.masked_equal(replaced(X, 9), 9)}, "X at row 3, column 1"),
    ({"X": X + 1j}, "not a real number"),
    ({"Y": [0, 1, np.nan, 0, 1]}, "Y at row 2, column 0: nan"),
    ({"X": [], "Y": []}, "X is empty"),
    ({"X": [[0, 1], [1], [1, 0], [0, 0], [1, 1]]}, "row 1 has 1 columns, but row 0 has 2"),
    ({"X": np.ones((5, 3))}, "takes 2 inputs, but X has 3"),
    ({"X": np.ones((5, 2, 1))}, r"\(5, 2, 1\)"),
    ({"Y": y[:4]}, "X has 5 rows, but Y has 4"),
    ({"Y": X}, "1 outputs, but Y has 2"),
    ({"nout": 5}, "5 outputs, but Y has 1"),
    ({"X": frame(X, index=INDEX), "Y": frame(y, index=sorted(INDEX))}, "different orders"),
    ({"nout": 3, "loss": "cross_entropy", "Y": [0, 1, 3, 0, 1]}, "row 2, column 0: 3.0.*0 to 2"),
    ({"nout": 3, "loss": "cross_entropy", "Y": [0, 1, -1, 0, 1]}, "row 2, column 0: -1.0"),
    ({"nout": 3, "loss": "cross_entropy", "Y": [0, 1, 0.5, 0, 1]}, "row 2, column 0: 0.5"),
    ({"nout": 2, "loss": "cross_entropy", "Y": X}, "row 1 of Y sums to 2"),
    ({"loss": "cross_entropy"}, "binary_cross_entropy"),
    ({"loss": "hinge"}, "row 1, column 0: 0.0 is not -1 or 1"),
    ({"loss": "binary_cross_entropy", "Y": 2 * y - 1}, "row 1, column 0: -1.0"),
    ({"loss": "mse"}, "'mse'.*half_squared_error, squared_error, cross_entropy"),
    *(({"batch_size": bad}, f"batch_size.*{bad}") for bad in (0, -1, 2.5, True)),
    ({"epochs": -1}, "epochs.*-1"),
    ({"validation": (X, y[:2])}, "validation data, X has 5 rows, but Y has 2"),
    ({"validation": X}, "pair"),
]


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize(("change", "message"), BAD)
def test_bad_input_is_named_before_any_weight_changes(change, message, jit):
    options = {"X": X, "Y": y, "jit": jit, **change}
    model = bp.MLP(2, [3, options.pop("nout", 1)], seed=0)
    before = model.get_vector()
    with pytest.raises(ValueError, match=message):
        bp.train(model, optimizer=bp.SGD(model.parameters(), 0.1), **options)
    assert_array_equal(model.get_vector(), before)


@pytest.mark.parametrize("kind", [bp.SGD, bp.Adam])
@pytest.mark.parametrize("lr", [-0.1, float("nan"), float("inf"), "0.1", None])
def test_a_rate_that_makes_no_sense(kind, lr):
    model = bp.Neuron(2)
    for bad in (lr, 0):
        with pytest.raises(ValueError, match=f"lr must.*{bad}"):
            kind(model.parameters(), bad)
    optimizer = kind(model.parameters(), 0.1)
    optimizer.lr = lr
    with pytest.raises(ValueError, match=f"lr must.*{lr}"):
        bp.train(model, X, y, optimizer)


def test_other_bad_optimizers():
    params = bp.Neuron(2).parameters()
    for make, error, message in [
        (lambda: bp.SGD(params, 0.1, momentum=1), ValueError, "momentum.*below 1"),
        (lambda: bp.SGD(params, 0.1, weight_decay=-1), ValueError, "weight_decay"),
        (lambda: bp.Adam(params, betas=(0.9, 1.0)), ValueError, "betas"),
        (lambda: bp.Adam([]), ValueError, "no parameters"),
        (lambda: bp.Adam(bp.Neuron(2)), TypeError, r"model.parameters\(\)"),
        (lambda: bp.Adam([params[0] * 2]), TypeError, "entry 0 is the result of an operation"),
        (lambda: bp.train(bp.Neuron(2), X, y, "adam"), TypeError, r"step\(\)"),
        (lambda: bp.train(bp.Neuron(2), X, y, bp.Adam(params)), ValueError, "none of the"),
    ]:
        with pytest.raises(error, match=message):
            make()
