"""Files that a release wrote open whole, and give that release's answers to the bit."""

import json
from pathlib import Path

import pytest

import nearkin
from tests.model import released

FOLDER = Path(__file__).with_name("version_1")
PINNED = json.loads((FOLDER / "answers.json").read_text(encoding="utf-8"))
QUERIES = {name: queries for name, (*_, queries) in released.cases().items()}
QUERIES |= dict.fromkeys(released.FIT_OPTIONS, released.table(8, 70))


def answers(model, name):
    """Of the methods that the release had."""
    found = released.answers(model, QUERIES[name])
    return {method: found[method] for method in PINNED[name]}


@pytest.mark.parametrize("name", QUERIES)
def test_in_python_and_after_saving_again(name, tmp_path):
    model = nearkin.load(FOLDER / f"{name}.nearkin")
    assert answers(model, name) == PINNED[name]
    nearkin.save(model, tmp_path / "again")
    assert answers(nearkin.load(tmp_path / "again"), name) == PINNED[name]


@pytest.mark.parametrize("name", [*released.FIT_OPTIONS, "pipeline"])
def test_in_the_command(name):
    assert released.predicted(FOLDER, name) == PINNED[f"predict {name}"]
