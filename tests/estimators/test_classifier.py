import numpy as np
import pytest

from nearkin import KNeighborsClassifier


def test_iris(iris):
    model = KNeighborsClassifier(1).fit(*iris)
    assert model.predict([[3.3, 2.5, 5.5, 1.7]]).tolist() == [3]
    assert model.score(*iris) == 1


def test_timestamps_a_second_apart():
    X = np.pad([[1.7e9], [1.7e9 + 3], [1.7e9 + 2]], [(0, 0), (0, 19)])
    distances, rows = KNeighborsClassifier(1).fit(X[:2], ["a", "b"]).kneighbors(X[2:])
    assert (distances.item(), rows.item()) == (1, 1)


@pytest.mark.parametrize("count", [1, 64_000])
def test_float32_far_from_the_origin(count):
    model = KNeighborsClassifier(2).fit(np.float32([[10003, 10000], [10001, 10000]]), ["a", "b"])
    distances, rows = model.kneighbors(np.full((count, 2), 10000, np.float32))
    assert (distances == [1, 3]).all()
    assert (rows == [1, 0]).all()
