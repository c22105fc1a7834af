"""How much each row counts towards k: its *weight*."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import Sum
from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.search.twins import NONE, Duplicates, look_up

UNWEIGHTED = np.empty(0)
NO_GROUPS = np.empty(0, np.int32)

# Weights this close to k, relative to it, have reached it: ten weights of 0.1 make one row.
WEIGHT_TOLERANCE = 1e-12


class RowWeights(NamedTuple):
    """Either `pooled`, where a representative carries its duplicate group's weight, or `row_by_row`."""

    weights: Array  # For each row, or UNWEIGHTED.
    next_duplicate: Array
    dup_group_of: Array
    dup_group_weights: Array  # (duplicate groups, 2): accurate sums.
    groups: Array = NO_GROUPS  # For each row. A row is withheld with its whole group.
    unit: float = 1.0  # The weight that fills one of the k places.


def row_by_row(duplicates: Duplicates, weights: Array) -> RowWeights:
    return RowWeights(
        weights, duplicates.next_duplicate, Duplicates().dup_group_of, np.empty((0, 2))
    )


def pooled(duplicates: Duplicates, weights: Array) -> RowWeights:
    weight = sums_by_dup_group(duplicates, weights, UNWEIGHTED)
    return RowWeights(weights, Duplicates().next_duplicate, duplicates.dup_group_of, weight)


def sums_by_dup_group(duplicates: Duplicates, weights: Array, amounts: Array) -> Array:
    """For each duplicate group, the accurate sum of weight * amount over its rows."""
    sums = np.zeros((len(duplicates.representatives), 2))
    if len(sums):
        add_by_key(duplicates.dup_group_of, weights, amounts, sums)
    return sums


@kernel
def add_by_key(keys: Array, weights: Array, amounts: Array, sums: Array) -> None:
    """Adds each row's weight * amount to the sum for its key. Either factor may be UNWEIGHTED."""
    for row in range(len(keys)):
        if keys[row] != NONE:
            term = accurate.times((weight_of(weights, row), 0.0), weight_of(amounts, row))
            accurate.add_into(sums, keys[row], term)


@inlined
def all_count_one(row_weights: RowWeights) -> bool:
    return len(row_weights.weights) + len(row_weights.dup_group_of) == 0 and row_weights.unit == 1


@inlined
def weight_of(weights: Array, row: int) -> float:
    return weights[unsigned(row)] if len(weights) else 1.0


@inlined
def effective_weight(row_weights: RowWeights, row: int, held_out: int) -> Sum:
    """The weight that a row stands for, without the row `held_out` (which may be NONE)."""
    if (
        len(row_weights.groups)
        and held_out != NONE
        and row_weights.groups[row] == row_weights.groups[held_out]
    ):
        return accurate.ZERO  # No duplicate group spans two groups.
    dup_group = look_up(row_weights.dup_group_of, row)
    if dup_group == NONE:
        return (0.0 if row == held_out else weight_of(row_weights.weights, row)), 0.0
    weight = accurate.read(row_weights.dup_group_weights, dup_group)
    if look_up(row_weights.dup_group_of, held_out) == dup_group:
        return accurate.add(weight, (-weight_of(row_weights.weights, held_out), 0.0))
    return weight
