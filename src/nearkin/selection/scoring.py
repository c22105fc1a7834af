"""Scores of held-out predictions, for many settings at once. Higher is better.

Each scorer also says what every row adds to a score: its *influence*. The mean influence over some
of the rows is, to first order, how far their score lies from that of all the rows. So one bootstrap
serves every scorer, and it needs only sums.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.selection.calibration import calibrated
from nearkin.selection.candidates import TuningOptions
from nearkin.support.arrays import Array
from nearkin.support.labels import Labels
from nearkin.support.validation import checked_choice
from nearkin.voting.counting import Outcome
from nearkin.voting.targets import ClassTargets

# As in scikit-learn, a probability of 0 counts as this.
LOWEST_PROBABILITY = 2.0**-52

OF_ONE_CLASS = ("f1", "average_precision")  # Of two classes, these rate only the positive one.


class Predictions(NamedTuple):
    """The true and the predicted class numbers of some rows."""

    truth: Array
    winners: Array
    class_count: int

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.winners == self.truth))

    @property
    def sizes(self) -> Array:
        return np.bincount(self.truth, minlength=self.class_count)

    def by_class(self) -> dict[str, Array]:
        """Each class's recall, precision and F1. One that is not defined is NaN."""
        hits = np.bincount(self.truth, self.truth == self.winners, self.class_count)
        named = np.bincount(self.winners, minlength=self.class_count)
        with np.errstate(invalid="ignore"):
            f1 = 2 * hits / (self.sizes + named)
            return {"recall": hits / self.sizes, "precision": hits / named, "f1": f1}


class Rating(NamedTuple):
    """Each setting's score, and each row's influence on it."""

    scores: Array  # (settings,)
    influences: Array  # (rows, settings)


class Scorer(NamedTuple):
    """A scoring function, and what it needs from the vote."""

    name: str
    rate: Callable[[Array, Any], Rating]  # (truth, `Outcome` or `Estimates`)
    limits: tuple[float, float] = (0.0, 1.0)
    needs_shares: bool = False  # Whether it reads `true_share` and `sum_of_squares`.
    needs_probabilities: bool = False


class Scorers(NamedTuple):
    """The uses of a score, which one scorer may share."""

    chooser: Scorer
    shown: Scorer  # For `best_score_` and `expected_score_`.
    usual: tuple[Scorer, ...]  # What is reported whatever was asked for.

    @property
    def every(self) -> list[Scorer]:
        return [self.chooser, self.shown, *self.usual]


def row_weights(class_weights: Array, truth: Array) -> Array:
    """Each row's class weight, scaled to a mean of 1."""
    weights = class_weights[truth] if len(class_weights) else np.ones(len(truth))
    return weights / (weights.mean() or 1.0)


def mean_rating(amounts: Array, truth: Array, class_weights: Array = UNWEIGHTED) -> Rating:
    if not len(class_weights):
        scores = amounts.mean(axis=0)
        return Rating(scores, amounts - scores)
    weights = row_weights(class_weights, truth)[:, None]
    scores = (amounts * weights).mean(axis=0)
    return Rating(scores, (amounts - scores) * weights)


def _accuracy(truth: Array, outcome: Outcome, class_weights: Array = UNWEIGHTED) -> Rating:
    return mean_rating(outcome.winners == truth[:, None], truth, class_weights)


def _negated_brier(truth: Array, outcome: Outcome, class_weights: Array = UNWEIGHTED) -> Rating:
    """As in scikit-learn, the sum over the classes is halved if there are two."""
    errors = 1 - 2 * outcome.true_share + outcome.sum_of_squares
    return mean_rating(errors / (-2 if outcome.class_count == 2 else -1), truth, class_weights)


