"""jit(fn) gives what fn gives, or raises TraceError with the user's line."""

import copy
import dataclasses
import itertools
import math
import pickle
import traceback
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import micrograd_bp as bp
from micrograd_bp import Value as V
from micrograd_bp.compiler import jitted, ledger
from micrograd_bp.compiler.tracing import recorder as trace

Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass
class Box:
    content: object


def test_backward_reaches_arguments_and_captured_values_read_afresh():
    w, x = V(2.0), V(3.0)
    f = bp.jit(lambda a: w * a * a)
    for w.data, x.data in [(2.0, 3.0), (5.0, -1.0)]:
        w.grad = x.grad = 0
        y = f(x * 1) + x
        y.backward()
        y.backward()
        assert y.data == w.data * x.data**2 + x.data
        assert (w.grad, x.grad) == (2 * x.data**2, 2 * (2 * w.data * x.data + 1))
    assert f.traces == ["the first call"]


def test_two_live_results_use_their_own_forward_numbers():
    w = V(2.0)
    f = bp.jit(lambda a: [w * a, (w * a) ** 2])
    a, b = V(3.0), V(5.0)
    first = f(a)
    w.data = 10.0
    second = f(b)
    (first[0] + second[1]).backward()
    assert (a.grad, b.grad, w.grad) == (2, 1000, 503)
    a.grad = 0
    first[1].backward()
    assert a.grad == 24


def test_structures_go_in_and_come_out():
    def fn(box, pair, *, table, name):
        total = box.content * pair.first + table["k"][1] @ pair.second
        total.label = name
        return {
            "total": total,
            "same": (total, box.content),
            "plain": [None, name, 2 * pair.second],
        }

    f = bp.jit(fn)
    for k in (1.0, 2.0):
        x = V(k)
        table = {"k": [0, bp.array([k, 1.0])]}
        out = f(Box(x), Pair(3, np.array([k, 4.0])), table=table, name="t")
        assert (out["total"].data, out["total"].label) == (3 * k + k * k + 4, "t")
        assert out["same"] == (out["total"], x)
        assert out["plain"][:2] == [None, "t"]
        assert out["plain"][2].dtype == float and out["plain"][2].tolist() == [2 * k, 8]
    assert len(f.traces) == 1


def test_one_value_in_two_arguments():
    f, a, b = bp.jit(lambda x, y: x * y if x == y else x + y), V(3.0), V(3.0)
    assert [f(a, a).data, f(a, b).data, f(b, b).data] == [9, 6, 9]


def test_modules_as_arguments_and_methods():
    class Scaled(bp.Module):
        def __init__(self, seed):
            self.net, self.scale = bp.MLP(2, [9, 1], activation="tanh", seed=seed), 1.0

        @bp.jit
        def forward(self, x):
            return self.net(x) * self.scale

    def check(model):
        results = []
        for y in (model.forward([0.5, -1.0]), model.net([0.5, -1.0]) * model.scale):
            model.zero_grad()
            y.backward()
            results.append([y.data, *(p.grad for p in model.parameters())])
        assert_allclose(*results, rtol=1e-13)

    model = Scaled(0)
    check(model)
    model.set_vector(model.get_vector() / 2)
    check(model)
    assert len(Scaled.forward.traces) == 1
    model.scale = 3.0
    check(model)
    model.net.layers[0].neurons[0].b = V(1.0)
    check(model)
    check(Scaled(1))


