"""Times classification on Dask workers, which are processes on this machine."""

import contextlib
import os
import resource
import sys
from functools import partial
from unittest import mock

import dask
import dask.array as da
import numpy as np
from distributed import Client, wait

from benchmarks.cases import K
from benchmarks.timing import seconds
from nearkin import KNeighborsClassifier

COLUMNS = 128
SHARD_ROWS = 250_000  # 128 MB, which is about Dask's default for a chunk.
WORKER_LIMIT = 1.2e9


def _data(rows, queries, shard_rows=SHARD_ROWS):
    random = da.random.default_rng(0)
    draw = partial(random.standard_normal, dtype=np.float32)
    X = draw((rows, COLUMNS), chunks=(shard_rows, -1))
    return X, (X[:, 0] > 0).astype(np.int8), draw((queries, COLUMNS), chunks=(6000, -1))


@contextlib.contextmanager
def _workers(count, **settings):
    """Dask sets OMP_NUM_THREADS=1 in this process too, which would slow whatever is timed next."""
    settings |= {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with mock.patch.dict(os.environ), Client(n_workers=count, **settings) as client:
        yield client


def _classified(X, y, queries, **settings):
    return np.asarray(KNeighborsClassifier(K, **settings).fit(X, y).predict(queries))


def _timed(data, expected, repeats, **settings):
    def job():
        if not np.array_equal(_classified(*data, **settings), expected):
            raise AssertionError("the predictions differ from the local ones")

    return min(seconds(job) for _ in range(repeats))


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def _against_threads(rows, queries):
    """The times of two threads, and of two workers that have the rows in large or small shards."""
    data = _data(rows, queries)
    arrays = dask.compute(*data)
    expected = _classified(*arrays)
    local = _timed(arrays, expected, 2, n_jobs=2)
    times = [local]
    with _workers(2):
        for rows_in_shard in (SHARD_ROWS, SHARD_ROWS // 2):
            X, y = (one.rechunk({0: rows_in_shard}) for one in data[:2])
            held = dask.persist(X, y, data[2])
            wait(held)
            times.append(_timed(held, expected, 2))
    return times


def _beyond_one_worker(rows, queries):
    """The time, which includes drawing the rows, and the highest peak of a worker."""
    data = _data(rows, queries, SHARD_ROWS // 2)
    # Started first: a process inherits its parent's peak.
    with _workers(4, memory_limit=WORKER_LIMIT) as client:
        expected = _classified(*dask.compute(*data, scheduler="threads"))
        return _timed(data, expected, 2), max(client.run(_peak_bytes).values())


def lines(folder):
    rows, queries = 2_750_000, 2500
    taken, peak = _beyond_one_worker(rows, queries)
    yield (
        f"- Four workers with a limit of {WORKER_LIMIT / 1e9:.1f} GB each classify {queries:,} "
        f"queries among {rows:,} rows ({rows * COLUMNS * 4 / 1e9:.2f} GB) in {taken:.1f} s, "
        f"drawing the rows included. No worker's process passes {peak / 1e9:.2f} GB."
    )
    rows, queries = 1_000_000, 24_000
    local, spread, halved = _against_threads(rows, queries)
    yield (
        f"- Two one-thread workers classify {queries:,} queries among {rows:,} rows in "
        f"{spread:.1f} s. Two local threads take {local:.1f} s, so the workers need "
        f"**{spread / local:.2f}** times as long. That is {2 * spread / rows / queries * 1e9:.2f} "
        "ns of one core for each pair of a row and a query. With shards of half the size "
        f"they need {halved / local:.2f} times as long."
    )
