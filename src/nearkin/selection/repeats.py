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

# Copies have one label. If more sets of equal rows than this differ in it, they are separate cases.
MOST_DISAGREEING = 0.1


def with_copies_grouped(data: Dataset) -> Dataset:
    """Makes a group of each set of copies, unless chance explains them or there are groups."""
    if len(data.groups):
        return data
    _, sets, sizes = threads.interruptible(np.unique)(
        data.digests, return_inverse=True, return_counts=True
    )
    is_repeated = sizes[sets] > 1
    if len(sizes) < FEWEST_DISTINCT or is_repeated.mean() < LEAST_SHARE:
        return data
    one_label = np.empty(len(sizes), np.int32)
    one_label[sets] = data.labels.codes
    is_unanimous = np.bincount(sets, data.labels.codes != one_label[sets]) == 0
    if (~is_unanimous[sizes > 1]).mean() > MOST_DISAGREEING:
        return data
    if not _is_beyond_chance(data, is_repeated):
        return data
    # Rows that differ in label stay on their own. They are numbered by content, as the sets are.
    keys = np.where(is_unanimous[sets], sets, len(sizes) + data.order.argsort())
    groups = np.unique(keys, return_inverse=True)[1].astype(np.int32)
    return replace(data, groups=groups, groups_are_copies=True)


def _is_beyond_chance(data: Dataset, is_repeated: Array) -> bool:
    is_sparse = isinstance(data.rows, SparseRows)
    most = MOST_ROWS if is_sparse else min(MOST_ROWS, MOST_CELLS // data.rows.shape[1] + 100)
    sample = data.order[:most]
    twins = len(data.rows) * _chances(data.part(sample).rows)
    is_rare = twins < RARE
    found = np.count_nonzero(is_repeated[sample][is_rare])
    expected = twins[is_rare].sum()
    return bool(found >= max(EXCESS * expected + FEWEST_REPEATS, LEAST_SHARE * len(sample)))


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
