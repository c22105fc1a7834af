"""Decision regions for a table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.plot.plane import best_pair
from nearkin.plot.regions import decision_regions
from nearkin.search.index import RunOptions
from nearkin.selection.candidates import AUTO, LINEAR_SCALES, TuningOptions
from nearkin.selection.dataset import Dataset
from nearkin.selection.splits import LeaveOneOut
from nearkin.selection.tables import SAMPLE_CELLS
from nearkin.selection.tuning import choose
from nearkin.support.arrays import Array
from nearkin.support.lazy import Chunked
from nearkin.support.progress import Progress
from nearkin.tables.schema import NumericColumn
from nearkin.tables.table import counted, listed

MOST_MISSING = 0.3


def numeric_columns(data: Dataset) -> dict[int, NumericColumn]:
    """The columns that can be an axis, by their place among the encoded ones."""
    schema = data.table_origin.schema
    pairs = zip(schema.spans, schema.columns, strict=True)
    return {span.start: column for span, column in pairs if isinstance(column, NumericColumn)}


def _pair(data: Dataset, X: Array, names: Sequence[str]) -> list[int]:
    """The places of the named columns, or of the two that classify best."""
    columns = numeric_columns(data)
    places = {column.name: place for place, column in columns.items()}
    wanted = [data.table_origin.table.find(name) for name in names]
    if len(places) < 2 or (names and (len(set(wanted) & places.keys()) != 2 or len(wanted) != 2)):
        raise ValueError(
            f"A plot needs two numeric columns. The table has {listed([*places]) or 'none'}."
        )
    if wanted:
        return [places[name] for name in wanted]
    sample = X[:: len(X) // 5000 + 1]
    # A flag makes a poor axis too, and so does a column that many rows lack.
    varied = [
        place
        for place, column in columns.items()
        if len(np.unique(sample[:, place])) > 2
        and not (column.marks_missing and sample[:, place + 1].mean() > MOST_MISSING)
    ]
    candidates = varied if len(varied) > 1 else list(columns)
    return [candidates[j] for j in best_pair(X[:, candidates], data.labels.codes)]


def draw_regions(
    ax: Any,
    data: Dataset,
    names: Sequence[str],
    options: TuningOptions,
    ks: Sequence[int] = (),
    ps: Sequence[Any] = (),
    **look: Any,
) -> Any:
    """Draws the named columns or the best two, with a panel for each of `ks` and `ps`.

    Settings that are left open are chosen for those two columns. Rows in chunks are sampled.
    """
    if isinstance(data.rows, Chunked):
        data = data.sample(SAMPLE_CELLS // data.rows.shape[1])
    X, columns = np.asarray(data.rows), numeric_columns(data)
    pair = _pair(data, X, names)
    # Missing values would show as lines of points at the medians.
    is_complete = ~X[:, [place + 1 for place in pair if columns[place].marks_missing]].any(axis=1)
    plane = replace(data, rows=np.ascontiguousarray(X[:, pair])).part(np.flatnonzero(is_complete))

    scale = LINEAR_SCALES if options.scale == AUTO else options.scale
    options = options._replace(
        n_neighbors=ks or options.n_neighbors, p=ps or options.p, scale=scale
    )
    splitter = LeaveOneOut(plane.shuffled(options.random_state), RunOptions())
    space, weights, k = choose(splitter, options, Progress()).tuning.winner
    features, lacking = len(data.table_origin.schema.columns), len(X) - len(plane.rows)
    notes = [f"refit on these 2 of {features} columns"] * (features > 2)
    notes += [f"without {counted(lacking, 'row')} with missing values"] * bool(lacking)
    return decision_regions(
        np.asarray(plane.rows),
        plane.labels.classes[plane.labels.codes],
        n_neighbors=list(ks) or k,
        p=list(ps) or space.p,
        weights=weights,
        scale=space.scale,
        feature_names=[_axis_name(columns[place]) for place in pair],
        note="; ".join(notes),
        ax=ax,
        **look,
    )


def _axis_name(column: NumericColumn) -> str:
    unit = "days since 1970" if column.is_date else column.unit
    return f"{column.name} ({unit})" if unit else column.name
