"""The estimators in which all the rows within a radius vote."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors

import nearkin
from nearkin import RadiusNeighborsClassifier, RadiusNeighborsRegressor

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 9, (3000, 3)) / 8  # With many duplicates and ties.
Y, TARGETS = RANDOM.integers(0, 4, (3000, 2)), RANDOM.normal(size=(3000, 2))
QUERIES = np.vstack([RANDOM.random((300, 3)), X[:50]])


def falling(distances):
    return np.array([np.exp(-one) for one in distances], object)


@pytest.mark.parametrize("weights", ["uniform", "distance", falling])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_they_answer_as_scikit_learns_do(weights, layout):
    ours = RadiusNeighborsClassifier(0.3, weights=weights).fit(layout(X), Y)
    theirs = neighbors.RadiusNeighborsClassifier(0.3, weights=weights).fit(X, Y)
    assert_allclose(ours.predict_proba(layout(QUERIES)), theirs.predict_proba(QUERIES))
    ours = RadiusNeighborsRegressor(0.3, weights=weights).fit(layout(X), TARGETS)
    theirs = neighbors.RadiusNeighborsRegressor(0.3, weights=weights).fit(X, TARGETS)
    assert_allclose(ours.predict(layout(QUERIES)), theirs.predict(QUERIES), atol=1e-12)
    assert_allclose(ours.predict(None), theirs.predict(None), atol=1e-12)


@pytest.mark.parametrize("weights", ["distance", "softmax", "inverse_square"])
def test_the_order_of_the_rows_changes_no_bit(weights):
    model, order = RadiusNeighborsRegressor(0.3, weights=weights), RANDOM.permutation(len(X))
    expected = model.fit(X, TARGETS).predict(QUERIES)
    assert_array_equal(model.fit(X[order], TARGETS[order]).predict(QUERIES), expected)


def test_a_query_with_no_neighbours():
    rows, far = [[0], [1], [2]], [[0], [9]]
    with pytest.raises(ValueError, match=r"No neighbors found .*\[1\]"):
        RadiusNeighborsClassifier().fit(rows, [5, 7, 7]).predict(far)
    model = RadiusNeighborsClassifier(outlier_label="most_frequent").fit(rows, [5, 7, 7])
    assert model.predict_proba(far).tolist() == [[0.5, 0.5], [0, 1]]
    assert model.remove([1, 2]).predict(far).tolist() == [5, 5]
    with pytest.warns(UserWarning, match="Outlier label -1 is not"):
        assert model.set_params(outlier_label=-1).fit(rows, [5, 7, 7]).predict(far)[1] == -1
    with pytest.warns(UserWarning, match="predicting NaN"):
        assert_array_equal(
            RadiusNeighborsRegressor().fit(rows, [5, 7, 7]).predict(far), [6, np.nan]
        )


@pytest.mark.parametrize(
    ("params", "kind", "message"),
    [
        ({"weights": "cubic"}, ValueError, "needs a k-th neighbour"),
        ({"radius": -1}, ValueError, "radius must be"),
        ({"outlier_label": "none"}, TypeError, "does not fit the classes"),
        ({"outlier_label": [1, 2]}, ValueError, "length of outlier_label"),
        ({"outlier_label": [[1, 2]]}, TypeError, "must be one label"),
        ({"weights": lambda distances: 1}, ValueError, "a weight for each"),
        ({"weights": lambda distances: -distances}, ValueError, "below 0"),
    ],
)
def test_bad_parameters(params, kind, message):
    with pytest.raises(kind, match=message):
        RadiusNeighborsClassifier(**params).fit(X, Y[:, 0]).predict(QUERIES)


def test_added_and_removed_rows_and_a_saved_model(tmp_path):
    model = (
        RadiusNeighborsClassifier(0.3).partial_fit(X[:900], Y[:900]).partial_fit(X[900:], Y[900:])
    )
    nearkin.save(model.remove([0, 1]), tmp_path / "model")
    expected = RadiusNeighborsClassifier(0.3).fit(X[2:], Y[2:]).predict_proba(QUERIES)
    for one in (model, nearkin.load(tmp_path / "model")):
        assert_array_equal(one.predict_proba(QUERIES), expected)
