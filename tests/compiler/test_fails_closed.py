"""What a jitted function reads is compared at each call, or the function is refused."""

import cProfile
import decimal
import importlib
import os
import queue
import sqlite3
import sys
import threading
import time

import mpmath
import numpy as np
import pandas as pd
import patsy
import pytest
from tqdm import tqdm

import micrograd_bp as bp
from micrograd_bp import Value as V

START = """
import abc, collections, contextlib, dataclasses, datetime, enum, functools, io, logging, math
import contextvars, os, pathlib, random, sys, threading, time, weakref
import numpy as np, pandas as pd, scipy.interpolate, scipy.stats
import micrograd_bp as bp
V = bp.Value
"""


def script(source, **more):
    names = {"__name__": "notebook", **more}
    exec(START + source, names)
    return names


def slope(fn):
    return bp.evaluate(bp.grad(fn))


@pytest.mark.parametrize(
    ("setup", "factor", "change"),
    [
        ("df = pd.DataFrame({'y': [1., 2.]})", "df['y'].sum()", "df['y'] = df['y'] * 2"),
        ("df = pd.DataFrame({'y': ['a', 'b']})", "(df.y == 'a').sum()", "df.loc[1, 'y'] = 'a'"),
        ("df = pd.DataFrame({'a': [1], 'b': [2]})", "df.a[0]", "df.columns = ['b', 'a']"),
        ("df = pd.DataFrame({'y': [1]}); df.k = 1", "df.k", "df.k = 2"),
        ("df = pd.DataFrame({'y': [1, 2]}); lam = 0", "len(df.query('y > @lam'))", "lam = 1"),
        (
            "pairs = [(k, k) for k in range(1000)]; cfg = {'reg': {'lam': 1}}",
            "cfg['reg']['lam'] * sum(a for a, _ in pairs)",
            "cfg['reg']['lam'] = 2",
        ),
        ("data = [k / 2 for k in range(25_000)]", "sum(data[:32])", "random.shuffle(data)"),
        ("data = [1] * 25_000", "(2 if data[-1] is True else 3)", "data[-1] = True"),
        ("data = [0.] * 25_000", "math.copysign(1, data[-1])", "data[-1] = -0."),
        ("a, b = [1, 2], [3]", "len(a) * b[-1]", "b.insert(0, a.pop())"),
        ("d = {'a': 1, 'b': 2}", "next(iter(d.values()))", "d['a'] = d.pop('a')"),
        ("d = {'a': 1}", "d.get('b', 2)", "d['b'] = d.pop('a')"),
        ("a = np.arange(6.)", "len(a)", "a.resize(2, 3)"),
        ("a = np.ones(30_000); b = a[:]; a.flags.writeable = False", "a.sum()", "b[0] = 2"),
        ("s = scipy.interpolate.CubicSpline([0, 1], [0, 1])", "s(.5).item()", "s.c *= 2"),
        ("d = scipy.stats.norm(loc=1)", "d.mean()", "d.kwds['loc'] = 2"),
        ("lam = 1", "eval('lam')", "lam = 2"),
        ("lam = 1", "globals()['l' + 'am']", "lam = 2"),
        ("", "globals().get('lam', 1)", "lam = 2"),
        ("c = type(sys)('c'); c.lam = 1; name = 'lam'", "getattr(c, name)", "c.lam = 2"),
        ("c = type(sys)('c')", "getattr(c, 'lam', 1)", "c.lam = 2"),
        ("", "abs(-1)", "abs = lambda k: 2"),
        ("def k(n=1): return n", "k()", "k.__defaults__ = 2,"),
        ("def k(): return 1", "k()", "k.__code__ = (lambda: 2).__code__"),
        ("class A: k = 1\nclass B(A): pass", "B().k", "B.k = 2"),
        ("class E(enum.Enum):\n A = 1\n def k(self): return lam\nlam = 1", "E.A.k()", "lam = 2"),
        ("lam = 1; g = np.vectorize(lambda t: t * lam)", "g([1, 2]).sum()", "lam = 2"),
        ("lam = [1]; g = np.frompyfunc(lambda t: lam[0], 1, 1)", "g([1]).sum()", "lam[0] = 2"),
        ("lam = 1\n@np.errstate(all='ignore')\ndef k(): return lam", "k()", "lam = 2"),
        ("lam = 1\n@functools.singledispatch\ndef k(t): return lam", "k(0)", "lam = 2"),
        ("lam = 1\n@functools.cache\ndef k(): return lam", "k()", "lam = 2; k(); k.cache_clear()"),
        ("@functools.cache\ndef k(): return np.ones(2)", "k()[0]", "k()[0] = 2"),
        ("class C: pass\nc = C(); c.k = 1; r = weakref.ref(c)", "r().k", "c.k = 2"),
        ("lam = 1; g = bp.jit(lambda: lam)", "g()", "lam = 2"),
        ("g = bp.jit(lambda: 1); g.k = 1", "g.k", "g.k = 2"),
        ("w = V(1.); w.grad = 1.", "w.grad", "w.grad = 2."),
        ("w = V(1.); w.scale = 1.", "w.scale", "w.scale = 2."),
        ("w = V(1.)", "getattr(w, 'scale', 1)", "w.scale = 2."),
        ("w = V(1., label='a')", "len(w.label)", "w.label = 'ab'"),
        ("lam = 1\nclass W(V):\n def k(self): return lam\nw = W(1.)", "w.k()", "lam = 2"),
        ("r = pd.DataFrame({'a': [1., 2.]}).to_records()[0]", "r.a", "r.a = 3"),
        ("v = contextvars.ContextVar('v', default=1)", "v.get()", "v.set(2)"),
        ("local = threading.local(); local.k = 1", "local.k", "local.k = 2"),
        ("log = logging.Logger('a', 20)", "log.getEffectiveLevel()", "log.setLevel(10)"),
        ("class C: pass\nc = C(); c.k = 1; p = weakref.proxy(c)", "p.k", "c.k = 2"),
        ("def k(): pass", "len(k.__name__)", "k.__name__ = 'kk'"),
        ("class M(type): k = 1\nclass C(metaclass=M): pass", "C.k", "M.k = 2"),
        ("m = np.matrix([[1., 2], [3, 4]])", "(m * m)[0, 0]", "m[0, 1] = 0"),
    ],
)
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_change_is_seen(setup, factor, change):
    names = script(f"{setup}\ndef fn(x): return x * {factor}")
    f = bp.jit(names["fn"])
    before = slope(f)(1.5)
    assert before == slope(f)(2.5) == names["fn"](1.0) and len(f.traces) == 1
    exec(change, names)
    assert before != slope(f)(1.5) == slope(f)(2.5) == names["fn"](1.0)
    assert len(f.traces) == 2


