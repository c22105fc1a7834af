"""A single row takes a shorter way, to the same answer."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin import KNeighborsClassifier
from tests import awkward

SETTINGS = [
    {},
    {"weights": "distance", "class_weight": "balanced"},
    {"ties": "first", "tie_break": "nearest", "p": 1},
    {"ties": "all", "weights": "gaussian", "metric": "cosine"},
]


def one_by_one(method, queries):
    return np.concatenate([method(query[None]) for query in queries])


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("kind", [awkward.gaussian, awkward.ties, awkward.identical])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_rows_one_by_one_are_classified_as_in_a_batch(kind, settings, is_weighted):
    random = np.random.default_rng(0)
    X, queries = np.split(kind(random, (330, 3)), [300])
    weights = random.integers(3, size=300) / 2 if is_weighted else None
    model = KNeighborsClassifier(4, **settings).fit(X, random.integers(4, size=300), weights)
    for method in (model.predict, model.predict_proba):
        assert_array_equal(one_by_one(method, queries), method(queries))


def test_later_changes_to_the_model_are_heeded():
    model, query = KNeighborsClassifier(1).fit([[0], [2], [3]], list("abb")), np.array([[0.9]])
    assert model.predict(query) == "a"
    assert model.set_params(n_neighbors=3).predict(query) == "b"
    assert model.partial_fit([[1], [1]], ["c", "c"]).predict(query) == "c"
    assert pickle.loads(pickle.dumps(model)).predict(query) == "c"
    with pytest.raises(ValueError, match="n_neighbors = 6, n_samples_fit = 5"):
        model.set_params(n_neighbors=6).predict(query)


def test_threads_do_not_share_buffers(iris):
    model = KNeighborsClassifier().fit(*iris)
    with ThreadPoolExecutor(8) as pool:
        for answers in pool.map(lambda _: one_by_one(model.predict_proba, iris[0]), range(32)):
            assert_array_equal(answers, model.predict_proba(iris[0]))
