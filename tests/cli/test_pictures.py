import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")]
)
def test_each_format(run, pets, suffix, start):
    run("plot", "regions", "pets.csv", "-k", 1, "-k", 5, "--shade", "-o", f"a.{suffix}")
    run("plot", "contours", "-p", "[[2,1],[1,2]]", "-o", f"b.{suffix}")
    assert all(Path(f"{name}.{suffix}").read_bytes().startswith(start) for name in "ab")


def test_what_cannot_be_drawn(run, pets):
    assert ".png" in run("plot", "contours", "-o", "a.txt", fails=True).stderr
    result = run("plot", "regions", "pets.csv", "--columns", "coat,born", "-o", "a.png", fails=True)
    assert "two numeric columns" in result.stderr
    assert "is an input" in run("evaluate", "pets.csv", "--report", "pets.csv", fails=True).stderr


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
def test_the_report_in_a_browser(run, pets):
    kinds = pets.kind.replace({"cat": "<b>cat</b>", "dog": "$x^$"})
    table = pets.assign(kind=kinds, coat="<i>" + pets.coat).rename(columns={"weight": "<b>$w^$"})
    table.to_csv("odd.csv", index=False)
    run("evaluate", "odd.csv", "--report", "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_viewport_size({"width": 360, "height": 700})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("report.html").resolve().as_uri())
        assert page.locator(".verdict").is_visible()
        assert (
            page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        )

        suspect = page.locator("details").first
        assert not suspect.locator("table").is_visible()
        suspect.locator("summary").click()
        assert suspect.locator("tr:visible").count() == 10  # A header, the row, and eight voters.
        assert "<b>$w^$" in suspect.inner_text()
        assert page.locator("b, i, script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert [url for url in requests if not url.startswith(("file:", "data:"))] == []
