"""Measures what a search makes of the machine: its threads, its memory and the CPU's peak."""

from dataclasses import replace
from functools import partial

import numpy as np
from llvmlite import ir
from numba import njit, types
from threadpoolctl import threadpool_limits

from benchmarks import cases, kinds, peers
from benchmarks.timing import best, best_time, peak_megabytes
from nearkin import KNeighborsClassifier
from nearkin.kernels import cpu, terms, tiles
from nearkin.kernels.vectors import I32, I64, constant, fold, primitive

LARGE = (
    "cover_286k", "gaussian_3", "5_million_rows", "million_wide_queries", "1000_queries",
    "gaussian_32", "gaussian_128", "debian_minilm", "mnist", "embedded_1500", "lognormal_64",
    "gaussian_32_k200", "embedded_384_float64", "counts_128_uint8",
)  # fmt: skip


def _threads_and_memory(case, data):
    one, two = (replace(case, params={"n_jobs": count}) for count in (1, 2))
    gain = best_time(peers.nearkin, one, data) / best_time(peers.nearkin, two, data)
    training = data.X.size * max(data.X.itemsize, 4) / 1e6
    peak = peak_megabytes(peers.nearkin, two, data) - len(data.queries) * data.y.itemsize / 1e6
    return f"| {case.name} | {gain:.2f} | {training:,.1f} | {peak:,.1f} | {peak / training:.1f} |"


def _peak_rate(tile):
    """Multiplications a second of the tile's instructions, with operands in the first cache."""
    registers, words, rounds = tile.isa.registers, 32, 100_000

    @primitive(types.none)
    def multiply(builder: ir.IRBuilder, memory):
        def step(turn, totals):
            at = memory.at(builder.and_(turn, I64(words - 1)), tile.panel_rows)
            rows = [at.at(r, tile.lanes).load(tile.lanes) for r in range(registers)]
            queries = [at.at(q).broadcast(tile.lanes) for q in range(1, 1 + tiles.TILE_QUERIES)]
            pairs = [(row, query) for query in queries for row in rows]
            return [
                tile.step(total, *pair, None) for total, pair in zip(totals, pairs, strict=True)
            ]

        zeros = [constant(builder, I32, tile.lanes, 0)] * (registers * tiles.TILE_QUERIES)
        for place, total in enumerate(fold(I64(0), I64(words * rounds), zeros, step)):
            memory.at(place, tile.lanes).store(total)

    run = partial(njit(lambda memory: multiply(memory)), np.ones(words * tile.panel_rows, np.int32))
    return words * rounds * 4 * tile.panel_rows * tiles.TILE_QUERIES / best(run)


def _scan_rate(columns):
    X, y, queries = cases.generated(kinds.gaussian, 50_000, columns, 3000, "float32")
    model = KNeighborsClassifier(cases.K, n_jobs=1).fit(X, y)
    return X.size * len(queries) / best(partial(model.predict, queries))


def _matrix_rate():
    square = np.ones((2000, 2000), np.float32)
    with threadpool_limits(1):
        return 2000**3 / best(lambda: square @ square)


def lines(folder):
    yield "| case | two threads over one | training MB | peak MB | peak over training |"
    yield "|---|---|---|---|---|"
    by_name = {case.name: case for suite in cases.SUITES.values() for case in suite}
    for name in LARGE:
        if data := by_name[name].load(folder):
            yield _threads_and_memory(by_name[name], data)
    peak = _peak_rate(tiles.byte_tile(cpu.fastest(), terms.SQUARES))
    shares = ", ".join(
        f"{_scan_rate(columns) / peak:.0%} at {columns}" for columns in (32, 128, 512)
    )
    yield (
        f"\nOne core's 8-bit peak is {peak / 1e9:.0f} billion multiplications a second, and its "
        f"float32 matrix product does {_matrix_rate() / 1e9:.0f} billion. A whole `predict` on "
        f"Gaussian rows reaches this share of the peak: {shares} columns."
    )
