"""What holds for every table, on seeded random ones."""

import io
import linecache
from functools import partial

import numpy as np
from numpy.testing import assert_array_equal

from nearkin import TableEncoder
from nearkin.selection.tables import ColumnOptions, dataset_of_table
from nearkin.tables.layout import ReadOptions
from nearkin.tables.read import read_slices, read_table
from nearkin.tables.values import Conventions
from nearkin.tables.write import write_rows
from tests.seeds import batches, check_each, pick
from tests.tables import random_tables as tables
from tests.tables.test_reading import labels_of

WHOLE_FORMS = [tables.as_text] * 6 + [tables.as_gzip, tables.as_sheet, tables.as_json_lines]
ALL_FORMS = [
    *WHOLE_FORMS,
    *[tables.as_arff, tables.as_libsvm] * 2,
    tables.as_sparse_arff,
    tables.as_npz,
    tables.as_parquet,
]


def read(path, content, keeps_text=True):
    path.write_bytes(content)
    return dataset_of_table(read_table(path, ReadOptions(keeps_text=keeps_text)), ColumnOptions())


def check_saved(path, seed):
    random = np.random.default_rng(seed)
    table = tables.draw_table(random)
    clean = read(path, tables.as_parquet(random, table))
    saved = read(path, pick(random, WHOLE_FORMS)(random, table), pick(random, [True, False]))
    assert_array_equal(saved.rows[:, 0], table["size"])
    assert labels_of(saved) == table["kind"]
    assert saved.origin.schema.outputs() == clean.origin.schema.outputs()
    assert_array_equal(saved.rows, clean.rows)


@batches(80, 40)
def test_however_a_table_is_saved_it_gives_the_same_numbers(tmp_path, seeds):
    check_each(seeds, partial(check_saved, tmp_path / "table"))


def check_damaged(path, seed):
    random = np.random.default_rng(seed)
    content = pick(random, ALL_FORMS)(random, tables.draw_table(random))
    known = read(path, content).origin.schema
    try:
        dataset = read(path, tables.damaged(random, content), pick(random, [True, False]))
        assert np.isfinite(dataset.rows).all()
        assert len(dataset.rows) == len(dataset.labels.codes) == len(dataset.origin.table.lines)
    except ValueError as error:
        require_our_own(error)
    try:  # As `predict` reads it.
        for table in read_slices(
            path, ReadOptions(known_names=[one.name for one in known.columns])
        ):
            assert np.isfinite(known.encode(table, Conventions()).X).all()
            write_rows(table.frame, table.header, ",", io.BytesIO())
    except ValueError as error:
        require_our_own(error)


def require_our_own(error):
    """A library's ValueError that gets through says nothing of the file."""
    frame = error.__traceback__
    while frame.tb_next:
        frame = frame.tb_next
    line = linecache.getline(frame.tb_frame.f_code.co_filename, frame.tb_lineno)
    if not (frame.tb_frame.f_globals["__name__"].startswith("nearkin.") and "raise " in line):
        raise error


@batches(150, 50)
def test_a_damaged_table_is_read_or_explained(tmp_path, seeds):
    check_each(seeds, partial(check_damaged, tmp_path / "table"))


def check_shuffled(seed):
    random = np.random.default_rng(seed)
    frame = tables.draw_typed_text(random)
    order = random.permutation(frame.height)
    first, second = TableEncoder(), TableEncoder()
    assert_array_equal(first.fit_transform(frame)[order], second.fit_transform(frame[order]))
    assert_array_equal(first.get_feature_names_out(), second.get_feature_names_out())
    assert first.notes_ == second.notes_


@batches(60, 20)
def test_shuffling_the_rows_changes_no_encoding(seeds):
    check_each(seeds, check_shuffled)


def check_alone(seed):
    random = np.random.default_rng(seed)
    frame, encoder = tables.draw_typed_text(random), TableEncoder()
    X = encoder.fit_transform(frame)
    for size in (1, 1, 1, 1, 2, 7, 300):
        rows = random.integers(frame.height, size=size)
        assert_array_equal(encoder.transform(frame[rows]), X[rows])


@batches(60, 20)
def test_a_row_encodes_the_same_alone_as_in_any_batch(seeds):
    check_each(seeds, check_alone)
