"""Each metric measures what it says, and every path finds what measuring every row finds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import KNeighborsClassifier
from nearkin.metrics import definitions
from tests import awkward, oracle
from tests.paths import PATHS, built, nearest_rows


def minkowski(p, is_weighted=False):
    def make(random, columns):
        weights = random.choice([0, 0.01, 1, 3, 500], columns) if is_weighted else None
        metric = definitions.minkowski(p, weights)
        return metric, lambda queries, X: oracle.minkowski(
            queries, X, p, weights if is_weighted else 1
        )

    return make


def quadratic(rank_share):
    def make(random, columns):
        factor = random.standard_normal((columns, 1 + int(columns * rank_share)))
        factor *= 10.0 ** random.integers(-3, 4, (columns, 1))
        W = factor @ factor.T
        return definitions.from_p(W, columns), lambda queries, X: oracle.quadratic(queries, X, W)

    return make


def plain(make_metric, distances_between):
    return lambda random, columns: (make_metric(columns), distances_between)


def on_the_globe(rows):
    return np.column_stack([rows[:, 0].clip(-np.pi / 2, np.pi / 2), rows[:, 1]]).astype(rows.dtype)


METRICS = {
    **{f"p={p}": minkowski(p) for p in (0.03, 0.1, 0.5, 1.0, 1.5, 3.0, 11.0, 1000.0, np.inf)},
    **{f"weighted p={p}": minkowski(p, True) for p in (0.5, 1.0, 2.0, 3.0, np.inf)},
    "W": quadratic(2),
    "singular W": quadratic(0.4),
    "cosine": plain(definitions.cosine, oracle.cosine),
    "hamming": plain(definitions.hamming, oracle.hamming),
    "haversine": plain(definitions.haversine, oracle.haversine),
    "squared": plain(definitions.squared_euclidean, lambda *both: oracle.euclidean(*both) ** 2),
}


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("kind", awkward.KINDS)
def test_every_path_finds_the_oracles_neighbours(kind, name):
    for seed in range(3):
        random = np.random.default_rng([seed, len(name)])
        columns = 2 if name == "haversine" else random.choice([1, 2, 3, 7, 9, 33])
        X, queries, k = awkward.draw(kind, seed, columns)
        if name == "haversine":
            X, queries = on_the_globe(X), on_the_globe(queries)
        metric, distances_between = METRICS[name](random, columns)
        distances, rows = nearest_rows(built(X, metric, "exhaustive"), queries, k, 1)
        for path in PATHS:
            assert_array_equal(
                nearest_rows(built(X, metric, path), queries, k, 1), (distances, rows), path
            )

        expected = distances_between(queries, X)
        # A singular form cancels, which leaves only half the digits near zero.
        noise = {"singular W": 1e-7 * np.median(expected), "cosine": 1e-14}.get(name, 0)
        close = {"rtol": 1e-9, "atol": noise}
        assert_allclose(distances, np.sort(expected)[:, :k], **close)
        assert_allclose(distances, np.take_along_axis(expected, rows, axis=1), **close)


@pytest.mark.parametrize("name", METRICS)
def test_a_training_row_is_at_distance_exactly_zero(name):
    random = np.random.default_rng(0)
    X = 1e3 + random.standard_normal((50, 2 if name == "haversine" else 11))
    X = on_the_globe(X % 1) if name == "haversine" else X
    metric, _ = METRICS[name](random, X.shape[1])
    assert not nearest_rows(built(X, metric, "automatic"), X, 1, 1)[0].any()


@pytest.mark.parametrize(
    ("X", "p", "distance"), [([[5, 0], [3, 3]], 1000, 3.00208), ([[1, 1], [3, 0]], 0.5, 3)]
)
def test_extreme_p(X, p, distance):
    distances, rows = KNeighborsClassifier(1, p=p).fit(X, ["a", "b"]).kneighbors([[0, 0]])
    assert (distances.item(), rows.item()) == (pytest.approx(distance, abs=1e-5), 1)


def test_a_p_whose_distances_overflow_still_ranks_and_votes():
    model = KNeighborsClassifier(2, p=0.0005, weights="distance").fit(
        [[2, 2], [1, 1], [3, 3]], list("abc")
    )
    assert model.kneighbors([[0, 0]], return_distance=False).tolist() == [[1, 0]]
    assert_allclose(model.predict_proba([[0, 0]]), [[1 / 3, 2 / 3, 0]], rtol=1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_computed_singular_matrix_is_accepted(dtype):
    factor = np.random.default_rng(0).standard_normal((40, 3)).astype(dtype)
    model = KNeighborsClassifier(1, p=factor @ factor.T).fit(np.eye(40), np.arange(40))
    assert_array_equal(model.predict(np.eye(40)), np.arange(40))


@pytest.mark.parametrize(
    ("W", "message"), [(np.diag([1, -1]), "W is not positive semidefinite"), (np.eye(5), "2 x 2")]
)
def test_a_bad_matrix_is_refused_at_fit(W, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(1, p=W).fit([[0, 0]], ["a"])


def test_a_zero_row_is_at_cosine_distance_one():
    model = KNeighborsClassifier(3, metric="cosine").fit([[-1, 0], [0, 0], [1, 0]], list("abc"))
    assert_array_equal(model.kneighbors([[2, 0], [0, 0]])[0], [[0, 1, 2], [1, 1, 1]])


@pytest.mark.parametrize("path", PATHS)
def test_cosine_ignores_magnitudes_whose_squares_leave_float64(path):
    random = np.random.default_rng(0)
    X = random.standard_normal((200, 11))
    scaled = X * 2.0 ** random.choice([-1000, -600, 0, 490], (200, 1))
    found = (
        nearest_rows(built(rows, definitions.cosine(11), path), None, 5, 1) for rows in (X, scaled)
    )
    assert_array_equal(*found)


def test_degrees_are_not_taken_for_radians():
    model = KNeighborsClassifier(1, metric="haversine")
    with pytest.raises(ValueError, match=r"Row 1 has a latitude of 51\.5.*radians"):
        model.fit([[0, 0], [51.5, -0.1]], ["a", "b"])
    with pytest.raises(ValueError, match="radians"):
        model.fit([[0, 0]], ["a"]).predict([[48.9, 2.4]])