def test_derivatives_run_natively_and_nest():
    calls = []

    def rosenbrock(x, a):
        calls.append(1)
        return sum(a * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    f, x = bp.jit(rosenbrock), np.array([0.3, -1.2, 2.0])
    for derivative in (bp.evaluate, bp.grad, bp.jacobian, bp.hessian):
        assert_allclose(derivative(f)(x, 100.0), derivative(rosenbrock)(x, 100.0), rtol=1e-14)
    calls.clear()
    value, grad = bp.value_and_grad(f)([1, 1, 1], 7.0)
    assert (type(value), value, grad.tolist(), calls) == (float, 0, [0, 0, 0], [])
    assert bp.grad(lambda t: 2 * bp.jit(lambda u: u**3)(t))(2.0) == 24
    assert bp.grad(bp.jit(bp.grad(bp.jit(lambda u: u**3))))(2.0) == 12


def test_a_repeated_gradient_follows_its_other_arguments():
    def f(x, data, power=2, kind="sum"):
        terms = (x * data[:2]) ** power
        return terms.sum() if kind == "sum" else terms.prod()

    rng, compiled = np.random.default_rng(0), bp.jit(f)
    gradient = bp.grad(compiled)
    others = [(), (3,), (2,), (2.5,), (V(2.0),), (3, "prod"), (3, "sum"), ()]
    for size, other, _ in itertools.product((2, 3, 600), others, range(2)):
        x, data = rng.random(2), rng.random(size)
        assert_allclose(gradient(x, data, *other), bp.grad(f)(x, data, *other), rtol=1e-12)
    assert_allclose(gradient(x, data, power=4), bp.grad(f)(x, data, 4), rtol=1e-12)
    assert_allclose(gradient(x, data), bp.grad(f)(x, data), rtol=1e-12)


def test_jacobian_shapes_and_repeated_outputs():
    def fn(x):
        y = x[0] * x[1]
        return [[y, x[0]], [y, 3.0]]

    for derivative in (bp.evaluate, bp.jacobian):
        assert derivative(bp.jit(fn))([2, 5]).tolist() == derivative(fn)([2, 5]).tolist()
    assert bp.jacobian(bp.jit(lambda x: [x, x * x]))(3.0).tolist() == [1, 6]
    with pytest.raises(ValueError, match="jacobian"):
        bp.grad(bp.jit(fn))([2, 5])


def halve(x):
    while x > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("fn", "paths"),
    [
        (lambda x: x[0] * 2 if x[0] > x[1] else x[1] * 3, 2),
        (lambda x: max(x) * 2, 4),
        (lambda x: bp.dot(sorted(x), [1, 2, 3]), 6),
        (lambda x: halve(abs(x[0])), 3),
        (lambda x: [x[1], x[2]][x[0] > 0] ** 2, 2),
        (lambda x: bp.where((x[0] > 0) & (x[1] <= 0) | (x[2] == 0), x[0].sqrt(), x[1]), 1),
        (lambda x: (x[0] > 0) * x[1] + bp.maximum(*x), 1),
    ],
)
def test_branches_keep_one_path_each(fn, paths):
    f = bp.jit(fn)
    for x in np.random.default_rng(0).uniform(-4, 4, (80, 3)):
        assert_allclose(np.hstack(bp.value_and_grad(f)(x)), np.hstack(bp.value_and_grad(fn)(x)))
    assert len(f.traces) == paths
    assert all("test_jit.py, line" in reason for reason in f.traces[1:])


def test_endless_new_paths_go_eager_with_one_warning():
    f = bp.jit(lambda x, n: x * math.exp(n))
    with pytest.warns(RuntimeWarning, match="bp.where") as caught:
        for n in np.linspace(0, 1, 200).tolist():
            assert f(V(2.0), n).data == 2 * math.exp(n)
    assert [w.filename for w in caught] == [__file__]
    assert len(f.traces) < 20


def test_the_cache_is_bounded_but_a_well_used_function_stays_compiled(monkeypatch):
    monkeypatch.setattr(ledger, "_SECONDS_PER_STEP", 1.0)
    f = bp.jit(lambda x, name: x * len(name) + 0)
    for n in range(jitted.MAX_PATHS + 20):
        assert {f(V(1.0), "a" * n).data for _ in range(12)} == {n}
    assert len(f._paths) == jitted.MAX_PATHS
    assert len(f.traces) == jitted.MAX_PATHS + 20


@pytest.mark.parametrize("seed", range(20))
def test_a_series_of_calls_costs_at_most_twice_the_eager_time(seed, monkeypatch):
    monkeypatch.setattr(ledger, "_FREE_TRACES", 0)
    rng, book, paths, total = np.random.default_rng(seed), ledger.Ledger(), set(), 0.0
    eager, trace, variety = 10 ** rng.uniform([-4, -3, 0], [0, 0, 3])
    for calls, path in enumerate(rng.integers(0, variety + 1, 2_000).tolist(), 1):
        if path in paths:
            book.hits += 1
        elif book.affords_a_trace(1):
            book.traced(trace, int(eager / ledger._SECONDS_PER_STEP), 1)
            total += trace * bool(paths)
            paths.add(path)
        else:
            book.ran_eagerly(eager)
            total += eager
        assert total <= 2 * eager * calls + 1e-9
    # Nor does it hold back a trace that has been paid for.
    assert len(paths) > min(variety, 2_000 * eager / trace) / 8


