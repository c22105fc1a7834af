"""Measures how time and memory grow when one thing about a job is made ten times as large."""

import io
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import kinds
from benchmarks.timing import best
from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, audit, leave_one_out, save
from nearkin.cli.predict import Extras, predict_into
from nearkin.model.file import load_model
from nearkin.search.index import RunOptions
from nearkin.support.progress import Progress
from nearkin.tables.frames import as_table
from nearkin.tables.values import Conventions
from nearkin.tables.write import text_writer


def _table(rows, columns, classes=10, kind=kinds.gaussian):
    random = np.random.default_rng(0)
    return kind(random, (rows, columns)), random.integers(classes, size=rows)


def _few_values(random, shape):
    return random.integers(3, size=shape).astype(np.float32)


def _on_a_sphere(random, shape):
    """All different, and all equally far from the origin."""
    return random.choice(np.float32([-1, 1]), shape)


def _predict(X, y, k=10, queries=None):
    queries = X[:10_000] + 0.25 if queries is None else queries
    return lambda: KNeighborsClassifier(k).fit(X, y).predict(queries)


def _command(X, y):
    with tempfile.TemporaryDirectory() as folder:
        save(KNeighborsClassifier(10).fit(X, y), Path(folder) / "model")
        model = load_model(Path(folder) / "model", RunOptions())
    settings = [as_table(X[:50_000])], Conventions(), Extras(), Progress()
    return lambda: predict_into(text_writer(io.BytesIO(), None, False), model, *settings)


def _choose(X, y, **grid):
    return partial(KNeighborsClassifierCV(p=2, scale=None, **grid).fit, X, y)


# What is grown, its usual size, and what makes the job for a size.
JOBS = [
    ("classes: `predict`", 10_000, lambda n: _predict(*_table(500_000, 4, n))),
    ("classes: `nearkin predict`", 10_000, lambda n: _command(*_table(500_000, 4, n))),
    ("classes: `leave_one_out`", 10_000, lambda n: partial(leave_one_out, *_table(200_000, 4, n))),
    ("classes: sweep", 10_000, lambda n: _choose(*_table(200_000, 4, n))),
    ("classes: `audit`", 10_000, lambda n: partial(audit, *_table(200_000, 4, n))),
    ("k, in 4 columns", 500, lambda k: _predict(*_table(200_000, 4), k)),
    ("k, in 32 columns", 500, lambda k: _predict(*_table(200_000, 32), k)),
    ("values of k: sweep", 50, lambda k: _choose(*_table(20_000, 8), n_neighbors=range(1, k + 1))),
    ("rows, 27 of them different", 500_000, lambda n: _predict(*_table(n, 3, kind=_few_values))),
    (
        "the same: `leave_one_out`",
        500_000,
        lambda n: partial(leave_one_out, *_table(n, 3, kind=_few_values), 10),
    ),
    (
        "different rows, all tied",
        200_000,
        lambda n: _predict(*_table(n, 40, kind=_on_a_sphere), queries=np.zeros((10, 40))),
    ),
    ("columns", 2000, lambda n: _predict(*_table(5000, n), queries=_table(200, n)[0] + 0.25)),
]


def _measured(job):
    seconds = best(job)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def lines(folder):
    yield "| what grows | from | seconds | times as long | peak MB | times as much |"
    yield "|---|---|---|---|---|---|"
    for name, size, make in JOBS:
        (time, peak), (later_time, later_peak) = (_measured(make(n)) for n in (size, 10 * size))
        yield (
            f"| {name} | {size:,} | {time:.2g} | {later_time / time:.1f} | {peak:,.0f} "
            f"| {later_peak / peak:.1f} |"
        )
