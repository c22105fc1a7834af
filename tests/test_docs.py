"""The examples in the manual run, and their assertions hold."""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import nearkin
from nearkin.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page, text in PAGES.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
}
# Those that need no file of the reader's own.
COMMANDS = {
    page.stem: lines
    for page, text in PAGES.items()
    if (lines := re.findall(r"^nearkin (.* examples/.*|plot contours.*)", text, re.MULTILINE))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example(name):
    assert "assert " in EXAMPLES[name]
    exec(EXAMPLES[name], {})


@pytest.mark.parametrize(
    ("name", "line", "pictures"),
    [
        ("tutorial", "leave-one-out accuracy: 0.96", 4),
        ("embeddings", "later, test accuracy 0.9", 0),
    ],
)
def test_a_script(tmp_path, name, line, pictures):
    command = [sys.executable, ROOT / "examples" / f"{name}.py"]
    settings = os.environ | {"MPLBACKEND": "Agg"}
    done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, check=True)
    assert line in done.stdout.decode()
    assert len(list(tmp_path.glob("*.png"))) == pictures


@pytest.mark.parametrize("page", COMMANDS)
def test_the_commands_of_a_page(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for line in COMMANDS[page]:
        result = CliRunner().invoke(main, shlex.split(line, comments=True), catch_exceptions=False)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("name", nearkin.__all__)
def test_the_api_page_has_every_name_and_parameter(name):
    thing, words = getattr(nearkin, name), set(re.findall(r"\w+", PAGES[ROOT / "docs" / "api.md"]))
    parameters = inspect.signature(thing).parameters if callable(thing) else thing.__all__
    assert {name, *(one for one in parameters if not one.startswith("_"))} <= words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]
