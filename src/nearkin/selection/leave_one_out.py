"""Classifies each row by all the others."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearkin.kernels.accurate import UNWEIGHTED, add_by_key
from nearkin.search.index import checked_threads, make_index
from nearkin.support import labels, lazy
from nearkin.support.arrays import Array
from nearkin.voting.classify import Outputs, classify
from nearkin.voting.rules import VoteSettings
from nearkin.voting.targets import ClassTargets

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
    predictions: Any = field(repr=False)
    _confusion: Callable[[], Array] = field(repr=False)
    _probabilities: Callable[[], Array] = field(repr=False)

    @functools.cached_property
    def probabilities(self) -> Array:
        return self._probabilities()

    @functools.cached_property
    def confusion(self) -> Array:
        return self._confusion()


def in_memory(
    X: Any,
    y: Any,
    rules: VoteSettings,
    sample_weight: Any = None,
    groups: Any = None,
    class_weight: Any = None,
    **settings: Any,
) -> LeaveOneOutResult:
    """`settings` are those of `make_index`."""
    y, sample_weight, groups = lazy.in_memory(y, sample_weight, groups)
    index = make_index(X, sample_weight, groups=groups, **settings)
    classes, codes = known = labels.single_labels(y, len(index.values))
    voters = ClassTargets(known, class_weight, index.weights)
    voters.refuse_misspelt_classes()

    vote = functools.partial(
        classify, index, [voters], None, rules, checked_threads(settings.get("n_jobs"))
    )
    is_small = len(classes) <= FEW_CLASSES
    (outcome,) = vote(Outputs(probabilities=is_small))
    return LeaveOneOutResult(
        accuracy=share_of_hits([hits_and_misses(codes, outcome.winners, index.weights)]),
        classes=classes,
        predictions=classes[outcome.winners],
        _confusion=functools.partial(labels.confusion_counts, codes, outcome.winners, len(classes)),
        _probabilities=functools.partial(_probabilities, outcome if is_small else vote),
    )


def hits_and_misses(truth: Array, winners: Array, weights: Array) -> Array:
    """The weight of the rows that were classified rightly and wrongly, as accurate sums."""
    sums = np.zeros((2, 2))
    add_by_key((truth != winners).astype(np.int32), weights, UNWEIGHTED, sums)
    return sums


def share_of_hits(parts: Sequence[Array]) -> float:
    sums = np.hstack(parts)
    return math.fsum(sums[0]) / math.fsum(sums.ravel())


def _probabilities(source: Any) -> Array:
    """With very many classes, rows x classes numbers are computed only if they are asked for."""
    outcome = source(Outputs(probabilities=True))[0] if callable(source) else source
    probabilities: Array = outcome.probabilities
    return probabilities
