"""Every way through the engine, each forced."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from nearkin.kernels import cpu
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.kernels.tiles import TileSet
from nearkin.model.model import Model
from nearkin.search import planner, results
from nearkin.search.index import LocalIndex, SearchSettings
from nearkin.search.planner import Plan
from nearkin.search.request import Request
from nearkin.voting.classify import Outputs


def forced(plans):
    """With no costs to tell them apart, a planner takes its plans in order."""
    return [Plan(partial(_made, one)) for one in plans if one]


def _made(one):
    made = one.make()
    return _made(made) if isinstance(made, Plan) else made


def scans(points, threads, plans, isa):
    if points.metric.norm is None:
        return planner.exhaustive(points, threads)
    return forced(make(points, threads, TileSet(isa)) for make in plans)


PATHS = {"exhaustive": planner.exhaustive, "automatic": planner.automatic}
PATHS["tree"] = lambda points, threads: forced(planner.tree(points, threads))
for isa in cpu.available():
    PATHS[f"bytes-{isa.name}"] = partial(
        scans, plans=[planner.byte_scan, planner.float_scan], isa=isa
    )
    PATHS[f"floats-{isa.name}"] = partial(scans, plans=[planner.float_scan], isa=isa)


def built(X, metric, path, weights=UNWEIGHTED, threads=1):
    """Built at once: left to itself, an index this small would never build a searcher."""
    index = LocalIndex(X.copy(), metric, weights, PATHS.get(path, path))
    index.build(threads)
    return index


def nearest_rows(index, queries, k, threads):
    return results.nearest(index.prepare_search(queries, Request(k), threads))


def rows_within(index, queries, radius, by_distance, threads):
    """The starts of the queries' entries, and the entries' distances and rows."""
    search = index.prepare_search(queries, Request(radius=index.metric.measure_at(radius)), threads)
    starts, measures, rows = results.collected(search, by_distance)
    return SimpleNamespace(starts=starts, distances=index.metric.distances(measures), rows=rows)


def outcome_of(index, targets, queries, vote, threads=1, only=None):
    """With probabilities, for one column of labels."""
    model = Model(index, SearchSettings(), (targets,), n_jobs=threads)
    (outcome,) = model.sweep(queries, [vote], np.array([vote.n_neighbors]), Outputs(True), only)
    return outcome.at(0)
