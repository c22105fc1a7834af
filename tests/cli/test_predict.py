import csv
import datetime
import io
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin.cli import predict
from nearkin.tables import read


@pytest.fixture
def model(run, pets):
    run("fit", "pets.csv", "-o", "model")
    return "model"


def cells(text, separator=","):
    return list(csv.reader(io.StringIO(text), delimiter=separator))


@pytest.mark.parametrize("options", [[], ["--learn-metric"], ["--class-weight", "Cat=3", "-k", 7]])
def test_the_command_and_the_library_predict_alike(run, pets, options):
    run("fit", "pets.csv", "-o", "model", *options)
    run("predict", "model", "pets.csv", "--proba", "-o", "out.csv")
    out, loaded, frame = pd.read_csv("out.csv"), nearkin.load("model"), pd.read_csv("pets.csv")
    assert_array_equal(out.prediction, loaded.predict(frame))
    assert_allclose(out.filter(like="proba_"), loaded.predict_proba(frame), atol=1e-6)
    assert_array_equal(out.vote_share, out.filter(like="proba_").max(axis=1))


def test_every_row_comes_back_as_typed_however_it_is_sliced(run, model, monkeypatch):
    whole = run("predict", model, "pets.csv").stdout
    assert [row[:-3] for row in cells(whole)] == cells(Path("pets.csv").read_text())
    assert cells(whole)[0][-3:] == ["prediction", "vote_share", "novelty"]
    monkeypatch.setattr(read, "BLOCK_BYTES", 512)
    monkeypatch.setattr(predict, "PART_CELLS", 40)
    assert run("predict", model, "-", stdin=Path("pets.csv").read_bytes()).stdout == whole


def test_columns_are_found_by_name(run, pets, model):
    expected = [row[-3] for row in cells(run("predict", model, "pets.csv").stdout)]
    other = pets[["born", "coat", "weight"]].assign(extra="x").rename(columns=str.upper)
    text = other.to_csv(index=False, sep=";", decimal=",")
    assert [
        row[-3] for row in cells(run("predict", model, "-", stdin=text).stdout, ";")
    ] == expected
    text = pets.drop(columns="kind").to_csv(index=False, header=False)
    assert [row[-3] for row in cells(run("predict", model, "-", stdin=text).stdout)] == expected


def test_missing_columns_are_named_and_the_old_output_stays(run, model):
    Path("out.csv").write_text("old")
    result = run("predict", model, "-", "-o", "out.csv", stdin="weight,x\n1,2\n", fails=True)
    assert "lacks 2 columns: 'coat', 'born'" in result.stderr
    assert Path("out.csv").read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"pets.csv", "model", "out.csv"}


def test_formulas_stay_text_and_new_categories_are_counted(run, model):
    text = "weight,coat,born,=note\n-1.5,=1+1,2020-05-05,@SUM(A1)\n,,,\n+2,curly,2020-05-05,-\n"
    result = run("predict", model, "-", stdin=text)
    assert [row[:4] for row in cells(result.stdout)] == [
        ["weight", "coat", "born", "'=note"],
        ["-1.5", "'=1+1", "2020-05-05", "'@SUM(A1)"],
        [""] * 4,
        ["+2", "curly", "2020-05-05", "-"],
    ]
    assert [bool(row[4]) for row in cells(result.stdout)[1:]] == [True, False, True]
    assert "in 'coat', 2 cells had a category not seen" in result.stderr


def test_an_explanation_names_lines_of_the_training_file(run, model):
    rows = cells(run("predict", model, "pets.csv", "--explain").stdout)
    assert rows[5][-2].startswith("line 6: dog (distance 0, share ")


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "pets.csv", "-o", "./pets.csv"],
        ["predict", "model", "pets.csv", "-o", "pets.csv"],
        ["predict", "model", "pets.csv", "-o", "model"],
    ],
)
def test_no_command_overwrites_its_input(run, model, arguments):
    before = Path(arguments[-1]).read_bytes()
    assert "is an input" in run(*arguments, fails=True).stderr
    assert Path(arguments[-1]).read_bytes() == before


def test_a_model_saved_by_the_library(run, pets):
    frame = pets.dropna()
    fitted = nearkin.KNeighborsClassifierCV().fit(frame[["weight"]], frame.kind)
    nearkin.save(fitted, "model")
    out = cells(run("predict", "model", "-", stdin=frame[["weight"]].to_csv(index=False)).stdout)
    assert [row[1] for row in out[1:]] == fitted.predict(frame[["weight"]]).tolist()
    assert "Line 2 has a missing value" in run("predict", "model", "pets.csv", fails=True).stderr


@pytest.mark.parametrize("header", ["h,,c", "h,h,c", ",h,c"])
def test_blank_and_repeated_names_survive_pandas(run, header):
    Path("odd.csv").write_text(header + "\n0,1.5,a\n1,2.5,a\n2,8.5,b\n3,9.5,b\n")
    run("fit", "odd.csv", "-o", "model")
    assert nearkin.load("model").predict(pd.read_csv("odd.csv")).tolist() == list("aabb")


