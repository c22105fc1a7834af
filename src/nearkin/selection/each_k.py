"""Scores a fitted model on rows that it has not seen, for several k from one search."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.model.model import Model
from nearkin.selection.errors import ABSOLUTE_ERROR, R2
from nearkin.support.arrays import Array
from nearkin.support.frames import Columns, Tabular
from nearkin.support.labels import single_labels, single_targets
from nearkin.voting.classify import Outputs
from nearkin.voting.costs import cheapest
from nearkin.voting.counting import Outcome
from nearkin.voting.regress import Estimates

TOP = 5
USUAL_KS = (10, 20, 100, 200)  # Those of the k-NN evaluation in DINO.


@dataclass(frozen=True, eq=False, repr=False)
class ScoresByK(Tabular):
    """A model's scores under each of several k.

    Attributes
    ----------
    n_neighbors : ndarray
        Ascending.
    scores : dict of ndarrays, each with a value for each k
        For a classifier "accuracy", which is top-1, and "top_5_accuracy". For a regressor "r2" and
        "mean_absolute_error".
    """

    n_neighbors: Array
    scores: dict[str, Array]
    _library: str = "polars"

    def _summary(self) -> str:
        name, scores = next(iter(self.scores.items()))
        best = f"{scores.max():.4f} at k = {self.n_neighbors[scores.argmax()]}"
        return f"the best {name} is {best}"

    def _columns(self, count: int) -> Columns:
        return {"n_neighbors": self.n_neighbors, **self.scores}


def truth_for(model: Model, y: Any, count: int) -> Array:
    """A user's y as numbers, or as positions among the model's classes with -1 for any other."""
    if model.output_count > 1:
        raise ValueError(f"The model has {model.output_count} outputs. Score each on its own.")
    if model.is_regressor:
        return single_targets(y, count)
    (classes, codes), places = (
        single_labels(y, count),
        {one: j for j, one in enumerate(model.classes.tolist())},
    )
    known = np.array([places.get(label, -1) for label in classes.tolist()], np.int32)
    if known.max() < 0:
        raise ValueError(
            f"No label of y, such as {classes.tolist()[0]!r}, is one of the model's classes."
        )
    return known[codes]


def swept(
    model: Model, X: Any, truth: Array, ks: Array, with_probabilities: bool = False
) -> Outcome | Estimates:
    """What the model would answer under each of the ascending `ks`."""
    assert model.vote is not None
    if callable(model.vote.weights):
        raise ValueError("A function as weights needs a search for each k. Use a named weighting.")
    outputs = Outputs(with_probabilities or model.cost is not None, truth)
    (votes,) = model.sweep(X, [model.vote], ks, Outputs() if model.is_regressor else outputs)
    if model.cost is None:
        return votes
    return votes._replace(winners=cheapest(votes.probabilities, model.cost))


def scores_of(votes: Outcome | Estimates, truth: Array) -> dict[str, Array]:
    """The `scores` of a `ScoresByK`."""
    if isinstance(votes, Estimates):
        errors = 0.0 - ABSOLUTE_ERROR.rate(truth, votes).scores
        return {"r2": R2.rate(truth, votes).scores, "mean_absolute_error": errors}
    is_right, is_in_top = (
        votes.winners == truth[:, None],
        (votes.true_rank < TOP) & (truth >= 0)[:, None],
    )
    return {"accuracy": is_right.mean(axis=0), f"top_{TOP}_accuracy": is_in_top.mean(axis=0)}


def top_accuracy(votes: Outcome) -> float | None:
    """For one k. With too few classes it would be 1, and so is None."""
    return float(np.mean(votes.true_rank < TOP)) if votes.class_count > TOP else None
