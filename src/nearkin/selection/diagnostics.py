"""Names columns that give the label away, as one that is filled in after the outcome does."""

import numpy as np

from nearkin.support.arrays import Array, evenly_spaced
from nearkin.support.labels import Labels
from nearkin.tables.schema import CategoricalColumn, Schema

MOST_ROWS = 5000
FEWEST_ROWS = 30

# The share of the majority guess's errors that one column must remove, by its value or by its missing values.
BY_VALUE, BY_MISSING = 0.97, 0.8

# Rows with a value (or without one) that are all of one class count if chance is below this.
UNLIKELY = 1e-9


def leaks(schema: Schema, X: Array, labels: Labels) -> dict[str, str]:
    """For each such column, how it does so."""
    rows = np.sort(evenly_spaced(len(X), MOST_ROWS))
    codes = np.unique(labels.codes[rows], return_inverse=True)[1]
    found: dict[str, str] = {}
    if len(rows) < FEWEST_ROWS or codes.max() == 0:
        return found
    for column, span in zip(schema.columns, schema.spans(), strict=True):
        part = X[rows, span]
        values = part.argmax(axis=1) if isinstance(column, CategoricalColumn) else part[:, 0]
        if column.marks_missing and _missing_values_tell(part[:, -1] == 1, codes):
            found[column.name] = "by being empty or not"
        elif _errors_removed(values, codes) >= BY_VALUE:
            found[column.name] = "by its value"
    return found


def _errors_removed(values: Array, codes: Array) -> float:
    """By guessing each value's commonest class; or, among many values, the next row's class."""
    distinct, places = np.unique(values, return_inverse=True)
    classes = codes.max() + 1
    if 5 * len(distinct) > len(values):
        shuffled = np.random.default_rng(0).permutation(len(values))  # The file may be sorted.
        ordered = codes[shuffled[np.argsort(values[shuffled], kind="stable")]]
        errors = max(np.count_nonzero(np.diff(ordered)) - (classes - 1), 0)
    else:
        counts = np.bincount(places * classes + codes, minlength=len(distinct) * classes)
        errors = len(codes) - counts.reshape(-1, classes).max(axis=1).sum()
    return float(1 - errors / (len(codes) - np.bincount(codes).max()))


def _missing_values_tell(is_missing: Array, codes: Array) -> bool:
    shares = np.bincount(codes) / len(codes)
    for side in (codes[is_missing], codes[~is_missing]):
        if len(side) and (side == side[0]).all() and shares[side[0]] ** len(side) < UNLIKELY:
            return True
    return _errors_removed(is_missing, codes) >= BY_MISSING
