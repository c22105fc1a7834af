"""Lists the training rows behind each vote."""

import itertools
from dataclasses import dataclass

import numpy as np

from nearkin.search.batches import Batch
from nearkin.search.duplicates import NONE, RowWeights
from nearkin.search.index import Index
from nearkin.support.arrays import Array, ranges
from nearkin.support.sparse import Rows
from nearkin.voting.rules import Poll, VoteSettings, no_votes_error
from nearkin.voting.targets import ClassTargets


@dataclass(frozen=True, eq=False)
class Explanation:
    """The training rows that voted for one query, nearest first.

    Attributes
    ----------
    rows, distances, labels, shares : ndarrays with an entry for each voter
        The shares of a class add up to its probability. With ties there may be more than k voters.
    """

    rows: Array
    distances: Array
    labels: Array
    shares: Array


class DuplicateMembers:
    """The rows that each entry of a collector stands for."""

    def __init__(self, row_weights: RowWeights, row_count: int) -> None:
        self.dup_group_of = np.full(row_count, NONE)
        self.dup_group_of[: len(row_weights.dup_group_of)] = row_weights.dup_group_of
        self.by_dup_group = np.argsort(self.dup_group_of, kind="stable")
        self.edges = np.searchsorted(
            self.dup_group_of[self.by_dup_group], np.arange(len(row_weights.dup_group_weights) + 1)
        )

    def expand(self, entries: Array) -> tuple[Array, Array]:
        """The rows, and for each the position of its entry."""
        (pooled,) = (self.dup_group_of[entries] != NONE).nonzero()
        dup_groups, sizes = self.dup_group_of[entries[pooled]], np.ones(len(entries), np.intp)
        sizes[pooled] = self.edges[dup_groups + 1] - self.edges[dup_groups]
        positions = np.arange(len(entries)).repeat(sizes)
        rows = entries[positions].astype(np.intp)
        rows[self.dup_group_of[rows] != NONE] = self.by_dup_group[
            ranges(self.edges[dup_groups], sizes[pooled])
        ]
        return rows, positions


def explain(
    index: Index,
    targets: ClassTargets,
    queries: Rows | None,
    settings: VoteSettings,
    thread_count: int,
) -> list[Explanation]:
    poll = Poll(index, queries, settings, thread_count)
    members = DuplicateMembers(poll.search.row_weights, len(index.values))
    classes, codes = targets.labels
    found: dict[int, Explanation] = {}

    def describe(batch: Batch) -> None:
        collector, shares = batch.collector, poll.shares(batch)
        counts = shares.counts[batch.slots]
        slots, entries = batch.slots.repeat(counts), ranges(0 * counts, counts)
        rows, taken = members.expand(collector.rows[slots, entries])
        owners = np.arange(len(counts)).repeat(counts)[taken]
        slots, entries = slots[taken], entries[taken]
        votes = shares.votes[slots, entries] * (rows != collector.states["held_out"][slots])
        votes *= index.weights[rows] if len(index.weights) else 1
        votes *= targets.class_weights[codes[rows]] if len(targets.class_weights) else 1
        totals = np.bincount(owners, votes, len(counts))
        if not totals.all():
            raise no_votes_error(int(batch.queries[totals.argmin()]))
        distances = index.metric.distances(collector.distances[slots, entries])
        order = np.lexsort((rows, distances, owners))
        order = order[votes[order] > 0]
        columns = rows, distances, classes[codes[rows]], votes / totals[owners]
        columns = tuple(column[order] for column in columns)
        edges = np.searchsorted(owners[order], np.arange(len(counts) + 1))
        for query, (start, stop) in zip(batch.queries, itertools.pairwise(edges), strict=True):
            found[query] = Explanation(*(column[start:stop] for column in columns))

    poll.search.run(describe)
    return [found[query] for query in range(poll.search.count)]
