"""Lists the training rows behind each vote."""

import itertools
from dataclasses import dataclass

import numpy as np

from nearkin.arrays import Array, ranges
from nearkin.search.census import Census
from nearkin.search.driver import Batch
from nearkin.search.index import Index
from nearkin.search.twins import NONE
from nearkin.sparse import Rows
from nearkin.voting.electorate import Electorate
from nearkin.voting.poll import Poll, no_votes_error
from nearkin.voting.rules import Rules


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


class Members:
    """The rows that each entry of a collector stands for."""

    def __init__(self, census: Census, row_count: int) -> None:
        self.crowd_of = np.full(row_count, NONE)
        self.crowd_of[: len(census.crowd_of)] = census.crowd_of
        self.by_crowd = np.argsort(self.crowd_of, kind="stable")
        self.edges = np.searchsorted(
            self.crowd_of[self.by_crowd], np.arange(len(census.crowd_mass) + 1)
        )

    def expand(self, entries: Array) -> tuple[Array, Array]:
        """The rows, and for each the position of its entry."""
        (pooled,) = (self.crowd_of[entries] != NONE).nonzero()
        crowds, sizes = self.crowd_of[entries[pooled]], np.ones(len(entries), np.intp)
        sizes[pooled] = self.edges[crowds + 1] - self.edges[crowds]
        positions = np.arange(len(entries)).repeat(sizes)
        rows = entries[positions].astype(np.intp)
        rows[self.crowd_of[rows] != NONE] = self.by_crowd[ranges(self.edges[crowds], sizes[pooled])]
        return rows, positions


def explain(
    index: Index, voters: Electorate, queries: Rows | None, rules: Rules, thread_count: int
) -> list[Explanation]:
    poll = Poll(index, queries, rules, thread_count)
    members = Members(poll.search.census, len(index.values))
    classes, codes = voters.labels
    found: dict[int, Explanation] = {}

    def describe(batch: Batch) -> None:
        best, shares = batch.best, poll.shares(batch)
        counts = shares.counts[batch.lines]
        lines, entries = batch.lines.repeat(counts), ranges(0 * counts, counts)
        rows, taken = members.expand(best.rows[lines, entries])
        owners = np.arange(len(counts)).repeat(counts)[taken]
        lines, entries = lines[taken], entries[taken]
        votes = shares.votes[lines, entries] * (rows != best.states["held_out"][lines])
        votes *= index.weights[rows] if len(index.weights) else 1
        votes *= voters.class_weights[codes[rows]] if len(voters.class_weights) else 1
        totals = np.bincount(owners, votes, len(counts))
        if not totals.all():
            raise no_votes_error(int(batch.queries[totals.argmin()]))
        distances = index.metric.distances(best.distances[lines, entries])
        order = np.lexsort((rows, distances, owners))
        order = order[votes[order] > 0]
        columns = rows, distances, classes[codes[rows]], votes / totals[owners]
        columns = tuple(column[order] for column in columns)
        edges = np.searchsorted(owners[order], np.arange(len(counts) + 1))
        for query, (start, stop) in zip(batch.queries, itertools.pairwise(edges), strict=True):
            found[query] = Explanation(*(column[start:stop] for column in columns))

    poll.search.run(describe)
    return [found[query] for query in range(poll.search.count)]
