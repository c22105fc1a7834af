import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin import NearestNeighbors
from nearkin.metrics import definitions
from tests import awkward, oracle
from tests.paths import PATHS, built, rows_within


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", awkward.KINDS)
def test_rows_on_the_rim_are_inside(kind, path):
    for seed in range(4):
        X, queries, _ = awkward.draw(kind, seed)
        distances = oracle.euclidean(queries, X)
        radii = np.sort(distances)[np.arange(len(queries)), np.arange(len(queries)) ** 3 % len(X)]
        index = built(X, definitions.minkowski(2.0), path)
        lines, rows = (distances <= radii[:, None]).nonzero()
        for by_distance in (False, True):
            found = rows_within(index, queries, radii, by_distance, 2)
            order = np.lexsort((rows, distances[lines, rows] * by_distance, lines))
            assert_array_equal(np.diff(found.starts), np.bincount(lines))
            assert_array_equal(found.rows, rows[order])
            assert_array_equal(found.distances, distances[lines, rows][order])


@pytest.mark.parametrize("p", [0.03, 0.5, 1, 3, np.inf])
def test_a_returned_distance_is_a_radius_that_holds_its_row(p):
    X = np.random.default_rng(0).random((3000, 3))
    model = NearestNeighbors(n_neighbors=7, p=p).fit(X)
    distances, rows = model.kneighbors()
    within = model.radius_neighbors(radius=distances[:, -1], sort_results=True)
    assert_array_equal([np.stack(part) for part in within], (distances, rows))


def test_an_infinite_radius_and_an_empty_neighbourhood():
    X = np.random.default_rng(0).random((3000, 2))
    model = NearestNeighbors(radius=np.inf).fit(X)
    assert model.radius_neighbors_graph(X[:200]).nnz == 200 * 3000
    assert model.radius_neighbors_graph(X + 2, radius=0.5).nnz == 0


@pytest.mark.parametrize("radius", [-1, np.nan, [1, 2, 3]])
def test_a_bad_radius(radius):
    with pytest.raises(ValueError, match="radius must be"):
        NearestNeighbors().fit([[0], [1]]).radius_neighbors([[0]], radius)
