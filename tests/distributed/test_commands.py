"""The commands on several Parquet files, with and without a cluster."""

import json
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import nearkin
from nearkin.cli import main
from nearkin.distributed import chunks
from nearkin.model.file import load_model
from nearkin.search.index import RunOptions
from nearkin.selection import tables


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
    for number, start in enumerate(range(0, 600, 150), 8):  # As text, 10 sorts before 8.
        # It has its index, as Dask writes it.
        frame[start : start + 150].to_parquet(
            tmp_path / "parts" / f"part.{number}.parquet", index=True
        )
    return tmp_path


@pytest.mark.parametrize("source", ["parts", "parts/part.*.parquet"])
def test_files_are_one_table_in_the_order_of_their_numbers(folder, source):
    run("fit", folder / "whole.parquet", "-o", folder / "model")
    for command in (["evaluate", "--json"], ["audit", "--json"], ["predict", folder / "model"]):
        assert run(*command, folder / source) == run(*command, folder / "whole.parquet")


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--group", "shop", "-k", "3"]])
def test_a_cluster_gives_the_same_results(folder, cluster, options):
    address, parts = ["--scheduler", cluster.scheduler_address], folder / "parts"
    fit = ["fit", parts, "--json", "-p", "2", "--test", folder / "whole.parquet", *options, "-o"]
    assert run(*fit, folder / "spread", *address) == run(*fit, folder / "local")
    # Only a local fit keeps the untransformed rows, which explanations show.
    local = nearkin.load(folder / "local")
    local[-1]._model = replace(local[-1]._model, inputs=None)
    for name, model in [("bare", local), ("again", nearkin.load(folder / "spread"))]:
        nearkin.save(model, folder / name)
    assert (folder / "again").read_bytes() == (folder / "bare").read_bytes()
    for command in (
        ["predict", folder / "local", parts, "--proba", "--explain"],
        ["audit", parts, "--json"],
    ):
        assert run(*command, *address) == run(*command)


@pytest.mark.slow
def test_the_report_is_the_same_on_a_cluster(folder, cluster):
    command = ["evaluate", folder / "parts", "-k", 5, "-p", 2, "--report"]
    pages = []
    for options in ([], ["--scheduler", cluster.scheduler_address]):
        run(*command, folder / "page", *options)
        pages.append(re.sub(r"Made on \S+", "", (folder / "page").read_text(encoding="utf-8")))
    assert pages[0] == pages[1]


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
def test_a_saved_model_is_spread_over_the_workers(tmp_path, client, monkeypatch, metric):
    X = np.random.default_rng(0).random((100_000, 40))
    fitted = nearkin.KNeighborsClassifier(metric=metric).partial_fit(
        X, X[:, 0] // 0.5 + 1, classes=[0]
    )
    nearkin.save(fitted, tmp_path / "model")
    monkeypatch.setattr(chunks, "CHUNK_CELLS", X.size // 20)
    load_model(tmp_path / "model", RunOptions(), on_cluster=True)  # Imports take memory too.
    tracemalloc.start()
    try:
        model = load_model(tmp_path / "model", RunOptions(), on_cluster=True)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 2
    finally:
        tracemalloc.stop()
    held = client.who_has(client.futures_of(model.index.shards))
    assert [len(workers) for workers in held.values()] == [1] * 20
    assert len(set(map(tuple, held.values()))) == 2
    assert_array_equal(model.predict_proba(X[:50] + 0.1)[0], fitted.predict_proba(X[:50] + 0.1))


def test_columns_of_a_large_table_are_decided_on_a_sample(folder, cluster, monkeypatch):
    monkeypatch.setattr(tables, "SAMPLE_CELLS", 1000)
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
        ("*.csv", "no file in"),
        (".", "cannot be one table"),
        ("*.parquet", "cannot be one table"),
    ],
)
def test_files_that_are_not_one_table(folder, source, message):
    (folder / "notes.txt").write_text("a,b\n1,2\n")
    pd.DataFrame({"other": [1]}).to_parquet(folder / "zebra.parquet")
    result = CliRunner().invoke(main, ["evaluate", str(folder / source)])
    assert result.exit_code == 1
    assert message in result.stderr
