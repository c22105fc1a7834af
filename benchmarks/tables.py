"""Times reading and encoding a large CSV file."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import best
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


def lines(folder):
    yield "| columns beside the label | nearkin | pandas | times as long |\n|---|---|---|---|"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "table.csv"
        for name, frame in frames():
            frame.to_csv(path, index=False)
            ours, theirs = (best(partial(job, path)) for job in (encode, pd.read_csv))
            yield f"| {name} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |"
    storage = pd.Series(["text"]).dtype.storage  # With PyArrow's, it reads text much faster.
    yield f"\nWith pandas {pd.__version__} and {storage} strings, on the same machine."