@pytest.mark.parametrize(
    "read", ["os.environ['RATE']", "os.getenv('RATE')", "os.path.expandvars('$RATE')"]
)
def test_the_environment(read, monkeypatch):
    f = bp.jit(script(f"def fn(x): return x * int({read})")["fn"])
    for rate in (2, 2, 3):
        monkeypatch.setenv("RATE", str(rate))
        assert bp.grad(f)(1.0) == rate
    assert len(f.traces) == 2


@pytest.mark.parametrize("folder", ["project", "site-packages"])
@pytest.mark.parametrize(
    "source",
    [
        "import mine.config as c\nfn = (lambda c: lambda x: x * c.lam)(c)",
        "import mine.config\ndef fn(x): return x * mine.config.lam",
        "from mine.config import rate\ndef fn(x): return x * rate()",
        "def fn(x):\n from mine import config\n return x * config.lam",
        "def fn(x):\n from mine.config import lam\n return x * lam",
        "import importlib\ndef fn(x): return x * importlib.import_module('mine.config').lam",
        "from mine.model import fn",
    ],
)
def test_the_users_own_modules(folder, source, tmp_path, monkeypatch):
    (package := tmp_path / folder / "mine").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "config.py").write_text("lam = 2\ndef rate(): return lam")
    (package / "model.py").write_text("def fn(x):\n from . import config\n return x * config.lam")
    monkeypatch.syspath_prepend(package.parent)
    try:
        f = bp.jit(script(source)["fn"])
        assert bp.grad(f)(1.0) == 2
        importlib.import_module("mine.config").lam = 3
        assert bp.grad(f)(1.0) == 3
    finally:
        for name in ("mine", "mine.config", "mine.model"):
            sys.modules.pop(name, None)


def test_a_librarys_constant_and_an_added_builtin(monkeypatch):
    f = bp.jit(script("import scipy.constants\nfn = lambda x: x * scipy.constants.g * added")["fn"])
    for g, added in ((2, 1), (3, 1), (3, 2)):
        monkeypatch.setattr("scipy.constants.g", g)
        monkeypatch.setattr("builtins.added", added, raising=False)
        assert bp.grad(f)(1.0) == g * added


