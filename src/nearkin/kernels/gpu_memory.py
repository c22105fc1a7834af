"""Puts rows on a GPU, within a budget."""

import math
from typing import Any

import numpy as np
import torch

from nearkin.kernels import devices
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.device_rows import DeviceRows
from nearkin.support.validation import LARGEST_VALUE

# Rows and their codes take no more than this share of the free memory. The rest is for searching.
MEMORY_SHARE = 0.7
# Beside its codes, a row has a bias and a number, and briefly two sums.
BYTES_BESIDE_CODES = 96
# Each thread sends this much at a time, from a pinned buffer that PyTorch keeps for the next.
STAGING_BYTES = 2**23

# Held for all work that takes much of a device's memory, so that threads share one budget. Triton
# needs it too: it compiles at a first launch, and its interpreter patches the language as it runs.
in_use = threads.PerProcessLock()


def budget(name: str) -> float:
    return devices.opened(name)[1] * MEMORY_SHARE


def upload(array: Array, device: torch.device, thread_count: int = 1) -> torch.Tensor:
    """A floating-point copy of a table of any layout. Threads fill pinned buffers side by side."""
    dtype = np.result_type(array.dtype.newbyteorder("="), np.float16)
    kind = getattr(torch, dtype.name, torch.float64)
    # A tensor that is made in inference mode could not be written by the other threads.
    with torch.inference_mode(False):
        out = torch.empty(array.shape, dtype=kind, device=device)
    if is_gpu := device.type != devices.CPU:
        torch.cuda.synchronize(device)  # The threads below do not use the caller's stream.

    def send(block: slice) -> None:
        staging = torch.empty(array[block].shape, dtype=kind, device="cpu", pin_memory=is_gpu)
        with np.errstate(over="ignore"):
            staging.numpy()[:] = array[block]
        out[block] = staging

    block_rows = STAGING_BYTES // (array.shape[1] * out.element_size())
    threads.run_each(send, threads.split(len(array), block_rows), thread_count)
    return out


def resident_rows(table: Any, name: str, thread_count: int) -> DeviceRows | None:
    """A copy of an array or a tensor on the device, if it is finite and fits with its codes."""
    with in_use.own():
        needed = math.prod(table.shape) * (_itemsize(table) + 1) + len(table) * BYTES_BESIDE_CODES
        if needed > budget(name):
            return None
        device = devices.opened(name)[0]
        try:
            if isinstance(table, np.ndarray):
                return _if_finite(upload(table, device, thread_count))
            return _if_finite(_as_floats(table, device, copy=True))
        except torch.OutOfMemoryError:  # Another process has taken the memory meanwhile.
            return None


def resident_queries(tensor: torch.Tensor, rows: DeviceRows) -> DeviceRows | None:
    """The queries beside the rows, not copied where that can be helped, if they are finite."""
    try:
        return _if_finite(_as_floats(tensor, rows.tensor.device, copy=False))
    except torch.OutOfMemoryError:
        return None


def _itemsize(table: Any) -> int:
    if isinstance(table, np.ndarray):
        return np.result_type(table.dtype, np.float16).itemsize
    return int(_float_type(table).itemsize)


def _float_type(tensor: torch.Tensor) -> torch.dtype:
    """The narrowest type that the kernels read and that holds the values as the CPU would."""
    if tensor.is_floating_point() and tensor.element_size() > 1:
        return tensor.dtype
    return torch.float32 if tensor.element_size() < 4 else torch.float64


def _as_floats(tensor: torch.Tensor, device: torch.device, *, copy: bool) -> torch.Tensor:
    layout = torch.contiguous_format
    moved = tensor.detach().to(device, _float_type(tensor), copy=copy, memory_format=layout)
    return moved.contiguous()


def _if_finite(tensor: torch.Tensor) -> DeviceRows | None:
    """Reading the result also waits for the caller's stream, so any thread may use the rows."""
    low, high = map(float, torch.aminmax(tensor))
    return DeviceRows(tensor) if low >= -LARGEST_VALUE and high <= LARGEST_VALUE else None
