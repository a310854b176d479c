import numpy as np
import pytest
from differences import WAYS, check, close, differences, slow_but
from numpy.linalg import LinAlgError

import micrograd_bp as bp

RNG = np.random.default_rng(0)
BASE, SLOPES, WEIGHTS = RNG.normal(size=(6, 6)), RNG.normal(size=(6, 6, 3)), RNG.normal(size=(6, 6))
X = np.array([0.3, -0.2, 0.1])


def matrix(x, m=4, n=4):
    return (BASE + SLOPES @ np.sin(x))[:m, :n]


def mixed(*results):
    rows = [np.atleast_2d(y) for y in results if np.size(y)]
    return sum(np.sum(np.sin(y) * WEIGHTS[: y.shape[0], : y.shape[1]]) for y in rows)


def unsigned(u, s, vh):
    """LAPACK flips the sign of a pair of vectors at will."""
    return u * u, s, vh * vh, u[:, : len(s)] @ vh[: len(s)]


SHAPES = slow_but([(5, 3)], [(5, 3), (4, 4), (3, 5)])
FUNCTIONS = {
    "svd": lambda a: unsigned(*np.linalg.svd(a, full_matrices=False)),
    "svdvals": lambda a: [np.linalg.svd(a, compute_uv=False)],
    "qr": np.linalg.qr,
    "r": lambda a: [np.linalg.qr(a, "r")],
    "pinv": lambda a: [np.linalg.pinv(a)],
    "lstsq": lambda a: np.linalg.lstsq(a, a[:, 0] ** 2),
    "lstsq of data": lambda a: np.linalg.lstsq(BASE[: len(a), :2], a),
    "norms": lambda a: [np.linalg.norm(a, order) for order in (2, -2, "nuc")],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", slow_but(["svdvals"], FUNCTIONS))
def test_two_derivatives(name, shape):
    function = FUNCTIONS[name]
    check(lambda x: mixed(*function(matrix(x, *shape))), X)


@pytest.mark.slow
@pytest.mark.parametrize("triangle", "LU")
def test_eigh_reads_one_triangle(triangle):
    def f(x):
        w, v = np.linalg.eigh(matrix(x), triangle)
        return mixed(w, v * v, np.linalg.eigvalsh(matrix(x), triangle))

    check(f, X)


@pytest.mark.slow
def test_real_eigenvalues_of_any_matrix():
    def f(x):
        w, v = np.linalg.eig(a := 0.2 * matrix(x) + np.diag([0, 2, 4, 6]))
        return mixed(
            v * np.exp(w / 6) @ np.linalg.inv(v), np.sort(np.linalg.eigvals(a)), (v**4).sum(1)
        )

    check(f, X)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4, 3), (3, 4)])
def test_a_single_last_column_of_a_complete_basis_is_determined(shape):
    check(lambda x: mixed(*unsigned(*np.linalg.svd(matrix(x, *shape)))), X, second=False)
    check(lambda x: mixed(*np.linalg.qr(matrix(x, *shape), "complete")), X, second=False)


def test_further_columns_are_arbitrary():
    def f(x, columns):
        return mixed(np.linalg.svd(matrix(x, 5, 2))[0][:, :columns])

    expected = differences(lambda x: f(x, 2), X)
    close(bp.grad(f)(X, 2), expected, 1e-8)
    with pytest.warns(RuntimeWarning, match="eagerly.*full_matrices=False"):
        close(bp.grad(bp.jit(f))(X, 2), expected, 1e-8)
    with pytest.raises(LinAlgError, match="arbitrary"):
        bp.grad(f)(X, 3)


@pytest.mark.slow
def test_stacks():
    def f(x):
        stack = np.stack([matrix(x, 3, 3), matrix(2 * x, 3, 3)])
        parts = *np.linalg.svd(stack), *np.linalg.qr(stack), np.linalg.pinv(stack)
        return mixed(np.linalg.eigvalsh(stack), *(y[1] for y in parts))

    check(f, X, second=False)


def test_a_third_derivative_and_a_backward_pass_over_a_second():
    def top(a):  # √(1 + a²)
        return np.linalg.eigvalsh(np.stack([np.stack([a, 1.0]), np.stack([1.0, -a])]))[1]

    expected = -3 * 0.5 / 1.25**2.5
    assert bp.grad(bp.grad(bp.grad(top)))(0.5) == pytest.approx(expected)
    bp.grad(bp.grad(top))(a := bp.Value(0.5)).backward()
    assert a.grad == pytest.approx(expected)


