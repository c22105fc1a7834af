"""Times reading and encoding a large CSV file, a wide one, and one row."""

import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.timing import best
from nearkin import TableEncoder
from nearkin.selection.tables import ColumnOptions, dataset_of_table
from nearkin.tables.layout import ReadOptions
from nearkin.tables.read import read_table

ROWS = 1_000_000


def frames():
    random = np.random.default_rng(0)
    y = random.choice(["yes", "no"], ROWS)
    numbers = pd.DataFrame(random.standard_normal((ROWS, 10)).round(4)).add_prefix("x")
    yield "10 numbers", numbers.assign(y=y)
    counts = {f"n{j}": random.integers(10**j, size=ROWS) for j in range(1, 7)}
    words = [f"category-{number}" for number in range(12)]
    kinds = {f"c{j}": random.choice(words, ROWS) for j in range(8)}
    yield "6 numbers, 8 categories", pd.DataFrame(counts | kinds | {"y": y})
    mixed = {
        "id": np.arange(ROWS),
        "name": [f"customer, {number}" for number in range(ROWS)],
        "gappy": np.where(random.random(ROWS) < 0.1, np.nan, numbers.x0),
        "kind": kinds["c0"],
        "time": np.datetime64("2020-01-01T00:00:00") + random.integers(10**8, size=ROWS),
    }
    yield "id, quoted text, missing values, category, time", pd.DataFrame(mixed | {"y": y})


def encode(path):
    return dataset_of_table(read_table(path, ReadOptions(keeps_text=False)), ColumnOptions())


def one_row():
    """Seconds for `TableEncoder` and for a `ColumnTransformer` that does the same."""
    random, words = np.random.default_rng(0), [f"category-{number}" for number in range(12)]
    numbers = {f"n{j}": random.standard_normal(1000) for j in range(6)}
    kinds = {f"c{j}": random.choice(words, 1000) for j in range(8)}
    frame = pd.DataFrame(numbers | kinds)
    peer = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), list(numbers)),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), list(kinds)),
    )
    jobs = (partial(one.fit(frame).transform, frame[:1]) for one in (TableEncoder(), peer))
    return [min(timeit.repeat(job, number=20, repeat=10)) / 20 for job in jobs]


def wide_commands(scratch):
    """Seconds for `nearkin fit` and `nearkin predict` on 200 x 15,000, each a whole process."""
    table, model = Path(scratch) / "wide.csv", Path(scratch) / "model"
    numbers = np.random.default_rng(0).standard_normal((200, 15_000)).round(3)
    pd.DataFrame(numbers).add_prefix("x").assign(y=["yes", "no"] * 100).to_csv(table, index=False)
    command = [sys.executable, "-c", "from nearkin.cli import main; main()"]
    return [
        best(partial(subprocess.run, [*command, *arguments], check=True, capture_output=True))
        for arguments in (["fit", table, "-o", model], ["predict", model, table])
    ]


def lines(folder):
    yield "| columns beside the label | nearkin | pandas | times as long |\n|---|---|---|---|"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "table.csv"
        for name, frame in frames():
            frame.to_csv(path, index=False)
            ours, theirs = (best(partial(job, path)) for job in (encode, pd.read_csv))
            yield f"| {name} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |"
        fit, predict = wide_commands(scratch)
    storage = pd.Series(["text"]).dtype.storage  # With PyArrow's, it reads text much faster.
    yield f"\nWith pandas {pd.__version__} and {storage} strings, on the same machine."
    ours, theirs = one_row()
    yield (
        f"\n`TableEncoder.transform` of one row of 6 numbers and 8 categories takes "
        f"{ours * 1e3:.2f} ms, where a `ColumnTransformer` takes {theirs * 1e3:.2f} ms. On a CSV "
        f"file of 200 x 15,000, `nearkin fit` takes {fit:.1f} s and `nearkin predict` "
        f"{predict:.1f} s."
    )
