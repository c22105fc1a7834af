"""Pools the labels of identical rows, so that a duplicate group votes once for each of its classes."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import Sum
from nearkin.kernels.compiling import inlined, kernel
from nearkin.search.census import RowWeights, weight_of
from nearkin.search.twins import NONE, Duplicates, look_up
from nearkin.threads import interruptible
from nearkin.voting.sheet import Accumulator, add_vote, clear, new_accumulator


class ClassCounts(NamedTuple):
    """The weight of each class in duplicate group c stands from starts[c] to starts[c + 1]."""

    starts: Array
    classes: Array
    weight_sums: Array  # Accurate sums.


@interruptible
def class_counts_of(
    duplicates: Duplicates, labels: Array, weights: Array, class_count: int
) -> ClassCounts:
    capacity = min(len(duplicates.dup_group_of), len(duplicates.representatives) * class_count)
    starts = np.zeros(len(duplicates.representatives) + 1, np.int64)
    class_counts = ClassCounts(starts, np.empty(capacity, np.int32), np.empty((capacity, 2)))
    if capacity:
        _pool(duplicates, labels, weights, new_accumulator(class_count, 0), class_counts)
    return class_counts


@kernel
def _pool(
    duplicates: Duplicates,
    labels: Array,
    weights: Array,
    accumulator: Accumulator,
    class_counts: ClassCounts,
) -> None:
    for dup_group in range(len(duplicates.representatives)):
        row, seen, start = duplicates.representatives[dup_group], 0, class_counts.starts[dup_group]
        while row != NONE:
            seen = add_vote(
                accumulator,
                accumulator.full,
                seen,
                labels[row],
                (weight_of(weights, row), 0.0),
                0.0,
            )
            row = duplicates.next_duplicate[row]
        for place in range(seen):
            label = class_counts.classes[start + place] = accumulator.classes[place]
            accurate.write(
                class_counts.weight_sums, start + place, accurate.read(accumulator.full, label)
            )
        clear(accumulator, seen)
        class_counts.starts[dup_group + 1] = start + seen


@inlined
def class_count_at(
    row_weights: RowWeights,
    labels: Array,
    class_counts: ClassCounts,
    dup_group: int,
    item: int,
    held_out: int,
) -> Sum:
    """Without the row that is held out."""
    weight = accurate.read(class_counts.weight_sums, item)
    if (
        look_up(row_weights.dup_group_of, held_out) == dup_group
        and labels[held_out] == class_counts.classes[item]
    ):
        return accurate.add(weight, (-weight_of(row_weights.weights, held_out), 0.0))
    return weight
