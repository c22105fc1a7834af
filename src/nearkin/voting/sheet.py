"""The running sums of one vote, which cost only as much as the classes that are voted for."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import ZERO, Sum
from nearkin.kernels.compiling import inlined, unsigned

NOT_VOTED_FOR = np.inf
LARGEST_FLOAT = np.finfo(np.float64).max


class Tally(NamedTuple):
    """Scratch space. Between queries, every sum is zero and every `nearest` is NOT_VOTED_FOR."""

    full: Array  # For each class, an accurate sum of the votes before the tied entries.
    tied: Array  # For each class, an accurate sum of its mass among the tied entries.
    nearest: Array  # For each class, the distance of its nearest voter.
    classes: Array  # The ones voted for so far, nearest first.
    scores: Array  # Beside `classes`.
    weights: Array  # For each entry.
    heads: Array  # For each class, the number of its voters. For `_count_heads`.


def new_tally(class_count: int, entries: int) -> Tally:
    full, tied = np.zeros((2, class_count, 2))
    nearest, classes = np.full(class_count, NOT_VOTED_FOR), np.empty(class_count + 1, np.uint32)
    heads = np.zeros(class_count, np.int64)
    return Tally(full, tied, nearest, classes, np.empty(class_count), np.empty(entries), heads)


@inlined
def add_vote(tally: Tally, sums: Array, seen: int, label: int, vote: Sum, distance: float) -> int:
    """Returns the number of classes voted for so far. It has no branch, as labels are erratic."""
    nearest = tally.nearest[unsigned(label)]
    tally.classes[unsigned(seen)] = label
    tally.nearest[unsigned(label)] = min(nearest, distance, LARGEST_FLOAT)
    accurate.add_into(sums, label, vote)
    return seen + (nearest == NOT_VOTED_FOR)


@inlined
def zero_sums(tally: Tally, sums: Array, seen: int) -> None:
    for place in range(seen):
        accurate.write(sums, tally.classes[place], ZERO)


@inlined
def clear(tally: Tally, seen: int) -> None:
    for place in range(seen):
        label = tally.classes[place]
        tally.nearest[label] = NOT_VOTED_FOR
        accurate.write(tally.full, label, ZERO)
        accurate.write(tally.tied, label, ZERO)
