"""Time and file size of drawing three big graphs: python benchmarks/drawing.py [--repeats N]

The time runs from the call to the written SVG, layout included. Building the graph is left out.
"""

import argparse
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import make_moons

import micrograd_bp as bp
from micrograd_bp.viz import draw_graph, draw_network

SECONDS, MEGABYTES = 5.0, 2.0


def moons_loss():
    model = bp.MLP(2, [16, 16, 1], seed=0)
    X, y = make_moons(100, noise=0.1, random_state=0)
    loss = sum(bp.losses.hinge(model(x), 2 * t - 1) for x, t in zip(X, y, strict=True)) / len(X)
    loss.backward()
    return partial(draw_graph, loss, model=model)


def chain():
    y, w = bp.Value(1.0), bp.Value(1.00001)
    for _ in range(100_000):
        y = y * w
    y.backward()
    return partial(draw_graph, y)


def wide_sample():
    return bp.MLP(784, [128, 10], init="he", seed=0), np.random.default_rng(0).random(784)


def wide_network():
    model, x = wide_sample()
    return partial(draw_network, model, x, 3, loss="cross_entropy")


def wide_loss():
    model, x = wide_sample()
    loss = bp.losses.cross_entropy(model(x), 3)
    loss.backward()
    return partial(draw_graph, loss, model=model)


CASES = {
    "draw_graph, loss of 2-16-16-1 over 100 rows": moons_loss,
    "draw_graph, chain of 100,000 nodes": chain,
    "draw_network, 784-128-10 with a sample": wide_network,
    "draw_graph, loss of 784-128-10": wide_loss,
}


def measure(draw, repeats):
    times = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "picture.svg")
        for _ in range(repeats):
            start = time.perf_counter()
            draw(path=path)
            times.append(time.perf_counter() - start)
        return statistics.median(times), path.stat().st_size / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    print(f"Median of {repeats}. Target: under {SECONDS:g} s and {MEGABYTES:g} MB each.")
    missed = False
    for name, build in CASES.items():
        seconds, megabytes = measure(build(), repeats)
        met = seconds < SECONDS and megabytes < MEGABYTES
        missed |= not met
        print(f"{name:46} {seconds:6.2f} s {megabytes * 1000:6.0f} kB  {'ok' if met else 'MISSED'}")
    return missed


if __name__ == "__main__":
    sys.exit(main())
