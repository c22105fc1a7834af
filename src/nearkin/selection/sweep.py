"""Votes for many values of k and several weightings, from one search for the largest k."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.selection.grid import Space, checked_grid
from nearkin.selection.trials import LeavingOut, Trial
from nearkin.voting.classify import Wanted, blank_outcome, hold_votes
from nearkin.voting.electorate import Electorate
from nearkin.voting.places import Franchise
from nearkin.voting.rules import checked_rules
from nearkin.voting.tally import Outcome
from nearkin.voting.weightings import Weighting


class Voting(NamedTuple):
    """The settings of the vote that a sweep keeps fixed."""

    ties: str = "share"
    tie_break: str = "first"
    class_weight: Any = None


def sweep(
    trials: Iterable[Trial],
    count: int,
    ks: Array,
    weightings: Sequence[Weighting],
    voting: Voting,
    wanted: Wanted,
    thread_count: int,
) -> list[Outcome]:
    """For each weighting, the outcome of all the trials' `count` queries at each of `ks`."""
    request = checked_rules(int(ks[-1]), ties=voting.ties, tie_break=voting.tie_break).request
    gathered: list[Outcome] = []
    for trial in trials:
        voters, exponent = (
            Electorate(trial.labels, voting.class_weight),
            trial.known.metric.exponent,
        )
        contests = [(voters, Franchise(one, voting.ties == "all", exponent)) for one in weightings]
        search = trial.known.search(trial.queries, request._replace(only=trial.only), thread_count)
        own = wanted._replace(truth=wanted.truth[trial.places]) if len(wanted.truth) else wanted
        outcomes = hold_votes(search, contests, ks, voting.tie_break, own)
        if search.count == count:
            return outcomes
        classes = len(trial.labels.classes)
        gathered = gathered or [blank_outcome(count, len(ks), classes, wanted) for _ in weightings]
        for whole, part in zip(gathered, outcomes, strict=True):
            _put(whole, trial.places, part)
    return gathered


def held_out_winners(
    holding: LeavingOut, space: Space, weights: Any, k: int, voting: Voting
) -> Array:
    weightings = checked_grid(weights=weights).weightings
    settings = np.array([k]), weightings, voting, Wanted(), holding.thread_count
    return sweep(holding.trials(space), len(holding.tested), *settings)[0].winners[:, 0]


def _put(whole: Outcome, places: Array | slice, part: Outcome) -> None:
    for name in ("winners", "probabilities", "own", "rival"):
        if len(getattr(part, name)):
            getattr(whole, name)[places] = getattr(part, name)
