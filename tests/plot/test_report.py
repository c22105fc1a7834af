"""What the report computes, and which map it picks."""

import datetime
import importlib.metadata

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve

from nearkin.cli import main
from nearkin.plot import curves

RANDOM = np.random.default_rng(0)
CHANCES = RANDOM.random(2000).round(2) * 0.998 + 0.0005
HAPPENED = RANDOM.random(2000) < CHANCES


def test_precision_and_recall_are_scikit_learns():
    cuts = curves.cuts_of(CHANCES, HAPPENED)
    precision, recall, thresholds = precision_recall_curve(HAPPENED, CHANCES)
    found = cuts.means, cuts.sums / cuts.sums[-1], cuts.thresholds
    assert_allclose(np.array(found)[:, ::-1], [precision[:-1], recall[:-1], thresholds])


def test_calibration_is_scikit_learns_with_small_bins_merged():
    means, shares, _ = curves.calibration_bins(CHANCES, HAPPENED)
    assert_allclose([shares, means], calibration_curve(HAPPENED, CHANCES, n_bins=10))
    sizes = curves.calibration_bins(CHANCES[:70], HAPPENED[:70])[2]
    assert (sizes.sum(), len(sizes) > 1, sizes.min() >= 20) == (70, True, True)


def page_of(frame, folder):
    frame.to_csv(folder / "table.csv", index=False)
    arguments = [
        "evaluate",
        str(folder / "table.csv"),
        "-p",
        "2",
        f"--report={folder / 'page.html'}",
    ]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    return (folder / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("rounds", "is_noise", "expected"),
    [(False, False, [True, False]), (True, False, [False, True]), (False, True, [False, False])],
)
def test_the_map_is_one_that_says_something(tmp_path, rounds, is_noise, expected):
    X = RANDOM.normal(size=(300, 3))
    y = RANDOM.random(300) < 0.5 if is_noise else X[:, 0] + X[:, 1] > 0
    page = page_of(pd.DataFrame(X.round() if rounds else X, columns=[*"abc"]).assign(y=y), tmp_path)
    assert ["A map of two columns" in page, "as the model sees them" in page] == expected
    assert "Precision against recall" in page


def test_it_says_when_and_how_it_was_made_but_not_where(tmp_path):
    today = datetime.date.today()
    page = page_of(pd.DataFrame({"a": [1.5, 2, 3, 7, 8, 9], "y": [*"aabbcc"]}), tmp_path)
    assert any(f"Made on {day}" in page for day in (today, datetime.date.today()))
    assert f"nearkin {importlib.metadata.version('nearkin')}" in page
    assert "nearkin evaluate table.csv -p 2 --report=page.html" in page
    assert "Precision against recall" not in page
