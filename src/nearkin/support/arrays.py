"""Array types and allocation shared by every layer."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

CACHE_LINE = 64


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def evenly_spaced(count: int, most: int) -> Array:
    """Up to `most` different positions below `count`, in an order that spreads over all of them.

    A golden-ratio stride does not resonate with sorted or periodic data.
    """
    stride = int(count * 0.6180339887498949) or 1
    while math.gcd(stride, count) != 1:
        stride += 1
    positions = np.arange(0, min(count, most) * stride, stride, dtype=np.int64)
    return positions - positions // count * count  # NumPy's % is several times slower.


def ranges(starts: Array, sizes: Array) -> Array:
    """range(start, start + size) for each pair, one after the other."""
    ends = sizes.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + sizes, sizes)
