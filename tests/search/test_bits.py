"""Counting bits gives what SciPy gives, to the last digit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from nearkin import KNeighborsClassifier
from nearkin.metrics import registry
from nearkin.metrics.pairwise import BIT_FRACTIONS
from nearkin.search.bits import BitScan
from tests.paths import built, nearest_rows, rows_within


def both_ways(name, X):
    metric = registry.resolve(name, 2, None, X, np.empty(0))
    return [built(X, metric, path) for path in ("automatic", "exhaustive")]


def counts_bits(index):
    return any(plan and isinstance(plan.searcher, BitScan) for plan in index._planner.plans)


@pytest.mark.parametrize("name", BIT_FRACTIONS)
@pytest.mark.parametrize(("columns", "density"), [(9, 0.5), (64, 0.03), (130, 0.9)])
def test_neighbours_and_radii(name, columns, density):
    X = (np.random.default_rng(0).random((5300, columns)) < density).astype(np.float32)
    X[::97], X[1::97] = 0, 1
    X *= 1 if name == "hamming" else np.arange(columns) % 3 - 1.5  # Any other value is a set bit.
    indexes, queries = both_ways(name, X[:5001]), X[5001:]
    found = [nearest_rows(index, queries, 7, 2) for index in indexes]
    assert counts_bits(indexes[0]) or columns == 9
    assert_array_equal(*found)
    radius = np.median(found[0][0])
    assert_equal(*(vars(rows_within(index, queries, radius, True, 2)) for index in indexes))


@pytest.mark.parametrize("row", [4000, 5100])
def test_hamming_with_a_value_that_is_no_bit(row):
    X = np.random.default_rng(0).integers(2, size=(5300, 100)).astype(np.float32)
    X[5100] = X[4000]
    X[row, X[row] == 1] = 2
    indexes = both_ways("hamming", X[:5000])
    assert_array_equal(*(nearest_rows(index, X[5000:], 3, 1) for index in indexes))
    assert counts_bits(indexes[0]) == (row >= 5000)


def test_leave_one_out_after_rows_are_added():
    random = np.random.default_rng(0)
    X, y = random.random((3000, 40)) < 0.2, random.integers(3, size=3000)
    grown = KNeighborsClassifier(metric="jaccard").fit(X[:2990], y[:2990])
    grown.predict(X)
    unscreened = KNeighborsClassifier(metric="jaccard", metric_params={"w": np.ones(40)}).fit(X, y)
    assert_array_equal(
        grown.partial_fit(X[2990:], y[2990:]).predict_proba(None), unscreened.predict_proba(None)
    )
