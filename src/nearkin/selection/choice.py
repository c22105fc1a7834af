"""Scores a grid of settings on held-out rows, picks the best, and says what to expect of it."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.quadratic import require_few_columns
from nearkin.metrics.transforms import Transform
from nearkin.selection import bootstrap
from nearkin.selection.bootstrap import Expectation, Rated, Units
from nearkin.selection.grid import ParameterGrid, Space
from nearkin.selection.scoring import SCORERS, Scorer, scorer_for
from nearkin.selection.sweep import Voting, held_out_outcomes
from nearkin.selection.trials import LeavingOut
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div
from nearkin.voting.classify import Outputs
from nearkin.voting.targets import ClassTargets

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


class Evaluator:
    """Scores the settings of one space after another, on the same held-out rows."""

    def __init__(
        self, holding: LeavingOut, grid: ParameterGrid, voting: Voting, scorer: Scorer, units: Units
    ) -> None:
        self.holding, self.grid, self.voting, self.units = holding, grid, voting, units
        # The first chooses. The last is plain accuracy, which needs only the winners.
        self.scorers = list(dict.fromkeys([scorer, SCORERS["accuracy"]]))
        self.ks = grid.ks_for(holding.fewest_rows)
        self.truth = holding.data.labels.codes[holding.tested]
        self.outputs = Outputs(scorer.needs_probabilities)
        if scorer.needs_own:
            self.outputs = self.outputs._replace(truth=self.truth)

    def _batches_of_ks(self) -> list[slice]:
        scorer, classes = self.scorers[0], len(self.holding.data.labels.classes)
        cell = 4 + 16 * scorer.needs_own + 8 * classes * scorer.needs_probabilities
        column = cell * len(self.truth) * len(self.grid.weightings)
        return threads.split(len(self.ks), MOST_BYTES // column)

    def rate(self, space: Space) -> tuple[Array, Array]:
        """The scores, of shape (scorers, settings), and influences (scorers, units, settings)."""
        weightings, thread_count = self.grid.weightings, self.holding.thread_count
        shape, count = (len(weightings), len(self.ks)), len(self.truth)
        scores = np.empty((len(self.scorers), *shape))
        sums = np.empty((len(self.scorers), len(self.units.sizes), *shape))

        def rate_part(task: tuple[int, slice]) -> None:
            weighting, part = task
            for number, scorer in enumerate(self.scorers):
                rating = scorer.rate(self.truth, outcomes[weighting].at(part))
                scores[number, weighting, batch][part] = rating.scores
                sums[number, :, weighting, batch][:, part] = self.units.sums(rating.influences)

        for batch in self._batches_of_ks():
            ks = self.ks[batch]
            outcomes = held_out_outcomes(
                self.holding, space, ks, weightings, self.voting, self.outputs
            )
            parts = threads.split(len(ks), ceil_div(SCORED_CELLS, count))
            tasks = [(weighting, part) for weighting in range(len(outcomes)) for part in parts]
            threads.run_each(rate_part, tasks, thread_count if len(parts) > 1 else 1)
        return scores.reshape(len(scores), -1), sums.reshape(*sums.shape[:2], -1)


def choose(
    holding: LeavingOut,
    grid: ParameterGrid,
    voting: Voting,
    scoring: str | None,
    report: Callable[[str], None],
) -> tuple[Choice, Expectation]:
    """The choice, and the plain accuracy to expect of it."""
    data, random = holding.data, np.random.default_rng(holding.seed)
    voters = ClassTargets(data.labels, voting.class_weight)
    voters.refuse_misspelt_classes()
    if holding.fewest_rows < 1:
        raise ValueError(
            f"There are too few rows to choose settings: n_samples = {len(data.values)}"
            f"{', all in one group' * (len(data.groups) > 1)}, so a split has no training rows."
        )
    if grid.spaces[-1].is_learned:  # Now, and not after all the other searches.
        require_few_columns(data.values.shape[1])
    units = Units(data.groups[holding.tested] if len(data.groups) else holding.tested, random)
    evaluator = Evaluator(holding, grid, voting, scorer_for(scoring, voters.class_weights), units)
    scores, sums = _rate_all(evaluator, report)

    table = grid.settings(evaluator.ks)
    settings = [Setting(grid.spaces[s], grid.weights[w], k) for s, w, k in table.T.tolist()]
    order = grid.preference(table)
    rated = [
        Rated(scores[number, order], sums[number][:, order], scorer.is_share)
        for number, scorer in enumerate(evaluator.scorers)
    ]
    expected = bootstrap.expectations(rated, units, random)
    best = int(order[bootstrap.first_best(rated[0].scores)])
    transform = holding.transform(settings[best].space)
    return Choice(settings, scores[0], best, expected[0], transform), expected[-1]


def _rate_all(evaluator: Evaluator, report: Callable[[str], None]) -> tuple[Array, Array]:
    ratings, spaces = [], evaluator.grid.spaces
    for number, space in enumerate(spaces, 1):
        start = time.perf_counter()
        ratings.append(evaluator.rate(space))
        best, seconds = ratings[-1][0][0].max(), time.perf_counter() - start
        report(f"[{number}/{len(spaces)}] {space}: best score {best:.4f} ({seconds:.1f} s)")
    scores, sums = zip(*ratings, strict=True)
    return np.concatenate(scores, axis=-1), np.concatenate(sums, axis=-1)
