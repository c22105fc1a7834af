"""Classifies queries by the labels of their neighbours."""

from collections.abc import Sequence

import numpy as np

from nearkin.search.driver import Batch
from nearkin.search.index import Index
from nearkin.sparse import Rows
from nearkin.voting import tally
from nearkin.voting.electorate import Electorate
from nearkin.voting.poll import Poll, no_votes_error
from nearkin.voting.rules import Rules
from nearkin.voting.shares import Shares
from nearkin.voting.tally import Outcome


def classify(
    index: Index,
    electorates: Sequence[Electorate],
    queries: Rows | None,
    rules: Rules,
    thread_count: int,
    *,
    probabilities: bool,
) -> list[Outcome]:
    """An outcome for each column of labels, all from one search."""
    poll = Poll(index, queries, rules, thread_count)
    ballots = [voters.ballots(poll.twins, index.weights) for voters in electorates]
    outcomes = [
        Outcome(
            np.empty(poll.count, np.intp),
            np.zeros((poll.count if probabilities else 0, len(voters.labels.classes))),
        )
        for voters in electorates
    ]
    prefer_nearest = rules.tie_break == "nearest"

    def vote(batch: Batch, shares: Shares) -> None:
        for voters, pooled, outcome in zip(electorates, ballots, outcomes, strict=True):
            codes, scratch = voters.labels.codes, tally.new_tally(len(voters.labels.classes))
            tally.count_votes(
                batch, shares, codes, pooled, voters.class_weights, prefer_nearest, scratch, outcome
            )

    poll.run(vote)
    for outcome in outcomes:
        row = outcome.winners.argmin()
        if outcome.winners[row] == tally.NO_WINNER:
            raise no_votes_error(int(row))
    return outcomes
