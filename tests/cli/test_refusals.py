"""Options and tables that cannot work get a message that names the cause, and write nothing."""

from pathlib import Path

import numpy as np
import pytest

FIT = "fit pets.csv -k 3 -p 2 -o new"


@pytest.fixture
def files(run, pets):
    run("fit", "pets.csv", "-k", 3, "-p", 2, "--id", "tag", "-o", "model")
    pets[:0].to_csv("header.csv", index=False)
    pets.assign(kind=None).to_csv("unlabelled.csv", index=False)
    pets.assign(shop=pets.tag.where(pets.index != 4)).to_csv("shops.csv", index=False)
    pets[["tag", "kind"]].assign(tag="a").to_csv("constant.csv", index=False)
    pets.to_excel("pets.xlsx", index=False)
    pets.kind.to_csv("labels.txt", index=False)
    np.savez("uneven.npz", X=np.eye(3), y=[0, 1])


@pytest.mark.parametrize(
    "refusals",
    [
        {
            f"{FIT} --cost cat": "is not costs such as",
            f"{FIT} --cost cat:dog=1,cat:dog=2": "two costs",
            f"{FIT} --cost cat:fish=2": "fish",
            f"{FIT} --class-weight cat": "is not 'balanced'",
            f"{FIT} --skip-rows first": "is not line numbers",
            f"{FIT} --separator ab": "is not one ASCII character",
            f"{FIT} --ordinal coat": "a column and its levels",
            f"{FIT} --ordinal coat=long": "two or more different levels",
            f"{FIT} --header-row 1 --no-header": "cannot go with",
            f"{FIT} --header-row 900": "--header-row is 900",
            f"{FIT} --sheet 1": "is for spreadsheets",
            f"{FIT} --test-sheet 1": "needs --test",
            f"{FIT} --report new": "different names",
            f"{FIT} --label kind --drop kind": "cannot be the label",
            f"{FIT} --labels labels.txt": "needs no file of labels",
            f"{FIT} --test unlabelled.csv": "The test labels are empty",
        },
        {
            "fit shops.csv --label kind --group shop -o new": "Line 6 has no group",
            "fit constant.csv -o new": "no columns left",
            "fit pets.xlsx --sheet Cats -o new": "No sheet is named 'Cats'",
            "fit uneven.npz -o new": "3 rows, but labels",
            "fit model -o new": "This is a model file",
            "predict model header.csv -o new": "no rows",
            "predict model pets.csv -o new --reasons new": "different",
            "update model -o new": "nothing to do",
            "update model --add unlabelled.csv -o new": "has a label",
        },
    ],
    ids=["options", "tables"],
)
def test_a_refusal(run, files, refusals):
    for command, message in refusals.items():
        assert message in run(*command.split(), fails=True).stderr, command
        assert not Path("new").exists()
