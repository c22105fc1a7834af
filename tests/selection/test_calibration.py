import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from nearkin import KNeighborsClassifierCV
from nearkin.selection.calibration import prior_shares
from tests import awkward
from tests.selection.test_scores import REFERENCES

FIXED = {"weights": "uniform", "p": 2, "scale": None}


def noisy(rows, seed):
    """Three classes in bands. A fifth of the labels are drawn at random."""
    random = np.random.default_rng(seed)
    X = random.random((rows, 1))
    return X, np.where(random.random(rows) < 0.2, random.integers(3, size=rows), 3 * X[:, 0] // 1)


def test_the_share_is_that_of_laplaces_rule():
    # With 7 votes right and 1 wrong, the rule gives the other class 2 in 10.
    assert prior_shares(np.c_[[1.0] * 7 + [0]], np.ones(8), 2) == pytest.approx(0.4, rel=1e-3)


def test_one_neighbours_word_is_given_its_real_odds():
    model, (queries, truth) = KNeighborsClassifierCV(1, **FIXED), noisy(5000, 1)
    probabilities = model.fit(*noisy(2000, 0)).predict_proba(queries)
    assert probabilities.max() == pytest.approx(model.best_score_, abs=0.001)
    assert log_loss(truth, probabilities) < 0.8


def test_no_probability_is_0_or_1_even_if_no_held_out_row_was_wrong():
    X, y = np.r_[:50, 1000:1050][:, None], np.arange(100) // 50
    model = KNeighborsClassifierCV().fit(X, y)
    assert model.best_score_ == 1
    assert model.predict_proba(X).min() == pytest.approx(1 / 102, rel=1e-3)


@pytest.mark.parametrize("weights", ["uniform", "distance", "cubic"])
@pytest.mark.parametrize("kind", [awkward.duplicates, awkward.decimal_ties])
def test_the_prior_and_the_voters_add_up_and_the_winner_is_the_likeliest(kind, weights):
    random = np.random.default_rng(0)
    X, y, queries = kind(random, (90, 2)), random.integers(3, size=90), kind(random, (200, 2))
    model, raw = (
        KNeighborsClassifierCV(4, **FIXED | {"weights": weights}, calibrate=one).fit(X, y)
        for one in (True, False)
    )
    probabilities, share = model.predict_proba(queries), model.prior_share_
    assert share > raw.prior_share_ == 0
    assert_allclose(probabilities, raw.predict_proba(queries) * (1 - share) + share / 3)
    assert_array_equal(model.predict(queries), probabilities.argmax(axis=1))
    assert_array_equal([model.predict_proba([one])[0] for one in queries], probabilities)
    sums = [np.bincount(e.labels, e.shares, 3) + e.prior_share / 3 for e in model.explain(queries)]
    assert_allclose(sums, probabilities)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score"])
def test_a_score_of_probabilities_is_that_of_the_calibrated_ones(scoring):
    X, y = noisy(300, 0)
    model = KNeighborsClassifierCV([1, 3], **FIXED, scoring=scoring).fit(X, y)
    expected = REFERENCES[scoring](y.astype(int), model.predict_proba(None))
    assert model.best_score_ == pytest.approx(expected)
