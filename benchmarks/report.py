"""Writes the measured tables into the docs."""

import os
import re
import statistics
from importlib import metadata
from pathlib import Path

from llvmlite import binding
from threadpoolctl import threadpool_info

from nearkin.kernels import cpu

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PACKAGES = ("numba", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "scipy", "pykdtree")


def line(row):
    rows, columns, queries = row.shape
    peer = row.fastest_peer + " (inexact)" * (row.fastest_peer in row.inexact)
    sklearn = f"{row.peers['scikit-learn']:.3g}" if "scikit-learn" in row.peers else ""
    return (
        f"| {row.case} | {rows:,} x {columns:,}, {queries:,} | {row.nearkin:.3g} "
        f"| {sklearn} | {row.peers[row.fastest_peer]:.3g} {peer} "
        f"| **{row.ratio:.{1 if row.ratio >= 0.95 else 2}f}x** |"
    )


def setting():
    installed = {package.name: package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    return (
        f"Measured on {os.cpu_count()} cores ({binding.get_host_cpu_name()}), with nearkin's "
        f"`{cpu.fastest().name}` tiles and OpenBLAS's {' and '.join(sorted(kernels))} kernels; "
        f"{versions}."
    )


def table(rows):
    mean = statistics.geometric_mean(row.ratio for row in rows)
    memory = "\nPeak memory on {}: {:,.0f} MB, against scikit-learn's {:,.0f} MB."
    return "\n".join([
        "| case | rows x columns, queries | nearkin | scikit-learn | fastest peer | ratio |",
        "|---|---|---|---|---|---|",
        *map(line, rows),
        "",
        f"Geometric mean of the ratios: **{mean:.1f}x**. {setting()}",
        *(memory.format(row.case, *row.megabytes) for row in rows if row.megabytes),
    ])  # fmt: skip


def write(name, text, path=PAGE):
    """Replaces what stands between the page's `<!-- name -->` and the next `<!-- end -->`."""
    pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page, count = pattern.subn(lambda _: text + "\n", path.read_text(encoding="utf-8"), 1)
    if count != 1:
        raise ValueError(f"{path} has no place for the table {name!r}")
    path.write_text(page, encoding="utf-8")
