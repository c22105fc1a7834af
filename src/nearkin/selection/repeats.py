"""Finds rows that are copies of each other, so that they can be held out together.

A copy vouches for its original under leave-one-out, and the score is then too high. But where the
columns take few values, rows are equal by chance and new rows will be too. Those are left alone.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.model.tuning import Tuning
from nearkin.selection.dataset import Dataset
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.sparse import SparseRows

# The chance of repeats is judged on a sample of this size.
MOST_ROWS, MOST_CELLS = 5000, 2**20

# A row is *rare* if it would have fewer twins than this on average, were the columns independent.
RARE = 0.3

# Real columns are not independent, so rare rows must repeat this many times too often. There must
# also be enough of them, in number and as a share of the rows, to move a score.
EXCESS, FEWEST_REPEATS, LEAST_SHARE = 3, 5, 0.01

# A table with fewer distinct rows than this is a list of a few kinds of case.
FEWEST_DISTINCT = 20

# Copies mostly have one label. If more sets of equal rows than this differ in it, they may well be
# separate cases, and only rows that are VERY_RARE count as evidence.
MOST_DISAGREEING, VERY_RARE = 0.1, 1e-4

# A set that differs in label and is this many times the usual size, such as rows of all zeros, is
# taken to be a common case.
OUTSIZED = 3


def with_copies_grouped(data: Dataset) -> Dataset:
    """Puts each set of copies into one group: a new one, or else the group of one of them.

    To give every row a group of its own is to say that there are no copies.
    """
    if len(data.groups) and data.groups.max() + 1 == len(data.groups):
        return data
    if (originals := find_originals(data)) is None:
        return data
    if not len(data.groups):  # They are numbered in the shuffled order, as if named by content.
        groups = np.unique(data.order.argsort()[originals], return_inverse=True)[1]
        return replace(
            data, groups=groups.astype(np.int32), originals=originals, has_found_groups=True
        )
    if (data.groups[originals] == data.groups).all():
        return data
    return replace(data, groups=data.groups[originals], originals=originals)


def find_originals(data: Dataset) -> Array | None:
    """For each row, one row that stands for all its copies. None if chance explains any repeats."""
    _, firsts, sets, sizes = threads.interruptible(np.unique)(
        data.digests[data.order], return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) < FEWEST_DISTINCT or sizes[sizes > 1].sum() < max(LEAST_SHARE * len(sets), 1):
        return None
    codes = data.truth[data.order]
    disagrees = np.bincount(sets, codes != codes[firsts][sets]) > 0
    rare = VERY_RARE if disagrees[sizes > 1].mean() > MOST_DISAGREEING else RARE
    if not _is_beyond_chance(data, sizes[sets] > 1, rare):
        return None
    is_common = disagrees & (sizes > OUTSIZED * np.median(sizes[sizes > 1]))
    originals = np.empty_like(data.order)
    originals[data.order] = np.where(is_common[sets], data.order, data.order[firsts][sets])
    return originals


def _is_beyond_chance(data: Dataset, is_repeated: Array, rare: float) -> bool:
    """`is_repeated` is in the shuffled order."""
    is_sparse = isinstance(data.rows, SparseRows)
    most = MOST_ROWS if is_sparse else min(MOST_ROWS, MOST_CELLS // data.rows.shape[1] + 100)
    twins = len(data.rows) * _chances(data.part(data.order[:most]).rows)
    found, expected = np.count_nonzero(is_repeated[:most][twins < rare]), twins[twins < rare].sum()
    return bool(found >= max(EXCESS * expected + FEWEST_REPEATS, LEAST_SHARE * len(twins)))


def _chances(rows: Any) -> Array:
    """For each row, the chance of drawing it if each cell were drawn from its column.

    A value that most rows have counts as certain. Otherwise the zeros of one-hot columns would each
    count as a coincidence.
    """
    if isinstance(rows, SparseRows):
        starts, columns, values = rows.cells
        owners = np.arange(len(rows)).repeat(np.diff(starts))
    else:
        (owners, columns), values = np.indices(rows.shape).reshape(2, -1), np.ravel(rows)
    _, kinds, counts = np.unique(
        columns + 1j * values.astype(np.float64), return_inverse=True, return_counts=True
    )
    shares = counts[kinds] / len(rows)
    return np.exp(np.bincount(owners, np.log(np.where(shares > 0.5, 1, shares)), len(rows)))


def copies_note(tuning: Tuning) -> list[str]:
    note = (
        f"Note: {tuning.copies:,} rows are copies of others, and were held out with them. The "
        "scores are for new rows that do not repeat these."
    )
    return [note] * bool(tuning.copies)
