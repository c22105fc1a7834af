"""The stages that round rows to float or 8-bit codes, and the choice of the 8-bit grid.

`FloatQuantizer` and `ByteQuantizer` are the stages. `Calibration` forecasts a screen's *candidate
ratio*, which is the number of rows that have to be measured for each neighbour found. `GridChooser`
uses that forecast to pick the grid on which queries are fastest.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nearkin.kernels import packing
from nearkin.kernels.compiling import inlined, kernel
from nearkin.kernels.linalg import product
from nearkin.kernels.tiles import NARROW_RUN, Tile
from nearkin.metrics import embeddings
from nearkin.metrics.embeddings import column_medians, row_norms
from nearkin.metrics.piecewise import sorted_columns
from nearkin.search.searcher import Points
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.validation import is_within

# Clipping to this only shortens differences, and keeps every estimate finite in float32.
LARGEST_CODE = 2.0**50


class FloatQuantizer:
    """The stage that rounds rows to float codes of type `dtype`.

    It centres the rows if asked, and scales them by a power of two to a spread of about 1.
    """

    def __init__(self, sample: Array, norm: float, dtype: Any, *, centred: bool) -> None:
        self.norm = norm
        self.dtype = np.dtype(dtype)
        middle = column_medians(sample)
        # Large offsets are clipped, so even a type that holds the rows exactly may need centring.
        reach = abs(sample - middle).max(axis=1)
        spread = float(np.median(reach)) or float(reach.max()) or 1.0
        self.scale = math.ldexp(1.0, min(1 - math.frexp(spread)[1], 1000))
        if norm in (0, 1, 2, math.inf) and 2**-16 < spread < 2**24:
            self.scale = 1.0  # Near enough, and a tree can then use the rows as they are.
        centred = centred or abs(middle).max() * self.scale > LARGEST_CODE / 2**10
        self.centre = middle if centred else np.zeros_like(middle)
        is_exact = not centred and np.can_cast(sample.dtype, self.dtype)
        # A training row's code is off by at most this share of itself. That error is charged to
        # the gain and to the queries, as `Stage` explains.
        self.row_rounding = 0.0 if is_exact else float(np.finfo(self.dtype).eps)
        self.gain = embeddings.stretch(norm, self.scale)
        if norm > 0:
            self.gain *= 1 + embeddings.stretch(norm, self.row_rounding)

    def changes_nothing(self, values: Array, thread_count: int) -> bool:
        """Whether the rows are their own codes, and so need no copy."""
        if self.scale != 1 or self.row_rounding:
            return False
        blocks = [values[block] for block in threads.row_blocks(*values.shape)]
        return all(threads.run_each(partial(is_within, limit=LARGEST_CODE), blocks, thread_count))

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        codes = np.empty(values.shape, self.dtype)
        _encode_floats(values, self.centre, self.scale, codes)
        errors = np.zeros(len(values))
        if not as_query:
            return codes, errors
        _largest_errors(values, self.centre, self.scale, codes, 2 * self.row_rounding, errors)
        # The last term covers codes that underflow, and how terms.py counts a zero difference.
        return codes, embeddings.longest(self.norm, values.shape[1], errors + 2.0**-120)


@inlined
def _unrounded(value: float, centre: float, scale: float) -> float:
    return min(max((value - centre) * scale, -LARGEST_CODE), LARGEST_CODE)


@kernel
def _encode_floats(values: Array, centre: Array, scale: float, codes: Array) -> None:
    for row in range(len(values)):
        for j in range(len(centre)):
            codes[row, j] = _unrounded(values[row, j], centre[j], scale)


@kernel
def _largest_errors(
    values: Array, centre: Array, scale: float, codes: Array, rate: float, out: Array
) -> None:
    """Writes for each row the maximum over its columns of rounding error + `rate` * |value|."""
    for row in range(len(values)):
        largest = 0.0
        for j in range(len(centre)):
            exact = _unrounded(values[row, j], centre[j], scale)
            largest = max(largest, abs(codes[row, j] - exact) + rate * abs(exact))
        out[row] = largest


class ByteQuantizer:
    """The stage that rounds float32 rows to 8-bit codes on one grid."""

    def __init__(self, gain: float, origin: Array, norm: float, tile: Tile, run: int) -> None:
        """A value's code is `value * gain - origin`, rounded."""
        self.gain = float(np.float32(gain))
        self.origin = origin.astype(np.float32)
        self.norm, self.tile, self.run = norm, tile, run
        # Float32 arithmetic misplaces a value by under 2^-22 of its size before centring, and a
        # ball's radius by under 2^-17 of itself.
        misplaced = (float(abs(self.origin).max()) + 128) * 2.0**-22 + 128 * 2.0**-17
        self.misplaced = misplaced * len(origin) ** (1 / norm)

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        codes, errors = packing.round_to_bytes(
            values, self.gain, self.origin, self.norm, self.tile, self.run
        )
        return codes, self.errors(errors)

    def errors(self, rounding: Array) -> Array:
        """For rows whose rounding was computed to have these lengths."""
        return rounding * (1 + len(self.origin) * 2.0**-23) + self.misplaced


