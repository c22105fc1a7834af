"""The `predict` command: writes a table back with predictions, a slice at a time."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.cli.options import say
from nearkin.cli.terminal import reading_options, refuse_overwriting, run_options, start_progress
from nearkin.model.file import load_model
from nearkin.model.model import Model, Source
from nearkin.selection.tables import unseen_notes
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.files import replacing
from nearkin.support.progress import Progress
from nearkin.tables.read import read_slices
from nearkin.tables.schema import Schema
from nearkin.tables.table import Table, unique_names
from nearkin.tables.values import Conventions, DecimalMarks
from nearkin.tables.write import Writer, parquet_writer, sheet_writer, text_writer
from nearkin.voting.classify import Outputs, blank_outcome
from nearkin.voting.explain import Explanation

# Rows are classified in parts with about this many numbers, in the encoding or the probabilities.
PART_CELLS = 2**22

# An explanation names at most this many voters.
MOST_VOTERS_SHOWN = 10

BINARY_WRITERS = {".parquet": parquet_writer, ".xlsx": sheet_writer}

# Delimited text under one of these names would only look damaged.
UNWRITTEN = {".xls", ".ods", ".npz", ".arff", ".json", ".jsonl", ".sav", ".dta"}
UNWRITTEN |= {".gz", ".bz2", ".xz", ".zip"}


class Extras(NamedTuple):
    """The columns to add beside the prediction and its share of the vote."""

    probabilities: bool = False
    explanations: bool = False
    are_text: bool = True  # If so, shares are written with the table's own decimal mark.


def predict(given: dict[str, Any]) -> None:
    output, suffix = given["output"], Path(given["output"] or "").suffix.casefold()
    refuse_overwriting(output, given["model"], *given["tables"])
    if suffix in UNWRITTEN:
        raise ValueError(f"Name the output .csv, .tsv, .parquet or .xlsx, not {suffix}.")
    progress = start_progress()
    model = load_model(given["model"], run_options(given), on_cluster=bool(given["scheduler"]))
    assert model.schema is not None
    how, conventions = reading_options(given, [column.name for column in model.schema.columns])
    slices = read_slices(given["tables"], how)
    extras = Extras(given["proba"], given["explain"], suffix not in BINARY_WRITERS)
    with _writer(output, suffix, given["raw"]) as write:
        notes = predict_into(write, model, slices, conventions, extras, progress)
    for note in notes:
        say(f"Note: {note}", err=True)


@contextlib.contextmanager
def _writer(output: str | None, suffix: str, is_raw: bool) -> Iterator[Writer]:
    is_printed = output is None or output == "-"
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
    unseen: Counter[str] = Counter()
    written, names = 0, pl.Series([str(label) for label in model.classes])
    width = max(len(schema.outputs()), len(names) * extras.probabilities)
    for table in slices:
        notes |= dict.fromkeys(table.notes)
        has_commas = extras.are_text and DecimalMarks(table.frame, conventions).has_commas
        for part in threads.split(table.frame.height, PART_CELLS // width):
            piece = table.part(part)
            is_filled = ~piece.is_blank()
            encoded = schema.encode(piece.where(is_filled), conventions)
            notes |= dict.fromkeys(encoded.notes)
            unseen += encoded.unseen
            answers = _answers(model, names, encoded.X, extras, has_commas)
            write(*_side_by_side(piece, _shown(piece, schema), answers, is_filled), table.separator)
            written += len(is_filled)
            if progress.is_shown:
                say(f"{written:,} rows", err=True)
    if not written:
        raise ValueError("The table has a header but no rows.")
    return [*notes, *unseen_notes(unseen)]


def _shown(table: Table, schema: Schema) -> pl.DataFrame:
    """The table's own columns, as they are to be written back."""
    frame = schema.named(table).frame
    if not table.absent_is_zero:
        return frame
    # Slices of such a file differ in their columns, so all show the training table's.
    names = schema.source_names
    return frame.select(
        pl.col(name) if name in frame else pl.lit(0.0).alias(name) for name in names
    )


def _side_by_side(
    table: Table, shown: pl.DataFrame, answers: dict[str, pl.Series], is_filled: Array
) -> tuple[pl.DataFrame, list[str]]:
    """The rows with their answers, and the header to write over them."""
    places = pl.Series(np.where(is_filled, is_filled.cumsum() - 1, np.nan), nan_to_null=True)
    added = [one.gather(places.cast(pl.Int64)) for one in answers.values()]
    columns = unique_names([*shown.columns, *answers])
    typed = table.header if table.header and not table.absent_is_zero else shown.columns
    frame = pl.DataFrame(dict(zip(columns, [*shown, *added], strict=True)))
    return frame, [*typed, *columns[shown.width :]]


def _answers(
    model: Model, names: pl.Series, X: Array, extras: Extras, has_commas: bool
) -> dict[str, pl.Series]:
    # The winner's share is the higher of any one class's and its best rival's. That spares a
    # probability for every class.
    outputs = Outputs(extras.probabilities, np.zeros(len(X), np.int32))
    outcome = (
        model.outcome(X, outputs) if len(X) else blank_outcome(0, 1, len(names), outputs).at(0)
    )

    def shares(numbers: Array) -> pl.Series:
        column = pl.Series(numbers.round(6))
        return column.cast(pl.String).str.replace(".", ",", literal=True) if has_commas else column

    answers = {
        "prediction": names.gather(outcome.winners),
        "vote_share": shares(np.maximum(outcome.true_share, outcome.rival_share)),
    }
    if extras.probabilities:
        pairs = zip(names, outcome.probabilities.T, strict=True)
        answers |= {f"proba_{name}": shares(column) for name, column in pairs}
    if extras.explanations:
        assert model.source is not None
        voters = [_voters(model.source, why) for why in model.explain(X)[0]] if len(X) else []
        answers["neighbors"] = pl.Series(voters, dtype=pl.String)
    return answers


def _voters(source: Source, why: Explanation) -> str:
    shown = slice(MOST_VOTERS_SHOWN)
    columns = (
        source.lines[why.rows[shown]],
        why.labels[shown],
        why.distances[shown],
        why.shares[shown],
    )
    parts = [
        f"{source.line_word.lower()} {line}: {label} (distance {distance:.3g}, share {share:.3g})"
        for line, label, distance, share in zip(*(one.tolist() for one in columns), strict=True)
    ]
    if more := len(why.rows) - len(parts):
        parts.append(f"{more:,} more (share {why.shares[len(parts) :].sum():.3g})")
    return " | ".join(parts + [f"prior (share {why.prior_share:.3g})"] * bool(why.prior_share))
