import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, MetricLearner, leave_one_out
from nearkin.selection import nca


def hidden_in_noise(rows, seed=0, columns=12):
    """The class is a checkerboard on the first two columns. The columns' units vary widely."""
    X = np.random.default_rng(seed).uniform(-1, 1, (rows, columns))
    return X * np.logspace(-3, 3, columns), (X[:, 0] * X[:, 1] > 0).astype(int)


def loss_by_hand(problem, weights, query_count):
    features, owners, codes, groups, _ = problem
    own = (features * weights[:, 0]) @ np.eye(3)[owners] if len(owners) else features[:, :0]
    points = np.hstack([own, features @ weights[:, bool(len(owners)) :]])
    odds = np.exp(-np.sqrt(cdist(points[:query_count], points, "sqeuclidean") + nca.SOFTENING))
    odds *= groups[:query_count, None] != groups
    chances = (odds * (codes[:query_count, None] == codes)).sum(axis=1) / odds.sum(axis=1)
    return -np.log(chances + nca.FLOOR).mean()


@pytest.mark.parametrize(("owners", "width"), [([0, 1, 2, 0], 1), ([0, 1, 2, 0], 3), ([], 2)])
def test_the_gradient(owners, width, monkeypatch):
    monkeypatch.setattr(nca, "BATCH_QUERIES", 25)
    random, rows = np.random.default_rng(0), np.arange(60, dtype=np.int32)
    features, weights = (
        random.standard_normal((n, m), np.float32) for n, m in [(60, 4), (4, width)]
    )
    problem = nca.Problem(features, np.array(owners, np.intp), rows % 3, rows // 4)
    expected = approx_fprime(
        weights.ravel().astype(float), lambda flat: loss_by_hand(problem, flat.reshape(4, -1), 25)
    )
    found = nca.weight_gradient(problem, weights, rows).ravel()
    assert_allclose(found, expected, atol=0.02 * abs(expected).max())


def test_the_gradient_for_a_numeric_target():
    random, rows = np.random.default_rng(0), np.arange(60, dtype=np.int32)
    points, values = (
        random.standard_normal((60, 2), np.float32),
        random.standard_t(3, 60).astype("f4"),
    )

    def errors(flat):
        odds = np.exp(-np.sqrt(cdist(*[flat.reshape(60, 2)] * 2, "sqeuclidean") + nca.SOFTENING))
        np.fill_diagonal(odds, 0)
        return values - odds @ values / odds.sum(axis=1)

    start, freedom = points.ravel().astype(float), float(nca.FREEDOM)
    scale = np.sqrt(np.mean(errors(start) ** 2) + nca.LEAST_VARIANCE)
    expected = approx_fprime(
        start, lambda flat: -stats.t.logpdf(errors(flat) / scale, freedom).mean()
    )
    found = nca.point_gradient(points, 0 * rows, rows, values).ravel()
    assert_allclose(found, expected, atol=0.02 * abs(expected).max())


@pytest.mark.parametrize("kind", ["full", "diagonal"])
def test_on_noise_it_stays_at_plain_scaling(kind):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((500, 30)), random.integers(2, size=500)
    learner = MetricLearner(kind).fit(X, y)
    assert_allclose(learner.matrix_, np.diag(1 / X.var(axis=0)))
    assert leave_one_out(learner.transform(X), y).accuracy < 0.56


def test_a_stretched_distance_finds_a_narrow_band_in_a_long_tail():
    random = np.random.default_rng(0)
    X = random.lognormal(size=(3000, 8))
    y = (X[:, 0] > 0.9) & (X[:, 0] < 1.4)
    learned, plain = (
        KNeighborsClassifierCV(learn_metric=kind).fit(X[:600], y[:600]) for kind in ("auto", False)
    )
    assert learned.best_params_["learn_metric"] == "stretched"
    assert learned.score(X[600:], y[600:]) > max(0.97, plain.score(X[600:], y[600:]) + 0.05)


def test_a_rare_class_is_learned_from():
    random = np.random.default_rng(0)
    X = random.standard_normal((30_000, 10))
    y = (abs(X[:, 0] - 1) < 0.08) & (abs(X[:, 1]) < 0.12)
    assert y.mean() < 0.005
    model = KNeighborsClassifierCV(learn_metric="diagonal", scoring="f1").fit(X[:9000], y[:9000])
    assert f1_score(y[9000:], model.predict(X[9000:])) > 0.7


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
    cv = StratifiedKFold(4, shuffle=True, random_state=1)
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