def _log_likelihood(truth: Array, outcome: Outcome) -> Rating:
    return mean_rating(
        np.log(outcome.true_share.clip(LOWEST_PROBABILITY, 1 - LOWEST_PROBABILITY)), truth
    )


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
    winners, class_count = outcome.winners, outcome.class_count
    is_right = winners == truth[:, None]
    # A class's F1 is twice its hits over the times that it is true plus the times it is predicted.
    mentions = _count_by_class(winners, np.ones_like(is_right), class_count)
    mentions += np.bincount(truth, minlength=class_count)[:, None]
    present, mentions = np.count_nonzero(mentions, axis=0), mentions.clip(1)
    f1 = 2 * _count_by_class(winners, is_right, class_count) / mentions
    slopes = (2 * is_right - f1[truth]) / mentions[truth]
    slopes -= np.take_along_axis(f1 / mentions, winners, axis=0)
    return Rating(f1.sum(axis=0) / present, slopes * (len(truth) / present))


def _f1(truth: Array, outcome: Outcome, positive: int) -> Rating:
    is_true, is_named = (truth == positive)[:, None], outcome.winners == positive
    hits, mentions = 2.0 * (is_true & is_named), 1.0 * is_true + is_named
    mean_mentions = np.maximum(mentions.mean(axis=0), 1 / len(truth))
    scores = hits.mean(axis=0) / mean_mentions
    return Rating(scores, (hits - scores * mentions) / mean_mentions)


def _matthews(truth: Array, outcome: Outcome) -> Rating:
    """The correlation of the true and the predicted classes, both one-hot."""
    winners, count = outcome.winners, outcome.class_count
    is_right = winners == truth[:, None]
    true = np.bincount(truth, minlength=count)[:, None] / len(truth)
    named = _count_by_class(winners, np.ones_like(is_right), count) / len(truth)
    covariance = is_right.mean(axis=0) - (true * named).sum(axis=0)
    variances = [np.maximum(1 - (one**2).sum(axis=0), 1e-12) for one in (true, named)]
    scale = np.sqrt(variances[0] * variances[1])
    scores = np.where(np.minimum(*variances) > 1e-12, covariance / scale, 0)
    slopes = np.where(scores == 0, 0, (is_right - named[truth] - true[winners, 0]) / scale)
    slopes += scores * (
        true[truth] / variances[0] + np.take_along_axis(named, winners, 0) / variances[1]
    )
    return Rating(scores, slopes - slopes.mean(axis=0))


