"""Times each command as a whole process."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import kinds
from benchmarks.timing import best, seconds

IRIS = Path(__file__).parents[1] / "examples" / "iris.txt"
NEARKIN = Path(sys.executable).with_name("nearkin")
ROWS = 500_000


def _run(*command, **variables):
    environment = os.environ | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run(command, check=True, capture_output=True, env=environment)


def _large_table(path):
    X = kinds.embedded(np.random.default_rng(0), (ROWS, 12))
    frame = pd.DataFrame(X.round(4)).add_prefix("x")
    frame.assign(y=np.array(["a", "b", "c"])[X[:, :3].argmax(axis=1)]).to_csv(path, index=False)
    return path


def _commands(table, folder):
    model = folder / f"{table.stem}.model"
    return {
        "evaluate": ("evaluate", table),
        "evaluate -k 5 -p 2 --scale none": (
            "evaluate",
            table,
            "-k",
            "5",
            "-p",
            "2",
            "--scale",
            "none",
        ),
        "fit": ("fit", table, "-o", model),
        "predict": ("predict", model, table, "-o", folder / "predicted.csv"),
        "audit": ("audit", table),
        "plot regions": ("plot", "regions", table, "-o", folder / "regions.png"),
    }


def lines(folder):
    yield f"| command | iris | {ROWS:,} x 12 |\n|---|---|---|"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tables = [
            _commands(table, scratch) for table in (IRIS, _large_table(scratch / "large.csv"))
        ]
        for command in tables[0]:
            times = (best(partial(_run, NEARKIN, *table[command])) for table in tables)
            yield f"| `{command}` | {' | '.join(f'{time:.2f}' for time in times)} |"
        cold = seconds(
            partial(_run, NEARKIN, "evaluate", IRIS, NUMBA_CACHE_DIR=str(scratch / "cache"))
        )
    importing = best(partial(_run, sys.executable, "-c", "import sklearn.neighbors"))
    yield f"\nWith no compiled kernels yet, `evaluate` on iris takes {cold:.1f} s."
    yield f"Importing `sklearn.neighbors` takes {importing:.2f} s."
