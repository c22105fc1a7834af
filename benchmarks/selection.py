"""Times choosing settings and learning a distance, against the usual ways of doing that."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from sklearn import datasets, model_selection, neighbors

from benchmarks import peers, report
from benchmarks.cases import stored
from benchmarks.timing import best, seconds
from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, MetricLearner

NCA_ROWS = 4000
ONE_SPACE = {"p": 2, "scale": None, "scoring": "accuracy", "calibrate": False}


def _line(job, ours, peer, theirs):
    return f"| {job} | {ours:.3g} | {theirs:.3g} {peer} | **{theirs / ours:,.1f}x** |"


def iris_sweep():
    X, y = datasets.load_iris(return_X_y=True)
    ours = KNeighborsClassifierCV(range(1, 31), weights="uniform", **ONE_SPACE)
    grid, cv = {"n_neighbors": range(1, 31)}, model_selection.LeaveOneOut()
    theirs = model_selection.GridSearchCV(neighbors.KNeighborsClassifier(), grid, cv=cv, n_jobs=-1)
    ours.fit(X, y)
    times = [best(partial(model.fit, X, y)) for model in (ours, theirs)]
    return _line("iris: k = 1..30", times[0], "GridSearchCV", times[1])


def whole_sweep(name, folder):
    with np.load(folder / f"{name}.npz") as arrays:
        X, y = arrays["X"].astype(np.float32), arrays["y"]
    ours = partial(
        KNeighborsClassifierCV(range(1, 51), weights=["uniform", "distance"], **ONE_SPACE).fit, X, y
    )
    ours()
    times = {peer: best(search) for peer, search in peers.self_searches(X, 51).items()}
    fastest = min(times, key=times.get)
    return _line(f"{name}: k = 1..50, two weightings", best(ours), fastest, times[fastest])


def _learn(learner, folder, rows):
    """Seconds, the process's peak megabytes, and the error of 1-NN on the test rows."""
    X, y, queries = stored("letter", folder)
    learner.fit(X[:300], y[:300])
    time = seconds(partial(learner.fit, X[:rows], y[:rows]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )
    with np.load(folder / "letter.npz") as arrays:
        model = KNeighborsClassifier(1).fit(learner.transform(X), y)
        return time, peak, 1 - model.score(learner.transform(queries), arrays["y_test"])


def learning(folder):
    _learn(MetricLearner(), folder, None)  # Compiles.
    nca = neighbors.NeighborhoodComponentsAnalysis(random_state=0)
    for name, learner, rows in [
        ("nearkin", MetricLearner(), 16_000),
        ("scikit-learn's NCA", nca, NCA_ROWS),
    ]:
        # A process of its own, which does not inherit this one's peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            time, peak, error = pool.submit(_learn, learner, folder, rows).result()
        yield f"| {name} | {rows:,} | {time:.3g} | {peak:,.0f} | {error:.2%} |"


def lines(folder):
    yield "| job | nearkin | peer | ratio |\n|---|---|---|---|"
    yield iris_sweep()
    yield from (whole_sweep(name, folder) for name in ("letter", "debian_minilm"))
    yield "\n| learner, on letter | rows | seconds | peak MB of the process | 1-NN test error |"
    yield "|---|---|---|---|---|"
    yield from learning(folder)
    yield f"\n{report.setting()}"
