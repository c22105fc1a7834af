"""The stage that rounds float32 rows to 8-bit codes on one grid.

Rows are first moved into a box, and for a narrow tile into a product of balls. Both moves are
projections onto convex sets, which never lengthen a gap, so only the rounding is an error.
"""

import math

import numpy as np

from nearkin.arrays import Array, ceil_div
from nearkin.kernels.compiling import screening_kernel, screening_routine
from nearkin.kernels.tiles import NARROW_NORM, NARROW_RUN, Tile

RUN_COLUMNS = 4 * NARROW_RUN

# The box leaves out this share of the sample at each end of a column, so outliers cannot coarsen
# the grid. The balls leave out as much.
TAIL = 0.004


class ByteCodes:
    def __init__(self, sample: Array, norm: float, tile: Tile, unit: float) -> None:
        """`unit` is what the user's 1 has become in the sample."""
        self.norm = norm
        self.tile = tile
        ordered = np.sort(sample, axis=0).astype(np.float64)
        tail = int(len(sample) * TAIL)
        low, high = ordered[tail], ordered[-1 - tail]
        middle = ordered[len(sample) // 2]
        half_width = float((high - low).max()) / 2 or float(np.ptp(ordered, axis=0).max()) or 1.0
        self.gain = min(tile.code_limit / half_width, 2.0**60)
        if tile.is_narrow:
            centre = _centre(middle, low, high, half_width)
            radius = np.sort(_lane_norms(sample - centre))[-1 - tail]
            self.gain = min(self.gain, NARROW_NORM / radius) if radius else self.gain
        # Whole numbers land on the grid with no error if each 1 is a whole number of steps.
        if self.gain * unit >= 1 and not np.modf(sample[:32] / np.float64(unit))[0].any():
            self.gain = math.floor(self.gain * unit) / unit
        centre = _centre(middle, low, high, tile.code_limit / self.gain)
        self.origin = np.rint(centre * self.gain).astype(np.float32)
        self.gain = float(np.float32(self.gain))

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        columns, tile = values.shape[1], self.tile
        codes = np.zeros(
            (len(values), ceil_div(columns, tile.word_bytes) * tile.word_bytes), np.int8
        )
        errors = np.empty(len(values))
        radius = NARROW_NORM if tile.is_narrow else math.inf
        scratch = np.empty(columns, np.float32)
        grid = np.float32(self.gain), self.origin, np.float32(tile.code_limit)
        _encode(values, *grid, radius, self.norm, scratch, codes, errors)
        # Float32 arithmetic misplaces an entry by under 2^-22 of its size before centring, and a
        # ball's radius by under 2^-17 of itself.
        misplaced = (float(abs(self.origin).max()) + 128) * 2.0**-22 + 128 * 2.0**-17
        return codes, errors * (1 + columns * 2.0**-23) + misplaced * columns ** (1 / self.norm)


def _centre(middle: Array, low: Array, high: Array, half_width: float) -> Array:
    """As near the median as a box that holds [low, high] allows, which keeps the codes small."""
    return np.minimum(np.maximum(middle, high - half_width), low + half_width)


def _lane_norms(values: Array) -> Array:
    """For each row, the largest norm of the entries that share a 16-bit lane."""
    columns = np.arange(values.shape[1])
    lane = columns // RUN_COLUMNS * 2 + columns // 2 % 2
    membership = lane[:, None] == np.arange(lane.max() + 1)
    return np.sqrt((values**2 @ membership).max(axis=1))


@screening_kernel
def _encode(
    values: Array,
    gain: np.float32,
    origin: Array,
    limit: np.float32,
    radius: float,
    norm: float,
    placed: Array,
    codes: Array,
    errors: Array,
) -> None:
    columns = len(origin)
    for row in range(len(values)):
        for j in range(columns):
            placed[j] = min(max(values[row, j] * gain - origin[j], -limit), limit)
        if radius < math.inf:
            for start in range(0, columns, RUN_COLUMNS):
                _move_into_balls(placed[start : start + RUN_COLUMNS], radius)
        squares = absolutes = np.float32(0)
        for j in range(columns):
            code = np.rint(placed[j])
            codes[row, j] = np.int32(code)
            squares += (code - placed[j]) * (code - placed[j])
            absolutes += abs(code - placed[j])
        errors[row] = (
            math.sqrt(squares) if norm == 2 else absolutes if norm == 1 else min(absolutes, 0.5)
        )


@screening_routine
def _move_into_balls(run: Array, radius: float) -> None:
    first = second = np.float32(0)
    for j in range(len(run)):
        square = run[j] * run[j]
        first += np.float32(0) if j & 2 else square
        second += square if j & 2 else np.float32(0)
    if max(first, second) > radius * radius:
        shrink_first = np.float32(radius / max(math.sqrt(first), radius))
        shrink_second = np.float32(radius / max(math.sqrt(second), radius))
        for j in range(len(run)):
            run[j] *= shrink_second if j & 2 else shrink_first
