"""The neighbourhood-components objective, on a fixed list of near neighbours for each row.

Each row picks one of its neighbours, with odds exp(-squared distance). Its loss is minus the log of
the chance that the pick has its class.
"""

import math

import numpy as np

from nearkin import threads
from nearkin.arrays import Array, ceil_div
from nearkin.kernels import sums
from nearkin.kernels.compiling import kernel, unsigned
from nearkin.kernels.scalars import prefetch_row
from nearkin.kernels.updates import move_scaled_difference

# Added to that chance, so that a mislabelled row cannot pull without limit.
FLOOR = 0.1

# A neighbour whose odds are below exp(-this) times the nearest's is passed over.
NEGLIGIBLE = 20.0

BLOCK_ROWS = 1024
FEWEST_COLUMNS, MOST_COLUMNS = 16, 128  # For one task.

# Of each of the next row's neighbours, which lie all over the memory.
LINES_AHEAD = 8
CACHED_VALUES = 2**19  # Fewer need no fetching ahead.


def loss_and_slopes(
    points: Array, neighbours: Array, is_alike: Array, thread_count: int
) -> tuple[float, Array]:
    """The total loss, and its gradient with respect to the points."""
    pulls = np.empty(neighbours.shape)
    losses = threads.run_each(
        lambda block: _pulls(points, block.start, neighbours[block], is_alike[block], pulls[block]),
        threads.split(len(points), BLOCK_ROWS),
        thread_count,
    )

    def slopes_in(columns: slice) -> Array:
        some = np.ascontiguousarray(points[:, columns])
        slopes = np.zeros_like(some)
        _add_slopes(some, neighbours, pulls, slopes)
        return slopes

    # Columns are independent of each other, so the threads do not change the rounding.
    width = points.shape[1]
    parts = threads.split(
        width, min(max(ceil_div(width, thread_count), FEWEST_COLUMNS), MOST_COLUMNS)
    )
    return sum(losses), np.hstack(threads.run_each(slopes_in, parts, thread_count))


@kernel
def _pulls(points: Array, first: int, neighbours: Array, is_alike: Array, pulls: Array) -> float:
    """Writes the derivative of the loss by each squared distance, and returns the loss."""
    loss = 0.0
    for row in range(len(neighbours)):
        line, nearest = pulls[row], math.inf
        for j in range(len(line)):
            line[j] = sums.sum_of_squared_differences(
                points[first + row], points[unsigned(neighbours[row, j])]
            )
            nearest = min(nearest, line[j])
        total = alike = 0.0
        for j in range(len(line)):
            line[j] = math.exp(nearest - line[j]) if line[j] - nearest < NEGLIGIBLE else 0.0
            total += line[j]
            alike += line[j] * is_alike[row, j]
        chance = alike / total
        loss -= math.log(chance + FLOOR)
        for j in range(len(line)):
            line[j] *= (is_alike[row, j] - chance) / (total * (chance + FLOOR))
    return loss


@kernel
def _add_slopes(points: Array, neighbours: Array, pulls: Array, slopes: Array) -> None:
    for row in range(len(neighbours)):
        ahead = min(row + 1, len(neighbours) - 1)
        for j in range(neighbours.shape[1]):
            if points.size > CACHED_VALUES and pulls[ahead, j] != 0:
                prefetch_row(points, neighbours[ahead, j], 0, LINES_AHEAD)
                prefetch_row(slopes, neighbours[ahead, j], 0, LINES_AHEAD)
            if pulls[row, j] != 0:
                other, pull = unsigned(neighbours[row, j]), 2 * pulls[row, j]
                move_scaled_difference(points[row], points[other], pull, slopes[row], slopes[other])
