"""Learns a linear map under which rows are near others of their class.

The loss is that of neighbourhood components analysis (NCA), on a fixed list of near neighbours for
each row. Each row picks one of its neighbours, with odds exp(-squared distance). Its loss is minus
the log of the chance that the pick has its class. L-BFGS minimises the total, and the lists are
renewed between rounds.

The map starts from plain standardising and is tied to that start by a penalty. The penalty is of
fixed size while the loss grows with the rows, so small tables stay near plain scaling.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from nearkin.kernels import sums
from nearkin.kernels.compiling import kernel, unsigned
from nearkin.kernels.linalg import RightFactor, leading_eigenvectors, product
from nearkin.kernels.sums import move_scaled_difference
from nearkin.kernels.vectors import prefetch_row
from nearkin.metrics import definitions, quadratic
from nearkin.metrics.moments import content_order
from nearkin.metrics.transforms import LinearMap, standard_scaling
from nearkin.search import results
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import LocalIndex
from nearkin.search.request import Request
from nearkin.selection.lbfgs import minimise
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div
from nearkin.support.sparse import as_dense

KINDS = ("full", "diagonal")

NEIGHBOURS = 50
ROUNDS = 4  # Each round searches for the neighbours again.
STEPS = 25  # Optimiser steps in a round.

# These two come from a search over a dozen public tables. Within a factor of 3 they matter little.
PENALTY_BY_DIMENSIONS = {1: 0.5, 2: 2.0}  # For a diagonal map, and for a matrix.
SHARPNESS = 0.7  # At the start, the log odds of a typical row's first neighbour over its tenth.

# With more rows than this, the map is learned from a random sample of this size.
MOST_ROWS = 50_000

BLOCK_ROWS = 4096


def learn(
    values: Array,
    codes: Array,
    groups: Array = NO_GROUPS,
    *,
    is_diagonal: bool = False,
    rank: int | None = None,
    seed: int = 0,
    thread_count: int = 1,
) -> LinearMap:
    """Learns a map from rows and their class codes. Rows of one group are never neighbours."""
    quadratic.require_few_columns(values.shape[1])
    scaling, columns = standard_scaling(values), values.shape[1]
    order = content_order(values, codes)
    if len(order) > MOST_ROWS:
        order = np.random.default_rng(seed).choice(order, MOST_ROWS, replace=False)
    rows = as_dense(scaling.apply(values[order]))
    problem = Problem(rows, codes[order], groups[order] if len(groups) else groups, thread_count)
    if is_diagonal:
        factors = abs(problem.solve(np.ones(columns)))
        kept = np.sort(np.argsort(-factors, kind="stable")[:rank])
        return LinearMap(scaling, np.diag(factors)[kept])
    if rank is None or rank == columns:
        start = np.eye(columns)
    else:
        start = _initial_directions(rows, codes[order], rank)
    return LinearMap(scaling, np.ascontiguousarray(problem.solve(start).T))


def _initial_directions(rows: Array, codes: Array, count: int) -> Array:
    """The orthonormal columns from which a low-rank map starts.

    Directions that separate the class means come first, then those in which the rows vary most.
    """
    sizes = np.bincount(codes)
    totals = np.column_stack([np.bincount(codes, column) for column in rows.T])
    between = product(totals.T, totals / sizes.clip(1)[:, None])
    scatter = between + 0.01 * product(rows.T, rows)
    return np.ascontiguousarray(leading_eigenvectors(scatter, count, 20).T)


class Problem:
    """The optimisation of a map for some standardised rows.

    A map is a matrix of shape (columns, rank), or a vector that stands for a diagonal one.
    """

    def __init__(self, rows: Array, codes: Array, groups: Array, thread_count: int) -> None:
        self.rows, self.codes, self.groups, self.thread_count = rows, codes, groups, thread_count
        self.blocks = threads.split(len(rows), BLOCK_ROWS)
        withheld = np.bincount(groups).max() if len(groups) else 1
        self.neighbour_count = min(NEIGHBOURS, len(rows) - int(withheld))

    def solve(self, start: Array) -> Array:
        if self.neighbour_count < 2:
            return start
        current, unit = start, 0.0
        for _ in range(ROUNDS):
            distances, neighbours = self._neighbours(current)
            unit = unit or _unit(distances)
            is_same_class = self.codes[neighbours] == self.codes[:, None]
            cost = partial(
                self.cost,
                start=start,
                unit=unit,
                neighbours=neighbours,
                is_same_class=is_same_class,
            )
            current = minimise(cost, current.ravel(), STEPS, 1e-6).reshape(start.shape)
        return current

    def _neighbours(self, mapping: Array) -> tuple[Array, Array]:
        index = LocalIndex(self._mapped(mapping), definitions.minkowski(2.0), groups=self.groups)
        return results.nearest(
            index.prepare_search(None, Request(self.neighbour_count), self.thread_count)
        )

    def _mapped(self, mapping: Array) -> Array:
        if mapping.ndim == 1:
            return self.rows * mapping
        factor = RightFactor(mapping)
        return np.concatenate(self._by_block(lambda block: factor.left_multiply(self.rows[block])))

    def _by_block(self, work: Any) -> list[Array]:
        # The blocks do not depend on the number of threads, so neither does the rounding.
        return threads.run_each(work, self.blocks, self.thread_count)

    def cost(
        self, flat: Array, start: Array, unit: float, neighbours: Array, is_same_class: Array
    ) -> tuple[float, Array]:
        """The penalised loss of a flattened map, and its gradient."""
        mapping = flat.reshape(start.shape)
        points = self._mapped(mapping / unit)
        loss, point_gradient = loss_and_gradient(
            points, neighbours, is_same_class, self.thread_count
        )
        if mapping.ndim == 1:
            gradient = np.einsum("ij,ij->j", self.rows, point_gradient)
        else:
            parts = self._by_block(lambda block: product(self.rows[block].T, point_gradient[block]))
            gradient = np.sum(parts, axis=0)
        change, penalty = mapping - start, PENALTY_BY_DIMENSIONS[mapping.ndim]
        cost = loss + penalty * (change**2).sum()
        return cost, (gradient / unit + 2 * penalty * change).ravel()


def _unit(distances: Array) -> float:
    """The unit of distance in which a row's odds spread over about its ten nearest neighbours."""
    squares = distances**2
    differences = squares[:, min(9, squares.shape[1] - 1)] - squares[:, 0]
    differences = differences[differences > 0] if differences.any() else squares[squares > 0]
    return float(np.sqrt(np.median(differences) / SHARPNESS)) if differences.size else 1.0


