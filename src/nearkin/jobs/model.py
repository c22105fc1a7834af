"""A classifier of tables, as the commands fit, save and load it."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.metrics.transforms import Transform
from nearkin.model import archive, file
from nearkin.model.file import Record
from nearkin.search.index import Index
from nearkin.selection.trials import transformed
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.sparse import Rows
from nearkin.tables.schema import Column, NumericColumn, Schema
from nearkin.tables.table import require_width, unique_names
from nearkin.voting.classify import Outputs, classify
from nearkin.voting.counting import Outcome
from nearkin.voting.explain import Explanation, explain
from nearkin.voting.rules import VoteSettings, checked_vote_settings
from nearkin.voting.targets import ClassTargets


@dataclass(frozen=True)
class TableModel:
    schema: Schema
    transforms: list[Transform]
    index: Index
    voters: ClassTargets
    rules: VoteSettings
    lines: Array  # Each training row's number in its source.
    line_word: str
    elsewhere: Callable[[Rows, Outputs], Outcome] | None = None  # Holds the vote on a cluster.

    def _queries(self, X: Rows) -> Rows:
        for transform in self.transforms:
            X = transformed(transform, X, threads.thread_count())
        return X

    def vote(self, X: Array, wanted: Outputs) -> Outcome:
        if self.elsewhere:
            return self.elsewhere(self._queries(X), wanted)
        settings = self._queries(X), self.rules, threads.thread_count(), wanted
        return classify(self.index, [self.voters], *settings)[0]

    def explain(self, X: Array) -> list[Explanation]:
        return explain(
            self.index, self.voters, self._queries(X), self.rules, threads.thread_count()
        )


def load_model(path: str | os.PathLike[str]) -> TableModel:
    content = archive.read(path)
    try:
        last = content["steps"][-1]
        last = last["model"] if last["kind"] == "KNeighborsClassifierCV" else last
        if last["kind"] == "KNeighborsClassifier" and len(last["voters"]) == 1:
            return from_records(content)
    except archive.MALFORMED as error:
        raise archive.damaged(path, f"its parts do not fit together ({error})") from None
    raise ValueError(f"{path} is not a classifier of one label. Use it through nearkin.load.")


def from_records(content: Record) -> TableModel:
    steps = content["steps"]
    if steps[0]["kind"] == "TableEncoder":
        schema = file.to_schema(steps[0]["encoding"])
    else:
        schema = _plain_schema(steps[0]["feature_names"], steps[0]["n_features"])
    *maps, last = steps
    if last["kind"] == "KNeighborsClassifierCV":
        maps, last = [*maps, last["choice"]], last["model"]
    transforms, columns = [], len(schema.outputs())
    for step in maps:
        transforms.append(file.to_transform(step["transform"], columns))
        columns = len(step["transform"].get("components", range(columns)))
    params = last["params"]
    index = file.to_index(last["index"], params)
    rules = checked_vote_settings(
        *(params[name] for name in ("n_neighbors", "weights", "ties", "tie_break"))
    )
    lines = np.asarray(content.get("lines", range(len(index.values))))
    if lines.shape != (len(index.values),):
        raise ValueError("the line numbers do not fit the rows")
    voters = file.to_voters(last["voters"][0], index)
    return TableModel(
        schema, transforms, index, voters, rules, lines, content.get("line_word", "Row")
    )


def _plain_schema(names: Any, count: int) -> Schema:
    """For a model that was fitted on numbers."""
    require_width(count)
    names = unique_names([""] * count if names is None else names)
    columns: list[Column] = [NumericColumn(name, False, None, False) for name in names]
    return Schema(columns, names)
