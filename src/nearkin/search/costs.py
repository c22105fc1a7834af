"""The planner's cost model: the time that each way of searching takes, in ns on one core.

The constants are fitted to an AVX2 machine, and `python -m benchmarks.plan` shows how good the
resulting choices are. A poor constant can cost time, but cannot change a result.
"""

import math
from typing import NamedTuple

from nearkin.kernels.tiles import NARROW_RUN, Tile
from nearkin.metrics.definitions import Metric
from nearkin.metrics.formulas import EUCLIDEAN
from nearkin.search.searcher import Points

# The time spent in Python by one search of a tree, and of a scan.
TREE_CALL = 200_000
SCAN_CALL = 250_000

SORT_TIME = 130  # For each of a query's neighbours.

# For less work than this, waking a second thread does not pay.
WORTH_SHARING = 1_000_000
# A batch holds the GIL for about a third of a millisecond, which is small beside this.
BATCH_TIME = 40_000_000
# One call of a kernel should take about this long at most, as Ctrl-C has to wait for it.
LONGEST_CALL = 50_000_000


class Cost(NamedTuple):
    """The time to build a searcher, to start a search with it, and to answer one query."""

    build: float = 0.0
    call: float = 0.0  # For each search, however few its queries.
    query: float = 0.0

    def of_search(self, query_count: int) -> float:
        return self.call + query_count * self.query


def exhaustive(rows: int, columns: float) -> Cost:
    """The cost of measuring every row. `columns` is the formula's cost in Euclidean columns."""
    return Cost(query=1000 + rows * (3 + 0.16 * columns))


def filters_in_lanes(rows: int, metric: Metric) -> bool:
    """Whether brute force on dense rows uses `kernels.few_queries`."""
    return rows >= 16_384 and metric.has_formula and metric.formula.kind == EUCLIDEAN


def dense_exhaustive(rows: int, columns: int, metric: Metric) -> Cost:
    if filters_in_lanes(rows, metric):
        return Cost(
            call=150_000 + rows * 0.25 * columns, query=15_000 + rows * (0.1 + 0.032 * columns)
        )
    return exhaustive(rows, columns * metric.column_cost)


def brute_force(points: Points) -> Cost:
    """The measuring and the sorting. With no guess at the limit, k * log(rows / k) rows enter."""
    cost = dense_exhaustive(len(points.rows), points.values.shape[1], points.metric)
    sorting = SORT_TIME * points.k * math.log2(1 + len(points.rows) / points.k)
    return cost._replace(query=cost.query + sorting)


def any_index(rows: int, columns: int) -> float:
    """Roughly the least time that it takes to build any index."""
    return 300_000 + rows * (15 + 1.1 * columns)


def measure_time(points: Points) -> float:
    """The time to fetch and measure k rows that have passed a screen."""
    columns = points.values.shape[1]
    per_column = 0.08 * points.values.itemsize + 0.16 * (points.metric.column_cost - 1)
    return points.k * (35 + columns * per_column)


def largest_batch(points: Points) -> int:
    """The most queries whose candidates can be measured within LONGEST_CALL."""
    return int(LONGEST_CALL / measure_time(points)) + 1


def scan_time(points: Points, columns: int, tile: Tile, run: int = NARROW_RUN) -> float:
    """The time to estimate one query's distance to every row."""
    return len(points.rows) * tile.time_per_row(columns, run)


def select_time(points: Points) -> float:
    """The time that a scan takes to list and sort one query's candidates."""
    return 900 + SORT_TIME * points.k


def rescan_time(points: Points, tile: Tile) -> float:
    """The time to scan one query again in float32, after an 8-bit scan has abandoned it."""
    return scan_time(points, points.values.shape[1], tile.in_float32())


def scan(points: Points, columns: int, tile: Tile, candidate_ratio: float = 2.0) -> Cost:
    """The cost of a scan over codes with `columns` columns, fewer than the rows' if projected.

    `candidate_ratio` is the number of rows that are measured for each neighbour found.
    """
    rows, given = len(points.rows), points.values.shape[1]
    build = any_index(rows, given)
    if tile.code_limit:
        build += 700_000 + rows * 15
    if columns < given:
        build += rows * given * columns * 0.025
    scanned = scan_time(points, columns, tile)
    return Cost(
        build,
        SCAN_CALL + 3 * scanned,
        select_time(points) + scanned + candidate_ratio * measure_time(points),
    )


def bit_scan(points: Points) -> Cost:
    rows, columns = len(points.rows), points.values.shape[1]
    query = select_time(points) + rows * (0.4 + 0.002 * columns)
    return Cost(100_000 + rows * (15 + 0.4 * columns), 50_000, query)


def tree(points: Points, steps: float) -> Cost:
    """The cost of a k-d tree in which a query visits `steps` nodes and leaves."""
    rows, columns = len(points.rows), points.values.shape[1]
    query = steps * tree_step(points) + measure_time(points) / 2
    return Cost(250_000 + rows * (30 + 3 * columns), TREE_CALL, query)


def tree_step(points: Points) -> float:
    """The time to visit one node or leaf, which grows as the rows outgrow the cache."""
    uncached = min(points.values.nbytes / 40e6, 1)
    return 27 + points.values.shape[1] * points.values.itemsize * (0.5 + 1.1 * uncached)
