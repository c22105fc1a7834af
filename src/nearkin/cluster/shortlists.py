"""What some shards know of a block of queries' neighbours, and how that is merged."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, ranges
from nearkin.distances.metrics import Metric
from nearkin.kernels import accurate
from nearkin.kernels.compiling import kernel
from nearkin.labels import Labels
from nearkin.search.census import UNWEIGHTED, Census, row_by_row, weight_of
from nearkin.search.collector import Collector, consider, settle
from nearkin.search.driver import Request, Search
from nearkin.search.finder import Finder, Points
from nearkin.search.ladder import Ladder, Rung
from nearkin.search.results import Neighbourhoods, collected
from nearkin.search.twins import NONE, Twins, look_up
from nearkin.sparse import Rows
from nearkin.voting.ballots import CrowdBallots, ballot_mass
from nearkin.voting.electorate import Electorate


class Shortlist(NamedTuple):
    """Query i has the entries from starts[i] to starts[i + 1], in the order of their rows.

    An entry is a training row, or the rows of one class in a crowd of identical ones.
    """

    starts: Array
    measures: Array
    rows: Array  # Among all the training rows.
    labels: Array
    masses: Array  # Accurate sums.


def blank(query_count: int, size: int = 0) -> Shortlist:
    entries = np.empty(size), np.empty(size, np.int64), np.empty(size, np.int32)
    return Shortlist(np.zeros(query_count + 1, np.int64), *entries, np.empty((size, 2)))


def of_search(search: Search, voters: Electorate) -> Shortlist:
    """With the shard's own numbers for rows and classes."""
    found, census = collected(search, by_distance=False), search.census
    ballots = (
        voters.ballots(search.ladder.twins, census.weights) if len(census.crowd_of) else _ONE_EACH
    )
    crowds = census.crowd_of[found.rows] if len(census.crowd_of) else found.rows[:0]
    out = blank(
        search.count, len(found.rows) + np.diff(ballots.starts)[crowds[crowds != NONE]].sum()
    )
    held_out = np.full(search.count, NONE) if search.held_out is None else search.held_out
    _itemise(found, held_out, census, voters.labels.codes, ballots, out)
    return Shortlist(out.starts, *(column[: out.starts[-1]] for column in out[1:]))


_ONE_EACH = CrowdBallots(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty((0, 2)))


@kernel
def _itemise(
    found: Neighbourhoods,
    held_out: Array,
    census: Census,
    labels: Array,
    ballots: CrowdBallots,
    out: Shortlist,
) -> None:
    size = 0
    for query in range(len(held_out)):
        for entry in range(found.starts[query], found.starts[query + 1]):
            row = found.rows[entry]
            crowd = look_up(census.crowd_of, row)
            first, stop = (
                (0, 1) if crowd == NONE else (ballots.starts[crowd], ballots.starts[crowd + 1])
            )
            for ballot in range(first, stop):
                label, mass = labels[row], (weight_of(census.weights, row), 0.0)
                if crowd != NONE:
                    label = ballots.classes[ballot]
                    mass = ballot_mass(census, labels, ballots, crowd, ballot, held_out[query])
                out.measures[size] = found.distances[entry]
                out.rows[size], out.labels[size] = row, label
                accurate.write(out.masses, size, mass)
                size += accurate.value(mass) > 0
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
        self.weights = self.listed.masses.sum(axis=1)
        self.query_count = len(self.listed.starts) - 1

    def use_device(self, device: object) -> None:
        """The shards have done their part of the search on theirs."""

    def row_numbers(self, entries: Array) -> Array:
        return self.listed.rows[entries]

    def search(self, queries: Rows | None, request: Request, thread_count: int) -> Search:
        """`queries` is None and `request` the one that made the shortlists."""
        masses, census = self.listed.masses, row_by_row(Twins(), UNWEIGHTED)
        if (masses != [1, 0]).any():
            census = census._replace(
                crowd_of=np.arange(len(masses), dtype=np.int32), crowd_mass=masses
            )
        ladder = Ladder(Twins(), [Rung(lambda: _Listed(self.listed))], covered=1)
        numbers = np.arange(self.query_count, dtype=np.float64)[:, None]
        no_more = Points(masses, np.empty(0, np.int32), self.metric)
        return Search(ladder, no_more, census, numbers, self.request, thread_count)

    def shortened(self) -> Shortlist:
        """Without the entries that can no longer matter."""
        if self.request.k == math.inf or not self.query_count:
            return self.listed
        starts, _, kept = collected(self.search(None, self.request, 1), by_distance=False)
        return Shortlist(starts, *(column[kept] for column in self.listed[1:]))


class _Listed(Finder):
    """A query is its number."""

    batch_size = fewest_to_share = 4096

    def __init__(self, listed: Shortlist) -> None:
        self.listed = listed

    def collect(self, queries: Array, best: Collector) -> None:
        _offer_listed(
            self.listed.starts, self.listed.measures, queries[:, 0].astype(np.int64), best
        )


@kernel
def _offer_listed(starts: Array, measures: Array, numbers: Array, best: Collector) -> None:
    for query in range(len(numbers)):
        for entry in range(starts[numbers[query]], starts[numbers[query] + 1]):
            consider(best, query, measures[entry], entry)
        settle(best, query)


class Delegates(Electorate):
    """The voters of a `Merged`, where each entry is a crowd of one class."""

    def __init__(self, classes: Array, class_weights: Array, merged: Merged) -> None:
        self.listed = merged.listed
        self.labels = Labels(classes, self.listed.labels)
        self.class_weights = class_weights.copy()  # It may have arrived read-only.

    def ballots(self, twins: Twins, weights: Array) -> CrowdBallots:
        starts = np.arange(len(self.listed.labels) + 1, dtype=np.int64)
        return CrowdBallots(starts, self.listed.labels, self.listed.masses)
