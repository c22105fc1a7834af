import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import nearkin
from nearkin import KNeighborsClassifierCV
from nearkin.cli import main, training
from nearkin.selection import splits
from tests.conftest import IRIS
from tests.tables.test_reading import as_sheets

ONE_NEIGHBOUR = ["-k", "1", "-p", "2", "--scale", "none"]


def evaluate(*arguments):
    return CliRunner().invoke(main, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def test_the_main_job():
    lines = [line.split() for line in evaluate(IRIS, *ONE_NEIGHBOUR).stdout.splitlines()]
    assert ["Leave-one-out", "accuracy:", "0.9600", "(144", "of", "150)"] in lines
    assert lines[-3:] == [["1", "50", "0", "0"], ["2", "0", "47", "3"], ["3", "0", "3", "47"]]


def test_what_is_not_given_is_chosen(iris):
    report = json.loads(evaluate(IRIS, "-p", 1, "--json").stdout)
    model = KNeighborsClassifierCV(p=1).fit(*iris)
    assert report["params"] == model.best_params_
    assert report["accuracy"] == model.best_score_
    assert report["expected_accuracy"] == model.expected_score_ < model.best_score_


def test_json_alone_and_without_scikit_learn():
    program = "import sys; sys.modules['sklearn'] = None; from nearkin.cli import main; main()"
    command = [sys.executable, "-c", program, "evaluate", IRIS, *ONE_NEIGHBOUR, "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (report["rows"], report["label"], report["classes"]) == (150, "c", ["1", "2", "3"])
    assert report["features"] == ["sl", "sw", "pl", "pw"]
    assert report["accuracy"] == report["expected_accuracy"] == 0.96


@pytest.mark.parametrize(
    ("p", "scale", "correct"),
    [
        ("[[1,0,0,0],[0,1,0,0],[0,0,1,0],[0,0,0,1]]", "none", 144),
        ("2", "standard", 142),
        ("inf", "none", 145),
    ],
)
def test_distances_and_scaling(p, scale, correct):
    report = json.loads(evaluate(IRIS, "-k", 1, "-p", p, "--scale", scale, "--json").stdout)
    assert report["accuracy"] == correct / 150


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "does not exist"),
        ([IRIS, "-k", 150], "-k is 150, but each row has only 149"),
        ([IRIS, "-p", "two"], "not a number"),
        ([IRIS, "-p", "-1"], "above 0"),
        ([IRIS, "-p", "[[1]]"], "4 x 4"),
        ([IRIS, "--label", "species"], "No column is named 'species'"),
        ([IRIS, "--label", "sl"], "does not look like classes"),
    ],
)
def test_an_error_is_a_message(arguments, message):
    result = evaluate(*arguments)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not result.stdout


def test_a_test_table_with_stray_and_unseen_labels(run, pets):
    test = pets[:10].assign(kind=[*(f"{kind.upper()}." for kind in pets.kind[:8]), "emu", None])
    test.to_csv("test.csv", index=False)
    report = json.loads(run("evaluate", "pets.csv", "-k", 1, "--test", "test.csv", "--json").stdout)
    assert (report["test_accuracy"], report["test_rows"]) == (1, 8)
    assert report["test_unseen_labels"] == {"emu": 1}
    assert report["features"] == ["weight", "coat", "born"]
    assert (
        "1 test row whose label never" in run("evaluate", "pets.csv", "--test", "test.csv").stdout
    )


def test_duplicates_and_groups(run, pets):
    doubled = pets.assign(kind=pets.kind.sample(frac=1, random_state=0).to_numpy()).loc[
        [*range(120)] * 2
    ]
    doubled.to_csv("doubled.csv", index=False)
    report = json.loads(run("evaluate", "doubled.csv", "--drop", "tag", "-k", 1, "--json").stdout)
    grouped = json.loads(run("evaluate", "doubled.csv", "--group", "tag", "-k", 1, "--json").stdout)
    assert report["accuracy"] == report["accuracy_without_duplicates"] < 0.5
    assert (report["copies"], grouped["copies"]) == (120, 0)
    assert grouped["accuracy"] < 0.5
    assert "120 rows are copies" in run("evaluate", "doubled.csv", "--drop", "tag").stdout
    assert report["baseline"] == pytest.approx(1 / 3)


def test_another_scoring_still_reports_accuracy(run, pets):
    report = json.loads(run("evaluate", "pets.csv", "--scoring", "neg_log_loss", "--json").stdout)
    assert report["expected_score"] < 0 < report["expected_accuracy"] <= report["accuracy"]


def test_control_characters_do_not_reach_the_terminal(run):
    assert "\x1b" not in run("evaluate", "-", stdin="x,c\n" + "1.5,\x1b[2Ja\n2.5,b\n" * 5).stdout


def test_audit_names_the_line(run, iris_text):
    lines = iris_text.splitlines()
    lines[8] = lines[8][:-1] + "3"
    worst = json.loads(run("audit", "-", "--json", stdin="\n".join(lines)).stdout)["suspects"][0]
    assert worst.pop("cells") == {"sl": "5.0", "sw": "3.4", "pl": "1.5", "pw": "0.2"}
    assert worst == {"line": 9, "id": 9, "label": "3", "suggested": "1", "suspicion": 1}
    assert "9 3 1 1.00" in " ".join(run("audit", "-", stdin="\n".join(lines)).stdout.split())


