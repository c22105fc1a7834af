"""Checks for two things that make held-out scores too good: leaks and repeated rows.

A leak is a column that gives the label away, as one does that is filled in after the outcome.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nearkin.model.tuning import Space, Tuning
from nearkin.selection.dataset import Dataset
from nearkin.selection.splits import LeaveOneOut
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.lazy import Chunked
from nearkin.support.sparse import Rows, SparseRows
from nearkin.voting.rules import VoteSettings

if TYPE_CHECKING:
    from nearkin.tables.schema import Schema

# Leaks are looked for on this many rows.
MOST_ROWS = 5000
FEWEST_ROWS = 30

# The share of the majority guess's errors that one column must remove to be a leak, by its value
# or by whether it is missing.
BY_VALUE, BY_MISSING = 0.97, 0.8

# Rows with a value (or without one) that are all of one class count if chance is below this.
UNLIKELY = 1e-9


# Repeated rows are worth a mention if this share of the rows repeat, and move the score as much.
NOTABLE = 0.01


def find_leaks(
    data: Dataset, names: Sequence[str] | None = None, schema: Schema | None = None
) -> dict[str, str]:
    """For each column that gives the label away, how it does so. Sparse rows are not checked.

    The columns are those of the table or the schema if there is one, and otherwise the rows' own.
    """
    if isinstance(data.rows, SparseRows) or len(data.rows) < FEWEST_ROWS:
        return {}
    sample, schema = data.sample(MOST_ROWS), data.origin.schema if data.origin else schema
    assert isinstance(sample.rows, np.ndarray)
    # The rows are shuffled, since a file that is sorted by class would make ties look like a leak.
    order = np.random.default_rng(0).permutation(len(sample.rows))
    X, codes = sample.rows[order], np.unique(sample.labels.codes[order], return_inverse=True)[1]
    found: dict[str, str] = {}
    for name, values, is_missing in _columns(X, names, schema) if codes.max() else ():
        if is_missing is not None and _missing_values_tell(is_missing, codes):
            found[name] = "by being empty or not"
        elif _errors_removed(values, codes) >= BY_VALUE:
            found[name] = "by its value"
    return found


def _columns(
    X: Array, names: Sequence[str] | None, schema: Schema | None
) -> Iterator[tuple[str, Array, Array | None]]:
    """Each column's name, a number for each of its cells, and which are missing, if marked."""
    if schema is None:
        names = [f"x{j}" for j in range(X.shape[1])] if names is None else names
        yield from ((name, values, None) for name, values in zip(names, X.T, strict=True))
        return
    from nearkin.tables.schema import CategoricalColumn

    for column, span in zip(schema.columns, schema.spans, strict=True):
        part = X[:, span]
        values = part.argmax(axis=1) if isinstance(column, CategoricalColumn) else part[:, 0]
        yield column.name, values, part[:, -1] == 1 if column.marks_missing else None


def _errors_removed(values: Array, codes: Array) -> float:
    """The share of the majority guess's errors that knowing this column removes.

    A row is guessed to have its value's commonest class or, if there are many values, the class of
    the next row in the order of the values.
    """
    distinct, ranks = np.unique(values, return_inverse=True)
    classes = codes.max() + 1
    if 5 * len(distinct) > len(values):
        ordered = codes[np.argsort(ranks.astype(np.uint16), kind="stable")]  # A radix sort.
        errors = max(np.count_nonzero(np.diff(ordered)) - (classes - 1), 0)
    else:
        counts = np.bincount(ranks * classes + codes, minlength=len(distinct) * classes)
        errors = len(codes) - counts.reshape(-1, classes).max(axis=1).sum()
    return float(1 - errors / (len(codes) - np.bincount(codes).max()))


def _missing_values_tell(is_missing: Array, codes: Array) -> bool:
    shares = np.bincount(codes) / len(codes)
    for side in (codes[is_missing], codes[~is_missing]):
        if len(side) and (side == side[0]).all() and shares[side[0]] ** len(side) < UNLIKELY:
            return True
    return _errors_removed(is_missing, codes) >= BY_MISSING


def gain_from_duplicates(splitter: LeaveOneOut, space: Space, vote: VoteSettings) -> float:
    """How much lower the accuracy is when identical rows are held out together.

    It is 0 where that would say nothing new, or where groups already say what belongs together.
    """
    data = splitter.data
    if len(data.groups):
        return 0.0
    rows = data.rows
    digests = np.concatenate(rows.each(_digests)) if isinstance(rows, Chunked) else _digests(rows)
    _, groups, sizes = threads.interruptible(np.unique)(
        digests, return_inverse=True, return_counts=True
    )
    is_rare = sizes[sizes > 1].sum() < NOTABLE * len(rows)
    # With only a handful of distinct rows, new rows will be duplicates too.
    if is_rare or len(rows) - sizes.max() < vote.n_neighbors or 4 * len(sizes) < len(rows):
        return 0.0
    grouped = replace(data, groups=groups.astype(np.int32))
    together = LeaveOneOut(grouped, splitter.run, splitter.class_weight, splitter.seed)
    # A row without a twin has the same neighbours either way.
    (repeated,) = (sizes[groups] > 1).nonzero()
    apart_right, together_right = (
        np.count_nonzero(one.winners_among(repeated, space, vote) == data.labels.codes[repeated])
        for one in (splitter, together)
    )
    return float(apart_right - together_right) / len(rows)


def _digests(rows: Rows) -> Array:
    """A 64-bit number for each row, which is equal for equal rows."""
    digests = (hashlib.blake2b(one, digest_size=8).digest() for one in _contents(rows))
    return np.frombuffer(b"".join(digests), np.int64)


def _contents(rows: Rows) -> Iterator[bytes]:
    if isinstance(rows, SparseRows):
        starts, columns, values = rows.cells
        for row in range(len(rows)):
            (stored,) = values[starts[row] : starts[row + 1]].nonzero() + starts[row]
            yield columns[stored].tobytes() + values[stored].tobytes()
        return
    for block in threads.row_blocks(*rows.shape):
        some = np.ascontiguousarray(rows[block] + 0.0)  # Adding 0 turns -0.0 into 0.0.
        yield from some.view(f"V{some[0].nbytes}").ravel().tolist()


def leak_warnings(tuning: Tuning) -> list[str]:
    return [
        f"Warning: {name!r} gives the label away {how}. If it is known only after the label, "
        "drop it."
        for name, how in (tuning.leaks or {}).items()
    ]


def duplicates_note(tuning: Tuning) -> list[str]:
    if tuning.accuracy_without_duplicates is None:
        return []
    return [
        f"With duplicate rows held out together: {tuning.accuracy_without_duplicates:.3f}. Expect "
        "this if new rows will not repeat these."
    ]
