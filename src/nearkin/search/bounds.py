"""A chain of stages from the user's rows to a screen's codes, and the bound that it proves.

docs/architecture.md has the proof.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiling import inlined, unsigned
from nearkin.metrics import embeddings
from nearkin.metrics.embeddings import EPSILON, Stage
from nearkin.search.searcher import Points
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div, evenly_spaced

SAMPLE_ROWS = 64

# Above every estimate, and finite in float32.
NO_CUTOFF = 1e38


class Bound(NamedTuple):
    """A row within `limit` of a query has an estimate of at most

    (gain * (scale * limit**inner) + errors[query])**outer + offsets[query].

    For rows near 1e-308, `gain * scale` is past the range of a float64, so the two stay apart.
    """

    gain: float
    inner: float
    outer: float
    errors: Array
    offsets: Array
    scale: float = 1.0


@inlined
def cutoff(bound: Bound, query: int, limit: float) -> float:
    highest = reach(bound, query, limit)
    return highest if highest < NO_CUTOFF else NO_CUTOFF  # A bound that is NaN rejects nothing.


@inlined
def reach(bound: Bound, query: int, limit: float) -> float:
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
    """`norm` may be above the metric's own p >= 1, since that only shortens lengths."""

    def __init__(self, points: Points, norm: float, sample_rows: int = SAMPLE_ROWS) -> None:
        self.points = points
        self.norm = norm
        self.stages: list[Stage] = []
        self.row_error = 0.0
        # Some training rows as the stages so far leave them, for fitting the next.
        self.sample = points.values[points.rows[evenly_spaced(len(points.rows), sample_rows)]]
        if points.metric.embedding:
            self.add(points.metric.embedding.fit(self.sample))

    def add(self, stage: Stage) -> None:
        self.stages = [*self.stages, stage]  # A copy of the screen keeps its own.
        self.sample, _ = stage.apply(self.sample, as_query=False)

    def encode(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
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
        """Calls `store(block, codes)` for blocks of `rows` that start on a `multiple`."""
        values = self.points.values

        def encode_block(block: slice) -> float:
            block = slice(block.start * multiple, min(block.stop * multiple, len(rows)))
            codes, errors = self.encode(values.take(rows[block], axis=0), as_query=False)
            store(block, codes)
            return float(errors.max())

        blocks = threads.row_blocks(ceil_div(len(rows), multiple), values.shape[1] * multiple)
        self.row_error = max(self.row_error, *threads.run_each(encode_block, blocks, thread_count))

    def encode_queries(self, queries: Array) -> tuple[Array, Bound]:
        codes, errors = self.encode(queries, as_query=True)
        metric, columns = self.points.metric, codes.shape[1]
        *others, scale = sorted(stage.gain for stage in self.stages)
        gain = math.prod(others)
        # The exact formula rounds too, as do this bound and a float32 estimate's differences and sum.
        slack = 1 + (queries.shape[1] + 64) * 16 * EPSILON
        if codes.dtype.kind == "f":
            slack += (columns + 8) * 2.0**-22
        underflow = np.full(len(queries), columns * 2.0**-120)
        # Each term of the exact formula may also underflow.
        formula_error = metric.error + (queries.shape[1] * math.ulp(0.0)) ** metric.power
        errors = (errors + self.row_error + gain * (scale * formula_error)) * slack
        outer = embeddings.estimate_power(self.norm)
        gain *= metric.gain * slack
        return codes, Bound(gain, metric.power, outer, errors, underflow, scale)
