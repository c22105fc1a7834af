import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import KNeighborsClassifier
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.metrics import definitions
from nearkin.support.labels import encode_labels
from nearkin.voting.rules import checked_vote_settings
from nearkin.voting.targets import ClassTargets
from tests import awkward, oracle
from tests.paths import PATHS, built, outcome_of

TIED_KINDS = [
    awkward.ties,
    awkward.decimal_ties,
    awkward.duplicates,
    awkward.identical,
    awkward.one_hot,
]


def on_a_line(points, labels, k=1, sample_weight=None, **params):
    return KNeighborsClassifier(k, **params).fit(np.c_[points], list(labels), sample_weight)


def vote(index, y, queries, **rules):
    targets = ClassTargets(encode_labels(y))
    outcome = outcome_of(index, targets, queries, checked_vote_settings(**rules), 2)
    return targets.labels.classes[outcome.winners], outcome.probabilities


@pytest.mark.parametrize("ties", ["share", "first", "all"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("kind", TIED_KINDS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_votes_are_the_oracles_on_every_path(kind, weights, ties, is_weighted):
    random = np.random.default_rng(TIED_KINDS.index(kind))
    X, y = kind(random, (150, 4)), random.integers(3, size=150)
    sample_weight = random.choice([0, 0.25, 1, 3], 150) if is_weighted else None
    others = kind(random, (10, 4))
    for queries, k, tie_break in [(others, 4, "first"), (None, 1, "nearest"), (None, 6, "nearest")]:
        distances = oracle.euclidean(X if queries is None else queries, X)
        distances = oracle.without_self(distances) if queries is None else distances
        rules = {"weights": weights, "ties": ties, "tie_break": tie_break}
        winners, probabilities = oracle.classify(
            distances, y, k, sample_weight=sample_weight, **rules
        )
        # Rounded weights can part or join scores that are equal, or nearly so, as fractions.
        is_clear = (weights == "uniform") | (np.diff(np.sort(probabilities))[:, -1] > 1e-9)
        for path in PATHS:
            index = built(
                X, definitions.minkowski(2.0), path, sample_weight if is_weighted else UNWEIGHTED
            )
            found = vote(index, y, queries, n_neighbors=k, **rules)
            assert_allclose(found[1], probabilities, rtol=1e-14)
            assert_array_equal(found[0][is_clear], winners[is_clear])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("kind", TIED_KINDS)
def test_neither_row_order_nor_pooled_duplicates_change_a_bit(kind, weights):
    random = np.random.default_rng(0)
    X, y, sample_weight = kind(random, (400, 3)), random.integers(3, size=400), random.random(400)
    queries, order = kind(random, (30, 3)) + 0.5, random.permutation(400)
    params = {"n_neighbors": 7, "weights": weights}
    unpooled = KNeighborsClassifier(**params).fit(X[order], y[order], sample_weight[order])
    pooled = vote(built(X, definitions.minkowski(2.0), "tree", sample_weight), y, queries, **params)
    assert_array_equal(unpooled.predict_proba(queries), pooled[1])
    assert_array_equal(unpooled.predict(queries), pooled[1].argmax(axis=1))


@pytest.mark.parametrize("points", [[-1, 1], [1, -1]])
def test_tied_rows_share_a_place(points):
    assert on_a_line(points, "ab").predict_proba([[0]]).tolist() == [[0.5, 0.5]]


def test_decimal_differences_tie():
    assert on_a_line([5.1, 4.7], "ab").predict_proba([[4.9]]).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize(
    ("ties", "expected"), [("share", [0.05, 0.95]), ("first", [1, 0]), ("all", [0.05, 0.95])]
)
def test_a_hundred_identical_rows(ties, expected):
    model = on_a_line([0] * 100, "a" * 5 + "b" * 95, 5, ties=ties)
    assert model.predict_proba([[0]]).tolist() == [expected]


@pytest.mark.parametrize("labels", ["abbbbbb", "baaaaaa"])
def test_six_sixths_make_exactly_one_vote(labels):
    model = on_a_line([1] + [2] * 6, labels, 2)
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5]]
    assert model.predict([[0]]) == ["a"]
    assert model.set_params(tie_break="nearest").predict([[0]]) == [labels[0]]


def test_rows_at_distance_zero_take_all_the_weight():
    model = on_a_line([0, 0, 1e-300, 1], "abbb", 4, weights="distance")
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5]]


