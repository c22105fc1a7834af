"""The ways in which a search saves time change no result."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.kernels import cpu
from nearkin.kernels.tiles import TileSet
from nearkin.search import batches, planner, scan
from nearkin.search.quantize import GridChooser
from nearkin.search.searcher import Points
from nearkin.support.arrays import evenly_spaced
from nearkin.support.labels import encode_labels
from nearkin.voting.rules import checked_vote_settings
from nearkin.voting.targets import ClassTargets
from tests import awkward
from tests.paths import PATHS, built, outcome_of, scans
from tests.search.test_paths import EUCLIDEAN, check

every_isa = pytest.mark.parametrize("isa", cpu.available(), ids=lambda isa: isa.name)


@pytest.mark.parametrize("path", [path for path in PATHS if path.startswith(("bytes", "floats"))])
@pytest.mark.parametrize("kind", [awkward.gaussian, awkward.decimal_ties, awkward.duplicates])
def test_a_wrong_guess_at_the_limit_is_made_good(monkeypatch, kind, path):
    monkeypatch.setattr(scan, "_likely_most", lambda rank, share: 1)
    for seed in range(6):
        check(*awkward.draw(kind, seed), path)


@pytest.mark.parametrize("run", [32, 16, 8])
@pytest.mark.parametrize("zoom", [1.4, 50])
@pytest.mark.parametrize("kind", awkward.KINDS)
@every_isa
def test_any_grid_keeps_the_neighbours(monkeypatch, kind, zoom, run, isa):
    codes = GridChooser.codes
    monkeypatch.setattr(
        GridChooser, "codes", lambda self, _: codes(self, self.coarsest_gain(run) * zoom, run)
    )
    for seed in range(4):
        check(*awkward.draw(kind, seed, columns=[17, 65, 129, 259][seed]), f"bytes-{isa.name}")


@pytest.mark.parametrize("kind", awkward.KINDS)
@every_isa
def test_a_calibrated_grid_keeps_the_neighbours(kind, isa):
    X, queries = np.split(kind(np.random.default_rng(0), (9020, 37)), [9000])
    check(X, queries, 5, partial(scans, plans=[planner.byte_scan, planner.float_scan], isa=isa))


@pytest.mark.parametrize("isa", cpu.FASTEST_FIRST, ids=lambda isa: isa.name)
def test_heavy_tails_get_a_finer_grid_than_the_one_that_holds_them(isa):
    """Choosing a grid runs no tile, so any CPU can do it for any instruction set."""
    X = np.random.default_rng(0).lognormal(0, 2, (20_000, 64)).astype(np.float32)
    points = Points(X, np.arange(len(X), dtype=np.int32), EUCLIDEAN)
    *earlier, codes = planner.byte_scan(points, 1, TileSet(isa)).make().make().screen.stages
    sample = earlier[-1].apply(X[evenly_spaced(len(X), planner.GRID_ROWS)], as_query=False)[0]
    holding = GridChooser(sample, 2.0, codes.tile, 1.0).coarsest_gain(codes.run)
    assert codes.gain > 1.3 * holding


ANSWERS = {
    "predict": lambda X, y, Q: KNeighborsClassifier(4).fit(X, y).predict(Q),
    "proba": lambda X, y, Q: KNeighborsClassifier(4, weights="distance").fit(X, y).predict_proba(Q),
    "function": lambda X, y, Q: (
        KNeighborsClassifier(
            4, weights=lambda d: np.arange(d.size).reshape(d.shape) % 5 + 1, ties="first"
        )
        .fit(X, y)
        .predict(Q)
    ),
    "regress": lambda X, y, Q: KNeighborsRegressor(4).fit(X, y).predict(Q),
    "kneighbors": lambda X, y, Q: np.array(NearestNeighbors().fit(X).kneighbors(Q)),
    "radius": lambda X, y, Q: np.concatenate(NearestNeighbors().fit(X).radius_neighbors(Q)[1]),
}


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_equal_queries_are_searched_once_and_all_answered(monkeypatch, answer, dtype):
    random = np.random.default_rng(0)
    X, queries = np.split(np.asfortranarray(random.integers(12, size=(7000, 3)), dtype), [4000])
    job = partial(ANSWERS[answer], X, random.integers(3, size=4000), queries)
    sizes, take = [], batches.take_float64
    monkeypatch.setattr(
        batches, "take_float64", lambda *given: sizes.append(len(given[1])) or take(*given)
    )
    pooled, searched = job(), sum(sizes)
    monkeypatch.setattr(batches, "FEWEST_TO_POOL", np.inf)
    assert_array_equal(pooled, job())
    assert searched < 0.6 * (sum(sizes) - searched)


@pytest.mark.parametrize("path", PATHS)
def test_thousands_of_ties_are_compacted_in_the_end(path):
    """All but three rows are different and equally far from the query."""
    random = np.random.default_rng(0)
    X, y = random.choice([-1.0, 1.0], (12_000, 30)), random.integers(3, size=12_000)
    X[[5, 7000, 11_999]] /= 2
    queries, targets = np.zeros((2, 30)), [ClassTargets(encode_labels(y))]
    index = built(X, EUCLIDEAN, path)
    outcome = outcome_of(index, targets[0], queries, checked_vote_settings(10))
    near = np.bincount(y[[5, 7000, 11_999]], minlength=3)
    expected = (near + 7 * (np.bincount(y) - near) / 11_997) / 10
    np.testing.assert_allclose(outcome.probabilities, [expected] * 2, rtol=1e-14)
