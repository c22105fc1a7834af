import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from nearkin import KNeighborsClassifierCV
from nearkin.metrics.piecewise import PiecewiseLinear
from nearkin.metrics.transforms import fit_scale

RANDOM = np.random.default_rng(0)


def test_it_interpolates_and_adds_up_the_shared_coordinates():
    knots, values = np.sort(RANDOM.random((3, 5))), RANDOM.random((3, 5, 4))
    rows = np.r_[RANDOM.uniform(-1, 2, (50, 3)), knots.T]
    terms = np.array(
        [[np.interp(rows[:, j], knots[j], one) for one in values[j].T] for j in range(3)]
    )
    expected = np.hstack([terms[:, 0].T, terms[:, 1:].sum(axis=0).T])
    assert_allclose(PiecewiseLinear(knots, values).apply(rows), expected)


def test_ranks_are_the_standardised_ones_with_ties_in_the_middle():
    rows = RANDOM.lognormal(size=(60, 2)).round(1)
    expected = stats.zscore(stats.rankdata(rows, axis=0))
    assert_allclose(fit_scale("rank", rows).apply(rows), expected, atol=1e-12)


@pytest.mark.parametrize("scale", ["robust", "rank"])
@pytest.mark.parametrize("unit", [1e-300, 1, 1e130])
def test_outliers_do_not_flatten_a_column_in_any_unit(scale, unit):
    rows = np.c_[RANDOM.standard_normal(200) * unit, np.arange(200) % 9 == 0, np.full(200, 7)]
    rows[:2, 0] = 1e6 * unit
    scaled = fit_scale(scale, rows).apply(rows)
    assert 0.85 < scaled[2:, 0].std() < 1
    assert_array_equal(scaled[:, 1], rows[:, 1])
    assert np.ptp(scaled[:, 2]) == 0
    assert_array_equal(fit_scale(scale, rows[::-1]).apply(rows), scaled)


def test_sparse_rows_are_refused():
    with pytest.raises(ValueError, match="needs dense rows"):
        KNeighborsClassifierCV(scale="rank").fit(sparse.eye(9, format="csr"), np.arange(9) % 2)
