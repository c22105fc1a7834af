import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import neighbors

import nearkin
from nearkin import LocalOutlierFactor

RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.standard_t(3, (2, 1500, 4))
TIED = RANDOM.integers(0, 12, (1500, 3)).astype(float)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_untied_factors_are_scikit_learns(metric):
    params = {"metric": metric, "novelty": True, "contamination": 0.1}
    ours, theirs = (one.LocalOutlierFactor(**params).fit(X) for one in (nearkin, neighbors))
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_)
    assert_allclose(ours.decision_function(QUERIES), theirs.decision_function(QUERIES), atol=1e-9)
    assert_array_equal(ours.predict(QUERIES), theirs.predict(QUERIES))


def test_with_all_tied_rows_it_is_the_original_definition():
    distances = cdist(TIED, TIED) + np.diag(np.full(len(TIED), 1e9))
    kth = np.sort(distances)[:, 19]
    is_near = distances <= kth[:, None]
    densities = 1 / np.maximum(distances, kth).mean(axis=1, where=is_near)
    factors = is_near @ densities / is_near.sum(axis=1) / densities
    assert_allclose(LocalOutlierFactor(ties="all").fit(TIED).negative_outlier_factor_, -factors)


def test_the_order_of_the_rows_changes_no_bit():
    order, model = RANDOM.permutation(len(TIED)), LocalOutlierFactor()
    expected = model.fit(TIED).negative_outlier_factor_[order]
    assert_array_equal(model.fit(TIED[order]).negative_outlier_factor_, expected)


def test_added_and_removed_rows_and_a_saved_model(tmp_path):
    model = LocalOutlierFactor(novelty=True).fit(X[:900]).partial_fit(X[900:]).remove([0, 1])
    nearkin.save(model, tmp_path / "model")
    expected = LocalOutlierFactor(novelty=True).fit(X[2:]).score_samples(QUERIES)
    for one in (model, nearkin.load(tmp_path / "model")):
        assert_array_equal(one.score_samples(QUERIES), expected)


def test_warnings_and_refusals():
    with pytest.warns(UserWarning, match="greater than the total"):
        assert LocalOutlierFactor().fit(X[:5]).n_neighbors_ == 4
    with pytest.warns(UserWarning, match="Duplicate values"):
        LocalOutlierFactor(2).fit([[0], [0], [0], [1]])
    with pytest.raises(ValueError, match="contamination must be"):
        LocalOutlierFactor(contamination=0.7).fit(X)
    assert not hasattr(LocalOutlierFactor(), "score_samples")
