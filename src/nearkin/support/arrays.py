"""The array type, index arithmetic, and allocation in memory or in temporary files.

Memory-mapped rows may be larger than memory. So they are used in place where that is safe, and
large arrays that are derived from them are put on disk too.
"""

import math
import mmap
import os
import tempfile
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


def spreading_stride(count: int) -> int:
    """A stride that visits every position. The golden ratio resonates with no period in data."""
    stride = int(count * 0.6180339887498949) or 1
    while math.gcd(stride, count) != 1:
        stride += 1
    return stride


def evenly_spaced(count: int, most: int) -> Array:
    """Up to `most` different positions below `count`, in an order that spreads over all of them."""
    stride = spreading_stride(count)
    positions = np.arange(0, min(count, most) * stride, stride, dtype=np.int64)
    return positions - positions // count * count  # NumPy's % is several times slower.


def ranges(starts: Array, sizes: Array) -> Array:
    """Concatenates range(start, start + size) for each start and size."""
    ends = sizes.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + sizes, sizes)


# Smaller arrays, such as those that joblib maps for its workers, go into memory as usual.
FEWEST_BYTES = 2**24


class _Trusted:
    """Wraps an array that nobody else will change.

    It poses as writable, since to Numba a read-only array is another type to compile for.
    """

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


class _TrustedMap(_Trusted):
    """A mapped array that kernels may use in place: a read-only file, or our temporary one."""


def for_kernels(array: Array) -> Array:
    """An array that is ours alone and is never written to, in the form that kernels take."""
    return array if array.flags.writeable else np.asarray(_Trusted(array))


def _owner(array: Any) -> Any:
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array


def is_mapped(array: Array) -> bool:
    """Whether an array is memory-mapped, and large enough to be left on disk."""
    return array.nbytes >= FEWEST_BYTES and isinstance(_owner(array), mmap.mmap | _TrustedMap)


def borrowed(array: Array, dtype: DTypeLike) -> Array | None:
    """A view of a read-only mapped array that kernels can use in place, or None if they cannot."""
    if not (is_mapped(array) and array.dtype == dtype and array.flags.c_contiguous):
        return None
    is_safe = not array.flags.writeable or isinstance(_owner(array), _TrustedMap)
    return np.asarray(_TrustedMap(array)) if is_safe and array.flags.aligned else None


def on_disk(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocates an array in a temporary file that is deleted with it. Small ones use memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < FEWEST_BYTES:
        return aligned_empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # Else a full disk would end the process on a write.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(_TrustedMap(np.memmap(file, dtype, "r+", shape=shape)))


def empty_beside(rows: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocates an array aligned to a cache line, on disk if `rows` is memory-mapped."""
    return (on_disk if is_mapped(rows) else aligned_empty)(shape, dtype)
