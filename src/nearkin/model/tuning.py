"""The record of how a model's settings were chosen. `nearkin.selection` makes it."""

from typing import Any, NamedTuple

from nearkin.metrics.definitions import is_matrix
from nearkin.support.arrays import Array


class Space(NamedTuple):
    """A distance and a scaling. All the candidates in one space are scored from one search."""

    metric: Any
    p: Any
    scale: str | None
    learn_metric: bool | str = False
    penalty: float | None = None  # Of a learned distance. Files of format 1 have none.

    @property
    def is_learned(self) -> bool:
        return bool(self.learn_metric)

    @property
    def kind(self) -> str:
        """Of a learned distance."""
        return "full" if self.learn_metric is True else str(self.learn_metric)

    def __str__(self) -> str:
        if self.is_learned:
            return f"learned distance ({self.kind}, penalty={self.penalty})"
        p = "W" if is_matrix(self.p) else self.p
        distance = f"p={p}" if self.metric == "minkowski" else f"metric={self.metric}"
        return f"{distance}, scale={self.scale}"


class Candidate(NamedTuple):
    """One combination of settings."""

    space: Space
    weights: Any
    n_neighbors: int


class Expectation(NamedTuple):
    """The score to expect on new data, with a 95% interval."""

    score: float
    interval: tuple[float, float]


class Tuning(NamedTuple):
    options: dict[str, Any]  # What was asked for, as parameters of a CV estimator.
    candidates: list[Candidate]
    scores: Array  # Each candidate's, on held-out rows.
    best: int
    expected: Expectation
    # The rest are None in a file that was saved without them.
    brier_scores: Array | None = None  # Negated, and only if they made the choice.
    leaks: dict[str, str] | None = None  # The columns that give the label away, and how.
    copies: int | None = None  # How many rows were held out together with a row that they repeat.
    importances: Array | None = None  # Of the columns, unless the rows are sparse.
    # With costs: the cost to expect for each row, its interval, and the best constant guess's.
    costs: Array | None = None
    # Of a regressor: the R^2 to expect and its interval, and then the mean absolute error to
    # expect, its interval, and that of guessing the mean.
    errors: Array | None = None
    changed_rows: int | None = None  # How many have been added or removed since.

    @property
    def winner(self) -> Candidate:
        return self.candidates[self.best]

    @property
    def deciding_scores(self) -> Array:
        """The scores by which the candidates were ranked."""
        return self.scores if self.brier_scores is None else self.brier_scores

    @property
    def score_name(self) -> str:
        """Of `scores` and `expected`."""
        is_weighted = self.options.get("class_weight") is not None
        usual = "accuracy" + " by class weight" * is_weighted if self.errors is None else "r2"
        return self.options.get("scoring") or usual

    def all_params(self) -> list[dict[str, Any]]:
        """Each candidate as parameters of a CV estimator that leave only that one."""
        spaces = [candidate.space for candidate in self.candidates]
        names = ["n_neighbors", "weights", "p", "scale"]
        names += ["metric"] * any(space.metric != "minkowski" for space in spaces)
        names += ["learn_metric"] * any(space.is_learned for space in spaces)
        names += ["penalty"] * any(space.penalty is not None for space in spaces)
        every = (
            {"n_neighbors": k, "weights": weights, **space._asdict()}
            for space, weights, k in self.candidates
        )
        return [{name: params[name] for name in names} for params in every]

    def best_params(self) -> dict[str, Any]:
        return self.all_params()[self.best]
