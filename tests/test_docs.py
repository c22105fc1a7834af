"""The examples in the manual run, and their assertions hold."""

import os
import re
import shlex
import shutil
from pathlib import Path

import nbformat
import pytest
from click.testing import CliRunner
from nbclient import NotebookClient

import nearkin
from nearkin.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
}
BLOCKS = {
    page.relative_to(ROOT).as_posix(): blocks
    for page, text in PAGES.items()
    if (blocks := re.findall(r"```(python|console|sh)\n(.*?)```", text, re.DOTALL))
}
TEACHING = "docs/guide/teaching.md"


def output_of(command):
    result = CliRunner().invoke(main, shlex.split(command, comments=True), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def outline(text):
    """The lines without their figures, since a learned distance may round apart on another CPU."""
    return [" ".join(re.sub(r"[\d.,]+", "#", line).split()) for line in text.splitlines()]


@pytest.mark.parametrize("page", sorted(BLOCKS.keys() - {TEACHING}))
def test_a_page_from_top_to_bottom(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for kind, block in BLOCKS[page]:
        if kind == "python":
            exec(block, names if "guide" in page else {})
        elif kind == "console":
            for command, shown in re.findall(r"^\$ nearkin (.*)\n([^$]*)", block, re.MULTILINE):
                lines = re.sub(r"(?m)^(\.\.\.|Columns that matter.*)$", "", shown)
                assert {*outline(lines)} <= {"", *outline(output_of(command))}
        else:  # Only the commands that need no file of the reader's own.
            for command in re.findall(r"(?m)^nearkin (.* examples/.*|plot contours.*)", block):
                output_of(command)


@pytest.mark.filterwarnings("ignore:Proactor event loop")
def test_the_notebook_is_the_teaching_page_and_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "teaching.ipynb", 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.source for cell in code] == [block.strip() for _, block in BLOCKS[TEACHING]]
    settings = {name: one for name, one in os.environ.items() if name != "MPLBACKEND"}
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path, env=settings)
    shown = [output.get("data", {}) for cell in code for output in cell.outputs]
    assert sum("image/png" in one for one in shown) == 6
    assert max(len(one.get("text/plain", "")) for one in shown) < 200


def test_the_api_page_has_every_name():
    names = set(re.findall(r"`(\w+)`", PAGES[ROOT / "docs" / "api.md"]))
    assert {*nearkin.__all__, *nearkin.plot.__all__} <= names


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
