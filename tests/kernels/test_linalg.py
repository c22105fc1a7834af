import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.kernels import cpu, linalg

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("isa", cpu.FASTEST_FIRST, ids=lambda isa: isa.name)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, lambda a: a[::-1].copy()[::-1]])
def test_a_product_with_any_width_of_vector(monkeypatch, isa, dtype, layout):
    monkeypatch.setattr(cpu, "fastest", lambda: isa)
    monkeypatch.setattr(linalg, "MOST_MULTIPLICATIONS", 5000)
    for rows, inner, columns in [(1, 1, 1), (5, 9, 3), (7, 1, 33), (61, 40, 64), (0, 3, 2)]:
        left, right = (RANDOM.integers(-9, 9, shape) for shape in [(rows, inner), (inner, columns)])
        found = linalg.product(layout(left.astype(dtype)), layout(right.astype(dtype)))
        assert_array_equal(found, (left @ right).astype(dtype), strict=True)


def test_a_row_of_a_product_is_the_same_in_any_batch():
    left, right = RANDOM.random((50, 70)), RANDOM.random((70, 20))
    assert_array_equal(linalg.product(left[17:18], right), linalg.product(left, right)[17:18])


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (4, 0), (9, 9), (9, 4), (300, 300), (300, 170)])
def test_the_pseudo_inverse_is_lapacks(size, rank):
    root = RANDOM.standard_normal((size, rank + 20 * (rank == size)))
    expected = np.linalg.pinv(root @ root.T, 1e-11, hermitian=True)
    assert_allclose(linalg.pseudo_inverse(root @ root.T, 1e-9), expected, atol=1e-9)


def test_dependent_rows_become_zero():
    rows = linalg.orthonormal_rows(np.array([[3.0, 4, 0], [6, 8, 0], [0, 0, 0], [3, 4, 2]]))
    assert_allclose(rows, [[0.6, 0.8, 0], [0, 0, 0], [0, 0, 0], [0, 0, 1]], atol=1e-15)


def test_the_leading_eigenvectors():
    vectors = np.linalg.qr(RANDOM.standard_normal((12, 12))).Q
    found = linalg.leading_eigenvectors(vectors * 0.5 ** np.arange(12) @ vectors.T, 3, 40)
    assert_allclose(abs(found @ vectors), np.eye(3, 12), atol=1e-9)
