"""The settings to try, checked and put in order."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics import definitions
from nearkin.metrics.transforms import SCALES
from nearkin.support.arrays import Array
from nearkin.support.validation import checked_count
from nearkin.voting.weights import UNIFORM, Weighting, resolve_weighting

LARGEST_DEFAULT_K = 50
MOST_VALUES = 100_000  # To try for one parameter.
DEFAULT_WEIGHTS = ("uniform", "distance")
DEFAULT_P = (2, 1)
DEFAULT_SCALES = (None, "standard")


class Space(NamedTuple):
    """A distance and a scaling: what takes a search of its own."""

    metric: Any
    p: Any
    scale: str | None
    is_learned: bool = False

    def __str__(self) -> str:
        if self.is_learned:
            return "learned distance"
        p = "W" if definitions.is_matrix(self.p) else self.p
        distance = f"p={p}" if self.metric == "minkowski" else f"metric={self.metric}"
        return f"{distance}, scale={self.scale}"


LEARNED = Space("minkowski", 2, "standard", is_learned=True)


class ParameterGrid(NamedTuple):
    spaces: list[Space]
    weights: list[Any]  # As the user gave them.
    weightings: list[Weighting]
    ks: Array | None  # Ascending. None for the default.

    def ks_for(self, fewest_rows: int) -> Array:
        if self.ks is not None:
            return self.ks
        # Past a third of the rows, a vote is little more than a count of the classes.
        return np.arange(1, min(max(fewest_rows // 3, 1), LARGEST_DEFAULT_K) + 1)

    def settings(self, ks: Array) -> Array:
        """The space, the weights (both as positions) and the k of each setting: (3, settings)."""
        shape = len(self.spaces), len(self.weights), len(ks)
        spaces, weights, columns = np.indices(shape).reshape(3, -1)
        return np.array([spaces, weights, ks[columns]])

    def preference(self, settings: Array) -> Array:
        """Their order among equal scores: not learned, uniform, the largest k, then as listed."""
        spaces, weights, ks = settings
        is_learned = np.array([space.is_learned for space in self.spaces])[spaces]
        is_weighted = np.array([one.kind != UNIFORM for one in self.weightings])[weights]
        return np.lexsort((-ks, is_weighted, is_learned))


def listed_values(given: Any, name: str) -> list[Any]:
    """One value stands for a sequence of one."""
    if isinstance(given, str) or not isinstance(given, Iterable):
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
    if all(definitions.is_matrix(value) and np.ndim(value) == 1 for value in values):
        return [given]
    return values


def checked_grid(
    n_neighbors: Any = None,
    weights: Any = DEFAULT_WEIGHTS,
    p: Any = DEFAULT_P,
    scale: Any = DEFAULT_SCALES,
    metric: Any = "minkowski",
    learn_metric: Any = False,
) -> ParameterGrid:
    if not isinstance(learn_metric, bool | np.bool_):
        raise ValueError(f"learn_metric must be True or False, not {learn_metric!r}.")
    ks = None
    if n_neighbors is not None:
        ks = np.unique(
            [checked_count(k, "n_neighbors") for k in listed_values(n_neighbors, "n_neighbors")]
        )
    weights = listed_values(weights, "weights")
    weightings = [one for one in map(resolve_weighting, weights) if isinstance(one, Weighting)]
    if len(weightings) < len(weights):
        raise ValueError("A grid of weights takes names and Softmax objects, but no functions.")
    spaces = []
    for one_scale, name in itertools.product(
        listed_values(scale, "scale"), listed_values(metric, "metric")
    ):
        if one_scale not in SCALES:
            raise ValueError(f"scale must be one of {SCALES}, not {one_scale!r}.")
        if name in ("precomputed", "nan_euclidean") or (name == "haversine" and one_scale):
            raise ValueError(f"Settings cannot be chosen for metric={name!r}, scale={one_scale!r}.")
        for one_p in listed_p(p) if name == "minkowski" else [2]:
            spaces.append(Space(name, one_p, one_scale))
    return ParameterGrid(spaces + [LEARNED] * bool(learn_metric), weights, weightings, ks)
