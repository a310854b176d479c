"""Try several seeds and learning rates in parallel. Models, optimizers and histories pickle.

The same code runs on a Dask or Ray cluster inside `joblib.parallel_config(backend=...)`.
"""

from itertools import product

from joblib import Parallel, delayed
from sklearn.datasets import make_moons

import micrograd_bp as bp


def run(seed, lr, training, validation):
    model = bp.MLP(2, [16, 1], activation="tanh", init="xavier", seed=seed)
    optimizer = bp.Adam(model.parameters(), lr=lr)
    history = bp.train(
        model,
        *training,
        optimizer,
        loss="binary_cross_entropy",
        epochs=100,
        batch_size=32,
        seed=seed,
        validation=validation,
        progress=False,
    )
    return model, optimizer, history


if __name__ == "__main__":
    training, validation = (make_moons(200, noise=0.2, random_state=k) for k in range(2))
    grid = list(product(range(2), (0.001, 0.01, 0.1)))
    results = Parallel(n_jobs=2)(delayed(run)(*point, training, validation) for point in grid)
    for (seed, lr), (_, _, history) in zip(grid, results, strict=True):
        print(f"seed {seed}, lr {lr}: validation loss {history.validation_loss[-1]:.3f}")
    best, _, _ = min(results, key=lambda result: result[2].validation_loss[-1])
    accuracy = ((bp.predict(best, validation[0]) > 0) == validation[1]).mean()
    print(f"the best model's validation accuracy: {accuracy:.1%}")
