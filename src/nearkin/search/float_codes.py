"""The stage that brings rows into a floating-point screen's type and range."""

import math
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.distances import norms
from nearkin.distances.embeddings import middle_values
from nearkin.kernels.compiling import inlined, kernel

# Clipping to this only shortens differences, and keeps every estimate finite in float32.
LARGEST_CODE = 2.0**50


class FloatQuantizer:
    """Centres the rows if asked, and scales them by a power of two to a spread of about 1."""

    def __init__(self, sample: Array, norm: float, dtype: Any, *, centred: bool) -> None:
        self.norm = norm
        self.dtype = np.dtype(dtype)
        middle = middle_values(sample)
        # Large offsets are clipped, so even a type that holds the rows exactly may need centring.
        reach = abs(sample - middle).max(axis=1)
        spread = float(np.median(reach)) or float(reach.max()) or 1.0
        self.scale = math.ldexp(1.0, min(1 - math.frexp(spread)[1], 1000))
        if norm in (0, 1, 2, math.inf) and 2**-16 < spread < 2**24:
            self.scale = 1.0  # Near enough, and a tree can then use the rows as they are.
        centred = centred or abs(middle).max() * self.scale > LARGEST_CODE / 2**10
        self.centre = middle if centred else np.zeros_like(middle)
        is_exact = not centred and np.can_cast(sample.dtype, self.dtype)
        # A row's code is off by at most this share of itself. The queries pay for that.
        self.row_rounding = 0.0 if is_exact else float(np.finfo(self.dtype).eps)
        self.gain = norms.stretch(norm, self.scale)
        if norm > 0:
            self.gain *= 1 + norms.stretch(norm, self.row_rounding)

    def changes_nothing(self, values: Array) -> bool:
        is_plain = self.scale == 1 and self.row_rounding == 0
        return is_plain and max(-float(values.min()), float(values.max())) <= LARGEST_CODE

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        codes = np.empty(values.shape, self.dtype)
        _encode(values, self.centre, self.scale, codes)
        errors = np.zeros(len(values))
        if not as_query:
            return codes, errors
        _largest_errors(values, self.centre, self.scale, codes, 2 * self.row_rounding, errors)
        # The last term covers codes that underflow, and how terms.py counts a zero difference.
        return codes, norms.longest(self.norm, values.shape[1], errors + 2.0**-120)


@inlined
def _unrounded(value: float, centre: float, scale: float) -> float:
    return min(max((value - centre) * scale, -LARGEST_CODE), LARGEST_CODE)


@kernel
def _encode(values: Array, centre: Array, scale: float, codes: Array) -> None:
    for row in range(len(values)):
        for j in range(len(centre)):
            codes[row, j] = _unrounded(values[row, j], centre[j], scale)


@kernel
def _largest_errors(
    values: Array, centre: Array, scale: float, codes: Array, rate: float, out: Array
) -> None:
    """For each row the largest, over its entries, of the rounding error plus `rate` * size."""
    for row in range(len(values)):
        largest = 0.0
        for j in range(len(centre)):
            exact = _unrounded(values[row, j], centre[j], scale)
            largest = max(largest, abs(codes[row, j] - exact) + rate * abs(exact))
        out[row] = largest
