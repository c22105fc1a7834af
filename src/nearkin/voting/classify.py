"""Classifies queries by the labels of their neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.search.batches import Batch, Search
from nearkin.search.index import Searchable
from nearkin.support.arrays import Array
from nearkin.support.sparse import Rows
from nearkin.voting import counting
from nearkin.voting.counting import ClassCounts, Outcome, VoteInputs, new_accumulator
from nearkin.voting.rules import EntryWeighting, Poll, VoteSettings, no_votes_error
from nearkin.voting.targets import ClassTargets


class Outputs(NamedTuple):
    """What an outcome should hold beside the winners."""

    probabilities: bool = False
    truth: Array = np.empty(0, np.int32)  # For `own` and `rival_share`.

    def of_queries(self, queries: Array | slice) -> "Outputs":
        return self._replace(truth=self.truth[queries].copy()) if len(self.truth) else self


def classify(
    index: Searchable,
    all_targets: Sequence[ClassTargets],
    queries: Rows | None,
    settings: VoteSettings,
    thread_count: int,
    outputs: Outputs,
) -> list[Outcome]:
    """An outcome for each column of labels, all from one search, with no axis for k."""
    poll = Poll(index, queries, settings, thread_count)
    contests = [(targets, poll.weighing) for targets in all_targets]
    outcomes = hold_votes(
        poll.search, contests, np.array([settings.k]), settings.tie_break, outputs
    )
    return [outcome.at(0) for outcome in outcomes]


def hold_votes(
    search: Search,
    contests: Sequence[tuple[ClassTargets, EntryWeighting]],
    ks: Array,
    tie_break: str,
    outputs: Outputs,
) -> list[Outcome]:
    """Runs a search for the largest of `ks`, and counts each contest's votes for all of them."""
    counts = []
    for targets, weighing in contests:
        class_counts = targets.class_counts(search.planner.duplicates, search.row_weights.weights)
        inputs = new_vote_inputs(targets, class_counts, weighing, ks, tie_break)
        classes = len(targets.labels.classes)
        counts.append((inputs, blank_outcome(search.count, len(ks), classes, outputs)))

    def vote(batch: Batch) -> None:
        for inputs, outcome in counts:
            scratch = new_accumulator(outcome.probabilities.shape[2], batch.collector.rows.shape[1])
            counting.count_votes(batch, inputs, scratch, outcome)

    search.run(vote)
    for _, outcome in counts:
        if outcome.winners.min() == counting.NO_WINNER:
            raise no_votes_error(int(outcome.winners.argmin()) // len(ks))
    return [outcome for _, outcome in counts]


def new_vote_inputs(
    targets: ClassTargets,
    class_counts: ClassCounts,
    weighing: EntryWeighting,
    ks: Array,
    tie_break: str,
) -> VoteInputs:
    prefer_nearest = tie_break == "nearest"
    return VoteInputs(
        ks, weighing, prefer_nearest, targets.labels.codes, class_counts, targets.class_weights
    )


def blank_outcome(queries: int, ks: int, classes: int, outputs: Outputs) -> Outcome:
    probabilities = np.zeros((queries if outputs.probabilities else 0, ks, classes))
    own, rival_share = (np.empty((len(outputs.truth), ks)) for _ in range(2))
    return Outcome(
        np.empty((queries, ks), np.int32), probabilities, outputs.truth, own, rival_share
    )