def _one_versus_rest(
    area_of: Callable[[Array], tuple[float, Array]],
    truth: Array,
    outcome: Outcome,
    positive: int = 1,
) -> Rating:
    """The area under a curve: the positive one's of two classes, or else the classes' mean."""
    classes = np.unique(truth)
    if len(classes) < 2:
        raise ValueError("This score is not defined when the held-out rows have only one class.")
    classes = np.array([positive]) if outcome.class_count == 2 else classes
    scores, influences = np.zeros(outcome.winners.shape[1]), np.zeros(outcome.winners.shape[::-1])
    for label in classes:
        is_member = truth == label
        for setting, probabilities in enumerate(outcome.probabilities[:, :, label].T.copy()):
            cells = _cells(is_member, probabilities)
            counts = np.bincount(cells, minlength=cells.max() // 2 * 2 + 2).reshape(-1, 2)
            area, slopes = area_of(counts)
            scores[setting] += area
            influences[setting] += len(truth) * slopes.take(cells)
    return Rating(scores / len(classes), influences.T / len(classes))


def _cells(is_member: Array, probabilities: Array) -> Array:
    """For each row, twice the dense rank of its probability, plus 1 if it is a member."""
    levels = np.zeros(len(is_member), np.intp)
    (voted,) = probabilities.nonzero()  # With many classes, most are 0 and need no sorting.
    levels[voted] = np.unique(probabilities[voted], return_inverse=True)[1] + 1
    return 2 * levels + is_member


def _roc_area(counts: Array) -> tuple[float, Array]:
    """The share of (member, other) pairs that are in the right order, with ties as halves.

    `counts` has the others and the members at each probability, in ascending order. The area comes
    with its derivative by each count.
    """
    totals = counts.sum(axis=0)
    below = (counts.cumsum(axis=0) - counts / 2) / totals
    placements = np.column_stack([1 - below[:, 1], below[:, 0]])
    area = float((counts[:, 1] * placements[:, 1]).sum() / totals[1])
    return area, (placements - area) / totals


def _average_precision(counts: Array) -> tuple[float, Array]:
    """The members' mean precision at their own probability. Otherwise as `_roc_area`."""
    from_top = counts[::-1].cumsum(axis=0)[::-1]
    named, members = from_top.sum(axis=1).clip(1), counts[:, 1]
    precisions = from_top[:, 1] / named
    area = float((members * precisions).sum() / members.sum())
    # A row changes the precision of every member whose probability is not above its own.
    lowers, raises = (members * precisions / named).cumsum(), (members / named).cumsum()
    return area, np.column_stack([-lowers, precisions - area + raises - lowers]) / members.sum()


SCORERS = {
    scorer.name: scorer
    for scorer in (
        Scorer("accuracy", _accuracy),
        Scorer("balanced_accuracy", _balanced_accuracy),
        Scorer("f1", partial(_f1, positive=1)),
        Scorer("f1_macro", _macro_f1),
        Scorer("matthews_corrcoef", _matthews, (-1.0, 1.0)),
        Scorer("neg_brier_score", _negated_brier, (-2.0, 0.0), needs_shares=True),
        Scorer("neg_log_loss", _log_likelihood, (-math.inf, 0.0), needs_shares=True),
        Scorer("roc_auc", partial(_one_versus_rest, _roc_area), needs_probabilities=True),
        Scorer("roc_auc_ovr", partial(_one_versus_rest, _roc_area), needs_probabilities=True),
        Scorer(
            "average_precision",
            partial(_one_versus_rest, _average_precision),
            needs_probabilities=True,
        ),
    )
}


def scorers_for(options: TuningOptions, labels: Labels) -> Scorers:
    """By default the Brier score chooses, since it is far less noisy, and the accuracy is shown.

    Both then count each row by its class's weight. Otherwise they would pick the settings that best
    undo the class weights.
    """
    targets, accuracy = ClassTargets(labels, options.class_weight), SCORERS["accuracy"]
    targets.refuse_misspelt_classes()
    if not isinstance(options.calibrate, bool | np.bool_):
        raise ValueError(f"calibrate must be True or False, not {options.calibrate!r}.")
    if options.scoring is None:
        chooser, shown = SCORERS["neg_brier_score"], accuracy
        if len(weights := targets.class_weights):
            chooser, shown = (_given(one, class_weights=weights) for one in (chooser, shown))
        return Scorers(chooser, shown, (accuracy,))
    scorer = SCORERS[checked_choice(options.scoring, "scoring", SCORERS)]
    if scorer.name == "f1" and len(labels.classes) != 2:
        raise ValueError(
            f"f1 needs 2 classes, but there are {len(labels.classes):,}. Use f1_macro."
        )
    if scorer.name in OF_ONE_CLASS:
        scorer = _given(scorer, positive=positive_class(labels))
    elif scorer.needs_shares and options.calibrate:
        scorer = scorer._replace(rate=partial(_rate_calibrated, scorer, targets.class_weights))
    return Scorers(scorer, scorer, (accuracy,))


def cost_scorer(cost: Array) -> Scorer:
    """Minus the mean cost. Deciding by it needs the probabilities, and the shares to calibrate."""

    def rate(truth: Array, outcome: Outcome) -> Rating:
        return mean_rating(-cost[truth[:, None], outcome.winners], truth)

    return Scorer("neg_cost", rate, (-cost.max(), -cost.min()), True, True)


def _given(scorer: Scorer, **arguments: object) -> Scorer:
    return scorer._replace(rate=partial(scorer.rate, **arguments))


def _rate_calibrated(
    scorer: Scorer, class_weights: Array, truth: Array, outcome: Outcome
) -> Rating:
    """Rates the probabilities that the fitted model would give."""
    return scorer.rate(truth, calibrated(outcome, row_weights(class_weights, truth)))


def positive_class(labels: Labels) -> int:
    """The number of the class 1 or True, as in scikit-learn. Without one, of the rarest class."""
    names = [str(label).casefold() for label in labels.classes]
    ones = [number for number, name in enumerate(names) if name in ("1", "+1", "1.0", "true")]
    return ones[0] if ones else int(np.bincount(labels.codes).argmin())
