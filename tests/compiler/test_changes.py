"""A jitted function sees what changes between its calls, and ignores what it never reads."""

import collections
import functools
import itertools
import logging
import pickle
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import micrograd_bp as bp
from micrograd_bp import Value as V


def script(source):
    names = {"__name__": "notebook", "bp": bp, "np": np, "V": V, "types": types}
    exec(source, names)
    return names


@pytest.mark.parametrize(
    ("setup", "factor", "change"),
    [
        ("lam = 0.1", "lam", "lam = 0.2"),
        ("lam = 0.0", "np.copysign(1, lam)", "lam = -0.0"),
        ("on = 1", "(2 if on is True else 3)", "on = True"),
        ("w = V(1.)", "w", "w = V(2.)"),
        ("w = 2.", "w", "w = V(2.)"),
        ("ws = [2.]", "ws[0]", "ws[0] = V(2.)"),
        ("ws = [V(1.)]", "sum(ws)", "ws.append(V(2.))"),
        ("a = np.ones(3)", "a.sum()", "a = np.ones(4)"),
        ("a = np.ones(3)", "a.sum()", "a[1] = 5"),
        ("a = bp.array([1, 2])", "a.sum()", "a[1] = V(5.)"),
        ("d = {'k': [1]}", "d['k'][0]", "d['k'][0] = 2"),
        ("c = types.SimpleNamespace(k=1)", "c.k", "c.k = 2"),
        ("class C: k = 1\nc = C()", "c.k", "C.k = 2"),
        ("class C: k = 1\nc = C()", "c.k", "c.k = 2"),
        ("class C: __slots__ = 'k',\nc = C(); c.k = 1", "c.k", "c.k = 2"),
        ("def rate(): return 1", "rate()", "def rate(): return 2"),
        ("class C:\n def k(self): return 1\nc = C()", "c.k()", "C.k = lambda self: 2"),
        ("import pandas; s = pandas.Series({'k': 1.})", "s['k']", "s['k'] = 2."),
        (
            "import configparser as c; p = c.ConfigParser(); p['m'] = {'k': 1}",
            "p.getint('m', 'k')",
            "p['m']['k'] = '2'",
        ),
        (
            "m = types.ModuleType('s'); m.j = m.k = 1\ndef j(): return m.j\ndef k(): return m.k",
            "j() * k()",
            "m.k = 2",
        ),
        ("lam = 1\ndef rate(): return [lam for _ in 'a'][0]", "rate()", "lam = 2"),
        ("m = types.ModuleType('settings'); m.k = 1", "m.k", "m.k = 2"),
        ("n = bp.MLP(1, [2, 1], seed=1)", "n([-1.])", "n.layers[0].neurons[0].activation = 'tanh'"),
        ("n = bp.Neuron(1, False, seed=1)", "n([1.])", "n.w[0] = V(3.)"),
        ("n = bp.Layer(1, 900, False)", "n([1.])[-1]", "n.neurons[-1].b = V(3.)"),
    ],
)
def test_a_change_between_calls_is_seen(setup, factor, change):
    names = script(f"{setup}\ndef fn(x): return x * {factor}")
    f = bp.jit(names["fn"])

    def outcome(function):
        y = function(V(1.5))
        y.backward()
        held = [v for v in [names.get("w"), *names.get("ws", ())] if isinstance(v, V)]
        grads = [v.grad for v in held]
        for v in held:
            v.grad = 0
        return y.data, grads

    before = outcome(f)
    assert before == outcome(f) == outcome(names["fn"]) and len(f.traces) == 1
    exec(change, names)
    assert before != outcome(f) == outcome(f) == outcome(names["fn"])
    assert len(f.traces) == 2 and f.traces[1].endswith("has changed")