def test_a_librarys_precision():
    source = "from decimal import Decimal\nfrom mpmath import mpf\n"
    fn = script(f"{source}fn = lambda x: x * float(Decimal(1) / 3) * float(mpf(1) / 3)")["fn"]
    f, found = bp.grad(bp.jit(fn)), set()
    with decimal.localcontext() as context:
        for context.prec, digits in ((9, 9), (2, 9), (2, 2)):
            with mpmath.workdps(digits):
                assert f(1.0) == fn(1.0)
                found.add(f(1.0))
    assert len(found) == 3


@pytest.mark.slow
def test_pytorchs_gradients_and_draws():
    torch = pytest.importorskip("torch")
    t = torch.ones(1, requires_grad=True)
    f = bp.jit(lambda x: x * t.grad.item())
    for total in (2, 4):
        (t * t).backward()
        assert bp.grad(f)(1.0) == total
    with pytest.raises(bp.TraceError, match="random"):
        bp.grad(bp.jit(lambda x: x * (torch.rand(1).item() < 2)))(1.0)


@pytest.mark.parametrize(
    "draw",
    ["np.random.seed(0) or np.random.randn()", "np.random.default_rng(0).normal()"],
)
def test_a_draw_that_is_seeded_within_the_call_is_a_constant(draw):
    fn = script(f"def fn(x): return x * ({draw})")["fn"]
    f = bp.jit(fn)
    assert [bp.grad(f)(x) for x in (1.0, 2.0)] == [fn(1.0)] * 2 and len(f.traces) == 1


def test_a_frame_may_hold_a_scratch_column():
    df = pd.DataFrame({"x": [1.0, 2, 3], "y": [2.0, 3, 5]})

    def fn(a):
        df["predicted"] = a * df.x
        return ((df.predicted - df.y) ** 2).sum()

    f = slope(bp.jit(fn))
    assert [f(1.0), f(2.0)] == [-18, 10]
    df["y"] = 0.0
    assert f(1.0) == 28


@pytest.mark.parametrize(
    "column",
    [
        pd.date_range("2020", periods=3),
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.period_range("2020", periods=3, freq="M"),
        pd.to_timedelta([1, 2, 3], "D"),
        pd.interval_range(0, 3),
        pd.array([1, None, 3]),
        pd.array([True, None, False]),
        pd.Categorical(list("aba")),
        pd.arrays.SparseArray([0, 1, 0]),
        list("abc"),
    ],
    ids=lambda column: str(getattr(column, "dtype", "text")),
)
@pytest.mark.parametrize(
    "total",
    [
        lambda df: df[df.x > 0].x.sum(),
        lambda df: sum(row.x for _, row in df.iterrows()),
        lambda df: df.sort_values("other").x.sum(),
        lambda df: sum(part.x.sum() for _, part in df.groupby("x")),
    ],
)
def test_what_pandas_caches_is_no_change(column, total):
    df = pd.DataFrame({"x": [1.0, 2, 3], "other": column})
    holding, taking = bp.jit(lambda a: a * total(df)), bp.jit(lambda a, df: a * total(df))
    for expected in (6, 7):
        assert [bp.grad(holding)(1.0), bp.grad(taking)(1.0, df)] * 2 == [expected] * 4
        df.loc[0, "x"] = 2
    assert len(holding.traces) == 2


@pytest.mark.parametrize("kind", ["matrix", "dataframe"])
def test_a_design_matrix(kind):
    X = patsy.dmatrix("x", {"x": [1.0, 2, 3]}, return_type=kind)
    f = bp.grad(bp.jit(lambda b: np.sum(X @ b)))
    assert f(np.ones(2)).tolist() == [3, 6]
    getattr(X, "iloc", X)[0, 1] = 2
    assert f(np.ones(2)).tolist() == [3, 7]


def test_a_recursive_cache():
    source = "@functools.lru_cache\ndef fact(n): return n * fact(n - 1) if n else 1\nfact(4)"
    assert bp.grad(bp.jit(script(f"{source}\ndef fn(x): return x * fact(3)")["fn"]))(1.0) == 6


