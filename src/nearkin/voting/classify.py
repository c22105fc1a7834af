"""Classifies queries by the labels of their neighbours."""

from collections.abc import Sequence

import numpy as np

from nearkin.arrays import Array
from nearkin.labels import Labels
from nearkin.search.census import UNWEIGHTED
from nearkin.search.driver import Batch
from nearkin.search.index import Index
from nearkin.search.twins import Twins
from nearkin.voting import tally
from nearkin.voting.rules import Rules
from nearkin.voting.shares import share_out
from nearkin.voting.tally import CrowdBallots, Outcome

ALL_ZERO = (
    "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid this "
    "case if you are using a user-defined function. The first such query is row {row}; a "
    "class_weight of 0 can also cause this."
)


class Electorate:
    """One column of labels for the rows of an index."""

    def __init__(self, labels: Labels, class_weights: Array = UNWEIGHTED) -> None:
        self.labels = labels
        self.class_weights = class_weights
        self._pooled: tuple[Twins, CrowdBallots] | None = None

    def __reduce__(self) -> tuple[type, tuple[Labels, Array]]:
        return Electorate, (self.labels, self.class_weights)

    def ballots(self, twins: Twins, weights: Array) -> CrowdBallots:
        pooled = self._pooled
        if pooled is None or pooled[0] is not twins:
            codes, classes = self.labels.codes, len(self.labels.classes)
            self._pooled = pooled = twins, tally.crowd_ballots(twins, codes, weights, classes)
        return pooled[1]


def classify(
    index: Index,
    electorates: Sequence[Electorate],
    queries: Array | None,
    rules: Rules,
    thread_count: int,
    *,
    probabilities: bool,
) -> list[Outcome]:
    """An outcome for each column of labels, all from one search."""
    search = index.search(queries, rules.request, thread_count)
    ballots = [voters.ballots(search.ladder.twins, index.weights) for voters in electorates]
    outcomes = [
        Outcome(
            np.empty(search.count, np.intp),
            np.zeros((search.count if probabilities else 0, len(voters.labels.classes))),
        )
        for voters in electorates
    ]
    prefer_nearest = rules.tie_break == "nearest"

    def vote(batch: Batch) -> None:
        shares = share_out(batch, rules, index.metric.exponent)
        for voters, pooled, outcome in zip(electorates, ballots, outcomes, strict=True):
            codes, scratch = voters.labels.codes, tally.new_tally(len(voters.labels.classes))
            tally.count_votes(
                batch, shares, codes, pooled, voters.class_weights, prefer_nearest, scratch, outcome
            )

    search.run(vote)
    for outcome in outcomes:
        row = outcome.winners.argmin()
        if outcome.winners[row] == tally.NO_WINNER:
            raise ValueError(ALL_ZERO.format(row=row))
    return outcomes
