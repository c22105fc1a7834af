"""The screen on a GPU: rounds rows to 8-bit codes, and multiplies them on the tensor cores.

A *span* is a run of tiles of TILE rows. The main pass, `span_minima`, is only a matrix product and
a minimum: it keeps each query's lowest estimate in each span. `list_survivors` then multiplies
again just the spans in which a query has a row within its threshold. The sums are integers, so
both kernels give the same estimates, and those of the CPU's product tile.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from nearkin.support.arrays import ceil_div

TILE = tl.constexpr(128)
COLUMN_MULTIPLE = tl.constexpr(64)
# Above every estimate and threshold. It is the bias of a padding row.
NEVER = tl.constexpr(2**31 - 1)
# A program of `encode` takes this many rows, and one of `list_survivors` this many queries a step.
ENCODED_ROWS, LISTED_QUERIES = tl.constexpr(16), tl.constexpr(32)
# A program of the main pass takes about this many tiles, so that its loads overlap its products.
PROGRAM_TILES = 32
MOST_SPANS = 4096

# With four warps, wide rows spill registers on sm_80. Fusing would change an exact distance.
LAUNCH_OPTIONS = {"num_warps": 8, "num_stages": 3, "enable_fp_fusion": False}


class Block(NamedTuple):
    """Training rows, padded to whole tiles and to COLUMN_MULTIPLE."""

    codes: torch.Tensor  # int8 (slots, columns)
    bias: torch.Tensor  # int32 (slots,). An estimate is bias + codes . negated query.
    rows: torch.Tensor  # int32 (slots,): the row in each slot.

    @property
    def tiles(self) -> int:
        return len(self.codes) // TILE.value

    @property
    def span_tiles(self) -> int:
        return ceil_div(self.tiles, MOST_SPANS)


def launch(kernel: Any, grid: tuple[int, ...], *given: Any, **constants: Any) -> None:
    """Runs a kernel on the device of its first argument, whichever is the thread's own."""
    with torch.cuda.device_of(given[0]):
        kernel[grid](*given, **constants, **LAUNCH_OPTIONS)


def shape_constants(columns: int) -> dict[str, int]:
    return {"COLUMNS": columns, "STEP": math.gcd(columns, 128)}


@triton.jit
def as_float64(values: tl.tensor) -> tl.tensor:
    """Bfloat16 has no direct conversion."""
    if values.dtype != tl.float64:
        values = values.to(tl.float32)
    return values.to(tl.float64)