def test_a_sample_weight_is_repeated_rows():
    assert on_a_line([1, 2, 3], "baa", 3, [3, 1, 1]).predict_proba([[0]]).tolist() == [[0, 1]]


def test_a_weight_of_zero_removes_a_row():
    model = on_a_line([0, 2, 3], "baa", 1, [0, 1, 1], weights="distance")
    assert model.predict([[0]]) == ["a"]
    assert model.kneighbors([[0]], 2, return_distance=False).tolist() == [[1, 2]]


def test_ten_tenths_reach_one():
    model = on_a_line(range(11), "a" * 10 + "b", 1, [0.1] * 10 + [5], ties="all")
    assert model.predict_proba([[0]]).tolist() == [[1, 0]]


@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize("count", [1, 300, None])
def test_shares_of_one_are_relative_to_their_mean(k, ties, count):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((3000, 3)), random.integers(3, size=3000)
    model, queries = KNeighborsClassifier(k, ties=ties), count and X[:count] + 0.1
    expected = model.fit(X, y).predict(queries)
    assert_array_equal(model.fit(X, y, np.full(3000, 1 / 3000)).predict(queries), expected)
    weights = random.permutation(np.tile([0.25, 0.5, 2.25], 1000))
    expected = model.fit(X, y, weights).predict_proba(queries)
    found = model.fit(X, y, weights / 3000).predict_proba(queries)
    assert_allclose(found, expected, atol=1e-11)
    if ties == "share":
        model.fit(X[::-1], y[::-1], weights[::-1] / 3000)
        assert_array_equal(model.predict_proba(queries)[:: 1 if count else -1], found)


def test_too_few_weighted_rows():
    with pytest.raises(ValueError, match=r"n_neighbors = 4.*only 3 rows"):
        on_a_line([1, 2, 3], "baa", 4, [1, 1, 0.5]).predict([[0]])


@pytest.mark.parametrize(
    "distance",
    [
        {"metric": "cosine"},
        {"metric": "correlation"},
        {"metric": "cosine", "metric_params": {"w": [1, 2, 3]}},
    ],
)
@pytest.mark.parametrize("votes", [{"n_neighbors": 1}, {"n_neighbors": 3, "weights": "distance"}])
def test_rows_of_one_direction_tie(distance, votes):
    model = KNeighborsClassifier(**distance, **votes)
    model.fit([[0.1, 0.2, 0.3], [0.7, 1.4, 2.1], [1, 0, 0]], list("abc"))
    assert model.predict_proba([[1, 2, 3]]).tolist() == [[0.5, 0.5, 0]]


@pytest.mark.parametrize("columns", [2, 50, 3000])
@pytest.mark.parametrize("angle", [0, 1e-5, 1e-3])
def test_multiples_of_a_row_tie_at_any_small_cosine_distance(columns, angle):
    random = np.random.default_rng(0)
    row, noise = random.standard_normal((2, columns))
    model = KNeighborsClassifier(1, metric="cosine").fit(random.random((200, 1)) * row, range(200))
    assert (model.predict_proba([row + angle * noise]) == 1 / 200).all()


def test_class_weights_multiply_votes():
    balanced = on_a_line([0, 1, 2, 10, 11], "aabaa", 3, class_weight="balanced")
    assert_allclose(balanced.predict_proba([[1]]), [[1 / 3, 2 / 3]])
    named = on_a_line([0, 1, 2, 10, 11], "aabaa", 3, class_weight={"b": 6})
    assert named.predict_proba([[1]]).tolist() == [[0.25, 0.75]]
