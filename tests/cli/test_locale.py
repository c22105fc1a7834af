"""The commands do not depend on the locale."""

import json

from tests.processes import output_of

ASCII_ONLY = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0, "PYTHONIOENCODING": None}


def test_the_commands_in_a_locale_that_is_not_utf_8(tmp_path):
    """Python also warns here of any file that is opened in the locale's encoding."""
    table, out = tmp_path / "table.csv", tmp_path / "out.csv"
    lines = [f"{row},{row % 7},{['blå', '日本'][row > 9]}\n" for row in [*range(20)] * 2]
    table.write_text("".join(["Größe,b,kind\n", *lines]), encoding="utf-8")
    code = """
    import sys, warnings
    from nearkin.cli import main

    warnings.filterwarnings("error", category=EncodingWarning, module="nearkin")
    table, folder = sys.argv[1:]
    for command in (
        ["fit", table, "-o", folder + "/model", "--report", folder + "/report.html"],
        ["predict", folder + "/model", table, "-o", folder + "/out.csv"],
        ["audit", table, "--json"],
    ):
        assert not main(command, standalone_mode=False)
    """
    printed = output_of(code, table, tmp_path, **ASCII_ONLY, PYTHONWARNDEFAULTENCODING=1)
    assert r"\u65e5\u672c" in printed
    audit = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))
    assert audit["classes"] == ["blå", "日本"]
    assert out.read_text(encoding="utf-8").splitlines()[1].startswith("0,0,blå,blå,")
    assert "Größe" in (tmp_path / "report.html").read_text(encoding="utf-8")
