"""Whatever a tape would freeze gives the eager answer, a TraceError, or a warned eager run."""

import array
import copy
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import micrograd_bp as bp
from micrograd_bp import Value as V

RNG = np.random.default_rng(0)


def reads_data(x):
    y = x[0] * 2
    return y * x[0].data  # here


def hides_reading_data(x):
    try:
        return x[0] * x[0].data  # here
    except Exception:
        return x[0]


def writes_data(x):
    x[0].data = 1.0  # here


def calls_backward(x):
    x[0].backward()  # here


def hand_written(x):
    y = x[0] * 2
    y._backward = lambda: None  # here
    return y


def draws(x):
    y = x[0] * 2
    z = y * random.random()  # here
    return z + 1


def draws_from_numpy(x):
    y = x[0] * np.random.normal()  # here
    return y


def draws_from_its_own(x):
    return x[0] * RNG.normal()  # here


def draws_from_a_new_generator(x):
    return x[0] * np.random.default_rng().normal()  # here


def reads_the_clock(x):
    return x[0] * time.perf_counter()  # here


def changes_an_argument(x):
    y = x[0] * 2
    x[0] = y  # here
    return y


def reads_an_attribute(x):
    return x[0] * getattr(x[0], "m", 0)  # here


def reads_a_gradient(x):
    return x[0] - 0.1 * x[0].grad  # here


def sets_a_gradient(x):  # here
    x[0].grad = 0


def zeroes_gradients(x):
    bp.SGD([V(1.0)], 0.1).zero_grad()  # here


def keeps_a_cache(x, cache=[]):  # here  # noqa: B006
    cache.append(x[0] * 2)
    return sum(cache)


def copies(x):
    return copy.copy(x[0]) * 2  # here


def uses_a_thread(x):  # here
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: x[0] * 2).result() + 1


def returns_text(x):  # here
    return f"{x[0]:.2f}"


def returns_a_generator(x):  # here
    return (item * 2 for item in x)


FAULTS = {
    reads_data: "v.detach",
    hides_reading_data: "v.detach",
    writes_data: "setting .data",
    calls_backward: "bp.grad",
    hand_written: "hand-written",
    draws: "random draw",
    draws_from_numpy: "random draw",
    draws_from_its_own: "random draw",
    draws_from_a_new_generator: "random draw",
    reads_the_clock: "clock",
    changes_an_argument: "changing an argument",
    reads_an_attribute: "free attribute",
    reads_a_gradient: ".grad",
    sets_a_gradient: "changing an argument",
    zeroes_gradients: "zero_grad",
    keeps_a_cache: "keeps state",
    copies: "copying",
    uses_a_thread: "another thread",
    returns_text: "text made from a Value",
    returns_a_generator: "cannot return a generator",
}


@pytest.mark.parametrize("fn", FAULTS)
def test_nothing_is_frozen_silently(fn):
    x = V(2.0)
    x.m, args, state = 1.0, [x], random.getstate()
    with pytest.raises(bp.TraceError, match=rf"test_tracing.py, line \d+ .*# here.*{FAULTS[fn]}"):
        bp.jit(fn)(args)
    assert args == [x] and x.data == 2.0 and random.getstate() == state


class Stateful(bp.Module):
    def __init__(self, step):
        self.step, self.w, self.h, self.calls, self.last = step, V(0.5), V(0.0), 0, None

    def __call__(self, x):
        self.calls += 1
        y = self.step(self, x)
        self.h, self.last = y, x
        return y


@pytest.mark.parametrize(
    "step",
    [
        lambda m, x: (m.w * m.h + x).tanh(),
        lambda m, x: m.w * (x if m.last is None else m.last),
        lambda m, x: m.w * x * (1 if m.calls > 100 else 0.1),
    ],
)
def test_a_model_that_keeps_state_is_refused(step):
    model = Stateful(step)
    before = dict(vars(model))
    with pytest.raises(bp.TraceError, match="keeps state"):
        bp.jit(model)(V(1.0))
    assert vars(model) == before