def test_a_librarys_object_that_changes_is_refused_only_if_it_is_read(monkeypatch):
    monkeypatch.setattr(tqdm, "monitor_interval", 0)  # or its thread outlives the test
    bar = tqdm(total=99)
    assert bp.grad(bp.jit(lambda x: (bar.update(), x * x)[1]))(1.0) == 2
    with pytest.raises(bp.TraceError):
        bp.grad(bp.jit(lambda x: (bar.update(), x * (bar.n < 999))[1]))(1.0)
    bar.close()


def test_numpy_may_be_installed_outside_site_packages(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "numpy" and (file := vars(module).get("__file__")):
            monkeypatch.setattr(module, "__file__", file.replace("site-packages", "vendor"))
    data = np.linspace(0, 1, 1000)
    f = bp.jit(lambda w: np.sin(w * data).sum())
    assert bp.grad(f)(0.0) == bp.grad(f)(0.0) == pytest.approx(500) and len(f.traces) == 1


def test_a_method_patched_onto_value(monkeypatch):
    names = script("lam = 2\ndef scaled(self): return self * lam")
    monkeypatch.setattr(V, "scaled", names["scaled"], raising=False)
    f = bp.jit(lambda x: x.scaled())
    assert bp.grad(f)(1.0) == 2
    names["lam"] = 3
    assert bp.grad(f)(1.0) == 3


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        ("np.load(path + '.npy')", "a file"),
        ("np.loadtxt(path)", "a file"),
        ("np.fromfile(path, sep=' ')[0]", "a file"),
        ("pd.read_csv(path, header=None)[0][0]", "a file"),
        ("float(open(path).read())", "a file"),
        ("float(pathlib.Path(path).read_text())", "a file"),
        ("os.path.exists(path)", "a file"),
        ("len(os.listdir())", "a file"),
        ("float(stream.readline())", "a file"),
        ("(time.time() > 0)", "clock"),
        ("datetime.date.today().year", "clock"),
        ("(scipy.stats.norm.rvs() < 99)", "random"),
        ("(pd.Series([1, 1]).sample().item())", "random"),
        ("(rng.spawn(1)[0].random() < 2)", "random"),
        ("jobs.get()", "Queue.*pass them as arguments"),
        ("view[0]", "memoryview, which cannot be compared"),
        ("db.execute('select 2').fetchone()[0]", "Connection"),
    ],
)
@pytest.mark.parametrize("alone", [True, False], ids=["alone", "beside a thread"])
def test_what_cannot_be_compared_is_refused(factor, words, alone, tmp_path):
    (path := tmp_path / "k").write_text("2")
    np.save(path, 2.0)
    jobs, view, done = queue.Queue(), memoryview(np.ones(2)), threading.Event()
    jobs.put(2)
    if not alone:
        threading.Thread(target=done.wait).start()
    with path.open() as stream:
        things = {"stream": stream, "jobs": jobs, "view": view, "db": sqlite3.connect(":memory:")}
        things |= {"path": str(path), "rng": np.random.default_rng(0)}
        names = script(f"def fn(x): return x * {factor}", **things)
        try:
            with pytest.raises(bp.TraceError, match=f"line 7.*{words}"):
                bp.grad(bp.jit(names["fn"]))(1.0)
        finally:
            done.set()
            things["db"].close()
        assert (stream.tell(), jobs.qsize()) == (0, 1)


@pytest.mark.parametrize(
    "aside",
    [
        "began = time.time(); print('took', time.time() - began, datetime.datetime.now())",
        "print(sys.float_info.epsilon, file=sys.stderr)",
        "logging.getLogger('fit').warning('at %s', x)",
        "with lock: pass",
        "with open(path, 'a') as log: log.write('called')",
        "jobs.put(1)",
        "x = x * loaded()",
        "memo or memo.update(k=np.load(path.with_suffix('.npy')).item()); x = x * memo['k']",
        "scratch[:] = 1; x = x * scratch[0]",
    ],
)
def test_what_has_no_bearing_on_the_result_is_allowed(aside, tmp_path):
    things = {"lock": threading.Lock(), "jobs": queue.Queue(), "path": tmp_path / "log"}
    np.save(things["path"], 1.0)
    setup = "scratch, memo = np.zeros(3), {}\n"
    setup += "loaded = functools.cache(lambda: np.load(path.with_suffix('.npy')).item())"
    names = script(f"{setup}\ndef fn(x):\n {aside}\n return x * x", **things)
    f = bp.jit(names["fn"])
    assert [bp.grad(f)(x) for x in (1.0, 2.0)] == [2, 4] and len(f.traces) == 1
    assert things["jobs"].qsize() == ("jobs" in aside)
    assert "open" not in aside or things["path"].read_text() == "called"


