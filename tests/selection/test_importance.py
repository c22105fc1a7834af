import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from nearkin import KNeighborsClassifierCV, TableEncoder
from tests.selection.test_learning import hidden_in_noise


@pytest.mark.parametrize("grid", [{}, {"learn_metric": "full"}, {"p": 2, "scale": "rank"}])
def test_columns_that_matter_only_together_are_found(grid):
    shares = (
        KNeighborsClassifierCV(**grid).fit(*hidden_in_noise(600, columns=6)).feature_importances_
    )
    assert shares.sum() == pytest.approx(1)
    assert shares[:2].min() > 3 * shares[2:].max()


def test_a_column_that_the_distance_drowns_does_not_matter():
    model = KNeighborsClassifierCV(p=2, scale=None).fit(*hidden_in_noise(600, columns=6))
    assert model.feature_importances_[:2].sum() < 0.01


def test_very_wide_rows_are_judged_a_column_at_a_time():
    X, y = np.random.default_rng(0).standard_normal((60, 1500)), np.arange(60) % 2
    X[:, 77] += 3 * y
    assert KNeighborsClassifierCV(p=2).fit(X, y).feature_importances_.argmax() == 77
    assert KNeighborsClassifierCV(p=2).fit(sparse.csr_array(X), y).feature_importances_ is None


def test_the_encoder_adds_up_a_columns_outputs():
    encoder = TableEncoder().fit(pd.DataFrame({"size": [1.5, 2, 4] * 3, "coat": list("abc") * 3}))
    assert list(encoder.sum_by_column([4, 1, 2, 3]).items()) == [("coat", 6), ("size", 4)]
    with pytest.raises(ValueError, match=r"shape \(4,\)"):
        encoder.sum_by_column([1, 2])


def test_the_column_behind_a_very_rare_class_is_found():
    X = np.random.default_rng(0).standard_normal((70_000, 3))
    model = KNeighborsClassifierCV(p=2).fit(X, X[:, 0] > np.sort(X[:, 0])[-41])
    assert model.feature_importances_.argmax() == 0 < model.feature_importances_.sum()


def test_columns_that_stand_in_for_each_other_all_get_a_share():
    random = np.random.default_rng(0)
    y = np.arange(150) % 3
    X = np.c_[6 * np.eye(3)[y].repeat(5, axis=1), np.zeros((150, 3))] + random.normal(
        size=(150, 18)
    )
    shares = KNeighborsClassifierCV(5, p=2, scale=None).fit(X, y).feature_importances_
    assert shares[15:].max() < 0.01 < 0.04 < shares[:15].min() < shares.max() < 0.1
