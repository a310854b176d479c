"""An epidemic fitted to daily cases through `solve_ivp`, with standard errors."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize
from scipy.stats import poisson

import micrograd_bp as bp

PEOPLE, DAYS, INCUBATION = 100_000, np.arange(121), 3.0


def seir(t, y, transmission, recovery):
    susceptible, exposed, infectious = y
    infections = transmission * susceptible * infectious / PEOPLE
    onsets = exposed / INCUBATION
    return [-infections, infections - onsets, onsets - recovery * infectious]


def expected_cases(p):
    """Plain SciPy. The parameters are logarithms, which keeps them positive."""
    transmission, recovery, seed, reported = np.exp(p)
    start, rates = [PEOPLE - seed, 0, seed], (transmission, recovery)
    found = solve_ivp(seir, (0, DAYS[-1]), start, t_eval=DAYS, args=rates, rtol=1e-8, atol=1e-8)
    return -reported * np.diff(found.y[0] + found.y[1])


def negative_log_likelihood(p, cases):
    return -poisson.logpmf(cases, expected_cases(p)).sum()


TRUTH, GUESS = np.array([0.5, 0.2, 10.0, 0.4]), np.log([0.4, 0.15, 20.0, 0.5])
CASES = np.random.default_rng(0).poisson(expected_cases(np.log(TRUTH)))

if __name__ == "__main__":
    loss = bp.jit(negative_log_likelihood)
    fit = minimize(bp.value_and_grad(loss), GUESS, (CASES,), "L-BFGS-B", jac=True)

    # The inverse of the curvature is the covariance of the logarithms.
    covariance = np.linalg.inv(bp.hessian(loss)(fit.x, CASES))
    estimates = np.exp(fit.x)
    errors = estimates * np.sqrt(np.diag(covariance))

    print(f"{'':<13}{'truth':>7}{'estimate':>10}{'error':>8}")
    for k, name in enumerate(["transmission", "recovery", "seed", "reported"]):
        print(f"{name:<13}{TRUTH[k]:>7.3f}{estimates[k]:>10.3f}{errors[k]:>8.3f}")
    print(f"log-likelihood {-fit.fun:.3f}, after {fit.nit} steps on {len(loss.traces)} traces")
