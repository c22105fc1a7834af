"""Class labels and the weights that go with rows and classes."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.inputs import as_numbers, is_missing, require_finite

# Products of two weights and a value stay finite.
LARGEST_WEIGHT = 1e50


class Labels(NamedTuple):
    classes: Array  # Sorted.
    codes: Array  # int32: for each row, its position in `classes`.


def as_target_columns(given: Any, row_count: int) -> Array:
    """`y` as an array of shape (rows, outputs)."""
    targets = np.asarray(given)
    if targets.dtype.kind in "US" and not isinstance(given, np.ndarray):
        _refuse_missing(np.asarray(given, dtype=object))  # NumPy has turned a NaN into "nan".
    if np.ma.is_masked(given):
        _refuse_missing(np.where(given.mask, np.array(None), targets))
    if targets.ndim not in (1, 2) or 0 in targets.shape[1:]:
        raise ValueError(
            f"y should be a 1d array with a value for each row, but has shape {targets.shape}."
        )
    if len(targets) != row_count:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {row_count} rows, "
            f"but y has {len(targets)}."
        )
    return targets.reshape(row_count, -1)


def _refuse_missing(targets: Array) -> None:
    if any(map(is_missing, set(targets.flat))):
        row = next(place[0] for place, cell in np.ndenumerate(targets) if is_missing(cell))
        raise ValueError(f"y contains NaN (a missing label) at row {row}.")


def encode_labels(column: Array) -> Labels:
    if column.dtype.kind == "O":
        return _encode_objects(column)
    if column.dtype.kind in "iu":
        lowest, highest = int(column.min()), int(column.max())
        if lowest >= 0 and highest <= len(column):
            return _encode_small_integers(column)
    elif column.dtype.kind in "fc":
        _require_whole(as_numbers(column, "y"))
    elif column.dtype.kind in "mM" and np.isnat(column).any():
        _refuse_missing(column.astype(object))
    classes = np.unique(column)
    return Labels(classes, np.searchsorted(classes, column).astype(np.int32))


def _encode_small_integers(column: Array) -> Labels:
    """Counting is several times faster than sorting."""
    positions = column.astype(np.intp, copy=False)
    is_used = np.bincount(positions) > 0
    classes = is_used.nonzero()[0].astype(column.dtype)
    if is_used.all():
        return Labels(classes, column.astype(np.int32))
    return Labels(classes, (is_used.cumsum(dtype=np.int32) - 1).take(positions))


def _encode_objects(column: Array) -> Labels:
    _refuse_missing(column)
    distinct = set(column)
    is_numeric = all(isinstance(label, numbers.Real) for label in distinct)
    if is_numeric and (plain := np.array(column.tolist())).dtype != object:
        return encode_labels(plain)
    try:
        classes = sorted(distinct)
    except TypeError:
        kinds = " and ".join(sorted({type(label).__name__ for label in distinct}))
        raise ValueError(f"Unknown label type: y mixes {kinds}. Use one kind of label.") from None
    code_of = {label: code for code, label in enumerate(classes)}
    codes = np.fromiter(map(code_of.__getitem__, column), np.int32, len(column))
    return Labels(np.fromiter(classes, object, len(classes)), codes)


def _require_whole(column: Array) -> None:
    require_finite(column, "y")
    (fractional,) = (column != np.rint(column)).nonzero()
    if len(fractional):
        row = fractional[0]
        raise ValueError(
            f"Unknown label type: continuous. y has {column[row]} at row {row}, but class labels "
            "are whole numbers or text."
        )


def checked_weights(given: Any, count: int, name: str) -> Array:
    weights = as_numbers(given, name).astype(np.float64)
    if weights.ndim == 0:
        weights = np.full(count, weights)
    if weights.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), but has shape {weights.shape}.")
    require_finite(weights, name, LARGEST_WEIGHT)
    if weights.min() < 0:
        row = weights.argmin()
        raise ValueError(f"{name} must not be negative, but is {weights[row]:g} at position {row}.")
    return weights


def class_weights(given: Any, labels: Labels, row_weights: Array) -> Array:
    """A weight for each class, or an empty array for None."""
    if given is None:
        return np.empty(0)
    if isinstance(given, str) and given == "balanced":
        return _balanced(labels, row_weights)
    if not isinstance(given, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {given!r}.")
    classes = labels.classes.tolist()
    # A rare class may be absent from a fold, so a spare key is an error only beside a missing one.
    spare, missing = given.keys() - set(classes), set(classes) - given.keys()
    if spare and missing:
        raise ValueError(
            f"class_weight names {sorted(spare, key=str)}, but the classes are {classes}."
        )
    return checked_weights(
        [given.get(label, 1.0) for label in classes], len(classes), "class_weight"
    )


def _balanced(labels: Labels, row_weights: Array) -> Array:
    if len(row_weights):
        order = np.argsort(row_weights)  # So that the sums do not depend on the order of the rows.
        masses = np.bincount(labels.codes[order], row_weights[order], len(labels.classes))
    else:
        masses = np.bincount(labels.codes, minlength=len(labels.classes)).astype(np.float64)
    even = masses.sum() / max(np.count_nonzero(masses), 1)
    return np.divide(even, masses, out=np.zeros(len(masses)), where=masses > 0)
