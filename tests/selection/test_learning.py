import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import KNeighborsClassifier, MetricLearner
from nearkin.search.duplicates import NO_GROUPS
from nearkin.selection.metric_learning import Problem


def hidden_in_noise(rows, seed=0, columns=12):
    """The class is a checkerboard on the first two columns. The columns' units vary widely."""
    X = np.random.default_rng(seed).uniform(-1, 1, (rows, columns))
    return X * np.logspace(-3, 3, columns), (X[:, 0] * X[:, 1] > 0).astype(int)


@pytest.mark.parametrize("shape", [(4,), (4, 4), (4, 2)])
def test_the_gradient(shape):
    random = np.random.default_rng(0)
    problem = Problem(random.standard_normal((60, 4)), random.integers(3, size=60), NO_GROUPS, 1)
    neighbours, is_same_class = random.integers(60, size=(60, 9)), random.random((60, 9)) < 0.4
    at, fixed = random.random(shape).ravel(), (np.ones(shape), 2.0, neighbours, is_same_class)
    point_gradient = approx_fprime(at, lambda flat: problem.cost(flat, *fixed)[0], 1e-7)
    assert_allclose(problem.cost(at, *fixed)[1], point_gradient, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("params", [{}, {"kind": "diagonal"}, {"n_components": 8}])
def test_it_finds_the_columns_that_matter(params):
    (X, y), test = hidden_in_noise(1500), hidden_in_noise(1000, seed=1)
    learner = MetricLearner(**params).fit(X, y)
    assert set(learner.feature_weights_.argsort()[-2:]) == {0, 1}
    plain = KNeighborsClassifier(metric="seuclidean").fit(X, y).score(*test)
    assert KNeighborsClassifier(p=learner.matrix_).fit(X, y).score(*test) > plain + 0.1
    assert np.linalg.matrix_rank(learner.transform(X)) == params.get("n_components", 12)


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
@pytest.mark.parametrize("kind", ["full", "diagonal"])
def test_it_costs_nothing_where_scaling_is_enough(load, kind):
    cv = RepeatedStratifiedKFold(n_splits=4, n_repeats=3, random_state=1)
    learned, scaled = (
        cross_val_score(make_pipeline(step, KNeighborsClassifier()), *load(return_X_y=True), cv=cv)
        for step in (MetricLearner(kind), StandardScaler())
    )
    assert learned.mean() > scaled.mean() - 0.01


def test_the_matrix_is_the_distance_after_transform():
    X, y = hidden_in_noise(200)
    learner = MetricLearner().fit(X, y)
    by_matrix = KNeighborsClassifier(p=learner.matrix_).fit(X, y).kneighbors()
    assert_allclose(KNeighborsClassifier().fit(learner.transform(X), y).kneighbors(), by_matrix)


def test_neither_row_order_nor_threads_nor_batches_change_a_bit():
    X, y = hidden_in_noise(4200, columns=5)
    learner = MetricLearner(n_jobs=1).fit(X, y)
    assert_array_equal(MetricLearner(n_jobs=3).fit(X[::-1], y[::-1]).matrix_, learner.matrix_)
    assert_array_equal(learner.transform(X[7:8]), learner.transform(X)[7:8])


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (np.ones((30, 3)), np.arange(30) % 2),
        (np.eye(30), np.zeros(30)),
        (np.eye(30), np.arange(30)),
        (np.eye(2), [0, 1]),
        (np.eye(3).repeat(70, axis=0), np.arange(210) % 2),
    ],
)
def test_tables_with_nothing_to_learn(X, y):
    assert np.isfinite(MetricLearner().fit(X, y).transform(X)).all()


def test_memory_is_linear_in_the_rows():
    X, y = hidden_in_noise(6000, columns=3)
    MetricLearner(n_jobs=2).fit(X, y)
    tracemalloc.start()
    try:
        MetricLearner(n_jobs=2).fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 40e6  # A float64 for each pair takes 288e6.
    finally:
        tracemalloc.stop()


def test_a_rank_above_the_columns():
    with pytest.raises(ValueError, match="at most n_features = 12"):
        MetricLearner(n_components=13).fit(*hidden_in_noise(20))
