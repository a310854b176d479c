"""Data that Python could iterate over, but that would be read as something else."""

from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import micrograd_bp as bp
from micrograd_bp import losses

ROW, X, Y = [0.0, 1.0, 0.5], np.eye(3), np.ones((3, 1))


def train(X, Y, **options):
    model = bp.MLP(3, [1], seed=0)
    return bp.train(model, X, Y, bp.SGD(model.parameters(), 0.1), jit=False, **options)


READERS = {
    "MLP": bp.MLP(3, [1]),
    "forward": bp.MLP(3, [1]).forward,
    "Neuron": bp.Neuron(3),
    "GRNN": bp.GRNN(X, Y),
    "weights": lambda xs: bp.dot(xs, ROW),
    "inputs": lambda xs: bp.dot(ROW, xs),
    "softmax": bp.softmax,
    "logsumexp": bp.logsumexp,
    "predict": lambda xs: bp.predict(bp.MLP(3, [1]), xs, jit=False),
    "rows": lambda xs: train([xs] * 3, Y),
    "Y": lambda xs: train(X, xs),
    **{f"{name} outputs": lambda xs, f=f: f(xs, ROW) for name, f in losses.NAMED.items()},
    **{f"{name} targets": lambda xs, f=f: f(ROW, xs) for name, f in losses.NAMED.items()},
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_mappings_sets_and_sparse_rows_are_refused(read):
    table = dict(enumerate(ROW))
    for xs, advice in [
        (table, "its keys"),
        (MappingProxyType(table), "its keys"),
        (set(ROW), "no order"),
        (frozenset(ROW), "no order"),
        (sparse.csr_matrix([ROW]), r"\.toarray\(\)"),
    ]:
        with pytest.raises(TypeError, match=advice):
            read(xs)


def test_a_dicts_views_and_a_series_are_sequences():
    model, table = bp.MLP(3, [1]), dict(zip(ROW, ROW, strict=True))
    for xs in (table.values(), table.keys(), pd.Series(ROW, index=list("abc")), iter(ROW)):
        assert model(xs).data == model(ROW).data


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.dok_array])
def test_a_sparse_table_is_told_what_to_call(kind):
    for use in (train, bp.GRNN, lambda *pair: train(X, Y, validation=pair)):
        with pytest.raises(TypeError, match=r"X must be.*\.toarray\(\)"):
            use(kind(X), Y)
        with pytest.raises(TypeError, match=r"Y must be.*\.toarray\(\)"):
            use(X, kind(Y))


def test_validation_columns_with_other_names():
    frame, other = (pd.DataFrame(X, columns=list(names)) for names in ("abc", "zba"))
    with pytest.raises(ValueError, match=r"validation.*X.*missing \['c'\], unexpected \['z'\]"):
        train(frame, Y, validation=(other, Y))
    expected = train(X, Y, validation=(X, Y)).validation_loss
    for same in (frame, pd.DataFrame(X), other.to_numpy()):
        assert train(frame, Y, validation=(same, Y)).validation_loss == expected