def split(x):
    """At 0 its eigenvalues are 1, 1 and 3, and the first two come apart."""
    ways = SLOPES[:3, :3] @ x
    return np.diag([1.0, 1.0, 3.0]) + ways + ways.T


def ring(x):
    """Its eigenvalues come in pairs, whatever x is."""
    step = np.roll(np.eye(6), 1, 0)
    return x[0] * np.eye(6) + x[1] * (step + step.T) + x[2] ** 2 * (step @ step + step.T @ step.T)


def root(a):
    w, v = np.linalg.eigh(a)
    return v * np.sqrt(w) @ v.T


def low_rank(x):
    return matrix(x, 5, 2) @ matrix(x, 2, 4)


RIGHT = {
    "a symmetric function": (lambda x: np.log(np.linalg.eigvalsh(split(x))).sum(), 0 * X),
    "of singular values": (lambda x: np.linalg.norm(split(x), "nuc"), 0 * X),
    "another pair": (lambda x: mixed(np.outer(*[np.linalg.eigh(split(x))[1][:, 2]] * 2)), 0 * X),
    "copies that stay": (lambda x: mixed(np.linalg.eigvalsh(ring(x))), X),
    "their space": (lambda x: mixed(root(ring(x) + 2 * np.eye(6))), X),
    "a rank that stays": (lambda x: np.linalg.norm(low_rank(x), "nuc"), X),
    "its pseudo-inverse": (lambda x: mixed(np.linalg.pinv(low_rank(x))), X),
    "its leading vector": (lambda x: mixed(np.linalg.svd(low_rank(x), False)[0][:, 0] ** 2), X),
}
REFUSED = {
    "one copy": (lambda x: np.linalg.eigvalsh(split(x))[0], 0 * X),
    "a vector": (lambda x: mixed(np.linalg.eigh(ring(x))[1]), X),
    "a function of the matrix": (lambda x: root(split(x))[0, 1], 0 * X),
    "a corner": (lambda x: np.linalg.norm(split(x) - np.diag([1, 0, 0]), "nuc"), 0 * X),
    "a rank that grows": (lambda x: np.linalg.pinv(split(x) - np.eye(3)).sum(), 0 * X),
    "a defective matrix": (lambda x: np.linalg.eigvals(np.eye(2, k=1) + x[0])[0], 0 * X),
    "a cut": (lambda x: np.linalg.pinv(matrix(x), 0.5).sum(), X),
    "dependent columns": (lambda x: np.linalg.qr(matrix(x) * [1, 0, 1, 1])[0].sum(), X),
}


@WAYS
@pytest.mark.parametrize("name", RIGHT)
def test_a_derivative_that_exists_at_repeated_values(name, wrap):
    f, x = RIGHT[name]
    close(bp.grad(wrap(f))(x), differences(f, x, 1e-4), 1e-7)
    close(bp.jvp(f, (x,), (X,))[1], differences(f, x, 1e-4) @ X, 1e-7)


@WAYS
@pytest.mark.parametrize("name", REFUSED)
def test_one_that_is_not_known_is_an_error(name, wrap):
    f, x = REFUSED[name]
    assert bp.evaluate(f)(x) == pytest.approx(f(x))
    with pytest.raises(LinAlgError, match="no derivative"):
        bp.grad(wrap(f))(x)


def test_no_curvature_is_made_up_at_repeated_values():
    with pytest.raises(LinAlgError, match="no higher derivative"):
        bp.hessian(RIGHT["a symmetric function"][0])(0 * X)
    f = RIGHT["another pair"][0]
    close(bp.hessian(f)(0 * X), differences(bp.grad(f), 0 * X, 1e-4), 1e-6)


def test_a_later_tie_leaves_the_compiled_code_in_use():
    f = RIGHT["a symmetric function"][0]
    jitted = bp.jit(f)
    for x in (0.1 * X, 0 * X, 0.05 * X, 0 * X):
        close(bp.grad(jitted)(x), differences(f, x, 1e-4), 1e-7)
    assert len(jitted.traces) == 1
