"""A sweep gives what fitting again without each row, or each group, would give."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin import KNeighborsClassifier, leave_one_out
from nearkin.metrics import definitions
from nearkin.model.model import Model
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import LocalIndex, SearchSettings
from nearkin.support.labels import encode_labels
from nearkin.voting.classify import Outputs
from nearkin.voting.rules import VoteSettings
from nearkin.voting.targets import ClassTargets
from nearkin.voting.weights import BY_NAME
from tests import awkward
from tests.paths import PATHS

ROWS = 40


def refitted(X, y, groups, ks, **params):
    """Winners (rows, ks) and probabilities (rows, ks, classes)."""
    winners, probabilities = np.empty((len(X), len(ks)), int), np.empty((len(X), len(ks), 3))
    for group in np.unique(groups):
        out = groups == group
        model = KNeighborsClassifier(**params).fit(X[~out], y[~out])
        for column, k in enumerate(ks):
            winners[out, column] = model.set_params(n_neighbors=k).predict(X[out])
            probabilities[out, column] = model.predict_proba(X[out])
    return winners, probabilities


@pytest.mark.parametrize("ties", ["share", "first", "all"])
@pytest.mark.parametrize("tie_break", ["first", "nearest"])
@pytest.mark.parametrize("kind", [awkward.duplicates, awkward.decimal_ties])
@pytest.mark.parametrize("is_grouped", [False, True])
def test_every_weighting_and_tie_rule_from_one_voter_to_all(kind, ties, tie_break, is_grouped):
    random = np.random.default_rng(0)
    X, y = kind(random, (ROWS, 2)), random.integers(3, size=ROWS)
    groups = np.arange(ROWS, dtype=np.int32) // (4 if is_grouped else 1)
    ks, known = np.r_[1:8, 16, 17, 33, ROWS - (4 if is_grouped else 1)], encode_labels(y)
    voting = {"ties": ties, "tie_break": tie_break, "class_weight": {0: 1.5}}
    votes = [VoteSettings(1, name, ties, tie_break) for name in BY_NAME]
    expected = [refitted(X, y, groups, ks, weights=name, **voting) for name in BY_NAME]
    for plan in PATHS.values():
        index = LocalIndex(
            X, definitions.minkowski(2.0), strategy=plan, groups=groups if is_grouped else NO_GROUPS
        )
        index.build(1)
        model = Model(index, SearchSettings(), (ClassTargets(known, {0: 1.5}),), n_jobs=2)
        outcomes = model.sweep(None, votes, ks, Outputs(True, known.codes))
        for outcome, (winners, probabilities) in zip(outcomes, expected, strict=True):
            assert_array_equal(outcome.winners, winners)
            assert_array_equal(outcome.probabilities, probabilities)
            assert_array_equal(outcome.true_share, probabilities[np.arange(ROWS), :, y])


def test_groups_stop_repeat_measurements_from_vouching_for_each_other():
    random = np.random.default_rng(0)
    subjects = np.arange(3000) // 100
    X, y = random.random((30, 5))[subjects] + 1e-3 * random.random((3000, 5)), subjects % 3
    assert leave_one_out(X, y).accuracy == 1
    result = leave_one_out(X, y, 3, groups=[f"subject {number}" for number in subjects])
    assert_array_equal(result.probabilities, refitted(X, y, subjects, [3])[1][:, 0])
    assert result.accuracy < 0.6


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 1, 1], "without the largest group"),
        ([1, 2], r"shape \(3,\)"),
        ([1, None, 2], "groups contains NaN.*row 1"),
        ([1, "a", 2], "mixes"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        leave_one_out([[0], [1], [2]], [0, 1, 0], groups=groups)
