"""Keeps training rows that are mapped from a file, and what is made of them, out of memory."""

import math
import mmap
import os
import tempfile
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nearkin.support.arrays import Array, aligned_empty

# Smaller arrays, such as those that joblib maps for its workers, go into memory as usual.
FEWEST_BYTES = 2**24


class _Unchanging:
    """Lends a mapped array that nobody will change.

    It poses as writable, since to Numba a read-only array is another type to compile for.
    """

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def _owner(array: Any) -> Any:
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array


def is_mapped(array: Array) -> bool:
    return array.nbytes >= FEWEST_BYTES and isinstance(_owner(array), mmap.mmap | _Unchanging)


def borrowed(array: Array, dtype: DTypeLike) -> Array | None:
    """The array itself, if it is mapped read-only and the kernels can take it as it is."""
    if not (is_mapped(array) and array.dtype == dtype and array.flags.c_contiguous):
        return None
    is_safe = not array.flags.writeable or isinstance(_owner(array), _Unchanging)
    return np.asarray(_Unchanging(array)) if is_safe and array.flags.aligned else None


def on_disk(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array in a temporary file, which goes when the array does."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < FEWEST_BYTES:
        return aligned_empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # Else a full disk would end the process on a write.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(_Unchanging(np.memmap(file, dtype, "r+", shape=shape)))


def empty_beside(rows: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """On a cache line, and on disk if these rows are."""
    return (on_disk if is_mapped(rows) else aligned_empty)(shape, dtype)
