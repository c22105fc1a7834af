"""What the training rows vote for: a class or a number for each row, and each output."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.accurate import UNWEIGHTED, add_by_key
from nearkin.search.batches import Search
from nearkin.search.duplicates import Duplicates, overlaps_of, sums_by_dup_group
from nearkin.support.appending import AppendBuffer
from nearkin.support.arrays import Array
from nearkin.support.labels import (
    Labels,
    as_target_columns,
    checked_weights,
    merge_classes,
    require_outputs,
)
from nearkin.support.validation import as_numbers, require_finite
from nearkin.voting.counting import ClassCounts, class_counts_of


class ClassTargets:
    """One column of encoded labels, with the weight of each class. It never changes."""

    def __init__(
        self, labels: Labels, class_weight: Any = None, sample_weights: Array = UNWEIGHTED
    ) -> None:
        is_balanced = isinstance(class_weight, str) and class_weight == "balanced"
        if not (class_weight is None or is_balanced or isinstance(class_weight, Mapping)):
            raise ValueError(
                f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}."
            )
        self.labels = labels
        self.named_weights = dict(class_weight) if isinstance(class_weight, Mapping) else None
        # For "balanced", an accurate sum of each class's row weights.
        self.weight_sums = np.zeros((len(labels.classes), 2)) if is_balanced else None
        self._weigh_classes(labels.codes, sample_weights)
        self._buffer = AppendBuffer()
        self._pooled: tuple[Duplicates, ClassCounts] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pooled": None}

    @property
    def class_weight(self) -> Any:
        """The parameter, as it was given."""
        return "balanced" if self.weight_sums is not None else self.named_weights

    @property
    def class_sizes(self) -> Array:
        return np.bincount(self.labels.codes, minlength=len(self.labels.classes))

    def of_rows(self, rows: Array) -> Array:
        return self.labels.classes[self.labels.codes[rows]]

    def with_codes(self, codes: Array) -> ClassTargets:
        """The same classes and class weights for other rows."""
        other = copy.copy(self)
        other.labels, other._buffer = self.labels._replace(codes=codes), AppendBuffer()
        return other

    def _weigh_classes(self, new_codes: Array, new_weights: Array) -> None:
        self.class_weights = UNWEIGHTED
        if self.named_weights is not None:
            given = [self.named_weights.get(label, 1.0) for label in self.labels.classes.tolist()]
            self.class_weights = checked_weights(given, len(given), "class_weight")
        elif self.weight_sums is not None:
            add_by_key(new_codes, new_weights, UNWEIGHTED, self.weight_sums)
            weight_sums = self.weight_sums.sum(axis=1)
            even = weight_sums.sum() / np.count_nonzero(weight_sums)
            self.class_weights = np.divide(
                even, weight_sums, out=0 * weight_sums, where=weight_sums > 0
            )

    def refuse_misspelt_classes(self) -> None:
        """Raises if `class_weight` has an unknown key and also omits a class, as after a typo.

        An unknown key alone is allowed, because a cross-validation fold may lack a rare class.
        """
        named, classes = self.named_weights, self.labels.classes.tolist()
        if named and (spare := named.keys() - set(classes)) and set(classes) - named.keys():
            raise ValueError(
                f"class_weight names {sorted(spare, key=str)}, but the classes are {classes}."
            )

    def extended(self, added: Labels, sample_weights: Array) -> ClassTargets:
        """With more rows. The earlier codes change only if a new class sorts before theirs."""
        classes, old_places, new_places = merge_classes(self.labels.classes, added.classes)
        grown, codes, new_codes = copy.copy(self), self.labels.codes, new_places[added.codes]
        if old_places is None:
            grown._pooled = self._pooled
        else:
            codes = old_places[codes]
        grown.labels = Labels(classes, self._buffer.append(codes, new_codes))
        if self.weight_sums is not None:
            grown.weight_sums = np.zeros((len(classes), 2))
            old = slice(len(self.weight_sums)) if old_places is None else old_places
            grown.weight_sums[old] = self.weight_sums
        grown._weigh_classes(new_codes, sample_weights)
        return grown

    def kept(self, is_kept: Array, sample_weights: Array) -> ClassTargets:
        """For some of the rows, which have these weights. A class goes with its last row."""
        classes, codes = self.labels.classes, self.labels.codes[is_kept]
        stays = (np.bincount(codes, minlength=len(classes)) > 0) | (self.class_sizes == 0)
        labels = Labels(classes[stays], (stays.cumsum(dtype=np.int32) - 1)[codes])
        return ClassTargets(labels, self.class_weight, sample_weights)

    def class_counts(self, search: Search) -> ClassCounts:
        """The weight of each class in each of the search's duplicate groups."""
        pooled, duplicates, weights = self._pooled, search.duplicates, search.row_weights.weights
        if pooled is None or pooled[0] is not duplicates:
            codes, classes = self.labels.codes, len(self.labels.classes)
            counts = class_counts_of(duplicates, codes, weights, classes, search.row_weights.groups)
            self._pooled = pooled = duplicates, counts
        return pooled[1]


