"""Generated code: loading it, freeing it, and doing without it."""

import gc
import math
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite.binding import ExecutionEngine

from micrograd_bp.compiler.native import emit, registers, vectormath
from micrograd_bp.compiler.native.loader import load


def test_arrays_integers_floats_and_the_op_table():
    def write(x, n, scale):
        for i, width in emit.pieces(n, (4, 1)):
            x[i] = scale * vectormath.forward("sin", x.load(i, width))
        return n + 1

    x = np.arange(7.0)
    assert load("sines", write, "pid")(x.ctypes.data, 6, 2.0) == 7
    assert x.tolist() == [*(2 * math.sin(k) for k in range(6)), 6]


def test_a_function_that_c_lacks_is_an_exception():
    def write(x):
        x[0] = registers.libm("no_such_function", x[0])

    with pytest.raises(AttributeError, match="no_such_function"):
        load("missing", write, "p")


def test_dropped_code_is_freed(monkeypatch):
    closed, close = [], ExecutionEngine.close
    function = load("one", lambda: 1, "")
    gc.collect()
    kept = load("none", lambda: 0, "")  # which frees what others dropped
    monkeypatch.setattr(ExecutionEngine, "close", lambda self: closed.append(close(self)))
    assert (function(), kept()) == (1, 0) and not closed
    del function
    load("two", lambda: 2, "")
    assert closed


def times(k, meanwhile=lambda: time.sleep(0.005)):
    def write(x):
        meanwhile()
        return x * k

    return load(f"times {k}", write, "i")(3)


def test_threads_load_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(times, range(8))) == list(range(0, 24, 3))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_compiles():
    writing = threading.Event()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(times(5)))
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(times, 2, lambda: (writing.set(), time.sleep(0.2)))
        assert writing.wait(30)
        child.start()
    child.join(30)
    child.kill()
    assert (result.result(), child.exitcode) == (6, 15)


PROCESSOR = """
import sys
from llvmlite import binding

def features():
    if not sys.argv[2]:
        raise RuntimeError("failed to get host cpu features.")
    return binding.FeatureMap({name[1:]: name[0] == "+" for name in sys.argv[2].split(",")})

binding.get_host_cpu_name, binding.get_host_cpu_features = lambda: sys.argv[1], features
import micrograd_bp as bp

f = bp.jit(lambda x: x * x)
assert bp.grad(f)(3.0) == 6 and f.traces
"""


@pytest.mark.parametrize(
    ("name", "features"),
    [("oryon-1", "+neon,+crc"), ("oryon-1", ""), ("i686", ""), ("new", "+new")],
)
def test_a_processor_that_llvm_cannot_compile_for(name, features):
    command = [sys.executable, "-c", PROCESSOR, name, features]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "not a recognized" not in done.stderr, done.stderr


EAGER = """
import warnings
import numpy as np
import micrograd_bp as bp
import micrograd_bp.compiler.native.machine

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    model, X, Y = bp.MLP(1, [1], seed=0), [0.0, 1.0, 2.0], [1.0, 3.0, 5.0]
    bp.predict(model, X, jit=False)
    assert not caught
    f = bp.jit(lambda x: x * x)
    assert (f(bp.Value(3.0)).data, bp.grad(f)(3.0), f.traces) == (9, 6, [])
    bp.train(model, X, Y, bp.SGD(model.parameters(), 0.5), epochs=150)
    assert np.allclose(bp.predict(model, X), Y)
    assert bp.objective(model, X, Y)([2.0, 0.0])[0] == 0.5
    x = np.linspace(0, 6, 12)
    assert bp.GRNN(x, np.sin(x), 5.0).fit().sigma < 1
(warning,) = caught
print(warning.category.__name__, warning.filename, warning.message)
"""
MISSING = "import sys; sys.modules.update(llvmlite=None, scipy=None, numba=None)"
FORBIDDEN = """
import llvmlite.binding
def refuse(): raise OSError("cannot allocate executable memory")
llvmlite.binding.check_jit_execution = refuse
"""


@pytest.mark.parametrize("system", [MISSING, FORBIDDEN], ids=["missing", "forbidden"])
def test_without_llvmlite_everything_runs_eagerly_with_one_warning(system):
    said = subprocess.check_output([sys.executable, "-c", system + EAGER], text=True, timeout=120)
    assert said.startswith("RuntimeWarning <string> micrograd_bp runs everything eagerly")
