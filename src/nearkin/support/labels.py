"""Class labels and the weights that go with rows and classes."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from nearkin.support.arrays import Array
from nearkin.support.sparse import is_sparse
from nearkin.support.threads import interruptible
from nearkin.support.validation import as_numbers, is_missing, on_host, require_finite

# Products of two weights and a value stay finite.
LARGEST_WEIGHT = 1e50
MOST_MATRIX_CLASSES = 32_768  # Their matrix takes 8.6 GB.


class Labels(NamedTuple):
    classes: Array  # Sorted.
    codes: Array  # int32: for each row, its position in `classes`.


def as_target_columns(given: Any, row_count: int) -> tuple[Array, int]:
    """`y` as an array of shape (rows, outputs), and the number of dimensions that it had."""
    given = given.toarray() if is_sparse(given) else on_host(given)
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
    return targets.reshape(row_count, -1), targets.ndim


def _refuse_missing(targets: Array, name: str = "y") -> None:
    if any(map(is_missing, set(targets.flat))):
        row = next(place[0] for place, cell in np.ndenumerate(targets) if is_missing(cell))
        raise ValueError(f"{name} contains NaN (a missing label) at row {row}.")


def encode_labels(column: Array) -> Labels:
    if column.dtype.kind == "O":
        return _encode_objects(column)
    if column.dtype.kind in "iu":
        lowest, highest = int(column.min()), int(column.max())
        if lowest >= 0 and highest <= len(column):
            return _encode_small_integers(column, highest)
    elif column.dtype.kind in "fc":
        _require_whole(as_numbers(column, "y"))
    elif column.dtype.kind in "mM" and np.isnat(column).any():
        _refuse_missing(column.astype(object))
    return _encode_by_sorting(column)


@interruptible
def _encode_by_sorting(column: Array) -> Labels:
    classes = np.unique(column)
    return Labels(classes, np.searchsorted(classes, column).astype(np.int32))


def _encode_small_integers(column: Array, highest: int) -> Labels:
    """Encodes them by counting, which is several times faster than sorting."""
    positions = column.astype(np.intp, copy=False)
    is_used = np.bincount(positions[:: len(column) // 4096 + 1], minlength=highest + 1) > 0
    if not is_used.all():  # A sample usually shows that no number is left out.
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
            "are whole numbers or text. To predict a number, use a regressor or regress=True."
        )


def require_outputs(given: int, expected: int) -> None:
    if given != expected:
        raise ValueError(f"Expected labels or targets for {expected} outputs, but got {given}.")


def merge_classes(old: Array, new: Array) -> tuple[Array, Array | None, Array]:
    """Their union, and the places in it of the old (None if they stay put) and of the new."""
    if isinstance(old[0], str | bytes) != isinstance(new[0], str | bytes):
        raise ValueError(
            f"Unknown label type: y has {new.item(0)!r}, but the earlier labels are like "
            f"{old.item(0)!r}. Use one kind of label."
        )
    places = np.searchsorted(old, new).astype(np.int32)
    if np.result_type(old, new) == old.dtype and (old.take(places, mode="clip") == new).all():
        return old, None, places
    classes, places = encode_labels(np.concatenate([old, new]))
    stay_put = places[len(old) - 1] == len(old) - 1
    return classes, None if stay_put else places[: len(old)], places[len(old) :]


def with_classes(labels: Labels, declared: Any) -> Labels:
    """Adds classes that no row needs to have."""
    extra = encode_labels(np.asarray(on_host(declared)).ravel()).classes
    classes, places, _ = merge_classes(labels.classes, extra)
    return Labels(classes, labels.codes if places is None else places[labels.codes])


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


def encode_groups(given: Any, row_count: int) -> Array:
    """An int32 for each row, or an empty array for None."""
    if given is None:
        return np.empty(0, np.int32)
    groups = np.asarray(on_host(given), dtype=None if hasattr(given, "dtype") else object)
    if groups.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(f"groups must have shape ({row_count},), but has shape {groups.shape}.")
    groups = groups.ravel()
    if groups.dtype.kind not in "iubUS":
        _refuse_missing(groups.astype(object), "groups")
    try:
        return _encode_by_sorting(groups).codes
    except TypeError:
        raise ValueError("groups mixes text and numbers. Use one kind.") from None


def single_labels(given: Any, row_count: int) -> Labels:
    columns, _ = as_target_columns(given, row_count)
    if columns.shape[1] > 1:
        raise ValueError(f"y should be a 1d array of labels, but has {columns.shape[1]} columns.")
    return encode_labels(columns[:, 0])


def single_targets(given: Any, row_count: int) -> Array:
    """A float64 for each row."""
    columns, _ = as_target_columns(given, row_count)
    if columns.shape[1] > 1:
        raise ValueError(f"y should be a 1d array of numbers, but has {columns.shape[1]} columns.")
    values = as_numbers(columns[:, 0], "y").astype(np.float64)
    require_finite(values, "y")
    return values


def confusion_counts(true: Array, guessed: Array, class_count: int) -> Array:
    """From class numbers, with the true class down and the guessed one across."""
    if class_count > MOST_MATRIX_CLASSES:
        raise ValueError(
            f"A confusion matrix of {class_count:,} classes is past the limit of "
            f"{MOST_MATRIX_CLASSES:,}. Compare the predictions with the labels instead."
        )
    cells = true.astype(np.int64) * class_count + guessed
    return np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count)


def label_outputs(given: Any, row_count: int, declared: Any = None) -> list[Labels]:
    """Encodes each column of `y`. `declared` lists further classes, or has a list for each."""
    outputs = [encode_labels(column) for column in as_target_columns(given, row_count)[0].T]
    if declared is None:
        return outputs
    declared = [declared] if len(outputs) == 1 else declared
    require_outputs(len(declared), len(outputs))
    return [with_classes(*pair) for pair in zip(outputs, declared, strict=True)]
