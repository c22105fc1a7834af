"""Scores a grid of settings on held-out rows, picks the best, and says what to expect of it."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkin import threads
from nearkin.arrays import Array, ceil_div
from nearkin.selection import bootstrap
from nearkin.selection.bootstrap import Expectation, Units
from nearkin.selection.grid import Grid, Space
from nearkin.selection.scaling import Transform
from nearkin.selection.scores import Scorer, scorer_for
from nearkin.selection.sweep import Voting, sweep
from nearkin.selection.trials import Data, LeavingOut, Split, Splitting
from nearkin.voting.classify import Wanted
from nearkin.voting.electorate import Electorate

# If a sweep's predictions would take more than this, it searches again for the rest of its ks.
MOST_BYTES = 2**29

# Predictions that are scored at a time. The scorers' temporary arrays then stay small.
SCORED_CELLS = 2**18


class Setting(NamedTuple):
    space: Space
    weights: Any
    k: int


class Choice(NamedTuple):
    settings: list[Setting]
    scores: Array
    best: int
    expected: Expectation
    transform: Transform  # The best setting's, fitted on all the rows.


class Judge:
    """Scores the settings of one space after another, on the same held-out rows."""

    def __init__(
        self, holding: LeavingOut, grid: Grid, voting: Voting, scorer: Scorer, units: Units
    ) -> None:
        self.holding, self.grid, self.voting, self.units = holding, grid, voting, units
        self.scorer = scorer
        self.ks = grid.ks_for(holding.fewest_rows)
        self.truth = holding.data.labels.codes[holding.tested]
        self.wanted = Wanted(self.scorer.needs_probabilities)
        if self.scorer.needs_own:
            self.wanted = self.wanted._replace(truth=self.truth)

    def _batches_of_ks(self) -> list[slice]:
        classes = len(self.holding.data.labels.classes)
        cell = 4 + 16 * self.scorer.needs_own + 8 * classes * self.scorer.needs_probabilities
        column = cell * len(self.truth) * len(self.grid.weightings)
        return threads.split(len(self.ks), MOST_BYTES // column)

    def rate(self, space: Space) -> tuple[Array, Array]:
        """The scores, of shape (weightings, ks), and for each unit its influences on them."""
        scores = np.empty((len(self.grid.weightings), len(self.ks)))
        sums = np.empty((len(self.units.sizes), *scores.shape))
        count, thread_count = len(self.truth), self.holding.thread_count

        def rate_part(task: tuple[int, slice]) -> None:
            weighting, part = task
            rating = self.scorer.rate(self.truth, outcomes[weighting].at(part))
            scores[weighting, batch][part] = rating.scores
            sums[:, weighting, batch][:, part] = self.units.sums(rating.influences)

        for batch in self._batches_of_ks():
            trials, ks, weightings = (
                self.holding.trials(space),
                self.ks[batch],
                self.grid.weightings,
            )
            outcomes = sweep(trials, count, ks, weightings, self.voting, self.wanted, thread_count)
            parts = threads.split(len(ks), ceil_div(SCORED_CELLS, count))
            tasks = [(weighting, part) for weighting in range(len(outcomes)) for part in parts]
            threads.run_each(rate_part, tasks, thread_count if len(parts) > 1 else 1)
        return scores, sums


def choose(
    data: Data,
    grid: Grid,
    voting: Voting,
    *,
    scoring: str | None = None,
    splits: Sequence[Split] | None = None,
    seed: int = 0,
    thread_count: int = 1,
    report: Callable[[str], None] = lambda line: None,
) -> Choice:
    """By leave-one-out, or on the given splits."""
    voters = Electorate(data.labels, voting.class_weight)
    voters.refuse_misspelt_classes()
    scorer = scorer_for(scoring, voters.class_weights)
    holding = (
        LeavingOut(data, seed, thread_count)
        if splits is None
        else Splitting(data, splits, seed, thread_count)
    )
    if holding.fewest_rows < 1:
        raise ValueError(
            f"There are too few rows to choose settings: n_samples = {len(data.values)}"
            f"{', all in one group' * (len(data.groups) > 1)}, so a split has no training rows."
        )
    random = np.random.default_rng(seed)
    units = Units(data.groups[holding.tested] if len(data.groups) else holding.tested, random)
    judge, ratings = Judge(holding, grid, voting, scorer, units), []
    for number, space in enumerate(grid.spaces, 1):
        start = time.perf_counter()
        ratings.append(judge.rate(space))
        report(
            f"[{number}/{len(grid.spaces)}] {space}: best score {ratings[-1][0].max():.4f} "
            f"({time.perf_counter() - start:.1f} s)"
        )

    table = grid.settings(judge.ks)
    settings = [Setting(grid.spaces[s], grid.weights[w], k) for s, w, k in table.T.tolist()]
    scores = np.concatenate([scores.ravel() for scores, _ in ratings])
    sums = np.hstack([sums.reshape(len(sums), -1) for _, sums in ratings])
    order = grid.preference(table)
    best = int(order[bootstrap.first_best(scores[order])])
    expected = bootstrap.expectation(scores[order], sums[:, order], units, scorer.is_share, random)
    return Choice(settings, scores, best, expected, holding.transform(settings[best].space))
