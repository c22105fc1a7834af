import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import KNeighborsClassifier
from tests import awkward, oracle


@pytest.mark.parametrize("ties", ["share", "first", "all"])
@pytest.mark.parametrize("weights", ["uniform", "distance", "gaussian"])
@pytest.mark.parametrize("kind", [awkward.gaussian, awkward.ties, awkward.duplicates])
@pytest.mark.parametrize("own_rows", [False, True])
def test_the_voters_are_the_oracles_and_add_up_to_predict_proba(kind, weights, ties, own_rows):
    random = np.random.default_rng(0)
    X, y = kind(random, (700, 4)), random.choice(list("abc"), 700)
    queries, sample_weight = kind(random, (400, 4)), random.choice([0, 0.5, 2], 700)
    model = KNeighborsClassifier(6, weights=weights, ties=ties, class_weight={"b": 3})
    model.fit(X, y, sample_weight)
    distances = oracle.euclidean(X if own_rows else queries, X)
    distances = oracle.without_self(distances) if own_rows else distances
    asked = None if own_rows else queries
    explanations, probabilities = model.explain(asked), model.predict_proba(asked)
    assert len(explanations) == len(probabilities)
    for query in range(0, 400, 23):
        why = explanations[query]
        votes = oracle.votes(distances[query], 6, weights, ties, sample_weight)
        assert why.rows.tolist() == [row for row, vote in votes.items() if vote]
        assert_array_equal(why.distances, distances[query, why.rows])
        assert_array_equal(why.labels, y[why.rows])
        by_class = [why.shares[why.labels == label].sum() for label in "abc"]
        assert_allclose(by_class, probabilities[query], rtol=1e-12)
