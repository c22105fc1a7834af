"""Chooses the finders for some rows, by a look at them.

A plan is a ladder of recipes. Queries that one finder abandons go on to the next, which is built
only then. The last never abandons a query.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from nearkin.arrays import evenly_spaced
from nearkin.kernels import cpu, terms, tiles
from nearkin.kernels.cpu import InstructionSet
from nearkin.search import census, projection
from nearkin.search.byte_codes import ByteCodes
from nearkin.search.collector import new_collector
from nearkin.search.exhaustive import Exhaustive
from nearkin.search.finder import Finder, Points
from nearkin.search.float_codes import FloatCodes
from nearkin.search.inverted import Inverted
from nearkin.search.scan import Scan
from nearkin.search.screen import Screen
from nearkin.search.sparse_pairs import SparseExhaustive
from nearkin.search.tree import Tree
from nearkin.search.twins import NONE, Twins
from nearkin.search.unscreened import Blockwise, Precomputed
from nearkin.sparse import SparseRows

Recipe = Callable[[], Finder | None]  # None if a closer look shows that it would not pay.
Plan = Callable[[Points, int], list[Recipe]]  # (points, threads)

# Above this p the scan bounds a norm by the largest gap, as its powers leave float32's range.
LARGEST_SCAN_P = 12

# Queries that try out a small tree.
PROBES = 24


def without_index(points: Points) -> Finder:
    if points.metric.is_precomputed:
        return Precomputed(points)
    if points.metric.pairwise:
        return Blockwise(points)
    return (SparseExhaustive if isinstance(points.values, SparseRows) else Exhaustive)(points)


def sparse(points: Points, thread_count: int) -> list[Recipe]:
    if points.metric.norm in (1, 2):
        return [lambda: Inverted(points)]
    return exhaustive(points, thread_count)


def automatic(points: Points, thread_count: int) -> list[Recipe]:
    if points.metric.norm is not None and _tree_is_faster(points):
        return tree(points, thread_count)
    return scan(points, thread_count)


def exhaustive(points: Points, thread_count: int) -> list[Recipe]:
    return [lambda: without_index(points)]


def tree(points: Points, thread_count: int) -> list[Recipe]:
    if points.metric.norm is None:
        return exhaustive(points, thread_count)
    return [lambda: Tree(points, thread_count), *scan(points, thread_count)]


def scan(points: Points, thread_count: int, isa: InstructionSet | None = None) -> list[Recipe]:
    if points.metric.norm is None:
        return exhaustive(points, thread_count)
    rungs = (projected_scan, byte_scan, float_scan)
    return [functools.partial(rung, points, thread_count, isa or cpu.fastest()) for rung in rungs]


def _scan_norm(points: Points) -> float:
    assert points.metric.norm is not None
    return points.metric.norm if points.metric.norm <= LARGEST_SCAN_P else math.inf


def float_scan(points: Points, thread_count: int, isa: InstructionSet) -> Scan:
    screen = Screen(points, _scan_norm(points))
    centred = screen.sample.dtype != np.float32  # Float32 rows are exact as they are.
    screen.add(FloatCodes(screen.sample, screen.norm, np.float32, centred=centred))
    return Scan(screen, tiles.float_tile(isa, terms.family_of(screen.norm)), thread_count)


def byte_scan(points: Points, thread_count: int, isa: InstructionSet) -> Scan | None:
    tile = tiles.byte_tile(isa, terms.family_of(_scan_norm(points)))
    if tile is None or points.values.shape[1] > tiles.MAX_BYTE_COLUMNS:
        return None
    screen = Screen(points, _scan_norm(points))
    floats = FloatCodes(screen.sample, screen.norm, np.float32, centred=True)
    screen.add(floats)
    screen.add(ByteCodes(screen.sample, screen.norm, tile, floats.scale))
    return Scan(screen, tile, thread_count)


def projected_scan(points: Points, thread_count: int, isa: InstructionSet) -> Scan | None:
    tile = tiles.byte_tile(isa, terms.SQUARES)
    is_large = len(points.rows) >= 4 * projection.SAMPLE_ROWS
    is_wide = points.values.shape[1] >= projection.FEWEST_COLUMNS
    if not (tile and is_large and is_wide and points.metric.norm == 2):
        return None
    screen = Screen(points, 2.0, projection.SAMPLE_ROWS)
    if screen.sample.shape[1] < projection.FEWEST_COLUMNS:
        return None
    floats = FloatCodes(screen.sample[:256], 2.0, np.float32, centred=True)
    screen.add(floats)
    directions = projection.worthwhile_projection(screen.sample)
    if directions is None:
        return None
    screen.add(directions)
    screen.add(ByteCodes(screen.sample, 2.0, tile, floats.scale))
    return Scan(screen, tile, thread_count)


def _tree_is_faster(points: Points) -> bool:
    """Compares the nanoseconds that a query would take, by costs that benchmarks/plan.py checks."""
    count, columns = len(points.rows), points.values.shape[1]
    if columns <= 4 or count < 8 * PROBES:
        return True
    isa = cpu.fastest()
    has_bytes = tiles.byte_tile(isa, terms.family_of(_scan_norm(points))) is not None
    scan_time = 5000 + count * (0.8 + columns * (0.064 if has_bytes else 0.25)) / isa.lanes
    step_time = 35 + columns * points.values.itemsize * 0.9
    return _expected_steps(points) * step_time < scan_time


def _expected_steps(points: Points) -> float:
    """The nodes and leaves that a 10-neighbour query would visit, judged by a small tree.

    The more of the small tree a query visits, the higher the rows' effective dimension, and the
    faster the steps grow with the number of rows.
    """
    size = min(max(2**19 // points.values.shape[1], 1024), 4096)
    sample = points.values[points.rows[evenly_spaced(len(points.rows), size)]]
    rows = np.arange(PROBES, len(sample), dtype=np.int32)
    small = Tree(Points(sample, rows, points.metric), 1)
    everyone = census.row_by_row(Twins(), census.UNWEIGHTED)
    best = new_collector(math.inf, np.full(PROBES, NONE), 1.0, False, everyone, 64)
    steps = small.count_steps(sample[:PROBES].astype(np.float64), best) / PROBES
    visited_share = min(steps / np.count_nonzero(np.diff(small.walk.nodes.cuts)), 1.0)
    growth: float = (len(points.rows) / len(rows)) ** (0.1 + 0.8 * visited_share)
    return 2.4 * steps * growth
