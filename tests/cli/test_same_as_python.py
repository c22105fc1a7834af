"""The command and a pipeline in Python make the same model of the same table."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import nearkin

# The file, its label, and what pandas needs to be told to read it.
PUBLIC_TABLES = {
    "penguins": ("penguins.csv", "species", {}),
    "titanic": ("titanic_original.csv", "survived", {}),
    "adult": ("adult.data", "target", {"skipinitialspace": True}),
}


def check(run, path, label, frame):
    report = json.loads(run("fit", path, "--label", label, "-o", "model", "--json").stdout)
    run("predict", "model", path, "--proba", "-o", "out.csv")
    out = pd.read_csv("out.csv").dropna(subset="prediction")
    X, y = frame.drop(columns=label), frame[label]
    model = make_pipeline(nearkin.TableEncoder(scale=False), nearkin.KNeighborsClassifierCV())
    model.fit(X, y)
    assert report["params"] == model[-1].best_params_
    assert report["expected_accuracy"] == model[-1].expected_score_
    assert report["copies"] == model[-1].n_copies_
    assert report["importances"] == model[0].sum_by_column(model[-1].feature_importances_)
    assert report["leaks"] == model[0].leaks_
    assert_array_equal(out.prediction, model.predict(X))
    assert_allclose(out.filter(like="proba_"), model.predict_proba(X), atol=1e-6)

    rebuilt = model.set_params(
        **{f"kneighborsclassifiercv__{n}": v for n, v in report["params"].items()}
    )
    assert_array_equal(out.prediction, rebuilt.fit(X, y).predict(X))


def test_a_small_mixed_table(run, pets):
    check(run, "pets.csv", "kind", pd.read_csv("pets.csv"))


@pytest.mark.skipif("NEARKIN_TABLES" not in os.environ, reason="NEARKIN_TABLES is not set")
@pytest.mark.parametrize("name", PUBLIC_TABLES)
def test_a_public_table(run, name):
    file, label, reading = PUBLIC_TABLES[name]
    path = Path(os.environ["NEARKIN_TABLES"]) / file
    check(run, path, label, pd.read_csv(path, **reading).dropna(how="all"))


@pytest.mark.parametrize("scale", ["none", "standard", "nonbinary", "robust", "rank"])
def test_a_scale_means_the_same_in_both(run, pets, scale):
    options = ["--n-neighbors", 3, "-p", "inf", "--weights", "distance", "--scale", scale]
    assert (
        f"n_neighbors = 3, weights = distance, p = inf, scale = {scale}"
        in run("evaluate", "pets.csv", *options).stdout
    )
    params = json.loads(run("fit", "pets.csv", *options, "--json", "-o", "model").stdout)["params"]
    loaded, frame = nearkin.load("model"), pd.read_csv("pets.csv")
    rows = loaded[0].transform(frame)
    for given in (params, params | {"scale": scale}):
        model = nearkin.KNeighborsClassifierCV(**given).fit(rows, frame.kind)
        assert_array_equal(model.kneighbors(rows), loaded[1].kneighbors(rows))
