"""After a warming, ordinary work needs no further kernel."""

import numpy as np
import pytest

import nearkin
from tests.processes import output_of

# Kernels have a signature for each variant that the process has compiled or read from the cache.
KERNELS = """
import gc, sys, numba, numpy as np, nearkin
DISPATCHER = type(numba.njit(lambda: 0))
def kernels():
    found = (one for one in gc.get_objects() if type(one) is DISPATCHER)
    called = (one for one in found if not one.targetoptions.get("no_cpython_wrapper"))
    return {(one.__name__, str(types)) for one in called for types in one.signatures}
"""


def test_the_first_commands_jobs_cover_larger_tables():
    code = """
from nearkin.cli import precompile
random = np.random.default_rng(0)
def tune(X):
    nearkin.KNeighborsClassifierCV().fit(X, X[:, 0] + random.random(len(X)) > 1).predict(X)
tune(random.random((150, 4)))
for job in precompile.JOBS:
    precompile.run(*job, votes=True)
before = kernels()
tune(random.integers(3, size=(900, 7)) / 2)
tune(random.random((5000, 40)))
print(len(before) > 20, kernels() - before)
"""
    assert output_of(KERNELS + code) == "True set()\n"


@pytest.mark.parametrize("columns", [3, 40])
def test_a_warm_model_neither_builds_nor_compiles(tmp_path, columns):
    X = np.random.default_rng(0).random((9000, columns))
    nearkin.save(nearkin.KNeighborsClassifier().fit(X, X[:, 0] > 0.5), tmp_path / "model")
    code = """
model = nearkin.load(sys.argv[1], warm=True)
before, plans = kernels(), model._model.index._planner.plans
searchers = [plan.searcher for plan in plans if plan]
for count in (3000, 1, 20):
    model.predict_proba(np.random.default_rng(1).random((count, model.n_features_in_)))
print(kernels() - before, searchers[0] is next(filter(None, plans)).searcher, any(searchers[:-1]))
"""
    assert output_of(KERNELS + code, tmp_path / "model") == "set() True True\n"
