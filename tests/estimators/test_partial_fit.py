import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from nearkin import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.search.index import LocalIndex
from nearkin.support.appending import AppendBuffer
from tests import awkward

STOPS = [40, 41, 1500, 1503, 1600, 4000, 4007]


def answers(model, queries):
    method = getattr(model, "predict_proba", None) or getattr(model, "predict", model.kneighbors)
    return [method(queries), method(None), *model.kneighbors(queries)]


@pytest.mark.parametrize(
    ("model", "convert"),
    [
        (KNeighborsClassifier(class_weight="balanced"), np.array),
        (KNeighborsClassifier(metric="mahalanobis", weights="distance"), np.array),
        (KNeighborsClassifier(metric="cosine", ties="first"), sparse.csr_array),
        (KNeighborsRegressor(p=1, algorithm="brute"), np.array),
        (NearestNeighbors(), np.array),
    ],
)
@pytest.mark.parametrize("kind", [awkward.gaussian, awkward.duplicates])
def test_parts_equal_one_fit(model, convert, kind):
    random = np.random.default_rng(0)
    X, queries = kind(random, (STOPS[-1], 4)), kind(random, (50, 4))
    X[:1500] = X[:1500].astype(np.float32)
    y = random.integers(3, size=len(X)) - np.arange(len(X)) // 1501 * np.array([9, -9] * 2004)[1:]
    weights = np.where(np.arange(len(X)) < 1503, 1, random.choice([0, 0.3, 2], len(X)))
    grown = clone(model)
    for start, stop in zip([0, *STOPS], STOPS, strict=False):
        is_weighted = stop > 1503 and not isinstance(model, NearestNeighbors)
        part, whole = (
            {"sample_weight": weights[a:stop]} if is_weighted else {} for a in (start, 0)
        )
        rows = X[start:stop].astype("f4" if stop <= 1500 else "f8")
        grown.partial_fit(convert(rows), y[start:stop], **part)
        if stop == 41:
            grown = pickle.loads(pickle.dumps(grown))
        fitted = clone(model).fit(convert(X[:stop]), y[:stop], **whole)
        for found, expected in zip(answers(grown, queries), answers(fitted, queries), strict=True):
            assert_array_equal(found, expected)


def test_a_new_class():
    model = KNeighborsClassifier(1).fit([[0]], ["b"]).partial_fit([[1]], ["apple"])
    assert model.predict([[0.1], [0.9]]).tolist() == ["b", "apple"]
    assert model.partial_fit([[2]], ["b"], classes=["z"]).classes_.tolist() == ["apple", "b", "z"]


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1, 2]], ["a"], "2 features"),
        ([[np.nan]], ["a"], "NaN"),
        ([[1]], [7], "one kind of label"),
        ([[1]], [["a", "b"]], "for 1 outputs"),
    ],
)
def test_a_refused_part_changes_nothing(X, y, message):
    model = KNeighborsClassifier(1).fit([[0]], ["b"])
    with pytest.raises(ValueError, match=message):
        model.partial_fit(X, y)
    assert model.n_samples_fit_ == 1
    assert model.partial_fit([[5]], ["c"]).predict([[1], [4]]).tolist() == ["b", "c"]


def test_adding_and_asking_in_turn_seldom_builds(monkeypatch):
    builds, build = [], LocalIndex.build
    monkeypatch.setattr(LocalIndex, "build", lambda *args: builds.append(1) or build(*args))
    X = np.random.default_rng(0).random((21_000, 3))
    model = NearestNeighbors().fit(X[:20_000])
    for row in range(20_000, 21_000):
        model.partial_fit(X[[row]]).kneighbors(X[[row]])
    assert 1 <= len(builds) <= 3


def test_appending_seldom_copies():
    spare, array, copied = AppendBuffer(), np.empty(0), 0
    for number in range(5000):
        longer = spare.append(array, np.array([number]))
        copied += 0 if np.shares_memory(longer, array) else len(array)
        array = longer
    assert array.tolist() == list(range(5000))
    assert copied < 3 * 5000