NUMBER_USES = [
    lambda n: n * 2 - 1,
    lambda n: 1 / n,
    lambda n: n**0.5,
    lambda n: 2**n if abs(n) < 5000 else 0,
    lambda n: n * n * n,
    lambda n: (n // 2, n % 3, divmod(7, n)),
    lambda n: (-n, abs(n), +n, round(n, 1), int(n), math.floor(n)),
    lambda n: math.copysign(1, n * -1),
    lambda n: (np.exp(n), np.sqrt(n), np.isnan(n), np.float64(2) * n),
    lambda n: [10, 20, 30][n],
    lambda n: {2: "two"}.get(n),
    lambda n: (isinstance(n, int), isinstance(n, float), isinstance(n, V)),
    lambda n: (n > 1, n != 2, not n, ~(n > 1), (n > 1) + (n > 0)),
    lambda n: f"{n:.2f} {n}",
    lambda n: np.linalg.eigvalsh(np.array([[n, 1.0], [1.0, 7.0]])).tolist(),
    lambda n: np.float64((np.arange(3) * n)[2]),
    lambda n: (V(n) * 2).detach() + copy.deepcopy(n),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("fn", NUMBER_USES)
def test_plain_numbers_behave_as_themselves(fn):
    def outcome(f, n):
        try:
            return repr(f(n))
        except Exception as error:
            return type(error)

    f = bp.jit(fn)
    floats = [4.0, 2.0, 0.0, -0.0, -4.0, 1e200, math.nan, math.inf]
    others = [True, False, np.float64(1), np.float64(0), np.float32(0.1), np.int8(100), np.int64(2)]
    for n in [*floats, 1, 2, 0, -1, 7, 2**30 + 1, 2**60 + 1, *others]:
        assert outcome(f, n) == outcome(fn, n), n


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_narrow_arrays_are_promoted_as_numpy_does(dtype):
    def fn(data):
        return data * np.array([3, 7]) / 3

    f = bp.jit(fn)
    for data in np.array([[200, 101], [100, 0]], dtype):
        assert f(data).tolist() == fn(data).tolist()


def test_number_arguments_need_no_new_trace():
    f = bp.jit(lambda x, t, n, data: x * np.exp(-t / 2) + (n + 1) * (data * x).sum())
    for k in range(5):
        y = f(V(2.0), 1.0 * k, k, np.full(3, k))
        assert y.data == pytest.approx(2 * math.exp(-k / 2) + (k + 1) * 6 * k)
    assert len(f.traces) == 1


def test_take_needs_no_new_trace_and_checks_its_index():
    table = bp.array(np.arange(6.0).reshape(3, 2)).tolist()
    f = bp.jit(lambda i: bp.dot(bp.take(table, i), [1, 10]))
    for i in (0, 2, -1, 1):
        f(i).backward()
    assert [[v.grad for v in row] for row in table] == [[1, 10], [1, 10], [2, 20]]
    assert len(f.traces) == 1
    f(V(0.0))
    for bad in (3, -4, 2**40, *map(V, (3, 0.5, 1e300, math.nan, -math.inf))):
        with pytest.raises(IndexError, match="table of 3"):
            f(bad)


def test_a_parameter_made_in_the_first_call_is_not_frozen():
    params = []

    @bp.jit
    def f(x):
        if not params:
            params.append(V(2.0))
        return params[0] * x

    assert f(3.0).data == 6
    params[0].data = 5.0
    f(3.0).backward()
    assert (f(3.0).data, params[0].grad) == (15, 3)


def test_the_users_exception_keeps_its_traceback_and_the_engine_works():
    def fn(x):
        if x < 0:
            raise KeyError(f"{x:.1f}")
        return x * x

    f = bp.jit(fn)
    f(V(1.0))
    with pytest.raises(KeyError, match=r"-1\.0") as caught:
        f(V(-1.0))
    assert traceback.extract_tb(caught.tb)[-1].name == "fn"
    assert caught.value.__context__ is None
    assert (f(V(3.0)).data, (V(2.0) * 3).data, V(1.0) < 2) == (9, 6, True)


def test_an_endless_loop_meets_the_limit(monkeypatch):
    monkeypatch.setattr(trace, "MAX_NODES", 1000)
    monkeypatch.setattr(trace, "MAX_DECISIONS", 1000)
    monkeypatch.setattr(trace, "MAX_CALLS", 100)

    def in_numpy(x):
        row = x * np.ones(3)
        while True:
            row = row[::-1]

    def grows(x):
        while True:
            x = x + 1

    def waits(x):
        positive = x > 0
        while positive:
            pass

    for fn in (grows, waits, in_numpy):
        with pytest.raises(bp.TraceError, match="limit of 2,000,000 nodes"):
            bp.jit(fn)(V(1.0))


def test_backward_names_the_operation_at_fault():
    f = bp.jit(lambda x: x.log() + 1)
    f(V(1.0))
    with pytest.warns(RuntimeWarning, match=r"log\(-1.0\)"):
        f(V(-1.0)).backward()


def test_threads_share_one_function():
    w = V(2.0)
    f = bp.jit(lambda x: sum(w * x * k for k in range(200)) if x > 0 else -x)

    def work(k):
        x = V(k)
        f(x).backward()
        return x.grad, bp.value_and_grad(f)(float(k))

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(-300, 300)))
    slopes = [39800 if k > 0 else -1 for k in range(-300, 300)]
    assert results == [(s, (s * k, s)) for k, s in enumerate(slopes, -300)]


@bp.jit
def cube(x):
    """The third power."""
    return x**3


def test_a_jitted_function_keeps_its_name_and_pickles():
    assert (cube.__name__, cube.__doc__) == ("cube", "The third power.")
    for f, expected in ((cube, 8), (bp.jit(halve), 1)):
        assert pickle.loads(pickle.dumps(f))(V(2.0)).data == expected