# The first rows of a sample are *probes*, which act as queries against the rest of it.
PROBE_ROWS = 64


class Calibration:
    """Forecasts how many rows a screen lets through, from the near pairs of a sample."""

    def __init__(self, sample: Array) -> None:
        self.distances = row_norms(nearest_differences(sample))

    def candidate_ratio(self, codes: Array, errors: Array, gain: float, points: Points) -> Array:
        """Returns for each probe a rough forecast of the rows measured per neighbour.

        `codes` and `errors` are the sample's, after a stage with this `gain`. The k nearest of the
        whole table are nearer than the sample's nearest, so a loose bound lets more rows through.
        The exponent that accounts for this is fitted to real and generated tables.
        """
        growth: float = (len(points.rows) / (len(codes) * points.k)) ** 0.45
        reach = gain * self.distances * (1 + 1e-4) + errors[:PROBE_ROWS] + errors.max()
        survivors = np.count_nonzero(_squared_distances(codes) <= reach[:, None] ** 2, axis=1)
        return 1 + (survivors - 1).clip(0) * growth


def nearest_differences(sample: Array) -> Array:
    """Returns each probe minus its nearest row in the rest of the sample."""
    return sample[:PROBE_ROWS] - sample[PROBE_ROWS + _squared_distances(sample).argmin(axis=1)]


def _squared_distances(rows: Array) -> Array:
    """Returns the squared distances from each probe to each row that is not a probe."""
    rows = rows.astype(np.float32, copy=False)
    squares = np.einsum("ij,ij->i", rows, rows)
    products = product(rows[PROBE_ROWS:], rows[:PROBE_ROWS].T).T
    return squares[:PROBE_ROWS, None] + squares[PROBE_ROWS:] - 2 * products


# The coarsest grid leaves out this share of the sample at each end of a column, so outliers cannot
# make it coarser. The same share may lie outside the balls of a narrow tile (see `packing`).
TAIL = 0.004

# Finer grids to try, as multiples of the coarsest one's steps per unit.
ZOOMS = (1.12, 1.4, 2, 3, 4.5, 7, 11, 18, 30, 50)

# (candidate ratio of each probe, run) -> the nanoseconds that a query would take
Pricing = Callable[[Array, int], float]


class GridChooser:
    """Chooses the spacing and origin of the 8-bit grid from a sample.

    A coarser grid rounds more, and a finer one clips more rows at its edge. Either lets more rows
    through the screen. A grid's gain is its number of steps per unit.
    """

    def __init__(self, sample: Array, norm: float, tile: Tile, unit: float) -> None:
        """`unit` is the factor by which the sample has been scaled from the user's values."""
        self.sample, self.norm, self.tile, self.unit = sample, norm, tile, unit
        ordered, self.tail = sorted_columns(sample, sample.dtype), int(len(sample) * TAIL)
        ranks = [self.tail, len(sample) // 2, -1 - self.tail]
        self.low, self.middle, self.high = ordered[:, ranks].T.astype(np.float64)
        self.half_width = (
            float((self.high - self.low).max()) / 2 or float(np.ptp(ordered, axis=1).max()) or 1.0
        )
        self.is_whole = not np.modf(sample[:32] / np.float64(unit))[0].any()

    def coarsest_gain(self, run: int = NARROW_RUN) -> float:
        """Returns the highest gain at which only the sample's outliers are clipped."""
        gain = min(self.tile.code_limit / self.half_width, 2.0**60)
        centre = self._centre(self.half_width)
        return min(
            gain, packing.largest_unmoved_gain(self.sample, centre, self.tail, self.tile, run)
        )

    def codes(self, gain: float, run: int = NARROW_RUN) -> ByteQuantizer:
        """Returns the quantizer for a grid with about this gain."""
        # Whole numbers land on the grid with no error if each 1 is a whole number of steps.
        if self.is_whole and 1 <= gain * self.unit < math.inf:
            gain = math.floor(gain * self.unit) / self.unit
        origin = np.rint(self._centre(self.tile.code_limit / gain) * gain)
        return ByteQuantizer(gain, origin, self.norm, self.tile, run)

    def _centre(self, half_width: float) -> Array:
        """Returns the centre of the grid's box, for a box of this half-width.

        It is as near the median as it can be while the box holds [low, high], which keeps the codes
        small. A box that is too small for that still holds the median.
        """
        centre = np.minimum(np.maximum(self.middle, self.high - half_width), self.low + half_width)
        leeway = half_width * (1 if half_width >= self.half_width * (1 - 1e-9) else 0.5)
        return centre.clip(self.middle - leeway, self.middle + leeway)

    def fastest(self, points: Points, pricing: Pricing) -> tuple[ByteQuantizer, float]:
        """Returns the quantizer that makes queries cheapest, and the time of a query with it.

        It tries finer grids, and then the tile's shorter runs, for as long as that helps.
        """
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
        for run in self.tile.shorter_runs:
            if lowest < 1.15 * pricing(np.zeros(1), run):
                break
            price, codes = priced(self.coarsest_gain(run) * zoom, run)
            if price < lowest:
                lowest, best = price, codes
        return best, lowest
