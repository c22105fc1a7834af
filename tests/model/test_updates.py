"""Any run of adds and removes equals one fit, and leaves nothing of the removed rows."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

import nearkin
from nearkin import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    NearestNeighbors,
)
from nearkin.search.index import LocalIndex
from tests import awkward
from tests.seeds import batches, check_each, pick

MODELS = [
    KNeighborsClassifier(),
    KNeighborsClassifier(3, weights="distance", algorithm="kd_tree"),
    KNeighborsClassifier(metric="cosine", ties="first", algorithm="brute"),
    KNeighborsClassifier(class_weight="balanced"),
    KNeighborsClassifier(metric="mahalanobis"),
    KNeighborsClassifier(metric="jaccard"),
    KNeighborsRegressor(p=1),
    NearestNeighbors(radius=0.5),
]


def answers(model, queries, with_own):
    method = getattr(model, "predict_proba", None) or getattr(model, "predict", model.kneighbors)
    found = [method(queries), method(queries[:1]), *model.kneighbors(queries), model.n_samples_fit_]
    if hasattr(model, "explain"):
        found += [getattr(model, "classes_", 0), *(one.rows for one in model.explain(queries[:3]))]
    if hasattr(model, "radius_neighbors"):
        found += [*model.radius_neighbors(queries[:3], return_distance=False)]
    return found + [method(None)] * with_own if with_own else found


def check_a_run(seed):
    random = np.random.default_rng(seed)
    model, kind = (
        clone(pick(random, MODELS)),
        pick(random, [awkward.gaussian, awkward.ties, awkward.duplicates]),
    )
    X = kind(random, (3000, pick(random, [2, 12])))
    y = np.where(
        random.random(3000) < 0.002, random.integers(-3, 0, 3000), random.integers(3, size=3000)
    )
    is_sparse = model.metric == "cosine" and random.random() < 0.3
    convert = sparse.csr_array if is_sparse else np.asarray
    is_weighted = not isinstance(model, NearestNeighbors) and random.random() < 0.2
    weights = random.choice([0, 0.3, 2], 3000)

    def given(rows):
        return {"X": convert(X[rows]), "y": y[rows]} | (
            {"sample_weight": weights[rows]} if is_weighted else {}
        )

    held = np.arange(pick(random, [60, 2500]))
    model.fit(**given(held)).kneighbors(convert(X))
    for _ in range(6):
        size, action = pick(random, [1, 1, 5, len(held) // 4]), random.integers(4)
        if action == 0:
            added = random.integers(3000, size=size)
            model.partial_fit(**given(added))
            held = np.append(held, added)
        else:
            gone = random.choice(len(held), size) if action > 1 else np.flatnonzero(y[held] == -1)
            model.remove(gone)
            lost, held = held[gone], np.delete(held, gone)
        queries = convert(X[np.r_[lost if action else added, :40][:60]])
        with_own, fitted = random.random() < 0.2, clone(model).fit(**given(held))
        for found, expected in zip(
            *(answers(one, queries, with_own) for one in (model, fitted)), strict=True
        ):
            assert_array_equal(found, expected)


@batches(40, 10)
def test_any_run_equals_one_fit(seeds):
    check_each(seeds, check_a_run)


def test_single_removals_neither_copy_nor_build(monkeypatch):
    X = np.random.default_rng(0).random((20_000, 3))
    model = KNeighborsClassifier(1).fit(X, np.arange(20_000) % 7)
    model.predict(X)
    for name in ("build", "compacted"):
        monkeypatch.setattr(LocalIndex, name, None)
    for row in range(200):
        assert model.remove(0).kneighbors(X[[row, 300]])[1][1, 0] == 299 - row


@pytest.mark.parametrize("model", [KNeighborsClassifier(), KNeighborsClassifierCV()])
def test_nothing_of_a_removed_row_is_saved(model, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((400, 3)), [f"case {j}." for j in range(400)], list("abc"))
    y = np.where(frame["a"] > 0.5, "high", "low")
    model = clone(model).fit(frame, y)
    traces = [frame.iloc[7].to_numpy().tobytes(), model._model.index.rows[7].tobytes(), b"case 7."]
    for is_there in (True, False):
        nearkin.save(model, tmp_path / "model")
        for content in ((tmp_path / "model").read_bytes(), pickle.dumps(model)):
            assert [trace in content for trace in traces] == [is_there] * 3
        if is_there:
            model.remove(ids="case 7.")
    assert nearkin.load(tmp_path / "model").explain(frame[8:9])[0].ids[0] == "case 8."


def test_a_tuned_model_keeps_its_settings_and_says_that_its_estimate_is_old(tmp_path):
    X = np.random.default_rng(0).random((300, 3))
    model = KNeighborsClassifierCV().partial_fit(X[:200], (X[:200, 0] > 0.5) * 1)
    params, before = model.best_params_, model.kneighbors(X[:5], 1)[0]
    assert model.n_changed_rows_ == 0
    model.partial_fit(X[200:] + 9, [2] * 100).remove([-1, 50])
    nearkin.save(model, tmp_path / "model")
    for one in (model, nearkin.load(tmp_path / "model")):
        assert (one.best_params_, one.n_changed_rows_, one.classes_.tolist()) == (
            params,
            102,
            [0, 1, 2],
        )
        assert_array_equal(one.kneighbors(X[:5], 1)[0], before)
        assert one.predict(X[:1] + 9) == 2


def test_ids_follow_their_rows():
    frame = pd.DataFrame({"x": [0.0, 1, 2, 3]}, [10, 20, 20, 30])
    model = KNeighborsClassifier(1).fit(frame, list("abcd")).remove(ids=["20"])
    model.partial_fit(pd.DataFrame({"x": [5.0]}, ["new"]), ["e"])
    assert [one.ids[0] for one in model.explain(frame * 2)] == [10, 30, 30, "new"]
    assert model.remove(ids=[10, "new"]).classes_.tolist() == ["d"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rows": [4]}, "There is no row 4"),
        ({"rows": [0.5]}, "whole numbers"),
        ({"rows": [True]}, "a mask of 4"),
        ({"rows": range(4)}, "would leave 0 rows"),
        ({"ids": ["a", "z"]}, "No row of the model has the id 'z'"),
        ({}, "either"),
    ],
)
def test_a_bad_removal_changes_nothing(given, message):
    model = NearestNeighbors().fit(pd.DataFrame({"x": range(4)}, list("abcd")))
    with pytest.raises(ValueError, match=message):
        model.remove(**given)
    assert model.n_samples_fit_ == 4


def test_changes_from_several_threads_all_count():
    model = KNeighborsClassifier(1).fit(pd.DataFrame({"x": range(400)}), [0, 1] * 200)

    def change(number):
        model.remove(ids=number).partial_fit(pd.DataFrame({"x": [number]}, [1000 + number]), [2])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(change, range(200)))
    found = model.explain(pd.DataFrame({"x": range(400)}))
    assert [one.ids[0] for one in found] == [*range(1000, 1200), *range(200, 400)]


def test_a_mask_in_another_order_is_refused():
    frame = pd.DataFrame({"x": range(4)})
    model, mask = NearestNeighbors().fit(frame), frame["x"] == 0
    with pytest.raises(ValueError, match="mask's index"):
        model.remove(mask[::-1])
    assert model.remove(mask).kneighbors(frame[:1], 1)[0] == 1


def test_rows_without_ids_get_numbers_that_were_never_used(tmp_path):
    frame = pd.DataFrame({"x": range(4)})
    nearkin.save(
        KNeighborsClassifier(1).fit(frame, list("abcd")).remove(ids={3}), tmp_path / "model"
    )
    model = nearkin.load(tmp_path / "model").partial_fit(frame[:2] + 9, list("ef"))
    assert [one.ids[0] for one in model.explain(frame[:2] + 9)] == [4, 5]


def test_a_tuple_is_one_id():
    frame = pd.DataFrame({"x": range(4)}, pd.MultiIndex.from_product([["a", "b"], [0, 1]]))
    assert (
        NearestNeighbors().fit(frame).remove(ids=("a", 1)).remove(ids=[("b", 0)]).n_samples_fit_
        == 2
    )


def test_weighted_rows_may_be_added_after_a_removal():
    X, weights = np.random.default_rng(0).random((202, 2)), np.r_[np.ones(200), 2, 0]
    model = KNeighborsRegressor(3).fit(X[:200], X[:200, 0]).remove([0])
    model.partial_fit(X[200:], X[200:, 0], weights[200:])
    fresh = KNeighborsRegressor(3).fit(X[1:], X[1:, 0], weights[1:])
    for queries in (X, X.repeat(20, axis=0), None):
        assert_array_equal(model.predict(queries), fresh.predict(queries))


@pytest.mark.parametrize(
    ("index", "expected"), [(np.uint8([5, 6]), [6, 7, 8]), ([1.5, 2.5], [2.5, None, None])]
)
def test_ids_of_any_type_survive_rows_that_have_none(index, expected):
    model = KNeighborsClassifier(3).fit(pd.DataFrame([[0], [1]], index), [0, 1])
    model.partial_fit([[2]], [1]).partial_fit([[3]], [1]).remove(ids=index[0])
    assert model.explain([[0]])[0].ids.tolist() == expected
