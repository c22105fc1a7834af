"""The contenders. Each is fitted to a case, and then answers queries."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.cases import K


class Fitted(NamedTuple):
    answer: Callable  # What is timed: `predict`, or the bare search of a library that cannot vote.
    rows: Callable  # The numbers of the K nearest rows, for checking.


def _classifier(model, data):
    model.fit(data.X, data.y)
    return Fitted(model.predict, partial(model.kneighbors, return_distance=False))


def _search(query):
    return Fitted(query, lambda queries: query(queries)[1])


def nearkin(case, data):
    from nearkin import KNeighborsClassifier

    return _classifier(KNeighborsClassifier(K, **case.params), data)


def scikit_learn(case, data):
    from sklearn.neighbors import KNeighborsClassifier

    return _classifier(KNeighborsClassifier(K, n_jobs=-1, **case.params), data)


def intelex(case, data, algorithm):
    from sklearnex.neighbors import KNeighborsClassifier

    return _classifier(KNeighborsClassifier(K, algorithm=algorithm, n_jobs=-1, **case.params), data)


def faiss_flat(case, data):
    import faiss

    index = faiss.IndexFlatL2(data.X.shape[1])
    index.add(data.X)
    return _search(partial(index.search, k=K))


def scipy_tree(case, data):
    from scipy.spatial import cKDTree

    return _search(partial(cKDTree(data.X).query, k=K, workers=-1))


def pykdtree(case, data):
    from pykdtree.kdtree import KDTree

    return _search(partial(KDTree(data.X).query, k=K))


def peers_for(case, data):
    """The installed peers that can do a case, by name."""
    able = [
        ("scikit-learn", "sklearn", scikit_learn),
        ("intelex brute", "sklearnex", partial(intelex, algorithm="brute")),
        ("intelex kd_tree", "sklearnex", partial(intelex, algorithm="kd_tree")),
        ("FAISS", "faiss", faiss_flat),
        ("SciPy", "scipy", scipy_tree),
    ]
    if data.X.shape[1] < 128:  # Its limit.
        able.append(("pykdtree", "pykdtree", pykdtree))
    return {name: fit for name, package, fit in able if importlib.util.find_spec(package)}
