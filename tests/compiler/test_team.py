"""Large products, whose rows the threads share."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import micrograd_bp as bp
from micrograd_bp.compiler.native import cache, emit, matrix, team, threads

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(21, 9)), RNG.normal(size=(21, 11))


@pytest.fixture(autouse=True)
def lent(monkeypatch):
    """Every product counts as large. This gives how many helpers each job asked for."""
    counts, lend = set(), threads.lend
    monkeypatch.setattr(threads, "lend", lambda jobs: (counts.add(len(jobs)), lend(jobs)))
    monkeypatch.setattr(team, "SHARED_FROM", 1)
    monkeypatch.setenv("MICROGRAD_BP_THREADS", "3")
    return counts


def trained(momentum=0, **options):
    model = bp.MLP(9, [10, 11], activation="tanh", seed=0)
    # At a rate of 0.1, steps on single rows are unstable, and swell a rounding 10,000-fold.
    optimizer = bp.SGD(model.parameters(), 0.02, momentum)
    bp.train(model, X, Y, optimizer, **{"epochs": 2, "seed": 0, "progress": False, **options})
    return model.get_vector()


@pytest.mark.parametrize("batch_size", [1, 8, None])
@pytest.mark.parametrize("momentum", [0, 0.5], ids=["in place", "by way of the gradient"])
def test_training_equals_the_eager_graph(lent, momentum, batch_size):
    results = [trained(momentum, batch_size=batch_size, jit=jit) for jit in (True, False)]
    assert 2 in lent
    assert_allclose(*results, rtol=1e-12, atol=1e-14)


def test_the_bits_do_not_depend_on_the_threads(lent, monkeypatch):
    results = []
    for count in "1235":
        monkeypatch.setenv("MICROGRAD_BP_THREADS", count)
        results.append(trained(batch_size=8, epochs=300))
    assert lent >= {0, 1, 2, 4}
    assert_array_equal(results[1:], [results[0]] * 3)


def test_callers_that_compete_for_the_helpers_all_finish():
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: trained(batch_size=8, epochs=300), range(3)))
    assert_array_equal(results, [trained(batch_size=8, epochs=300)] * 3)


def test_the_end_of_a_stage_is_read_with_an_acquire(monkeypatch):
    """No x86 processor can show the race, so this looks at the code that reads the count."""
    texts, reads, module = [], [], emit.module
    monkeypatch.setattr(cache, "read", lambda key: None)
    monkeypatch.setattr(emit, "module", lambda *args: texts.append(module(*args)) or texts[-1])
    read = threads._acquiring_reader.__wrapped__()
    assert re.search(r"load atomic .* acquire", texts[0])
    monkeypatch.setattr(threads, "_acquiring_reader", lambda: lambda t: reads.append(read(t)) or 2)
    threads.run(threads.Stage(0, 2, 0), lambda _, t, stage: t.__setitem__(threads.DONE, 2), None)
    assert reads == [2]


def test_products_that_are_cut_into_blocks():
    inputs, units, rows = 131, 7, 37
    assert inputs * rows > 2 * matrix._BLOCK
    data, targets = RNG.normal(size=(rows, inputs)), RNG.normal(size=(rows, inputs))
    results = []
    for jit in (True, False):
        model = bp.MLP(inputs, [units, inputs], activation="tanh", seed=0)
        bp.train(model, data, targets, bp.SGD(model.parameters(), 0.01), jit=jit)
        results.append(model.get_vector())
    assert_allclose(*results, rtol=1e-9, atol=1e-12)


def test_no_helper_is_held_while_a_users_op_runs(lent):
    twice = bp.primitive(lambda x: 2 * x, lambda x: 2.0)
    model = bp.MLP(9, [11], seed=0)
    found = bp.predict(lambda row: [twice(z) for z in model(row)], np.tile(X, (9, 1)))
    assert not any(lent)
    assert_allclose(found[:21], 2 * bp.predict(model, X, jit=False), rtol=1e-12)
