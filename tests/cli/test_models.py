"""Costs, ids and times in the commands, and `score`, `info` and `update`."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import nearkin


@pytest.fixture
def fitted(run, pets):
    """The last 30 rows are in new.csv, with three that were trained on."""
    pets[:90].to_csv("old.csv", index=False)
    pets[87:].to_csv("new.csv", index=False)
    run("fit", "old.csv", "--id", "tag", "-o", "model")
    return pets


def table(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"tag": str})


def test_score_is_that_of_the_predictions(run, fitted):
    rows = table(run("predict", "model", "new.csv"))
    pair = rows["kind"], rows["prediction"]
    found = json.loads(run("score", "model", "new.csv", "--scoring", "f1_macro", "--json").stdout)
    assert (found["rows"], found["repeats"]) == (33, 3)
    assert found["confusion"] == metrics.confusion_matrix(*pair).tolist()
    expected = metrics.precision_recall_fscore_support(*pair)[:3]
    np.testing.assert_allclose([found[name] for name in ("precision", "recall", "f1")], expected)
    assert found["score"] == pytest.approx(metrics.f1_score(*pair, average="macro"))
    printed = run("score", "model", "new.csv").stdout
    assert "repeat a training row: 3 of 33" in printed
    assert run("evaluate", "old.csv", "--id", "tag", "--test", "new.csv").stdout.endswith(printed)


def test_costs_are_the_headline_and_decide(run, fitted):
    options = "old.csv", "--id", "tag", "--cost", "DOG=6,cat:goat=2"
    printed = run("fit", *options, "-o", "costly", "--report", "page.html").stdout
    assert "Baseline cost, always guessing 'dog': 0.6667" in printed
    assert "Expect a new row to cost about" in Path("page.html").read_text(encoding="utf-8")
    rows, cost = (
        table(run("predict", "costly", "new.csv", "--proba")),
        np.array([[0, 1, 2], [6, 0, 6], [1, 1, 0]]),
    )
    shares = rows.filter(like="proba_").to_numpy()
    said, truth = (shares[:, :, None] * cost).sum(axis=1).argmin(axis=1), np.arange(87, 120) % 3
    assert rows["prediction"].tolist() == np.array(["cat", "dog", "goat"])[said].tolist()
    assert rows["vote_share"].tolist() == shares[range(33), said].tolist()
    assert (
        json.loads(run("score", "costly", "new.csv", "--json").stdout)["cost"]
        == cost[truth, said].mean()
    )
    assert json.loads(run("info", "costly", "--json").stdout)["cost"] == cost.tolist()
    assert (
        "--cost names 'dog:cow'"
        in run("evaluate", "old.csv", "--cost", "dog:cow=2", fails=True).stderr
    )


def test_sets_novelty_and_reasons_are_pythons(run, fitted):
    new = fitted[90:].assign(weight=[2500, *fitted["weight"][91:]])
    new.to_csv("new.csv", index=False)
    result = run(
        "predict", "model", "new.csv", "--coverage", 0.9, "--reasons", "why.csv", "--explain"
    )
    rows, model = table(result), nearkin.load("model")
    assert rows["novelty"].tolist() == model.novelty(new).round(4).tolist()
    assert rows["novelty"][0] == 1
    assert f"{(rows['novelty'] >= 0.99).sum()} of 30 rows are strange" in result.stderr
    sets = [" | ".join(model.classes_[members]) for members in model.predict_set(new)]
    assert rows["prediction_set"].fillna("").tolist() == sets
    assert f"{(rows['set_size'] > 1).sum()} of 30 rows are unsure" in result.stderr
    reasons, expected = (
        pd.read_csv("why.csv", dtype=str),
        model.explain(new.set_index("tag")).to_frame(10),
    )
    for name in ("query", "id", "label", "coat", "born"):
        assert reasons[name].tolist() == expected[name].tolist()
    assert reasons["prediction"][0] == rows["prediction"][0]
    assert rows["neighbors"][0].startswith(f"tag {reasons['id'][0]}: ")
    assert "(not 2500)" in reasons["differs_most"][0] or "weight" not in reasons["differs_most"][0]


def test_update_in_place(run, fitted):
    fitted[90:].assign(kind=["CAT", "hen", None] * 10).to_csv("more.csv", index=False)
    expected = nearkin.load("model").remove(ids=["007", "012"])
    added = fitted[90:].set_index("tag")[np.arange(30) % 3 < 2]
    expected.partial_fit(added, ["cat", "hen"] * 10)
    printed = run(
        "update", "model", "--remove", "007", "--remove", "012", "--add", "more.csv", "-o", "model"
    )
    assert "Removed 2 rows and added 20. The model has 108." in printed.stdout
    assert "1 new label: 'hen'" in printed.stdout
    pd.testing.assert_frame_equal(
        *(one.explain(fitted).to_frame() for one in (nearkin.load("model"), expected))
    )
    assert "older than the rows" in run("info", "model").stdout
    assert json.loads(run("info", "model", "--json").stdout)["changed_rows"] == 22
    before = Path("model").read_bytes()
    assert (
        "has the tag '007'"
        in run("update", "model", "--remove", "007", "-o", "model", fails=True).stderr
    )
    assert Path("model").read_bytes() == before


def test_without_ids_rows_go_by_their_lines(run, fitted):
    run("fit", "old.csv", "-k", 1, "-o", "model")
    run("update", "model", "--remove", 2, "--add", "new.csv", "-o", "other")
    voters = table(run("predict", "other", "pets.csv", "--explain"))["neighbors"]
    assert [one.split(":")[0] for one in voters[[1, 119]]] == ["line 3", "line 124"]
    assert not voters[0].startswith("line 2:")


def test_a_model_from_python(run):
    frame = pd.DataFrame({"x": [0, 1, 5, 6], "y": [7, 7, 9, 9]})
    frame.to_csv("rows.csv", index=False)
    nearkin.save(nearkin.KNeighborsClassifier(1).fit(frame[["x"]], frame["y"]), "model")
    assert "Give --label" in run("score", "model", "rows.csv", fails=True).stderr
    assert "accuracy: 1.0000" in run("score", "model", "rows.csv", "--label", "y").stdout
    assert (
        "no record of held-out"
        in run("predict", "model", "rows.csv", "--coverage", 0.9, fails=True).stderr
    )
    run("update", "model", "--add", "rows.csv", "--label", "y", "-o", "model")
    assert "2 classes: 7 (4), 9 (4)" in run("info", "model").stdout


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d %b %Y", "%d.%m.%Y", "%Y%m%d"])
def test_time_order_in_any_spelling(run, pets, form):
    pets.assign(born=pets["born"].dt.strftime(form)).to_csv("pets.csv", index=False)
    found = json.loads(run("evaluate", "pets.csv", "--time", "born", "--json").stdout)
    X = nearkin.TableEncoder(scale=False).fit_transform(pets[["weight", "coat"]])
    model = nearkin.KNeighborsClassifierCV().fit(X, pets["kind"], times=pets["born"])
    assert (found["features"], found["expected_accuracy"]) == (
        ["weight", "coat"],
        model.expected_score_,
    )
    assert (
        "needs dates or numbers" in run("evaluate", "pets.csv", "--time", "coat", fails=True).stderr
    )
    assert (
        "Line 2 has no time" in run("evaluate", "pets.csv", "--time", "weight", fails=True).stderr
    )


def test_the_audit_shows_ids_and_cells(run, pets):
    (first, *_) = json.loads(run("audit", "pets.csv", "--id", "tag", "--json").stdout)["suspects"]
    row = pets.iloc[int(first["id"])]
    assert (first["label"], first["cells"]["coat"]) == (row["kind"], row["coat"])
    assert run("audit", "pets.csv", "--id", "tag").stdout.split("suspicion")[1].split()[:4] == [
        "weight",
        "coat",
        "born",
        first["id"],
    ]


@pytest.mark.parametrize(("options", "name"), [(["--id", "tag"], "095"), ([], 92)])
def test_python_adds_rows_under_the_commands_ids(run, fitted, options, name):
    run("fit", "old.csv", "-k", 1, *options, "-o", "model")
    model = nearkin.load("model").partial_fit(fitted[95:96], ["goat"])
    assert model.explain(fitted[95:96])[0].ids.tolist() == [name]


def test_whole_ids_that_are_stored_as_floats(run, pets):
    pl.DataFrame(
        {"tag": np.r_[np.nan, 100:219], "x": np.arange(120) % 7, "kind": [*pets["kind"]]}
    ).write_parquet("pets.parquet")
    run("fit", "pets.parquet", "--id", "tag", "-k", 1, "-o", "model")
    assert "Removed 1 row" in run("update", "model", "--remove", 100, "-o", "model").stdout


def test_in_time_order_the_baseline_is_of_the_later_rows(run, pets):
    pets.assign(born=range(120), kind=["a"] * 66 + ["b"] * 54).to_csv("pets.csv", index=False)
    found = json.loads(
        run("evaluate", "pets.csv", "--time", "born", "--cost", "a=3", "--json").stdout
    )
    assert (found["baseline"], found["baseline_cost"]) == pytest.approx((0.9, 0.3))
