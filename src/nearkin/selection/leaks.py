"""Finds leaks: columns that give the label away, such as one filled in after the outcome."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nearkin.model.tuning import Tuning
from nearkin.selection.dataset import Dataset
from nearkin.selection.repeats import find_originals
from nearkin.support.arrays import Array
from nearkin.support.sparse import SparseRows
from nearkin.support.validation import column_names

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


def find_leaks(
    data: Dataset, names: Sequence[str] | None = None, schema: Schema | None = None
) -> dict[str, str]:
    """For each column that gives the label away, how it does so. Sparse rows are not checked.

    The columns are those of the table or the schema if there is one, and otherwise the rows' own.
    """
    if isinstance(data.rows, SparseRows):
        return {}
    sample, schema = (
        data.sample(MOST_ROWS).as_classes(),
        data.origin.schema if data.origin else schema,
    )
    # A copy would vouch for every value of its original.
    if (originals := find_originals(sample.shuffled(0))) is not None:
        sample = sample.part(np.unique(originals))
    if len(sample.rows) < max(FEWEST_ROWS, 2 * len(np.unique(sample.labels.codes))):
        return {}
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
        names = column_names(names, X.shape[1])
        yield from ((name, values, None) for name, values in zip(names, X.T, strict=True))
        return
    from nearkin.tables.columns import CategoricalColumn

    for column, span in zip(schema.columns, schema.spans, strict=True):
        if column in schema.vectors:
            continue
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


def leak_warnings(tuning: Tuning) -> list[str]:
    return [
        f"Warning: {name!r} gives the label away {how}. If it is known only after the label, "
        "drop it."
        for name, how in (tuning.leaks or {}).items()
    ]
