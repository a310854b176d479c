"""A setting is hidden in a random nest, beside data of any size. jit must see it change."""

import collections
import dataclasses
import functools
import random
import types

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from rounds import rounds

import micrograd_bp as bp


class Plain:
    def __init__(self, data, inner):
        self.data, self.inner = data, inner

    def get(self):
        return self.inner

    got = property(get)


class Slotted:
    __slots__ = ("data", "inner")
    __init__ = Plain.__init__


class Model(bp.Module):
    __init__ = Plain.__init__


class Settings(dict):
    __getattr__ = dict.get


@dataclasses.dataclass
class Record:
    data: object
    inner: object = dataclasses.field(compare=False)


Pair = collections.namedtuple("Pair", "data inner")


def module(data, inner):
    made = types.ModuleType("settings")
    exec("def get(): return inner", vars(made))
    made.data, made.inner = data, inner
    return made


def cells(data, inner):
    return np.fromiter([data, inner], object)


def closure(data, inner):
    return lambda k: (data, inner)[k]


# How to wrap, how to read, and how to replace what is wrapped, if that can be done.
LAYERS = [
    (lambda *xs: list(xs), "[1]", "[1]"),
    (lambda *xs: xs, "[1]", None),
    (lambda *xs: collections.deque(xs), "[1]", "[1]"),
    (lambda *xs: dict(enumerate(xs)), "[1]", "[1]"),
    (lambda *xs: collections.OrderedDict(enumerate(xs)), "[1]", "[1]"),
    (lambda *xs: collections.defaultdict(list, enumerate(xs)), "[1]", "[1]"),
    (lambda *xs: collections.ChainMap(dict(enumerate(xs))), "[1]", "[1]"),
    (lambda *xs: types.MappingProxyType(dict(enumerate(xs))), "[1]", None),
    (lambda d, x: types.SimpleNamespace(data=d, inner=x), ".inner", ".inner"),
    (lambda d, x: type("Holder", (), {"data": d, "inner": [x]}), ".inner[0]", ".inner[0]"),
    (lambda d, x: Settings(data=d, inner=x), ".inner", "['inner']"),
    (Plain, ".inner", ".inner"),
    (Plain, ".got", ".inner"),
    (lambda *xs: Plain(*xs).get, "()", ".__self__.inner"),
    (Slotted, ".inner", ".inner"),
    (Model, ".inner", ".inner"),
    (Record, ".inner", ".inner"),
    (Pair, ".inner", None),
    (module, ".inner", ".inner"),
    (module, ".get()", ".inner"),
    (closure, "(1)", None),
    (lambda *xs: functools.cache(closure(*xs)), "(1)", None),
    (lambda *xs: functools.partial(lambda d, x: x, *xs), "()", None),
    (lambda d, x: lambda d=d, *, x=x: x, "()", ".__kwdefaults__['x']"),
    (cells, "[1]", "[1]"),
    (lambda *xs: pd.DataFrame({"c": cells(*xs)}), ".c.to_numpy()[1]", None),
]
# How to make it of `n` entries, how to read it, and how to set it.
SETTINGS = [
    (lambda n: [0.5] * n, "[-1]", "[-1]"),
    (lambda n: [[k, 0.5] for k in range(min(n, 3000))], "[-1][1]", "[-1][1]"),
    (lambda n: dict.fromkeys(range(n, -1, -1), 0.5), "[0]", "[0]"),
    (lambda n: np.full(n, 0.5), "[-1]", "[-1]"),
    (lambda n: np.full((n, 2), 0.5, np.float32).T, "[1, -1].item()", "[1, -1]"),
    (lambda n: np.ma.array(np.full(n, 0.5)), "[-1]", "[-1]"),
    (lambda n: pd.DataFrame({"y": np.full(n, 0.5), "z": "text"}), "['y'].iloc[-1]", "['y']"),
    (lambda n: pd.Series(np.full(n, 0.5)), ".iloc[-1]", ".iloc[-1]"),
    (lambda n: scipy.sparse.csr_array(np.full((1, n), 0.5)), "[0, -1]", ".data[-1]"),
    (lambda n: Plain(None, 0.5), ".inner", ".inner"),
    (lambda n: module(None, 0.5), ".get()", ".inner"),
]
DATA = [
    lambda n: [float(k) for k in range(n)],
    lambda n: [(k, k) for k in range(n)],
    lambda n: [[k] for k in range(min(n, 2000))],
    lambda n: np.arange(n),
    lambda n: pd.DataFrame({"x": range(n)}),
]


def nest(rng, size, setting, layers, number=None):
    inner = setting[0](size)
    if number is not None:
        exec(f"inner{setting[2]} = {number}", {"inner": inner})
    for wrap, _, _ in reversed(layers):
        inner = wrap(rng.choice(DATA)(rng.choice([0, 3, 1000, 30_000])), inner)
    return inner


@pytest.mark.parametrize("seed", rounds(range(300), quick=range(25)))
def test_a_hidden_setting_is_seen_to_change(seed):
    rng = random.Random(seed)
    setting, size = rng.choice(SETTINGS), rng.choice([1, 40, 30_000])
    layers = rng.choices(LAYERS, k=rng.randrange(5))
    reads = [read for _, read, _ in layers]
    path = f"top{''.join(reads)}"
    names = {"__name__": "notebook", "top": nest(rng, size, setting, layers)}
    body = f"x * x * {path}{setting[1]}"
    how = rng.choice(["global", "closure", "argument", "method"])
    source = {
        "global": f"def fn(x): return {body}",
        "closure": f"fn = (lambda top: lambda x: {body})(top)",
        "argument": f"def fn(x, held): top = held.inner; return {body}",
        "method": f"class C:\n def loss(self, x): return {body}\nfn = C().loss",
    }
    exec(source[how], names)
    args = [Plain(None, names["top"])] if how == "argument" else []
    fn = names["fn"]
    compiled = bp.value_and_grad(f := bp.jit(fn))

    def check(number):
        assert fn(3.0, *args) == 9 * number
        assert compiled(3.0, *args) == compiled(3.0, *args) == (9 * number, 6 * number), body

    check(0.5)
    assert len(f.traces) == 1
    exec(f"{path}{setting[2]} = 2.0", names)
    check(2.0)
    for depth, (_, _, target) in enumerate(layers):
        if target:  # a new nest takes the place of the old, and then changes too
            names["new"] = nest(rng, size, setting, layers[depth + 1 :], 4.0 + depth)
            exec(f"top{''.join(reads[:depth])}{target} = new", names)
            check(4.0 + depth)
            exec(f"{path}{setting[2]} = -1.0", names)
            check(-1.0)
