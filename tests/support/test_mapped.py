"""Training rows that are mapped from a file are searched without a copy in memory."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin import NearestNeighbors


def saved(path, dtype, mode):
    np.save(path, np.random.default_rng(0).integers(200, size=(120_000, 160)).astype(dtype))
    return np.load(path, mmap_mode=mode)


@pytest.mark.parametrize(
    ("dtype", "mode", "algorithm"),
    [("f4", "r", "auto"), ("f4", "r+", "auto"), ("u1", "r", "auto"), ("f4", "r", "kd_tree")],
)
def test_no_copy_is_made_in_memory(tmp_path, dtype, mode, algorithm):
    X = saved(tmp_path / "rows.npy", dtype, mode)
    queries, model = X[:60] + 0.5, NearestNeighbors(algorithm=algorithm, n_jobs=2)
    expected = model.fit(np.array(X)).kneighbors(queries)
    tracemalloc.start()
    try:
        found = model.fit(X).kneighbors(queries)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(found, expected)
    assert peak < X.size * 4 / 4


def test_a_map_that_can_be_written_is_not_relied_on(tmp_path):
    X = saved(tmp_path / "rows.npy", "f4", "r+")
    model, query = NearestNeighbors(n_neighbors=1).fit(X), np.array(X[7:8])
    X[:] = 0
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        assert [part.item() for part in fitted.kneighbors(query)] == [0, 7]
