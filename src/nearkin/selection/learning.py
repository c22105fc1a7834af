"""Learns a linear map under which rows are near others of their class.

The map starts from plain standardising and is tied to that start by a penalty. The penalty is of
fixed size while the loss grows with the rows, so small tables stay near plain scaling.
"""

from functools import partial
from typing import Any

import numpy as np

from nearkin import threads
from nearkin.arrays import Array
from nearkin.distances import metrics, quadratic
from nearkin.distances.spread import content_order
from nearkin.kernels.linalg import RightFactor, leading_eigenvectors, product
from nearkin.search.census import NO_GROUPS
from nearkin.search.index import Index
from nearkin.search.results import nearest_rows
from nearkin.selection.components import loss_and_slopes
from nearkin.selection.lbfgs import minimise
from nearkin.selection.scaling import LinearMap, standard_scaling
from nearkin.sparse import as_dense

KINDS = ("full", "diagonal")

NEIGHBOURS = 50
ROUNDS = 4  # Each looks for the neighbours anew.
STEPS = 25  # Of the optimiser, in a round.

# These two come from a search over a dozen public tables. Within a factor of 3 they matter little.
PENALTY_BY_DIMENSIONS = {1: 0.5, 2: 2.0}  # For a diagonal map, and for a matrix.
SHARPNESS = 0.7  # At the start, the log odds of a typical row's first neighbour over its tenth.

# Beyond this many rows, a random sample of them is learned from.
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
    """Rows of one group are never each other's neighbours."""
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
        start = _telling_directions(rows, codes[order], rank)
    return LinearMap(scaling, np.ascontiguousarray(problem.solve(start).T))


def _telling_directions(rows: Array, codes: Array, count: int) -> Array:
    """Orthonormal columns: first those that part the classes' means, then those that vary most."""
    sizes = np.bincount(codes)
    totals = np.column_stack([np.bincount(codes, column) for column in rows.T])
    between = product(totals.T, totals / sizes.clip(1)[:, None])
    scatter = between + 0.01 * product(rows.T, rows)
    return np.ascontiguousarray(leading_eigenvectors(scatter, count, 20).T)


class Problem:
    """A map is a matrix of shape (columns, rank), or a vector that stands for a diagonal one."""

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
            is_alike = self.codes[neighbours] == self.codes[:, None]
            cost = partial(
                self.cost, start=start, unit=unit, neighbours=neighbours, is_alike=is_alike
            )
            current = minimise(cost, current.ravel(), STEPS, 1e-6).reshape(start.shape)
        return current

    def _neighbours(self, mapping: Array) -> tuple[Array, Array]:
        index = Index(self._mapped(mapping), metrics.minkowski(2.0), groups=self.groups)
        return nearest_rows(index, None, self.neighbour_count, self.thread_count)

    def _mapped(self, mapping: Array) -> Array:
        if mapping.ndim == 1:
            return self.rows * mapping
        factor = RightFactor(mapping)
        return np.concatenate(self._by_block(lambda block: factor.after(self.rows[block])))

    def _by_block(self, work: Any) -> list[Array]:
        # The blocks do not depend on the number of threads, so neither does the rounding.
        return threads.run_each(work, self.blocks, self.thread_count)

    def cost(
        self, flat: Array, start: Array, unit: float, neighbours: Array, is_alike: Array
    ) -> tuple[float, Array]:
        mapping = flat.reshape(start.shape)
        points = self._mapped(mapping / unit)
        loss, slopes = loss_and_slopes(points, neighbours, is_alike, self.thread_count)
        if mapping.ndim == 1:
            gradient = np.einsum("ij,ij->j", self.rows, slopes)
        else:
            parts = self._by_block(lambda block: product(self.rows[block].T, slopes[block]))
            gradient = np.sum(parts, axis=0)
        change, penalty = mapping - start, PENALTY_BY_DIMENSIONS[mapping.ndim]
        cost = loss + penalty * (change**2).sum()
        return cost, (gradient / unit + 2 * penalty * change).ravel()


def _unit(distances: Array) -> float:
    """The length at which a row's odds are spread over about its ten nearest neighbours."""
    squares = distances**2
    differences = squares[:, min(9, squares.shape[1] - 1)] - squares[:, 0]
    differences = differences[differences > 0] if differences.any() else squares[squares > 0]
    return float(np.sqrt(np.median(differences) / SHARPNESS)) if differences.size else 1.0
