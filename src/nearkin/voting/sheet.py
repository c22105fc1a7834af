"""The running sums of one vote, which cost only as much as the classes that are voted for."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import ZERO, Sum
from nearkin.kernels.compiling import inlined, unsigned

NOT_VOTED_FOR = np.inf
LARGEST_FLOAT = np.finfo(np.float64).max


class Accumulator(NamedTuple):
    """Scratch space. Between queries, every sum is zero and every `nearest` is NOT_VOTED_FOR."""

    full: Array  # For each class, an accurate sum of the votes before the tied entries.
    tied: Array  # For each class, an accurate sum of its weight among the tied entries.
    nearest: Array  # For each class, the distance of its nearest voter.
    classes: Array  # The ones voted for so far, nearest first.
    scores: Array  # Beside `classes`.
    weights: Array  # For each entry.
    label_counts: Array  # For each class, the number of its voters. For `_count_labels`.


def new_accumulator(class_count: int, entries: int) -> Accumulator:
    full, tied = np.zeros((2, class_count, 2))
    nearest, classes = np.full(class_count, NOT_VOTED_FOR), np.empty(class_count + 1, np.uint32)
    label_counts = np.zeros(class_count, np.int64)
    return Accumulator(
        full, tied, nearest, classes, np.empty(class_count), np.empty(entries), label_counts
    )


@inlined
def add_vote(
    accumulator: Accumulator, sums: Array, seen: int, label: int, vote: Sum, distance: float
) -> int:
    """Returns the number of classes voted for so far. It has no branch, as labels are erratic."""
    nearest = accumulator.nearest[unsigned(label)]
    accumulator.classes[unsigned(seen)] = label
    accumulator.nearest[unsigned(label)] = min(nearest, distance, LARGEST_FLOAT)
    accurate.add_into(sums, label, vote)
    return seen + (nearest == NOT_VOTED_FOR)


@inlined
def zero_sums(accumulator: Accumulator, sums: Array, seen: int) -> None:
    for place in range(seen):
        accurate.write(sums, accumulator.classes[place], ZERO)


@inlined
def clear(accumulator: Accumulator, seen: int) -> None:
    for place in range(seen):
        label = accumulator.classes[place]
        accumulator.nearest[label] = NOT_VOTED_FOR
        accurate.write(accumulator.full, label, ZERO)
        accurate.write(accumulator.tied, label, ZERO)