def test_learn_metric_adds_to_settings_that_are_all_given(run, pets):
    given = ["-k", 5, "-p", 2, "--weights", "uniform", "--scale", "standard", "--learn-metric"]
    run("fit", "pets.csv", "-o", "model", *given)
    tried = nearkin.load("model")[-1].cv_results_["param_learn_metric"].tolist()
    assert tried == [False, True, True]


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ([], {False, "stretched"}),
        (["--learn-metric"], {False, True}),
        (["--learn-metric", "Diagonal"], {"diagonal"}),
        (["--learn-metric=full", "--penalty", 1], {"full"}),
        (["--learn-metric", "false"], set()),
        (["-p", 2], set()),
    ],
)
def test_what_is_learned(run, pets, options, kinds):
    run("fit", *options, "pets.csv", "-o", "model")
    assert set(nearkin.load("model")[-1].cv_results_.get("param_learn_metric", [])) == kinds


def test_the_columns_that_matter_have_the_tables_own_names(run):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((200, 2)), columns=["noise", "more noise"])
    frame["soil"] = random.choice(["clay", "sand", "loam", "peat"], 200)
    frame.assign(wet=frame.soil.isin(["clay", "peat"])).to_csv("soil.csv", index=False)
    for options in ([], ["-k", 5, "-p", 2, "--scale", "none"]):
        shares = json.loads(run("evaluate", "soil.csv", "--json", *options).stdout)["importances"]
        assert set(shares) == set(frame)
        assert shares["soil"] > 0.9
    assert "Columns that matter most: 'soil'" in run("evaluate", "soil.csv").stdout


def test_a_sample_may_lack_a_class(run, monkeypatch):
    for name in ("SAMPLE_ROWS", "MOST_SAMPLE_ROWS"):
        monkeypatch.setattr(splits, name, 50)
    frame = pd.DataFrame(np.random.default_rng(0).random((600, 2)), columns=["a", "b"])
    frame["c"] = [*"uvwxyz", *np.where(frame.a[6:] > 0.5, "high", "low")]
    frame.to_csv("rare.csv", index=False)
    report = json.loads(run("evaluate", "rare.csv", "--json", "--report", "page.html").stdout)
    assert (report["rows"], report["held_out_rows"], np.sum(report["confusion"])) == (600, 50, 50)
    assert None in report["recall"]
    assert "a sample of 50 rows" in Path("page.html").read_text(encoding="utf-8")
    assert "accuracy on a sample" in run("evaluate", "rare.csv").stdout


def test_an_explanation_shows_the_priors_share(run, pets):
    run("fit", "pets.csv", "-o", "model")
    share = nearkin.load("model")[-1].prior_share_
    assert f"| prior (share {share:.3g})" in run("predict", "model", "pets.csv", "--explain").stdout
    run("fit", "pets.csv", "-o", "model", "--no-calibrate")
    assert "prior" not in run("predict", "model", "pets.csv", "--explain").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "model", "--test", "short.csv"], "In the test table: The table lacks 1 column"),
        (["-o", os.devnull], "must be a file"),
    ],
)
def test_faults_in_the_arguments_do_not_wait_for_tuning(run, pets, monkeypatch, options, message):
    pets.drop(columns="coat").to_csv("short.csv", index=False)
    monkeypatch.delattr(training, "tune")
    assert message in run("fit", "pets.csv", *options, fails=True).stderr


def test_a_test_sheet_in_the_training_workbook(run):
    rows = [["x", "c"], [1.5, "a"], [2.5, "a"], [8.5, "b"], [9.5, "b"]]
    Path("book.xlsx").write_bytes(as_sheets(rows, [["x", "c"], [2, "a"], [9, "a"]]))
    given = ["evaluate", "book.xlsx", "--test", "book.xlsx", "--json"]
    assert "Give --test-sheet" in run(*given, fails=True).stderr
    assert json.loads(run(*given, "--test-sheet", "sheet 1").stdout)["test_accuracy"] == 0.5


def test_several_tables_and_the_options_that_override_guesses(run):
    Path("1.txt").write_text("notes\nsize:code:c\nS:007:a\nM:010:a\n")
    Path("2.txt").write_text("notes\nsize:code:c\nL:007:b\nL:012:b\n")
    given = ["--separator", ":", "--skip-rows", "1", "--ordinal", "size=S,M,L", "--numeric", "code"]
    run("fit", "1.txt", "2.txt", "-o", "model", *given)
    assert nearkin.load("model")[0].transform([["L", "011"]]).tolist() == [[2, 11]]


def test_a_score_says_what_it_counts(run):
    frame = pd.DataFrame({"x": np.random.default_rng(0).random(300)})
    frame["c"] = np.where(frame.x + np.random.default_rng(1).random(300) > 1.55, "bad", "good")
    frame.to_csv("rare.csv", index=False)
    assert "Expected f1 for 'bad': " in run("evaluate", "rare.csv", "--scoring", "f1").stdout
    shown = run("evaluate", "rare.csv", "--class-weight", "balanced", "--report", "p.html").stdout
    assert re.search(r"by class weight: 0\.[78].*; baseline 0\.500", shown)
    assert "not clearly better" not in Path("p.html").read_text(encoding="utf-8")


def test_a_matrix_that_is_too_wide_gives_way_to_the_commonest_mistakes(run):
    rows = [
        f"{10 * kind + step / 10},a long name of class {kind}"
        for kind in range(9)
        for step in range(4)
    ]
    with open("table.csv", "w") as stream:
        stream.write("\n".join(["x,y", *rows, "11.5,a long name of class 0"]))
    last = run("evaluate", "table.csv", "-k", 1, "-p", 2).stdout.splitlines()[-1]
    assert last.split("  ")[:2] == ["a long name of class 0", "a long name of class 1"]
