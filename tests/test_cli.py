import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from nearkin import KNeighborsClassifierCV
from nearkin.cli import main
from tests.conftest import IRIS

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
    assert report["params"] == model.best_params_ | {"scale": model.best_params_["scale"] or "none"}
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
        ([IRIS, "-k", 150], "n_neighbors = 150"),
        ([IRIS, "-p", "two"], "not a number"),
        ([IRIS, "-p", "-1"], "above 0"),
        ([IRIS, "-p", "[[1]]"], "4 x 4"),
        ([IRIS, "--label", "species"], "No column is named 'species'"),
        ([IRIS, "--label", "sl"], "not classes"),
    ],
)
def test_an_error_is_a_message(arguments, message):
    result = evaluate(*arguments)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not result.stdout
