"""Checks the answers, then times `fit` plus the queries."""

import gc
import time
import tracemalloc
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances

from benchmarks import peers

CHECKED_QUERIES = 64
REPEATS = 3
LEAST_SECONDS = 1.0  # Short jobs repeat until they have had this long.
TRIAL_SECONDS = 0.3

# A peer whose trial points to this many times the best peer's time is not run in full.
HOPELESS = 4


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
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def best(job):
    gc.collect()
    time.sleep(0.2)  # Lets the last library's threads stop spinning.
    times = [seconds(job) for _ in range(REPEATS)]
    stop = time.perf_counter() + LEAST_SECONDS - sum(times)
    while time.perf_counter() < stop:
        times.append(seconds(job))
    return min(times)


def best_time(fit, case, data):
    return best(lambda: fit(case, data).answer(data.queries))


def is_right(rows, distances, tolerance):
    """Whether the rows are at the true smallest distances. Ties may fall either way."""
    found = np.sort(np.take_along_axis(distances, rows.astype(np.intp), axis=1))
    return np.allclose(found, np.sort(distances)[:, : rows.shape[1]], rtol=tolerance, atol=0)


def trial(fit, case, data, distances):
    """A peer's time as estimated from some of the queries, and whether it answers rightly."""
    start = time.perf_counter()
    fitted, total = fit(case, data), data.queries.shape[0]
    fitting = time.perf_counter() - start
    is_exact = is_right(fitted.rows(data.queries[:CHECKED_QUERIES]), distances, 1e-3)
    count, taken = CHECKED_QUERIES // 2, 0.0
    while not taken or (taken < TRIAL_SECONDS and count < total):
        count *= 4
        some = data.queries[:: max(total // count, 1)].copy()
        taken = seconds(partial(fitted.answer, some))
    return fitting + taken * total / some.shape[0], is_exact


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


def time_peers(case, data, distances, always):
    """The times of the peers that might be the fastest, and those that answered wrongly."""
    contenders = peers.peers_for(case, data)
    trials = {name: trial(fit, case, data, distances) for name, fit in contenders.items()}
    times = {}
    for name in sorted(trials, key=trials.get):
        # A first call can be slow for reasons of its own, so short jobs are always run in full.
        worth_trying = max(HOPELESS * min(times.values(), default=np.inf), TRIAL_SECONDS)
        if name in always or trials[name][0] < worth_trying:
            times[name] = best_time(contenders[name], case, data)
    return times, {name for name, (_, is_exact) in trials.items() if not is_exact}


def run_case(case, data, always=()):
    distances = true_distances(case, data.queries[:CHECKED_QUERIES], data.X)
    check_nearkin(case, data, distances)
    times, inexact = time_peers(case, data, distances, always)
    shape = (*data.X.shape, data.queries.shape[0])
    measured = (peers.nearkin, peers.scikit_learn) if case.shows_memory else ()
    megabytes = [peak_megabytes(fit, case, data) for fit in measured]
    return Row(case.name, shape, best_time(peers.nearkin, case, data), times, inexact, megabytes)
