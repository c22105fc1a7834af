"""What some shards have found for a block of queries, and how that is merged.

A shortlist includes every row that is tied with its k-th. A row beyond a shard's k-th is beyond
the k-th of all the rows too, so merging the shortlists loses nothing.
"""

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
from nearkin.search.duplicates import (
    NONE,
    DuplicateMembers,
    Duplicates,
    RowWeights,
    are_withheld,
    look_up,
    row_by_row,
)
from nearkin.search.planner import Plan, Planner
from nearkin.search.request import Request
from nearkin.search.results import Neighbourhoods, collected
from nearkin.search.searcher import Points, Searcher
from nearkin.support.arrays import Array, ranges
from nearkin.voting.counting import ClassCounts, class_count_at
from nearkin.voting.targets import ClassTargets


class Shortlist(NamedTuple):
    """Query i has the entries from starts[i] to starts[i + 1], in the order of their rows.

    An entry is one training row, or all the rows of one class in a duplicate group.
    """

    starts: Array
    measures: Array
    rows: Array
    labels: Array  # Class numbers.
    weight_sums: Array  # Accurate sums of the sample weights.


def blank(query_count: int, size: int = 0) -> Shortlist:
    entries = np.empty(size), np.empty(size, np.int64), np.empty(size, np.int32)
    return Shortlist(np.zeros(query_count + 1, np.int64), *entries, np.empty((size, 2)))


def of_search(search: Search, targets: ClassTargets) -> Shortlist:
    """Runs a shard's search. The rows and the classes have that shard's own numbers."""
    found, row_weights = collected(search, by_distance=False), search.row_weights
    held_out = np.full(search.count, NONE) if search.held_out is None else search.held_out
    if search.request.names_rows:
        found = _row_by_row(search, found, held_out)
        row_weights = row_by_row(Duplicates(), row_weights.weights)
    class_counts, most = _NO_CLASS_COUNTS, len(found.rows)
    if len(row_weights.dup_group_of):
        class_counts, dup_groups = (
            targets.class_counts(search),
            row_weights.dup_group_of[found.rows],
        )
        most += np.diff(class_counts.starts)[dup_groups[dup_groups != NONE]].sum()
    out = blank(search.count, most)
    _list_entries(found, held_out, row_weights, targets.labels.codes, class_counts, out)
    return Shortlist(out.starts, *(column[: out.starts[-1]] for column in out[1:]))


_NO_CLASS_COUNTS = ClassCounts(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty((0, 2)))


def _row_by_row(search: Search, found: Neighbourhoods, held_out: Array) -> Neighbourhoods:
    """Replaces each duplicate group by its rows, apart from those that are withheld."""
    rows, entries = DuplicateMembers(search.row_weights, search.row_count).expand(found.rows)
    queries = np.searchsorted(found.starts, entries, "right") - 1
    order = np.lexsort((rows, queries))
    order = order[~are_withheld(search.row_weights, rows[order], held_out[queries[order]])]
    starts = np.searchsorted(queries[order], np.arange(search.count + 1))
    return Neighbourhoods(starts, found.measures[entries[order]], rows[order])


@kernel
def _list_entries(
    found: Neighbourhoods,
    held_out: Array,
    row_weights: RowWeights,
    labels: Array,
    counts: ClassCounts,
    out: Shortlist,
) -> None:
    size = 0
    for query in range(len(held_out)):
        for entry in range(found.starts[query], found.starts[query + 1]):
            row = found.rows[entry]
            group = look_up(row_weights.dup_group_of, row)
            first, stop = (
                (0, 1) if group == NONE else (counts.starts[group], counts.starts[group + 1])
            )
            for item in range(first, stop):
                label, weight = labels[row], (weight_of(row_weights.weights, row), 0.0)
                if group != NONE:
                    label = counts.classes[item]
                    weight = class_count_at(
                        row_weights, labels, counts, group, item, held_out[query]
                    )
                out.measures[size] = found.measures[entry]
                out.rows[size], out.labels[size] = row, label
                accurate.write(out.weight_sums, size, weight)
                size += accurate.value(weight) > 0
        out.starts[query + 1] = size


def joined(parts: Sequence[Shortlist]) -> Shortlist:
    """Puts each query's entries end to end. The parts must be in the order of their shards."""
    starts = np.sum([part.starts for part in parts], axis=0)
    whole, filled = blank(0, starts[-1])._replace(starts=starts), starts[:-1].copy()
    for part in parts:
        counts = np.diff(part.starts)
        places = ranges(filled, counts)
        for column, values in zip(whole[1:], part[1:], strict=True):
            column[places] = values
        filled += counts
    return whole


def merged(metric: Metric, request: Request, *parts: Shortlist) -> Shortlist:
    """One shortlist for some of the shards, without the entries that can no longer matter."""
    whole = joined(parts)
    if request.k == math.inf:
        return whole
    search = ShortlistSearch(metric, request._replace(least=0.0), whole)
    starts, _, kept = collected(search, by_distance=False)
    return Shortlist(starts, *(column[kept] for column in whole[1:]))


class ShortlistSearch(Search):
    """A search that offers each query its own entries. The collector's rows are entry numbers."""

    def __init__(self, metric: Metric, request: Request, shortlist: Shortlist) -> None:
        self.shortlist, sums = shortlist, shortlist.weight_sums
        row_weights = row_by_row(Duplicates(), UNWEIGHTED)
        if (sums != [1, 0]).any():
            # As a duplicate group of its own, an entry keeps its weight as an accurate sum.
            row_weights = row_weights._replace(
                weights=sums.sum(axis=1),
                dup_group_of=np.arange(len(sums), dtype=np.int32),
                dup_group_weights=sums,
            )
        planner = Planner(Duplicates(), [Plan(lambda: _Replay(shortlist))], covered=1)
        numbers = np.arange(len(shortlist.starts) - 1, dtype=np.float64)[:, None]
        no_more = Points(sums, np.empty(0, np.int32), metric)
        super().__init__(planner, no_more, row_weights, numbers, request._replace(only=None), 1)

    def row_numbers(self, rows: Array) -> Array:
        return self.shortlist.rows[rows]


class _Replay(Searcher):
    """Offers a shortlist to the collector. In place of a query it gets the query's number."""

    batch_size = fewest_to_share = 4096

    def __init__(self, shortlist: Shortlist) -> None:
        self.shortlist = shortlist

    def collect(self, queries: Array, collector: Collector) -> None:
        starts, measures, *_ = self.shortlist
        _offer_listed(starts, measures, queries[:, 0].astype(np.int64), collector)


@kernel
def _offer_listed(starts: Array, measures: Array, numbers: Array, collector: Collector) -> None:
    for query in range(len(numbers)):
        for entry in range(starts[numbers[query]], starts[numbers[query] + 1]):
            consider(collector, query, measures[entry], entry)
        compact(collector, query)


class ShortlistTargets(ClassTargets):
    """The labels of a shortlist's entries, under the whole model's classes and class weights."""

    def __init__(self, targets: ClassTargets, shortlist: Shortlist) -> None:
        self.shortlist, self.labels = shortlist, targets.labels._replace(codes=shortlist.labels)
        self.class_weights = targets.class_weights.copy()  # It may have arrived read-only.

    def class_counts(self, search: Search) -> ClassCounts:
        starts = np.arange(len(self.shortlist.labels) + 1, dtype=np.int64)
        return ClassCounts(starts, self.shortlist.labels, self.shortlist.weight_sums)
