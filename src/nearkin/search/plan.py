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
from nearkin.search.scan import Scan
from nearkin.search.screen import Screen
from nearkin.search.tree import Tree
from nearkin.search.twins import Twins

Recipe = Callable[[], Finder | None]  # None if a closer look shows that it would not pay.
Plan = Callable[[Points, int], list[Recipe]]  # (points, threads)

# Above this p the scan bounds a norm by the largest gap, as its powers leave float32's range.
LARGEST_SCAN_P = 12


def automatic(points: Points, thread_count: int) -> list[Recipe]:
    if points.metric.norm is not None and _tree_is_faster(points):
        return tree(points, thread_count)
    return scan(points, thread_count)


def exhaustive(points: Points, thread_count: int) -> list[Recipe]:
    return [lambda: Exhaustive(points)]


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
    return points.values.shape[1] <= 10
