"""Decision regions for a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nearkin.jobs.dataset import Dataset
from nearkin.jobs.training import Wishes
from nearkin.plot.plane import best_pair
from nearkin.plot.regions import decision_regions
from nearkin.selection.choice import choose
from nearkin.selection.grid import checked_grid
from nearkin.selection.sweep import Voting
from nearkin.selection.trials import Data
from nearkin.support.arrays import Array
from nearkin.support.sparse import as_dense
from nearkin.tables.schema import NumericColumn
from nearkin.tables.table import counted, listed

MOST_MISSING = 0.3


def numeric_columns(dataset: Dataset) -> dict[int, NumericColumn]:
    """By their place among the encoded columns. Categories make poor axes."""
    pairs = zip(dataset.schema.spans(), dataset.schema.columns, strict=True)
    return {span.start: column for span, column in pairs if isinstance(column, NumericColumn)}


def _pair(dataset: Dataset, names: Sequence[str]) -> list[int]:
    places = {measure.name: place for place, measure in numeric_columns(dataset).items()}
    wanted = [dataset.table.find(name) for name in names]
    if len(places) < 2 or (names and (len(set(wanted) & places.keys()) != 2 or len(wanted) != 2)):
        raise ValueError(
            f"A plot needs two numeric columns. The table has {listed([*places]) or 'none'}."
        )
    if wanted:
        return [places[name] for name in wanted]
    X, candidates = as_dense(dataset.data.values), list(places.values())
    sample = X[:: len(X) // 5000 + 1]
    # A flag makes a poor axis too, and so does a column that many rows lack.
    varied = [
        place
        for place, measure in numeric_columns(dataset).items()
        if len(np.unique(sample[:, place])) > 2
        and not (measure.marks_missing and sample[:, place + 1].mean() > MOST_MISSING)
    ]
    candidates = varied if len(varied) > 1 else candidates
    return [candidates[j] for j in best_pair(X[:, candidates], dataset.data.labels.codes)]


def _complete_rows(dataset: Dataset, pair: list[int]) -> Array:
    """Missing values would show as lines of points at the medians."""
    X, measures = as_dense(dataset.data.values), numeric_columns(dataset)
    missing = X[:, [place + 1 for place in pair if measures[place].marks_missing]]
    return np.flatnonzero(~missing.any(axis=1))


def draw_regions(
    ax: Any,
    dataset: Dataset,
    names: Sequence[str],
    wishes: Wishes,
    ks: Sequence[int] = (),
    ps: Sequence[Any] = (),
    **look: Any,
) -> Any:
    """On the named columns or the best two. Settings that are left open are chosen for those."""
    pair, measures = _pair(dataset, names), numeric_columns(dataset)
    data = dataset.data.part(_complete_rows(dataset, pair))
    data = Data(np.ascontiguousarray(as_dense(data.values)[:, pair]), data.labels, data.groups)
    fixed = {name: list(one) for name, one in [("n_neighbors", ks), ("p", ps)] if one}
    holding, grid = dataset.holding(data), checked_grid(**wishes.grid() | fixed)
    choice, _ = choose(holding, grid, Voting(), None, lambda line: None)
    space, weights, k = choice.settings[choice.best]
    features = len(dataset.schema.columns)
    lacking = len(dataset.data.values) - len(data.values)
    notes = [f"refit on these 2 of {features} columns"] * (features > 2)
    notes += [f"without {counted(lacking, 'row')} with missing values"] * bool(lacking)
    return decision_regions(
        data.values,
        data.labels.classes[data.labels.codes],
        n_neighbors=list(ks) or k,
        p=list(ps) or space.p,
        weights=weights,
        scale=space.scale,
        feature_names=[_axis_name(measures[place]) for place in pair],
        note="; ".join(notes),
        ax=ax,
        **look,
    )


def _axis_name(measure: NumericColumn) -> str:
    unit = "days since 1970" if measure.is_date else measure.unit
    return f"{measure.name} ({unit})" if unit else measure.name
