"""Chooses the settings for a table, judges them, and makes the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.jobs.dataset import Dataset
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.model import file
from nearkin.model.file import Record
from nearkin.selection.bootstrap import Expectation
from nearkin.selection.choice import Choice, Setting, choose
from nearkin.selection.diagnostics import leaks
from nearkin.selection.grid import DEFAULT_P, DEFAULT_WEIGHTS, checked_grid
from nearkin.selection.sweep import Voting, held_out_winners
from nearkin.selection.trials import LeavingOut
from nearkin.support.arrays import Array
from nearkin.support.sparse import as_dense
from nearkin.support.threads import interruptible
from nearkin.tables.spelling import DistinctCells
from nearkin.tables.table import listed
from nearkin.voting.targets import ClassTargets

# On the command line, "standard" leaves columns of 0s and 1s alone, as categories are among them.
SCALES = {"none": None, "standard": "nonbinary"}

# The score without duplicates is worth a mention if it is this much lower or higher.
NOTABLE = 0.01


@dataclass(frozen=True)
class Wishes:
    """None leaves a setting to be chosen."""

    k: int | None = None
    p: Any = None
    weights: str | None = None
    scale: str | None = None
    scoring: str | None = None
    class_weight: str | dict[str, float] | None = None
    learn_metric: bool = False

    def grid(self) -> Record:
        return {
            "n_neighbors": None if self.k is None else [self.k],
            "weights": DEFAULT_WEIGHTS if self.weights is None else [self.weights],
            "p": DEFAULT_P if self.p is None else [self.p],
            "scale": list(SCALES.values()) if self.scale is None else [SCALES[self.scale]],
            "metric": "minkowski",
            "learn_metric": self.learn_metric,
        }


class Training(NamedTuple):
    dataset: Dataset
    wishes: Wishes
    voting: Voting
    choice: Choice
    expected_accuracy: Expectation
    winners: Array  # For each row, the class that it was taken for when held out.
    without_duplicates: float | None  # The accuracy with identical rows held out together.
    leaks: dict[str, str]

    @property
    def setting(self) -> Setting:
        return self.choice.settings[self.choice.best]

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.winners == self.dataset.data.labels.codes))


def train(dataset: Dataset, wishes: Wishes, report: Callable[[str], None]) -> Training:
    data = dataset.data
    voting = Voting(class_weight=_class_weight(wishes.class_weight, data.labels.classes))
    holding = dataset.holding()
    choice, accuracy = choose(
        holding, checked_grid(**wishes.grid()), voting, wishes.scoring, report
    )
    setting = choice.settings[choice.best]
    winners = held_out_winners(holding, setting.space, setting.weights, setting.k, voting)
    some = dataset.sample or data
    found = leaks(dataset.schema, as_dense(some.values), some.labels)
    training = Training(dataset, wishes, voting, choice, accuracy, winners, None, found)
    return training._replace(without_duplicates=_without_duplicates(training, holding))


def _class_weight(given: str | dict[str, float] | None, classes: Array) -> Any:
    if not isinstance(given, dict):
        return given
    cells = DistinctCells.of(pl.Series(list(given), dtype=pl.String), ())
    places = cells.match([str(label) for label in classes])[cells.places]
    if (places < 0).any():
        unknown = list(given)[places.argmin()]
        raise ValueError(
            f"--class-weight names {unknown!r}; the classes are {listed(classes.tolist())}."
        )
    return dict(zip(classes[places].tolist(), given.values(), strict=True))


def _without_duplicates(training: Training, holding: LeavingOut) -> float | None:
    """None where that would say nothing new, or where groups already say what belongs together."""
    data, (space, weights, k) = training.dataset.data, training.setting
    if len(data.groups):
        return None
    rows = holding.copies()
    _, groups, sizes = interruptible(np.unique)(rows, return_inverse=True, return_counts=True)
    is_rare = sizes[sizes > 1].sum() < NOTABLE * len(rows)
    # With a handful of distinct rows, new rows will be duplicates too.
    if is_rare or len(rows) - sizes.max() < k or 4 * len(sizes) < len(rows):
        return None
    grouped = data._replace(groups=groups.ravel().astype(np.int32))
    holding = training.dataset.holding(grouped)
    accuracy = np.mean(
        held_out_winners(holding, space, weights, k, training.voting) == data.labels.codes
    )
    return float(accuracy) if abs(accuracy - training.accuracy) >= NOTABLE else None


def to_records(training: Training) -> Record:
    """What `nearkin.load` makes into a pipeline of a TableEncoder and a KNeighborsClassifierCV."""
    (data, schema, table, *_), choice = training.dataset, training.choice
    space, weights, k = training.setting
    index = training.dataset.holding().index(space, choice.transform)
    columns, voting = data.values.shape[1], training.voting._asdict()
    search = {"p": space.p, "metric": space.metric, "metric_params": None, "algorithm": "auto"}
    classifier = {
        **_step("KNeighborsClassifier", index.values.shape[1]),
        "params": {"n_neighbors": k, "weights": weights, "n_jobs": None, **search, **voting},
        "index": file.of_index(index),
        "voters": [file.of_voters(ClassTargets(data.labels, voting["class_weight"], UNWEIGHTED))],
    }
    encoder = {
        **_step("TableEncoder", len(schema.source_names) - 1),
        "params": {"scale": False, "na": tuple(schema.na)},
        "encoding": file.of_schema(schema),
        "transform": {},
        "notes": training.dataset.notes,
    }
    tuned = {
        **_step("KNeighborsClassifierCV", columns),
        "params": {**training.wishes.grid(), "scoring": training.wishes.scoring, **voting},
        "choice": file.of_choice(choice, columns),
        "model": classifier,
    }
    return {
        "steps": [encoder, tuned],
        "is_pipeline": True,
        "lines": table.lines,
        "line_word": table.line_word,
    }


def _step(kind: str, columns: int) -> Record:
    return {"kind": kind, "name": kind.lower(), "n_features": columns, "feature_names": None}
