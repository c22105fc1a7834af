"""Steps that only a large table takes: filtering for a few queries, and a root cut by sample."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from nearkin.kernels.reorder import counting_sort
from nearkin.metrics import definitions
from nearkin.search import brute, costs
from tests import awkward
from tests.paths import built, nearest_rows, rows_within

EUCLIDEAN = definitions.minkowski(2.0)


def answers(X, metric, queries, threads):
    index = built(X, metric, "exhaustive")
    distances, rows = nearest_rows(index, queries, 7, threads)
    return distances, rows, vars(rows_within(index, queries, distances[0, -1], True, threads))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1, 1e-22, 1e-40, 1e19])
@pytest.mark.parametrize(("columns", "count"), [(1, 1), (5, 3), (19, 17), (40, 1), (40, 70)])
def test_filtering_changes_no_answer(monkeypatch, dtype, scale, columns, count):
    random = np.random.default_rng(0)
    # Every row is a shuffle of the same values, so the sums differ only by rounding.
    X = random.permuted(np.tile(random.random(columns), (17_003, 1)), axis=1)
    X[::2] += random.random((8502, columns))
    X, queries = (X * scale).astype(dtype), np.arange(count)[:, None] * np.full(columns, scale / 9)
    for asked in (queries, queries.astype(dtype)):
        filtered = answers(X, EUCLIDEAN, asked, 2)
        with monkeypatch.context() as patch:
            patch.setattr(costs, "filters_in_lanes", lambda *_: False)
            assert_equal(filtered, answers(X, EUCLIDEAN, asked, 1))


@pytest.mark.parametrize("metric", [definitions.cosine(9), definitions.minkowski(3.0)])
def test_threads_share_the_rows_of_one_query(monkeypatch, metric):
    X = np.random.default_rng(0).integers(-2, 3, size=(160_000, 9)).astype(np.float32)
    alone, filter, calls = answers(X, metric, X[:1], 1), brute._list_within_limits, []
    monkeypatch.setattr(brute, "_list_within_limits", lambda *a: calls.append(1) or filter(*a))
    assert_equal(answers(X, metric, X[:1], 3), alone)
    assert calls


@pytest.mark.parametrize("kind", [awkward.gaussian, awkward.far_clusters, lambda _, n: np.eye(*n)])
def test_a_root_that_is_cut_by_a_sample(monkeypatch, kind):
    monkeypatch.setattr("nearkin.search.duplicates._has_many_repeats", lambda _: False)
    X = kind(np.random.default_rng(0), (140_000, 3))
    found = [
        nearest_rows(built(X, EUCLIDEAN, path, threads=3), X[:40], 4, 3)
        for path in ("tree", "exhaustive")
    ]
    assert_array_equal(*found)


@pytest.mark.parametrize("threads", [1, 3])
def test_counting_sort(threads):
    keys = np.random.default_rng(0).integers(1, 9, size=200_001).astype(np.uint16)
    items, starts = counting_sort(np.arange(len(keys)), keys, 10, threads)
    assert_array_equal(items, keys.argsort(kind="stable"))
    assert_array_equal(starts, np.searchsorted(np.sort(keys), range(10)))
