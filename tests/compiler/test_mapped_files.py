"""A memory-mapped array is data like any other. joblib gives its workers large arrays so."""

import joblib
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_allclose

import micrograd_bp as bp

B = np.array([0.1, -0.2, 0.3])


def cost(b, X):
    return np.logaddexp(0, X @ b).sum()


def slope(X):
    X = np.asarray(X, float)
    return X.T @ (1 / (1 + np.exp(-X @ B)))


@pytest.mark.parametrize("passed", [True, False])
@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize("rows", [5, 30_000])
def test_it_is_read_as_it_is_at_each_call(tmp_path, passed, mode, dtype, rows):
    np.save(tmp_path / "X.npy", np.random.default_rng(0).normal(size=(rows, 3)).astype(dtype))
    X = np.load(tmp_path / "X.npy", mmap_mode=mode)
    f, args = (bp.jit(cost), [X]) if passed else (bp.jit(lambda b: cost(b, X)), [])
    for _ in range(2):
        assert_allclose(bp.grad(f)(B, *args), slope(X), rtol=1e-11)
        assert ("map over 30,000 rows" in str(f.tape)) == (rows > 5)
        np.load(tmp_path / "X.npy", mmap_mode="r+")[:, 0] += 1


def test_a_worker_of_joblib_gives_the_same_bits():
    X, gradient = np.random.default_rng(0).normal(size=(400_000, 3)), bp.grad(bp.jit(cost))

    def job(X):
        return type(X), bp.grad(bp.jit(lambda b, X: np.logaddexp(0, X @ b).sum()))(B, X).tolist()

    try:
        results = joblib.Parallel(2)(joblib.delayed(job)(X) for _ in range(2))
    finally:
        get_reusable_executor().shutdown()
    assert results == [(np.memmap, gradient(B, X).tolist())] * 2
