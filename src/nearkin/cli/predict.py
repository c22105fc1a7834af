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
from nearkin.model.model import Model
from nearkin.model.reasons import Explanations
from nearkin.selection.tables import ids_in, unseen_notes
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.files import replacing
from nearkin.support.progress import Progress
from nearkin.tables.frames import frame_of
from nearkin.tables.read import read_slices
from nearkin.tables.schema import Schema
from nearkin.tables.table import Table, matching_names, unique_names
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


# A row counts as strange from this novelty on.
STRANGE = 0.99


class Extras(NamedTuple):
    """What to write beside the prediction and its share of the vote."""

    probabilities: bool = False
    explanations: bool = False
    are_text: bool = True  # If so, shares are written with the table's own decimal mark.
    coverage: float | None = None
    write_reasons: Writer | None = None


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
    if given["coverage"]:
        model.held_out_record()
    how, conventions = reading_options(given, [column.name for column in model.schema.columns])
    slices, is_text = read_slices(given["tables"], how), _suffix(output) not in BINARY_WRITERS
    with contextlib.ExitStack() as stack:
        write = stack.enter_context(_writer(output, given["raw"]))
        write_reasons = stack.enter_context(_writer(reasons, given["raw"])) if reasons else None
        extras = Extras(given["proba"], given["explain"], is_text, given["coverage"], write_reasons)
        notes = predict_into(write, model, slices, conventions, extras, progress)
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
    written, names = 0, pl.Series([str(label) for label in model.classes])
    width = max(len(schema.outputs()), len(names) * _needs_probabilities(model, extras))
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
            answers = _answers(model, names, encoded.X, extras, tally)
            answers = {name: _with_mark(one, has_commas) for name, one in answers.items()}
            if extras.write_reasons and len(encoded.X):
                _write_reasons(
                    extras.write_reasons, model, piece.where(is_filled), encoded.X, answers
                )
            write(*_side_by_side(piece, _shown(piece, schema), answers, is_filled), table.separator)
            written += len(is_filled)
            if progress.is_shown:
                say(f"{written:,} rows", err=True)
    if not written:
        raise ValueError("The table has a header but no rows.")
    return [*notes, *unseen_notes(unseen), *_tally_notes(tally, extras)]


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


def _needs_probabilities(model: Model, extras: Extras) -> bool:
    return bool(extras.probabilities or extras.coverage or model.cost is not None)


def _with_mark(column: pl.Series, has_commas: bool) -> pl.Series:
    if not (has_commas and column.dtype.is_float()):
        return column
    return column.cast(pl.String).str.replace(".", ",", literal=True)


def _answers(
    model: Model, names: pl.Series, X: Array, extras: Extras, tally: Counter[str]
) -> dict[str, pl.Series]:
    """The columns to add. It also counts the rows that are strange or unsure."""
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
    if extras.explanations:
        voters = [_voters(model, why) for why in model.explain(X)[0]] if len(X) else []
        answers["neighbors"] = pl.Series(voters, dtype=pl.String)
    if model.held_out:
        novelty = model.novelty(X) if len(X) else np.empty(0)
        answers["novelty"] = pl.Series(novelty.round(4))
        tally.update(rows=len(X), strange=int(np.count_nonzero(novelty >= STRANGE)))
        if extras.coverage:
            sets = model.held_out.sets(outcome.probabilities, novelty, extras.coverage)
            sizes = sets.sum(axis=1)
            answers |= {"prediction_set": _listed_sets(sets, names), "set_size": pl.Series(sizes)}
            tally.update(several=int((sizes > 1).sum()), none=int((sizes == 0).sum()))
    return answers


def _listed_sets(sets: Array, names: pl.Series) -> pl.Series:
    labels = names.to_numpy()
    return pl.Series([" | ".join(labels[members]) for members in sets], dtype=pl.String)


def _tally_notes(tally: Counter[str], extras: Extras) -> list[str]:
    strange = (
        f"{tally['strange']:,} of {tally['rows']:,} rows are strange, with a novelty of {STRANGE} "
        f"or more. Of rows like the training rows, about {1 - STRANGE:.0%} would be."
    )
    unsure = (
        f"{tally['several']:,} of {tally['rows']:,} rows are unsure, with several classes in their "
        f"set, and {tally['none']:,} have none."
    )
    return [strange] * bool(tally["strange"]) + [unsure] * bool(extras.coverage)


def _voters(model: Model, why: Explanation) -> str:
    assert model.ids is not None
    shown = slice(MOST_VOTERS_SHOWN)
    columns = (
        model.ids_of(why.rows[shown]),
        why.labels[shown],
        why.distances[shown],
        why.shares[shown],
    )
    parts = [
        f"{model.ids.name} {name}: {label} (distance {distance:.3g}, share {share:.3g})"
        for name, label, distance, share in zip(*(one.tolist() for one in columns), strict=True)
    ]
    if more := len(why.rows) - len(parts):
        parts.append(f"{more:,} more (share {why.shares[len(parts) :].sum():.3g})")
    return " | ".join(parts + [f"prior (share {why.prior_share:.3g})"] * bool(why.prior_share))


def _write_reasons(
    write: Writer, model: Model, table: Table, X: Array, answers: dict[str, pl.Series]
) -> None:
    """A query is named by its id if the table has that column, and otherwise by its line."""
    assert model.schema is not None
    assert model.ids is not None
    table = model.schema.named(table)
    has_ids = model.ids.is_column and matching_names(model.ids.name, table.frame.columns)
    query_ids = ids_in(table, model.ids.name if has_ids else None)
    columns = Explanations(model.explain(X)[0], model, X, None, query_ids).columns(
        MOST_VOTERS_SHOWN
    )
    columns |= {name: columns[name].round(6) for name in ("share", "distance")}
    frame, owners = frame_of(columns), (columns["rank"] == 1).cumsum() - 1
    parts = [frame["query"], answers["prediction"].gather(owners), *frame.drop("query")]
    header = unique_names(["query", "prediction", *frame.columns[1:]])
    has_commas = answers["vote_share"].dtype == pl.String
    parts = [_with_mark(one, has_commas) for one in parts]
    write(pl.DataFrame(dict(zip(header, parts, strict=True))), header, table.separator)