@pytest.mark.parametrize(
    ("setup", "cost", "change", "traces"),
    [
        ("y = Y", "np.sum(p * y) * y.mean()", "y[:] = 2", 2),
        ("y = Y", "np.sum(p * y) * y[7]", "y[7] = 2", 2),
        ("y = Y", "np.sum(p * np.sin(y) * t)", "y[[3, 29_000]] = y[[29_000, 3]]", 2),
        ("y = Y", "np.sum(p * np.asarray(y).copy())", "y *= -1", 2),
        ("y = Y", "p * y.max()", "y[-1] = 9", 2),
        ("y = Y.astype(int)", "np.sum(p * y)", "y[12_345] += 1", 2),
        ("y = Y.astype('f')", "np.sum(p * y)", "y[12_345] += 1", 2),
        ("y = Y > 1", "np.sum((p * t)[y])", "y[1] = True", 2),
        ("y = Y[::-1]", "np.sum(p * y * t)", "Y[5] = 9", 2),
        ("y = Y[:]; y.flags.writeable = False", "np.sum(p * y) / y.std()", "Y[5] = 9", 2),
        ("y = Y; both = y, 1", "np.sum(p * y) * both[0].mean()", "y[:] = 2", 2),
        ("y = Y; mean = y.mean", "np.sum(p * y) * mean()", "y[:] = 2", 2),
        ("y = Y; head = y[:25_000]", "np.sum(p * y) * head.mean()", "y[:] = 2", 2),
        ("y = np.ma.array(Y, mask=Y < 0)", "p * y.mean()", "y[9] = np.ma.masked", 2),
        (
            "d = pandas.DataFrame({'y': Y})",
            "np.sum(p * d.y.values) / d.y.std()",
            "d.iloc[0] = 9",
            2,
        ),
        # What only a loop reads, or nothing does, is not even compared.
        ("y = Y", "np.sum((p * t - y) ** 2) / len(y)", "y[:] = 2", 1),
        ("X = Y.reshape(-1, 2)", "np.sum(X @ (p * np.ones(2)) * X.T[0])", "X[9] = 9", 1),
        ("y = Y; k = t.astype(int)", "np.sum((p * np.ones(2))[k] * y)", "y[9] = 9", 1),
        ("d = {'y': Y}", "bp.vmap(lambda x: x * p)(d['y'][1:]).sum()", "Y[9] = 9", 1),
        ("c = types.SimpleNamespace(y=Y, k=2)", "p * c.k", "Y[9] = 9", 0),
        ("c = types.SimpleNamespace(d=pandas.Series(Y), k=2)", "p * c.k", "c.d[9] = 9", 0),
    ],
)
def test_a_change_within_a_large_array_is_seen(setup, cost, change, traces):
    start = "import pandas; t = np.linspace(0, 1, 30_000); Y = 3 * t"
    names = script(f"{start}\n{setup}\ndef fn(p): return {cost}")
    fn, held = names["fn"], dict(names)
    f = bp.jit(fn)
    before = bp.grad(f)(1.5)
    assert all(names[key] is x for key, x in held.items())
    exec(change, names)
    expected = (fn(np.float64(2.5)) - fn(np.float64(0.5))) / 2  # exact, for a parabola
    assert bp.grad(f)(1.5) == bp.grad(f)(1.5) == pytest.approx(expected, rel=1e-11)
    assert (before != pytest.approx(expected, rel=1e-11)) == bool(traces)
    assert len(f.traces) == max(traces, 1)


def test_an_array_that_only_eval_names():
    names = script("y = np.ones(30_000)\ndef fn(p): return np.sum(p * eval('y')) * eval('y')[0]")
    slope = bp.grad(bp.jit(names["fn"]))
    assert slope(1.0) == 30_000
    names["y"][:] = 2
    assert slope(1.0) == 120_000


def test_a_closure_and_a_flag_that_goes_to_and_fro():
    class Net(bp.Module):
        training = True

        def __call__(self, x):
            return x * scale * (2 if self.training else 1)

    model, scale = Net(), 1.0
    f = bp.jit(model)
    for model.training in [True, False] * 5:
        assert f(V(1.0)).data == 1 + model.training
    assert f.traces[1:] == ["training has changed"]
    scale = float("1")
    assert f(V(1.0)).data == 1 and len(f.traces) == 2
    scale = 7.0
    assert f(V(1.0)).data == 7


def test_what_is_never_read_may_change_at_every_call():
    names = script(
        "class Trainer:\n"
        "    def __init__(self): self.w, self.steps, self.log, self.lam = V(2.), 0, [], 1.\n"
        "    def loss(self, x): return self.lam * self.w * x\n"
        "trainer = Trainer(); w = 0."
    )
    trainer = names["trainer"]
    f = bp.jit(trainer.loss)
    for k in range(100):
        trainer.steps += 1
        trainer.log.append(f(V(k)).data)
        names["w"] = k / 2  # a global with an attribute's name
    assert trainer.log == list(range(0, 200, 2)) and len(f.traces) == 2
    trainer.lam = 3.0
    assert f(V(1.0)).data == 6


def test_objective_sees_a_rebound_variable():
    model, lam = bp.Neuron(1, False, init=lambda: 1.0), 1.0
    f = bp.objective(model, [2.0], [0.0], loss=lambda a, t: lam * a[0])
    assert f([1, 0])[0] == 2
    lam = 3.0
    assert f([1, 0])[0] == 6


COUNTERS = [
    ("n = 0", "global n; n += 1", "n"),
    ("n = [0]", "n[0] += 1", "n[0]"),
    ("n = []", "n.append(1)", "len(n)"),
    ("n = [0] * 30_000", "n.append(1)", "len(n) - 30_000"),
    ("n = set()", "n.add(object())", "len(n)"),
    ("n = bp.Module(); n.a = np.zeros(2)", "n.a[1] += 1", "n.a[1]"),
    ("class n: k = 0", "n.k += 1", "n.k"),
    ("def n(): pass\nn.k = 0", "n.k += 1", "n.k"),
    (
        "def make():\n k = 0\n def n(by):\n  nonlocal k; k += by; return k\n return n\nn = make()",
        "n(1)",
        "n(0)",
    ),
]


