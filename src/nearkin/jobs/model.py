"""A classifier of tables, as the commands fit, save and load it."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin import threads
from nearkin.arrays import Array
from nearkin.search.index import Index
from nearkin.selection.scaling import Transform
from nearkin.selection.trials import transformed
from nearkin.sparse import Rows
from nearkin.storage import archive, records
from nearkin.storage.records import Record
from nearkin.tables.columns import Column, Measure
from nearkin.tables.encoding import Encoding
from nearkin.tables.table import require_width, unique_names
from nearkin.voting.classify import Wanted, classify
from nearkin.voting.electorate import Electorate
from nearkin.voting.explain import Explanation, explain
from nearkin.voting.rules import Rules, checked_rules
from nearkin.voting.tally import Outcome


@dataclass(frozen=True)
class TableModel:
    encoding: Encoding
    transforms: list[Transform]
    index: Index
    voters: Electorate
    rules: Rules
    lines: Array  # Each training row's number in its source.
    line_word: str
    elsewhere: Callable[[Rows, Wanted], Outcome] | None = None  # Holds the vote on a cluster.

    def _queries(self, X: Rows) -> Rows:
        for transform in self.transforms:
            X = transformed(transform, X, threads.thread_count())
        return X

    def vote(self, X: Array, wanted: Wanted) -> Outcome:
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
        encoding = records.to_encoding(steps[0]["encoding"])
    else:
        encoding = _plain_encoding(steps[0]["feature_names"], steps[0]["n_features"])
    *maps, last = steps
    if last["kind"] == "KNeighborsClassifierCV":
        maps, last = [*maps, last["choice"]], last["model"]
    transforms, columns = [], len(encoding.outputs())
    for step in maps:
        transforms.append(records.to_transform(step["transform"], columns))
        columns = len(step["transform"].get("components", range(columns)))
    params = last["params"]
    index = records.to_index(last["index"], params)
    rules = checked_rules(
        *(params[name] for name in ("n_neighbors", "weights", "ties", "tie_break"))
    )
    lines = np.asarray(content.get("lines", range(len(index.values))))
    if lines.shape != (len(index.values),):
        raise ValueError("the line numbers do not fit the rows")
    voters = records.to_voters(last["voters"][0], index)
    return TableModel(
        encoding, transforms, index, voters, rules, lines, content.get("line_word", "Row")
    )


def _plain_encoding(names: Any, count: int) -> Encoding:
    """For a model that was fitted on numbers."""
    require_width(count)
    names = unique_names([""] * count if names is None else names)
    columns: list[Column] = [Measure(name, False, None, False) for name in names]
    return Encoding(columns, names)
