"""What the ways of searching cost, in nanoseconds of one core.

The numbers are fitted to an AVX2 machine, and `python -m benchmarks.plan` shows how well the
choices come out. A poor number can only cost time.
"""

from typing import NamedTuple

from nearkin.kernels.tiles import NARROW_RUN, Tile
from nearkin.search.searcher import Points

# The time spent in Python by one search of a tree, and of a scan.
TREE_CALL = 200_000
SCAN_CALL = 250_000

# For less work than this, waking a second thread does not pay.
WORTH_SHARING = 1_000_000
# One call of a kernel should take about this long at most, as Ctrl-C has to wait for it.
LONGEST_CALL = 50_000_000


class Cost(NamedTuple):
    build: float = 0.0
    call: float = 0.0  # For each search, however few its queries.
    query: float = 0.0

    def of_search(self, query_count: int) -> float:
        return self.call + query_count * self.query


def exhaustive(rows: int, columns: float) -> Cost:
    """`columns` counts the cost of the formula in Euclidean columns."""
    return Cost(query=1000 + rows * (3 + 0.16 * columns))


def any_index(rows: int, columns: int) -> float:
    """About the least that it takes to build one."""
    return 300_000 + rows * (15 + 1.1 * columns)


def measuring(points: Points) -> float:
    """For k rows that have survived a screen, and have to be fetched."""
    columns = points.values.shape[1]
    per_column = 0.08 * points.values.itemsize + 0.16 * (points.metric.column_cost - 1)
    return points.k * (35 + columns * per_column)


def largest_batch(points: Points) -> int:
    """Of queries whose candidates are measured in one call."""
    return int(LONGEST_CALL / measuring(points)) + 1


def scanning(points: Points, columns: int, tile: Tile, run: int = NARROW_RUN) -> float:
    """For one query."""
    return len(points.rows) * tile.time_per_row(columns, run)


def selecting(points: Points) -> float:
    """For one query of a scan, to list its candidates and sort them."""
    return 900 + 130 * points.k


def abandoning(points: Points, tile: Tile) -> float:
    """For one query that a byte scan passes on."""
    return scanning(points, points.values.shape[1], tile.in_float32())


def scan(points: Points, columns: int, tile: Tile, candidate_ratio: float = 2.0) -> Cost:
    """Of codes with `columns`, which are fewer than the rows' if they are projected."""
    rows, given = len(points.rows), points.values.shape[1]
    build = any_index(rows, given)
    if tile.code_limit:
        build += 700_000 + rows * 15
    if columns < given:
        build += rows * given * columns * 0.025
    scanned = scanning(points, columns, tile)
    return Cost(
        build,
        SCAN_CALL + 3 * scanned,
        selecting(points) + scanned + candidate_ratio * measuring(points),
    )


def tree(points: Points, steps: float) -> Cost:
    """`steps` is the number of nodes and leaves that a query visits."""
    rows, columns = len(points.rows), points.values.shape[1]
    query = steps * tree_step(points) + measuring(points) / 2
    return Cost(250_000 + rows * (30 + 3 * columns), TREE_CALL, query)


def tree_step(points: Points) -> float:
    uncached = min(points.values.nbytes / 40e6, 1)
    return 27 + points.values.shape[1] * points.values.itemsize * (0.5 + 1.1 * uncached)