# Added to the chance of picking the right class, so that a mislabelled row's loss is bounded.
FLOOR = 0.1

# A neighbour whose odds are below exp(-this) times the nearest's is skipped.
NEGLIGIBLE = 20.0

LOSS_BLOCK_ROWS = 1024
FEWEST_COLUMNS, MOST_COLUMNS = 16, 128  # The columns of the gradient that one task takes.

# The next row's neighbours are scattered in memory, so this many cache lines of each are fetched.
LINES_AHEAD = 8
CACHED_VALUES = 2**19  # Points with no more values than this need no prefetching.


def loss_and_gradient(
    points: Array, neighbours: Array, is_same_class: Array, thread_count: int
) -> tuple[float, Array]:
    """The total loss, and its gradient with respect to the points."""
    pair_gradients = np.empty(neighbours.shape)
    losses = threads.run_each(
        lambda block: _pair_gradients(
            points, block.start, neighbours[block], is_same_class[block], pair_gradients[block]
        ),
        threads.split(len(points), LOSS_BLOCK_ROWS),
        thread_count,
    )

    def gradient_in(columns: slice) -> Array:
        some = np.ascontiguousarray(points[:, columns])
        point_gradient = np.zeros_like(some)
        _add_gradient(some, neighbours, pair_gradients, point_gradient)
        return point_gradient

    # Columns are independent of each other, so the threads do not change the rounding.
    width = points.shape[1]
    parts = threads.split(
        width, min(max(ceil_div(width, thread_count), FEWEST_COLUMNS), MOST_COLUMNS)
    )
    return sum(losses), np.hstack(threads.run_each(gradient_in, parts, thread_count))


@kernel
def _pair_gradients(
    points: Array, first: int, neighbours: Array, is_same_class: Array, pair_gradients: Array
) -> float:
    """Writes the derivative of the loss by each squared distance, and returns the loss."""
    loss = 0.0
    for row in range(len(neighbours)):
        line, nearest = pair_gradients[row], math.inf
        for j in range(len(line)):
            line[j] = sums.sum_of_squared_differences(
                points[first + row], points[unsigned(neighbours[row, j])]
            )
            nearest = min(nearest, line[j])
        total = alike = 0.0
        for j in range(len(line)):
            line[j] = math.exp(nearest - line[j]) if line[j] - nearest < NEGLIGIBLE else 0.0
            total += line[j]
            alike += line[j] * is_same_class[row, j]
        chance = alike / total
        loss -= math.log(chance + FLOOR)
        for j in range(len(line)):
            line[j] *= (is_same_class[row, j] - chance) / (total * (chance + FLOOR))
    return loss


@kernel
def _add_gradient(
    points: Array, neighbours: Array, pair_gradients: Array, point_gradient: Array
) -> None:
    for row in range(len(neighbours)):
        ahead = min(row + 1, len(neighbours) - 1)
        for j in range(neighbours.shape[1]):
            if points.size > CACHED_VALUES and pair_gradients[ahead, j] != 0:
                prefetch_row(points, neighbours[ahead, j], 0, LINES_AHEAD)
                prefetch_row(point_gradient, neighbours[ahead, j], 0, LINES_AHEAD)
            if pair_gradients[row, j] != 0:
                other, pull = unsigned(neighbours[row, j]), 2 * pair_gradients[row, j]
                move_scaled_difference(
                    points[row], points[other], pull, point_gradient[row], point_gradient[other]
                )
