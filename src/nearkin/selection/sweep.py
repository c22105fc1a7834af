"""Votes for many values of k and several weightings, from one search for the largest k."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkin.search.batches import Search
from nearkin.search.index import Searchable
from nearkin.search.request import Request
from nearkin.selection.grid import Space, checked_grid
from nearkin.selection.trials import LeavingOut, Trial
from nearkin.support.arrays import Array
from nearkin.voting.classify import Outputs, blank_outcome, hold_votes
from nearkin.voting.counting import Outcome
from nearkin.voting.rules import EntryWeighting, checked_vote_settings
from nearkin.voting.targets import ClassTargets
from nearkin.voting.weights import Weighting


class Voting(NamedTuple):
    """The settings of the vote that a sweep keeps fixed."""

    ties: str = "share"
    tie_break: str = "first"
    class_weight: Any = None

    def request(self, ks: Array) -> Request:
        return checked_vote_settings(int(ks[-1]), ties=self.ties, tie_break=self.tie_break).request


def count_all(
    search: Search,
    index: Searchable,
    voters: ClassTargets,
    ks: Array,
    weightings: Sequence[Weighting],
    voting: Voting,
    outputs: Outputs,
) -> list[Outcome]:
    rules = (EntryWeighting(one, voting.ties == "all", index.metric.exponent) for one in weightings)
    return hold_votes(search, [(voters, rule) for rule in rules], ks, voting.tie_break, outputs)


def sweep(
    trials: Iterable[Trial],
    count: int,
    ks: Array,
    weightings: Sequence[Weighting],
    voting: Voting,
    outputs: Outputs,
    thread_count: int,
) -> list[Outcome]:
    """For each weighting, the outcome of all the trials' `count` queries at each of `ks`."""
    gathered: list[Outcome] = []
    for trial in trials:
        voters, request = ClassTargets(trial.labels, voting.class_weight), voting.request(ks)
        search = trial.known.search(trial.queries, request._replace(only=trial.only), thread_count)
        own = outputs.of_queries(trial.places)
        outcomes = count_all(search, trial.known, voters, ks, weightings, voting, own)
        if search.count == count:
            return outcomes
        classes = len(trial.labels.classes)
        gathered = gathered or [blank_outcome(count, len(ks), classes, outputs) for _ in weightings]
        for whole, part in zip(gathered, outcomes, strict=True):
            _put(whole, trial.places, part)
    return gathered


@functools.singledispatch
def held_out_outcomes(
    holding: LeavingOut,
    space: Space,
    ks: Array,
    weightings: Sequence[Weighting],
    voting: Voting,
    outputs: Outputs,
) -> list[Outcome]:
    """Rows that are not in memory have a way of their own."""
    trials, count = holding.trials(space), len(holding.tested)
    return sweep(trials, count, ks, weightings, voting, outputs, holding.thread_count)


def held_out_winners(
    holding: LeavingOut, space: Space, weights: Any, k: int, voting: Voting
) -> Array:
    weightings = checked_grid(weights=weights).weightings
    (outcome,) = held_out_outcomes(holding, space, np.array([k]), weightings, voting, Outputs())
    return outcome.winners[:, 0]


def _put(whole: Outcome, places: Array | slice, part: Outcome) -> None:
    for name in ("winners", "probabilities", "true_share", "rival_share"):
        if len(getattr(part, name)):
            getattr(whole, name)[places] = getattr(part, name)
