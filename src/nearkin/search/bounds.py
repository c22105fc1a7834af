"""Screens, and the proof that a screen never loses a neighbour.

A `Screen` maps rows to low-precision *codes* through a chain of *stages*. Searchers compute their
estimates from the codes. For each batch of queries the screen also gives a `Bound`, with which
`cutoff` turns a query's limit into the highest estimate that a neighbour can have.

Why a screen never loses a neighbour
------------------------------------
Let *length* be the p-norm for p >= 1, and the sum of p-th powers for p < 1. Both obey the triangle
inequality. A metric promises that two rows whose measure is m are, after its embedding, within
`gain * m**power + error` of each other in length. For a training row x and a query q, each stage T
promises

    length(Tx - Tq) <= gain * length(x - q) + error(x) + error(q).

    stage                           gain                    error
    ------------------------------  ----------------------  ----------------------------------
    column weights, or the factor   about 1                 float64 rounding, and the residual
      of a quadratic form W                                   of the factoring
    unit vectors, or points on      1                       rounding
      the globe
    float codes                     a power of two          rounding to float32
    principal directions            a bound on the largest  rounding of the product
                                      singular value
    8-bit codes                     grid steps per unit     the length of the rounding

Float codes are also clipped, and 8-bit codes are moved into a box or ball. Both only shorten
differences, so they add no error.

Stages compose: gains multiply, and earlier errors are multiplied by later gains. Let G be the total
gain, E the largest error of a training row, and e the error of the query and the metric together.
Then every row within the query's limit L has codes within `G * L**power + E + e` of the query's.
`Screen.bound` widens that for the rounding of the estimate, of the exact formula and of
the bound itself.

A searcher rejects a row only if its estimate is strictly above the resulting cutoff, so ties
survive. L is never below the final k-th measure, so a rejected row can neither beat the k-th
neighbour nor tie with it. A tree's box is no farther than any row in it, so the same cutoff serves
for boxes.

`tests/search/test_paths.py` checks every path against a naive oracle, and checks that those tests
fail when the bound is tightened.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiling import inlined, unsigned
from nearkin.kernels.reorder import gathered
from nearkin.metrics import embeddings
from nearkin.metrics.embeddings import EPSILON, Stage
from nearkin.search.searcher import Points
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div, evenly_spaced
from nearkin.support.device_rows import fetched

SAMPLE_ROWS = 64

# Above every estimate, and finite in float32.
NO_CUTOFF = 1e38


class Bound(NamedTuple):
    """The constants that turn a limit into a cutoff, for a batch of queries.

    A row within `limit` of a query has an estimate of at most

        (gain * (scale * limit**inner) + errors[query])**outer + offsets[query].

    `gain` and `scale` are kept apart because their product overflows for rows near 1e-308.
    """

    gain: float
    inner: float
    outer: float
    errors: Array
    offsets: Array
    scale: float = 1.0


def for_products(bound: Bound, offsets: Array) -> Bound:
    """Adapts a bound to a product tile, which estimates half a squared distance plus an offset."""
    root_half = math.sqrt(0.5)
    return bound._replace(
        gain=bound.gain * root_half, errors=bound.errors * root_half, offsets=offsets
    )


@inlined
def cutoff(bound: Bound, query: int, limit: float) -> float:
    """Returns `uncapped_cutoff`, capped so that it is finite in float32."""
    highest = uncapped_cutoff(bound, query, limit)
    return highest if highest < NO_CUTOFF else NO_CUTOFF  # A bound that is NaN rejects nothing.


@inlined
def uncapped_cutoff(bound: Bound, query: int, limit: float) -> float:
    """Returns the highest estimate that a row within `limit` of the query can have."""
    if limit < 0:
        return -math.inf
    length = bound.gain * (bound.scale * _power(limit, bound.inner)) + bound.errors[unsigned(query)]
    return _power(length, bound.outer) + bound.offsets[unsigned(query)]


@inlined
def _power(base: float, exponent: float) -> float:
    if exponent == 1:
        return base
    if exponent == 0.5:
        return math.sqrt(base)
    return base * base if exponent == 2 else math.pow(base, exponent)


class Screen:
    """A chain of stages from rows to codes, which keeps track of the error that they add.

    Lengths are taken in the p-norm with p = `norm`. That may be above the metric's own p if the
    metric's is at least 1, since a higher p only shortens lengths.
    """

    def __init__(self, points: Points, norm: float, sample_rows: int = SAMPLE_ROWS) -> None:
        self.points = points
        self.norm = norm
        self.stages: list[Stage] = []
        self.row_error = 0.0
        # Some training rows, mapped by the stages so far. The next stage is fitted to them.
        self.sample = fetched(
            points.values[points.rows[evenly_spaced(len(points.rows), sample_rows)]]
        )
        if points.metric.embedding:
            self.add(points.metric.embedding.fit(self.sample))

    def add(self, stage: Stage) -> None:
        self.stages = [*self.stages, stage]  # A new list, as copies of the screen share the old.
        self.sample, _ = stage.apply(self.sample, as_query=False)

    def encode(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        """Returns the codes of some rows, and each row's error."""
        values, errors = self.stages[0].apply(values, as_query=as_query)
        for stage in self.stages[1:]:
            values, added = stage.apply(values, as_query=as_query)
            errors = errors * stage.gain + added
        return values, errors

    def encode_rows(
        self,
        rows: Array,
        store: Callable[[slice, Array], None],
        thread_count: int,
        multiple: int = 1,
    ) -> None:
        """Encodes training rows, and records their largest error in `row_error`.

        It calls `store(block, codes)` for slices of `rows` that start at a multiple of `multiple`.
        """
        values = self.points.values

        def encode_block(block: slice) -> float:
            block = slice(block.start * multiple, min(block.stop * multiple, len(rows)))
            codes, errors = self.encode(gathered(values, rows[block]), as_query=False)
            store(block, codes)
            return float(errors.max())

        blocks = threads.row_blocks(ceil_div(len(rows), multiple), values.shape[1] * multiple)
        self.row_error = max(self.row_error, *threads.run_each(encode_block, blocks, thread_count))

    def encode_queries(self, queries: Array) -> tuple[Array, Bound]:
        """Returns the queries' codes, and their bound against the training rows encoded so far."""
        codes, errors = self.encode(queries, as_query=True)
        return codes, self.bound(errors, codes.shape[1], is_float=codes.dtype.kind == "f")

    def bound(self, errors: Array, columns: int, *, is_float: bool) -> Bound:
        """The bound for queries whose codes have these errors, and this many columns."""
        metric, width = self.points.metric, self.points.values.shape[1]
        *others, scale = sorted(stage.gain for stage in self.stages)
        gain = math.prod(others)
        # The slack covers rounding in the exact formula, in this bound and in a float32 estimate.
        slack = 1 + (width + 64) * 16 * EPSILON
        if is_float:
            slack += (columns + 8) * 2.0**-22
        underflow = np.full(len(errors), columns * 2.0**-120)
        # Each term of the exact formula may also underflow.
        formula_error = metric.error + (width * math.ulp(0.0)) ** metric.power
        errors = (errors + self.row_error + gain * (scale * formula_error)) * slack
        outer = embeddings.estimate_power(self.norm)
        gain *= metric.gain * slack
        return Bound(gain, metric.power, outer, errors, underflow, scale)
