"""The settings that say how to search, under scikit-learn's names, and the index they make."""

import numbers
from typing import Any

from nearkin import threads
from nearkin.distances import metrics
from nearkin.inputs import as_training_rows, checked_choice
from nearkin.labels import checked_weights
from nearkin.search import plan
from nearkin.search.census import UNWEIGHTED
from nearkin.search.index import Index

PLANS: dict[str, plan.Plan] = {
    "auto": plan.automatic,
    "ball_tree": plan.automatic,
    "kd_tree": plan.tree,
    "brute": plan.scan,
}


def checked_threads(n_jobs: Any) -> int:
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return threads.thread_count(None if n_jobs is None else int(n_jobs))


def make_index(
    X: Any, sample_weight: Any = None, *, p: Any = 2, algorithm: Any = "auto", n_jobs: Any = None
) -> Index:
    make_plan = PLANS[checked_choice(algorithm, "algorithm", PLANS)]
    values = as_training_rows(X, checked_threads(n_jobs))
    weights = UNWEIGHTED
    if sample_weight is not None:
        weights = checked_weights(sample_weight, len(values), "sample_weight")
    return Index(values, metrics.from_p(p, values.shape[1]), weights, make_plan)
