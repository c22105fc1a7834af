import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, TableEncoder, TablePipeline

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": np.where(np.arange(200) % 9, RANDOM.integers(90, size=200), np.nan),
        "share": RANDOM.lognormal(0, 4, 200).round(3),
        "job": RANDOM.choice(["cook", "smith"], 200),
        "since": np.datetime64("2020-01-01") + RANDOM.integers(900, size=200),
    },
    pd.Index([f"P{j}" for j in range(200)], name="person"),
)
Y = np.where(FRAME["age"] > 40, "old", "young")


@pytest.mark.parametrize(
    "last",
    [
        KNeighborsClassifier(),
        *(KNeighborsClassifierCV(scale=one) for one in ("auto", "standard", "rank")),
    ],
)
def test_the_cells_are_the_tables_own(last, tmp_path):
    model = TablePipeline([("encode", TableEncoder()), ("vote", last)]).fit(FRAME[20:], Y[20:])
    nearkin.save(model, tmp_path / "model")
    reasons = nearkin.load(tmp_path / "model").explain(FRAME[:20]).to_frame()
    pd.testing.assert_frame_equal(reasons, model.explain(FRAME[:20]).to_frame())
    voters = FRAME.loc[reasons["id"]]
    assert_array_equal(reasons[["age", "share (cell)"]], voters[["age", "share"]])
    assert_array_equal(reasons["job"], voters["job"])
    assert_array_equal(reasons["since"], voters["since"].astype(str))
    assert_array_equal(reasons["label"], np.where(voters["age"] > 40, "old", "young"))
    totals = reasons.groupby("query", sort=False)["share"].sum()
    assert totals.index.tolist() == FRAME.index[:20].tolist()
    assert_allclose(totals, 1 - getattr(last, "prior_share_", 0))


@pytest.mark.parametrize(
    ("model", "first"),
    [
        (KNeighborsClassifier(1), "x1: 0 (not 30)"),
        (KNeighborsClassifier(1, metric_params={"w": [1e4, 1, 1]}), "x0: 0 (not 1)"),
        (KNeighborsClassifierCV(1, p=2, scale="standard"), "x0: 0 (not 1)"),
    ],
)
def test_columns_differ_by_the_models_own_distance(model, first):
    X = np.array([[0, 0, 7], [-4, -9000, 7], [-5, 9000, 7]])
    reasons = model.fit(X, list("abb")).explain([[1, 30, 7]]).to_frame()
    assert isinstance(reasons, pl.DataFrame)
    assert reasons["differs_most"][0].split("; ")[0] == first
    assert "x2" not in reasons["differs_most"][0]


def test_the_training_rows_as_queries():
    frame = pd.DataFrame({"x": [0, 1, 5]}, list("pqr"))
    reasons = KNeighborsClassifier(2).fit(frame, list("aab")).explain(None).to_frame(1, "pandas")
    assert reasons[["query", "id"]].to_numpy().tolist() == [["p", "q"], ["q", "p"], ["r", "q"]]
    assert reasons["differs_most"][2] == "x: 1 (not 5)"


def test_sparse_rows_have_no_cells():
    X = sparse.csr_array(np.eye(4))
    reasons = KNeighborsClassifier(1).fit(X, list("abab")).explain(X).to_frame()
    assert reasons.columns == ["query", "rank", "id", "label", "share", "distance"]
