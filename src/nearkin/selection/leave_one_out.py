"""Classifies each row by all the others."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin import labels
from nearkin.arrays import Array
from nearkin.search.options import checked_threads, make_index
from nearkin.voting.classify import Wanted, classify
from nearkin.voting.electorate import Electorate
from nearkin.voting.rules import checked_rules

# Up to this many classes, probabilities take no more room than a search for them would be worth.
FEW_CLASSES = 256


@dataclass(frozen=True, eq=False)
class LeaveOneOutResult:
    """What each row was taken for when it was left out.

    Attributes
    ----------
    accuracy : float
        The share of the rows that were classified correctly.
    classes : ndarray of shape (classes,)
        The sorted labels.
    predictions : ndarray of shape (rows,)
    probabilities : ndarray of shape (rows, classes)
    confusion : ndarray of shape (classes, classes)
        `confusion[i, j]` counts the rows of `classes[i]` that were taken for `classes[j]`.
    """

    accuracy: float
    classes: Array
    predictions: Array = field(repr=False)
    _true_codes: Array = field(repr=False)
    _probabilities: Callable[[], Array] = field(repr=False)

    @functools.cached_property
    def probabilities(self) -> Array:
        return self._probabilities()

    @functools.cached_property
    def confusion(self) -> Array:
        guessed = np.searchsorted(self.classes, self.predictions)
        return labels.confusion_counts(self._true_codes, guessed, len(self.classes))


def leave_one_out(
    X: ArrayLike,
    y: ArrayLike,
    n_neighbors: int = 1,
    *,
    groups: ArrayLike | None = None,
    weights: Any = "uniform",
    ties: str = "share",
    tie_break: str = "first",
    class_weight: Any = None,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    **search: Any,
) -> LeaveOneOutResult:
    """Classifies each row by all the others, in one search.

    A row is withheld by its number, so its duplicates still count as its neighbours. With
    `groups`, one for each row, it is withheld together with the rest of its group. The other
    parameters are those of `KNeighborsClassifier` and its `fit`.

    Examples
    --------
    >>> leave_one_out([[0], [1], [3], [7], [8.5]], list("aaabb"), n_neighbors=3).accuracy
    0.6
    """
    rules = checked_rules(n_neighbors, weights, ties, tie_break)
    index = make_index(X, sample_weight, groups=groups, n_jobs=n_jobs, **search)
    known = labels.single_labels(y, len(index.values))
    voters = Electorate(known, class_weight, index.weights)
    voters.refuse_misspelt_classes()

    vote = functools.partial(classify, index, [voters], None, rules, checked_threads(n_jobs))
    is_small = len(known.classes) <= FEW_CLASSES
    (outcome,) = vote(Wanted(probabilities=is_small))
    is_right = outcome.winners == known.codes
    return LeaveOneOutResult(
        accuracy=float(np.average(is_right, weights=index.weights if len(index.weights) else None)),
        classes=known.classes,
        predictions=known.classes[outcome.winners],
        _true_codes=known.codes,
        _probabilities=functools.partial(_probabilities, outcome if is_small else vote),
    )


def _probabilities(source: Any) -> Array:
    """With very many classes, rows x classes numbers are computed only if they are asked for."""
    outcome = source(Wanted(probabilities=True))[0] if callable(source) else source
    probabilities: Array = outcome.probabilities
    return probabilities
