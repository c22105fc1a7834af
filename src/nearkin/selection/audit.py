"""Ranks rows by how wrong their label looks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin.search.index import checked_threads
from nearkin.selection.bootstrap import first_best
from nearkin.selection.grid import DEFAULT_SCALES, checked_grid
from nearkin.selection.sweep import Voting, held_out_outcomes
from nearkin.selection.trials import Data, LeavingOut, Means
from nearkin.support import labels
from nearkin.support.arrays import Array
from nearkin.support.lazy import in_memory
from nearkin.support.validation import as_borrowed_rows, checked_count
from nearkin.voting.classify import Outputs

# The k that predicts best is too small here: one wrong neighbour would make a row look wrong.
USUAL_K = 15


@dataclass(frozen=True, eq=False)
class AuditResult:
    """What the other rows say about each row's label.

    Attributes
    ----------
    suspicion : ndarray of shape (rows,)
        The neighbours' largest vote share for another class, less their share for the row's own.
        It runs from -1 (all agree with the label) to 1 (all agree on another).
    suggested : ndarray of shape (rows,)
        The label that the neighbours vote for, which is the row's own unless suspicion is above 0.
    ranking : ndarray of shape (rows,)
        The row numbers, the most suspect first.
    params : dict
        The k, distance and scaling that were used.
    """

    suspicion: Array
    suggested: Array
    ranking: Array
    params: dict[str, Any]


def audit(
    X: ArrayLike,
    y: ArrayLike,
    n_neighbors: int | None = None,
    *,
    groups: ArrayLike | None = None,
    p: Any = 2,
    metric: Any = "minkowski",
    scale: Any = DEFAULT_SCALES,
    n_jobs: int | None = None,
    device: Any = "cpu",
) -> AuditResult:
    """Lets each row's neighbours, weighted by distance, judge its label.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, columns)
    y : array-like of shape (rows,)
    n_neighbors : int, optional
        By default 15, or fewer where the typical class is smaller than that.
    groups : array-like of shape (rows,), optional
        Rows of one group do not judge each other.
    p, metric, scale : a value, or a sequence of them
        As in `KNeighborsClassifierCV`. The one whose neighbours agree most with the labels is used.
    n_jobs, device
        As in `KNeighborsClassifier`.

    Examples
    --------
    >>> result = audit([[0], [1], [2], [3], [20], [21], [22], [23]], list("aabaabbb"), 3)
    >>> sorted(result.ranking[:2].tolist()), result.suggested[[2, 4]].tolist()
    ([2, 4], ['a', 'b'])
    """
    thread_count = checked_threads(n_jobs)
    X, y, groups = in_memory(X, y, groups)
    values = as_borrowed_rows(X, thread_count)
    known = labels.single_labels(y, len(values))
    data = Data(values, known, labels.encode_groups(groups, len(values)))
    holding = LeavingOut(data, Means(0, thread_count, device))
    return audit_held_out(holding, n_neighbors, p, metric, scale)


def audit_held_out(
    holding: LeavingOut, n_neighbors: int | None, p: Any, metric: Any, scale: Any
) -> AuditResult:
    known = holding.data.labels
    typical_class = int(np.median(np.bincount(known.codes)[known.codes]))
    k = max(min(USUAL_K, typical_class - 1, holding.fewest_rows), 1)
    k = k if n_neighbors is None else checked_count(n_neighbors, "n_neighbors")
    grid, outputs = checked_grid(k, "distance", p, scale, metric, False), Outputs(truth=known.codes)

    settings = grid.ks_for(0), grid.weightings, Voting(), outputs
    outcomes = [held_out_outcomes(holding, space, *settings)[0].at(0) for space in grid.spaces]
    best = int(first_best(np.array([outcome.true_share.mean() for outcome in outcomes])))
    outcome, space = outcomes[best], grid.spaces[best]
    suspicion = outcome.rival_share - outcome.true_share
    return AuditResult(
        suspicion,
        known.classes[np.where(suspicion > 0, outcome.winners, known.codes)],
        np.argsort(-suspicion, kind="stable"),
        {"n_neighbors": k, "metric": space.metric, "p": space.p, "scale": space.scale},
    )
