"""Whole fits of programs as scientists write them, beside `minimize` on finite differences.

python benchmarks/fits.py

Each fit runs in turn with its peer, in a new process, and includes tracing and compiling. The table
has the median of three runs, or of fewer if the peer takes half a minute.
"""

import runpy
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import micrograd_bp as bp


def epidemic():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "epidemic.py"))
    return example["negative_log_likelihood"], example["GUESS"], (example["CASES"],), None


def garch(days=2_500):
    def cost(p, returns):
        mean, omega, alpha, beta = p
        shocks, variances = returns - mean, np.zeros(len(returns))
        variances[0] = np.var(returns)
        for t in range(1, len(returns)):
            variances[t] = omega + alpha * shocks[t - 1] ** 2 + beta * variances[t - 1]
        return 0.5 * np.sum(np.log(2 * np.pi * variances) + shocks**2 / variances)

    returns, variance = np.random.default_rng(0).normal(size=days), 1.0
    for t in range(days):
        returns[t] *= variance**0.5
        variance = 0.05 + 0.1 * returns[t] ** 2 + 0.85 * variance
    bounds = [(-1, 1), (1e-6, 2), (0, 1), (0, 1)]
    return cost, np.array([0.0, 0.2, 0.2, 0.6]), (returns + 0.03,), bounds


def age_groups():
    """An epidemic in four groups, with 16 rates of contact and 4 of recovery."""
    days, rng = np.arange(0.0, 60), np.random.default_rng(0)

    def change(t, y, contacts, recovery):
        infections = y[:4] * (contacts @ y[4:])
        return np.concatenate([-infections, infections - recovery * y[4:]])

    def infected(p):
        rates, start = (np.exp(p[:16]).reshape(4, 4), np.exp(p[16:])), [1.0] * 4 + [0.01, 0, 0, 0]
        return solve_ivp(change, (0, 59), start, t_eval=days, args=rates, rtol=1e-8, atol=1e-10).y[
            4:
        ]

    guess = np.log([0.1] * 16 + [0.15] * 4)
    seen = infected(guess + 0.4 * rng.normal(size=20)) + 0.003 * rng.normal(size=(4, 60))

    def cost(p, seen):
        return np.sum((infected(p) - seen) ** 2) / (2 * 0.003**2) + np.sum((p - guess) ** 2) / 2

    return cost, guess, (seen,), None


TARGETS = {epidemic: 1, garch: 1, age_groups: 3}


def fit(problem, is_ours):
    cost, guess, args, bounds = problem()
    start = time.perf_counter()
    function = bp.value_and_grad(bp.jit(cost)) if is_ours else cost
    found = minimize(function, guess, args, "L-BFGS-B", jac=is_ours or None, bounds=bounds)
    return time.perf_counter() - start, found.fun, found.nit


def main():
    print(f"{'':<12}{'ours':>8}{'differences':>13}{'ratio':>7}{'target':>8}   minima and steps")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for problem, target in TARGETS.items():
            runs = []
            while len(runs) < 3 and sum(pair[1][0] for pair in runs) < 30:
                runs.append([pool.submit(fit, problem, x).result() for x in (True, False)])
            (ours, low, steps), (theirs, other, more) = np.median(runs, axis=0)
            print(
                f"{problem.__name__:<12}{ours:>7.2f}s{theirs:>12.2f}s{theirs / ours:>7.1f}"
                f"{target:>8}   {low:.4f} in {steps:.0f}, {other:.4f} in {more:.0f}"
            )


if __name__ == "__main__":
    main()
