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
