"""Runs the GPU's tests, times its search beside its peers', and writes the table in docs/gpu.md."""

import argparse
import importlib.util
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
import triton

from benchmarks import report
from benchmarks.timing import best, seconds
from nearkin import NearestNeighbors
from nearkin.kernels import devices

ROOT = Path(__file__).parents[1]
QUERIES, K = 10_000, 10
CHECKED_QUERIES = 200
# PyTorch is timed with each of these numbers of queries and rows in a chunk.
CHUNKS = [(10_000, 2**15), (2500, 2**18), (1000, 2**20)]


def gaussian(count, columns, random):
    return torch.randn((count, columns), generator=random, device=random.device)


def embedded(count, columns, random):
    """Unit vectors in 1,000 clusters, with a falling spectrum."""
    clusters = torch.randint(1000, (count,), generator=random, device=random.device)
    rows = gaussian(count, columns, random).add_(gaussian(1000, columns, random)[clusters])
    rows *= torch.arange(1, columns + 1, device=random.device) ** -0.5
    return torch.nn.functional.normalize(rows)


CASES = [
    (gaussian, 1_000_000, 128),
    (gaussian, 1_000_000, 768),
    (embedded, 1_280_000, 768),
    (gaussian, 10_000_000, 128),
]

# Each contender takes the rows, as an array or a tensor, and returns its ways to search. Each
# returns the numbers of the nearest rows on the host, and so has waited for the device.


def nearkin(X, device):
    model = NearestNeighbors(n_neighbors=K, device="cuda").fit(X)
    return [partial(model.kneighbors, return_distance=False)]


def pytorch(dtype, X, device):
    """A product and `topk`, as people write it, in each size of chunk."""
    X = torch.as_tensor(X, device=device).to(dtype)
    squares = torch.linalg.vector_norm(X, dim=1) ** 2

    def search(chunk, queries):
        found = []
        for some in torch.as_tensor(queries, device=device).to(dtype).split(chunk[0]):
            scores, rows = [], []
            for start in range(0, len(X), chunk[1]):
                part = slice(start, start + chunk[1])
                products = torch.addmm(squares[part], some, X[part].T, alpha=-2)
                lowest = products.topk(min(K, products.shape[1]), largest=False, sorted=False)
                scores.append(lowest.values)
                rows.append(lowest.indices + start)
            nearest = torch.cat(scores, 1).topk(K, largest=False).indices
            found.append(torch.cat(rows, 1).gather(1, nearest))
        return torch.cat(found).cpu().numpy()

    return [partial(search, chunk) for chunk in CHUNKS]


def flashlib(dtype, X, device):
    from flashlib.primitives.knn import flash_knn

    X = torch.as_tensor(X, device=device).to(dtype)

    def search(queries):
        queries = torch.as_tensor(queries, device=device).to(dtype)
        return flash_knn(queries[None], X[None], K, return_distances=False)[0].cpu().numpy()

    return [search]


def contenders():
    yield "nearkin", nearkin
    yield "PyTorch float32", partial(pytorch, torch.float32)
    yield "PyTorch float16", partial(pytorch, torch.float16)
    if importlib.util.find_spec("flashlib"):
        yield "FlashLib float32", partial(flashlib, torch.float32)
        yield "FlashLib bfloat16", partial(flashlib, torch.bfloat16)


def measured(fit, on_host, on_device):
    """The rows found, and the times of a later search and of a first from either side."""
    device, searches = on_device[0].device, fit(on_device[0], on_device[0].device)
    found = [search(on_host[1]) for search in searches][-1]  # These calls compile.
    fastest = int(np.argmin([seconds(partial(search, on_host[1])) for search in searches]))
    later = best(partial(searches[fastest], on_host[1]))
    del searches
    firsts = (
        best(lambda X=X, queries=queries: fit(X, device)[fastest](queries))
        for X, queries in (on_host, on_device)
    )
    return found, [later, *firsts]


def lines(kind, count, columns, query_count=QUERIES):
    random = torch.Generator(devices.opened("cuda")[0]).manual_seed(0)
    on_device = kind(count + query_count, columns, random).split(count)
    on_host, exact = [part.cpu().numpy() for part in on_device], None
    for name, fit in contenders():
        found, times = measured(fit, on_host, on_device)
        if exact is None:
            exact, on_cpu = found, NearestNeighbors(n_neighbors=K).fit(on_host[0])
            checked = on_cpu.kneighbors(on_host[1][:CHECKED_QUERIES], return_distance=False)
            if not np.array_equal(checked, exact[:CHECKED_QUERIES]):
                raise AssertionError("the neighbours differ from the CPU's")
        wrong = (np.sort(found) != np.sort(exact)).any(axis=1).mean()
        cells = f"{kind.__name__} {count:,} x {columns}", name, *(f"{time:.3g}" for time in times)
        yield f"| {' | '.join(cells)} | {query_count / times[0]:,.0f} | {wrong:.1%} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    if obstacle := devices.obstacle_to("cuda") or "is only imitated" * devices.is_interpreted():
        parser.exit(1, f"The device 'cuda' {obstacle}\n")
    if not options.skip_tests:
        subprocess.run([sys.executable, "-m", "pytest", "tests/gpu"], cwd=ROOT, check=True)
    table = [
        "| rows | search | later search | first, from the host | first, from CUDA tensors "
        "| queries a second | with a wrong neighbour |",
        "|---|---|---|---|---|---|---|",
    ]
    for case in CASES:
        for line in lines(*case):
            print(line, flush=True)
            table.append(line)
    table.append(
        f"\nMeasured on an {torch.cuda.get_device_name()} with {os.cpu_count()} CPU cores; "
        f"PyTorch {torch.__version__}, Triton {triton.__version__}."
    )
    report.write("gpu", "\n".join(table), ROOT / "docs" / "gpu.md")


if __name__ == "__main__":
    main()
