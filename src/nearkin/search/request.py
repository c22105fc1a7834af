"""What a search is asked for, and whether the training rows are enough for it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.kernels.accurate import UNWEIGHTED, sums_by_key
from nearkin.search.duplicates import WEIGHT_TOLERANCE
from nearkin.support.arrays import Array

NO_WEIGHT = "Every sample weight is zero, so there are no rows to learn from."

# Shares add up to 1, or a little more after rounding to float32.
SHARES_TOTAL = 1 + 1e-5


class Request(NamedTuple):
    """Which training rows to collect for each query: the k nearest, or those within a radius."""

    k: float = math.inf
    # As a measure (see `Metric.measure_at`). There is one for all the queries, or one for each.
    radius: float | Array = math.inf
    # Whether to keep the rows tied with the k-th too. A duplicate group is then one entry.
    keep_ties: bool = False
    weighted: bool = False  # Whether k counts the rows' sample weights, or the rows.
    only: Array | None = None  # When training rows are the queries, which ones. None means all.
    groups: Array | None = None  # For other queries, the group that is withheld from each.
    names_rows: bool = False  # Whether the caller needs each row of a duplicate group by number.
    # `Totals.checked` sets the last two.
    unit: float = 1.0  # The sample weight that counts as one row.
    least: float = 0.0  # The weight that every query is sure to find.


class Totals(NamedTuple):
    """How many training rows there are, and what they weigh."""

    rows: int  # With a weight above 0.
    weights: tuple[float, float]  # An accurate sum, which the order of the rows does not change.
    heaviest: float  # The most weight that is ever withheld.
    is_weighted: bool
    is_grouped: bool

    @property
    def weight(self) -> float:
        return self.weights[0] + self.weights[1]

    def with_groups(self, groups: Array, weights: Array) -> "Totals":
        heaviest = float(np.bincount(groups, weights if len(weights) else None).max())
        return self._replace(heaviest=heaviest, is_grouped=True)

    def checked(self, request: Request, withheld: bool, query_count: float) -> Request:
        """The request with its `unit` and `least`, if there are enough rows for it."""
        if request.k == math.inf:
            return request
        k, left = int(request.k), self.weight - self.heaviest * withheld
        unit = self._unit(k, left) if request.weighted and self.is_weighted else 1.0
        is_short = left < k * unit * (1 - WEIGHT_TOLERANCE)
        if withheld and self.is_grouped:
            if is_short:
                raise ValueError(
                    f"n_neighbors = {k}, but only {left / unit:g} rows are left without the "
                    "largest group."
                )
        elif request.weighted and self.is_weighted:
            if is_short:
                raise ValueError(
                    f"n_neighbors = {k}, but the sample weights stand for only {left / unit:g} "
                    f"rows{' without the heaviest' * withheld}. Lower n_neighbors."
                )
        elif k > self.rows - withheld:
            raise ValueError(
                f"Expected n_neighbors {'<' if withheld else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.rows}, n_samples = {query_count}: there "
                f"are too few training rows{' once a row is left out' * withheld}."
            )
        return request._replace(unit=unit, least=k * unit)

    def _unit(self, k: int, left: float) -> float:
        """Weights that cannot be counts, such as shares of 1, are relative to their mean."""
        are_counts = left >= k * (1 - WEIGHT_TOLERANCE) and self.weight > SHARES_TOTAL
        return 1.0 if are_counts else min(self.weight / self.rows, 1.0)

    def least(self, request: Request, withheld: bool) -> float:
        """For a part of the training rows: the weight that each query is sure to find in it."""
        if request.weighted or not self.is_weighted:
            left = self.weight - self.heaviest * withheld * (1 + WEIGHT_TOLERANCE)
        else:
            left = 0 if withheld and self.is_grouped else self.rows - withheld
        return min(request.least, max(left, 0.0))


def totals_of(count: int, weights: Array, groups: Array) -> Totals:
    totals = Totals(count, (count, 0.0), 1.0, len(weights) > 0, len(groups) > 0)
    if len(weights):
        sums = sums_by_key(np.zeros(count, np.int32), weights, UNWEIGHTED, 1)
        rows, (rounded, rest) = int(np.count_nonzero(weights)), sums[0].tolist()
        totals = totals._replace(rows=rows, weights=(rounded, rest), heaviest=float(weights.max()))
    return totals.with_groups(groups, weights) if len(groups) else totals


def added_up(parts: Sequence[Totals]) -> Totals:
    rows, weights, heaviest, is_weighted, is_grouped = zip(*parts, strict=True)
    terms = [term for pair in weights for term in pair]
    total = math.fsum(terms), math.fsum([*terms, -math.fsum(terms)])
    return Totals(sum(rows), total, max(heaviest), any(is_weighted), any(is_grouped))
