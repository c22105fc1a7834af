"""The contenders. Each is fitted to a case, and then answers queries."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np


class Fitted(NamedTuple):
    answer: Callable  # What is timed: `predict`, or the bare search of a library that cannot vote.
    rows: Callable  # The numbers of the k nearest rows, for checking.


def _classifier(model, data):
    model.fit(data.X, data.y)
    return Fitted(model.predict, partial(model.kneighbors, return_distance=False))


def _search(query):
    return Fitted(query, lambda queries: query(queries)[1].reshape(queries.shape[0], -1))


def nearkin(case, data):
    from nearkin import KNeighborsClassifier

    return _classifier(KNeighborsClassifier(case.k, **case.params), data)


def scikit_learn(case, data):
    from sklearn.neighbors import KNeighborsClassifier

    return _classifier(KNeighborsClassifier(case.k, n_jobs=-1, **case.params), data)


def intelex(case, data, algorithm):
    from sklearnex.neighbors import KNeighborsClassifier

    return _classifier(
        KNeighborsClassifier(case.k, algorithm=algorithm, n_jobs=-1, **case.params), data
    )


def faiss_flat(case, data):
    import faiss

    if case.metric == "cosine":
        return _faiss_cosine(case, data)
    named = {2: faiss.METRIC_L2, 1: faiss.METRIC_L1, np.inf: faiss.METRIC_Linf}
    index = faiss.IndexFlat(data.X.shape[1], named.get(case.p, faiss.METRIC_Lp))
    index.metric_arg = case.p
    index.add(data.X)
    return _search(partial(index.search, k=case.k))


def _faiss_cosine(case, data):
    import faiss

    index, units = faiss.IndexFlatIP(data.X.shape[1]), data.X.copy()
    faiss.normalize_L2(units)
    index.add(units)
    return _search(partial(index.search, k=case.k))  # A query's length does not change its ranking.


def scipy_tree(case, data):
    from scipy.spatial import cKDTree

    return _search(partial(cKDTree(data.X).query, k=case.k, p=case.p, workers=-1))


def pykdtree(case, data):
    from pykdtree.kdtree import KDTree

    return _search(partial(KDTree(data.X).query, k=case.k))


def peers_for(case, data):
    """The installed peers that can do a case, by name."""
    is_plain = isinstance(data.X, np.ndarray) and case.metric in ("minkowski", "cosine")
    is_norm = case.metric == "minkowski" and case.p >= 1
    is_euclidean = is_norm and case.p == 2
    peers = [
        ("scikit-learn", "sklearn", scikit_learn, True),
        ("intelex brute", "sklearnex", partial(intelex, algorithm="brute"), is_plain),
        ("intelex kd_tree", "sklearnex", partial(intelex, algorithm="kd_tree"), is_euclidean),
        ("FAISS", "faiss", faiss_flat, is_plain),
        ("SciPy", "scipy", scipy_tree, is_norm),
        ("pykdtree", "pykdtree", pykdtree, is_euclidean and data.X.shape[1] < 128),
    ]
    return {
        name: fit
        for name, package, fit, able in peers
        if able and importlib.util.find_spec(package)
    }


def estimators():
    """The installed modules that have scikit-learn's estimators, by name."""
    packages = {"scikit-learn": "sklearn", "intelex": "sklearnex"}
    return {
        name: importlib.import_module(f"{package}.neighbors")
        for name, package in packages.items()
        if importlib.util.find_spec(package)
    }


def self_searches(X, k):
    """For each installed peer, a job that finds every row's k nearest rows, without a vote."""
    searches = {}
    if importlib.util.find_spec("sklearnex"):
        from sklearnex.neighbors import NearestNeighbors

        brute = NearestNeighbors(n_neighbors=k, algorithm="brute", n_jobs=-1)
        searches["intelex brute"] = lambda: brute.fit(X).kneighbors(X)
    if importlib.util.find_spec("faiss"):
        import faiss

        searches["FAISS"] = partial(faiss.knn, X, X, k)
    if X.shape[1] <= 32:  # Beyond that, trees are far behind.
        from scipy.spatial import cKDTree

        searches["SciPy"] = lambda: cKDTree(X).query(X, k, workers=-1)
        if importlib.util.find_spec("pykdtree"):
            from pykdtree.kdtree import KDTree

            searches["pykdtree"] = lambda: KDTree(X).query(X, k)
    return searches
