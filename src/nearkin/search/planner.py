"""Chooses a searcher by its cost, and builds it only once that pays.

A *plan* is a searcher that may not have been built yet, with a forecast of its cost. The `Planner`
holds a list of plans and picks the cheapest for each search. A query that one searcher abandons
goes on to a later plan, and the last plan never abandons a query.

After those two classes come the strategies, which list the plans for some rows. The full order is
bit scan, k-d tree, projected 8-bit scan, 8-bit scan, float32 scan, brute force. The rest of the
file makes the plans of the scans, including the GPU's. Some of them first *calibrate* on a sample,
to choose a projection or an 8-bit grid and to sharpen the forecast.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nearkin.kernels.tiles import PORTABLE_TILES, Tile, TileSet, fastest_tiles
from nearkin.search import costs, duplicates, projection
from nearkin.search.bits import bit_scan
from nearkin.search.bounds import SAMPLE_ROWS, Screen
from nearkin.search.brute import Blockwise, Exhaustive, Precomputed
from nearkin.search.costs import Cost
from nearkin.search.duplicates import Duplicates, RowWeights
from nearkin.search.kdtree import Tree, expected_steps, fewest_steps, probing_time
from nearkin.search.quantize import FloatQuantizer, GridChooser
from nearkin.search.scan import Scan
from nearkin.search.searcher import Points, Searcher
from nearkin.search.sparse import InvertedIndex, SparseExhaustive
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.device_rows import DeviceRows
from nearkin.support.sparse import SparseRows


@dataclass(eq=False)
class Plan:
    """A way to search, with its expected cost.

    `make` returns the searcher. It may instead look at a sample and return a better-informed plan
    to replace this one, or None to withdraw it.
    """

    make: Callable[[], Searcher | Plan | None]
    cost: Cost = Cost()  # noqa: RUF009
    searcher: Searcher | None = None
    forgone_savings: float = 0.0  # The time that it would have saved so far.

    def price(self, query_count: int) -> float:
        """Returns the time for a search, plus any build time not yet offset by forgone savings."""
        unpaid = 0.0 if self.searcher else max(self.cost.build - self.forgone_savings, 0.0)
        return unpaid + self.cost.of_search(query_count)


class Planner:
    """Picks among the plans for the training rows below `covered`.

    A search takes the plan that is cheapest for it. The time that a plan would have saved counts
    towards building it, so no pattern of calls costs much more than twice the best choice.
    """

    def __init__(self, duplicates: Duplicates, plans: list[Plan], covered: int) -> None:
        self.duplicates = duplicates
        self.covered = covered
        self.plans: list[Plan | None] = list(plans)
        self._locks = threads.PerProcessLock()
        self._pooled: dict[bool, RowWeights] = {}

    def choose(self, start: int, query_count: int) -> tuple[int, Searcher]:
        """Returns the position and searcher of the cheapest plan from `start` on."""
        with self._locks.own():
            while True:
                open_plans = {
                    position: plan
                    for position, plan in enumerate(self.plans)
                    if plan and position >= start
                }
                position = min(
                    open_plans, key=lambda position: open_plans[position].price(query_count)
                )
                if searcher := open_plans[position].searcher:
                    break
                self._make(position, open_plans[position])
            spent = open_plans[position].cost.of_search(query_count)
            for plan in open_plans.values():
                plan.forgone_savings += max(spent - plan.cost.of_search(query_count), 0.0)
            return position, searcher

    def _make(self, position: int, plan: Plan) -> None:
        made = plan.make()
        if not isinstance(made, Searcher):
            if made:
                made.forgone_savings = plan.forgone_savings
            self.plans[position] = made
            return
        # Later searchers served until this one was built, and would now only take up memory.
        for later in filter(None, self.plans[position + 1 :]):
            later.searcher, later.forgone_savings = None, 0.0
        plan.searcher = made

    def row_weights(self, weights: Array, groups: Array, keep_ties: bool) -> RowWeights:
        """Returns the row weights for a search. Duplicates are pooled if ties are kept."""
        if not keep_ties:
            return duplicates.row_by_row(self.duplicates, weights)._replace(groups=groups)
        is_weighted = len(weights) > 0
        if is_weighted not in self._pooled:
            self._pooled[is_weighted] = duplicates.pooled(self.duplicates, weights, groups)
        return self._pooled[is_weighted]._replace(weights=weights, groups=groups)


Strategy = Callable[[Points, int], list[Plan]]  # (points, threads)

# Above this p, powers leave float32's range, so a scan screens by the largest difference instead.
LARGEST_SCAN_P = 12

# With up to this many columns a tree is assumed to prune well, and is not tried on a sample first.
FEW_COLUMNS = 4

# The number of sample rows on which an 8-bit grid is calibrated.
GRID_ROWS = 512


def without_index(points: Points) -> Searcher:
    """Returns the brute-force searcher that suits the metric and the rows."""
    if points.metric.is_precomputed:
        return Precomputed(points)
    if points.metric.pairwise:
        return Blockwise(points)
    return (SparseExhaustive if isinstance(points.values, SparseRows) else Exhaustive)(points)


def sparse(points: Points, thread_count: int) -> list[Plan]:
    """The strategy for sparse rows: an inverted index if the metric allows, then brute force."""
    if points.metric.norm in (1, 2):
        return [Plan(partial(InvertedIndex, points)), *exhaustive(points, thread_count)]
    return exhaustive(points, thread_count)


def exhaustive(points: Points, thread_count: int) -> list[Plan]:
    """The strategy that only uses brute force."""
    return [Plan(partial(without_index, points), costs.brute_force(points))]


def automatic(points: Points, thread_count: int) -> list[Plan]:
    """The default strategy, in which the tree and the scans compete on cost."""
    plans = []
    if points.metric.bits:  # This one is withdrawn if the rows turn out not to be bits.
        plans.append(Plan(partial(bit_scan, points, thread_count), costs.bit_scan(points)))
    if points.metric.norm is not None:
        plans.append(_tree_plan(points, thread_count))
    return plans + scan(points, thread_count)


def _tree_plan(points: Points, thread_count: int) -> Plan:
    make, cost = partial(Tree, points, thread_count), costs.tree(points, fewest_steps(points))
    if points.values.shape[1] <= FEW_COLUMNS:
        return Plan(make, cost)

    def probe() -> Plan:
        return Plan(make, costs.tree(points, expected_steps(points)))

    # A probe usually rules the tree out, so it waits until it is a small part of the time spent.
    # The other threads are idle meanwhile.
    return Plan(probe, cost._replace(build=cost.build + (2 + thread_count) * probing_time(points)))


def tree(points: Points, thread_count: int) -> list[Plan]:
    """The strategy that starts with the tree whatever it costs, if the metric can be screened."""
    if points.metric.norm is None:
        return exhaustive(points, thread_count)
    return [Plan(partial(Tree, points, thread_count)), *scan(points, thread_count)]


def scan(points: Points, thread_count: int) -> list[Plan]:
    """The strategy without a tree: the scans that suit the metric, then brute force."""
    scans = () if points.metric.norm is None else (projected_scan, byte_scan, float_scan)
    plans = (make(points, thread_count, fastest_tiles()) for make in scans)
    return [*filter(None, plans), *exhaustive(points, thread_count)]


def _scan_norm(points: Points) -> float:
    assert points.metric.norm is not None
    return points.metric.norm if points.metric.norm <= LARGEST_SCAN_P else math.inf


def float_scan(points: Points, thread_count: int, tiles: TileSet) -> Plan:
    """The plan for a scan of float32 codes."""
    tile = tiles.for_floats(_scan_norm(points))

    def make() -> Scan:
        screen = Screen(points, _scan_norm(points))
        centred = screen.sample.dtype != np.float32  # Float32 rows are exact as they are.
        screen.add(FloatQuantizer(screen.sample, screen.norm, np.float32, centred=centred))
        return Scan(screen, tile, thread_count)

    return Plan(make, costs.scan(points, points.values.shape[1], tile))


def byte_scan(points: Points, thread_count: int, tiles: TileSet) -> Plan | None:
    """The plan for a scan of 8-bit codes, or None if no 8-bit tile suits the norm and width."""
    tile = tiles.for_bytes(_scan_norm(points), points.values.shape[1])
    if tile is None:
        return None

    def calibrate() -> Plan:
        screen = _screen_for_bytes(points)
        return _byte_plan(screen, _centre(screen), tile, thread_count)

    return Plan(calibrate, costs.scan(points, points.values.shape[1], tile))


def projected_scan(points: Points, thread_count: int, tiles: TileSet) -> Plan | None:
    """The plan for an 8-bit scan of the leading principal directions.

    It is None unless the rows are many and wide, and the metric is screened by the Euclidean norm.
    """
    tile = tiles.for_bytes(2, projection.DIRECTIONS[-1])
    is_large = len(points.rows) >= 4 * projection.SAMPLE_ROWS
    columns = points.values.shape[1]
    if not (tile and is_large and columns >= projection.FEWEST_COLUMNS and points.metric.norm == 2):
        return None

    def calibrate() -> Plan | None:
        screen = Screen(points, 2.0, projection.SAMPLE_ROWS)
        if screen.sample.shape[1] < projection.FEWEST_COLUMNS:
            return None
        unit = _centre(screen)
        if not projection.is_promising(screen.sample):
            return None
        directions, candidate_ratio = projection.fastest_projection(
            screen.sample, points, lambda *choice: cost_of(*choice).query
        )
        screen.add(directions)
        make = partial(_byte_plan, screen, unit, tile, thread_count, candidate_ratio)
        return Plan(make, cost_of(screen.sample.shape[1], candidate_ratio))

    def cost_of(directions: int, candidate_ratio: float) -> costs.Cost:
        return costs.scan(points, directions, tile, 2 * candidate_ratio)

    hoped = cost_of(
        min(max(columns // 4, projection.DIRECTIONS[0]), projection.DIRECTIONS[-1]), 1.0
    )
    return Plan(
        calibrate, hoped._replace(build=hoped.build + 2 * projection.calibration_time(columns))
    )


def on_gpu(points: Points, thread_count: int, device: str) -> list[Plan]:
    """The plans for a GPU: its scan, and brute force there if the rows are nowhere else.

    They are given no cost and go first, because the user chose the device.
    """
    scan = gpu_scan(points, thread_count, device)
    if not isinstance(points.values, DeviceRows):
        return [scan] if scan else []
    from nearkin.search.gpu_scan import GpuExhaustive  # It loads PyTorch.

    return [*filter(None, [scan]), Plan(partial(GpuExhaustive, points, device, thread_count))]


def gpu_scan(points: Points, thread_count: int, device: str) -> Plan | None:
    """The plan for a GPU scan, or None if the GPU cannot screen these rows."""
    tile = PORTABLE_TILES.for_bytes(2, points.values.shape[1])
    if not (tile and points.metric.runs_on_gpu):
        return None

    def make() -> Searcher | None:
        from nearkin.search.gpu_scan import gpu_scan_if_it_fits  # It loads PyTorch.

        screen = _screen_for_bytes(points)
        unit = _centre(screen)
        chooser = GridChooser(screen.sample, 2.0, tile, unit)
        if _is_calibrated(points):  # The grid changes only how many rows are measured.
            codes, _ = chooser.fastest(
                points, lambda candidate_ratio, _: max(candidate_ratio.mean(), 1.0)
            )
        else:
            codes = chooser.codes(chooser.coarsest_gain())
        screen.add(codes)
        return gpu_scan_if_it_fits(screen, device, thread_count)

    return Plan(make)


def _screen_for_bytes(points: Points) -> Screen:
    return Screen(points, _scan_norm(points), GRID_ROWS if _is_calibrated(points) else 256)


def _is_calibrated(points: Points) -> bool:
    """Whether to try out several grids. With few rows that costs more than a poor grid does."""
    return len(points.rows) >= 16 * GRID_ROWS and points.metric.norm == 2


def _centre(screen: Screen) -> float:
    """Adds a stage that centres and scales the rows to float32, and returns its scale."""
    floats = FloatQuantizer(screen.sample[:SAMPLE_ROWS], screen.norm, np.float32, centred=True)
    screen.add(floats)
    return floats.scale


def _byte_plan(
    screen: Screen, unit: float, tile: Tile, thread_count: int, candidate_ratio: float = 1.0
) -> Plan:
    """Chooses an 8-bit grid as the screen's last stage, and returns the plan for scanning it.

    `candidate_ratio` is the number of rows per neighbour that the earlier stages let through.
    """
    screen = copy.copy(screen)  # After Ctrl-C, this may be called again with the same one.
    points, columns = screen.points, screen.sample.shape[1]
    chooser = GridChooser(screen.sample[:GRID_ROWS], screen.norm, tile, unit)
    cost = costs.scan(points, columns, tile)

    def pricing(added: Array, run: int) -> float:
        measure_time = added * candidate_ratio * costs.measure_time(points)
        capped = np.minimum(measure_time, costs.rescan_time(points, tile))
        return costs.scan_time(points, columns, tile, run) + float(capped.mean())

    if _is_calibrated(points):
        codes, price = chooser.fastest(points, pricing)
        cost = cost._replace(query=costs.select_time(points) + price)
    else:
        codes = chooser.codes(chooser.coarsest_gain())
    screen.add(codes)
    return Plan(partial(Scan, screen, tile, thread_count, codes.run), cost)
