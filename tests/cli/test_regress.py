"""The commands on a table whose label is a number."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

import nearkin
from nearkin import KNeighborsRegressor, KNeighborsRegressorCV, TableEncoder, TablePipeline


@pytest.fixture
def flats(run):
    random = np.random.default_rng(0)
    size, heating = random.uniform(20, 120, 200).round(1), random.choice(["gas", "oil"], 200)
    rent = (12 * size + 150 * (heating == "gas") + random.normal(0, 40, 200)).round(2)
    frame = pd.DataFrame({"size": size, "heating": heating, "rent": rent})
    frame[:150].to_csv("train.csv", index=False)
    frame[150:].to_csv("test.csv", index=False)
    return frame


def test_the_command_and_python_give_one_model(run, flats):
    options = ["--regress", "--test", "test.csv", "--json"]
    report = json.loads(run("fit", "train.csv", *options, "-o", "model").stdout)
    X, y = flats.drop(columns="rent"), flats["rent"]
    model = TablePipeline([("a", TableEncoder(scale=False)), ("b", KNeighborsRegressorCV())])
    tuned = model.fit(X[:150], y[:150])[-1]
    assert (report["params"], report["expected_r2"]) == (tuned.best_params_, tuned.expected_score_)
    assert report["expected_error"] == tuned.expected_error_ < report["baseline_error"] / 5
    assert report["test_r2"] == pytest.approx(r2_score(y[150:], model.predict(X[150:])))

    run("predict", "model", "test.csv", "--coverage", 0.8, "--explain", "-o", "out.csv")
    written = pd.read_csv("out.csv")
    assert [*written][3:] == ["prediction", "low", "high", "neighbors", "novelty"]
    assert_allclose(written["prediction"], model.predict(X[150:]))
    assert_allclose(written[["low", "high"]], nearkin.load("model").predict_interval(X[150:], 0.8))
    assert json.loads(run("score", "model", "test.csv", "--json").stdout)["r2"] == report["test_r2"]


def test_what_it_prints_and_the_report(run, flats):
    options = ["--regress", "--test", "test.csv", "-k", "2,9", "--report", "page.html"]
    printed = run("fit", "train.csv", *options, "-o", "model").stdout
    for line in ("a number in column 'rent'", "Expected R2", "guessing the mean", "for each k"):
        assert line in printed
    assert "Expected mean absolute error" in run("info", "model").stdout
    page = Path("page.html").read_text(encoding="utf-8")
    assert (page.count("<img"), page.count("<details>")) == (3, 20)


def test_the_labels_notation_is_kept(run, flats):
    typed = flats.assign(
        rent=[f"{rent:,.2f} €".translate({44: 46, 46: 44}) for rent in flats["rent"]]
    )
    typed.loc[3, "rent"] = ""
    typed.to_csv("typed.csv", index=False, sep=";", decimal=",")
    assert (
        "dropped 1 row without"
        in run("fit", "typed.csv", "--regress", "-k", 1, "-o", "model").stdout
    )
    Path("new.csv").write_text("size;heating;rent\n500;gas;9.000\n")
    run("update", "model", "--add", "new.csv", "-o", "model")
    assert nearkin.load("model")[-1]._model.targets.values[-1] == 9000


def test_a_regressor_from_python(run, flats):
    model = KNeighborsRegressor().fit(flats[["size"]], flats["rent"])
    nearkin.save(model, "model")
    run("predict", "model", "test.csv", "-o", "out.csv", "--reasons", "why.csv")
    assert_allclose(pd.read_csv("out.csv")["prediction"], model.predict(flats[["size"]][150:]))
    assert len(pd.read_csv("why.csv")) >= 250
    assert "Test R2: 0.9" in run("score", "model", "test.csv", "--label", "rent").stdout
    assert (
        "--proba is for classes"
        in run("predict", "model", "test.csv", "--proba", fails=True).stderr
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "To predict a number, give --regress"),
        (["--regress", "--label", "heating"], "label must be a number"),
        (["--regress", "--cost", "a=2"], "--cost is for classes"),
        (["--regress", "--scoring", "f1"], "scoring must be one of 'r2'"),
    ],
)
def test_options_that_do_not_fit(run, flats, options, message):
    assert message in run("evaluate", "train.csv", *options, fails=True).stderr


def test_a_test_set_is_scored_by_the_scoring_that_was_asked_for(run):
    X = np.random.default_rng(0).random((90, 2))
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": 10 * X.sum(axis=1)})
    frame[:60].to_csv("train.csv", index=False)
    frame[60:].to_csv("test.csv", index=False)
    scoring = "neg_root_mean_squared_error"
    options = ["--regress", "--scoring", scoring, "--test", "test.csv", "-o", "model"]
    printed = run("fit", "train.csv", *options).stdout
    errors = nearkin.load("model").predict(frame[60:][["a", "b"]]) - frame.y[60:]
    assert f"Expected {scoring}: -" in printed
    assert f"Test {scoring}: {-np.sqrt(np.mean(errors**2)):.4f}" in printed