def test_state_that_is_only_written_is_no_fault():
    model = Stateful(lambda m, x: m.w * x)
    f = bp.jit(model)
    assert [f(V(x)).data for x in (2.0, 4.0)] == [1, 2]
    model.h.backward()
    assert type(model.calls) is int and model.w.grad == 2
    assert all(f(V(x)).data == x / 2 for x in range(200)) and len(f.traces) == 1


def matches(x, _):
    match x > 0:
        case True:
            return x * 2
    return x * 3


def truncates(x, whole):
    copy = whole.copy()
    copy[0] = 1.7
    return x * copy.sum()


MASKS = np.array([[True, False, False], [True, True, True], [False, True, True]])


@pytest.mark.parametrize(
    ("fn", "arguments"),
    [
        (lambda x, flag: x * 2 if flag is True else x * 3, [False, True]),
        (lambda x, flags: x * 2 if flags[0] is not False else x * 3, [[True], [False]]),
        (lambda x, n: x * 2 if type(n) is int else x * 3, [1, 1.0]),
        (lambda x, a: x * 2 if a.dtype == float else x * 3, [np.ones(2), np.ones(2, int)]),
        (lambda x, _: x * 2 if (x > 0) is True else x * 3, [None]),
        (lambda x, n: x * 2 if (n > 0) is False else x * 3, [1, -1]),
        (matches, [None]),
        (lambda x, a: x * np.logical_and(a, a[::-1]).sum(), np.array([[1.0, 1], [5, 7]])),
        (lambda x, a: x * bool(a.max() > 1), np.array([[1, 2], [np.nan, 2]])),
        (lambda x, a: x * np.pad(a, 1, constant_values=0.5).sum(), np.array([[1, 2]])),
        (truncates, np.array([[5, 2], [3, 4]])),
        (lambda x, mask: x * mask.sum(), MASKS),
        (lambda x, mask: x * (~mask).sum(), MASKS),
        (lambda x, mask: x * (mask & mask[::-1]).mean(), MASKS),
    ],
)
def test_code_that_can_tell_a_stand_in_from_a_number(fn, arguments):
    f = bp.jit(fn)
    for argument in arguments:
        for x in (0.0, -1.0, 2.0):  # at 0 both branches give one value
            assert bp.value_and_grad(f)(x, argument) == bp.value_and_grad(fn)(x, argument)


def test_masks_and_harmless_uses_of_type_need_no_new_trace():
    def fn(x, t, mask):
        return sum(x * t * mask - x * ~mask) if type(x) is V else 0

    f = bp.jit(fn)
    assert [f(V(2.0), t, mask).data for t, mask in enumerate(MASKS)] == [-4, 6, 6]
    assert len(f.traces) == 1


def test_changing_a_module_argument_is_refused():
    def fn(neuron):
        neuron.nonlin = False
        return neuron([1.0])

    neuron = bp.Neuron(1)
    with pytest.raises(bp.TraceError, match="changing an argument"):
        bp.jit(fn)(neuron)
    assert neuron.nonlin


def test_rounding_in_data_and_a_frame_within_reach_need_no_new_trace():
    frame = pd.DataFrame({"scale": [2.0]})

    def fn(x, counts):
        return bp.where(x > 0, x, -x) * np.exp(counts / 7).sum() * frame.scale[0]

    f = bp.jit(fn)
    for x, counts in zip([1, -2, 3], np.arange(150).reshape(3, 50) % 13, strict=True):
        assert f(V(x), counts).data == pytest.approx(fn(V(x), counts).data, rel=1e-14)
    assert len(f.traces) == 1


@pytest.mark.parametrize(
    "penalty",
    [
        lambda model, ps: sum(p * p for p in ps if p is not model.b),
        lambda model, ps: sum(p * {model.b: 10.0}.get(p, 1.0) for p in ps),
        lambda model, ps: sum(q * q for q in model.parameters() if q not in ps),
    ],
)
@pytest.mark.parametrize("captured", [True, False])
def test_an_argument_that_the_function_also_holds_keeps_its_identity(penalty, captured):
    model = bp.Neuron(2, seed=0)
    model.b.data, other = 3.0, V(5.0)
    fn = (lambda _, ps: penalty(model, ps)) if captured else penalty
    f = bp.jit(fn)
    for ps in ([other, V(1.0)], [other, model.b], [model.b, other], model.w, [other, model.b]):
        results = []
        for function in (f, fn):
            model.zero_grad()
            y = function(None if captured else model, ps)
            y.backward()
            results.append([y.data, *(p.grad for p in model.parameters())])
        assert results[0] == pytest.approx(results[1], rel=1e-14)
    assert len(f.traces) == 4


