import gc
from pathlib import Path

import numpy as np
import pytest

IRIS = Path(__file__).parents[1] / "examples" / "iris.txt"


@pytest.fixture
def iris_text():
    return IRIS.read_text(encoding="utf-8")


@pytest.fixture
def iris():
    table = np.loadtxt(IRIS, skiprows=1)
    return table[:, :4], table[:, 4].astype(int)


def pytest_collection_finish():
    """Spares the garbage collector from going over the libraries and the tests again and again."""
    gc.freeze()
    gc.set_threshold(50_000)
