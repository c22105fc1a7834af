"""Lists the training rows behind each vote."""

import itertools
from dataclasses import dataclass

import numpy as np

from nearkin.search.batches import Batch, Search
from nearkin.search.duplicates import DuplicateMembers, are_withheld
from nearkin.support.arrays import Array, ranges
from nearkin.support.frames import Columns, Tabular
from nearkin.voting.rules import Shares, VoteSettings, no_votes_error, share_out, vote_weights_for
from nearkin.voting.targets import ClassTargets, NumericTargets
from nearkin.voting.weights import BY_RANK


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Tabular):
    """The training rows that voted for one query, nearest first.

    Attributes
    ----------
    rows : ndarray
        The voters' row numbers. With ties there may be more than k. Equal queries may share arrays.
    distances : ndarray
    labels : ndarray
        For a regressor, the voters' targets. Its prediction is `shares @ labels`.
    shares : ndarray
        Each voter's part of the vote.
    prior_share : float
        The part of the vote that a calibrated model spreads evenly over the classes. A class's part
        of it and the shares of its voters add up to its probability.
    ids : ndarray with an entry for each voter
        From the training frame's index, or the command's `--id` or line numbers. Otherwise `rows`.
    """

    rows: Array
    distances: Array
    labels: Array
    shares: Array
    prior_share: float
    ids: Array
    _library: str = "polars"

    def _summary(self) -> str:
        label, distance = self.labels[:1].tolist()[0], self.distances[0]
        count = f"{len(self.rows):,} voter{'s' * (len(self.rows) > 1)}"
        return f"{count}; the nearest has the label {label!r:.40} and is {distance:.3g} away"

    def _columns(self, count: int) -> Columns:
        return {
            "id": self.ids,
            "label": self.labels,
            "share": self.shares,
            "distance": self.distances,
        }


def explain(
    search: Search, targets: ClassTargets | NumericTargets, settings: VoteSettings
) -> Array:
    """Runs the search, and returns an array with an `Explanation` for each query."""
    vote_weights = vote_weights_for(search, settings)
    members = DuplicateMembers(search.row_weights, search.row_count)
    found = np.empty(search.count, object)

    def describe(batch: Batch) -> None:
        shares = share_out(batch, settings.n_neighbors, vote_weights)
        owners, rows, distances, votes = _votes_by_row(search, targets, members, batch, shares)
        totals = np.bincount(owners, votes, len(batch.slots))
        if not totals.all():
            raise no_votes_error(int(batch.queries[totals.argmin()]))
        labels = targets.of_rows(rows)
        votes = votes / totals[owners] * (1 - settings.prior_share)
        columns = search.row_numbers(rows), distances, labels, votes
        edges = np.searchsorted(owners, np.arange(len(batch.slots) + 1))
        for query, (start, stop) in zip(batch.queries, itertools.pairwise(edges), strict=True):
            own = [column[start:stop] for column in columns]
            found[query] = Explanation(own[0], own[1], own[2], own[3], settings.prior_share, own[0])

    def describe_once(batch: Batch) -> None:
        """Equal queries share a query slot, and so one explanation, which may list many rows."""
        slots, first, inverse = np.unique(batch.slots, return_index=True, return_inverse=True)
        describe(Batch(batch.collector, slots, batch.queries[first]))
        found[batch.queries] = found[batch.queries[first[inverse]]]

    search.run(describe if vote_weights.weighting.kind == BY_RANK else describe_once)
    return found


def _votes_by_row(
    search: Search,
    targets: ClassTargets | NumericTargets,
    members: DuplicateMembers,
    batch: Batch,
    shares: Shares,
) -> tuple[Array, ...]:
    """For each row that votes: its query's position in the batch, the row, its distance and vote.

    They are ordered by query, then distance, then row.
    """
    collector, counts = batch.collector, shares.counts[batch.slots]
    slots, entries = batch.slots.repeat(counts), ranges(0 * counts, counts)
    rows, taken = members.expand(collector.rows[slots, entries])
    owners = np.arange(len(counts)).repeat(counts)[taken]
    slots, entries = slots[taken], entries[taken]
    votes = shares.votes[slots, entries] * ~are_withheld(
        search.row_weights, rows, collector.states["held_out"][slots]
    )
    if len(sample_weights := search.row_weights.weights):
        votes *= sample_weights[rows]
    if isinstance(targets, ClassTargets) and len(targets.class_weights):
        votes *= targets.class_weights[targets.labels.codes[rows]]
    distances = search.metric.distances(collector.measures[slots, entries])
    order = np.lexsort((rows, distances, owners))
    order = order[votes[order] > 0]
    return owners[order], rows[order], distances[order], votes[order]