def test_an_iterator_argument_is_refused_before_it_is_used_up():
    rows = iter([1.0, 2.0])
    with pytest.raises(bp.TraceError, match="Pass a list"):
        bp.jit(lambda w, xs: w * sum(xs))(V(1.0), rows)
    assert list(rows) == [1, 2]


def test_changes_inside_other_kinds_of_argument_are_seen():
    class Scaled(bp.Module):
        k = 1.0

    cells, table, masked = array.array("d", [1]), {"a": 1.0}, np.ma.array([1.0, 2], mask=[0, 0])
    for read, argument, change in [
        (sum, cells, lambda: cells.__setitem__(0, 5)),
        (sum, table.values(), lambda: table.update(a=5.0)),
        (np.sum, masked, lambda: masked.mask.__setitem__(0, True)),
        (lambda model: model.k, Scaled(), lambda: setattr(Scaled, "k", 5.0)),
    ]:
        f = bp.jit(lambda x, given, read=read: x * read(given))
        before = f(V(1.0), argument).data
        change()
        assert before != f(V(1.0), argument).data == read(argument)


class Warming(bp.Module):
    n = 0

    def __init__(self, count):
        self.count, self.w, self.state, self.wide = count, V(1.0), {"n": 0}, np.int64(0)

    def __call__(self, x):
        return self.w * x[0] * (1 if self.count(self) <= 10 else 2)


def class_default(m):
    m.n += 1
    return m.n


def in_a_dict(m):
    m.state["n"] += 1
    return m.state["n"]


def in_numpy(m):
    m.wide += 1
    return m.wide


@pytest.mark.parametrize("count", [class_default, in_a_dict, in_numpy, lambda m: next(m.ticks)])
def test_a_count_of_calls_is_never_frozen(count):
    model = Warming(count)
    model.ticks = itertools.count(1)
    with pytest.warns(RuntimeWarning, match="keeps state"):
        predictions = bp.predict(model, np.ones((20, 1)))
    assert predictions[0] == 1 and predictions[-1] == 2
    with pytest.raises(bp.TraceError, match="keeps state"):
        bp.jit(model)([1.0])


@pytest.mark.parametrize("new", [lambda: np.random.default_rng(), lambda: random.Random()])
def test_a_new_generator_is_noticed_though_two_runs_agree(new):
    def model(x):
        return x[0] * (new().random() < 2)

    with pytest.warns(RuntimeWarning, match="random"):
        bp.predict(model, [[1.0]])
    with pytest.raises(bp.TraceError, match="random"):
        bp.jit(model)([V(1.0)])


def test_noise_that_a_callback_switches_on():
    w, noisy = V(1.0), []

    def model(x):
        return w * x[0] + (np.random.default_rng().normal() if noisy else 0)

    with pytest.warns(RuntimeWarning, match="random"):
        bp.train(model, [[1]], [1], bp.SGD([w], 0.1), epochs=2, callback=lambda *_: noisy.append(1))


def test_another_threads_draws_are_neither_blamed_nor_rewound():
    turn, draws = threading.Barrier(2, timeout=30), []

    def other():
        while True:
            turn.wait()
            draws.append(random.random())
            turn.wait()

    def model(x):
        wait()
        wait()
        return x[0] * 2

    wait = turn.wait
    with ThreadPoolExecutor(1) as pool:
        pool.submit(other)
        try:
            assert bp.predict(model, [1.0, 2.0]).tolist() == [2, 4]
        finally:
            turn.abort()
    assert len(set(draws)) == len(draws) > 1
