"""Gradients of plain NumPy beside JAX, jitted and in float64, and beside HIPS autograd.

python benchmarks/array_programs.py                all
python benchmarks/array_programs.py ba lstm        only those whose names start with these words
python benchmarks/array_programs.py --growth       our time and memory at ten times the work
"""

import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from types import SimpleNamespace

import autograd
import autograd.numpy as anp
import numpy as np
from array_workloads import WORKLOADS
from loop_workloads import OURS, both
from loops import measure, warm_up

import micrograd_bp as bp


def python_scan(step, state, xs=None, length=None):
    ys = []
    for x in [None] * length if xs is None else zip(*xs, strict=True):
        state, y = step(state, x)
        ys.append(y)
    return state, None if ys[0] is None else anp.array(ys)


def contenders(workload):
    fn, *args = workload()
    hips = autograd.grad(partial(fn, SimpleNamespace(xp=anp, scan=python_scan)))
    return *both(fn, *args), ("autograd", lambda: hips(*args))


def cost(workload, scale):
    """Of a warm call in seconds, and the memory that the first has added, in MB."""
    warm_up()
    fn, *args = workload(scale=scale)
    before, ours = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        bp.grad(bp.jit(partial(fn, OURS))),
    )
    times = []
    while len(times) < 4 or sum(times[1:]) < 0.3:
        began = time.perf_counter()
        ours(*args)
        times.append(time.perf_counter() - began)
    added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return (
        statistics.median(times[1:]),
        times[0],
        added / (1e6 if sys.platform == "darwin" else 1e3),
    )


def growth(chosen):
    print("| workload | warm call, times | first call, times | added MB |\n|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, workload in chosen.items():
            small, large = (np.array(pool.submit(cost, workload, k).result()) for k in (1, 10))
            warm, first = large[:2] / small[:2]
            print(f"| {name} | {warm:.1f} | {first:.1f} | {small[2]:.0f}, then {large[2]:.0f} |")


def race(chosen):
    warm_up()
    speeds, starts = [], []
    print("| gradient of | our call, µs | JAX | autograd | our first call, s | JAX |")
    print("|---|---|---|---|---|---|")
    for name, workload in chosen.items():
        call, ratios, first = measure(partial(contenders, workload))
        speeds.append(ratios["JAX"])
        starts.append(first["JAX"] / first["ours"])
        cells = f"{1e6 * call:,.0f} | {speeds[-1]:.2f}× | {ratios['autograd']:.1f}×"
        print(f"| {name} | {cells} | {first['ours']:.2f} | {starts[-1]:.2f}× |", flush=True)
    speed, start = map(statistics.geometric_mean, (speeds, starts))
    print(f"| geometric mean | | {speed:.2f}× | | | {start:.2f}× |")
    met = speed >= 1.5 and min(speeds) >= 0.8 and start >= 1 and min(starts) >= 1 / 3
    print(f"Targets: warm 1.5, each 0.8; first 1, each 1/3: {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    words = tuple(word.lower() for word in sys.argv[1:] if word != "--growth") or ""
    chosen = {name: x for name, x in WORKLOADS.items() if name.lower().startswith(words)}
    (growth if "--growth" in sys.argv else race)(chosen)
