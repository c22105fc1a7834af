"""Quantises rows to 8-bit codes within a tile's range, and lays them out in panels and groups.

The search chooses the length of a run, and all that depends on an instruction set's layout is here.
`kernels.tiles` defines tiles, panels, words and runs.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiling import kernel, screening_kernel, screening_routine, unsigned
from nearkin.kernels.linalg import product
from nearkin.kernels.scan import Panels, QueryGroups
from nearkin.kernels.tiles import NARROW_RUN, PRODUCT_START, TILE_QUERIES, Tile, narrow_norm
from nearkin.support.arrays import Array, aligned_empty, ceil_div, empty_beside


def round_to_bytes(
    values: Array, gain: float, origin: Array, norm: float, tile: Tile, run: int
) -> tuple[Array, Array]:
    """Returns the codes of `value * gain - origin`, and the norm of each row's rounding error.

    A row is first clipped to the tile's range. For a narrow tile, the entries that share a 16-bit
    lane are then shrunk into a ball, so that their sums cannot overflow. Both steps are projections
    onto convex sets, which never lengthen a difference between two rows.
    """
    count, columns = values.shape
    codes = np.zeros((count, ceil_div(columns, tile.word_bytes) * tile.word_bytes), np.int8)
    errors, radius = np.empty(count), narrow_norm(run) if tile.is_narrow else math.inf
    grid = ByteGrid(np.float32(gain), origin, np.float32(tile.code_limit), radius, 4 * run)
    _encode_bytes(values, grid, norm, np.empty(columns, np.float32), codes, errors)
    return codes, errors


def largest_unmoved_gain(
    sample: Array, centre: Array, outliers: int, tile: Tile, run: int
) -> float:
    """The largest gain at which at most `outliers` rows must be shrunk to fit a narrow tile."""
    if not tile.is_narrow:
        return math.inf
    radius = float(np.sort(_lane_norms(sample - centre.astype(np.float32), run))[-1 - outliers])
    return narrow_norm(run) / radius if radius else math.inf


_LANE_SIGNS = np.tile(np.array([1, 1, -1, -1], np.float32), NARROW_RUN)


class ByteGrid(NamedTuple):
    """The map from values to codes: `value * gain - origin`, held within `limit` and `radius`."""

    gain: np.float32
    origin: Array
    limit: np.float32
    radius: float
    run_columns: int


@screening_kernel
def _encode_bytes(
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
    # Up to rounding, this is twice the larger lane's sum of squares. Most runs are well inside.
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


def _lane_norms(values: Array, run: int) -> Array:
    """For each row, the largest norm of the entries that share a 16-bit lane."""
    columns = np.arange(values.shape[1])
    lane = columns // (4 * run) * 2 + columns // 2 % 2
    membership = lane[:, None] == np.arange(lane.max() + 1)
    return np.sqrt(product(values**2, membership).max(axis=1))


def empty_panels(
    rows: Array, count: int, code_bytes: int, norm: float, tile: Tile, run: int
) -> Panels:
    """Allocates panels for `count` rows of `code_bytes` each, on disk if `rows` is on disk."""
    panels = ceil_div(count, tile.panel_rows)
    shape = panels, code_bytes // tile.word_bytes, tile.panel_rows
    bias = aligned_empty((panels if tile.is_product else 0, tile.panel_rows), np.int32)
    return Panels(empty_beside(rows, shape, f"i{tile.word_bytes}"), bias, count, float(norm), run)


def store_rows(panels: Panels, tile: Tile, slots: slice, codes: Array) -> None:
    """Writes rows' codes into the panels. `slots` must start at the first row of a panel."""
    width = tile.panel_rows
    codes, some = padded(codes, width), slice(slots.start // width, ceil_div(slots.stop, width))
    panels.words[some] = _interleaved(codes, tile.row_shift, tile.word_bytes, width)
    if tile.is_product:
        panels.bias[some] = product_bias(codes).reshape(-1, width)


def product_offsets(codes: Array, tile: Tile) -> Array:
    """For each query q, the most by which a product tile's estimate exceeds |x - q|^2 / 2.

    For a row x the tile gives PRODUCT_START + floor(|x|^2 / 2) - x.q. The shift of the rows' codes
    adds -shift * sum(q) to that, unless seeds have undone it.
    """
    offsets = PRODUCT_START - _squared_norms(codes) / 2
    if tile.row_shift and not tile.is_narrow:
        offsets -= tile.row_shift * codes.sum(axis=1, dtype=np.int64)
    return offsets


def padded(codes: Array, multiple: int) -> Array:
    """Appends rows of zeros until the number of rows is a multiple of `multiple`."""
    missing = -len(codes) % multiple
    if not missing:
        return codes
    return np.concatenate([codes, np.zeros((missing, codes.shape[1]), codes.dtype)])


def product_bias(codes: Array) -> Array:
    """Each row's part of a product tile's estimate: PRODUCT_START + floor(|x|^2 / 2)."""
    return _squared_norms(codes) // 2 + PRODUCT_START


def _squared_norms(codes: Array) -> Array:
    out = np.empty(len(codes), np.int32)
    _add_squares(codes, out)
    return out


@kernel
def _add_squares(codes: Array, out: Array) -> None:
    for row in range(len(codes)):
        total = np.int32(0)
        for j in range(codes.shape[1]):
            total = np.int32(total + codes[row, j] * codes[row, j])
        out[row] = total


def pack_queries(codes: Array, tile: Tile, run: int) -> QueryGroups:
    """Lays queries out in groups. A product tile gets them negated, so that it can add -x.q."""
    codes = padded(-codes if tile.is_product else codes, TILE_QUERIES)
    count, seeds = len(codes) // TILE_QUERIES, np.empty((0, 1, TILE_QUERIES), np.int32)
    if tile.is_narrow:
        seeds = np.empty((count, ceil_div(codes.shape[1], 4 * run), TILE_QUERIES), np.int32)
        _seed(codes, 4 * run, tile.row_shift, seeds)
    return QueryGroups(
        _interleaved(codes, tile.query_shift, tile.word_bytes, TILE_QUERIES).copy(),
        seeds,
        np.zeros(count, np.int64),
        aligned_empty((TILE_QUERIES * tile.panel_rows,), np.int32),
        np.empty(TILE_QUERIES, np.int64),
    )


def _interleaved(codes: Array, shift: int, word_bytes: int, width: int) -> Array:
    """Shifts the codes, and views them as words in the shape (rows / width, words, width)."""
    if shift:
        codes = codes.view(np.uint8) + np.uint8(shift)
    return codes.view(f"i{word_bytes}").reshape(len(codes) // width, width, -1).transpose(0, 2, 1)


@kernel
def _seed(codes: Array, run_columns: int, shift: int, seeds: Array) -> None:
    """Writes the *seeds*: the values from which a narrow tile starts its 16-bit sums.

    For each run and lane, the seed cancels what the rows' shift will add, modulo 2^16.
    """
    for query in range(len(codes)):
        for run in range(seeds.shape[1]):
            part, first, second = codes[query, run * run_columns : (run + 1) * run_columns], 0, 0
            for j in range(0, len(part), 4):
                first += part[unsigned(j)] + part[unsigned(j + 1)]
                second += part[unsigned(j + 2)] + part[unsigned(j + 3)]
            word = (-shift * first & 0xFFFF) | (-shift * second << 16)
            seeds[query // TILE_QUERIES, run, query % TILE_QUERIES] = word
