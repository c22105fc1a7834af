"""Searches through the GPU's scan give the oracle's neighbours, and the CPU's, to the bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

pytest.importorskip("torch")
pytest.importorskip("triton")

from nearkin import NearestNeighbors
from nearkin.kernels import devices
from nearkin.search import gpu_scan, planner
from nearkin.search.bounds import Screen
from nearkin.search.collector import ABANDONED, DONE
from tests import awkward, oracle
from tests.paths import forced
from tests.search.test_paths import check, without_rounding_errors


def on_gpu(points, threads):
    return forced([planner.gpu_scan(points, threads, "cuda"), *planner.exhaustive(points, threads)])


@pytest.fixture
def statuses(monkeypatch):
    seen, collect = [], gpu_scan.GpuScan.collect

    def watched(self, queries, collector):
        collect(self, queries, collector)
        seen.extend(collector.states["status"].tolist())

    monkeypatch.setattr(gpu_scan.GpuScan, "collect", watched)
    return seen


@pytest.mark.parametrize("kind", awkward.KINDS)
def test_neighbours_are_the_oracles(kind, statuses):
    for seed in range(4):
        check(*awkward.draw(kind, seed), on_gpu)
    assert DONE in statuses


def test_these_tests_catch_a_bound_that_is_too_tight(monkeypatch):
    encode = Screen.encode_queries

    def encode_too_tightly(self, queries):
        codes, bound = encode(self, queries)
        return codes, without_rounding_errors(bound)

    monkeypatch.setattr(Screen, "encode_queries", encode_too_tightly)
    cases = (awkward.draw(kind, seed) for kind in awkward.KINDS for seed in range(4))
    with pytest.raises(AssertionError, match="not equal"):
        any(check(*case, on_gpu) for case in cases)


@pytest.mark.parametrize("free_bytes", [0, 400_000, 1e9])
def test_blocks_that_stay_and_blocks_that_stream(monkeypatch, statuses, free_bytes):
    device, _ = devices.opened("cuda")
    monkeypatch.setattr(devices, "opened", lambda name: (device, free_bytes))
    monkeypatch.setattr(gpu_scan, "BLOCK_BYTES", 64 * 128 * 5)
    X, queries = np.split(awkward.gaussian(np.random.default_rng(0), (9140, 20)), [9000])
    X[8000] *= 50  # One block's rounding errors differ from another's.
    check(X, queries, 10, on_gpu)
    assert statuses.count(DONE) == len(queries)


def test_the_codes_are_sent_once(monkeypatch, launches):
    sent, send = [], gpu_scan.GpuScan._encode_rows
    monkeypatch.setattr(gpu_scan.GpuScan, "_encode_rows", lambda *a: sent.append(1) or send(*a))
    X = awkward.gaussian(np.random.default_rng(0), (1280, 8))
    model = NearestNeighbors(device="cuda").fit(X)
    for query in range(3):
        assert model.kneighbors(X[[query]])[1][0, 0] == query
    assert (len(sent), sum(launches)) == (1, 3 * len(X))


def test_queries_that_the_screen_cannot_prune_go_to_the_cpu(monkeypatch, statuses):
    monkeypatch.setattr(gpu_scan, "CAPACITY_FACTOR", 1)
    X = awkward.far_clusters(np.random.default_rng(0), (1500, 6))
    check(X[5:], X[:5], 3, on_gpu)
    assert statuses[-5:] == [ABANDONED] * 5


@pytest.mark.parametrize(
    "distance",
    [{"metric": "cosine"}, {"p": np.eye(9) + 0.5}, {"metric_params": {"w": np.arange(9)}}],
)
def test_other_distances(launches, distance):
    X, queries = np.split(awkward.gaussian(np.random.default_rng(0), (1230, 9)), [1200])
    gpu, cpu = (NearestNeighbors(device=name, **distance).fit(X) for name in ("cuda", "cpu"))
    assert_array_equal(gpu.kneighbors(queries), cpu.kneighbors(queries))
    assert launches


def test_a_radius(launches):
    X, queries = np.split(awkward.ties(np.random.default_rng(0), (1010, 8)), [1000])
    rows = NearestNeighbors(device="cuda").fit(X).radius_neighbors(queries, 2, False)
    assert_equal(list(rows), [np.flatnonzero(line <= 2) for line in oracle.euclidean(queries, X)])
    assert launches
