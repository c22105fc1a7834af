"""What each mistake costs, and the prediction that costs least."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nearkin.support.arrays import Array
from nearkin.support.labels import LARGEST_WEIGHT
from nearkin.support.validation import as_numbers, require_finite

MOST_CLASSES = 2000  # A prediction takes time in proportion to the square of their number.


def cost_matrix(given: Any, classes: Array) -> Array | None:
    """Checks a user's costs, and returns them as `cost[true, predicted]`."""
    if given is None:
        return None
    if len(classes) > MOST_CLASSES:
        raise ValueError(f"cost takes up to {MOST_CLASSES:,} classes, not {len(classes):,}.")
    if isinstance(given, Mapping):
        given = _from_pairs(given, classes.tolist())
    elif hasattr(given, "iloc") and given.ndim == 2:  # Its own labels say which cell is which.
        given = _from_pairs(given.stack().to_dict(), classes.tolist())
    cost = np.array(as_numbers(given, "cost"), np.float64)
    if cost.shape != (len(classes),) * 2:
        raise ValueError(
            f"cost must be {len(classes)} x {len(classes)}, with the true class down and the "
            f"predicted one across, or a dict of such pairs. It has shape {cost.shape}."
        )
    require_finite(cost, "cost", LARGEST_WEIGHT)
    return cost


def _from_pairs(given: Mapping[Any, Any], classes: list[Any]) -> Array:
    """A mistake that is not named costs 1. A class alone stands for every mistake on its rows."""
    places, cost = {label: j for j, label in enumerate(classes)}, 1 - np.eye(len(classes))
    for key in sorted(given, key=lambda key: isinstance(key, tuple)):
        labels = key if isinstance(key, tuple) else (key,)
        if len(labels) not in (1, 2) or not all(label in places for label in labels):
            raise ValueError(f"cost names {key!r}, but the classes are {classes!r:.300}.")
        true, amount = places[labels[0]], as_numbers(given[key], "cost")
        cost[true, places[labels[1]] if labels[1:] else np.arange(len(classes)) != true] = amount
    return cost


def cheapest(probabilities: Array, cost: Array) -> Array:
    """The class of least expected cost along the last axis. Rounding does not break a tie."""
    expected = np.einsum("...i,ij->...j", probabilities, cost)
    margin = 1e-12 * np.einsum("...i,i->...", probabilities, abs(cost).max(axis=1))
    lowest = expected.min(axis=-1) + margin
    return (expected <= lowest[..., None]).argmax(axis=-1).astype(np.int32)


def best_constant(class_sizes: Array, cost: Array) -> tuple[int, float]:
    """The class that is cheapest to guess always, and what that costs for each row."""
    shares = class_sizes / class_sizes.sum()
    guess = int(cheapest(shares, cost))
    return guess, float((shares * cost[:, guess]).sum())
