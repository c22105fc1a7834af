"""Embeddings, in each of the forms that they come in."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, TableEncoder, TablePipeline
from nearkin.selection import candidates
from tests.oracle import dino_hits

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(0, 8, 300)
Y = np.array([f"class {code}, kind" for code in CODES])
# The class lies in the direction, and the length is noise.
X = RANDOM.normal(size=(8, 104))[CODES] + 3.5 * RANDOM.normal(size=(300, 104))
X = (X * RANDOM.lognormal(0, 0.7, (300, 1))).astype(np.float32)
PARTS = {"train": slice(200), "test": slice(200, None)}
FIXED = ["--metric", "cosine", "--temperature", 0.1, "-k", "3,20", "--scale", "none", "--json"]


def frame_of(rows):
    return pd.DataFrame({"embedding": list(X[rows]), "y": Y[rows]})


def as_lists(name, rows):
    pl.DataFrame({"embedding": X[rows], "y": Y[rows]}).cast(
        {"embedding": pl.List(pl.Float32)}
    ).write_parquet(name)


def as_arrays(name, rows):
    pl.DataFrame({"y": Y[rows], "embedding": X[rows]}).write_parquet(name)


def as_text(name, rows):
    frame_of(rows).assign(embedding=X[rows].tolist()).to_csv(name, index=False)


def as_json_lines(name, rows):
    pl.DataFrame({"embedding": X[rows].tolist(), "y": Y[rows]}).write_ndjson(name)


def as_npz(name, rows):
    with open(name, "wb") as stream:
        np.savez(stream, X=X[rows], y=Y[rows])


def with_trailing_commas(name, rows):
    as_text(name, rows)
    Path(name).write_text(Path(name).read_text().replace("\n", ",\n"))


def as_npy(name, array):
    with open(name, "wb") as stream:
        np.save(stream, array)


def check_scores(output):
    report, rows = json.loads(output.stdout), X.astype(np.float64)
    for one in report["test_by_k"]:
        hits = dino_hits(rows[:200], Y[:200], rows[200:], Y[200:], one["n_neighbors"], 0.1)
        assert (one["accuracy"], one["top_5_accuracy"]) == (hits[0] / 100, hits[1] / 100)
    assert [one["n_neighbors"] for one in report["test_by_k"]] == [3, 20]
    return report


@pytest.mark.parametrize(
    "write", [as_lists, as_arrays, as_text, with_trailing_commas, as_json_lines, as_npz]
)
def test_a_column_of_vectors(run, write):
    for name, rows in PARTS.items():
        write(name, rows)
    report = check_scores(run("fit", "train", "--test", "test", *FIXED, "-o", "model"))
    assert len(report["features"]) == 1
    expected = KNeighborsClassifierCV(**report["params"]).fit(X[:200], Y[:200]).predict(X[200:])
    as_npy("new", X[200:])
    pd.DataFrame(X[200:].astype(float)).to_csv("bare", index=False, header=False)
    for table in ("test", "new", "bare"):
        run("predict", "model", table, "-o", "out.csv", "--reasons", "why.csv")
        assert_array_equal(pd.read_csv("out.csv")["prediction"], expected)
    assert_array_equal(nearkin.load("model").predict(X[200:]), expected)


LABEL_FILES = {
    "npy": as_npy,
    "lines": lambda name, y: Path(name).write_text("\n".join(y)),
    "a header": lambda name, y: Path(name).write_text("\n".join(["section", *y])),
    "a table": lambda name, y: pd.DataFrame({"kind": y}).to_csv(name),
    "tabs": lambda name, y: pd.DataFrame({"kind": y}).to_csv(name, sep="\t", index_label="n"),
    "a title": lambda name, y: Path(name).write_text(
        "Labels\n" + pd.DataFrame({"kind": y}).to_csv(index_label="n")
    ),
    "a series": lambda name, y: pd.Series(y).to_csv(name, index=False),
    "parquet": lambda name, y: pl.DataFrame({"n": range(len(y)), "kind": y}).write_parquet(name),
}


@pytest.mark.parametrize("form", LABEL_FILES)
def test_an_array_with_a_file_of_labels(run, form):
    for name, rows in PARTS.items():
        as_npy(name, X[rows])
        LABEL_FILES[form](f"{name}_y", Y[rows])
    labels = ["--labels", "train_y", "--test", "test", "--test-labels", "test_y"]
    report = check_scores(run("fit", "train", *labels, *FIXED, "-o", "model"))
    scored = json.loads(run("score", "model", "test", "--labels", "test_y", "--json").stdout)
    assert scored["accuracy"] == report["test_accuracy"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*Y[:199]], "199 labels, but the table has 200"),
        (["label", *Y[:199]], "199 labels, but the table has 200"),
        ([*Y[:201]], "201 labels, but the table has 200"),
    ],
)
def test_labels_that_do_not_line_up(run, lines, message):
    as_npy("rows", X[:200])
    Path("labels").write_text("\n".join(lines))
    assert message in run("evaluate", "rows", "--labels", "labels", fails=True).stderr
    assert "--labels" in run("evaluate", "rows", fails=True).stderr


@pytest.mark.parametrize(
    "write",
    [
        lambda y: pd.Series(y).to_csv("labels", index=False),
        lambda y: pd.Series(y).to_csv("labels"),
        lambda y: pd.DataFrame({"label": y, "file": range(300)}).to_csv("labels", index=False),
        lambda y: np.savetxt("labels", y),
    ],
)
def test_numbered_labels_as_pandas_and_numpy_write_them(run, write):
    as_npy("rows", X[:, :20])
    assert "--labels" in run("evaluate", "rows", fails=True).stderr
    write(CODES)
    run("fit", "rows", "--labels", "labels", *FIXED, "-o", "model")
    model = json.loads(run("info", "model", "--json").stdout)
    assert (model["classes"], model["class_sizes"]) == ([*"01234567"], np.bincount(CODES).tolist())


def test_one_hot_labels_and_shortened_vectors_are_named(run):
    as_npy("rows", X)
    as_npy("labels", np.eye(8)[CODES])
    assert "argmax" in run("evaluate", "rows", "--labels", "labels", fails=True).stderr
    pd.DataFrame({"v": list(X[:9].repeat(10, axis=1)), "y": Y[:9]}).to_csv("cut", index=False)
    assert "cut short with '...'" in run("evaluate", "cut", fails=True).stderr
    with pytest.raises(ValueError, match="Row 1 of X has no vector"):
        KNeighborsClassifier(1).fit(pd.Series([X[0], None]), [0, 1])


def test_many_numbered_classes_need_no_option(run):
    pl.DataFrame({"embedding": X, "n": np.arange(300) % 60}).write_parquet("table")
    np.savez("narrow.npz", X=X[:, :5], y=np.arange(300) % 60)
    for name in ("table", "narrow.npz"):
        assert len(json.loads(run("evaluate", name, *FIXED).stdout)["classes"]) == 60


def test_an_npz_files_own_test_set(run):
    np.savez("all.npz", X=X[:200], y=Y[:200], X_test=X[200:], y_test=Y[200:])
    report = check_scores(run("fit", "all.npz", *FIXED, "-o", "model"))
    assert "top-5" in run("score", "model", "all.npz", "-k", "5,9").stdout
    assert json.loads(run("score", "model", "all.npz", "--json").stdout)["rows"] == 100
    assert run("predict", "model", "all.npz", "--test-set").stdout.count("\n") == 101
    named = json.loads(run("evaluate", "all.npz", "--drop", "x3", *FIXED).stdout)
    assert (len(named["features"]), named["test_rows"], report["test_repeats"]) == (103, 100, 0)
    np.savez("blind.npz", X=X[:200], y=Y[:200], X_test=X[200:], y_test=np.full(100, -1))
    assert "did not use the file's test set" in run("evaluate", "blind.npz", *FIXED).stdout


@pytest.mark.parametrize(("value", "note"), [(np.arange(300), "identifies"), (np.nan, "empty")])
def test_a_wide_array_with_row_numbers_or_missing_values_stays_columns(run, value, note):
    rows = X.copy()
    rows[:, 0] = value
    np.savez("rows.npz", X=rows, y=Y)
    assert note in json.loads(run("evaluate", "rows.npz", *FIXED).stdout)["notes"][1]


def test_with_no_options_cosine_wins_as_it_does_in_python(run, monkeypatch):
    monkeypatch.setattr(candidates, "MANY_CELLS", 1000)
    monkeypatch.setattr(candidates, "MOST_COLUMNS_FOR_P_1", 100)
    as_lists("train", PARTS["train"])
    report = json.loads(run("fit", "train", "--json", "-o", "model").stdout)
    model = TablePipeline([("a", TableEncoder()), ("b", KNeighborsClassifierCV())])
    model.fit(frame_of(PARTS["train"])[["embedding"]], Y[:200])
    assert report["params"] == model[-1].best_params_
    assert (report["params"]["metric"], {*model[-1].cv_results_["param_scale"]}) == (
        "cosine",
        {None},
    )
    assert nearkin.load("model")[-1]._model.index.rows.dtype == np.float32


@pytest.mark.parametrize("columns", [slice(4), slice(None)])
def test_cosine_is_a_candidate_for_few_rows_too(columns):
    model = KNeighborsClassifierCV(5, learn_metric=False).fit(X[:, columns], Y)
    assert model.cv_results_["param_metric"].tolist() == ["minkowski"] * 5 + ["cosine"]


@pytest.mark.parametrize(
    "form",
    [
        lambda: frame_of(slice(None))["embedding"],
        lambda: frame_of(slice(None))[["embedding"]],
        lambda: pl.DataFrame({"embedding": X.tolist()}),
        lambda: pl.DataFrame({"embedding": X}),
        lambda: pl.Series(X),
    ],
)
def test_the_estimators_take_a_frames_vectors(run, form):
    model, expected = (
        KNeighborsClassifier().fit(form(), Y),
        KNeighborsClassifier().fit(X, Y).predict(X),
    )
    assert_array_equal(model.predict(form()), expected)
    assert len(model.explain(form()).to_frame(most=1)) == len(X)
    nearkin.save(model, "model")
    as_lists("new", slice(None))
    run("predict", "model", "new", "-o", "out.parquet")
    assert_array_equal(pl.read_parquet("out.parquet")["prediction"], expected)
    assert run("predict", "model", "new").stdout.startswith("y,prediction,")


def test_vectors_beside_other_columns():
    frame = pd.DataFrame({"age": [20.0, 40, 60], "text": list(X[:3]), "kind": list("aba")})
    model = TablePipeline([("a", TableEncoder()), ("b", KNeighborsClassifier(1))])
    reasons = model.fit(frame, list("xyx")).explain(None).to_frame()
    assert_array_equal(model[0].transform(frame)[:, 1:105], X[:3])
    assert (reasons["differs_most"][0], "text" in reasons, "age" in reasons) == (
        "text",
        False,
        True,
    )


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        (None, "Row 8 has no vector"),
        ([1.0, 2.0], "Row 8 has a vector of 2 numbers in column 'v', where 104"),
        ([None, *[0.5] * 103], "Row 8 has a vector in column 'v' with a value that is missing"),
    ],
)
def test_a_bad_vector_is_named(run, vector, message):
    vectors = X.tolist()
    vectors[7] = vector
    pl.DataFrame({"v": vectors, "y": Y}).write_parquet("table")
    assert message in run("evaluate", "table", fails=True).stderr
    with pytest.raises(ValueError, match=message.replace("8", "7")):
        TableEncoder().fit(pd.DataFrame({"v": vectors}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metric", "cosin"], "metric must be one of"),
        (["--metric", "cosine", "-p", 1], "cannot go with --metric"),
        (["--temperature", 1, "--weights", "cubic"], "leave --weights out"),
        (["-k", "3,x"], "not a valid integer"),
        (["-k", "3,500"], "-k is 500"),
        (["--test-labels", "train"], "needs --test"),
    ],
)
def test_options_that_do_not_fit(run, options, message):
    as_lists("train", PARTS["train"])
    assert message in run("evaluate", "train", *options, fails=True).stderr
