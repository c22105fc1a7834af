"""The estimators' methods where the training rows or the queries are Dask collections."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import numpy as np

from nearkin.cluster import blocks
from nearkin.cluster.blocks import Blocks, Output, constant, task
from nearkin.cluster.holding import ChunkedRows, transformed_block
from nearkin.cluster.shards import Shards, task_threads
from nearkin.cluster.shortlists import Merged
from nearkin.cluster.votes import Classes
from nearkin.estimators import checks
from nearkin.metrics.transforms import LinearMap, Transform
from nearkin.search.index import SEARCH_PARAMS, queries_for
from nearkin.search.request import Request
from nearkin.support.arrays import Array
from nearkin.support.sparse import is_sparse
from nearkin.support.validation import as_numbers, is_lazy


def shards_for(model: Any, X: Any, y: Any, sample_weight: Any) -> Shards:
    blocks.width_of(X)
    settings = {name: getattr(model, name) for name in SEARCH_PARAMS}
    return Shards(blocks.of_collection(X), y, sample_weight, settings)


def query_blocks(model: Any, X: Any) -> Blocks:
    checks.check_names(model, X)
    if is_lazy(X):
        checks.check_width(model, np.empty((0, blocks.width_of(X))))
        return blocks.of_collection(X)
    queries = queries_for(model._index, X)
    checks.check_width(model, queries)
    return blocks.of_queries(queries)


def chunked_queries(model: Any, X: Any) -> ChunkedRows:
    return ChunkedRows(query_blocks(model, X), model.n_features_in_)


def transformed(rows: ChunkedRows, transform: Transform) -> Any:
    width = len(transform.components) if isinstance(transform, LinearMap) else rows.width
    answers = rows.blocks.apply(partial(_transformed, transform, width))
    return blocks.as_arrays(answers, [Output(float, (width,))])[0]


def _transformed(transform: Transform, width: int, block: Any) -> tuple[Array]:
    return (transformed_block(transform, block) if block.shape[0] else np.empty((0, width)),)


def answers(
    model: Any,
    method: str,
    X: Any,
    request: Request,
    shapes: Sequence[tuple[Any, tuple[int, ...]]],
    **options: Any,
) -> Sequence[Any]:
    """Calls a method on each block of queries. The results are lazy unless X is in memory.

    `request` is the search that it makes, and `shapes` has each result's dtype and shape for a row.
    """
    outputs = [Output(*shape) for shape in shapes]
    queries = None if X is None else query_blocks(model, X)
    call = partial(_call, method, options, outputs)
    # The model may be changed or fitted again before the results are computed.
    twin, index = copy.copy(model), model._index
    twin.n_jobs = task_threads(model.n_jobs)
    vars(twin).pop("feature_names_in_", None)
    voters = vars(twin).get("_voters")
    if index.is_sharded:
        for name in ("_index", "_voters", "_booths"):
            vars(twin).pop(name, None)
        finish = partial(_call_on_merged, call, twin, voters and Classes.of(voters[0]))
        results = index.merged(queries, request).apply(finish)
    else:
        assert queries is not None
        index.totals.checked(request, False, sum(queries.sizes))
        shared = constant(twin)
        results = Blocks(
            [task(partial(_call_on_block, call), shared, part) for part in queries.parts],
            queries.sizes,
        )
    if X is None or is_lazy(X):
        return blocks.as_arrays(results, outputs)
    return [np.concatenate(parts) for parts in zip(*dask.compute(*results.parts), strict=True)]


def _call(
    method: str, options: dict[str, Any], outputs: list[Output], model: Any, X: Any, count: int
) -> Sequence[Array]:
    if not count:
        return [output.empty() for output in outputs]
    result = getattr(model, method)(X, **options)
    return [result] if isinstance(result, np.ndarray) else result


def _call_on_block(call: Any, model: Any, block: Any) -> Sequence[Array]:
    allows_nan = model._index.metric.allows_nan
    rows = block if is_sparse(block) else as_numbers(block, "X", allow_nan=allows_nan)
    return call(model, rows, block.shape[0])


def _call_on_merged(
    call: Any, model: Any, classes: Classes | None, merged: Merged
) -> Sequence[Array]:
    model = copy.copy(model)
    model._index = merged
    if classes:
        model._adopt_voters([classes.delegates(merged)])
    return call(model, None, merged.query_count)
