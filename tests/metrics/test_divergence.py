import numpy as np
import pytest

from nearkin import divergence


@pytest.mark.parametrize(
    ("p", "expected"), [(2, 2), (np.diag([2, 1]), 3), ([[2, 1], [1, 2]], 6), ([[2, 2], [0, 2]], 6)]
)
def test_from_the_origin_to_one_one(p, expected):
    assert divergence([0, 0], [1, 1], p=p) == expected


@pytest.mark.parametrize(("p", "expected"), [(0.5, 5), (1, 13), (3, 793), (np.inf, 9)])
def test_no_root_is_taken(p, expected):
    assert divergence([4, 0], [0, 9], p) == expected


def test_unsigned_differences_do_not_wrap():
    assert divergence(np.uint8([0]), np.uint8([200])) == 40_000


def test_arrays_of_points_broadcast():
    assert divergence([[0, 0], [1, 3]], [1, 1]).tolist() == [2, 4]


@pytest.mark.parametrize(
    ("x", "p", "message"),
    [
        ([0, 0, 0], 2, "x has 3 columns, but y has 2"),
        ([0, np.nan], 2, "x contains NaN.*column 1"),
        ([], 2, "x is empty"),
        ([0, 0], 0, "above 0"),
        ([0, 0], np.nan, "above 0"),
        ([0, 0], "2", "above 0"),
        ([0, 0], np.diag([1, -1]), "not positive semidefinite"),
        ([0, 0], np.diag([1e12, -1]), "not positive semidefinite"),
        ([0, 0], [[1, 2], [2, 1]], "not positive semidefinite"),
        ([0, 0], np.eye(5), "must be 2 x 2"),
    ],
)
def test_bad_input(x, p, message):
    with pytest.raises(ValueError, match=message):
        divergence(x, [1, 1], p)
