"""Measures how long Ctrl-C has to wait in large jobs. It needs a system with `setitimer`."""

import contextlib
import signal
import time
from functools import partial

import numpy as np
from scipy import sparse

from benchmarks import kinds
from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, MetricLearner

TICK_SECONDS, JOB_SECONDS = 0.01, 12


def _tied(random, shape):
    return random.integers(200, size=shape).astype(np.float32)


def _sparse(random, shape):
    return sparse.random_array(shape, density=0.003, format="csr", rng=random)


def _classify(X, y, **settings):
    KNeighborsClassifier(10, **settings).fit(X, y).predict(X)


JOBS = [
    ("scan", kinds.gaussian, (4_000_000, 128), _classify),
    ("tree", kinds.gaussian, (30_000_000, 3), _classify),
    ("repeated rows", _tied, (30_000_000, 3), _classify),
    (
        "a tree that cannot prune",
        kinds.gaussian,
        (10**6, 64),
        partial(_classify, algorithm="kd_tree"),
    ),
    ("no screen", kinds.gaussian, (1_000_000, 256), partial(_classify, p=0.03)),
    ("Mahalanobis", kinds.gaussian, (10_000, 2000), partial(_classify, metric="mahalanobis")),
    ("sparse", _sparse, (2_000_000, 10_000), _classify),
    ("sweep", kinds.gaussian, (1_000_000, 3), KNeighborsClassifierCV().fit),
    ("`MetricLearner`", kinds.gaussian, (2_000_000, 128), MetricLearner().fit),
]


def _waits(job):
    """The longest time in which no signal was handled, and the time from Ctrl-C to the return."""
    ticks = [time.monotonic()]

    def tick(*_):
        ticks.append(time.monotonic())
        if ticks[-1] - ticks[0] > JOB_SECONDS:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
    with contextlib.suppress(KeyboardInterrupt):
        job()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return np.diff(ticks).max(), time.monotonic() - ticks[-1]


def lines(folder):
    yield "| job | rows x columns | longest wait for the signal | from there to the return |"
    yield "|---|---|---|---|"
    for name, kind, shape, job in JOBS:
        random = np.random.default_rng(0)
        X, y = kind(random, shape), random.integers(3, size=shape[0])
        wait, unwinding = _waits(partial(job, X, y))
        yield f"| {name} | {shape[0]:,} x {shape[1]:,} | {wait:.2f} | {unwinding:.2f} |"
