"""While one thread tries other numbers in a model, a second gets its own numbers or a refusal."""

import copy
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import micrograd_bp as bp

X, Y, OWN = np.array([[1.0], [2.0]]), np.array([0.0, 1.0]), [2.0, 3.0]


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield pool


def line():
    return bp.MLP.from_weights([[[OWN[0]]]], [[OWN[1]]])


def by_objective(model, loss):
    bp.objective(model, X, Y, loss=loss, jit=False)([5.0, 7.0])


def by_gradcheck(model, loss):
    assert bp.gradcheck(lambda _: loss([model([1.0])], [0.0]), model.parameters())


def by_train(model, loss):
    bp.train(model, X, Y, bp.SGD(model.parameters(), 0.1), loss=loss, epochs=2, jit=False)


def during(trial, model, pool, job, patience):
    """The future of `job`, which is started while the weight has a trial number."""
    futures = []

    def loss(outputs, targets):
        if not futures and model.parameters()[0].data != OWN[0]:
            futures.append(pool.submit(job))
            wait(futures, patience)
        return bp.losses.squared_error(outputs, targets)

    trial(model, loss)
    return futures[0]


def through_a_file(model, path):
    bp.save(model, path)
    return bp.load(path).get_vector()


WAIT = {
    "predict": lambda m, _: np.diff(bp.predict(m, [0.0, 1.0]), prepend=0)[::-1],
    "save": through_a_file,
    "state_dict": lambda m, _: [x.item() for x in m.state_dict().values()],
    "get_vector": lambda m, _: m.get_vector(),
}


@pytest.mark.parametrize("trial", [by_objective, by_gradcheck, by_train])
@pytest.mark.parametrize("name", WAIT)
def test_a_reader_of_the_whole_model_waits(trial, name, pool, tmp_path):
    model = line()
    found = during(trial, model, pool, lambda: WAIT[name](model, tmp_path / "model"), 0.05).result()
    # It may wait until train has ended.
    assert any(np.allclose(found, own, rtol=1e-14, atol=0) for own in (OWN, model.get_vector()))


@pytest.mark.parametrize("trial", [by_objective, by_gradcheck])
def test_new_weights_from_another_thread_are_kept(trial, pool):
    model = line()
    during(trial, model, pool, lambda: model.set_vector([8, 9]), 0.05).result()
    assert model.get_vector().tolist() == [8, 9]


@pytest.mark.parametrize("trial", [by_objective, by_gradcheck, by_train])
@pytest.mark.parametrize(
    "touch",
    [
        lambda m: m([1.0]),
        lambda m: m.weights,
        lambda m: setattr(m.parameters()[0], "data", 0.0),
        pickle.dumps,
        copy.deepcopy,
    ],
)
def test_any_other_use_is_refused(trial, touch, pool):
    model = line()
    with pytest.raises(RuntimeError, match=r"another thread.*bp\.predict"):
        during(trial, model, pool, lambda: touch(model), 20).result()
    assert {type(p) for p in model.parameters()} == {bp.Value}


@pytest.mark.parametrize("jit", [True, False])
def test_the_trying_thread_sees_its_numbers(jit, pool):
    value, gradient = bp.objective(model := line(), X, Y, jit=jit)([1.0, 1.0])
    assert_allclose([value, *gradient], [2, 3, 2])
    assert_array_equal(model.get_vector(), OWN)


def test_what_a_trial_makes_of_a_parameter_is_an_ordinary_value(pool):
    model, made = line(), []

    def loss(outputs, targets):
        w = model.parameters()[0]
        made[:] = copy.deepcopy(w), pickle.loads(pickle.dumps(w)), type(w)(w.data)
        return outputs[0]

    by_objective(model, loss)
    assert [(type(v), v.data) for v in made] == [(bp.Value, 5.0)] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of forking with threads
def test_a_child_forked_meanwhile_does_not_wait(pool):
    def work():
        os._exit(0 if line().get_vector().tolist() == OWN else 1)

    def job():
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join(10)
        child.kill()
        return child.exitcode

    assert during(by_objective, line(), pool, job, 20).result() == 0
