"""Scores of held-out predictions, for many settings at once. Higher is better.

Each scorer also says what every row adds to a score: its *influence*. The mean influence over some
of the rows is, to first order, how far their score lies from that of all the rows. So one bootstrap
serves every scorer, and it needs only sums.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.support.arrays import Array
from nearkin.support.validation import checked_choice
from nearkin.voting.counting import Outcome

# As in scikit-learn, a probability of 0 counts as this.
LOWEST_PROBABILITY = 2.0**-52


class Rating(NamedTuple):
    """Each setting's score, and each row's influence on it."""

    scores: Array  # (settings,)
    influences: Array  # (rows, settings)


class Scorer(NamedTuple):
    """A scoring function, and what it needs from the vote."""

    rate: Callable[[Array, Outcome], Rating]  # (true classes, outcome)
    is_share: bool = True  # Whether it lies between 0 and 1. Otherwise it is 0 or less.
    needs_true_share: bool = False  # Whether it reads the probability of each row's true class.
    needs_probabilities: bool = False


def _mean(amounts: Array) -> Rating:
    scores = amounts.mean(axis=0)
    return Rating(scores, amounts - scores)


def _accuracy(truth: Array, outcome: Outcome) -> Rating:
    return _mean(outcome.winners == truth[:, None])


def _weighted_accuracy(class_weights: Array, truth: Array, outcome: Outcome) -> Rating:
    is_right, weights = outcome.winners == truth[:, None], class_weights[truth, None]
    weights = weights / (weights.mean() or 1.0)
    scores = (is_right * weights).mean(axis=0)
    return Rating(scores, (is_right - scores) * weights)


def _log_likelihood(truth: Array, outcome: Outcome) -> Rating:
    return _mean(np.log(outcome.true_share.clip(LOWEST_PROBABILITY, 1 - LOWEST_PROBABILITY)))


def _count_by_class(classes: Array, is_counted: Array, class_count: int) -> Array:
    """Counts the marked rows of each class, in the shape (classes, settings)."""
    settings = is_counted.shape[1]
    cells = (classes.astype(np.intp) * settings + np.arange(settings))[is_counted]
    return np.bincount(cells, minlength=class_count * settings).reshape(class_count, settings)


def _balanced_accuracy(truth: Array, outcome: Outcome) -> Rating:
    is_right, sizes = outcome.winners == truth[:, None], np.bincount(truth)
    present = np.count_nonzero(sizes)
    recalls = _count_by_class(truth[:, None], is_right, len(sizes)) / sizes.clip(1)[:, None]
    influences = (is_right - recalls[truth]) * (len(truth) / present / sizes[truth])[:, None]
    return Rating(recalls.sum(axis=0) / present, influences)


def _macro_f1(truth: Array, outcome: Outcome) -> Rating:
    winners, class_count = outcome.winners, outcome.probabilities.shape[2]
    is_right = winners == truth[:, None]
    # A class's F1 is twice its hits over the times that it is true plus the times it is predicted.
    mentions = _count_by_class(winners, np.ones_like(is_right), class_count)
    mentions += np.bincount(truth, minlength=class_count)[:, None]
    present, mentions = np.count_nonzero(mentions, axis=0), mentions.clip(1)
    f1 = 2 * _count_by_class(winners, is_right, class_count) / mentions
    slopes = (2 * is_right - f1[truth]) / mentions[truth]
    slopes -= np.take_along_axis(f1 / mentions, winners, axis=0)
    return Rating(f1.sum(axis=0) / present, slopes * (len(truth) / present))


def _roc_auc(truth: Array, outcome: Outcome) -> Rating:
    """One-versus-rest ROC AUC, averaged over the classes that occur."""
    classes = np.unique(truth)
    if len(classes) < 2:
        raise ValueError("ROC AUC is not defined when the held-out rows have only one class.")
    classes = classes[1:] if outcome.probabilities.shape[2] == 2 else classes
    scores, influences = np.zeros(outcome.winners.shape[1]), np.zeros(outcome.winners.shape[::-1])
    for label in classes:
        is_member = truth == label
        for setting, probabilities in enumerate(outcome.probabilities[:, :, label].T.copy()):
            area, slopes = _area(is_member, probabilities)
            scores[setting] += area
            influences[setting] += slopes
    return Rating(scores / len(classes), influences.T / len(classes))


def _area(is_member: Array, probabilities: Array) -> tuple[float, Array]:
    """Returns one class's AUC and each row's influence on it.

    The AUC is the share of (member, other) pairs that are in the right order, with ties as halves.
    """
    levels = np.zeros(len(is_member), np.intp)
    (voted,) = probabilities.nonzero()  # With many classes, most are 0 and need no sorting.
    levels[voted] = np.unique(probabilities[voted], return_inverse=True)[1] + 1
    cells = 2 * levels + is_member
    counts = np.bincount(cells, minlength=2 * levels.max() + 2).reshape(-1, 2)
    totals = counts.sum(axis=0)
    below = (counts.cumsum(axis=0) - counts / 2) / totals
    placements = np.column_stack([1 - below[:, 1], below[:, 0]])
    area = float((counts[:, 1] * placements[:, 1]).sum() / totals[1])
    return area, ((placements - area) * (len(levels) / totals)).take(cells)


SCORERS = {
    "accuracy": Scorer(_accuracy),
    "balanced_accuracy": Scorer(_balanced_accuracy),
    "f1_macro": Scorer(_macro_f1),
    "neg_log_loss": Scorer(_log_likelihood, is_share=False, needs_true_share=True),
    "roc_auc": Scorer(_roc_auc, needs_probabilities=True),
    "roc_auc_ovr": Scorer(_roc_auc, needs_probabilities=True),
}


def scorer_for(scoring: str | None, class_weights: Array) -> Scorer:
    """The scorer of this name. None means accuracy, weighted by the class weights if there are any.

    Plain accuracy would pick the settings that best undo the class weights.
    """
    if scoring is None and len(class_weights):
        return Scorer(partial(_weighted_accuracy, class_weights))
    return SCORERS[checked_choice("accuracy" if scoring is None else scoring, "scoring", SCORERS)]
