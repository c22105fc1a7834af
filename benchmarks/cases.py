"""The jobs that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

K = 10


class Data(NamedTuple):
    X: Any
    y: Any
    queries: Any


@dataclass(frozen=True)
class Case:
    name: str
    load: Callable[[Path | None], Data | None]  # None if its file is not in the data folder.
    params: dict[str, Any] = field(default_factory=dict)  # As scikit-learn takes them.
    shows_memory: bool = False

    @property
    def metric(self):
        return self.params.get("metric", "minkowski")

    @property
    def p(self):
        return self.params.get("p", 2)


def gaussian(rows, columns, queries, folder=None):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows + queries, columns), dtype=np.float32)
    return Data(X[:rows], random.integers(10, size=rows), X[rows:])


def documents(rows, columns, queries, folder=None):
    """TF-IDF of texts of about 120 words, whose frequencies follow Zipf's law."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfTransformer

    random = np.random.default_rng(0)
    lengths = random.lognormal(4.5, 0.75, rows + queries).astype(int) + 1
    chances = 1 / np.arange(10, columns + 10)
    words = random.choice(columns, lengths.sum(), p=chances / chances.sum())
    cells = np.ones(len(words), np.float32), (np.arange(len(lengths)).repeat(lengths), words)
    X = TfidfTransformer().fit_transform(sparse.csr_matrix(cells, (len(lengths), columns)))
    return Data(X[:rows], random.integers(10, size=rows), X[rows:])


def _distance(name, queries, **params):
    return Case(name, partial(gaussian, 50_000, 64, queries), params)


def _form(columns):
    factor = np.random.default_rng(1).standard_normal((columns, 2 * columns))
    return factor @ factor.T / columns


def stored(name, folder):
    if folder is None or not (folder / f"{name}.npz").exists():
        return None
    with np.load(folder / f"{name}.npz") as arrays:
        X, y = arrays["X"].astype(np.float32), arrays["y"]
        if "X_test" in arrays:
            return Data(X, y, arrays["X_test"].astype(np.float32))
    is_query = np.arange(len(X)) % 5 == 0
    return Data(X[~is_query], y[~is_query], X[is_query])


def _stored(name):
    return Case(name, partial(stored, name))


SUITES = {
    "euclidean": [
        _stored("skin"),
        _stored("cover_286k"),
        Case("gaussian_3", partial(gaussian, 1_000_000, 3, 200_000)),
        _stored("letter"),
        _stored("covertype_93k"),
        Case("gaussian_32", partial(gaussian, 100_000, 32, 10_000)),
        Case("gaussian_128", partial(gaussian, 100_000, 128, 10_000)),
        _stored("debian_minilm"),
        _stored("mnist"),
    ],
    # Where the peers are slowest there are fewer queries, which leaves more weight on our `fit`.
    "distances": [
        _distance("manhattan", 5000, p=1),
        _distance("chebyshev", 5000, p=np.inf),
        _distance("p=0.5", 500, p=0.5),
        _distance("p=1.5", 500, p=1.5),
        _distance("p=3", 500, p=3),
        _distance("cosine", 5000, metric="cosine"),
        _distance("quadratic", 300, metric="mahalanobis", metric_params={"VI": _form(64)}),
        Case(
            "sparse_cosine", partial(documents, 50_000, 100_000, 2000), {"metric": "cosine"}, True
        ),
    ],
}
