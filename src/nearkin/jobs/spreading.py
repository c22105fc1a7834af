"""The commands' work on a Dask cluster, whose workers read the Parquet files themselves."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import dask
import numpy as np
import polars as pl

from nearkin.cluster import blocks, votes
from nearkin.cluster.blocks import Blocks, constant, task
from nearkin.cluster.holding import ShardedLeavingOut, chunked_rows
from nearkin.cluster.shards import current_client
from nearkin.jobs.dataset import ColumnOptions, Dataset, labelled, prepare, read_groups
from nearkin.jobs.model import TableModel
from nearkin.jobs.training import Training
from nearkin.search.duplicates import NO_GROUPS
from nearkin.selection.trials import Data, Means
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div
from nearkin.support.sparse import Rows
from nearkin.tables.formats import Parquet, files_of, is_parquet
from nearkin.tables.schema import Schema
from nearkin.tables.spelling import DistinctCells
from nearkin.tables.table import Table
from nearkin.tables.values import MISSING_SPELLINGS, Conventions
from nearkin.voting.classify import Outputs, classify
from nearkin.voting.counting import Outcome
from nearkin.voting.rules import checked_vote_settings
from nearkin.voting.targets import ClassTargets

# What each column is, is decided on evenly spaced rows with up to this many cells.
SAMPLE_CELLS = 2**24

# A shard has up to this many cells.
SHARD_CELLS = 2**23


def prepare_in_chunks(source: str, options: ColumnOptions) -> Dataset:
    """The client holds a sample of the table, and every row's label and group."""
    files = Parquet(files_of(source) or _one_file(source))
    workers = max(len(current_client().nthreads()), 1)
    most = min(SHARD_CELLS // len(files.names), ceil_div(files.row_count, 2 * workers))
    shared, parts = constant(files), threads.split(files.row_count, most)
    step = ceil_div(files.row_count * len(files.names), SAMPLE_CELLS)
    if not parts:
        raise ValueError("The table has a header but no rows.")

    sample = prepare(_fetch(shared, [slice(one.start, one.stop, step) for one in parts]), options)
    schema, label = sample.schema, str(sample.schema.label)
    group, na = options.group and sample.table.find(options.group), options.conventions.na
    keys = _fetch(shared, parts, [label, group] if group else [label])
    classes, label_notes = labelled(
        label, DistinctCells.of(keys.frame[label], [*MISSING_SPELLINGS, *na])
    )
    keys = keys.where(classes.is_labelled)

    masks = [classes.is_labelled[part] for part in parts]
    encoded = [
        task(partial(_encoded, schema, options.conventions, part, mask), shared)
        for part, mask in zip(parts, masks, strict=True)
    ]
    rows: Any = chunked_rows(
        Blocks(encoded, [int(mask.sum()) for mask in masks]), len(schema.outputs())
    )
    notes = sample.notes if step == 1 else _notes_on_all(sample.notes, label_notes, step)
    data = Data(rows, classes.labels, read_groups(keys, group, na) if group else NO_GROUPS)
    return Dataset(data, schema, keys, notes, sample.data)


def _notes_on_all(sample_notes: list[str], label_notes: list[str], step: int) -> list[str]:
    """What was said of the sample's labels gives way to what holds for all of them."""
    others = [
        one for one in sample_notes if "without a label" not in one and one not in label_notes
    ]
    return [f"decided what the columns are from one row in {step:,}", *label_notes, *others]


def _one_file(source: str) -> list[str]:
    if not (Path(source).is_file() and is_parquet(Path(source))):
        raise ValueError(f"With --scheduler the table must be Parquet, which {source} is not.")
    return [str(Path(source).absolute())]


def _fetch(files: Any, parts: list[slice], columns: list[str] | None = None) -> Table:
    tables = dask.compute(
        *(task(partial(Parquet.rows, rows=part, columns=columns), files) for part in parts)
    )
    frame, lines = pl.concat([one.frame for one in tables]), [one.lines for one in tables]
    return replace(tables[0], frame=frame, lines=np.concatenate(lines))


def _encoded(
    schema: Schema, conventions: Conventions, part: slice, is_kept: Array, files: Parquet
) -> Array:
    return schema.encode(files.rows(part).where(is_kept), conventions).X


def sharded_model(training: Training) -> TableModel:
    """It votes on the shards, and has no index of its own."""
    dataset, (space, weights, k), voting = training.dataset, training.setting, training.voting
    shards = ShardedLeavingOut(dataset.data, Means(device=dataset.device)).shards(space)
    voters = ClassTargets(dataset.data.labels, voting.class_weight)
    rules = checked_vote_settings(k, weights, voting.ties, voting.tie_break)
    outcomes = partial(votes.outcomes, shards, votes.Classes.of(voters), rules=rules)
    return TableModel(
        dataset.schema, [training.choice.transform], cast(Any, shards), voters, rules,
        dataset.table.lines, dataset.table.line_word, partial(_gathered, outcomes),
    )  # fmt: skip


def on_workers(model: TableModel) -> TableModel:
    """The same model, which every worker is sent once."""
    (shared,) = dask.persist(constant((model.index, model.voters, model.rules)))

    def outcomes(queries: Blocks, wanted: Outputs) -> Blocks:
        pairs = zip(queries.parts, queries.slices(), strict=True)
        parts = [
            task(partial(_vote, wanted.of_queries(rows)), shared, part) for part, rows in pairs
        ]
        return Blocks(parts, queries.sizes)

    return replace(model, elsewhere=partial(_gathered, outcomes))


def _vote(wanted: Outputs, model: Any, queries: Rows) -> Outcome:
    index, voters, rules = model
    return classify(index, [voters], queries, rules, 1, wanted)[0]


def _gathered(outcomes: Callable[..., Blocks], queries: Rows, wanted: Outputs) -> Outcome:
    return votes.end_to_end(
        dask.compute(*outcomes(blocks.of_queries(queries), wanted=wanted).parts)
    )
