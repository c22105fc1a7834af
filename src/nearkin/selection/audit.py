"""Ranks rows by how wrong their label looks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin.model.tuning import Space
from nearkin.search.index import RunOptions
from nearkin.selection.bootstrap import first_best
from nearkin.selection.candidates import TuningOptions, checked_grid
from nearkin.selection.dataset import Dataset, dataset_of
from nearkin.selection.splits import LeaveOneOut
from nearkin.support.arrays import Array
from nearkin.support.frames import Columns, Tabular, library_of
from nearkin.support.ids import RowIds, ids_or_numbers
from nearkin.support.labels import Labels
from nearkin.support.types import Device, MatrixLike, MetricLike, OneOrMany, PowerOrForm
from nearkin.support.validation import checked_count, checked_threads
from nearkin.voting.classify import Outputs
from nearkin.voting.explain import Explanation
from nearkin.voting.rules import VoteSettings

# The k that predicts best is too small here: one wrong neighbour would make a row look wrong.
USUAL_K = 15
# A vote of this many times as many rows breaks ties in suspicion.
WIDER = 4

SCALES = (None, "standard")


@dataclass(frozen=True, eq=False, repr=False)
class AuditResult(Tabular):
    """What the other rows say about each row's label. `to_frame()` has the most suspect first.

    Attributes
    ----------
    suspicion : ndarray of shape (rows,)
        The neighbours' largest vote share for another class, less their share for the row's own.
        It runs from -1 (all agree with the label) to 1 (all agree on another).
    suggested : ndarray of shape (rows,)
        The label that the neighbours vote for, which is the row's own unless suspicion is above 0.
    ranking : ndarray of shape (rows,)
        The row numbers, the most suspect first. Among suspects, a wider vote breaks ties.
    suspects : ndarray
        Those of them whose suspicion is above 0.
    params : dict
        The k, distance and scaling that were used.
    """

    suspicion: Array
    suggested: Array
    ranking: Array
    params: dict[str, Any]
    _labels: Labels
    _ids: RowIds | None
    _library: str = "polars"

    @property
    def suspects(self) -> Array:
        """The start of `ranking`: the rows whose neighbours prefer another class."""
        rows: Array = self.ranking[self.suspicion[self.ranking] > 0]
        return rows

    def _summary(self) -> str:
        return f"{len(self.suspects):,} of {len(self.ranking):,} rows are suspect"

    def _row_count(self) -> int:
        return len(self.ranking)

    def _columns(self, count: int) -> Columns:
        rows, (classes, codes) = self.ranking[:count], self._labels
        return {
            "id": ids_or_numbers(self._ids, rows),
            "label": classes[codes[rows]],
            "suggested": self.suggested[rows],
            "suspicion": self.suspicion[rows],
        }


def audit(
    X: MatrixLike,
    y: ArrayLike,
    n_neighbors: int | None = None,
    *,
    groups: ArrayLike | None = None,
    p: OneOrMany[PowerOrForm] = 2,
    metric: OneOrMany[MetricLike] = "minkowski",
    scale: OneOrMany[str | None] = SCALES,
    n_jobs: int | None = None,
    device: Device = "cpu",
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
    data = dataset_of(X, y, groups, n_jobs)
    result = audit_dataset(data, RunOptions(n_jobs, device), n_neighbors, p, metric, scale)
    return replace(result, _library=library_of(X))


def audit_dataset(
    data: Dataset,
    run: RunOptions,
    n_neighbors: int | None = None,
    p: Any = 2,
    metric: Any = "minkowski",
    scale: Any = SCALES,
) -> AuditResult:
    """As `audit`, for checked rows."""
    splitter, (classes, codes) = _splitter(data, run), data.labels
    typical_class = int(np.median(np.bincount(codes)[codes]))
    k = max(min(USUAL_K, typical_class - 1, splitter.fewest_rows), 1)
    k = k if n_neighbors is None else checked_count(n_neighbors, "n_neighbors")
    spaces, votes, ks = checked_grid(
        TuningOptions(k, "distance", p, scale, metric, learn_metric=False), splitter
    )

    outcomes = [splitter.outcomes(one, votes, ks, Outputs(truth=codes))[0].at(0) for one in spaces]
    best = int(first_best(np.array([outcome.true_share.mean() for outcome in outcomes])))
    outcome, space = outcomes[best], spaces[best]
    suspicion = outcome.rival_share - outcome.true_share
    return AuditResult(
        suspicion,
        classes[np.where(suspicion > 0, outcome.winners, codes)],
        _ranking(splitter, space, k, suspicion),
        {"n_neighbors": k, "metric": space.metric, "p": space.p, "scale": space.scale},
        data.labels,
        data.ids,
    )


def _ranking(splitter: LeaveOneOut, space: Space, k: int, suspicion: Array) -> Array:
    """Of equally suspect rows, the first is the one that a wider vote doubts most.

    Then comes the one whose neighbours are nearest, since a row far from all is only unusual.
    """
    wider, distances = np.zeros((2, len(suspicion)))
    if len(rows := np.flatnonzero(suspicion > 0)):
        model, truth = splitter.model(space, splitter.transform(space)), splitter.data.labels.codes
        ks, vote = np.array([min(WIDER * k, splitter.fewest_rows)]), VoteSettings(k, "distance")
        (outcome,) = model.sweep(None, [vote], ks, Outputs(truth=truth[rows]), rows)
        wider[rows] = (outcome.rival_share - outcome.true_share)[:, 0]
        distances[rows] = model.mean_distances(None, k, rows)
    return np.lexsort((distances, -wider, -suspicion))


def _splitter(data: Dataset, run: RunOptions) -> LeaveOneOut:
    return LeaveOneOut(data.shuffled(0, checked_threads(run.n_jobs)), run)


def explain_rows(
    data: Dataset, run: RunOptions, result: AuditResult, rows: Array
) -> list[Explanation]:
    """The neighbours that judged each of these rows in an audit."""
    params = result.params
    space = Space(params["metric"], params["p"], params["scale"])
    return _splitter(data, run).explain(
        space, VoteSettings(params["n_neighbors"], "distance"), rows
    )
