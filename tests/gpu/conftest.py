"""These tests need the gpu extra. They use a GPU if there is one, and else Triton's interpreter."""

import importlib.util
import os

import pytest

from nearkin.search import costs
from nearkin.support.device_rows import DeviceRows

collect_ignore = ["ahead_of_time.py"]  # A script, which a test runs.

if importlib.util.find_spec("torch"):
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.


@pytest.fixture(autouse=True)
def larger_programs(request, monkeypatch):
    """The interpreter's time goes by the number of programs. The kernels' own tests keep theirs."""
    if os.environ.get("TRITON_INTERPRET") == "1" and request.path.name != "test_kernel.py":
        import triton.language as tl

        monkeypatch.setattr("nearkin.metrics.gpu_formulas.PAIRS", tl.constexpr(4096))
        for name in ("ENCODED_ROWS", "LISTED_QUERIES"):
            monkeypatch.setattr(f"nearkin.kernels.gpu.{name}", tl.constexpr(256))


@pytest.fixture
def launches(monkeypatch):
    """The rows of each main pass. Even small tables get an index."""
    from nearkin.kernels import gpu

    seen, minima_of = [], gpu.minima_of

    def watched(queries, query_count, block):
        seen.append(len(block.codes))
        return minima_of(queries, query_count, block)

    monkeypatch.setattr(gpu, "minima_of", watched)
    monkeypatch.setattr(costs, "any_index", lambda rows, columns: 0)
    return seen


@pytest.fixture
def fetches(monkeypatch):
    """How many rows come back to the host, each time that some do."""
    seen, fetch = [], DeviceRows.fetch
    monkeypatch.setattr(DeviceRows, "fetch", lambda rows: seen.append(len(rows)) or fetch(rows))
    return seen


def pytest_collection_modifyitems(items):
    """The interpreter computes with NumPy, which warns where a GPU just gives inf or NaN."""
    for item in items:
        if item.path.parent.name == "gpu":
            item.add_marker(
                pytest.mark.filterwarnings("ignore::RuntimeWarning:triton.runtime.interpreter")
            )
