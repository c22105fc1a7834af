"""Checks whether a GPU can be used. PyTorch and Triton are imported only once one is asked for."""

import os
import re
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

CPU = "cpu"
# Triton's 8-bit products need the tensor cores of Ampere or later.
OLDEST_CAPABILITY = (8, 0)

OUT_OF_MEMORY = (
    "The GPU has too little free memory to search for even one query. Free some, as with "
    "torch.cuda.empty_cache() in other programs, or use the device 'cpu'."
)


def checked_device(given: Any) -> str:
    """Returns a name such as "cpu", "cuda" or "cuda:1", or raises if that device is unusable."""
    name = device_name(given)
    if obstacle := obstacle_to(name):
        raise ValueError(f"The device {name!r} {obstacle}")
    return name


def device_name(given: Any) -> str:
    """The name of a device that is given as a string or a `torch.device`."""
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name := str(given)):
        raise ValueError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', not {given!r}.")
    return name


def obstacle_to(name: str) -> str:
    """Says why a device cannot be used and what to do about it. Empty if it can be used."""
    if name == CPU:
        return ""
    needed = {"torch": "PyTorch", "triton": "Triton"}
    if missing := [title for one, title in needed.items() if not find_spec(one)]:
        return (
            f"needs {' and '.join(missing)}, from the gpu extra. In nearkin's folder, on Linux, "
            "run: pip install '.[gpu]'"
        )
    if is_interpreted():
        return ""
    return _hardware_obstacle(int(name.partition(":")[2] or 0)) or _build_tools_obstacle()


def _build_tools_obstacle() -> str:
    """Triton compiles a C module on first use. It looks for $CC, and then gcc and clang."""
    if not (
        shutil.which(os.environ["CC"])
        if "CC" in os.environ
        else shutil.which("gcc") or shutil.which("clang")
    ):
        return (
            "needs a C compiler, for Triton. Install gcc (on Debian, apt install gcc), or name "
            "one in the variable CC."
        )
    if not Path(folder := sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        return (
            f"needs Python's headers, for Triton, and {folder} has no Python.h. Install them (on "
            "Debian, apt install python3-dev)."
        )
    return ""


def _hardware_obstacle(number: int) -> str:
    import torch

    if torch.version.cuda is None:
        return (
            f"needs a build of PyTorch with CUDA, and {torch.__version__} has none. Install one, "
            "or use the device 'cpu'."
        )
    if number >= (count := torch.cuda.device_count()) or not torch.cuda.is_available():
        return (
            f"is not there: PyTorch finds {count or 'no'} NVIDIA GPU{'s' * (count > 1)}. Check "
            "nvidia-smi and CUDA_VISIBLE_DEVICES, or use the device 'cpu'."
        )
    if torch.cuda.get_device_capability(number) < OLDEST_CAPABILITY:
        return (
            f"is a {torch.cuda.get_device_name(number)}, which is older than compute capability "
            "8.0 (Ampere). Use a newer GPU, or the device 'cpu'."
        )
    return ""


def is_interpreted() -> bool:
    """With TRITON_INTERPRET=1, Triton runs its kernels on the CPU, slowly, for testing."""
    import triton

    return bool(triton.knobs.runtime.interpret)


def opened(name: str) -> tuple[Any, float]:
    """Returns the `torch.device` of this name and the number of bytes that are free on it."""
    import torch

    if is_interpreted():
        return torch.device(CPU), float("inf")
    # Each thread has a current device of its own, so "cuda" is pinned down here.
    device = torch.empty(0, device=name).device
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return device, torch.cuda.mem_get_info(device)[0] + cached
