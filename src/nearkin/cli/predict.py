"""The `predict` command: writes a table back with predictions, a slice at a time."""

import contextlib
import dataclasses
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.cli.options import say
from nearkin.cli.terminal import reading_options, refuse_overwriting, run_options, start_progress
from nearkin.model.file import load_model
from nearkin.model.model import Model
from nearkin.model.reasons import Explanations
from nearkin.selection.tables import ids_in, unseen_notes
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.files import replacing
from nearkin.support.frames import frame_of, shown
from nearkin.support.progress import Progress
from nearkin.tables.read import read_slices
from nearkin.tables.schema import Schema
from nearkin.tables.table import Table, matching_names, unique_names
from nearkin.tables.values import Conventions, DecimalMarks
from nearkin.tables.vectors import is_vector_type
from nearkin.tables.write import Writer, parquet_writer, sheet_writer, text_writer
from nearkin.voting.classify import Outputs, blank_outcome
from nearkin.voting.explain import Explanation

# Rows are classified in parts with about this many numbers, in the encoding or the probabilities.
PART_CELLS = 2**22

# An explanation names at most this many voters.
MOST_VOTERS_SHOWN = 10

BINARY_WRITERS = {".parquet": parquet_writer, ".xlsx": sheet_writer}

# Delimited text under one of these names would only look damaged.
UNWRITTEN = {".xls", ".ods", ".npy", ".npz", ".arff", ".json", ".jsonl", ".sav", ".dta"}
UNWRITTEN |= {".gz", ".bz2", ".xz", ".zip"}


# A row counts as strange from this novelty on.
STRANGE = 0.99

Answers = dict[str, pl.Series]


class Extras(NamedTuple):
    """What to write beside the prediction and its share of the vote."""

    probabilities: bool = False
    explanations: bool = False
    are_text: bool = True  # If so, shares are written with the table's own decimal mark.
    coverage: float | None = None
    write_reasons: Writer | None = None
    keeps_vectors: bool = False


def predict(given: dict[str, Any]) -> None:
    output, reasons = given["output"], given["reasons"]
    for path in (output, reasons):
        refuse_overwriting(path, given["model"], *given["tables"])
        if _suffix(path) in UNWRITTEN:
            raise ValueError(f"Name the output .csv, .tsv, .parquet or .xlsx, not {_suffix(path)}.")
    if reasons and Path(reasons).resolve() == Path(output or "-").resolve():
        raise ValueError("The predictions and the reasons need different places. Give -o a name.")
    progress = start_progress()
    model = load_model(given["model"], run_options(given), on_cluster=bool(given["scheduler"]))
    assert model.schema is not None
    if given["proba"] and model.is_regressor:
        raise ValueError("--proba is for classes. For an interval around a number, use --coverage.")
    if given["coverage"]:
        model.held_out_record()
    how, conventions = reading_options(given, [column.name for column in model.schema.columns])
    how = dataclasses.replace(how, part="test" if given["test_set"] else None)
    slices, is_text = read_slices(given["tables"], how), _suffix(output) not in BINARY_WRITERS
    with contextlib.ExitStack() as stack:
        write = stack.enter_context(_writer(output, given["raw"]))
        write_reasons = stack.enter_context(_writer(reasons, given["raw"])) if reasons else None
        extras = Extras(
            given["proba"],
            given["explain"],
            is_text,
            given["coverage"],
            write_reasons,
            _suffix(output) == ".parquet",
        )
        notes = predict_into(write, model, slices, conventions, extras, progress)
    if (
        model.is_regressor
        and extras.coverage
        and not model.held_out_record().reaches(extras.coverage)
    ):
        notes.append("there are too few training rows for that coverage, so the ends are infinite")
    for note in notes:
        say(f"Note: {note}", err=True)


def _suffix(path: str | None) -> str:
    return Path(path or "").suffix.casefold()


@contextlib.contextmanager
def _writer(output: str | None, is_raw: bool) -> Iterator[Writer]:
    is_printed, suffix = output is None or output == "-", _suffix(output)
    with contextlib.nullcontext(sys.stdout.buffer) if is_printed else replacing(str(output)) as out:
        if suffix in BINARY_WRITERS:
            with BINARY_WRITERS[suffix](out) as write:
                yield write
        else:
            yield text_writer(out, "\t" if suffix == ".tsv" else None, is_raw)
        out.flush()


