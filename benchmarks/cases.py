"""The jobs that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import kinds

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
    k: int = K

    @property
    def metric(self):
        return self.params.get("metric", "minkowski")

    @property
    def p(self):
        return self.params.get("p", 2)


def generated(kind, rows, columns, queries, dtype, folder=None):
    random = np.random.default_rng(0)
    X = kind(random, (rows + queries, columns)).astype(dtype, copy=False)
    is_query = random.permutation(rows + queries) < queries
    return Data(X[~is_query], random.integers(10, size=rows), X[is_query])


def _generated(kind, rows, columns, queries, k=K, dtype="float32"):
    name = f"{kind.__name__}_{columns}"
    name += f"_k{k}" * (k != K) + f"_{dtype}" * (dtype != "float32")
    return Case(name, partial(generated, kind, rows, columns, queries, dtype), k=k)


def _sized(name, kind, rows, columns, queries):
    return replace(_generated(kind, rows, columns, queries), name=name)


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
    return Case(name, partial(generated, kinds.gaussian, 50_000, 64, queries, "float32"), params)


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


def _pixels(name, convert):
    def load(folder):
        data = stored("mnist", folder)
        return data and Data(
            convert(data.X[:30_000]), data.y[:30_000], convert(data.queries[:3000])
        )

    return Case(name, load)


SUITES = {
    "euclidean": [
        _stored("skin"),
        _stored("cover_286k"),
        _generated(kinds.gaussian, 1_000_000, 3, 200_000),
        _stored("letter"),
        _stored("covertype_93k"),
        _generated(kinds.gaussian, 100_000, 32, 10_000),
        _generated(kinds.gaussian, 100_000, 128, 10_000),
        _stored("debian_minilm"),
        _stored("mnist"),
    ],
    "sizes": [
        _sized("150_rows", kinds.gaussian, 150, 4, 150),
        _sized("150_rows_1_query", kinds.gaussian, 150, 4, 1),
        _sized("1000_rows", kinds.clustered, 1000, 30, 250),
        _sized("5000_rows", kinds.gaussian, 5000, 10, 1000),
        _sized("5000_wide_rows", kinds.embedded, 5000, 200, 1000),
        _sized("1_query", kinds.gaussian, 200_000, 64, 1),
        _sized("10_queries", kinds.gaussian, 1_000_000, 4, 10),
        _sized("100_queries", kinds.embedded, 100_000, 256, 100),
        _sized("1000_queries", kinds.gaussian, 1_000_000, 24, 1000),
        _sized("million_queries", kinds.uniform, 2000, 2, 1_000_000),
        _sized("million_wide_queries", kinds.gaussian, 1000, 20, 1_000_000),
        _sized("5_million_rows", kinds.uniform, 5_000_000, 2, 1_000_000),
        _generated(kinds.uniform, 200_000, 7, 20_000),
        _generated(kinds.uniform, 200_000, 12, 10_000),
        _generated(kinds.gaussian, 20_000, 1024, 2000),
        _generated(kinds.embedded, 30_000, 1500, 2000),
    ],
    "settings": [
        *(
            _generated(*shape, **setting)
            for setting in ({"k": 1}, {"k": 200}, {"dtype": "float64"})
            for shape in (
                (kinds.uniform, 300_000, 3, 30_000),
                (kinds.gaussian, 50_000, 32, 5000),
                (kinds.embedded, 30_000, 384, 3000),
            )
        ),
        _generated(kinds.counts, 300_000, 4, 50_000, dtype="uint8"),
        _generated(kinds.counts, 100_000, 128, 5000, dtype="uint8"),
        _pixels("mnist_uint8", lambda X: X.astype(np.uint8)),
    ],
    "kinds": [
        _generated(kinds.clustered, 200_000, 8, 20_000),
        _generated(kinds.clustered, 100_000, 64, 5000),
        _generated(kinds.lognormal, 200_000, 6, 20_000),
        _generated(kinds.lognormal, 50_000, 20, 5000),
        _generated(kinds.lognormal, 50_000, 64, 5000),
        _generated(kinds.student, 50_000, 100, 5000),
        _generated(kinds.ordered, 500_000, 3, 100_000),
        _generated(kinds.ordered, 50_000, 40, 5000),
        _generated(kinds.duplicated, 300_000, 5, 50_000),
        _generated(kinds.duplicated, 100_000, 48, 5000),
        _generated(kinds.one_hot, 50_000, 80, 5000),
        _generated(kinds.census, 50_000, 50, 5000),
        _generated(kinds.unlike_scales, 200_000, 10, 20_000),
        _generated(kinds.unlike_scales, 50_000, 100, 5000),
        _pixels("mnist_over_255", lambda X: X / 255),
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
