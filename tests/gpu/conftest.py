"""These tests need the gpu extra. They use a GPU if there is one, and else Triton's interpreter."""

import importlib.util
import os

import pytest

from nearkin.search import costs

collect_ignore = ["ahead_of_time.py"]  # A script, which a test runs.

if importlib.util.find_spec("torch"):
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.


@pytest.fixture
def launches(monkeypatch):
    """The rows of each launch of the kernel. Even small tables get an index."""
    from nearkin.kernels import gpu

    seen, scan_to = [], gpu.scan_to

    def watched(queries, thresholds, block, *rest):
        seen.append(len(block.codes))
        scan_to(queries, thresholds, block, *rest)

    monkeypatch.setattr(gpu, "scan_to", watched)
    monkeypatch.setattr(costs, "any_index", lambda rows, columns: 0)
    return seen
