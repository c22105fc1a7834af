"""Rows keep their labels, weights and groups, although Dask's shuffles change their order."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsRegressor

RANDOM = np.random.default_rng(0)
SHOP = RANDOM.integers(20, size=600)
TABLE = pd.DataFrame({"key": np.arange(600), "tier": RANDOM.integers(9, size=600), "shop": SHOP})
TABLE = TABLE.assign(a=SHOP * 10 + RANDOM.random(600), b=RANDOM.random(600), label=SHOP % 2)
TABLE["weight"] = 1 - TABLE.label  # With the right weights, only class 0 is left.


def merged(frame, **options):
    labels = dd.from_pandas(TABLE[["key", "label"]], 2)
    return frame.drop(columns="label").merge(labels, on="key", broadcast=False, **options)


SHUFFLES = {
    "merge": merged,
    "set_index": lambda frame: frame.set_index("tier"),
    "sort_values": lambda frame: frame.sort_values("tier"),
}


# Dask shuffles in one way on a cluster, and in another without.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheduler", "shuffle"),
    [
        ("cluster", "merge"),
        ("no cluster", "merge"),
        ("no cluster", "set_index"),
        ("no cluster", "sort_values"),
    ],
    indirect=["scheduler"],
)
def test_a_shuffled_frame(scheduler, shuffle):
    frame = SHUFFLES[shuffle](dd.from_pandas(TABLE, 3))
    X, y = frame[["a", "b"]], frame.label
    tuned = KNeighborsClassifierCV(1, weights="uniform", p=2, scale=None)
    assert tuned.fit(X, y).best_score_ == 1
    assert KNeighborsClassifier().fit(X, y).score(X, y) == 1
    assert KNeighborsRegressor().fit(X, y).score(X, y) == 1
    assert not KNeighborsRegressor().fit(X, y, frame.weight).predict(TABLE[["a", "b"]]).any()
    assert KNeighborsClassifier().partial_fit(X, y).score(X, y) == 1
    assert make_pipeline(nearkin.TableEncoder(scale=False), tuned).fit(X, y).score(X, y) == 1
    assert nearkin.audit(X, y, scale=None).suspicion.max() == -1
    assert nearkin.MetricLearner("diagonal").fit(X, y).feature_weights_[0] > 1.9
    # Without its own shop, a row's nearest are those of the next shops, which have the other label.
    assert nearkin.leave_one_out(X, y, groups=frame.shop).accuracy == 0
    assert tuned.fit(X, y, frame.shop).best_score_ == 0
    assert nearkin.plot.confusion(y, frame.shop % 2, ax=Figure()).counts.trace() == 600


def test_a_shuffle_on_disk_that_the_user_asked_for():
    frame = merged(dd.from_pandas(TABLE, 6), shuffle_method="disk")
    X, y = frame[["a", "b"]], frame.label
    assert KNeighborsClassifier().fit(X, y).score(X, y) == 1
    assert KNeighborsRegressor().fit(X, y).score(X, y) == 1


def test_rows_that_come_in_a_new_order_each_time_are_refused():
    frame = dd.from_pandas(TABLE, 3).map_partitions(lambda part: part.sample(frac=1))
    X, y = frame[["a", "b"]], frame.label
    assert KNeighborsRegressor().fit(X, y).score(X, y) == 1
    with pytest.raises(ValueError, match=r"another order.*persist"):
        KNeighborsClassifierCV().fit(X, y)
    with pytest.raises(ValueError, match=r"another order.*persist"):
        nearkin.leave_one_out(X, y, groups=frame.shop)


@pytest.mark.parametrize(
    "kind", [KNeighborsClassifier, KNeighborsRegressor, KNeighborsClassifierCV]
)
def test_arrays_from_separate_shuffles_are_refused(kind):
    frame = merged(dd.from_pandas(TABLE, 6))
    with pytest.raises(ValueError, match=r"separate shuffles.*persist"):
        kind().fit(frame[["a", "b"]].values, frame.label.values)
    frame = frame.persist()
    X, y = frame[["a", "b"]].values, frame.label.values
    assert kind().fit(X, y).score(X, y) == 1
