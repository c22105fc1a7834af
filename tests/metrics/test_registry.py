"""Metrics by name, and those that SciPy or the user computes."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.metrics import DistanceMetric
from sklearn.metrics.pairwise import nan_euclidean_distances
from sklearn.neighbors import VALID_METRICS

from nearkin import KNeighborsClassifier, NearestNeighbors, leave_one_out
from nearkin.metrics import pairwise, registry
from tests import oracle

RANDOM = np.random.default_rng(0)
X, QUERIES = np.split(RANDOM.standard_normal((5000, 9)) @ RANDOM.random((9, 9)), [4980])
COLUMN_WEIGHTS = RANDOM.random(9)
COVARIANCE = np.cov(X.T)


def nearest(rows, queries, k=4, **params):
    return NearestNeighbors(n_neighbors=k, **params).fit(rows).kneighbors(queries)


def test_every_name_of_scikit_learns_is_known():
    assert set().union(*VALID_METRICS.values()) == set(registry.NAMES)


@pytest.mark.parametrize(
    ("metric", "ours", "scipys"),
    [
        *((name, None, {}) for name in ("canberra", "correlation", "sqeuclidean")),
        ("cosine", {"w": COLUMN_WEIGHTS}, {"w": COLUMN_WEIGHTS}),
        ("minkowski", {"w": COLUMN_WEIGHTS}, {"w": COLUMN_WEIGHTS}),
        ("seuclidean", {"V": COLUMN_WEIGHTS}, {"V": COLUMN_WEIGHTS}),
        ("seuclidean", None, {"V": COVARIANCE.diagonal()}),
        ("mahalanobis", {"VI": COVARIANCE}, {"VI": COVARIANCE}),
        ("mahalanobis", {"V": COVARIANCE}, {"VI": np.linalg.inv(COVARIANCE)}),
        ("mahalanobis", None, {"VI": np.linalg.inv(COVARIANCE)}),
    ],
)
def test_names_mean_what_they_do_in_scipy(metric, ours, scipys):
    distances, rows = nearest(X, QUERIES, metric=metric, metric_params=ours)
    expected = oracle.nearest(cdist(QUERIES, X, metric, **scipys), 4)
    assert_allclose(distances, expected[0], rtol=1e-9)
    assert_array_equal(rows, expected[1])


def rows_of_kind(kind, columns):
    rows = np.random.default_rng(0).standard_normal((40, columns)) * 0.4
    if kind == "zeros":
        rows *= np.random.default_rng(1).random(rows.shape) < 0.4
    if kind != "signed":
        rows[[0, 31]], rows[[1, 32]] = 0, 0.5
    return np.split((rows > 0).astype(float) if kind == "boolean" else rows, [30])


@pytest.mark.filterwarnings("ignore:Data was converted to boolean")
@pytest.mark.parametrize("metric", sorted(set(registry.NAMES) - {"precomputed"}))
@pytest.mark.parametrize("kind", ["signed", "zeros", "boolean"])
def test_every_name_means_what_it_does_in_scikit_learn(metric, kind):
    rows, queries = rows_of_kind(kind, 2 if metric == "haversine" else 6)
    params = {
        "seuclidean": {"V": np.arange(1.0, 7)},
        "mahalanobis": {"VI": np.eye(6) + 0.2},
        "pyfunc": {"func": lambda x, y: abs(x - y).sum() ** 0.5},
    }
    is_tree_only = metric in ("p", "infinity", "pyfunc", "sokalmichener")
    settings = {"metric": metric, "metric_params": params.get(metric)}
    theirs = neighbors.NearestNeighbors(
        algorithm="ball_tree" if is_tree_only else "brute", **settings
    )
    expected, numbers = theirs.fit(rows).kneighbors(queries, 30)
    distances, ours = nearest(rows, queries, 30, **settings)
    distances = np.take_along_axis(distances, ours.argsort(axis=1), axis=1)
    distances = np.take_along_axis(distances, numbers, axis=1)
    # Where theirs is 0 / 0, ours is 0 between equal rows and otherwise infinite.
    undefined = np.where((rows[numbers] == queries[:, None]).all(axis=2), 0, np.inf)
    assert_allclose(distances, np.where(np.isnan(expected), undefined, expected), atol=1e-7)


def test_braycurtis_on_signed_values():
    assert nearest([[1, -1]], [[2, 1]], 1, metric="braycurtis")[0] == 0.6
    assert (
        nearest([[1, -1]], [[2, 1]], 1, metric="braycurtis", metric_params={"w": [2, 1]})[0] == 0.5
    )


@pytest.mark.parametrize("metric", sorted(pairwise.BOOLEAN))
def test_boolean_metrics_see_only_zeros(metric):
    counts, queries = X[:300].clip(0), abs(QUERIES) * (np.arange(9) % 3 > 0)
    expected = np.nan_to_num(cdist(queries > 0, counts > 0, metric), nan=np.inf)
    assert_array_equal(nearest(counts, queries, metric=metric), oracle.nearest(expected, 4))


@pytest.mark.parametrize("metric", ["correlation", "braycurtis", "dice", "nan_euclidean"])
def test_a_training_row_is_at_distance_exactly_zero(metric):
    rows = np.vstack([X[:200], np.zeros(9)])
    assert not nearest(rows, rows, 1, metric=metric)[0].any()


@pytest.mark.parametrize("metric", ["mahalanobis", "seuclidean"])
def test_an_estimate_ignores_row_order_and_constant_columns(metric):
    rows, queries = (np.c_[table, np.full(len(table), 0.1)] for table in (X, QUERIES))
    queries[:, -1] = 7
    distances, _ = nearest(rows, queries, metric=metric)
    assert_array_equal(nearest(rows[::-1], queries, metric=metric)[0], distances)
    assert_allclose(nearest(X, QUERIES, metric=metric)[0], distances, rtol=1e-9)


@pytest.mark.parametrize("metric", ["mahalanobis", "seuclidean"])
def test_an_estimate_takes_sample_weights_as_repeats(metric):
    repeats, y = np.arange(60) % 4, np.arange(60) % 3
    model = KNeighborsClassifier(metric=metric, weights="distance")
    weighted = model.fit(X[:60], y, repeats).predict_proba(QUERIES)
    repeated = model.fit(X[:60].repeat(repeats, 0), y.repeat(repeats)).predict_proba(QUERIES)
    assert_allclose(weighted, repeated, rtol=1e-9)


def test_an_indefinite_vi_is_an_error_once_a_square_is_negative():
    params = {"metric": "mahalanobis", "metric_params": {"VI": np.diag([1, -1])}}
    assert nearest([[5, 3]], [[0, 0]], 1, **params)[0] == 4
    with pytest.raises(ValueError, match="VI is not positive semidefinite"):
        nearest([[5, 3], [1, 2]], [[0, 0]], 1, **params)


def test_nan_euclidean():
    rows, queries = (np.where(abs(table) > 2.5, np.nan, table) for table in (X[:500], QUERIES))
    expected = np.nan_to_num(nan_euclidean_distances(queries, rows), nan=np.inf)
    distances, _ = nearest(rows, queries, metric="nan_euclidean")
    assert_allclose(distances, np.sort(expected)[:, :4], atol=1e-6)


def test_a_row_with_nothing_to_compare_has_no_weight():
    model = KNeighborsClassifier(3, metric="nan_euclidean", weights="distance")
    model.fit([[np.nan, 5], [1, None], [9, 9]], list("abc"))
    assert_allclose(model.predict_proba([[0, np.nan]]), [[0, 0.9, 0.1]])
    assert_allclose(model.predict_proba([[np.nan, np.nan]]), [[1 / 3] * 3])


def test_a_function_runs_on_the_callers_thread_and_may_go_below_zero():
    seen = set()

    def minus_product(query, row, factor):
        seen.add(threading.current_thread())
        return -factor * query @ row

    found = nearest(X[:400], QUERIES, metric=minus_product, metric_params={"factor": 2}, n_jobs=2)
    assert_allclose(found, oracle.nearest(-2 * QUERIES @ X[:400].T, 4))
    assert seen == {threading.current_thread()}


def test_a_distance_metric_object():
    found = nearest(X, QUERIES, metric=DistanceMetric.get_metric("manhattan"))
    assert_allclose(found, nearest(X, QUERIES, p=1))


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize("sample_weight", [None, np.arange(90) % 3])
def test_precomputed_distances_vote_like_the_rows(as_graph, sample_weight):
    rows, y = np.rint(X[:90, :2]), np.arange(90) % 4
    given = oracle.euclidean(rows, rows)
    if as_graph:
        given = sparse.coo_array((given.ravel(), np.indices(given.shape).reshape(2, -1)))
    found = leave_one_out(given, y, 4, metric="precomputed", sample_weight=sample_weight)
    expected = leave_one_out(rows, y, 4, sample_weight=sample_weight)
    assert_array_equal(found.probabilities, expected.probabilities)


def test_a_graph_with_too_few_neighbours():
    graph = NearestNeighbors(n_neighbors=3).fit(X[:50]).kneighbors_graph(X[:50], mode="distance")
    with pytest.raises(ValueError, match=r"4 neighbors per samples are required.*only 3"):
        nearest(graph, graph, 4, metric="precomputed")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"metric": "euclid"}, "metric must be one of"),
        ({"metric": "cosine", "p": np.eye(9)}, "cannot go with"),
        ({"metric": "cosine", "metric_params": {"V": 1}}, r"does not take.*\['V'\]"),
        ({"metric_params": {"w": [1, 2]}}, "each of the 9 columns"),
        ({"metric_params": {"w": -COLUMN_WEIGHTS}}, "negative"),
        ({"metric": "precomputed"}, "Negative values"),
    ],
)
def test_bad_settings_are_refused_at_fit(params, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**params).fit(X)


@pytest.mark.parametrize("metric", ["cosine", "hamming", "sqeuclidean"])
def test_weights_of_none_are_no_weights(metric):
    rows = [[0, 0], [1, 0], [-1, 1]]
    given, plain = (
        NearestNeighbors(n_neighbors=3, metric=metric, metric_params=params)
        .fit(rows)
        .kneighbors([[1, 0]])
        for params in ({"w": None}, None)
    )
    assert np.array_equal(given, plain)
