"""The scan on a GPU: multiplies 8-bit codes on the tensor cores, and lists the rows that survive.

One Triton program takes a tile of TILE queries by TILE rows. The tile never leaves its registers:
only the pairs within their query's threshold are written. The sums are integers, so the estimates
are exactly those of the CPU's product tile.
"""

import math
import threading
from typing import NamedTuple

import torch
import triton
import triton.language as tl

TILE = 128
COLUMN_MULTIPLE = 64
# Above every estimate and threshold. It is the bias of a padding row, and marks a listed pair.
NEVER = 2**31 - 1
# With four warps, wide rows spill registers on sm_80. There is no floating point to fuse, but
# Triton warns unless it is told either way.
LAUNCH_OPTIONS = {"num_warps": 8, "num_stages": 3, "enable_fp_fusion": False}

# Triton compiles at the first launch, and its interpreter patches the language while it runs.
_launching = threading.Lock()


class Block(NamedTuple):
    """Training rows, padded to whole tiles and to COLUMN_MULTIPLE, with fewer than 2^31 codes."""

    codes: torch.Tensor  # int8 (rows, columns)
    bias: torch.Tensor  # int32 (rows,). An estimate is bias + codes . query.


class Survivors(NamedTuple):
    """The rows within each query's threshold. Pairs beyond the capacity are counted but lost."""

    pairs: torch.Tensor  # int32 (queries, capacity, 2): an estimate and a slot, in no order.
    counts: torch.Tensor  # int32 (queries,)


@triton.jit(do_not_specialize=["first_slot", "capacity"])
def list_survivors(
    queries: tl.tensor,
    thresholds: tl.tensor,
    codes: tl.tensor,
    bias: tl.tensor,
    pairs: tl.tensor,
    counts: tl.tensor,
    first_slot: tl.tensor,
    capacity: tl.tensor,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
    TILE: tl.constexpr,
    NEVER: tl.constexpr,
) -> None:
    lanes, columns = tl.arange(0, TILE), tl.arange(0, STEP)
    query, first_row = tl.program_id(0) * TILE + lanes, tl.program_id(1) * TILE
    query_codes = queries + query[:, None] * COLUMNS + columns[None, :]
    row_codes = codes + (first_row + lanes)[None, :] * COLUMNS + columns[:, None]

    estimates = tl.zeros((TILE, TILE), tl.int32)
    for start in range(0, COLUMNS, STEP):
        left, right = tl.load(query_codes + start), tl.load(row_codes + start)
        estimates = tl.dot(left, right, estimates, out_dtype=tl.int32)
    estimates += tl.load(bias + first_row + lanes)[None, :]

    # Survivors are rare, so each iteration lists only each query's lowest estimate and marks it.
    highest = tl.minimum(tl.load(thresholds + query), NEVER - 1)
    lowest = tl.min(estimates, axis=1)
    while tl.max((lowest <= highest).to(tl.int32), axis=0) > 0:
        lane = tl.min(tl.where(estimates == lowest[:, None], lanes[None, :], TILE), axis=1)
        survives = lowest <= highest
        place = tl.atomic_add(counts + query, 1, mask=survives, sem="relaxed")
        pair, fits = (
            pairs + 2 * (query.to(tl.int64) * capacity + place),
            survives & (place < capacity),
        )
        tl.store(pair, lowest, mask=fits)
        tl.store(pair + 1, first_slot + first_row + lane, mask=fits)
        estimates = tl.where(lanes[None, :] == lane[:, None], NEVER, estimates)
        lowest = tl.min(estimates, axis=1)


def constants_for(columns: int) -> dict[str, int]:
    return {"COLUMNS": columns, "STEP": math.gcd(columns, 128), "TILE": TILE, "NEVER": NEVER}


def scan_to(
    queries: torch.Tensor, thresholds: torch.Tensor, block: Block, first_slot: int, found: Survivors
) -> None:
    """Launches the kernel to add a block's survivors to `found`. Queries are padded like rows."""
    # Programs start along the first axis, so a tile of rows is fetched once for all the queries.
    grid = len(queries) // TILE, len(block.codes) // TILE
    given = queries, thresholds, *block, *found, first_slot, found.pairs.shape[1]
    with _launching, torch.cuda.device_of(queries):
        list_survivors[grid](*given, **constants_for(queries.shape[1]), **LAUNCH_OPTIONS)
