"""The commands under other shells, environments and settings."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click.core
import pytest

from nearkin.cli import main
from tests.conftest import IRIS
from tests.processes import output_of

COMMAND = "from nearkin.cli import main; main()"


def test_a_report_under_jupyters_backend_and_a_matplotlibrc(run, tmp_path):
    settings = tmp_path / "matplotlibrc"
    settings.write_text("text.usetex: True\nsvg.image_inline: False\ntext.color: white\n")
    jupyter = {"MPLBACKEND": "module://matplotlib_inline.backend_inline", "MATPLOTLIBRC": settings}
    command = ["evaluate", IRIS, "-k", 3, "--report", "page"]
    run(*command)
    plain = Path("page").read_text(encoding="utf-8").partition("Made on")[0]
    for environment in (jupyter, {"MPLBACKEND": "inline"}):
        Path("page").unlink()
        output_of(COMMAND, *command, **environment)
        assert Path("page").read_text(encoding="utf-8").partition("Made on")[0] == plain


@pytest.mark.skipif(sys.platform == "win32", reason="there is no /dev here")
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link"])
def test_writing_to_standard_output_by_name_appends(run, tmp_path, name):
    run("fit", IRIS, "-k", 1, "-o", "model")
    (tmp_path / "link").symlink_to("/dev/stdout")
    (tmp_path / "log").write_text("earlier\n")
    with open("log", "ab") as log:
        for command, status in [(["predict", "model"], 0), (["fit", "-k", "1"], 1)]:
            arguments = [sys.executable, "-c", COMMAND, *command, IRIS, "-o", name]
            assert (
                subprocess.run(arguments, stdout=log, stderr=subprocess.PIPE).returncode == status
            )
    assert (tmp_path / "log").read_text() == "earlier\n" + run("predict", "model", IRIS).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", IRIS, "-k", 20, "-k", 10], "-k/--n-neighbors is given 2 times"),
        (["fit", IRIS, "-o", "a", "--output=b"], "-o/--output is given 2 times"),
        (["audit", IRIS, "--header", "--no-header"], "--header/--no-header is given 2 times"),
        (["plot", "contours", "-o", "a.png", "-o", "b.png"], "is given 2 times"),
        (["evaluate", IRIS, "--class-weight", "1=2,1=3"], "gives one class two weights"),
    ],
)
def test_a_second_value_is_not_taken_silently(run, arguments, message):
    assert message in run(*arguments, fails=True).stderr


def test_a_pattern_reaches_the_reader_on_windows(run, pets, monkeypatch, capsys):
    pets[:60].to_parquet("a.parquet")
    pets[60:].to_parquet("b.parquet")
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["nearkin", "audit", "*.parquet"])
    main(standalone_mode=False)
    assert capsys.readouterr().out.startswith("120 rows")
