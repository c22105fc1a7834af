"""Makes the manual's pictures and the teaching notebook anew, from its pages.

uv run python docs/refresh.py
"""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib as mpl
import nbformat
from matplotlib import pyplot
from playwright.sync_api import sync_playwright

from nearkin.cli import main

DOCS = Path(__file__).resolve().parent
IMAGES, EXAMPLES = DOCS / "images", DOCS.parent / "examples"


def teaching():
    """The page's text and code become the notebook's cells, and its figures the page's pictures."""
    text = (DOCS / "guide" / "teaching.md").read_text(encoding="utf-8")
    text = re.sub(r"!\[.*\n|This is also a notebook:(?s:.*?)figures\.\n\n", "", text)
    cells, names = [], {}
    for place, part in enumerate(re.split(r"```python\n(.*?)```", text, flags=re.DOTALL)):
        make = nbformat.v4.new_code_cell if place % 2 else nbformat.v4.new_markdown_cell
        cells += [make(part.strip(), id=f"cell-{place}")] * bool(part.strip())
        if place % 2:
            exec(part, names)
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
    nbformat.write(notebook, EXAMPLES / "teaching.ipynb")
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(IMAGES / f"teaching-{number}.png", dpi=80)


def speed():
    """The ratios of the first table of the page on performance."""
    table = (DOCS / "performance.md").read_text(encoding="utf-8").partition("<!-- end -->")[0]
    rows = re.findall(r"^\| (\w+) \| ([\d,]+ x [\d,]+),.* \*\*([\d.]+)x", table, re.MULTILINE)
    rows.sort(key=lambda row: float(row[2]))
    figure, ax = pyplot.subplots(figsize=(6.4, 3.2), layout="constrained")
    names = [f"{name} ({shape})" for name, shape, _ in rows]
    bars = ax.barh(names, [float(ratio) for *_, ratio in rows], color="#0072B2")
    ax.bar_label(bars, fmt="%.1fx", padding=3)
    ax.axvline(1, color="#222222", lw=1, ls="--")
    ax.set_xlabel("times as fast as the fastest other library")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(IMAGES / "speed.png", dpi=100)


def report():
    """The top of the page that the first walk-through writes."""
    options = "--drop written_off --id loan_id --cost default:repaid=5 --report loans.html"
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        sync_playwright() as tool,
    ):
        main(["evaluate", str(EXAMPLES / "loans.csv"), *options.split()], standalone_mode=False)
        page = tool.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1500, "height": 800})
        page.goto(Path("loans.html").resolve().as_uri())
        # The page is laid out in columns, so that one picture shows more of it.
        style = "max-width: none; height: 770px; columns: 3; column-fill: auto; column-gap: 2.5rem"
        page.evaluate("style => document.body.style.cssText = style", style + "; font-size: 14px")
        page.screenshot(path=IMAGES / "report.png")


if __name__ == "__main__":
    mpl.use("Agg")
    teaching()
    speed()
    report()
