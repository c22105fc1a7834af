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
    distance: str = "euclidean"
    params: dict[str, Any] = field(default_factory=dict)


def gaussian(rows, columns, queries, folder=None):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows + queries, columns), dtype=np.float32)
    return Data(X[:rows], random.integers(10, size=rows), X[rows:])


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
}
