"""Leave-one-out as users call it, on rows in memory or in chunks."""

from typing import Any

from numpy.typing import ArrayLike

from nearkin.selection.leave_one_out import LeaveOneOutResult, in_memory
from nearkin.support.validation import is_lazy
from nearkin.voting.rules import checked_vote_settings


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
    parameters are those of `KNeighborsClassifier` and its `fit`. If X is a Dask collection, the
    predictions and probabilities are Dask arrays.

    Examples
    --------
    >>> leave_one_out([[0], [1], [3], [7], [8.5]], list("aaabb"), n_neighbors=3).accuracy
    0.6
    """
    rules = checked_vote_settings(n_neighbors, weights, ties, tie_break)
    given = X, y, rules, sample_weight, groups, class_weight
    if not is_lazy(X):
        return in_memory(*given, n_jobs=n_jobs, **search)
    from nearkin.cluster import votes

    return votes.leave_one_out(*given, n_jobs=n_jobs, **search)