def predict_into(
    write: Writer,
    model: Model,
    slices: Iterable[Table],
    conventions: Conventions,
    extras: Extras,
    progress: Progress,
) -> list[str]:
    """Writes every row, then its prediction; an empty row gets none. Returns notes for the user."""
    schema = model.schema
    assert schema is not None
    notes: dict[str, None] = {}
    unseen, tally = Counter[str](), Counter[str]()
    written, width = 0, len(schema.outputs())
    width = max(width, len(model.classes)) if _needs_probabilities(model, extras) else width
    width *= 8 if extras.explanations or extras.write_reasons else 1
    for table in slices:
        notes |= dict.fromkeys(table.notes)
        has_commas = extras.are_text and DecimalMarks(table.frame, conventions).has_commas
        for part in threads.split(table.frame.height, PART_CELLS // width):
            piece = table.part(part)
            is_filled = ~piece.is_blank()
            encoded = schema.encode(piece.where(is_filled), conventions)
            notes |= dict.fromkeys(encoded.notes)
            unseen += encoded.unseen
            explains = len(encoded.X) and (extras.explanations or extras.write_reasons)
            reasons = model.explain(encoded.X)[0] if explains else []
            answers = _answers(model, encoded.X, reasons, extras, tally)
            if extras.write_reasons and len(reasons):
                filled = piece.where(is_filled)
                frame = _reasons_frame(model, filled, encoded.X, reasons, answers["prediction"])
                extras.write_reasons(_with_marks(frame, has_commas), frame.columns, table.separator)
            added = _with_marks(pl.DataFrame(answers), has_commas)
            write(*_side_by_side(*_shown(piece, schema, extras), added, is_filled), table.separator)
            written += len(is_filled)
            if progress.is_shown:
                say(f"{written:,} rows", err=True)
    if not written:
        raise ValueError("The table has a header but no rows.")
    return [*notes, *unseen_notes(unseen), *_tally_notes(tally)]


def _shown(table: Table, schema: Schema, extras: Extras) -> tuple[pl.DataFrame, Sequence[str]]:
    """The table's own columns as they are to be written back, and their header."""
    frame = schema.named(table).frame
    if table.absent_is_zero:  # Slices of such a file differ in their columns.
        names = schema.source_names
        return frame.select(
            pl.col(one) if one in frame else pl.lit(0.0).alias(one) for one in names
        ), names
    # Only Parquet can hold vectors. A list that training dropped is still passed on as text.
    passed = set(schema.source_names) - {one.name for one in schema.vectors}
    uses_vectors = schema.vectors or not any(name in frame for name in schema.cell_names)
    kept = [
        j
        for j, one in enumerate(frame)
        if extras.keeps_vectors
        or one.name in passed
        or not (uses_vectors and is_vector_type(one.dtype))
    ]
    header = table.header or frame.columns
    return frame.select(pl.nth(kept)), [header[j] for j in kept]


def _side_by_side(
    own: pl.DataFrame, header: Sequence[str], answers: pl.DataFrame, is_filled: Array
) -> tuple[pl.DataFrame, list[str]]:
    """The rows with their answers, and the header to write over them."""
    places = pl.Series(np.where(is_filled, is_filled.cumsum() - 1, np.nan), nan_to_null=True)
    added = [one.gather(places.cast(pl.Int64)) for one in answers]
    columns = unique_names([*own.columns, *answers.columns])
    frame = pl.DataFrame(dict(zip(columns, [*own, *added], strict=True)))
    return frame, [*header, *columns[own.width :]]


def _needs_probabilities(model: Model, extras: Extras) -> bool:
    is_asked = extras.probabilities or extras.coverage or model.cost is not None
    return bool(is_asked) and not model.is_regressor


def _with_marks(frame: pl.DataFrame, has_commas: bool) -> pl.DataFrame:
    """With decimal commas, if the table has those."""
    if not has_commas:
        return frame
    return frame.with_columns(
        one.cast(pl.String).str.replace(".", ",", literal=True)
        for one in frame
        if one.dtype.is_float()
    )


def _answers(
    model: Model, X: Array, reasons: Sequence[Explanation], extras: Extras, tally: Counter[str]
) -> dict[str, pl.Series]:
    """The columns to add. It also counts the rows that are strange or unsure."""
    novelty = model.novelty(X) if model.held_out and len(X) else np.empty(0)
    if model.is_regressor:
        answers, last = _number_answers(model, X, extras)
    else:
        answers, last = _class_answers(model, X, novelty, extras, tally)
    if extras.explanations:
        answers["neighbors"] = pl.Series([_voters(model, why) for why in reasons], dtype=pl.String)
    if model.held_out:
        answers["novelty"] = pl.Series(novelty.round(4))
        tally.update(rows=len(X), strange=int(np.count_nonzero(novelty >= STRANGE)))
    return answers | last


def _number_answers(model: Model, X: Array, extras: Extras) -> tuple[Answers, Answers]:
    means, spreads = model.estimates(X) if len(X) else np.empty((2, 0))
    columns = {"prediction": means}
    if extras.coverage:
        low, high = model.held_out_record().intervals(means, spreads, extras.coverage).T
        columns |= {"low": low, "high": high}
    # Ten digits hide the rounding of a mean, and keep more than any target has.
    rounded = {name: [float(f"{x:.10g}") for x in one.tolist()] for name, one in columns.items()}
    return {name: pl.Series(one, dtype=pl.Float64) for name, one in rounded.items()}, {}


def _class_answers(
    model: Model, X: Array, novelty: Array, extras: Extras, tally: Counter[str]
) -> tuple[Answers, Answers]:
    """The first columns, and those that come after all the others."""
    names = pl.Series([str(label) for label in model.classes])
    # The winner's share is the higher of any one class's and its best rival's. That spares a
    # probability for every class.
    outputs = Outputs(_needs_probabilities(model, extras), np.zeros(len(X), np.int32))
    outcome = (
        model.outcome(X, outputs) if len(X) else blank_outcome(0, 1, len(names), outputs).at(0)
    )
    shares = np.maximum(outcome.true_share, outcome.rival_share)
    if model.cost is not None:
        shares = outcome.probabilities[np.arange(len(X)), outcome.winners]
    answers = {
        "prediction": names.gather(outcome.winners),
        "vote_share": pl.Series(shares.round(6)),
    }
    if extras.probabilities:
        pairs = zip(names, outcome.probabilities.T, strict=True)
        answers |= {f"proba_{name}": pl.Series(column.round(6)) for name, column in pairs}
    if not extras.coverage:
        return answers, {}
    sets = model.held_out_record().sets(outcome.probabilities, novelty, extras.coverage)
    sizes = sets.sum(axis=1)
    tally.update(sets=len(sizes), several=int((sizes > 1).sum()), none=int((sizes == 0).sum()))
    return answers, {"prediction_set": _listed_sets(sets, names), "set_size": pl.Series(sizes)}


def _listed_sets(sets: Array, names: pl.Series) -> pl.Series:
    labels = names.to_numpy()
    return pl.Series([" | ".join(labels[members]) for members in sets], dtype=pl.String)


def _tally_notes(tally: Counter[str]) -> list[str]:
    strange = (
        f"{tally['strange']:,} of {tally['rows']:,} rows are strange, with a novelty of {STRANGE} "
        f"or more. Of rows like the training rows, about {1 - STRANGE:.0%} would be."
    )
    unsure = (
        f"{tally['several']:,} of {tally['rows']:,} rows are unsure, with several classes in their "
        f"set, and {tally['none']:,} have none."
    )
    return [strange] * bool(tally["strange"]) + [unsure] * bool(tally["sets"])


def _voters(model: Model, why: Explanation) -> str:
    assert model.ids is not None
    some = slice(MOST_VOTERS_SHOWN)
    columns = (
        model.ids_of(why.rows[some]),
        why.labels[some],
        why.distances[some],
        why.shares[some],
    )
    parts = [
        f"{model.ids.name} {name}: {shown(label)} (distance {distance:.3g}, share {share:.3g})"
        for name, label, distance, share in zip(*(one.tolist() for one in columns), strict=True)
    ]
    if more := len(why.rows) - len(parts):
        parts.append(f"{more:,} more (share {why.shares[len(parts) :].sum():.3g})")
    return " | ".join(parts + [f"prior (share {why.prior_share:.3g})"] * bool(why.prior_share))


def _reasons_frame(
    model: Model, table: Table, X: Array, reasons: Sequence[Explanation], predictions: pl.Series
) -> pl.DataFrame:
    """A query is named by its id if the table has that column, and otherwise by its line."""
    assert model.schema is not None
    assert model.ids is not None
    table = model.schema.named(table)
    has_ids = model.ids.is_column and matching_names(model.ids.name, table.frame.columns)
    query_ids = ids_in(table, model.ids.name if has_ids else None)
    columns = Explanations(reasons, model, X, None, query_ids).columns(MOST_VOTERS_SHOWN)
    columns |= {name: columns[name].round(6) for name in ("share", "distance")}
    frame, owners = frame_of(columns), (columns["rank"] == 1).cumsum() - 1
    parts = [frame["query"], predictions.gather(owners), *frame.drop("query")]
    header = unique_names(["query", "prediction", *frame.columns[1:]])
    return pl.DataFrame(dict(zip(header, parts, strict=True)))
