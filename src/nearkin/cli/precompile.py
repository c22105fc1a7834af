"""Compiles the kernels that larger tables need, while a first command compiles those that it needs.

Numba compiles on one thread, so this is done by a second process, which fills the same disk cache.
The user then waits once, and for little longer than a small table would take alone.
"""

import contextlib
import gc
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from nearkin.model.model import Model
from nearkin.search.index import RunOptions, SearchSettings
from nearkin.voting.rules import VoteSettings

# Jobs that use every searcher between them, as (rows, columns, metric, algorithm, queries).
JOBS = (
    (80_000, 3, "euclidean", "kd_tree", 8000),
    (6000, 64, "euclidean", "brute", 6000),
    (800, 8, "euclidean", "brute", 800),
    (6000, 64, "manhattan", "brute", 6000),
    (800, 8, "manhattan", "brute", 800),
    (6000, 64, "cosine", "brute", 6000),
    (6000, 8, "cosine", "kd_tree", 6000),
    (20_000, 3, "euclidean", "brute", 2),
)


@contextlib.contextmanager
def in_another_process() -> Iterator[None]:
    """Starts that process. At the end this one takes the jobs too, from the other end."""
    quiet = subprocess.DEVNULL
    # With -P, no file in the user's folder is mistaken for a module.
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as process:
        try:
            yield
            for job in reversed(JOBS):
                run(*job, votes=True)
        except BaseException:
            process.kill()
            raise


def run(rows: int, columns: int, metric: str, algorithm: str, queries: int, *, votes: bool) -> None:
    X = np.random.default_rng(0).random((rows, min(columns, 8))).repeat(max(columns // 8, 1), 1)
    X[::8] = X[0]
    search, run_options = SearchSettings(metric=metric, algorithm=algorithm), RunOptions(1)
    model = Model.classifier(X, np.arange(rows) % 2, search, VoteSettings(5), run_options)
    if votes:
        model.predict(X[:queries])
    else:
        model.kneighbors(X[:queries], 5)


if __name__ == "__main__":
    gc.disable()  # It would take a fifth of the compiler's time.
    for job in JOBS:
        run(*job, votes=False)  # The first process is compiling the vote.
