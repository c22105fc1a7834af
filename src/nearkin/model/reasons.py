"""Explanations for people: each voter's id, label, share and cells, and how it differs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from nearkin.metrics.transforms import column_differences
from nearkin.model.model import Model
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.frames import Columns, Tabular, frame_of, shown
from nearkin.support.ids import RowIds
from nearkin.support.lazy import is_lazy
from nearkin.support.sparse import is_sparse
from nearkin.support.validation import as_queries, checked_count, column_names
from nearkin.voting.explain import Explanation

# `differs_most` names up to this many columns, each with at least this share of the differences.
MOST_DIFFERENCES, LEAST_SHARE = 3, 0.05
# Wider rows, such as embeddings, are not shown cell by cell.
MOST_CELLS_SHOWN = 100


class Explanations(Tabular, list[Explanation]):
    """A list with an `Explanation` for each query, which `to_frame` turns into one table."""

    def __init__(
        self,
        found: Sequence[Explanation],
        model: Model,
        X: Any,
        names: Sequence[str] | None,
        query_ids: RowIds | None,
    ) -> None:
        self._library = "pandas" if query_ids else "polars"
        if model.ids or query_ids:
            found = [
                dataclasses.replace(one, ids=model.ids_of(one.rows), _library=self._library)
                for one in found
            ]
        super().__init__(found)
        self._model, self._names, self._is_own = model, names, X is None
        self._positions = np.arange(len(found))  # Among the queries. A slice has only some.
        is_dense = not (X is None or is_lazy(X) or model.index.is_sparse or is_sparse(X))
        self._queries = np.array(as_queries(X, allow_nan=True)) if is_dense else None
        self._query_ids = query_ids

    def __getitem__(self, place: Any) -> Any:
        """A slice is such a list too."""
        if not isinstance(place, slice):
            return super().__getitem__(place)
        part = list.__new__(Explanations)
        part.extend(super().__getitem__(place))
        vars(part).update(vars(self), _positions=self._positions[place])
        return part

    def to_frame(self, most: int | None = None, library: str | None = None) -> Any:  # type: ignore[override]
        """A table with a line for each query and voter.

        Parameters
        ----------
        most : int, optional
            Lists only this many of each query's nearest voters.
        library : "pandas" or "polars", optional
            By default pandas if the queries were a pandas frame, and otherwise Polars.
        """
        columns = self.columns(None if most is None else checked_count(most, "most"))
        return frame_of(columns, library or self._library)

    def _summary(self) -> str:
        queries = "query" if len(self) == 1 else "queries"
        return f"{len(self):,} {queries}, {self._row_count():,} voters"

    def _row_count(self) -> int:
        return sum(len(one.rows) for one in self)

    def _columns(self, count: int) -> Columns:
        return self.columns(count, count)

    def columns(self, most: int | None = None, query_count: int | None = None) -> Columns:
        """The columns of `to_frame` as arrays, for all the queries or the first few."""
        found = self[:query_count]
        counts = [len(one.rows[:most]) for one in found]
        owners = found._positions.repeat(counts)
        rows, ids, labels, shares, distances = (
            np.concatenate([getattr(one, name)[:most] for one in found])
            for name in ("rows", "ids", "labels", "shares", "distances")
        )
        if self._is_own:
            queries = self._model.ids_of(owners)
        else:
            queries = self._query_ids.values[owners] if self._query_ids else owners
        ranks = np.concatenate([np.arange(1, count + 1) for count in counts])
        columns = {"query": queries, "rank": ranks, "id": ids, "label": labels}
        columns |= {"share": shares, "distance": distances}
        described = self._described(owners, rows, list(columns))
        return columns | described

    def _described(self, owners: Array, rows: Array, taken: list[str]) -> Columns:
        """`differs_most` and the voters' cells, if the model can tell what those were."""
        model, parts = self._model, []
        if model.schema and not model.schema.cell_names:
            return {}
        for some in threads.row_blocks(len(rows), model.width):
            voters = model.input_rows(rows[some])
            if voters is None or (self._queries is None and not self._is_own):
                return {}
            queries = self._queries[owners[some]] if self._queries is not None else None
            queries = model.input_rows(owners[some]) if queries is None else queries
            assert queries is not None
            parts.append(self._part(queries, voters, taken))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _part(self, queries: Array, voters: Array, taken: list[str]) -> Columns:
        ours, theirs = self._cells(queries), self._cells(voters)
        amounts, names = _differences(self._model, queries, voters), list(theirs)
        largest = np.argsort(-amounts, axis=1, kind="stable")[:, :MOST_DIFFERENCES].tolist()
        vectors = {one.name for one in self._model.schema.vectors} if self._model.schema else set()
        least, texts = LEAST_SHARE * amounts.sum(axis=1), np.empty(len(voters), object)
        for pair, places in enumerate(largest):
            named = [names[j] for j in places if amounts[pair, j] > least[pair] * (j != places[0])]
            # A value that was scaled and scaled back may differ by its rounding alone.
            named = [
                one
                for one in named
                if one in vectors or shown(theirs[one][pair]) != shown(ours[one][pair])
            ]
            texts[pair] = "; ".join(
                f"{name}: {shown(theirs[name][pair])} (not {shown(ours[name][pair])})"
                if name not in vectors
                else name
                for name in named
            )
        cells = {name: values for name, values in theirs.items() if name not in vectors}
        cells = cells if len(cells) <= MOST_CELLS_SHOWN else {}
        taken = [*taken, "differs_most"]
        return {"differs_most": texts} | {
            f"{name} (cell)" if name in taken else name: values for name, values in cells.items()
        }

    def _cells(self, rows: Array) -> Columns:
        if self._model.schema:
            return self._model.schema.decode(rows)
        names = column_names(self._names, rows.shape[1])
        return dict(zip(names, rows.T, strict=True))


def _differences(model: Model, queries: Array, voters: Array) -> Array:
    """For each pair and column, the squared distance that this column alone puts between them."""
    for transform in model.transforms[:-1]:
        queries, voters = (np.asarray(transform.apply(rows)) for rows in (queries, voters))
    amounts = column_differences(
        model.transforms[-1] if model.transforms else None, queries, voters
    )
    formula = model.index.metric.formula
    if len(weights := formula.matrix.diagonal() if formula.matrix.size else formula.weights):
        amounts = amounts * weights
    amounts = np.nan_to_num(amounts)
    if not model.schema:
        return amounts
    return np.add.reduceat(amounts, [span.start for span in model.schema.spans], axis=1)
