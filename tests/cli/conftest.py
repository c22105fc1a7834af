import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from nearkin.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False, stdin=None):
        result = CliRunner().invoke(main, [*map(str, arguments)], stdin, catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result

    return run


@pytest.fixture
def pets(tmp_path):
    """Written to pets.csv."""
    random, kind = np.random.default_rng(0), np.arange(120) % 3
    frame = pd.DataFrame(
        {
            "tag": [f"{number:03}" for number in range(120)],
            "weight": np.where(
                np.arange(120) % 17, (random.normal(size=120) + 2 * kind).round(2), np.nan
            ),
            "coat": np.where(random.random(120) < 0.3 * kind, "long", "short"),
            "born": np.datetime64("2020-01-01") + random.integers(900, size=120),
            "kind": np.array(["cat", "dog", "goat"])[kind],
        }
    )
    frame.to_csv(tmp_path / "pets.csv", index=False)
    return frame
