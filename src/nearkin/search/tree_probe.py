"""Forecasts the nodes and leaves that a query would visit in a tree."""

import math

import numpy as np

from nearkin.arrays import evenly_spaced
from nearkin.search import census
from nearkin.search.collector import new_collector
from nearkin.search.finder import Points
from nearkin.search.tree import Tree
from nearkin.search.twins import NONE, Duplicates

PROBES = 24
ROWS_PER_LEAF = 20


def fewest_steps(points: Points) -> float:
    return 4 + math.log2(len(points.rows)) / 2


def _sample_size(points: Points) -> int:
    return max(min(2**19 // points.values.shape[1], len(points.rows) // 6, 4096), 512)


def probing_time(points: Points) -> float:
    return 500_000 + _sample_size(points) * (50 + 6 * points.values.shape[1])


def expected_steps(points: Points) -> float:
    """Judged by a small tree.

    The more of it a query visits, the higher the rows' effective dimension, and the faster the
    steps grow with the number of rows.
    """
    if len(points.rows) < 8 * PROBES:
        return fewest_steps(points)
    size = _sample_size(points)
    sample = points.values[points.rows[evenly_spaced(len(points.rows), size)]]
    rows = np.arange(PROBES, len(sample), dtype=np.int32)
    small = Tree(Points(sample, rows, points.metric), 1)
    everyone = census.row_by_row(Duplicates(), census.UNWEIGHTED)
    collector = new_collector(math.inf, np.full(PROBES, NONE), 1.0, False, everyone, 64)
    steps = small.count_steps(sample[:PROBES].astype(np.float64), collector) / PROBES
    visited_share = min(steps / np.count_nonzero(np.diff(small.traversal.nodes.cuts)), 1.0)
    growth: float = (len(points.rows) / len(rows)) ** (0.2 + 0.7 * visited_share)
    return min(steps * growth * points.k**0.36, len(points.rows) / ROWS_PER_LEAF)
