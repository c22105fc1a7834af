"""Times each of the library's other interfaces, on a small table and a large one."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import datasets, neighbors

import nearkin
from benchmarks import kinds, peers
from benchmarks.cases import K, generated
from benchmarks.timing import best


def _tables():
    X, y = datasets.load_digits(return_X_y=True)
    yield X.astype(np.float32), y
    X = generated(kinds.embedded, 40_000, 48, 0, "float32").X
    yield (
        X,
        (X[:, :5] + 0.05 * kinds.gaussian(np.random.default_rng(0), (len(X), 5))).argmax(axis=1),
    )


def _estimator_jobs(library, X, y):
    """What scikit-learn can do too. Every fifth row is also a query."""
    queries, settings = X[::5] + np.float32(0.01), {"n_neighbors": K, "n_jobs": -1}
    radius = np.median(nearkin.NearestNeighbors(n_neighbors=K).fit(X).kneighbors(queries)[0][:, -1])
    classifier = partial(library.KNeighborsClassifier, **settings)
    searcher = partial(library.NearestNeighbors, radius=radius, **settings)
    return {
        "`predict_proba` by distance": lambda: (
            classifier(weights="distance").fit(X, y).predict_proba(queries)
        ),
        "regression": lambda: (
            library.KNeighborsRegressor(**settings).fit(X, y / 2).predict(queries)
        ),
        "`kneighbors`": lambda: searcher().fit(X).kneighbors(queries),
        "`kneighbors_graph`": lambda: searcher().fit(X).kneighbors_graph(),
        "`radius_neighbors`": lambda: searcher().fit(X).radius_neighbors(queries),
    }


def _fastest(jobs):
    return min((best(job), name) for name, job in jobs.items())


def _timings(X, y, folder):
    """(job, seconds, the fastest peer's seconds and name or None)"""
    theirs = {name: _estimator_jobs(library, X, y) for name, library in peers.estimators().items()}
    for job, ours in _estimator_jobs(nearkin, X, y).items():
        yield job, best(ours), _fastest({name: jobs[job] for name, jobs in theirs.items()})
    yield (
        "`leave_one_out`",
        best(partial(nearkin.leave_one_out, X, y, K)),
        _fastest(peers.self_searches(X, K + 1)),
    )
    sweep = nearkin.KNeighborsClassifierCV(
        range(1, 51), weights=["uniform", "distance"], p=2, scale=None
    )
    yield "sweep of k = 1..50", best(partial(sweep.fit, X, y)), _fastest(peers.self_searches(X, 51))
    yield (
        "sweep of the default grid",
        best(partial(nearkin.KNeighborsClassifierCV().fit, X, y)),
        None,
    )
    yield "`MetricLearner`", best(partial(nearkin.MetricLearner().fit, X, y)), None
    yield "`audit`", best(partial(nearkin.audit, X, y)), None

    model, path = nearkin.KNeighborsClassifier(K).fit(X, y), folder / "model"
    other, pickled = neighbors.KNeighborsClassifier(K).fit(X, y), folder / "pickle"
    yield (
        "`save`",
        best(partial(nearkin.save, model, path)),
        _fastest({"pickle": lambda: pickled.write_bytes(pickle.dumps(other))}),
    )
    yield (
        "`load`",
        best(partial(nearkin.load, path)),
        _fastest({"pickle": lambda: pickle.loads(pickled.read_bytes())}),
    )


def _cells(ours, peer):
    return f"{ours:.3g} | " + (f"**{peer[0] / ours:.1f}x** {peer[1]}" if peer else "")


def _one_row(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    row, libraries = X[70:71] + 0.01, peers.estimators()

    def job(library):
        return partial(library.KNeighborsClassifier(K).fit(X, y).predict, row)

    ours, (theirs, peer) = (
        best(job(nearkin)),
        _fastest({n: job(one) for n, one in libraries.items()}),
    )
    return f"| {name} | {ours * 1e6:.0f} | {theirs * 1e6:.0f} {peer} | **{theirs / ours:.1f}x** |"


def lines(folder):
    yield "| job | 1,797 x 64 | ratio | 40,000 x 48 | ratio |\n|---|---|---|---|---|"
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (list(_timings(X, y, Path(scratch))) for X, y in _tables())
    for (job, *first), (_, *second) in zip(small, large, strict=True):
        yield f"| {job} | {_cells(*first)} | {_cells(*second)} |"
    yield "\n| `predict` of one row | microseconds | fastest peer | ratio |\n|---|---|---|---|"
    yield from map(_one_row, ("iris", "digits"))
