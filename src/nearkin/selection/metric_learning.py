"""The kinds of distance that can be learned. Each is Euclidean after a transform.

| kind | the transform |
|---|---|
| diagonal | a weight for each standardised column |
| full | a matrix that mixes the standardised columns |
| stretched | a piecewise linear function of each column, and a few sums of such functions |

Each kind makes features of the rows, has `nca` learn their weights, and builds its transform from
those. The constants come from a search over some fifty public tables, and matter little within a
factor of 2.
"""

import math

import numpy as np

from nearkin.kernels.linalg import leading_eigenvectors, product
from nearkin.metrics import piecewise
from nearkin.metrics.piecewise import PiecewiseLinear
from nearkin.metrics.transforms import LinearMap, standard_scaling
from nearkin.selection import nca
from nearkin.selection.dataset import Dataset
from nearkin.support.arrays import Array
from nearkin.support.sparse import as_dense

QUADRATIC_KINDS = ("full", "diagonal")

# Learning starts from plain scaling, at a size where rows lie about this far from their mean.
START_SPREAD = 3.0

# The ridges, as multiples of the penalty. A ramp is held more firmly than its column, so that a
# column stays straight unless the labels bend it.
OWN_RIDGE, SHARED_RIDGE, OWN_RAMP_RIDGE, SHARED_RAMP_RIDGE = 1.0, 3.0, 4.0, 2.0
RAMP_PACE = 0.5  # It also takes smaller steps.

# A column bends at these quantiles. They are denser in the tails, where rare classes tend to lie.
KNOT_LEVELS = 0.002 + 0.996 * np.sin(np.linspace(0, np.pi / 2, 9)).round(6) ** 2
MOST_BENT_COLUMNS = 128  # With more numeric columns, bends cost more time than they are worth.

FEWEST_SHARED, MOST_SHARED = 12, 48  # Within these, there is a shared coordinate for each class.


def learn(
    data: Dataset, kind: str, penalty: float, rank: int | None = None
) -> LinearMap | PiecewiseLinear:
    """Learns from dense rows, whose order counts. An infinite penalty leaves plain scaling."""
    if kind == "stretched":
        return _learn_stretched(data, penalty)
    rows = np.asarray(data.rows)
    scaling, columns = standard_scaling(rows), rows.shape[1]
    features = as_dense(scaling.apply(rows))
    if kind == "diagonal":
        problem = _problem(data, features, np.arange(columns))
        weights = abs(_solve(problem, np.ones((columns, 1)), OWN_RIDGE * penalty, data.seed)[:, 0])
        kept = np.sort(np.argsort(-weights, kind="stable")[:rank])
        return LinearMap(scaling, np.diag(weights)[kept])
    is_whole = rank in (None, columns)
    start = np.eye(columns) if is_whole else leading_directions(features, data.strata, rank or 0)
    weights = _solve(_problem(data, features, np.arange(0)), start, OWN_RIDGE * penalty, data.seed)
    return LinearMap(scaling, np.ascontiguousarray(weights.T))


def _problem(data: Dataset, features: Array, owners: Array) -> nca.Problem:
    groups = data.groups if len(data.groups) else np.arange(len(features), dtype=np.int32)
    centred = (features - features.mean(axis=0)).astype(np.float32)
    values = nca.NO_VALUES
    if data.is_numeric:
        values = as_dense(standard_scaling(data.truth[:, None].copy()).apply(data.truth[:, None]))
    return nca.Problem(centred, owners, data.strata, groups, values.ravel().astype(np.float32))


def _solve(problem: nca.Problem, start: Array, ridge: float, seed: int) -> Array:
    """The weights of a linear map of standardised columns, in the units of `start`."""
    if ridge == math.inf:
        return start
    unit = START_SPREAD / math.sqrt((start**2).sum())
    paces = np.ones(start.shape)
    return nca.minimise(problem, unit * start, paces, np.full(start.shape, ridge), seed) / unit


def leading_directions(rows: Array, codes: Array, count: int) -> Array:
    """Orthonormal columns for centred rows, such as those from which a low-rank map starts.

    Directions that separate the class means come first, then those in which the rows vary most.
    """
    sizes = np.bincount(codes)
    totals = np.column_stack([np.bincount(codes, column) for column in rows.T])
    between = product(totals.T, totals / sizes.clip(1)[:, None])
    scatter = between + 0.01 * product(rows.T, rows)
    return np.ascontiguousarray(leading_eigenvectors(scatter, count, 20).T)


def _learn_stretched(data: Dataset, penalty: float) -> PiecewiseLinear:
    rows = np.asarray(data.rows)
    knots, owners, basis = _basis(piecewise.sorted_columns(rows))
    features = PiecewiseLinear(knots[owners], basis[:, :, None]).apply(rows[:, owners])
    columns, classes = rows.shape[1], data.strata.max() + 1
    shared = min(columns, max(FEWEST_SHARED, min(classes, MOST_SHARED)))

    start = np.zeros((len(owners), 1 + shared))
    unit = START_SPREAD / (math.sqrt(features[:, :columns].var(axis=0).sum()) or 1.0)
    # Shared weights of 0 would have no gradient.
    noise = np.random.default_rng(data.seed).standard_normal((columns, shared)) / math.sqrt(shared)
    start[:columns] = unit * np.column_stack([np.ones(columns), 0.1 * noise])
    paces, ridges = np.ones(start.shape), np.empty(start.shape)
    paces[columns:] = RAMP_PACE
    ridges[:columns] = [OWN_RIDGE, *[SHARED_RIDGE] * shared]
    ridges[columns:] = [OWN_RAMP_RIDGE, *[SHARED_RAMP_RIDGE] * shared]
    weights = nca.minimise(
        _problem(data, features, owners), start, paces, penalty * ridges, data.seed
    )

    values = np.zeros((*knots.shape, 1 + shared))
    np.add.at(values, owners, basis[:, :, None] * weights[:, None, :])
    return PiecewiseLinear(knots, values)


def _basis(columns: Array) -> tuple[Array, Array, Array]:
    """The sorted columns' knots, and for each feature its column and its values at those knots.

    The first features are the columns themselves, robustly scaled. Each of the others is a ramp,
    which rises from 0 to 1 between two quantiles of a column.
    """
    robust, is_binary = piecewise.robust_scaling(columns), piecewise.is_binary(columns.T)
    is_bent = np.count_nonzero(~is_binary) <= MOST_BENT_COLUMNS
    edges = piecewise.quantiles(columns, KNOT_LEVELS[: len(KNOT_LEVELS) * is_bent])
    knots = np.sort(np.hstack([robust.knots, edges]))
    lines = robust.apply(knots.T).T
    # A rare 0/1 column is given a size between its own and the standardised one.
    deviations = columns[is_binary].std(axis=1, keepdims=True)
    lines[is_binary] /= np.sqrt(np.where(deviations > 0, deviations, 1.0))

    pieces, owners = ((edges[:, 1:] > edges[:, :-1]) & ~is_binary[:, None]).T.nonzero()
    low, high = edges[owners, pieces, None], edges[owners, pieces + 1, None]
    ramps = (knots[owners].clip(low, high) - low) / (high - low)
    return knots, np.concatenate([np.arange(len(columns)), owners]), np.vstack([lines, ramps])
