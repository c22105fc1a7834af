"""Scores on a validation set for several k, from one search."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nearkin import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    Softmax,
    TableEncoder,
    TablePipeline,
)
from tests.oracle import dino_hits

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(0, 20, 1300)
X = RANDOM.normal(size=(20, 12))[Y] + 1.5 * RANDOM.normal(size=(1300, 12))


def check_against_dino(X, y, queries, truth, ks, temperature, **params):
    model = KNeighborsClassifier(metric="cosine", weights=Softmax(temperature), **params)
    found = model.fit(X, y).score_each_k(queries, truth, ks).scores
    hits = np.rint(len(truth) * np.column_stack([found["accuracy"], found["top_5_accuracy"]]))
    X, queries = X.astype(np.float64), queries.astype(np.float64)
    assert hits.tolist() == [[*dino_hits(X, y, queries, truth, k, temperature)] for k in ks]


def test_top_1_and_top_5_are_those_of_dinos_vote():
    truth = np.where(np.arange(300) < 9, 99, Y[1000:])  # Some have a class that training lacks.
    check_against_dino(X[:1000], Y[:1000], X[1000:], truth, [1, 3, 20, 200], 0.1)


@pytest.mark.skipif("NEARKIN_DATA" not in os.environ, reason="needs the public data sets")
def test_the_same_on_sentence_embeddings():
    with np.load(Path(os.environ["NEARKIN_DATA"]) / "debian_minilm.npz") as data:
        arrays = data["X"], data["y"], data["X_test"][:500], data["y_test"][:500]
    check_against_dino(*arrays, [10, 200], 0.07, ties="first")


@pytest.mark.parametrize(
    "make",
    [
        lambda k: KNeighborsClassifier(k, tie_break="nearest"),
        lambda k: KNeighborsRegressor(k, weights="cubic"),
        lambda k: KNeighborsClassifierCV(k, p=2, scale="rank", cost={3: 9}, calibrate=False),
    ],
)
@pytest.mark.parametrize("is_own", [False, True])
def test_each_score_is_that_of_a_model_with_that_k(make, is_own):
    queries, truth = (None, Y[:1000]) if is_own else (X[1000:], Y[1000:])
    found = make(5).fit(X[:1000], Y[:1000]).score_each_k(queries, truth, [9, 2])
    assert found.n_neighbors.tolist() == [2, 9]
    expected = [make(k).fit(X[:1000], Y[:1000]).score(queries, truth) for k in (2, 9)]
    assert_allclose(next(iter(found.scores.values())), expected)


def test_refusals():
    model = KNeighborsClassifier().fit(X, Y)
    with pytest.raises(ValueError, match="No label of y"):
        model.score_each_k(X, Y.astype(str))
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.score_each_k(X, Y[1:])
    with pytest.raises(ValueError, match="named weighting"):
        model.set_params(weights=np.exp).score_each_k(X, Y)
    with pytest.raises(ValueError, match="2 outputs"):
        KNeighborsClassifier().fit(X, np.c_[Y, Y]).score_each_k(X, Y)


def test_a_table_pipeline_encodes_the_validation_set():
    frame = pd.DataFrame({"size": 100 * X[:, 0], "kind": np.where(Y % 2, "odd", "even")})
    model = TablePipeline([("encode", TableEncoder()), ("vote", KNeighborsClassifier(7))])
    found = model.fit(frame[:1000], Y[:1000]).score_each_k(frame[1000:], Y[1000:], [1, 7])
    assert found.scores["accuracy"][1] == model.score(frame[1000:], Y[1000:])
