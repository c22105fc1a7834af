"""Chooses the grid of the 8-bit codes.

A finer grid rounds less, but cuts more rows off at its edge. Either lets more rows through.
"""

import math
from collections.abc import Callable

import numpy as np

from nearkin.arrays import Array
from nearkin.distances.embeddings import sorted_columns
from nearkin.kernels.linalg import product
from nearkin.kernels.tiles import NARROW_RUN, Tile, narrow_norm
from nearkin.search.byte_codes import ByteQuantizer
from nearkin.search.finder import Points
from nearkin.search.rehearsal import Calibration

# The coarsest grid leaves out this share of the sample at each end of a column, so outliers cannot
# make it coarser. Its balls leave out as much.
TAIL = 0.004

# Finer grids to try, as multiples of the coarsest one's steps per unit.
ZOOMS = (1.12, 1.4, 2, 3, 4.5, 7, 11, 18, 30, 50)

# Shorter runs leave room for finer codes, and cost more to scan.
RUNS = (NARROW_RUN, NARROW_RUN // 2, NARROW_RUN // 4)

# (candidate ratio of each probe, run) -> the nanoseconds that a query would take
Pricing = Callable[[Array, int], float]


class GridChooser:
    def __init__(self, sample: Array, norm: float, tile: Tile, unit: float) -> None:
        """`unit` is what the user's 1 has become in the sample."""
        self.sample, self.norm, self.tile, self.unit = sample, norm, tile, unit
        ordered, self.tail = sorted_columns(sample), int(len(sample) * TAIL)
        places = [self.tail, len(sample) // 2, -1 - self.tail]
        self.low, self.middle, self.high = ordered[:, places].T.astype(np.float64)
        self.half_width = (
            float((self.high - self.low).max()) / 2 or float(np.ptp(ordered, axis=1).max()) or 1.0
        )
        self.is_whole = not np.modf(sample[:32] / np.float64(unit))[0].any()

    def coarsest_gain(self, run: int = NARROW_RUN) -> float:
        gain = min(self.tile.code_limit / self.half_width, 2.0**60)
        if self.tile.is_narrow:
            centred = self.sample - self._centre(self.half_width).astype(np.float32)
            radius = float(np.sort(_lane_norms(centred, run))[-1 - self.tail])
            gain = min(gain, narrow_norm(run) / radius) if radius else gain
        return gain

    def codes(self, gain: float, run: int = NARROW_RUN) -> ByteQuantizer:
        # Whole numbers land on the grid with no error if each 1 is a whole number of steps.
        if self.is_whole and 1 <= gain * self.unit < math.inf:
            gain = math.floor(gain * self.unit) / self.unit
        origin = np.rint(self._centre(self.tile.code_limit / gain) * gain)
        return ByteQuantizer(gain, origin, self.norm, self.tile, run)

    def _centre(self, half_width: float) -> Array:
        """As near the median as a box that holds [low, high] allows, which keeps the codes small.

        A box that is too small for that still holds the median.
        """
        holding = np.minimum(np.maximum(self.middle, self.high - half_width), self.low + half_width)
        room = half_width * (1 if half_width >= self.half_width * (1 - 1e-9) else 0.5)
        return holding.clip(self.middle - room, self.middle + room)

    def fastest(self, points: Points, pricing: Pricing) -> tuple[ByteQuantizer, float]:
        """Tries finer grids and shorter runs for as long as that helps. Also returns the price."""
        calibration = Calibration(self.sample)

        def priced(gain: float, run: int) -> tuple[float, ByteQuantizer]:
            codes = self.codes(gain, run)
            candidate_ratio = calibration.candidate_ratio(
                *codes.apply(self.sample, as_query=False), codes.gain, points
            )
            return pricing(candidate_ratio, run), codes

        first = self.coarsest_gain()
        lowest, best = priced(first, NARROW_RUN)
        zoom = 1.0
        for candidate in ZOOMS:
            if lowest < 1.1 * pricing(np.zeros(1), NARROW_RUN):
                break
            price, codes = priced(first * candidate, NARROW_RUN)
            if price < 0.98 * lowest:
                lowest, best, zoom = price, codes, candidate
            elif price > 1.2 * lowest:
                break
        for run in RUNS[1:] if self.tile.is_narrow else ():
            if lowest < 1.15 * pricing(np.zeros(1), run):
                break
            price, codes = priced(self.coarsest_gain(run) * zoom, run)
            if price < lowest:
                lowest, best = price, codes
        return best, lowest


def _lane_norms(values: Array, run: int) -> Array:
    """For each row, the largest norm of the entries that share a 16-bit lane."""
    columns = np.arange(values.shape[1])
    lane = columns // (4 * run) * 2 + columns // 2 % 2
    membership = lane[:, None] == np.arange(lane.max() + 1)
    return np.sqrt(product(values**2, membership).max(axis=1))
