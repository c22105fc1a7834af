"""Where the rows are, and what happens when a worker dies."""

import os
import time

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from nearkin import KNeighborsClassifier


def job():
    random = da.random.default_rng(0)
    X, queries = (
        random.random((400_000, 32), chunks=(50_000, -1)),
        random.random((2400, 32), chunks=(200, -1)),
    )
    return X, (X[:, 0] * 3).astype(int), queries


def shard_counts(client):
    def count(dask_worker):
        return sum(type(value).__name__ == "Shard" for value in dask_worker.data.values())

    return sorted(client.run(count).values())


def test_shards_stay_where_they_are(client):
    X, y, queries = job()
    model = KNeighborsClassifier().fit(X, y)
    assert sum(shard_counts(client)) == 8
    model.predict(queries).compute()
    assert max(shard_counts(client)) < 8


@pytest.mark.slow
def test_a_worker_killed_in_mid_job_changes_nothing(client):
    X, y, queries = job()
    expected = KNeighborsClassifier().fit(*dask.compute(X, y)).predict_proba(queries.compute())
    model = KNeighborsClassifier().fit(X, y)
    running = client.persist(model.predict_proba(queries))
    futures = client.futures_of(running)
    while not any(future.done() for future in futures):
        time.sleep(0.001)
    victim = next(iter(client.who_has(client.futures_of(model._model.index.shards[0])).values()))[0]
    process = client.run(os.getpid, workers=[victim])[victim]
    assert not all(future.done() for future in futures)
    psutil.Process(process).kill()
    assert_array_equal(running.compute(), expected)
    assert victim not in client.nthreads()
    assert np.array_equal(model.predict_proba(queries[:200]).compute(), expected[:200])
