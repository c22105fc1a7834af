"""Classifies queries by the labels of their neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.search.driver import Batch, Search
from nearkin.search.index import Searchable
from nearkin.sparse import Rows
from nearkin.voting import tally
from nearkin.voting.ballots import CrowdBallots
from nearkin.voting.electorate import Electorate
from nearkin.voting.places import Franchise
from nearkin.voting.poll import Poll, no_votes_error
from nearkin.voting.rules import Rules
from nearkin.voting.sheet import new_tally
from nearkin.voting.tally import Election, Outcome


class Wanted(NamedTuple):
    """What an outcome should hold beside the winners."""

    probabilities: bool = False
    truth: Array = np.empty(0, np.int32)  # For `own` and `rival`.

    def of_queries(self, queries: Array | slice) -> "Wanted":
        return self._replace(truth=self.truth[queries].copy()) if len(self.truth) else self


def classify(
    index: Searchable,
    electorates: Sequence[Electorate],
    queries: Rows | None,
    rules: Rules,
    thread_count: int,
    wanted: Wanted,
) -> list[Outcome]:
    """An outcome for each column of labels, all from one search, with no axis for k."""
    poll = Poll(index, queries, rules, thread_count)
    contests = [(voters, poll.rule) for voters in electorates]
    outcomes = hold_votes(poll.search, contests, np.array([rules.k]), rules.tie_break, wanted)
    return [outcome.at(0) for outcome in outcomes]


def hold_votes(
    search: Search,
    contests: Sequence[tuple[Electorate, Franchise]],
    ks: Array,
    tie_break: str,
    wanted: Wanted,
) -> list[Outcome]:
    """Runs a search for the largest of `ks`, and counts each contest's votes for all of them."""
    counts = []
    for voters, rule in contests:
        ballots = voters.ballots(search.ladder.twins, search.census.weights)
        election = new_election(voters, ballots, rule, ks, tie_break)
        classes = len(voters.labels.classes)
        counts.append((election, blank_outcome(search.count, len(ks), classes, wanted)))

    def vote(batch: Batch) -> None:
        for election, outcome in counts:
            scratch = new_tally(outcome.probabilities.shape[2], batch.best.rows.shape[1])
            tally.count_votes(batch, election, scratch, outcome)

    search.run(vote)
    for _, outcome in counts:
        if outcome.winners.min() == tally.NO_WINNER:
            raise no_votes_error(int(outcome.winners.argmin()) // len(ks))
    return [outcome for _, outcome in counts]


def new_election(
    voters: Electorate, ballots: CrowdBallots, rule: Franchise, ks: Array, tie_break: str
) -> Election:
    prefer_nearest = tie_break == "nearest"
    return Election(ks, rule, prefer_nearest, voters.labels.codes, ballots, voters.class_weights)


def blank_outcome(queries: int, ks: int, classes: int, wanted: Wanted) -> Outcome:
    probabilities = np.zeros((queries if wanted.probabilities else 0, ks, classes))
    own, rival = (np.empty((len(wanted.truth), ks)) for _ in range(2))
    return Outcome(np.empty((queries, ks), np.int32), probabilities, wanted.truth, own, rival)
