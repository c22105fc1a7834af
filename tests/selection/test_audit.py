import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import average_precision_score

from nearkin import audit, leave_one_out


def flipped(y, seed):
    random, noisy = np.random.default_rng(seed), y.copy()
    rows = random.choice(len(y), len(y) // 20, replace=False)
    noisy[rows] = (y[rows] + random.integers(1, y.max() + 1, len(rows))) % (y.max() + 1)
    return noisy


def test_flipped_digits_come_first_and_get_their_label_back():
    X, y = load_digits(return_X_y=True)
    noisy = flipped(y, 0)
    result = audit(X, noisy)
    assert average_precision_score(noisy != y, result.suspicion) >= 0.98
    assert (result.suggested == y)[noisy != y].mean() > 0.95
    assert (np.diff(result.suspicion[result.ranking]) <= 0).all()


def test_columns_of_unlike_scale_are_scaled():
    assert audit(*load_wine(return_X_y=True)).params["scale"] == "standard"


def test_suspicion_is_the_leave_one_out_margin(iris):
    X, y = iris
    shares = leave_one_out(X, y, 15, weights="distance").probabilities
    is_own = y[:, None] == [1, 2, 3]
    result = audit(X, y, scale=None)
    assert_allclose(result.suspicion, (shares * ~is_own).max(axis=1) - shares[is_own])
    assert_array_equal(result.suggested != y, result.suspicion > 0)


def test_small_classes_are_not_all_suspect():
    y = np.arange(200) // 4
    result = audit(np.c_[10 * y + np.arange(200) % 4], y)
    assert (result.suspicion == -1).all()


def test_among_equal_suspects_the_one_amid_another_class_comes_first():
    X = np.r_[np.arange(30), 1000 + np.arange(30), -300, 10.5][:, None]
    result = audit(X, [0] * 30 + [1] * 32, 3, scale=None)
    assert result.suspicion[60:].tolist() == [1, 1]
    assert result.ranking[:2].tolist() == [61, 60]
