"""The examples in the manual run, and their assertions hold."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    )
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
