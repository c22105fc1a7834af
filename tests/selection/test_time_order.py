import numpy as np
import pandas as pd
import pytest

from nearkin import KNeighborsClassifierCV
from nearkin.selection.dataset import dataset_of
from nearkin.selection.splits import later_splits


def sensor_log(rows):
    """Each state lasts 20 readings. One column tells a little, and two wander with the time."""
    random = np.random.default_rng(0)
    y, walk = random.integers(2, size=rows // 20).repeat(20), random.normal(size=(rows // 20, 2))
    return np.c_[
        y + random.normal(size=rows), walk.repeat(20, axis=0) + random.normal(0, 0.01, (rows, 2))
    ], y


def test_the_estimate_is_for_later_rows_whatever_their_order():
    X, y = sensor_log(6000)
    order, times = (
        np.random.default_rng(0).permutation(3000),
        pd.date_range("2024", periods=3000, freq="h", tz="UTC"),
    )
    model = KNeighborsClassifierCV().fit(X[order], y[order], times=times[order])
    low, high = model.expected_interval_
    assert low < model.score(X[3000:], y[3000:]) < high < 0.9
    assert KNeighborsClassifierCV().fit(X[:3000], y[:3000]).expected_score_ > 0.97
    assert (
        KNeighborsClassifierCV().fit(X[:3000], y[:3000], times=range(3000)).best_score_
        == model.best_score_
    )


@pytest.mark.parametrize("times", [np.arange(100) // 7, np.arange(100) > 90, np.arange(100) > 3])
def test_no_row_sees_its_own_time_or_group(times):
    groups = np.arange(100) // 2
    splits = later_splits(dataset_of(*sensor_log(100), groups, 1, times).shuffled(0))
    assert 99 in splits[-1][1]
    for train, test in splits:
        assert times[train].max() < times[test].min()
        assert not np.isin(groups[train], groups[test]).any()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"times": [1] * 40}, "the same time"),
        ({"times": ["1/2/2024"] * 40}, "no text"),
        ({"times": [*range(39), None]}, "missing value at row 39"),
        ({"times": range(40), "groups": np.arange(40) % 2}, "but not both"),
    ],
)
def test_bad_times(given, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifierCV().fit(*sensor_log(40), **given)
