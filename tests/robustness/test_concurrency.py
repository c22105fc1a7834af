"""One model under many threads, and after a fork."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone

from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsRegressor
from nearkin.search.index import LocalIndex
from tests import awkward
from tests.processes import output_of

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.parametrize(
    ("model", "kind", "shape"),
    [
        (KNeighborsClassifier(), awkward.gaussian, (300, 4)),
        (KNeighborsClassifier(), awkward.duplicates, (20_000, 3)),
        (KNeighborsClassifier(weights="distance"), awkward.heavy_tails, (9000, 40)),
        (KNeighborsRegressor(metric="mahalanobis"), awkward.ties, (5000, 6)),
        (KNeighborsClassifierCV(3, scale="standard", p=2), awkward.gaussian, (3000, 10)),
    ],
)
def test_many_threads_on_a_model_that_has_yet_to_build_its_index(model, kind, shape):
    random = np.random.default_rng(0)
    X, y = kind(random, shape), random.integers(4, size=shape[0])
    jobs = [
        (method, X[random.integers(len(X), size=size)] + 0.1)
        for size in [1, 1, 3, 40, 600] * 4
        for method in ("predict", "kneighbors")
    ]
    shared, alone = (clone(model).fit(X, y) for _ in range(2))
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda job: getattr(shared, job[0])(job[1]), jobs))
    assert_equal(answers, [getattr(alone, method)(queries) for method, queries in jobs])


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_predictions_while_rows_are_added(kind):
    """Each new row is the nearest yet, with a label that sorts before all the others."""
    model = kind(1).fit([[1000.0]], [1000])

    def watch(count):
        seen = [1000]
        while seen[-1] > 700 and not adding.done():
            seen.append(model.predict(np.zeros((count, 1)))[0])
        return seen

    with ThreadPoolExecutor(4) as pool:
        adding = pool.submit(lambda: [model.partial_fit([[n]], [n]) for n in range(999, 699, -1)])
        for seen in pool.map(watch, [1, 2, 2]):
            assert set(seen) <= set(range(700, 1001))
            assert_array_equal(seen, np.sort(seen)[::-1])
    assert model.predict([[0]]) == 700


def test_rows_that_arrive_in_the_middle_of_a_vote(monkeypatch):
    model = KNeighborsClassifier(1).fit([[5], [9]], [5, 9])
    search = LocalIndex.prepare_search

    def add_and_search(*given):
        model.partial_fit([[0]], [1])
        return search(*given)

    monkeypatch.setattr(LocalIndex, "prepare_search", add_and_search)
    assert model.predict([[0], [1]]).tolist() == [5, 5]
    assert model.predict([[0], [1]]).tolist() == [1, 1]


def test_a_thread_that_outlives_the_main_one():
    code = """
    import threading, numpy as np, nearkin

    X = np.random.default_rng(0).random((40_000, 3))
    model = nearkin.KNeighborsClassifier(1, n_jobs=2).fit(X, X[:, 0] > 0.5)
    job = lambda: (threading.main_thread().join(), print(model.score(X, X[:, 0] > 0.5)))
    threading.Thread(target=job).start()
    """
    assert output_of(code) == "1.0\n"


FORKING = """
    import os, signal, threading, warnings
    import numpy as np
    import nearkin

    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forks and threads.

    def in_fork(job):
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        signal.alarm(120)
        print(job(), flush=True)
        os._exit(0)
"""


@needs_fork
def test_a_fork_after_a_search_and_in_the_middle_of_a_build():
    code = """
    from nearkin.search import kdtree

    X = np.random.default_rng(0).random((40_000, 3))
    used, fresh = (nearkin.KNeighborsClassifier(n_jobs=3).fit(X, X[:, 0] > 0.5) for _ in "ab")
    expected = used.predict(X)
    assert in_fork(lambda: (used.predict(X) == expected).all()) == 0

    building, forked, build = threading.Event(), threading.Event(), kdtree.build_nodes

    def held_up(*given):
        kdtree.build_nodes = build
        building.set()
        forked.wait()
        return build(*given)

    kdtree.build_nodes = held_up
    threading.Thread(target=fresh.predict, args=[X]).start()
    building.wait()
    status = in_fork(lambda: (fresh.predict(X) == expected).all())
    forked.set()
    assert status == 0
    """
    assert output_of(FORKING + code).split() == ["True", "True"]


@needs_fork
def test_a_fork_while_another_thread_compiles(tmp_path):
    code = """
    from nearkin.metrics.moments import moments
    from nearkin.kernels.numba_internals import announcing_compilation

    compiling, given = threading.Event(), (np.arange(3.0)[:, None], np.empty(0))
    with announcing_compilation(compiling.set):
        threading.Thread(target=moments, args=given).start()
        compiling.wait()
        assert in_fork(lambda: moments(*given).means[0]) == 0
    """
    assert output_of(FORKING + code, NUMBA_CACHE_DIR=tmp_path).split() == ["1.0"]


@needs_fork
def test_tables_in_a_fork(tmp_path):
    from nearkin import TableEncoder, save

    save(TableEncoder(scale=False).fit([[1, "a"], [2, "b"]] * 2), tmp_path / "model")
    code = """
    import sys

    def encoded():
        try:
            return encoder.transform([[7, "b"]] * 3000)[0].tolist()
        except RuntimeError as error:
            return error

    encoder = nearkin.load(sys.argv[1])
    assert in_fork(encoded) == 0
    encoded()
    assert in_fork(encoded) == 0
    """
    only_loaded, used = output_of(FORKING + code, tmp_path / "model").splitlines()
    assert only_loaded == "[7.0, 0.0, 1.0]"
    assert "cannot run in a fork of a process that has used them" in used
