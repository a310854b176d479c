"""What test_playground.py types into the page, to try the library itself under Pyodide."""

import copy
import gc
import os
import pickle
import sys
import warnings
import weakref
from pathlib import Path

import numpy as np

import micrograd_bp as bp

warnings.filterwarnings("ignore", "micrograd_bp runs everything eagerly")
exec("from micrograd_bp import *")


def plain(y):
    return y * 1.0 + 1


def by_hand(y):
    def step():
        y.grad += out.grad

    out = bp.Value(y.data + 1, (y,), "+1")
    out._backward = step
    return out


def chain(link, x, length):
    for _ in range(length):
        x = link(x)
    return x


def dropped_leaf(link):
    x = bp.Value(0.0)
    bp.Value.backward(chain(link, x, 20_000))  # written so that the page does not keep it
    assert x.grad == 1
    return weakref.ref(x)


leaves = [dropped_leaf(plain), dropped_leaf(by_hand)]
gc.collect()
assert [leaf() for leaf in leaves] == [None, None]

deep = chain(plain, bp.Value(0.0), 5_000)
assert pickle.loads(pickle.dumps(deep)).data == copy.deepcopy(deep).data == 5_000
assert bp.hessian(bp.jit(lambda x: chain(plain, x**3, 5_000)))(2.0) == 12

X, W = np.arange(6.0).reshape(3, 2), np.ones(2)
assert not bp.check_backprop(lambda W: np.sum((X @ W) ** 2), lambda W: X.T @ (X @ W) ** 2, W).ok
assert bp.check_engine(bp.Value).ok


class ReflectsForEver(bp.Value):
    def __radd__(self, other):
        return other + self


assert ("__radd__", "raises") in [
    (x.name, x.code) for x in bp.check_engine(ReflectsForEver).mistakes
]
assert sys.getrecursionlimit() == 1000

Path("/tmp/endless.py").write_text("x = 0\nwhile True:\n    pass\n")
before = os.getcwd(), sys.argv[:], sys.path[:], sys.meta_path[:], sys.modules["__main__"]
(mistake,) = bp.check_script("/tmp/endless.py", timeout=2).mistakes
assert (mistake.code, mistake.line) == ("not_checked", 2)
assert before == (os.getcwd(), sys.argv, sys.path, sys.meta_path, sys.modules["__main__"])


def loss(W):
    return np.sum((X @ W) ** 2) / 2


def backward(W):
    return -X.T @ (X @ W)


assert bp.check_backprop(loss, backward, W).mistakes[0].fix  # this text is on no disk

print("done")
deep.backward()