def test_parquet_with_durations(run):
    times = [datetime.timedelta(hours=hours) for hours in (1, 2, 8, 9)]
    pl.DataFrame({"time": times, "c": list("aabb")}).write_parquet("times.parquet")
    run("fit", "times.parquet", "-o", "model")
    assert cells(run("predict", "model", "times.parquet").stdout)[4][:3] == ["9:00:00", "b", "b"]


def test_one_short_libsvm_row(run):
    run("fit", "-", "-o", "model", stdin="1 1:1 3:2\n1 1:2\n-1 2:5 3:1\n-1 2:6\n")
    assert cells(run("predict", "model", "-", stdin="1 2:5\n").stdout)[1][-3] == "-1"


def test_the_model_keeps_its_decimal_mark_and_its_missing_values(run):
    rows = "1.664,50;NA;low\n1.873,50;NA;low\n6.400,00;EU;high\n7.000,25;EU;high\n"
    run("fit", "-", "-o", "model", "--not-na", "NA", stdin="income;region;c\n" + rows)
    result = run("predict", "model", "-", stdin="income;region\n6.500;EU\n")
    assert cells(result.stdout, ";")[1][2] == "high"
    encoded = nearkin.load("model")[0].transform([{"income": "6.500", "region": "NA"}])
    assert encoded.tolist() == [[6500, 0, 1]]


def test_raw_text_is_unchanged(run):
    run("fit", "-", "-o", "model", stdin="x,c\n1.5,-ve\n2.5,-ve\n8.5,+ve\n9.5,+ve\n")
    for options, written in [([], "'-ve"), (["--raw"], "-ve")]:
        assert cells(run("predict", "model", "-", *options, stdin="x\n2\n").stdout)[1][1] == written


@pytest.mark.parametrize(
    ("name", "load"),
    [("out.parquet", pd.read_parquet), ("out.xlsx", partial(pd.read_excel, engine="openpyxl"))],
)
def test_parquet_and_spreadsheets_are_written(run, pets, model, monkeypatch, name, load):
    monkeypatch.setattr(predict, "PART_CELLS", 200)
    pets.assign(note="=1+1").to_csv("new.csv", index=False)
    expected = pd.read_csv(io.StringIO(run("predict", model, "new.csv").stdout))
    run("predict", model, "new.csv", "-o", name)
    written = load(name)
    assert written.columns.tolist() == expected.columns.tolist()
    assert written.prediction.tolist() == expected.prediction.tolist()
    assert_array_equal(written.vote_share, expected.vote_share)
    assert set(written.note) == {"=1+1"}


def test_an_npz_file_for_a_model_of_arrays(run):
    nearkin.save(nearkin.KNeighborsClassifier(1).fit([[0, 0], [5, 5]], ["a", "b"]), "model")
    np.savez("new.npz", X=[[4.0, 4.0], [1.0, 1.0]])
    assert [row[2] for row in cells(run("predict", "model", "new.npz").stdout)[1:]] == ["b", "a"]


def test_a_very_long_cell(run, model):
    text = f'weight,coat,born,note\n1, long,2020-05-05, "{"x" * 200_000}"\n'
    assert "x" * 200_000 in run("predict", model, "-", stdin=text).stdout


@pytest.mark.parametrize(
    ("training", "new"),
    [
        ("2019,2020,c\n" + "1.5,8.5,a\n8.5,1.5,b\n" * 6, "2020,2019\n1,8\n"),
        ("low,few,a\nhigh,many,b\nlow,many,a\n" * 6, "high,many\n"),
        ('{"x":1.5,"y":2,"c":"a"}\n{"x":8.5,"c":"b"}\n' * 6, '{"x":8}\n'),
    ],
)
def test_one_new_row_that_says_little_of_its_layout(run, training, new):
    run("fit", "-", "-o", "model", stdin=training)
    assert [row[-3] for row in cells(run("predict", "model", "-", stdin=new).stdout)[1:]] == ["b"]


def test_a_spreadsheet_keeps_values_that_a_number_would_change(run, pets):
    run("fit", "pets.csv", "-k", 1, "-p", 2, "-o", "model")
    odd = {"version": ["1.1", "1.10"], "long": ["123456789012.123456", "7"], "price": ["1.50", "2"]}
    pets[1:3].assign(**odd).to_csv("new.csv", index=False)
    run("predict", "model", "new.csv", "-o", "out.xlsx")
    _, first, second = openpyxl.load_workbook("out.xlsx").active.iter_rows(values_only=True)
    assert (first[5:8], second[5:8]) == (("1.1", "123456789012.123456", 1.5), ("1.10", 7, 2))
