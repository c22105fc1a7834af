"""Searches on the GPU give the oracle's neighbours, and the CPU's, to the bit."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

import nearkin  # noqa: E402
from nearkin import KNeighborsClassifier, NearestNeighbors  # noqa: E402
from nearkin.kernels import devices, gpu, gpu_memory  # noqa: E402
from nearkin.search import gpu_scan, index, planner  # noqa: E402
from nearkin.search.bounds import Screen  # noqa: E402
from nearkin.search.collector import ABANDONED, DONE  # noqa: E402
from tests import awkward, oracle  # noqa: E402
from tests.paths import forced  # noqa: E402
from tests.search.test_paths import check, without_rounding_errors  # noqa: E402


def on_gpu(points, threads):
    return forced([planner.gpu_scan(points, threads, "cuda"), *planner.exhaustive(points, threads)])


def tensor(array, **settings):
    return torch.tensor(array, device=devices.opened("cuda")[0], **settings)


def gaussian(rows, columns, queries):
    return np.split(awkward.gaussian(np.random.default_rng(0), (rows + queries, columns)), [rows])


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
    for seed in range(3):
        check(*awkward.draw(kind, seed), on_gpu)
    assert DONE in statuses


@pytest.mark.parametrize("kind", awkward.KINDS)
@pytest.mark.parametrize(
    "distance",
    [{}, {"metric": "cosine"}, {"p": np.eye(9) + 0.5}, {"metric_params": {"w": np.arange(9)}}],
)
def test_rows_that_are_only_on_the_device(launches, kind, distance):
    X, queries = np.split(kind(np.random.default_rng(0), (146, 9)), [140])
    ours = NearestNeighbors(device="cuda", **distance).fit(tensor(X)).kneighbors(tensor(queries))
    assert launches
    assert_array_equal(ours, NearestNeighbors(**distance).fit(X).kneighbors(queries))


def test_these_tests_catch_a_bound_that_is_too_tight(monkeypatch):
    bound = Screen.bound
    monkeypatch.setattr(Screen, "bound", lambda *a, **k: without_rounding_errors(bound(*a, **k)))
    cases = (awkward.draw(kind, seed) for kind in awkward.KINDS for seed in range(3))
    with pytest.raises(AssertionError, match="not equal"):
        any(check(*case, on_gpu) for case in cases)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int16])
def test_a_tensor_keeps_its_precision_and_stays_on_the_device(fetches, dtype):
    X, queries = (tensor(9 * part).to(dtype) for part in gaussian(1500, 20, 300))
    y, plain = np.arange(1500) % 3, KNeighborsClassifier(3, weights="distance")
    expected = plain.fit(X.clone(), y).predict_proba(queries)
    with torch.inference_mode():
        model = KNeighborsClassifier(3, weights="distance", device="cuda").fit(
            X.T.contiguous().T, y
        )
        assert_array_equal(model.predict_proba(queries), expected)
    assert model._model.index.rows.tensor.dtype == (
        dtype if dtype.is_floating_point else torch.float32
    )
    assert fetches == [256]  # The sample from which the grid is chosen.


def test_a_model_owns_its_rows_and_can_take_them_along(tmp_path):
    X, queries = gaussian(300, 10, 5)
    rows, plain = tensor(X), NearestNeighbors().fit(X)
    model = NearestNeighbors(device="cuda").fit(rows)
    rows.zero_()
    nearkin.save(model, tmp_path / "model")
    for one in (
        model,
        pickle.loads(pickle.dumps(model)),
        nearkin.load(tmp_path / "model", warm=True),
    ):
        assert_array_equal(one.kneighbors(queries), plain.kneighbors(queries))
    assert_array_equal(
        model.set_params(device="cpu").kneighbors(queries), plain.kneighbors(queries)
    )
    model.set_params(device="cuda").partial_fit(tensor(queries))
    assert_array_equal(
        model.kneighbors(X[:9] + 1), plain.partial_fit(queries).kneighbors(X[:9] + 1)
    )


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, ">f4", np.int64, bool])
def test_a_large_array_goes_straight_to_the_device(monkeypatch, dtype):
    monkeypatch.setattr(index, "FEWEST_VALUES_FOR_GPU", 1000)
    monkeypatch.setattr(gpu_memory, "STAGING_BYTES", 2000)
    X, queries = (
        np.asfortranarray(abs(part * 2).round().astype(dtype)) for part in gaussian(300, 12, 9)
    )
    with torch.inference_mode():
        model = NearestNeighbors(device="cuda", n_jobs=3).fit(X)
    assert model._model.index.is_on_device
    assert_array_equal(model.kneighbors(queries), NearestNeighbors().fit(X).kneighbors(queries))


def test_a_bad_value_in_a_tensor_is_named():
    X = gaussian(50, 4, 0)[0]
    model = NearestNeighbors(device="cuda").fit(tensor(X))
    X[7, 2] = np.nan
    for method in (model.kneighbors, model.fit):
        with pytest.raises(ValueError, match=r"NaN .* at row 7, column 2"):
            method(tensor(X))
    with pytest.raises(ValueError, match="X has 3 features"):
        model.kneighbors(tensor(X[:5, :3]))


@pytest.mark.parametrize(("rows", "k"), [(3000, 3), (3000, 1000), (20_000, 40)])
def test_limits_from_the_minima_and_from_growing_parts(statuses, launches, rows, k):
    check(*gaussian(rows, 12, 3), k, on_gpu)
    assert statuses == [DONE] * 3
    assert len(launches) == 1 + (k == 1000)


def test_groups_that_hold_the_nearest_rows(launches, fetches):
    random, groups = np.random.default_rng(0), np.arange(780) // 12
    X = random.standard_normal((65, 10))[groups] + 0.1 * random.standard_normal((780, 10))
    y, weights = random.integers(3, size=780), random.integers(3, size=780) / 2
    found = (
        nearkin.leave_one_out(rows, y, 2, groups=groups, sample_weight=weights, device=name)
        for rows, name in [(tensor(X), "cuda"), (X, "cpu")]
    )
    assert_array_equal(*(one.probabilities for one in found))
    assert launches
    assert fetches == [256]


@pytest.mark.parametrize(("free_bytes", "resident"), [(0, 0), (500_000, 7), (1e9, 1)])
def test_blocks_that_stay_and_blocks_that_stream(monkeypatch, statuses, free_bytes, resident):
    device, _ = devices.opened("cuda")
    monkeypatch.setattr(devices, "opened", lambda name: (device, free_bytes))
    monkeypatch.setattr(gpu_scan, "BLOCK_VALUES", 20 * 128 * 4 - 1)
    kept, keep = [], gpu_scan._kept_beside
    monkeypatch.setattr(gpu_scan, "_kept_beside", lambda *a: kept.append(1) or keep(*a))
    X, queries = gaussian(4600, 20, 6)
    X[4000] *= 50  # One block's rounding errors differ from another's.
    check(X, queries, 2, on_gpu)
    assert statuses.count(DONE) == len(queries)
    assert bool(kept) == (resident != 1)


def test_the_codes_are_made_once(monkeypatch, launches):
    made, make = [], gpu_scan.GpuScan._encoded
    monkeypatch.setattr(gpu_scan.GpuScan, "_encoded", lambda *a: made.append(1) or make(*a))
    X = gaussian(1280, 8, 0)[0]
    model = NearestNeighbors(device="cuda").fit(X)
    for query in range(3):
        assert model.kneighbors(X[[query]])[1][0, 0] == query
    assert (len(made), sum(launches)) == (1, 3 * len(X))


@pytest.mark.parametrize("is_tensor", [False, True])
def test_queries_that_the_screen_cannot_prune_fall_back(
    monkeypatch, statuses, launches, fetches, is_tensor
):
    monkeypatch.setattr(gpu_scan, "CAPACITY_FACTOR", 1)
    X = awkward.far_clusters(np.random.default_rng(0), (2500, 6))
    model = NearestNeighbors(n_neighbors=3, device="cuda").fit(
        tensor(X[2:]) if is_tensor else X[2:]
    )
    assert_array_equal(model.kneighbors(X[:2]), oracle.nearest(oracle.euclidean(X[:2], X[2:]), 3))
    assert statuses[-2:] == [ABANDONED] * 2
    assert fetches == [256] * is_tensor


@pytest.mark.parametrize("most", [0, 5])
def test_running_out_of_memory_means_smaller_batches(monkeypatch, most):
    rounds, survivors_of = [], gpu.survivors_of

    def short_of_memory(queries, block, minima, *rest):
        rounds.append(minima.shape[1])
        if rounds[-1] > most and len(rounds) > 1:  # By then some rows have been offered.
            raise torch.OutOfMemoryError
        return survivors_of(queries, block, minima, *rest)

    monkeypatch.setattr(gpu, "survivors_of", short_of_memory)
    if most:
        check(*gaussian(900, 8, 20), 3, on_gpu)
        assert rounds[-1] == 5
    else:
        with pytest.raises(MemoryError, match="too little free memory"):
            check(*gaussian(900, 8, 20), 3, on_gpu)


def test_no_room_for_the_codes(monkeypatch):
    def short_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(gpu_scan.GpuScan, "_encoded", short_of_memory)
    X, queries = gaussian(200, 8, 3)
    found = NearestNeighbors(device="cuda").fit(tensor(X)).kneighbors(queries)
    assert_array_equal(found, oracle.nearest(oracle.euclidean(queries, X), 5))


def test_a_radius(launches):
    X, queries = np.split(awkward.ties(np.random.default_rng(0), (1010, 8)), [1000])
    rows = NearestNeighbors(device="cuda").fit(tensor(X)).radius_neighbors(queries, 2, False)
    assert_equal(list(rows), [np.flatnonzero(line <= 2) for line in oracle.euclidean(queries, X)])
    assert launches
