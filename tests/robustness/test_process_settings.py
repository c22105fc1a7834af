"""The library changes no setting of the process, and depends on none."""

import ast
import gc
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import nearkin
from nearkin.kernels import compiling
from tests.processes import output_of

JOB = """
    import threading
    import numpy as np
    from threadpoolctl import threadpool_info, threadpool_limits
    import nearkin

    random = np.random.default_rng(0)
    X = random.standard_normal((6000, 8)) @ random.random((8, 200))
    job = lambda: nearkin.KNeighborsClassifier().fit(X, X[:, 0] > 0).predict(X[:2000])

    def blas_threads():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    def on_threads(count, work):
        threads = [threading.Thread(target=work) for _ in range(count)]
        [one.start() for one in threads], [one.join() for one in threads]
"""


def test_blas_keeps_its_threads_and_obeys_the_user():
    code = """
    job()
    before, seen = blas_threads(), set()

    def limited():
        with threadpool_limits(1):
            print(blas_threads() <= {1})

    on_threads(1, limited)
    on_threads(4, lambda: [(job(), seen.update(blas_threads())) for _ in range(5)])
    print(seen == blas_threads() == before)
    """
    assert output_of(JOB + code, OPENBLAS_NUM_THREADS=2).split() == ["True", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_forks_while_another_thread_fits_and_predicts():
    code = """
    import faulthandler, os, warnings

    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forks and threads.
    jobs = [job, lambda: nearkin.NearestNeighbors(p=np.eye(200) + 1).fit(X).kneighbors(X[:9])]
    [one() for one in jobs]
    faulthandler.dump_traceback_later(100, exit=True)
    worker = threading.Thread(target=lambda: [one() for one in jobs * 15])
    worker.start()
    statuses = set()
    while worker.is_alive():
        if not (child := os.fork()):
            os._exit(0)
        statuses.add(os.waitpid(child, 0)[1])
    print(statuses)
    """
    assert output_of(JOB + code, OPENBLAS_NUM_THREADS=4) == "{0}\n"


def calls_of_blas(tree):
    """The lines that reach BLAS or LAPACK without holding off forks."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.With) and "fork_lock" in ast.unparse(node.items[0]):
            continue
        is_call = isinstance(node, ast.Attribute) and ast.unparse(node) in ("np.linalg", "np.dot")
        if is_call or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult)):
            yield ast.unparse(node)
        yield from calls_of_blas(node)


def test_nothing_else_calls_blas():
    found = {
        path.name: calls
        for path in Path(nearkin.__file__).parent.rglob("*.py")
        if (calls := list(calls_of_blas(ast.parse(path.read_bytes()))))
    }
    assert list(found.values()) == [["np.linalg"]]  # The 2 x 2 form of a contour.


def test_results_do_not_depend_on_the_threads_of_blas():
    X = np.random.default_rng(0).standard_normal((400, 260))

    def results(limit):
        with threadpool_limits(limit):
            distances, _ = nearkin.NearestNeighbors(metric="mahalanobis").fit(X).kneighbors(X[:2])
            return np.append(distances, nearkin.MetricLearner().fit(X[:60], X[:60, 0] > 0).matrix_)

    assert_array_equal(results(1), results(3))


def test_the_garbage_collector_stays_on_while_a_kernel_compiles(monkeypatch):
    switches = []
    monkeypatch.setattr(gc, "disable", lambda: switches.append("off"))
    assert compiling._compile(lambda x: x + 1)(1) == 2
    assert not switches