@triton.jit
def _read(starts: tl.tensor, column: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    return as_float64(tl.load(starts[:, None] + column, mask=column < COLUMNS, other=0.0))


@triton.jit
def _normalising(starts: tl.tensor, COLUMNS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Two factors that bring each row to length 1. Their product might overflow."""
    lanes = tl.arange(0, COLUMN_MULTIPLE)[None, :]
    largest = tl.full((ENCODED_ROWS,), 1e-300, tl.float64)
    for start in range(0, COLUMNS, COLUMN_MULTIPLE):
        largest = tl.maximum(largest, tl.max(tl.abs(_read(starts, start + lanes, COLUMNS)), 1))
    shrink, squares = (1.0 / largest)[:, None], tl.zeros((ENCODED_ROWS,), tl.float64)
    for start in range(0, COLUMNS, COLUMN_MULTIPLE):
        shrunk = _read(starts, start + lanes, COLUMNS) * shrink
        squares += tl.sum(shrunk * shrunk, 1)
    return shrink, (1.0 / tl.sqrt(tl.where(squares > 0, squares, 1.0)))[:, None]


@triton.jit(do_not_specialize=["count"])
def encode(
    values: tl.tensor,
    rows: tl.tensor,
    grid: tl.tensor,
    codes: tl.tensor,
    squares: tl.tensor,
    errors: tl.tensor,
    count: tl.tensor,
    COLUMNS: tl.constexpr,
    PADDED: tl.constexpr,
    NORMALISES: tl.constexpr,
) -> None:
    """Rounds `(values[rows] - centre) * scale * gain - origin` to codes, in float64.

    `grid` holds the centres, the origins, the scale and the gain. For each row it also writes the
    codes' sum of squares, and the norm of their rounding.
    """
    slot = tl.program_id(0).to(tl.int64) * ENCODED_ROWS + tl.arange(0, ENCODED_ROWS)
    is_real = slot < count
    starts = values + tl.load(rows + slot, mask=is_real, other=0).to(tl.int64) * COLUMNS
    scale, gain = tl.load(grid + 2 * COLUMNS), tl.load(grid + 2 * COLUMNS + 1)
    if NORMALISES:
        shrink, stretch = _normalising(starts, COLUMNS)
    square, error = tl.zeros((ENCODED_ROWS,), tl.int32), tl.zeros((ENCODED_ROWS,), tl.float64)
    for start in range(0, PADDED, COLUMN_MULTIPLE):
        column = start + tl.arange(0, COLUMN_MULTIPLE)[None, :]
        value = _read(starts, column, COLUMNS)
        if NORMALISES:
            value = value * shrink * stretch
        centre = tl.load(grid + column, mask=column < COLUMNS, other=0.0)
        origin = tl.load(grid + COLUMNS + column, mask=column < COLUMNS, other=0.0)
        place = tl.minimum(tl.maximum((value - centre) * scale * gain - origin, -127.0), 127.0)
        rounded = tl.floor(place + 0.5)
        code = rounded.to(tl.int32)
        tl.store(codes + slot[:, None] * PADDED + column, code.to(tl.int8), mask=is_real[:, None])
        square += tl.sum(code * code, 1)
        error += tl.sum((rounded - place) * (rounded - place), 1)
    tl.store(squares + slot, square, mask=is_real)
    tl.store(errors + slot, tl.sqrt(error), mask=is_real)


@triton.jit(do_not_specialize=["query_count", "tiles", "span_tiles", "program_tiles"])
def span_minima(
    queries: tl.tensor,
    codes: tl.tensor,
    bias: tl.tensor,
    minima: tl.tensor,
    query_count: tl.tensor,
    tiles: tl.tensor,
    span_tiles: tl.tensor,
    program_tiles: tl.tensor,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    lanes, columns = tl.arange(0, TILE), tl.arange(0, STEP)
    query, first_tile = tl.program_id(0) * TILE + lanes, tl.program_id(1) * program_tiles
    query_codes = queries + query[:, None] * COLUMNS + columns[None, :]
    within_tile = lanes[None, :] * COLUMNS + columns[:, None]
    if COLUMNS == STEP:
        held = tl.load(query_codes)
    lowest = tl.full((TILE,), NEVER, tl.int32)
    for tile in range(first_tile, tl.minimum(first_tile + program_tiles, tiles)):
        first_slot = tl.cast(tile, tl.int64) * TILE
        row_codes = codes + first_slot * COLUMNS + within_tile
        if COLUMNS == STEP:
            sums = tl.dot(held, tl.load(row_codes), out_dtype=tl.int32)
        else:
            sums = tl.zeros((TILE, TILE), tl.int32)
            for start in range(0, COLUMNS, STEP):
                left, right = tl.load(query_codes + start), tl.load(row_codes + start)
                sums = tl.dot(left, right, sums, out_dtype=tl.int32)
        lowest = tl.minimum(lowest, tl.min(sums + tl.load(bias + first_slot + lanes)[None, :], 1))
        # This is a mask and no branch, which would keep the loop from being pipelined.
        tiles_left = tl.minimum(span_tiles - 1 - tile % span_tiles, tiles - 1 - tile)
        ends_span = tl.zeros((TILE,), tl.int32) == tiles_left
        is_stored = ends_span & (query < query_count)
        tl.store(minima + tile // span_tiles * query_count + query, lowest, mask=is_stored)
        lowest = tl.where(ends_span, NEVER, lowest)


def minima_of(queries: torch.Tensor, query_count: int, block: Block) -> torch.Tensor:
    """The lowest estimates as (spans, queries). The queries are negated, and padded like rows."""
    tiles, span_tiles = block.tiles, block.span_tiles
    program_tiles = ceil_div(PROGRAM_TILES, span_tiles) * span_tiles
    minima = block.bias.new_empty((ceil_div(tiles, span_tiles), query_count))
    # Programs start along the first axis, so a tile of rows is fetched once for all the queries.
    grid = len(queries) // TILE.value, ceil_div(tiles, program_tiles)
    given = queries, block.codes, block.bias, minima, query_count, tiles, span_tiles, program_tiles
    launch(span_minima, grid, *given, **shape_constants(queries.shape[1]))
    return minima


@triton.jit(do_not_specialize=["capacity", "span_tiles"])
def list_survivors(
    queries: tl.tensor,
    codes: tl.tensor,
    bias: tl.tensor,
    floors: tl.tensor,
    thresholds: tl.tensor,
    hits: tl.tensor,
    starts: tl.tensor,
    slots: tl.tensor,
    counts: tl.tensor,
    capacity: tl.tensor,
    span_tiles: tl.tensor,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """`hits[starts[span]:starts[span + 1]]` are the queries that may have a survivor in a span."""
    slot = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    span, columns = tl.program_id(0) // span_tiles, tl.arange(0, STEP)
    stop = tl.load(starts + span + 1)
    for first in range(tl.load(starts + span), stop, LISTED_QUERIES):
        hit = first + tl.arange(0, LISTED_QUERIES)
        query = tl.load(hits + hit, mask=hit < stop, other=0)
        sums = tl.zeros((TILE, LISTED_QUERIES), tl.int32)
        for start in range(0, COLUMNS, STEP):
            left = tl.load(codes + slot[:, None] * COLUMNS + (start + columns)[None, :])
            right = tl.load(queries + query[None, :] * COLUMNS + (start + columns)[:, None])
            sums = tl.dot(left, right, sums, out_dtype=tl.int32)
        estimates = sums + tl.load(bias + slot)[:, None]
        highest = tl.load(thresholds + query, mask=hit < stop, other=-1)
        survives = (estimates <= highest[None, :]) & (estimates > tl.load(floors + query)[None, :])
        line = tl.broadcast_to(query[None, :], (TILE, LISTED_QUERIES))
        place = tl.atomic_add(counts + line, 1, mask=survives, sem="relaxed")
        found = tl.broadcast_to(slot[:, None], (TILE, LISTED_QUERIES)).to(tl.int32)
        tl.store(slots + line * capacity + place, found, mask=survives & (place < capacity))


class Survivors(NamedTuple):
    """Pairs of a query and a row, ordered by query. A query with too many has none."""

    queries: torch.Tensor
    rows: torch.Tensor
    is_overfull: torch.Tensor  # For each query.


def survivors_of(
    queries: torch.Tensor, block: Block, minima: torch.Tensor, bounds: torch.Tensor, capacity: int
) -> Survivors:
    """The rows whose estimates are above a query's `bounds[0]` and no more than its `bounds[1]`."""
    floors, thresholds = bounds[0].clone(), bounds[1].clone()  # Each is then aligned.
    is_hit = minima <= torch.where(thresholds > floors, thresholds, -1)
    # Each hit span has a survivor, now or earlier, so these queries need not be multiplied again.
    is_overfull = is_hit.sum(0, dtype=torch.int32) > capacity
    spans, hits = (is_hit & ~is_overfull).nonzero().T
    starts = torch.searchsorted(
        spans.contiguous(), torch.arange(len(minima) + 1, device=hits.device)
    )
    slots, counts = floors.new_empty((len(floors), capacity)), torch.zeros_like(floors)
    if len(hits):
        given = (
            queries,
            block.codes,
            block.bias,
            floors,
            thresholds,
            hits.contiguous().clone(),
            starts,
        )
        lists = slots, counts, capacity, block.span_tiles
        launch(list_survivors, (block.tiles,), *given, *lists, **shape_constants(queries.shape[1]))
    is_overfull |= counts > capacity
    places = torch.arange(capacity, device=counts.device)
    owners, places = (places < torch.where(is_overfull, 0, counts)[:, None]).nonzero().T
    return Survivors(owners, block.rows[slots[owners, places]], is_overfull)
