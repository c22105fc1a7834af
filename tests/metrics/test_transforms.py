import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.metrics.transforms import standard_scaling
from nearkin.support.sparse import as_sparse
from tests import awkward


@pytest.mark.parametrize("kind", awkward.KINDS)
@pytest.mark.parametrize("convert", [np.array, as_sparse])
def test_statistics_do_not_depend_on_row_order(kind, convert):
    random = np.random.default_rng(0)
    X = kind(random, (3000, 5))
    scaling, shuffled = (standard_scaling(convert(rows)) for rows in (X, random.permutation(X)))
    assert_array_equal(scaling.divisors, shuffled.divisors)
    assert_array_equal(scaling.centres, shuffled.centres)
    assert_allclose(scaling.divisors, np.where(np.ptp(X, axis=0), X.std(axis=0), 1), rtol=1e-9)


@pytest.mark.parametrize("convert", [np.array, as_sparse])
def test_a_constant_column_is_not_blown_up(convert):
    assert standard_scaling(convert(np.full((7, 1), 0.1))).divisors == 1
