"""Conformal sets and novelty."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import nearkin
from nearkin import KNeighborsClassifierCV
from nearkin.model.uncertainty import own_excesses


def clouds(rows, spread, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(3, size=rows)
    return np.eye(4)[y] + spread * random.standard_normal((rows, 4)), y


@pytest.mark.parametrize("spread", [0.15, 0.6])  # With the first, nearly every vote is unanimous.
@pytest.mark.parametrize("settings", [{}, {"cv": 3, "p": 2}])
def test_sets_cover_and_novelty_is_even(spread, settings):
    model, (X, y) = (
        KNeighborsClassifierCV(**settings).fit(*clouds(2000, spread)),
        clouds(5000, spread, 1),
    )
    for coverage in (0.8, 0.9, 0.95):
        assert model.predict_set(X, coverage)[range(5000), y].mean() == pytest.approx(
            coverage, abs=0.025
        )
    assert_allclose(
        np.quantile(model.novelty(X), [0.1, 0.5, 0.9]),
        [0.1, 0.5, 0.9],
        atol=0.12 if settings else 0.04,
    )


def test_too_few_rows_to_promise_the_coverage():
    X, y = clouds(15, 0.1)
    assert KNeighborsClassifierCV().fit(X, y).predict_set(X, 0.95).all()


@pytest.mark.parametrize("scale", ["auto", None, "robust", "rank"])
def test_a_wild_value_is_strange_in_a_column_that_does_not_matter(scale):
    X, y = clouds(500, 0.3)
    queries = np.array([[1, 0, 0, 0], [1, 0, 0, 2500], [1, 0, 0, -1e150]])
    ordinary, *wild = (
        KNeighborsClassifierCV(scale=scale).fit(X, y).novelty(queries[:, :4] * [1, 1, 1, 0.1])
    )
    assert ordinary < 0.5
    assert wild == [1, 1]


def test_each_rows_excess_over_the_others():
    rows = np.array([[0, 5, 1], [1, 5, 1], [2, 5, 1], [8, 5, 9]], np.float32)
    assert own_excesses(rows).tolist() == [1 / 7, 0, 0, 3]


def test_groups_are_withheld_from_the_record():
    centres, y = clouds(300, 0.5)
    X = centres.repeat(6, axis=0) + np.random.default_rng(0).normal(0, 1e-3, (1800, 4))
    model = KNeighborsClassifierCV(p=2).fit(X, y.repeat(6), np.arange(1800) // 6)
    assert np.median(model.novelty(clouds(999, 0.5, 1)[0])) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_they_are_saved_and_ignore_the_order_of_the_rows(convert, tmp_path):
    (X, y), queries = clouds(300, 0.5), convert(clouds(200, 0.7, 1)[0])
    model = KNeighborsClassifierCV().fit(convert(X), y)
    nearkin.save(KNeighborsClassifierCV().fit(convert(X[::-1]), y[::-1]), tmp_path / "model")
    other = nearkin.load(tmp_path / "model")
    assert_array_equal(other.novelty(queries), model.novelty(queries))
    assert_array_equal(other.predict_set(queries), model.predict_set(queries))


@pytest.mark.parametrize("coverage", [0, 1, 90, True, "0.9", np.nan])
def test_a_bad_coverage(coverage):
    X, y = clouds(30, 0.3)
    with pytest.raises(ValueError, match="between 0 and 1"):
        KNeighborsClassifierCV(3, p=2).fit(X, y).predict_set(X, coverage)
