"""The commands on several Parquet files, with and without a cluster."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from nearkin.cli import main
from nearkin.jobs import spreading


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"size": random.integers(40, size=600) * 5.0, "colour": random.choice(["red", "blue"], 600)}
    )
    frame["shop"] = random.integers(30, size=600)
    frame["kind"] = np.where(frame["size"] + random.normal(0, 40, 600) > 100, "big", "small")
    frame.loc[5, "size"], frame.loc[300, "kind"] = np.nan, None
    frame.to_parquet(tmp_path / "whole.parquet")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "_SUCCESS").touch()
    for number, start in enumerate(range(0, 600, 50)):  # With its index, as Dask writes it.
        frame[start : start + 50].to_parquet(
            tmp_path / "parts" / f"part.{number}.parquet", index=True
        )
    return tmp_path


@pytest.mark.parametrize("source", ["parts", "parts/part.*.parquet"])
def test_files_are_one_table_in_the_order_of_their_numbers(folder, source):
    run("fit", folder / "whole.parquet", "-o", folder / "model")
    for command in (["evaluate", "--json"], ["audit", "--json"], ["predict", folder / "model"]):
        assert run(*command, folder / source) == run(*command, folder / "whole.parquet")


@pytest.mark.parametrize("options", [[], ["--group", "shop", "-k", "3"]])
def test_a_cluster_gives_the_same_results(folder, cluster, options):
    address, parts = ["--scheduler", cluster.scheduler_address], folder / "parts"
    fit = ["fit", parts, "--json", "-p", "2", "--test", folder / "whole.parquet", *options, "-o"]
    assert run(*fit, folder / "spread", *address) == run(*fit, folder / "local")
    assert (folder / "spread").read_bytes() == (folder / "local").read_bytes()
    for command in (["predict", folder / "local", parts, "--proba"], ["audit", parts, "--json"]):
        assert run(*command, *address) == run(*command)


def test_columns_of_a_large_table_are_decided_on_a_sample(folder, cluster, monkeypatch):
    monkeypatch.setattr(spreading, "SAMPLE_CELLS", 1000)
    found = json.loads(
        run(
            "evaluate",
            folder / "parts",
            "--json",
            "-k",
            "9",
            "-p",
            "2",
            "--scheduler",
            cluster.scheduler_address,
        )
    )
    assert found["rows"] == 599
    assert found["notes"][:2] == [
        "decided what the columns are from one row in 3",
        "dropped 1 row without a label",
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("*.csv", "no Parquet file"),
        (".", "only if all are Parquet"),
        ("*.parquet", "cannot be read"),
    ],
)
def test_files_that_are_not_one_table(folder, source, message):
    (folder / "notes.txt").write_text("a,b\n1,2\n")
    pd.DataFrame({"other": [1]}).to_parquet(folder / "zebra.parquet")
    result = CliRunner().invoke(main, ["evaluate", str(folder / source)])
    assert result.exit_code == 1
    assert message in result.stderr
