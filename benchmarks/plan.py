"""Times the tree and the scan on unlike data, and shows what the automatic choice costs.

Run it as `python -m benchmarks.plan` after changing either, or the costs in search/costs.py.
"""

import numpy as np

from benchmarks.cases import K
from benchmarks.timing import seconds
from nearkin import NearestNeighbors

QUERIES = 2000


def tables(rows):
    random = np.random.default_rng(1)
    for columns in (5, 7, 9, 11, 14):
        yield "gaussian", random.standard_normal((rows, columns))
    for columns in (20, 100):
        centres = 4 * random.standard_normal((300, columns))
        yield "clustered", random.choice(centres, rows) + random.standard_normal((rows, columns))
        yield "heavy tails", random.lognormal(0, 2, (rows, columns))
        yield "unlike scales", random.standard_normal((rows, columns)) * np.logspace(0, 5, columns)
        yield "rank 4", random.standard_normal((rows, 4)) @ random.standard_normal((4, columns))
    yield "one-hot", np.hstack([np.eye(7)[random.integers(7, size=rows)] for _ in range(5)])


def best_seconds(X, algorithm):
    model = NearestNeighbors(n_neighbors=K, algorithm=algorithm)
    return min(seconds(lambda: model.fit(X[QUERIES:]).kneighbors(X[:QUERIES])) for _ in range(3))


if __name__ == "__main__":
    for rows in (20_000, 200_000):
        for name, X in tables(rows):
            X = X.astype(np.float32)
            tree, scan, auto = (best_seconds(X, way) for way in ("kd_tree", "brute", "auto"))
            loss = auto / min(tree, scan)
            print(
                f"{name:14} {X.shape!s:14} tree {tree:.3f}  scan {scan:.3f}  auto / best {loss:.2f}"
            )
