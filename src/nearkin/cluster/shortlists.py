"""What some shards know of a block of queries' neighbours, and how that is merged."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.accurate import UNWEIGHTED, weight_of
from nearkin.kernels.compiling import kernel
from nearkin.metrics.definitions import Metric
from nearkin.search.batches import Search
from nearkin.search.collector import Collector, compact, consider
from nearkin.search.duplicates import NONE, Duplicates, RowWeights, look_up, row_by_row
from nearkin.search.planner import Plan, Planner
from nearkin.search.request import Request
from nearkin.search.results import Neighbourhoods, collected
from nearkin.search.searcher import Points, Searcher
from nearkin.support.arrays import Array, ranges
from nearkin.support.labels import Labels
from nearkin.support.sparse import Rows
from nearkin.voting.counting import ClassCounts, class_count_at
from nearkin.voting.targets import ClassTargets


class Shortlist(NamedTuple):
    """Query i has the entries from starts[i] to starts[i + 1], in the order of their rows.

    An entry is a training row, or the rows of one class in a duplicate group of identical ones.
    """

    starts: Array
    measures: Array
    rows: Array  # Among all the training rows.
    labels: Array
    weight_sums: Array  # Accurate sums.


def blank(query_count: int, size: int = 0) -> Shortlist:
    entries = np.empty(size), np.empty(size, np.int64), np.empty(size, np.int32)
    return Shortlist(np.zeros(query_count + 1, np.int64), *entries, np.empty((size, 2)))


def of_search(search: Search, voters: ClassTargets) -> Shortlist:
    """With the shard's own numbers for rows and classes."""
    found, row_weights = collected(search, by_distance=False), search.row_weights
    class_counts = (
        voters.class_counts(search.planner.duplicates, row_weights.weights)
        if len(row_weights.dup_group_of)
        else _ONE_EACH
    )
    dup_groups = (
        row_weights.dup_group_of[found.rows] if len(row_weights.dup_group_of) else found.rows[:0]
    )
    out = blank(
        search.count,
        len(found.rows) + np.diff(class_counts.starts)[dup_groups[dup_groups != NONE]].sum(),
    )
    held_out = np.full(search.count, NONE) if search.held_out is None else search.held_out
    _itemise(found, held_out, row_weights, voters.labels.codes, class_counts, out)
    return Shortlist(out.starts, *(column[: out.starts[-1]] for column in out[1:]))


_ONE_EACH = ClassCounts(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty((0, 2)))


@kernel
def _itemise(
    found: Neighbourhoods,
    held_out: Array,
    row_weights: RowWeights,
    labels: Array,
    class_counts: ClassCounts,
    out: Shortlist,
) -> None:
    size = 0
    for query in range(len(held_out)):
        for entry in range(found.starts[query], found.starts[query + 1]):
            row = found.rows[entry]
            dup_group = look_up(row_weights.dup_group_of, row)
            first, stop = (
                (0, 1)
                if dup_group == NONE
                else (class_counts.starts[dup_group], class_counts.starts[dup_group + 1])
            )
            for item in range(first, stop):
                label, weight = labels[row], (weight_of(row_weights.weights, row), 0.0)
                if dup_group != NONE:
                    label = class_counts.classes[item]
                    weight = class_count_at(
                        row_weights, labels, class_counts, dup_group, item, held_out[query]
                    )
                out.measures[size] = found.distances[entry]
                out.rows[size], out.labels[size] = row, label
                accurate.write(out.weight_sums, size, weight)
                size += accurate.value(weight) > 0
        out.starts[query + 1] = size


def joined(parts: Sequence[Shortlist]) -> Shortlist:
    """For parts in the order of their shards."""
    starts = np.sum([part.starts for part in parts], axis=0)
    whole, filled = blank(0, starts[-1])._replace(starts=starts), starts[:-1].copy()
    for part in parts:
        counts = np.diff(part.starts)
        places = ranges(filled, counts)
        for column, values in zip(whole[1:], part[1:], strict=True):
            column[places] = values
        filled += counts
    return whole


class Merged:
    """Stands in for an index that only these queries can search. Its rows are the entries."""

    is_sharded = False

    def __init__(self, metric: Metric, request: Request, *parts: Shortlist) -> None:
        self.metric, self.request, self.listed = metric, request, joined(parts)
        self.weights = self.listed.weight_sums.sum(axis=1)
        self.query_count = len(self.listed.starts) - 1

    def use_device(self, device: object) -> None:
        """The shards have done their part of the search on theirs."""

    def row_numbers(self, entries: Array) -> Array:
        return self.listed.rows[entries]

    def search(self, queries: Rows | None, request: Request, thread_count: int) -> Search:
        """`queries` is None and `request` the one that made the shortlists."""
        weight_sums, row_weights = self.listed.weight_sums, row_by_row(Duplicates(), UNWEIGHTED)
        if (weight_sums != [1, 0]).any():
            row_weights = row_weights._replace(
                dup_group_of=np.arange(len(weight_sums), dtype=np.int32),
                dup_group_weights=weight_sums,
            )
        planner = Planner(Duplicates(), [Plan(lambda: _Listed(self.listed))], covered=1)
        numbers = np.arange(self.query_count, dtype=np.float64)[:, None]
        no_more = Points(weight_sums, np.empty(0, np.int32), self.metric)
        return Search(planner, no_more, row_weights, numbers, self.request, thread_count)

    def shortened(self) -> Shortlist:
        """Without the entries that can no longer matter."""
        if self.request.k == math.inf or not self.query_count:
            return self.listed
        starts, _, kept = collected(self.search(None, self.request, 1), by_distance=False)
        return Shortlist(starts, *(column[kept] for column in self.listed[1:]))


class _Listed(Searcher):
    """A query is its number."""

    batch_size = fewest_to_share = 4096

    def __init__(self, listed: Shortlist) -> None:
        self.listed = listed

    def collect(self, queries: Array, collector: Collector) -> None:
        _offer_listed(
            self.listed.starts, self.listed.measures, queries[:, 0].astype(np.int64), collector
        )


@kernel
def _offer_listed(starts: Array, measures: Array, numbers: Array, collector: Collector) -> None:
    for query in range(len(numbers)):
        for entry in range(starts[numbers[query]], starts[numbers[query] + 1]):
            consider(collector, query, measures[entry], entry)
        compact(collector, query)


class Delegates(ClassTargets):
    """The voters of a `Merged`, where each entry is a duplicate group of one class."""

    def __init__(self, classes: Array, class_weights: Array, merged: Merged) -> None:
        self.listed = merged.listed
        self.labels = Labels(classes, self.listed.labels)
        self.class_weights = class_weights.copy()  # It may have arrived read-only.

    def class_counts(self, duplicates: Duplicates, weights: Array) -> ClassCounts:
        starts = np.arange(len(self.listed.labels) + 1, dtype=np.int64)
        return ClassCounts(starts, self.listed.labels, self.listed.weight_sums)
