"""The labels of the training rows, and what voting needs to know about their classes."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from nearkin.kernels.accurate import UNWEIGHTED, add_by_key
from nearkin.search.duplicates import Duplicates
from nearkin.support.appending import AppendBuffer
from nearkin.support.arrays import Array
from nearkin.support.labels import Labels, checked_weights, merge_classes
from nearkin.voting.counting import ClassCounts, class_counts_of


class ClassTargets:
    """One column of labels for the rows of an index."""

    def __init__(
        self, labels: Labels, class_weight: Any = None, row_weights: Array = UNWEIGHTED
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
        self._weigh_classes(labels.codes, row_weights)
        self._buffer = AppendBuffer()
        self._pooled: tuple[Duplicates, ClassCounts] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pooled": None}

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
        """A fold may lack a rare class, so a spare key counts only beside a missing one."""
        named, classes = self.named_weights, self.labels.classes.tolist()
        if named and (spare := named.keys() - set(classes)) and set(classes) - named.keys():
            raise ValueError(
                f"class_weight names {sorted(spare, key=str)}, but the classes are {classes}."
            )

    def extended(self, added: Labels, row_weights: Array) -> ClassTargets:
        """With more rows. Earlier ones are touched only if a new class sorts before their own."""
        classes, old_places, new_places = merge_classes(self.labels.classes, added.classes)
        grown, codes, new_codes = copy.copy(self), self.labels.codes, new_places[added.codes]
        if old_places is None:
            grown._pooled = self._pooled
        else:
            codes = old_places[codes]
        grown.labels = Labels(classes, self._buffer.append(codes, new_codes))
        if self.weight_sums is not None:
            grown.weight_sums = np.zeros((len(classes), 2))
            grown.weight_sums[
                slice(len(self.weight_sums)) if old_places is None else old_places
            ] = self.weight_sums
        grown._weigh_classes(new_codes, row_weights)
        return grown

    def class_counts(self, duplicates: Duplicates, weights: Array) -> ClassCounts:
        pooled = self._pooled
        if pooled is None or pooled[0] is not duplicates:
            codes, classes = self.labels.codes, len(self.labels.classes)
            self._pooled = pooled = duplicates, class_counts_of(duplicates, codes, weights, classes)
        return pooled[1]
