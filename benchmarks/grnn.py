"""Time of GRNN.fit on the diabetes data: python benchmarks/grnn.py [--repeats N] [--rows N ...]

Each time runs from the arrays to the fitted model, tracing included. The kernels are loaded
first. `--rows` adds synthetic data of those sizes, to show how the time grows.
"""

import argparse
import statistics
import sys
import time

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import load_diabetes, make_friedman1

import micrograd_bp as bp

SECONDS = 10.0


def left_out_rmse(model):
    """Computed without the library, so that a fast but wrong fit would show."""
    scaled, y = model.X / model.sigma, model.Y[:, 0]
    scores = -0.5 * cdist(scaled, scaled, "sqeuclidean")
    np.fill_diagonal(scores, -np.inf)
    return np.sqrt(np.mean((softmax(scores, axis=1) @ y - y) ** 2))


def measure(name, X, y, repeats):
    medians = []
    for kind, sigma in (("one sigma", 1.0), ("one per feature", np.ones(X.shape[1]))):
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            model = bp.GRNN(X, y, sigma).fit()
            times.append(time.perf_counter() - start)
        medians.append(statistics.median(times))
        print(
            f"{name:10} {len(X):6} {kind:16} {medians[-1]:8.2f} "
            f"{left_out_rmse(bp.GRNN(X, y, sigma)):12.3f} {left_out_rmse(model):11.3f}"
        )
    return max(medians)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", type=int, nargs="*", default=[])
    args = parser.parse_args()

    bp.GRNN([0, 1, 2], [0, 1, 4]).fit()
    print(f"{'data':10} {'rows':>6} {'':16} {'seconds':>8} {'RMSE before':>12} {'RMSE after':>11}")
    slowest = measure("diabetes", *load_diabetes(return_X_y=True), args.repeats)
    for rows in args.rows:
        measure("friedman1", *make_friedman1(rows, noise=1.0, random_state=0), args.repeats)
    print(f"Target for diabetes, under {SECONDS:g} s: {'met' if slowest < SECONDS else 'MISSED'}")
    return slowest >= SECONDS


if __name__ == "__main__":
    sys.exit(main())