def test_a_profiler_hides_no_reading_and_goes_on(tmp_path):
    np.save(tmp_path / "k.npy", 2.0)
    with cProfile.Profile() as profiler:
        with pytest.raises(bp.TraceError, match="a file"):
            bp.jit(lambda x: x * np.load(tmp_path / "k.npy"))(V(1.0))
        os.getpid()
    assert any("getpid" in str(entry.code) for entry in profiler.getstats())


def test_text_of_a_value_is_never_frozen():
    with pytest.raises(bp.TraceError, match="only in a trace"):
        bp.jit(lambda x: x * float(f"{x:.3f}"))(V(1.0))


def test_a_comparison_that_is_both_used_and_tested_by_identity():
    def fn(x):
        positive = x > 0
        return x * positive + (x if positive is True else 2 * x)

    f = bp.jit(fn)
    assert [bp.value_and_grad(f)(x)[0] for x in (-1.0, 1.0)] == [-2, 2]


@pytest.mark.parametrize(
    "bulk", ["[[k] for k in range(3000)]", "dict.fromkeys(range(3000))", "[0.5] * 30_000"]
)
def test_bulky_data_that_is_not_read_is_not_compared(bulk):
    names = script(f"cfg = {{'k': 2, 'rows': {bulk}}}\ndef fn(x): return x * cfg['k']")
    f = bp.jit(names["fn"])
    assert bp.grad(f)(1.0) == 2
    names["cfg"]["rows"].clear()
    assert bp.grad(f)(1.0) == 2 and len(f.traces) == 1


CLASSES = """
class Base(abc.ABC):
    @abc.abstractmethod
    def rate(self): ...
    def loss(self, x): return Out(x * self.rate(), isinstance(self, Base))
@dataclasses.dataclass(frozen=True)
class Key:
    name: str
Out = collections.namedtuple("Out", "y ok")
class Sub(Base):
    table = {Key("a"): 2}
    def rate(self): return self.table[Key("a")]
    def loss(self, x): return super().loss(x)
class Odd(Exception): pass
class Owner:
    closed = 0
    def __del__(self): Owner.closed += 1
owner = Owner()
def fn(model, given):
    if not isinstance(given, Out) or given.y < 0 or not owner: raise Odd
    return model.loss(given.y)
"""


def test_the_copy_is_never_noticed():
    names = script(CLASSES)
    f, out = bp.jit(names["fn"]), names["Out"]
    result = f(names["Sub"](), out(V(3.0), True))
    assert type(result) is out and (result.y.data, result.ok) == (6, True)
    with pytest.raises(names["Odd"]):
        f(names["Sub"](), out(V(-3.0), True))
    assert names["Owner"].closed == 0


def test_another_threads_writes_are_all_kept_and_it_sees_no_proxy():
    state = {"k": 2.0, "log": [], "count": 0, "rows": np.ones(30_000), "spare": np.ones(30_000)}
    w, done, kinds, turns = V(1.0), threading.Event(), set(), []

    def other():
        while not done.wait(0.001):
            kinds.update(map(type, state.values()))
            state["log"].append(state["count"])
            state["count"] += 1
            w.grad += 1
            turns.append(1)

    def fn(x, n):
        time.sleep(0.01)  # so that the other takes turns during each run
        return (x * w * state["k"] * n * state["rows"]).sum()

    (thread := threading.Thread(target=other)).start()
    try:
        f = bp.jit(fn)
        assert [slope(f)(1.0, 1.0) for _ in range(3)] == [60_000] * 3
    finally:
        done.set()
        thread.join()
    assert state["log"] == list(range(len(turns))) and w.grad == state["count"] == len(turns) > 2
    assert kinds == {float, list, int, np.ndarray} and len(f.traces) == 1


def test_a_count_that_another_thread_shares_loses_nothing():
    state, done, turns = {"k": 2.0, "log": []}, threading.Event(), []

    def other():
        while not done.wait(0.001):
            state["log"].append("other")
            turns.append(1)

    def fn(x):
        state["log"].append("fn")
        time.sleep(0.01)
        return x * state["k"]

    (thread := threading.Thread(target=other)).start()
    try:
        assert bp.grad(bp.jit(fn))(1.0) == 2
    finally:
        done.set()
        thread.join()
    assert (state["log"].count("other"), state["log"].count("fn")) == (len(turns), 1)
