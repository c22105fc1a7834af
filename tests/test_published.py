"""Published results on public data. They run when NEARKIN_DATA names a folder of the .npz files."""

import os
from pathlib import Path

import numpy as np
import pytest

from nearkin import KNeighborsClassifier

CORRECT_TEST_ROWS = {  # For k = 1, 2, ...
    # Alpaydin and Kaynak
    "optdigits": [1761, 1750, 1758, 1754, 1759, 1757, 1755, 1755, 1756, 1753, 1759],
    "mnist": [9691],  # LeCun, Cortes, Burges
    "vowel": [260],  # Deterding; Robinson
    "ucr_GunPoint": [137],  # Ratanamahatana, Keogh
}


@pytest.mark.skipif("NEARKIN_DATA" not in os.environ, reason="NEARKIN_DATA is not set")
@pytest.mark.parametrize("name", CORRECT_TEST_ROWS)
def test_the_published_figure(name):
    with np.load(Path(os.environ["NEARKIN_DATA"]) / f"{name}.npz") as data:
        model = KNeighborsClassifier(ties="first").fit(data["X"], data["y"])
        for k, expected in enumerate(CORRECT_TEST_ROWS[name], start=1):
            predictions = model.set_params(n_neighbors=k).predict(data["X_test"])
            assert (predictions == data["y_test"]).sum() == expected
