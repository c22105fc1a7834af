"""What each format declares is believed."""

import datetime
import importlib.util

import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from nearkin.selection.tables import ColumnOptions, dataset_of_table
from nearkin.tables.layout import ReadOptions
from nearkin.tables.read import read_table
from tests.tables.test_reading import as_sheets, labels_of, written, zipped

ROWS = [
    ["x", "site", "c"],
    *([n + 0.5, "north" if n < 2 else "south", "ab"[n % 2]] for n in range(4)),
]


def whole(sources):
    return dataset_of_table(read_table(sources, ReadOptions()), ColumnOptions())


def test_hidden_sheets_and_sheets_of_notes_are_passed_over(read):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for name, rows in [("lists", [["code", "colour"], [1, "red"], [2, "blue"]]), ("data", ROWS)]:
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book["lists"].sheet_state = "hidden"
    assert read(written(book.save)).origin.table.sheet == "data"


def test_a_merged_cell_fills_its_range_but_a_merged_title_stays_a_title(read):
    book = openpyxl.Workbook()
    for row in [["Survey"], *ROWS]:
        book.active.append(row)
    for cells in ("A1:C1", "B3:B4", "B5:B6"):
        book.active.merge_cells(cells)
    assert read(written(book.save)).rows.tolist() == read(as_sheets(ROWS)).rows.tolist()


def test_opendocument(read):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in ROWS
    )
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<body><table:table table:name="a">{rows}</table:table></body>',
    }
    assert read(zipped(members)).rows.tolist() == read(as_sheets(ROWS)).rows.tolist()


def test_a_numbered_row_above_the_header(read):
    rows = [[n + 0.5] * 6 + ["ab"[n % 2]] for n in range(4)]
    dataset = read(as_sheets([[*range(1, 8)], [*"uvwxyzc"], *rows]))
    assert (dataset.origin.schema.outputs(), len(dataset.rows)) == ([*"uvwxyz"], 4)


def test_durations_are_seconds(read):
    rows = [[datetime.timedelta(hours=hours), "ab"[hours % 2]] for hours in (1, 2, 29, 30)]
    assert read(as_sheets([["took", "c"], *rows])).rows[:, 0].tolist() == [
        3600,
        7200,
        104400,
        108000,
    ]


def test_a_number_in_a_sheet_has_no_decimal_mark_to_guess(read):
    rows = [[1.234, "2,5", "a"], ["NA", "3,5", "b"], [2.5, "4,5", "a"]]
    assert read(as_sheets([["x", "y", "c"], *rows])).rows[0].tolist() == [1.234, 0, 2.5]


ARFF = """% A comment
@RELATION t
@attribute 'owner\\'s age' real
@attribute\tsaid {'he said, "hi"', NA}
@attribute day date "dd/MM/yyyy"
@attribute c {x, NA}
@data
00100,'he said, "hi"',02/01/1970,x%note
00507 NA\t'03/01/1970' NA, {2}
{2 04/01/1970}
{0 ?, 1 NA, 2 05/01/1970, 3 NA}, {3}
1,NA,06/01/1970,?
"""


