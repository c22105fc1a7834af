"""The stage that rounds float32 rows to 8-bit codes on one grid.

Rows are first moved into a box, and for a narrow tile into a product of balls. Both moves are
projections onto convex sets, which never lengthen a difference, so only the rounding is an error.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, ceil_div
from nearkin.kernels.compiling import screening_kernel, screening_routine
from nearkin.kernels.tiles import NARROW_RUN, Tile, narrow_norm

_LANE_SIGNS = np.tile(np.array([1, 1, -1, -1], np.float32), NARROW_RUN)


class ByteGrid(NamedTuple):
    gain: np.float32
    origin: Array
    limit: np.float32
    radius: float
    run_columns: int


class ByteQuantizer:
    def __init__(self, gain: float, origin: Array, norm: float, tile: Tile, run: int) -> None:
        """A value's code is `value * gain - origin`, rounded."""
        self.gain = float(np.float32(gain))
        self.origin = origin.astype(np.float32)
        self.norm, self.tile, self.run = norm, tile, run
        # Float32 arithmetic misplaces an entry by under 2^-22 of its size before centring, and a
        # ball's radius by under 2^-17 of itself.
        misplaced = (float(abs(self.origin).max()) + 128) * 2.0**-22 + 128 * 2.0**-17
        self.misplaced = misplaced * len(origin) ** (1 / norm)

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        columns, tile = values.shape[1], self.tile
        codes = np.zeros(
            (len(values), ceil_div(columns, tile.word_bytes) * tile.word_bytes), np.int8
        )
        errors = np.empty(len(values))
        radius = narrow_norm(self.run) if tile.is_narrow else math.inf
        grid = ByteGrid(
            np.float32(self.gain), self.origin, np.float32(tile.code_limit), radius, 4 * self.run
        )
        _encode(values, grid, self.norm, np.empty(columns, np.float32), codes, errors)
        return codes, errors * (1 + columns * 2.0**-23) + self.misplaced


@screening_kernel
def _encode(
    values: Array, grid: ByteGrid, norm: float, placed: Array, codes: Array, errors: Array
) -> None:
    columns = len(placed)
    for row in range(len(values)):
        for start in range(0, columns, grid.run_columns):
            _place_run(
                values[row, start:],
                grid.origin[start:],
                grid,
                placed[start : start + grid.run_columns],
            )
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
def _place_run(values: Array, origin: Array, grid: ByteGrid, run: Array) -> None:
    both = difference = np.float32(0)
    for j in range(len(run)):
        run[j] = place = min(max(values[j] * grid.gain - origin[j], -grid.limit), grid.limit)
        both += place * place
        difference += place * place * _LANE_SIGNS[j]
    # Nearly twice the larger lane's squares, so most runs need no closer look.
    if both + abs(difference) > 1.99 * grid.radius * grid.radius:
        _move_into_balls(run, grid.radius)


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