def class_targets(
    outputs: list[Labels], class_weight: Any, sample_weights: Array
) -> tuple[ClassTargets, ...]:
    """For each column of labels. `class_weight` is one for all of them, or a list."""
    if not isinstance(class_weight, list):
        class_weight = [class_weight] * len(outputs)
    elif len(class_weight) != len(outputs):
        raise ValueError(
            f"class_weight lists {len(class_weight)} items, but y has {len(outputs)} outputs."
        )
    pairs = zip(outputs, class_weight, strict=True)
    return tuple(ClassTargets(labels, weight, sample_weights) for labels, weight in pairs)


class PooledTotals(NamedTuple):
    """For each output, accurate sums of weight * target over the rows of each duplicate group."""

    totals: Array
    overlaps: Array  # The part of them in each of the user's groups.


class Squares(NamedTuple):
    """Targets beside their squares, whose two means over a vote give its variance."""

    targets: NumericTargets
    # The squares are of (target - centre) / unit, so that they neither cancel nor overflow.
    centre: float
    unit: float


class NumericTargets:
    """A float64 for each row and output. It never changes."""

    def __init__(self, y: Any, row_count: int) -> None:
        columns, dimensions = as_target_columns(y, row_count)
        numbers = as_numbers(columns, "y")
        require_finite(numbers, "y")
        self.values = numbers.astype(np.float64, order="C")
        self.is_flat = dimensions == 1  # Then predictions have no axis for the outputs either.
        self._buffer = AppendBuffer()
        self._pooled: tuple[Duplicates, PooledTotals] | None = None
        self._squares: Squares | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pooled": None, "_squares": None}

    def of_rows(self, rows: Array) -> Array:
        return self.values[rows, 0] if self.is_flat else self.values[rows]

    @property
    def squares(self) -> Squares:
        """For one output."""
        if self._squares is None:
            values = self.values[:, 0]
            centre = float(np.median(values))
            unit = float(abs(values - centre).max()) or 1.0
            both = np.column_stack([values, ((values - centre) / unit) ** 2])
            self._squares = Squares(NumericTargets(both, len(both)), centre, unit)
        return self._squares

    def extended(self, added: NumericTargets) -> NumericTargets:
        require_outputs(added.values.shape[1], self.values.shape[1])
        grown = copy.copy(self)
        grown.values, grown._pooled = self._buffer.append(self.values, added.values), self._pooled
        grown._squares = None
        return grown

    def kept(self, is_kept: Array) -> NumericTargets:
        values = self.values[is_kept]
        return NumericTargets(values[:, 0] if self.is_flat else values, len(values))

    def pooled_totals(self, search: Search) -> PooledTotals:
        pooled, duplicates, weights = self._pooled, search.duplicates, search.row_weights.weights
        if pooled is None or pooled[0] is not duplicates:
            outputs, groups = self.values.T, search.row_weights.groups
            totals = [sums_by_dup_group(duplicates, weights, one.copy()) for one in outputs]
            overlaps = [overlaps_of(duplicates, weights, groups, amounts=one) for one in outputs]
            self._pooled = pooled = duplicates, PooledTotals(np.array(totals), np.array(overlaps))
        return pooled[1]


# A classifier has ClassTargets for each output, and a model that only searches has none.
Targets = tuple[ClassTargets, ...] | NumericTargets
