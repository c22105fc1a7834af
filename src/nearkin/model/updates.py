"""Adds rows to a model and removes them. Each gives a new model, and the old one stays as it is."""

from typing import Any

import numpy as np

from nearkin.model.model import Model
from nearkin.search.index import checked_rows
from nearkin.support import labels
from nearkin.support.arrays import Array
from nearkin.support.ids import RowIds, ids_of
from nearkin.support.lazy import in_memory
from nearkin.support.sparse import as_dense
from nearkin.support.validation import as_numbers
from nearkin.voting.targets import NumericTargets, Targets


def extended(
    model: Model,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    classes: Any = None,
    ids: RowIds | None = None,
) -> Model:
    """With more rows. Under the same transforms, it answers as if fitted on them all."""
    index = model.index.appendable()
    X, y, sample_weight = in_memory(X, y, sample_weight)
    given, weights = checked_rows(X, sample_weight, model.search.metric, model.n_jobs)
    inputs, rows = model.inputs_and_points(given)
    targets = _extended_targets(model, y, len(rows), weights, classes)
    changes: dict[str, Any] = {"index": index.extended(rows, weights), "targets": targets}
    if model.ids or (ids and not ids.are_positions):
        known = model.ids or RowIds(index.row_numbers(np.arange(len(index.rows))))
        changes["ids"] = known.extended(ids, len(rows))
    if model.inputs:
        changes["inputs"] = model.inputs.extended(as_dense(inputs))
    if model.held_out:
        changes["held_out"] = model.held_out.widened(inputs)
    return model.with_rows(len(rows), **changes)


def _extended_targets(model: Model, y: Any, count: int, weights: Array, classes: Any) -> Targets:
    if isinstance(model.targets, NumericTargets):
        return model.targets.extended(NumericTargets(y, count))
    if not model.targets:
        return ()
    added = labels.label_outputs(y, count, classes)
    labels.require_outputs(len(added), len(model.targets))
    grown = tuple(old.extended(new, weights) for old, new in zip(model.targets, added, strict=True))
    if model.cost is not None and len(grown[0].labels.classes) > len(model.cost):
        new = np.setdiff1d(grown[0].labels.classes, model.classes).tolist()
        raise ValueError(f"The model has no costs for the new class {new[0]!r}. Fit it again.")
    return grown


def without(model: Model, rows: Any = None, ids: Any = None) -> Model:
    """Without the rows that have these numbers, or else these ids. The others are numbered anew.

    It answers as if it had been fitted on those. Mostly the index only marks the rows as removed,
    and they leave its memory when enough have added up, or when the model is saved.
    """
    if (rows is None) == (ids is None):
        raise ValueError("Give either the numbers of the rows to remove, or their ids.")
    index = model.index.appendable()
    if hasattr(rows, "iloc") and np.asarray(rows).dtype == bool:
        _require_aligned(model, rows)
    if ids is None or model.ids is None:
        stored = index.stored_rows(_checked_numbers(rows if ids is None else ids, index.shape[0]))
    else:
        stored = _rows_with_ids(model.ids, ids, index.removed)
    if not len(stored):
        return model
    fewest = model.vote.n_neighbors if model.tuning and model.vote else 1
    if (left := index.shape[0] - len(stored)) < fewest:
        raise ValueError(f"That would leave {left:,} rows, and the model needs {fewest:,}.")
    shrunk = model.with_rows(len(stored), index=index.without(stored))
    is_quick = index.can_mark(stored) and _keeps_its_classes(model, stored, index.removed)
    return shrunk if is_quick else shrunk.compacted


def _require_aligned(model: Model, mask: Any) -> None:
    """Pandas would match a mask to the rows by its index, so position alone must not decide."""
    given = ids_of(mask)
    if given and not np.array_equal(given.values, model.ids_of(np.arange(model.index.shape[0]))):
        raise ValueError(
            "The mask's index is not the ids of the model's rows, in their order. To remove by id, "
            "pass ids=mask.index[mask], and to remove by position, mask.to_numpy()."
        )


def _checked_numbers(given: Any, count: int) -> Array:
    """Ascending and distinct. A mask with a value for each row is taken too."""
    rows = as_numbers(given, "rows").ravel()
    if rows.dtype.kind == "b" and len(rows) == count:
        return np.flatnonzero(rows)
    if len(rows) and rows.dtype.kind not in "iu":
        raise ValueError(f"rows must be whole numbers, or a mask of {count:,} booleans.")
    if len(beyond := rows[(rows < -count) | (rows >= count)]):
        raise ValueError(f"There is no row {beyond[0]}: the model has {count:,}, numbered from 0.")
    return np.unique(rows.astype(np.int64) % count)


def _rows_with_ids(known: RowIds, wanted: Any, removed: Array) -> Array:
    found = [np.empty(0, np.intp)]
    for one, rows in known.rows_of(wanted):
        found.append(rows[~np.isin(rows, removed)])
        if not len(found[-1]):
            raise ValueError(f"No row of the model has the {known.name} {one!r}.")
    return np.unique(np.concatenate(found))


def _keeps_its_classes(model: Model, stored: Array, removed: Array) -> bool:
    """Whether the classes and their weights stay the same. In doubt it says no."""
    if isinstance(model.targets, NumericTargets):
        return True
    most_gone = len(removed) + len(stored)
    for column in model.targets:
        codes, classes = column.labels.codes, len(column.labels.classes)
        # More rows of a class than are gone in all are sure to leave one. A sample mostly has them.
        samples = codes[:: len(codes) // (4 * classes * most_gone + 1024) + 1], codes
        sizes = (np.bincount(sample, minlength=classes)[codes[stored]] for sample in samples)
        if column.weight_sums is not None or not any(one.min() > most_gone for one in sizes):
            return False
    return True
