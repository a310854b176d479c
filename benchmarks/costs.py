"""Fixed costs and growth of the compiled path. The exit status is 1 if a target is missed.

Each measurement runs in a new process, so that its peak memory is its own. Linux and macOS only.
Given the folder of another checkout, it only compares the start of examples/xor.py with that one's.
"""

import os
import random
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import micrograd_bp as bp

EXAMPLES = Path(__file__).parents[1] / "examples"


def seconds(run, repeats=1, calls=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        for _ in range(calls):
            run()
        times.append((time.perf_counter() - began) / calls)
    return statistics.median(times)


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 976.6
    )


def load_kernels():
    bp.grad(bp.jit(abs))(0.0)


def scripts():
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "MICROGRAD_BP_CACHE_DIR": folder}

        def run(name):
            command = [sys.executable, EXAMPLES / name]
            return lambda: subprocess.run(
                command, cwd=folder, env=env, check=True, capture_output=True
            )

        return [
            ("examples/digits.py, the first time", seconds(run("digits.py")), 25, "s"),
            ("examples/digits.py", seconds(run("digits.py"), 5), 5, "s"),
            ("examples/xor.py", seconds(run("xor.py"), 5), 1.5, "s"),
        ]


def starts(other):
    """The two take turns, and each has its bytecode cached, as an installed package does."""
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "kernels")
        env = {**os.environ, "PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        env |= dict.fromkeys(("MICROGRAD_BP_CACHE_DIR", "NUMBA_CACHE_DIR"), str(cache))

        def run(checkout):
            command = [sys.executable, EXAMPLES / "xor.py"]
            options = {"env": {**env, "PYTHONPATH": str(checkout)}, "capture_output": True}
            return seconds(lambda: subprocess.run(command, check=True, **options))

        both = EXAMPLES.parent.resolve(), other
        for checkout in both:
            run(checkout)
        shutil.rmtree(cache)
        for name, rounds, limit in (("on an empty cache", 1, 0.4), ("warm", 21, 0.5)):
            times = np.array([[run(checkout) for checkout in both] for _ in range(rounds)])
            ours, theirs = np.median(times, axis=0)
            what = f"examples/xor.py {name}: {ours:.3g} s against {theirs:.3g} s"
            yield what, statistics.median((times[:, 0] / times[:, 1]).tolist()), limit, "times"


def first_mnist_step(peer):
    """From a new process that has imported the library, to the end of one step."""
    rng = np.random.default_rng(0)
    X, y = rng.random((64, 784)), rng.integers(0, 10, 64)

    def ours():
        model = bp.MLP(784, [128, 10], init="he", seed=0)
        bp.train(model, X, y, bp.SGD(model.parameters(), 0.1), loss="cross_entropy", progress=False)

    if not peer:
        return seconds(ours), peak_mb()
    import jax

    jax.config.update("jax_enable_x64", True)

    def loss(p, X, y):
        z = jax.nn.relu(X @ p[0] + p[1]) @ p[2] + p[3]
        return -jax.nn.log_softmax(z)[np.arange(64), y].mean()

    def step(p, X, y):
        return [w - 0.1 * g for w, g in zip(p, jax.grad(loss)(p, X, y), strict=True)]

    def theirs():
        p = [rng.normal(size=shape) / 20 for shape in [(784, 128), 128, (128, 10), 10]]
        jax.block_until_ready(jax.jit(step)(p, X, y))

    return seconds(theirs), peak_mb()


def first_steps():
    rounds = [[isolated(first_mnist_step, peer) for peer in (False, True)] for _ in range(5)]
    (ours, peak), (theirs, _) = np.median(rounds, axis=0)
    yield "784-128-10: build it, load the kernels, take a step", ours, None, "s"
    yield "the same, over JAX's time", ours / theirs, 1, "times"
    yield "the same, peak memory", peak, 500, "MB"


def small_problem(rows):
    rng = np.random.default_rng(0)
    model = bp.MLP(2, [16, 16, 1], seed=0)
    X, y, optimizer = (
        rng.normal(size=(rows, 2)),
        rng.normal(size=rows),
        bp.SGD(model.parameters(), 1e-3),
    )
    return model, X, lambda **options: bp.train(model, X, y, optimizer, progress=False, **options)


def ratio(run, other, calls=1):
    """The two take turns."""
    run(), other()
    return statistics.median(seconds(run, 1, calls) / seconds(other, 1, calls) for _ in range(15))


def further_calls():
    model, X, train = small_problem(100)
    # An epoch of 100 rows for each eager row.
    watched = ratio(lambda: train(epochs=100, callback=lambda *_: None), lambda: train(jit=False))
    few = ratio(lambda: bp.predict(model, X[:3]), lambda: bp.predict(model, X[:3], jit=False), 50)
    return [
        ("a further one-step `train` of 2-16-16-1", 1e3 * seconds(train, 51), 5, "ms"),
        ("its epoch with an empty callback", watched, 5, "eager rows"),
        ("`predict` of 3 rows, over `jit=False`", few, None, "times"),
    ]


def derivatives():
    t, p = np.linspace(0, 4, 2000), np.array([2.0, 0.5, 3.0, 0.1, 1.0])

    def wave(p):
        return p[0] * np.exp(-p[1] * t) * np.cos(p[2] * t + p[3]) + p[4]

    def cost(p):
        return np.sum(wave(p) ** 2)

    slopes, values = bp.jacobian(bp.jit(wave)), bp.evaluate(bp.jit(wave))
    direct, nested = bp.hessian(bp.jit(cost)), bp.jacobian(bp.jit(bp.grad(cost)))
    for name, f, g, limit in (
        ("a 2,000 × 5 Jacobian, over one compiled evaluation", slopes, values, 8),
        ("`hessian(jit(f))`, over `jacobian(jit(grad(f)))`", direct, nested, 1.05),
    ):
        yield name, ratio(partial(f, p), partial(g, p), 200), limit, "times"


def call_overhead():
    captured, x = [bp.Value(1.0) for _ in range(10_000)], np.ones(2)

    def microseconds(count):
        used = captured[:count]
        f = bp.evaluate(bp.value_and_grad(bp.jit(lambda x: x[0] * x[1] * bp.dot(used, used))))
        f(x)
        return 1e6 * seconds(lambda: f(x), 15, 500)

    def reading(data):
        f = bp.evaluate(bp.value_and_grad(bp.jit(lambda x: x[0] * x[1] * sum(data))))
        f(x)
        return 1e6 * seconds(lambda: f(x), 15, 100)

    bare = microseconds(0)
    short, long = (reading([k / 2 for k in range(n)]) - bare for n in (10_000, 100_000))
    each = (microseconds(len(captured)) - bare) / len(captured)
    return [
        ("a warm `value_and_grad` call", bare, 10, "µs"),
        ("more for each captured Value", each, 0.1, "µs"),
        ("more for each entry of a captured list of 10,000", short / 10_000, 0.1, "µs"),
        ("the same of 100,000, which outgrows the processor's cache", long / 100_000, 0.1, "µs"),
    ]


def trace_cost(nodes):
    def fn(x):
        y = x[0]
        for _ in range(nodes // 4):
            y = (y * x[1] + x[0]).sin() - x[1]
        return y

    load_kernels()
    before = peak_mb()
    return seconds(lambda: bp.grad(bp.jit(fn))([0.5, 0.25])), peak_mb(), peak_mb() - before


def new_paths():
    """A loop that stops at a tolerance takes another count of steps at nearly every call."""

    def cost(p):
        A, P = np.array([[p[0], 0.2], [0.0, p[1]]]), np.eye(2)
        while True:
            P, before = A.T @ np.linalg.solve(np.eye(2) + 0.01 * P, P) @ A + np.eye(2), P
            if np.abs(P - before).max() < 1e-10:
                return np.trace(P)

    points = np.random.default_rng(0).uniform(0.3, 0.95, (200, 2))
    eager, compiled = bp.grad(cost), bp.grad(bp.jit(cost))
    compiled(points[0])
    with warnings.catch_warnings(action="ignore"):
        ours, plain = (seconds(lambda f=f: list(map(f, points))) for f in (compiled, eager))
    return [("200 calls that seldom share a path, over their eager time", ours / plain, 2, "times")]


def endless_loop():
    def fn(x):
        while True:
            x = x + 1

    def run():
        with suppress(bp.TraceError):
            bp.jit(fn)(bp.Value(0.0))

    return [("refusing an endless loop", seconds(run), 5, "s")]


def transformer_steps():
    sys.path.append(str(EXAMPLES))
    import transformer

    rng = random.Random(0)
    steps = transformer.fit(transformer.new_weights(rng), transformer.word_list(), 1000, rng)
    return [
        ("the transformer, 1,000 Adam steps with tracing", seconds(lambda: list(steps)), 15, "s")
    ]


def many_rows():
    def cost(rows):
        model, X, train = small_problem(rows)
        for run in (train, lambda: bp.predict(model, X)):
            run()
            tracemalloc.start()  # it sees NumPy's arrays, and the kernels allocate nothing
            run()
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            yield seconds(run, 9), peak

    results = []
    for name, few, many in zip(
        ("batch descent", "`predict`"), cost(10**5), cost(10**6), strict=True
    ):
        results.append((f"{name} on a million rows, beyond the data", many[1], 200, "MB"))
        results.append(("the same, time over that of 100,000 rows", many[0] / few[0], 12, "times"))
    return results


def loop_memory(kind, size):
    """What a gradient adds to the peak, once the data exists and the compiler is loaded."""
    rng = np.random.default_rng(0)

    def rows(b, X, y):
        return np.sum(np.logaddexp(0, X @ b) - y * (X @ b))

    def steps(b, y):
        return bp.scan(lambda s, x: (np.tanh(b[:2] * s[::-1] + x), None), np.zeros(2), y)[0].sum()

    data = [rng.random((size, 20)), rng.random(size)] if kind == "rows" else [rng.random(size)]
    bp.grad(bp.jit(lambda x: bp.vmap(lambda k: x * k)([1.0, 2.0]).sum()))(1.0)
    gradient = bp.grad(bp.jit(rows if kind == "rows" else steps))
    tracemalloc.start()  # it sees NumPy's arrays, and generated code allocates nothing
    gradient(np.full(20, 0.1), *data)
    return tracemalloc.get_traced_memory()[1] / 1e6


def longest_wait(runs):
    waits, sent = [], []

    def press():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    for run in runs * 3:
        threading.Timer(random.uniform(0.8, 1.1), press).start()
        with suppress(KeyboardInterrupt):
            run()
        waits.append(time.perf_counter() - sent[-1])
    return max(waits)


def interrupts():
    def chain(x, length):
        return bp.scan(lambda s, _: (np.sin(s + x), None), x, length=length)[0]

    load_kernels()
    sizes = [(100, None), (10**6, 1), (10**6, 10**4), (10**6, None)]
    runs = [partial(small_problem(n)[2], epochs=10**9, batch_size=batch) for n, batch in sizes]
    yield "Ctrl-C in `train`, the longest of 12 waits", longest_wait(runs), 0.2, "s"
    loops = (
        lambda x: chain(x, 10**10),
        lambda x: bp.vmap(lambda k: chain(x * k, 10**5))(np.arange(10.0**6)).sum(),
    )
    runs = [partial(bp.evaluate(bp.jit(f)), 0.5) for f in loops]
    yield "Ctrl-C in a scan or a map, the longest of 6", longest_wait(runs), 0.2, "s"


def listed(measure):
    return list(measure())


def isolated(measure, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *args).result()


def measurements():
    isolated(load_kernels)
    yield from first_steps()
    for measure in (scripts, further_calls, call_overhead, derivatives):
        yield from isolated(listed, measure)
    few, many = (isolated(trace_cost, nodes) for nodes in (10**5, 10**6))
    yield "trace and compile a million nodes", many[0], 4, "s"
    yield "the same, peak memory", many[1], 350, "MB"
    # Linear growth is 10 times and quadratic 100. Time gets room for the processor's caches.
    yield "the same, time over that of 100,000", many[0] / few[0], 15, "times"
    yield "the same, added memory over that of 100,000", many[2] / few[2], 12, "times"
    for measure in (new_paths, endless_loop, transformer_steps, many_rows, interrupts):
        yield from isolated(listed, measure)
    for name, kind, size in (("a sum", "rows", 100_000), ("a scan", "steps", 5_000)):
        for n in (size, 10 * size):
            what = f"the gradient of {name} over {n:,} {kind}, beyond the data"
            yield what, isolated(loop_memory, kind, n), None, "MB"


if __name__ == "__main__":
    missed = False
    print("| what | measured | target |\n|---|---|---|")
    for name, figure, limit, unit in starts(sys.argv[1]) if sys.argv[1:] else measurements():
        over = limit is not None and bool(figure >= limit)
        target = "" if limit is None else f"under {limit:,} {unit}{' MISSED' * over}"
        print(f"| {name} | {figure:.3g} {unit} | {target} |", flush=True)
        missed |= over
    sys.exit(missed)