@pytest.mark.parametrize(("setup", "count", "read"), COUNTERS)
def test_a_count_may_be_kept_but_not_used(setup, count, read):
    names = script(f"{setup}\ndef fn(x): {count}; return x[0] * (2 if {read} > 5 else 1)")
    with pytest.raises(bp.TraceError, match="keeps state"):
        bp.jit(names["fn"])([V(1.0)])
    assert eval(read, names) == 0
    with pytest.warns(RuntimeWarning, match="keeps state"):
        assert bp.predict(names["fn"], np.ones((8, 1))).tolist() == [1] * 5 + [2] * 3

    names = script(f"{setup}\ndef fn(x): {count}; return x * 2")
    f = bp.jit(names["fn"])
    assert [f(V(x)).data for x in (1, 2, 3)] == [2, 4, 6]
    assert eval(read, names) == len(f.traces) == 1


@pytest.mark.parametrize("hold", [lambda it: it, lambda it: [it], lambda it: (it,)])
def test_a_captured_iterator_is_not_used_up(hold):
    ticks = itertools.cycle([1, 1, 1, 2])
    held = hold(ticks)
    with pytest.raises(bp.TraceError, match="keeps state"):
        bp.jit(lambda x: x * next(held[0] if isinstance(held, (list, tuple)) else held))(V(1.0))
    assert [next(ticks) for _ in range(4)] == [1, 1, 1, 2]


def test_caches_logs_and_other_packages_objects_are_no_state(caplog):
    series, log, memo = pd.Series([2.0, 3.0]), logging.getLogger("model"), {}
    cached, seen = functools.cache(lambda k: k + 1.0), collections.deque()

    def model(x):
        log.warning("called")
        seen.append(x[0])
        return x[0] * series.iloc[1] * memo.setdefault("k", 2.0) * cached(1)

    assert bp.predict(model, [[1.0], [2.0]]).tolist() == [12, 24]
    assert "called" in caplog.text and all(type(v) is V for v in seen)


def test_state_that_each_call_resets_is_no_state():
    model = bp.Module()

    def fn(x):
        model.h = V(0.0)
        model.h = model.h + x
        return model.h

    f = bp.jit(fn)
    assert [f(V(x)).data for x in (1, 2)] == [1, 2] and len(f.traces) == 1


def test_an_optimizer_that_changes_the_model():
    class Cooling:
        def step(self):
            model.temperature *= 2

    model = bp.Neuron(1, False, init=lambda: 1.0)
    model.temperature = 1.0
    optimizer = Cooling()
    history = bp.train(lambda x: model(x) / model.temperature, [1.0], [0.0], optimizer, epochs=3)
    assert history.loss == [0.5, 0.125, 0.03125]


def test_a_global_draw_is_noticed_beside_other_threads():
    def twice(x):
        return np.add(x, x)

    with ThreadPoolExecutor(1) as pool, pytest.raises(bp.TraceError, match="random draw"):
        pool.submit(int).result()
        bp.jit(lambda x: np.abs(x) * twice(x) * (lambda: np.random.rand() < 2)())(V(1.0))


def test_common_uses_of_changing_arguments_take_no_new_trace():
    f = bp.jit(
        lambda x, step, t, g: (
            g(x) * (step % 2) * np.clip(t, 0, 0.5).sum() + np.where(t > 0, t, x).sum()
        )
    )
    for step, t in enumerate(np.random.default_rng(0).normal(size=(9, 20))):
        expected = f.__wrapped__(V(2.0), step, t, abs).data
        assert f(V(2.0), step, t, lambda y: y).data == pytest.approx(expected, rel=1e-14)
    assert len(f.traces) == 1


SCRIPT = """
import pickle, joblib, micrograd_bp as bp

@bp.jit
def power(x, n=3):
    return x * power(x, n - 1) if n else 1.0

if __name__ == "__main__":
    power(2.0)
    loss = bp.objective(bp.Neuron(1, False), [1.0, 2.0], [0.0, 0.0])
    loss([0, 0])
    jobs = [(power, 2.0), (bp.grad(power), 2.0), (loss, [2, 0])]
    results = joblib.Parallel(2)(joblib.delayed(f)(x) for f, x in jobs)
    assert repr(results) == repr([pickle.loads(pickle.dumps(f))(x) for f, x in jobs])
    print(*results[:2], results[2][0])
"""


def test_a_scripts_functions_go_to_joblib(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], timeout=120)
    assert output.split() == [b"8.0", b"12.0", b"5.0"]
    assert pickle.loads(pickle.dumps(bp.hessian(V.exp)))(0.0) == 1
