"""Likelihoods and simulations beside JAX, jitted and in float64, each called from Python.

python benchmarks/loops.py              all
python benchmarks/loops.py kalman gmm   only the workloads whose names contain these words
"""

import gc
import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from loop_workloads import WORKLOADS

import micrograd_bp as bp

ROUNDS, SECONDS = 9, 0.1


def flat(result):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)])


def seconds(run, calls):
    gc.collect()
    time.sleep(0.03)  # for the other's threads to stop spinning
    began = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - began) / calls


def measure(workload):
    ours, theirs, args, *others = workload()
    on_device = jax.tree.map(jnp.asarray, args)
    runs = {
        "ours": lambda: ours(*args),
        "JAX": lambda: jax.block_until_ready(theirs(*on_device)),
        **dict(others),
    }
    first = {name: seconds(run, 1) for name, run in runs.items()}
    expected = flat(runs["JAX"]())
    for run in runs.values():
        np.testing.assert_allclose(flat(run()), expected, 1e-9, 1e-9 * abs(expected).max())
    calls = {name: max(1, round(SECONDS / seconds(run, 2))) for name, run in runs.items()}
    # A slow peer sits out the later rounds.
    rounds = [
        {k: seconds(run, calls[k]) for k, run in runs.items() if k in ("ours", "JAX") or n < 3}
        for n in range(ROUNDS)
    ]
    ratios = {k: statistics.median(r[k] / r["ours"] for r in rounds if k in r) for k in runs}
    return statistics.median(r["ours"] for r in rounds), ratios, first


def warm_up():
    """Both libraries are loaded, and have compiled something, before any timing."""
    jax.config.update("jax_enable_x64", True)
    jax.jit(jax.grad(jnp.sin))(1.0)
    bp.grad(bp.jit(lambda x: bp.vmap(lambda k: x * k)([1.0, 2.0]).sum()))(1.0)


if __name__ == "__main__":
    warm_up()
    words = [word.lower() for word in sys.argv[1:]]
    speeds, starts = [], []
    print("| workload | our call, µs | JAX ÷ ours | our first call, s | JAX ÷ ours |")
    print("|---|---|---|---|---|")
    for name, workload in WORKLOADS.items():
        if not words or any(word in name.lower() for word in words):
            call, ratios, first = measure(workload)
            speeds.append(ratios["JAX"])
            starts.append(first["JAX"] / first["ours"])
            more = "".join(f" ({k} {x:.1f})" for k, x in ratios.items() if k not in ("ours", "JAX"))
            cells = f"{1e6 * call:,.0f} | {speeds[-1]:.2f}{more} | {first['ours']:.2f}"
            print(f"| {name} | {cells} | {starts[-1]:.2f} |", flush=True)
    speed, start = map(statistics.geometric_mean, (speeds, starts))
    print(f"| geometric mean | | {speed:.2f} | | {start:.2f} |")
    met = min(speeds) >= 1.5 and speed >= 3 and start >= 1.5
    print(f"Targets: each 1.5, the mean 3, the first call 1.5: {'met' if met else 'MISSED'}")
