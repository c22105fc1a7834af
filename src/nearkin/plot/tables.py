"""Maps of a table: decision regions over two of its columns, or its rows as a model sees them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.kernels.linalg import product
from nearkin.metrics.embeddings import row_norms
from nearkin.metrics.transforms import Unchanged, standard_scaling
from nearkin.model.model import Model
from nearkin.plot import canvas
from nearkin.plot.plane import Plane, best_pair, class_legend, draw_points
from nearkin.plot.regions import decision_regions
from nearkin.search.index import RunOptions, SearchSettings
from nearkin.selection.candidates import AUTO, LINEAR_SCALES, TuningOptions
from nearkin.selection.dataset import Dataset
from nearkin.selection.metric_learning import leading_directions
from nearkin.selection.results import ClassifierResult
from nearkin.selection.splits import LeaveOneOut
from nearkin.selection.tables import SAMPLE_CELLS
from nearkin.selection.tuning import choose
from nearkin.support.arrays import Array
from nearkin.support.lazy import Chunked
from nearkin.support.progress import Progress
from nearkin.support.sparse import as_dense
from nearkin.tables.columns import NumericColumn
from nearkin.tables.table import counted, listed
from nearkin.voting.classify import Outputs
from nearkin.voting.rules import VoteSettings

MOST_MISSING = 0.3

# A column makes a map if it has this many values, and none of them fills this share of the rows.
FEWEST_VALUES, MOST_ALIKE = 12, 0.4

# The report shows a map only if a vote in its plane has this share of the real model's skill.
LEAST_SKILL_OF_COLUMNS, LEAST_SKILL_OF_VIEW = 0.7, 0.4
LEAST_OWN_SKILL = 0.05  # Of all that there is to gain. A model with less gets no map.
SAMPLE_ROWS, SAMPLE_VOTERS, MOST_VIEWED_COLUMNS = 3000, 10, 4096


def numeric_columns(data: Dataset) -> dict[int, NumericColumn]:
    """The columns that can be an axis, by their place among the encoded ones."""
    schema = data.table_origin.schema
    pairs = zip(schema.spans, schema.columns, strict=True)
    return {span.start: column for span, column in pairs if isinstance(column, NumericColumn)}


def _pair(data: Dataset, X: Array, names: Sequence[str]) -> list[int]:
    """The places of the named columns, or of the two that classify best."""
    columns = numeric_columns(data)
    places = {column.name: place for place, column in columns.items()}
    wanted = [name if name in places else data.table_origin.table.find(name) for name in names]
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


def telling_columns(result: ClassifierResult) -> list[str] | None:
    """Two columns whose map shows most of what the model knows, if there are any."""
    sample = _sample(result.data)
    X, names = np.asarray(sample.rows), {}
    for place, column in numeric_columns(result.data).items():
        # Missing values hold the median, so many of them rule a column out too.
        counts = np.unique(X[:, place], return_counts=True)[1]
        if len(counts) >= FEWEST_VALUES and counts.max() <= MOST_ALIKE * len(X):
            names[place] = column.name
    if len(names) < 2:
        return None
    pair = [list(names)[j] for j in best_pair(X[:, list(names)], sample.truth)]
    points = as_dense(standard_scaling(X[:, pair].copy()).apply(X[:, pair]))
    is_telling = _has_skill(points, sample, result, LEAST_SKILL_OF_COLUMNS)
    return [names[place] for place in pair] if is_telling else None


def own_view(result: ClassifierResult) -> Plane | None:
    """The rows under the model's distance, seen from where the classes lie furthest apart."""
    sample = _sample(result.data)
    points = np.array(as_dense(result.transform.apply(np.asarray(sample.rows))), np.float64)
    if not 2 <= points.shape[1] <= MOST_VIEWED_COLUMNS:
        return None
    if result.tuning.winner.space.metric == "cosine":
        points /= row_norms(points).clip(1e-300)[:, None]
    points -= points.mean(axis=0)
    # Among many columns, some direction parts any classes by chance. Then the labels have no say.
    is_wide = len(points) < 5 * points.shape[1]
    view = product(points, leading_directions(points, sample.truth * (not is_wide), 2))
    if not _has_skill(view, sample, result, LEAST_SKILL_OF_VIEW):
        return None
    # A few far rows would squeeze the others into a corner, so the ends of the axes are drawn in.
    low, middle, high = np.quantile(view, [0.2, 0.5, 0.8], axis=0)
    view = np.arcsinh((view - middle) / np.where(high > low, high - low, 1))
    return Plane(view, [0, 1], ["", ""], sample.labels)


def _sample(data: Dataset) -> Dataset:
    return data.part(data.order[:SAMPLE_ROWS])


def _has_skill(points: Array, sample: Dataset, result: ClassifierResult, least: float) -> bool:
    """Skill is how much more of the vote a row's own class gets than chance would give it."""
    k = min(SAMPLE_VOTERS, len(points) // 5 + 1)
    model = Model.of_checked(points, sample.labels, Unchanged(), SearchSettings(), RunOptions())
    (votes,) = model.sweep(None, [VoteSettings(k)], np.array([k]), Outputs(truth=sample.truth))
    chance = ((np.bincount(sample.truth) / len(points)) ** 2).sum()
    own = result.outcome.true_share.mean() - chance
    return bool(
        own > LEAST_OWN_SKILL * (1 - chance) and votes.true_share.mean() - chance >= least * own
    )


def draw_view(figure: Any, plane: Plane) -> None:
    (panel,) = canvas.panels(figure, 1, (5.6, 4.0))
    draw_points(panel, plane, alpha=0.7)
    panel.set(xticks=[], yticks=[])
    class_legend(panel, plane.labels.classes, is_own=True)


def _axis_name(column: NumericColumn) -> str:
    unit = "days since 1970" if column.is_date else column.unit
    return f"{column.name} ({unit})" if unit else column.name
