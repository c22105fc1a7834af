"""Checks the answers, then times `fit` plus the queries."""

import gc
import time
import tracemalloc
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances

from benchmarks import peers
from benchmarks.cases import K

CHECKED_QUERIES = 64
TRIAL_QUERIES = 512
REPEATS = 3
LEAST_SECONDS = 1.5  # Short jobs repeat until they have had this long.

# A peer whose trial points to this many times the best peer's time is not run in full.
HOPELESS = 6


class Row(NamedTuple):
    case: str
    shape: tuple[int, int, int]  # rows, columns, queries
    nearkin: float
    peers: dict[str, float]
    inexact: set[str]  # Peers that returned a wrong neighbour.
    megabytes: list[float]  # The peaks of nearkin and scikit-learn, if the case shows them.

    @property
    def fastest_peer(self):
        return min(self.peers, key=self.peers.get)

    @property
    def ratio(self):
        return self.peers[self.fastest_peer] / self.nearkin


def seconds(job):
    gc.collect()
    time.sleep(0.1)  # Lets the last library's threads stop spinning.
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def best_time(fit, case, data):
    times = []
    while len(times) < REPEATS or (sum(times) < LEAST_SECONDS and len(times) < 5 * REPEATS):
        times.append(seconds(lambda: fit(case, data).answer(data.queries)))
    return min(times)


def is_right(rows, distances, tolerance):
    """Whether the rows are at the true K smallest distances. Ties may fall either way."""
    found = np.sort(np.take_along_axis(distances, rows.astype(np.intp), axis=1))
    return np.allclose(found, np.sort(distances)[:, :K], rtol=tolerance, atol=0)


def trial(fitted, queries):
    """Estimates the time for all the queries from a few of them."""
    some = queries[:: max(queries.shape[0] // TRIAL_QUERIES, 4)].copy()
    return seconds(lambda: fitted.answer(some)) * queries.shape[0] / some.shape[0]


def check_nearkin(case, data, distances):
    fitted = peers.nearkin(case, data)
    # All the queries, so that the rows that are checked come from the path that is timed.
    if not is_right(fitted.rows(data.queries)[:CHECKED_QUERIES], distances, 1e-12):
        raise AssertionError(f"nearkin's neighbours are wrong on {case.name}")
    fitted.answer(data.queries)


def true_distances(case, queries, X):
    if not isinstance(X, np.ndarray):
        return pairwise_distances(queries.astype(float), X.astype(float), case.metric)
    settings = {"p": case.p} if case.metric == "minkowski" else case.params.get("metric_params", {})
    return cdist(queries, X, case.metric, **settings)


def peak_megabytes(fit, case, data):
    """Of what passes through Python's and NumPy's allocators."""
    tracemalloc.start()
    fit(case, data).answer(data.queries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def run_case(case, data):
    checked = data.queries[:CHECKED_QUERIES]
    distances = true_distances(case, checked, data.X)
    check_nearkin(case, data, distances)

    contenders, estimates, inexact = peers.peers_for(case, data), {}, set()
    for name, fit in contenders.items():
        fitted = fit(case, data)
        if not is_right(fitted.rows(checked), distances, 1e-3):
            inexact.add(name)  # It still competes.
        estimates[name] = trial(fitted, data.queries)
    del fitted

    times = {}
    for name in sorted(estimates, key=estimates.get):
        best = min(times.values(), default=np.inf)
        if name == "scikit-learn" or estimates[name] < HOPELESS * best:
            times[name] = best_time(contenders[name], case, data)
    shape = (*data.X.shape, data.queries.shape[0])
    measured = (peers.nearkin, peers.scikit_learn) if case.shows_memory else ()
    megabytes = [peak_megabytes(fit, case, data) for fit in measured]
    return Row(case.name, shape, best_time(peers.nearkin, case, data), times, inexact, megabytes)
