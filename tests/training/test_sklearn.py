"""The estimators: scikit-learn's own checks, and the same fits as its estimators give."""

import importlib
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, neural_network
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils import estimator_checks

import micrograd_bp as bp
from micrograd_bp.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

IRIS = datasets.load_iris(as_frame=True)
X, y = scale(IRIS.data), IRIS.target.to_numpy()
NAMES = IRIS.target_names[y]
TASKS = {
    "classes": (MLPClassifier, NAMES),
    "two classes": (MLPClassifier, y == 1),
    "several labels": (MLPClassifier, np.c_[y == 0, X[:, 1] > 0].astype(int)),
    "a number": (MLPRegressor, X[:, 0] * X[:, 1]),
    "two numbers": (MLPRegressor, X[:, :2] ** 2),
}


@pytest.mark.filterwarnings("ignore::UserWarning")  # the checks provoke them on purpose
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_scikit_learns_checks(kind):
    estimator = kind((8,), learning_rate_init=0.05, max_iter=60)
    results = estimator_checks.check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 45
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, estimator)


@pytest.mark.parametrize(
    "task, solver",
    [*product(list(TASKS)[:-1], ["sgd", "adam", "lbfgs"]), ("two numbers", "adam")],
)
def test_a_seed_gives_scikit_learns_fit(task, solver):
    kind, target = TASKS[task]
    settings = {"solver": solver, "alpha": 2.0, "shuffle": False, "random_state": 0, "tol": 2e-3}
    # Its Adam puts epsilon elsewhere, and its momentum is Nesterov's unless told.
    settings |= {"epsilon": 1e-14, "learning_rate_init": 0.02, "batch_size": 50}
    settings["max_iter"] = 5 if solver == "lbfgs" or task == "two numbers" else 200
    settings["activation"] = "logistic" if task == "two classes" else "tanh"
    ours, peer = kind((5, 3), **settings).fit(X, target), getattr(neural_network, kind.__name__)
    theirs = peer(hidden_layer_sizes=(5, 3), nesterovs_momentum=False, **settings).fit(X, target)
    if task != "two numbers":  # it reports the mean over the outputs, but descends their sum
        assert ours.loss_ == pytest.approx(theirs.loss_, rel=1e-6)
    assert ours.n_iter_ == theirs.n_iter_ < 200
    for mine, its in zip(
        ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True
    ):
        assert_allclose(mine, its, atol=1e-6)
    if kind is MLPClassifier:
        assert_array_equal(ours.predict(X), theirs.predict(X))
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


def test_frames_and_names_and_the_network_inside():
    labels = pd.Series(NAMES, dtype="category")
    fitted = MLPClassifier(4, "tanh", learning_rate_init=0.02, random_state=0).fit(
        IRIS.data, labels
    )
    assert fitted.score(IRIS.data, labels) > 0.95
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(IRIS.data.iloc[:, ::-1])
    assert bp.cross_check(fitted.model_, IRIS.data[:3], y[:3], loss=fitted.loss_function_).ok
    assert "4 × Tanh" in bp.viz.draw_network(fitted.model_).source


@pytest.mark.slow
def test_a_grid_search_in_other_processes():
    pipeline = make_pipeline(StandardScaler(), MLPClassifier((4,), random_state=0))
    grid = {"mlpclassifier__learning_rate_init": [1e-6, 0.02]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(IRIS.data, NAMES)
    get_reusable_executor(reuse=True).shutdown()  # or its workers and threads outlive the test
    assert search.best_index_ == 1 and search.best_score_ > 0.9


@pytest.mark.parametrize("task", ["classes", "a number"])
def test_early_stopping_keeps_the_best_epoch(task):
    kind, target = TASKS[task]
    settings = {"learning_rate_init": 0.1, "early_stopping": True, "random_state": 0}
    fitted = kind((4,), n_iter_no_change=3, **settings).fit(X, target)
    best = 1 + int(np.argmax(fitted.validation_scores_))
    assert best < fitted.n_iter_ < 200
    shorter = kind((4,), max_iter=best, **settings).fit(X, target)
    assert_array_equal(fitted.model_.get_vector(), shorter.model_.get_vector())


def test_early_stopping_needs_rows_to_score():
    with pytest.raises(ValueError, match="raise validation_fraction"):
        MLPRegressor(2, early_stopping=True).fit(X[:8], y[:8])


def test_a_warm_start_goes_on():
    settings = {"solver": "sgd", "momentum": 0, "shuffle": False, "random_state": 0}
    twice = MLPClassifier((4,), max_iter=3, warm_start=True, **settings).fit(X, y).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="after 6 of max_iter=6"):
        once = MLPClassifier((4,), max_iter=6, **settings).fit(X, y)
    assert_allclose(twice.model_.get_vector(), once.model_.get_vector(), rtol=1e-12)
    with pytest.raises(ValueError, match="same classes"):
        twice.fit(X, y + 1)
    with pytest.raises(ValueError, match="same layer sizes"):
        twice.set_params(hidden_layer_sizes=5).fit(X, y)


@pytest.mark.parametrize(
    "name, bad",
    [
        ("solver", "newton"),
        ("activation", "swish"),
        ("hidden_layer_sizes", (4, 0)),
        ("batch_size", "all"),
        ("max_iter", 0),
        ("alpha", -1),
        ("learning_rate_init", 0),
        ("beta_1", 1),
        ("epsilon", -1),
    ],
)
def test_a_bad_argument_is_named_and_leaves_no_stale_network(name, bad):
    estimator = MLPRegressor((2,), max_iter=1).fit(X, y)
    with pytest.raises(ValueError, match=name):
        estimator.set_params(**{name: bad}).fit(X[:, :2], y)
    with pytest.raises(NotFittedError):
        estimator.predict(X[:, :2])


def test_without_scikit_learn(monkeypatch):
    monkeypatch.delitem(sys.modules, "micrograd_bp.sklearn")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match="needs scikit-learn"):
        importlib.import_module("micrograd_bp.sklearn")
