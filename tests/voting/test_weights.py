import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import KNeighborsClassifier, KNeighborsRegressor, Softmax
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.metrics import definitions
from nearkin.model.model import Model
from nearkin.search.index import SearchSettings
from nearkin.voting.rules import checked_vote_settings
from nearkin.voting.targets import NumericTargets
from nearkin.voting.weights import BY_NAME
from tests import awkward, oracle
from tests.paths import built
from tests.voting.test_rules import on_a_line, vote


@pytest.mark.parametrize("ties", ["share", "first", "all"])
@pytest.mark.parametrize("weights", BY_NAME)
@pytest.mark.parametrize("kind", [awkward.gaussian, awkward.ties, awkward.duplicates])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_votes_and_means_are_the_oracles(kind, weights, ties, is_weighted):
    random = np.random.default_rng(0)
    X, y, targets = kind(random, (90, 3)), random.integers(3, size=90), random.random((90, 2))
    sample_weight = random.choice([0, 0.25, 1, 3], 90) if is_weighted else None
    index = built(
        X, definitions.minkowski(2.0), "tree", sample_weight if is_weighted else UNWEIGHTED
    )
    distances, rules = (
        oracle.without_self(oracle.euclidean(X, X)),
        {"weights": weights, "ties": ties},
    )

    _, expected = oracle.classify(distances, y, 6, sample_weight=sample_weight, **rules)
    assert_allclose(vote(index, y, None, n_neighbors=6, **rules)[1], expected, rtol=1e-12)
    means = Model(
        index, SearchSettings(), NumericTargets(targets, 90), checked_vote_settings(6, **rules)
    ).predict(None)
    expected = oracle.regress(distances, targets[:, 1], 6, sample_weight=sample_weight, **rules)
    assert_allclose(means[:, 1], expected, rtol=1e-12)


def test_a_mean_does_not_depend_on_row_order():
    random = np.random.default_rng(0)
    X, y = awkward.ties(random, (4000, 3)), random.standard_cauchy(4000)
    means = (KNeighborsRegressor().fit(X[::way], y[::way]).predict(X + 0.5) for way in (1, -1))
    assert_array_equal(*means)


def test_the_temperature():
    model = on_a_line([1000, 1001], "ab", 2, weights=Softmax(0.5))
    assert_allclose(model.predict_proba([[0]])[0, 1], 1 / (1 + np.e**2))
    with pytest.raises(ValueError, match="temperature"):
        Softmax(0)


@pytest.mark.parametrize("ties", ["share", "first", "all"])
@pytest.mark.parametrize("sample_weight", [None, np.arange(300) % 4])
def test_a_function_votes_like_its_name(ties, sample_weight):
    random, shapes = np.random.default_rng(0), []
    X, y = np.rint(random.standard_normal((300, 2)) * 4), random.integers(3, size=300)

    def inverse(distances):
        shapes.append(distances.shape)
        with np.errstate(divide="ignore"):
            return 1 / distances

    models = (KNeighborsClassifier(7, weights=w, ties=ties) for w in (inverse, "distance"))
    assert_allclose(*(model.fit(X, y, sample_weight).predict_proba(None) for model in models))
    assert shapes == [(300, 7)]


@pytest.mark.parametrize("labels", ["abcd", "badc"])
def test_tied_rows_share_what_a_function_gives_their_ranks(labels):
    model = on_a_line([1, -1, 2, -2], labels, 3, weights=lambda d: 0 * d + [5, 3, 2])
    assert_allclose(model.predict_proba([[0]]), [[0.4, 0.4, 0.1, 0.1]])


@pytest.mark.parametrize(
    ("function", "sample_weight", "message"),
    [
        (lambda d: -d, None, "returned -1.0 for neighbour 0 of query 0"),
        (lambda d: d * np.nan, None, "returned nan"),
        (lambda d: np.ones(5), None, r"shape \(1, 2\), but returned \(5,\)"),
        (lambda d: 0 * d, None, "zero weights"),
        (lambda d: d, [0.5, 3], "whole numbers"),
    ],
)
@pytest.mark.parametrize("estimator", [KNeighborsClassifier, KNeighborsRegressor])
def test_a_bad_function(estimator, function, sample_weight, message):
    model = estimator(2, weights=function).fit([[1], [2]], [0, 1], sample_weight)
    with pytest.raises(ValueError, match=message):
        model.predict([[0]])
