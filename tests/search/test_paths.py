"""Every searcher returns the oracle's Euclidean neighbours, to the bit."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.kernels import cpu
from nearkin.kernels.tiles import TileSet
from nearkin.metrics import definitions
from nearkin.search import planner
from nearkin.search.bounds import Screen
from nearkin.search.index import STRATEGIES, LocalIndex
from nearkin.search.searcher import Points
from tests import awkward, oracle
from tests.paths import PATHS, built, forced, nearest_rows, scans

EUCLIDEAN = definitions.minkowski(2.0)
SEEDS = range(10)


def check(X, queries, k, path):
    distances, rows = nearest_rows(built(X, EUCLIDEAN, path), queries, k, 1)
    expected_distances, expected_rows = oracle.nearest(oracle.euclidean(queries, X), k)
    assert_array_equal(rows, expected_rows)
    assert_array_equal(distances, expected_distances)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", awkward.KINDS)
def test_neighbours_are_the_oracles(kind, path):
    for seed in SEEDS:
        check(*awkward.draw(kind, seed), path)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", awkward.KINDS)
def test_a_row_is_withheld_by_its_number(kind, path):
    X = kind(np.random.default_rng(0), (193, 5))
    distances, rows = nearest_rows(built(X, EUCLIDEAN, path), None, 6, 2)
    expected = oracle.nearest(oracle.without_self(oracle.euclidean(X, X)), 6)
    assert_array_equal((distances, rows), expected)


def without_rounding_errors(bound):
    return bound._replace(errors=0 * bound.errors)


def a_millionth_short(bound):
    return bound._replace(gain=bound.gain * (1 - 1e-6) / (1 + 1e-5), errors=bound.errors * 0.25)


@pytest.mark.parametrize(
    "path", [path for path in PATHS if path not in ("exhaustive", "automatic")]
)
@pytest.mark.parametrize("tighten", [without_rounding_errors, a_millionth_short])
def test_these_tests_catch_a_bound_that_is_too_tight(monkeypatch, path, tighten):
    encode = Screen.encode_queries

    def encode_too_tightly(self, queries):
        codes, bound = encode(self, queries)
        return codes, tighten(bound)

    monkeypatch.setattr(Screen, "encode_queries", encode_too_tightly)
    cases = (awkward.draw(kind, seed) for kind in awkward.KINDS for seed in SEEDS)
    with pytest.raises(AssertionError, match="not equal"):
        any(check(*case, path) for case in cases)


def low_rank(kind, rows, columns):
    random = np.random.default_rng(0)
    X = kind(random, (rows, 12)) @ random.standard_normal((12, columns))
    return X + 1e-3 * np.median(abs(X - np.median(X, axis=0))) * random.standard_normal(X.shape)


@pytest.mark.parametrize("isa", cpu.available(), ids=lambda isa: isa.name)
@pytest.mark.parametrize(
    "kind",
    [awkward.gaussian, awkward.ties, awkward.timestamps, awkward.outlier, awkward.heavy_tails],
)
@pytest.mark.parametrize("columns", [40, 260])
def test_the_projected_scan(kind, isa, columns):
    X = low_rank(kind, 5200, columns)
    points = Points(X, np.arange(len(X), dtype=np.int32), EUCLIDEAN)
    assert planner.projected_scan(points, 1, TileSet(isa)).make()
    queries = np.vstack([X[:4], (X[4:10] + X[10:16]) / 2, X[:2] * 1e6, X[:1] + 1])
    check(
        X, queries, 7, partial(scans, plans=[planner.projected_scan, planner.float_scan], isa=isa)
    )


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("k", [299, 1999, 2600])
def test_k_up_to_every_row(path, k):
    X = awkward.ties(np.random.default_rng(0), (2600, 9))
    check(X, X[:7] + 0.5, k, path)


@pytest.mark.parametrize("path", PATHS)
def test_rows_too_wide_for_32_bit_sums(path):
    X = awkward.corners(np.random.default_rng(0), (40, 70_000)).astype(np.float32)
    check(X, X[:2] * 0.9, 3, path)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("scale", [2.0**-1016, 2.0**-1000, 2.0**-530, 2.0**490])
def test_magnitudes_whose_squares_leave_float64(path, scale):
    X, queries = np.split(np.random.default_rng(0).standard_normal((300, 5)), [290])
    distances, rows = nearest_rows(built(X * scale, EUCLIDEAN, path), queries * scale, 4, 1)
    expected_distances, expected_rows = oracle.nearest(oracle.euclidean(queries, X), 4)
    assert_array_equal(rows, expected_rows)
    np.testing.assert_allclose(distances / scale, expected_distances, rtol=1e-14)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("scale", [1e-301, 1e-307, 1e-315, 5e-324])
@pytest.mark.parametrize("p", [2.0, 1.0, 0.5, np.inf])
def test_values_at_the_end_of_float64(path, scale, p):
    X, queries = np.split(np.random.default_rng(0).standard_normal((606, 12)) * scale, [600])
    found, measured = (
        nearest_rows(built(X, definitions.minkowski(p), one), queries, 4, 1)
        for one in (path, "exhaustive")
    )
    assert_array_equal(found, measured)


def test_tiny_rows_have_the_neighbours_of_the_unscaled_ones():
    X, queries = np.split(np.random.default_rng(0).standard_normal((20_500, 64)), [20_000])
    tiny, plain = (NearestNeighbors().fit(X * by).kneighbors(queries * by)[1] for by in (1e-307, 1))
    assert_array_equal(tiny, plain)


@pytest.mark.parametrize("fault", [{"gain": np.nan}, {"offsets": np.full(9, -np.inf)}])
@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_a_screen_that_fails_is_made_good(monkeypatch, fault, algorithm):
    encode = Screen.encode_queries

    def encode_wrongly(self, queries):
        codes, bound = encode(self, queries)
        return codes, bound._replace(**fault)

    monkeypatch.setattr(Screen, "encode_queries", encode_wrongly)
    X = awkward.gaussian(np.random.default_rng(0), (900, 5))
    check(X[9:], X[:9], 3, lambda *given: forced(STRATEGIES[algorithm](*given)))


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("method", ["kneighbors", "predict"])
@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_too_few_neighbours_are_never_returned(monkeypatch, kind, method, count):
    monkeypatch.setattr(LocalIndex, "live_rows", lambda self, start: np.arange(2, dtype=np.int32))
    with pytest.raises(RuntimeError, match="fewer neighbours"):
        getattr(kind(3).fit(np.eye(9), np.arange(9)), method)(np.ones((count, 9)))


@pytest.mark.parametrize("path", PATHS)
def test_threads_and_batches_change_nothing(path):
    random = np.random.default_rng(0)
    X, queries = np.split(awkward.decimal_ties(random, (27_000, 7)), [25_000])
    alone = built(X, EUCLIDEAN, path, threads=1)
    together = nearest_rows(built(X, EUCLIDEAN, path, threads=3), queries, 5, 3)
    assert_array_equal(together, nearest_rows(alone, queries, 5, 1))
    for query in range(0, 2000, 211):
        assert_array_equal(
            np.array(together)[:, [query]], nearest_rows(alone, queries[[query]], 5, 1)
        )
