"""Runs the GPU's tests, times its search beside PyTorch's, and writes the table in docs/gpu.md."""

import argparse
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import triton

from benchmarks import report
from benchmarks.timing import best, seconds
from nearkin import NearestNeighbors
from nearkin.kernels import devices
from nearkin.support import threads

ROOT = Path(__file__).parents[1]
SHAPES = [(1_000_000, 128), (1_000_000, 768), (10_000_000, 128), (10_000_000, 768)]
QUERIES, K = 10_000, 10
CHECKED_QUERIES = 4
# The baseline is timed with each of these numbers of queries and rows in a chunk.
CHUNKS = [(10_000, 2**15), (2500, 2**18), (1000, 2**20)]


def gaussian(count, columns, seed, device):
    """Drawn on the device, which is much the faster."""
    random, rows = torch.Generator(device).manual_seed(seed), np.empty((count, columns), np.float32)
    for block in threads.split(count, 2**18):
        shape = rows[block].shape
        rows[block] = torch.randn(shape, generator=random, device=device).cpu().numpy()
    return rows


def by_torch(X, squares, queries, chunk):
    """A float32 product and `topk`, as people write it. Its distances are not exact."""
    found = []
    for some in torch.from_numpy(queries).to(X.device).split(chunk[0]):
        scores, rows = [], []
        for start in range(0, len(X), chunk[1]):
            part = slice(start, start + chunk[1])
            products = torch.addmm(squares[part], some, X[part].T, alpha=-2)
            lowest = products.topk(min(K, products.shape[1]), largest=False, sorted=False)
            scores.append(lowest.values)
            rows.append(lowest.indices + start)
        found.append(torch.cat(rows, 1).gather(1, torch.cat(scores, 1).topk(K, largest=False)[1]))
    return torch.cat(found).cpu().numpy()


def time_nearkin(X, queries):
    """The times of `fit` with the first search and of a later search, and the rows found."""
    start = time.perf_counter()
    model = NearestNeighbors(n_neighbors=K, device="cuda").fit(X)
    distances, rows = model.kneighbors(queries)
    first, later = time.perf_counter() - start, best(partial(model.kneighbors, queries))
    on_cpu = model.set_params(device="cpu").kneighbors(queries[:CHECKED_QUERIES])
    if not np.array_equal(on_cpu, [distances[:CHECKED_QUERIES], rows[:CHECKED_QUERIES]]):
        raise AssertionError("the neighbours differ from the CPU's")
    return first, later, rows


def time_torch(X, queries, device):
    """The same, with the chunks that suit it best."""
    start = time.perf_counter()
    held = torch.from_numpy(X).to(device)
    search = partial(by_torch, held, torch.linalg.vector_norm(held, dim=1) ** 2, queries)
    rows = search(CHUNKS[0])
    first = time.perf_counter() - start
    fastest = min(CHUNKS, key=lambda chunk: seconds(partial(search, chunk)))
    return first, best(partial(search, fastest)), rows


def line(count, columns, query_count):
    device, _ = devices.opened("cuda")
    X, queries = gaussian(count, columns, 0, device), gaussian(query_count, columns, 1, device)
    time_nearkin(X[: count // 10], queries)  # Compiles for this width.
    our_first, ours, exact = time_nearkin(X, queries)
    their_first, theirs, rough = time_torch(X, queries, device)
    if np.mean(np.sort(exact) == np.sort(rough)) < 0.99:
        raise AssertionError("the baseline finds other neighbours")
    return (
        f"| {count:,} x {columns} | {ours:.3g} | {query_count / ours:,.0f} | {theirs:.3g} "
        f"| **{theirs / ours:.1f}x** | {our_first:.3g} | {their_first:.3g} |"
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    if obstacle := devices.obstacle_to("cuda") or "is only imitated" * devices.is_interpreted():
        parser.exit(1, f"The device 'cuda' {obstacle}\n")
    if not options.skip_tests:
        subprocess.run([sys.executable, "-m", "pytest", "tests/gpu"], cwd=ROOT, check=True)
    lines = [
        "| rows x columns | nearkin, s | queries a second | PyTorch, s | ratio "
        "| nearkin's first, s | PyTorch's first, s |",
        "|---|---|---|---|---|---|---|",
    ]
    for shape in SHAPES:
        lines.append(line(*shape, QUERIES))
        print(lines[-1], flush=True)
    lines.append(
        f"\nMeasured on an {torch.cuda.get_device_name()} with {os.cpu_count()} CPU cores; "
        f"PyTorch {torch.__version__}, Triton {triton.__version__}."
    )
    report.write("gpu", "\n".join(lines), ROOT / "docs" / "gpu.md")


if __name__ == "__main__":
    main()
