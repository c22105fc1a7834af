"""Times whole jobs: outlier factors, graphs, and a million embeddings from a file to a score."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import nearkin
from benchmarks import cases, kinds, peers, report
from benchmarks.commands import NEARKIN
from benchmarks.timing import best, seconds

# Each with its k. The graph has a row's own entry too.
JOBS = {
    "LocalOutlierFactor": (20, lambda module, **extra: module.LocalOutlierFactor(**extra).fit),
    "KNeighborsTransformer": (
        5,
        lambda module, **extra: module.KNeighborsTransformer(**extra).fit_transform,
    ),
}
SLOW_SECONDS = 5  # A job that takes longer is timed only once.

ROWS, COLUMNS, CLASSES, TEST_ROWS = 1_000_000, 768, 1000, 10_000
OPTIONS = ["--metric", "cosine", "--weights", "softmax", "-k", "10,20,100,200"]
READING = """
import sys, polars, nearkin
def read(path):
    frame = polars.read_parquet(path)
    return frame["embedding"].list.to_array(768).to_numpy(), frame["label"].to_numpy()
train, test = map(read, sys.argv[1:])
ks, settings = [10, 20, 100, 200], dict(metric="cosine", weights="softmax")
"""
CALLS = {
    "`KNeighborsClassifierCV`": "nearkin.KNeighborsClassifierCV(ks, **settings)",
    "`KNeighborsClassifier`, with no held-out estimate": "nearkin.KNeighborsClassifier(**settings)",
}
# A process learns its children's peak memory, so each job gets a parent of its own.
PARENT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _time(job):
    first = seconds(job)
    return first if first > SLOW_SECONDS else best(job)


def graph_lines(folder):
    yield (
        "| job | data | nearkin | scikit-learn | ratio | fastest peer | ratio |"
        + "\n"
        + "|---" * 7
        + "|"
    )
    for name in ("mnist", "cover_286k"):
        X = cases.stored(name, folder).X
        for job, (k, make) in JOBS.items():
            make(nearkin)(X[:8000])
            ours = best(partial(make(nearkin), X))
            times = {
                peer: _time(partial(make(module, n_jobs=-1), X))
                for peer, module in peers.estimators().items()
                if hasattr(module, job)
            }
            searches = peers.self_searches(X, k + 1)
            if X.shape[1] <= 32:  # There brute force is far behind the trees.
                searches = {one: searches[one] for one in searches.keys() & {"SciPy", "pykdtree"}}
            times |= {f"{peer}, the search alone": _time(one) for peer, one in searches.items()}
            fastest, theirs = min(times, key=times.get), times["scikit-learn"]
            yield (
                f"| `{job}` | {name}, {X.shape[0]:,} x {X.shape[1]} | {ours:.3g} | {theirs:.3g} "
                f"| {theirs / ours:.1f}x | {times[fastest]:.3g} {fastest} "
                f"| **{times[fastest] / ours:.1f}x** |"
            )
    yield f"\n{report.setting()}"


def _write_embeddings(path, rows, seed):
    """As PyArrow writes them by default: lists, in one row group."""
    centres, random = (
        kinds.embedded(np.random.default_rng(0), (CLASSES, COLUMNS)),
        np.random.default_rng(seed),
    )
    y, X = random.integers(CLASSES, size=rows), np.empty((rows, COLUMNS), np.float32)
    for part in np.array_split(np.arange(rows), rows // 10_000):
        X[part] = centres[y[part]] + 0.15 * kinds.gaussian(random, (len(part), COLUMNS))
    vectors = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * COLUMNS, X.ravel())
    pq.write_table(pa.table({"embedding": vectors, "label": y}), path)
    return path


def _process(*command):
    """Its seconds, and its peak memory as a multiple of the training vectors' size."""
    found = []
    run = partial(subprocess.check_output, [sys.executable, "-c", PARENT, *map(str, command)])
    taken = seconds(lambda: found.append(int(run())))
    return f"{taken:.1f} | {found[0] * 1024 / (ROWS * COLUMNS * 4):.2f}"


def embedding_lines(folder):
    yield "| job | seconds | peak memory over the vectors' size |\n|---|---|---|"
    with tempfile.TemporaryDirectory() as name:
        train = _write_embeddings(Path(name) / "train.parquet", ROWS, 1)
        test = _write_embeddings(Path(name) / "test.parquet", TEST_ROWS, 2)
        _process(NEARKIN, "evaluate", test, "--test", test, *OPTIONS)  # It compiles.
        for title, call in CALLS.items():
            code = f"{READING}{call}.fit(*train).score_each_k(*test, ks)"
            yield f"| Polars and {title} | {_process(sys.executable, '-c', code, train, test)} |"
        for options in (OPTIONS, []):
            figures = _process(NEARKIN, "evaluate", train, "--test", test, *options)
            yield f"| `{' '.join(['evaluate --test', *options])}` | {figures} |"
