import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin import KNeighborsClassifier, leave_one_out
from tests import awkward


@pytest.mark.parametrize("p", [2, np.eye(4)])
def test_iris(iris, p):
    result = leave_one_out(*iris, p=p)
    assert result.accuracy == 0.96
    assert result.confusion.tolist() == [[50, 0, 0], [0, 47, 3], [0, 3, 47]]
    assert result.classes.tolist() == [1, 2, 3]


def test_a_duplicate_is_a_real_neighbour():
    result = leave_one_out(np.zeros((4, 1)), list("abbb"))
    assert result.predictions.tolist() == list("bbbb")
    assert result.confusion.tolist() == [[0, 1], [0, 3]]


@pytest.mark.parametrize("ties", ["share", "first", "all"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_it_equals_refitting_without_each_row(ties, weights):
    random = np.random.default_rng(0)
    X, y = awkward.ties(random, (60, 3)), random.integers(3, size=60)
    result = leave_one_out(X, y, 4, ties=ties, weights=weights, p=1)
    for row in range(60):
        model = KNeighborsClassifier(4, ties=ties, weights=weights, p=1)
        model.fit(np.delete(X, row, axis=0), np.delete(y, row))
        assert_array_equal(result.probabilities[[row]], model.predict_proba(X[[row]]))
        assert result.predictions[row] == model.predict(X[[row]])


def test_probabilities_of_very_many_classes():
    result = leave_one_out(np.arange(600)[:, None] // 2, np.arange(600) // 2)
    assert_array_equal(result.probabilities, np.eye(300).repeat(2, axis=0))


def test_k_must_leave_a_row_out():
    with pytest.raises(ValueError, match="n_neighbors = 3, n_samples_fit = 3"):
        leave_one_out([[0], [1], [2]], list("aab"), 3)