def test_arff_as_weka_specifies_it(read):
    dataset = read(ARFF)
    assert dataset.origin.schema.outputs() == [
        "owner's age",
        "owner's age is missing",
        "said=NA",
        'said=he said, "hi"',
        "day",
    ]
    assert dataset.rows.tolist() == [
        [100, 0, 0, 1, 1],
        [507, 0, 1, 0, 2],
        [0, 0, 0, 1, 3],
        [100, 1, 1, 0, 4],
    ]
    assert labels_of(dataset) == ["x", "NA", "x", "NA"]
    assert "ignored the instance weights of 2 rows" in dataset.origin.notes


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,NA,1970-01-02,x", "Line 13 has '1970-01-02' for 'day'"),
        ("1,NA,x", "Line 13 has 3 values for 4 attributes"),
        ("{9 1}", "Line 13 is not a sparse row"),
        ("1,'NA,02/01/1970,x", "Line 13 has a quote that is not closed"),
    ],
)
def test_faulty_arff(read, line, message):
    with pytest.raises(ValueError, match=message):
        read(f"{ARFF}{line}\n")


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_spss_and_stata(tmp_path, monkeypatch, write):
    frame = pd.DataFrame({"x": [1.234, None, 3, 4], "site": [1, 1, 2, 2], "c": [1, 2, 1, 2]})
    labels = {"site": {1: "north", 2: "south"}, "c": {1: "yes", 2: "no"}}
    write(frame, tmp_path / "table", variable_value_labels=labels)
    dataset = whole(tmp_path / "table")
    assert dataset.origin.schema.outputs() == ["x", "x is missing", "site=north", "site=south"]
    assert (dataset.rows[0, 0], labels_of(dataset)) == (1.234, ["yes", "no"] * 2)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"need pyreadstat.*\[stats\]"):
        whole(tmp_path / "table")


def test_only_folders_within_the_table_are_columns_and_they_keep_their_zeros(tmp_path):
    root = tmp_path / "run=1" / "table"
    for number, name in enumerate(["c=007", "c=010", "c=a%20b"]):
        (root / name).mkdir(parents=True)
        pl.DataFrame({"x": [number + 0.5]}).write_parquet(root / name / "part")
    for source in (root, root / "*" / "part"):
        assert whole(source).origin.table.frame.columns == ["x", "c"]
        assert labels_of(whole(source)) == ["007", "010", "a b"]


def test_parquet_files_whose_types_differ(tmp_path):
    pl.DataFrame({"x": [1, 2], "n": [None] * 2, "c": [*"ab"]}).write_parquet(tmp_path / "0")
    pl.DataFrame({"c": [*"ab"], "x": [3.5, 4], "n": ["u"] * 2}).write_parquet(tmp_path / "1")
    assert whole(tmp_path).rows.tolist() == [[1, 0, 1], [2, 0, 1], [3.5, 1, 0], [4, 1, 0]]
    pl.DataFrame({"x": [1], "c": ["a"]}).write_parquet(tmp_path / "2")
    with pytest.raises(ValueError, match="cannot be one table, as only one has 'n'"):
        whole(tmp_path)


def test_a_time_zone_that_is_an_offset(read):
    times = pd.to_datetime(["1970-01-02 05:30+05:30", "1970-01-03 17:30+05:30"])
    content = written(pd.DataFrame({"t": times, "c": [*"ab"]}).to_parquet)
    assert read(content).rows.tolist() == [[1], [2.5]]


def test_a_first_column_of_lists(read):
    frame = pl.DataFrame({"tags": [["u"], ["v", "w"]], "x": [1.5, 2.5], "c": [*"ab"]})
    with pytest.raises(ValueError, match=r"'tags' holds List.*--drop"):
        read(written(frame.write_parquet))
    assert read(written(frame.write_parquet), drop=["tags"]).rows.tolist() == [[1.5], [2.5]]


def test_files_of_any_formats_are_one_table(tmp_path):
    (tmp_path / "part 2").write_text("x,c\n1.5,a\n2.5,b\n")
    (tmp_path / "part 10").write_text("C;X\na;3.5\nb;4.5\n")
    (tmp_path / "part 11").write_bytes(as_sheets([["x", "c"], [5.5, "a"], [6.5, "b"]]))
    dataset = whole(tmp_path / "part*")
    assert dataset.rows[:, 0].tolist() == [1.5, 2.5, 3.5, 4.5, 5.5, 6.5]
    assert dataset.origin.table.lines.tolist() == [1, 2, 3, 4, 5, 6]
    (tmp_path / "part 12").write_text("x,c\n1.5,a\n2.5,b\n3.5\n1.5,a\n")
    with pytest.raises(ValueError, match=r"In .*part 12: Line 4 has 1 cells"):
        whole(tmp_path)
