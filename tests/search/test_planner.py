import tracemalloc

import numpy as np
import pytest

from nearkin import KNeighborsClassifier, leave_one_out
from nearkin.kernels import cpu
from nearkin.metrics import definitions
from nearkin.search import planner, scan
from nearkin.search.brute import Exhaustive
from nearkin.search.duplicates import Duplicates
from nearkin.search.kdtree import Tree
from nearkin.search.planner import Planner
from nearkin.search.scan import Scan
from nearkin.search.searcher import Points
from tests import awkward
from tests.paths import built, nearest_rows

EUCLIDEAN = definitions.minkowski(2.0)


def planner_for(X):
    points = Points(X.astype(np.float32), np.arange(len(X), dtype=np.int32), EUCLIDEAN)
    return Planner(Duplicates(), planner.automatic(points, 1), len(X))


def first_searcher(X):
    return planner_for(X).choose(0, 100_000)[1]


@pytest.fixture(params=cpu.FASTEST_FIRST, ids=lambda isa: isa.name)
def planned_for_each_isa(request, monkeypatch):
    """Planning runs no 8-bit tile, so any CPU can do it for any instruction set."""
    monkeypatch.setattr(cpu, "fastest", lambda: request.param)


@pytest.mark.usefixtures("planned_for_each_isa")
def test_the_choice_follows_the_data_and_not_the_column_count():
    random = np.random.default_rng(0)
    flat = random.standard_normal((30_000, 2)) @ random.standard_normal((2, 40))
    assert isinstance(first_searcher(flat), Tree)
    assert isinstance(first_searcher(random.standard_normal((30_000, 16))), Scan)


@pytest.mark.usefixtures("planned_for_each_isa")
def test_single_queries_build_more_as_they_add_up_and_drop_what_they_outgrow():
    planner = planner_for(np.random.default_rng(0).standard_normal((100_000, 3)))
    kinds = [type(planner.choose(0, 1)[1]) for _ in range(2000)]
    assert (kinds[0], kinds[-1]) == (Exhaustive, Tree)
    assert [type(plan.searcher) for plan in planner.plans if plan.searcher] == [Tree]


@pytest.mark.parametrize(
    ("kind", "tiles"), [(awkward.gaussian, ["bytes"]), (awkward.far_clusters, ["bytes", "floats"])]
)
@pytest.mark.parametrize("isa", cpu.available(), ids=lambda isa: isa.name)
def test_float32_takes_over_only_where_8_bits_do_not_prune(monkeypatch, kind, tiles, isa):
    used, scan_kernel = [], scan.scan_kernel
    monkeypatch.setattr(
        scan,
        "scan_kernel",
        lambda tile: used.append("bytes" if tile.code_limit else "floats") or scan_kernel(tile),
    )
    X = kind(np.random.default_rng(0), (8000, 20))
    nearest_rows(built(X, EUCLIDEAN, f"bytes-{isa.name}"), X[:10], 5, 1)
    assert used == tiles


def peak_megabytes(job):
    job(100)  # The compiler's memory is not the job's.
    job(2000)
    tracemalloc.start()
    try:
        job(12_000)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_number_of_tied_rows():
    def job(size):
        # Distinct rows, every one at distance 1 from every query.
        X = np.column_stack([np.ones(size), np.arange(size) / size])
        model = KNeighborsClassifier(3, p=np.inf, n_jobs=2).fit(X, np.arange(size) % 4 == 0)
        assert (model.predict_proba(np.zeros((size // 4, 2))) == [0.75, 0.25]).all()

    assert peak_megabytes(job) < 60  # A float64 for each pair would take 288.


def test_memory_does_not_grow_with_rows_times_classes():
    def job(size):
        assert (
            leave_one_out(np.arange(size)[:, None] // 2, np.arange(size) // 2, n_jobs=2).accuracy
            == 1
        )

    assert peak_megabytes(job) < 30
