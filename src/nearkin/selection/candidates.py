"""The settings to try, checked and put in order."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.definitions import is_matrix
from nearkin.metrics.transforms import checked_scale
from nearkin.model.tuning import Candidate, Space
from nearkin.support.arrays import Array
from nearkin.support.validation import checked_count
from nearkin.voting.rules import VoteSettings, checked_vote_settings

LARGEST_DEFAULT_K = 50
MOST_VALUES = 100_000  # To try for one parameter.
DEFAULT_WEIGHTS = ("uniform", "distance")
DEFAULT_P = (2, 1)
DEFAULT_SCALES = (None, "standard")
# The commands' default. An encoded table has one-hot columns, which should not be standardised.
TABLE_SCALES = (None, "nonbinary")

LEARNED = Space("minkowski", 2, "standard", is_learned=True)


class TuningOptions(NamedTuple):
    """The parameters of `KNeighborsClassifierCV` that can change its result, apart from `cv`."""

    n_neighbors: Any = None
    weights: Any = DEFAULT_WEIGHTS
    p: Any = DEFAULT_P
    scale: Any = DEFAULT_SCALES
    metric: Any = "minkowski"
    learn_metric: Any = False
    scoring: Any = None
    ties: Any = "share"
    tie_break: Any = "first"
    class_weight: Any = None
    random_state: int = 0


class ParameterGrid(NamedTuple):
    """Every combination of these is a candidate."""

    spaces: list[Space]
    votes: list[VoteSettings]  # One for each value of `weights`. Their own k is not used.
    ks: Array  # Ascending.

    def candidates(self) -> list[Candidate]:
        weights = [vote.weights for vote in self.votes]
        return list(
            itertools.starmap(Candidate, itertools.product(self.spaces, weights, self.ks.tolist()))
        )

    def preference(self) -> Array:
        """The candidates' order among equal scores: not learned, uniform, largest k, as listed."""
        spaces, votes, ks = np.indices([len(part) for part in self]).reshape(3, -1)
        is_learned = np.array([space.is_learned for space in self.spaces])
        is_weighted = np.array([vote.weights not in (None, "uniform") for vote in self.votes])
        return np.lexsort((-ks, is_weighted[votes], is_learned[spaces]))


def checked_grid(options: TuningOptions, fewest_rows: int) -> ParameterGrid:
    """`fewest_rows` is the number of training rows in the smallest fold."""
    if options.n_neighbors is None:
        # Past a third of the rows, a vote is little more than a count of the classes.
        ks = np.arange(1, min(max(fewest_rows // 3, 1), LARGEST_DEFAULT_K) + 1)
    else:
        given = listed_values(options.n_neighbors, "n_neighbors")
        ks = np.unique([checked_count(k, "n_neighbors") for k in given])
    weights = listed_values(options.weights, "weights")
    if any(map(callable, weights)):
        raise ValueError("A grid of weights takes names and Softmax objects, but no functions.")
    votes = [checked_vote_settings(1, one, options.ties, options.tie_break) for one in weights]
    spaces = _plain_spaces(options)
    if not isinstance(options.learn_metric, bool | np.bool_):
        raise ValueError(f"learn_metric must be True or False, not {options.learn_metric!r}.")
    if options.learn_metric:
        spaces = [LEARNED] if _names_the_learned_candidate(options) else [*spaces, LEARNED]
    return ParameterGrid(spaces, votes, ks)


def _plain_spaces(options: TuningOptions) -> list[Space]:
    spaces = []
    scales = map(checked_scale, listed_values(options.scale, "scale"))
    for scale, metric in itertools.product(scales, listed_values(options.metric, "metric")):
        if metric in ("precomputed", "nan_euclidean") or (metric == "haversine" and scale):
            raise ValueError(f"Settings cannot be chosen for {metric=}, {scale=}.")
        spaces += [
            Space(metric, p, scale) for p in (listed_p(options.p) if metric == "minkowski" else [2])
        ]
    return spaces


def _names_the_learned_candidate(options: TuningOptions) -> bool:
    """Whether these are the `best_params_` of a learned distance, passed back to rebuild it."""
    given = options.n_neighbors, options.weights, options.metric, options.p, options.scale
    is_fixed = options.n_neighbors is not None and all(map(_is_one_value, given))
    return is_fixed and given[2:] == LEARNED[:3]


def _is_one_value(given: Any) -> bool:
    return isinstance(given, str) or not isinstance(given, Iterable)


def listed_values(given: Any, name: str) -> list[Any]:
    """The values to try for a parameter. One value stands for a sequence of one."""
    if _is_one_value(given):
        return [given]
    values = list(itertools.islice(given, MOST_VALUES + 1))
    if len(values) > MOST_VALUES:
        raise ValueError(f"{name} has more values to try than the limit of {MOST_VALUES:,}.")
    if not values:
        raise ValueError(f"{name} is empty, so there is nothing to choose from.")
    return values


def listed_p(given: Any) -> list[Any]:
    values = listed_values(given, "p")
    # A sequence of rows is one matrix, and a sequence of matrices is a grid.
    if all(is_matrix(value) and np.ndim(value) == 1 for value in values):
        return [given]
    # JSON has no infinity, so the commands write it as text.
    return [np.inf if isinstance(p, str) and p == "inf" else p for p in values]
