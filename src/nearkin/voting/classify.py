"""Classifies queries by the labels of their neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.search.batches import Batch, Search
from nearkin.support.arrays import Array
from nearkin.voting.counting import NO_WINNER, Outcome, VoteInputs, count_votes, new_accumulator
from nearkin.voting.rules import VoteSettings, no_votes_error, vote_weights_for
from nearkin.voting.targets import ClassTargets

NO_TRUTH = np.empty(0, np.int32)


class Outputs(NamedTuple):
    """What an outcome should hold beside the winners."""

    probabilities: bool = False
    # A class for each query. With it, the outcome has that class's share and rank, its best rival's
    # share, and the sum of the squared shares.
    truth: Array = NO_TRUTH
    spreads: bool = False  # For a regressor, which has neither of the others.


def classify(
    search: Search,
    targets: Sequence[ClassTargets],
    votes: Sequence[VoteSettings],
    ks: Array,
    outputs: Outputs,
) -> list[Outcome]:
    """Runs a search for the largest of `ks`, and counts the votes for every one of them.

    There is an outcome for each of the settings in `votes`, and within that for each column of
    labels. The settings may differ only in their weights.
    """
    jobs = []
    pools_rest = search.is_sparse and not any(callable(settings.weights) for settings in votes)
    for settings in votes:
        vote_weights, prefer_nearest = (
            vote_weights_for(search, settings),
            settings.tie_break == "nearest",
        )
        for column in targets:
            (classes, codes), counts = column.labels, column.class_counts(search)
            inputs = VoteInputs(
                ks,
                vote_weights,
                prefer_nearest,
                codes,
                counts,
                column.class_weights,
                settings.prior_share,
            )
            if pools_rest:
                inputs = inputs._replace(class_sizes=column.class_sizes)
            jobs.append((inputs, blank_outcome(search.count, len(ks), len(classes), outputs)))
    search.run(lambda batch: _count(batch, jobs), pools_rest=pools_rest)
    for _, outcome in jobs:
        if outcome.winners.min(initial=0) == NO_WINNER:
            raise no_votes_error(int(outcome.winners.argmin()) // len(ks))
    return [outcome for _, outcome in jobs]


def _count(batch: Batch, jobs: list[tuple[VoteInputs, Outcome]]) -> None:
    for inputs, outcome in jobs:
        class_count, capacity = outcome.probabilities.shape[2], batch.collector.rows.shape[1]
        count_votes(batch, inputs, new_accumulator(class_count, capacity), outcome)


def blank_outcome(queries: int, ks: int, classes: int, outputs: Outputs) -> Outcome:
    """Arrays for the kernel to fill. Those that are not wanted have no rows."""
    winners = np.empty((queries, ks), np.int32)
    probabilities = np.zeros((queries if outputs.probabilities else 0, ks, classes))
    true, rival, squares = (np.empty((len(outputs.truth), ks)) for _ in range(3))
    ranks = np.empty((len(outputs.truth), ks), np.int32)
    return Outcome(winners, probabilities, outputs.truth, true, rival, squares, ranks)
