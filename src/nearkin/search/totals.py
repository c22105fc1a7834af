"""Whether the training rows are enough for a request."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.search.census import MASS_TOLERANCE
from nearkin.search.driver import Request

NO_WEIGHT = "Every sample weight is zero, so there are no rows to learn from."


class Totals(NamedTuple):
    rows: int  # With a weight above 0.
    weight: float
    heaviest: float  # The most weight that is ever withheld.
    is_weighted: bool
    is_grouped: bool

    def with_groups(self, groups: Array, weights: Array) -> "Totals":
        heaviest = float(np.bincount(groups, weights if len(weights) else None).max())
        return self._replace(heaviest=heaviest, is_grouped=True)

    def require_enough(self, request: Request, withheld: bool, query_count: float) -> None:
        if request.k == math.inf:
            return
        k = int(request.k)
        if withheld and self.is_grouped:
            if (left := self.weight - self.heaviest) < k * (1 - MASS_TOLERANCE):
                raise ValueError(
                    f"n_neighbors = {k}, but only {left:g} rows are left without the largest group."
                )
        elif request.weighted and self.is_weighted:
            total = self.weight - self.heaviest * withheld
            if total < k * (1 - MASS_TOLERANCE):
                raise ValueError(
                    f"n_neighbors = {k}, but the sample weights add up to only {total:g}"
                    f"{' without the heaviest row' * withheld}. A weight counts as that many "
                    "repeats of its row, so scale the weights up or lower n_neighbors."
                )
        elif k > self.rows - withheld:
            raise ValueError(
                f"Expected n_neighbors {'<' if withheld else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.rows}, n_samples = {query_count}: there "
                f"are too few training rows{' once a row is left out' * withheld}."
            )


def added_up(parts: Sequence[Totals]) -> Totals:
    rows, weights, heaviest, is_weighted, is_grouped = zip(*parts, strict=True)
    return Totals(sum(rows), math.fsum(weights), max(heaviest), any(is_weighted), any(is_grouped))
