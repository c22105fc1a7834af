"""A file as people save it gives the clean file's numbers, or a message that names the cause."""

import bz2
import datetime
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from nearkin.tables import parquet
from nearkin.tables import read as reading
from nearkin.tables.layout import ReadOptions
from nearkin.tables.read import read_table
from nearkin.tables.values import Conventions


def labels_of(dataset):
    classes, codes = dataset.labels
    return classes[codes].tolist()


def numbered(text, header):
    first, *rest = text.splitlines()
    return "\n".join([header + first, *(f"{i} {line}" for i, line in enumerate(rest, 1))])


def rows_of(text):
    header, *lines = (line.split() for line in text.splitlines())
    return header, [[float(cell) for cell in line] for line in lines]


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def as_sheets(*sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"sheet {number}")
        for row in rows:
            sheet.append(row)
    return written(book.save)


def as_xlsx(text):
    header, rows = rows_of(text)
    return as_sheets([["Iris"], [], header, *rows], [["notes"]])


def as_frame(text):
    header, rows = rows_of(text)
    return pl.DataFrame(rows, header, orient="row")


def as_parquet(text):
    return written(as_frame(text).write_parquet)


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def as_arff(text):
    attributes = "".join(f"@ATTRIBUTE '{name}' real\n" for name in ["sl", "sw", "pl", "pw"])
    data = text.partition("\n")[2].replace(" ", ",")
    return f"% Iris\n@relation iris\n{attributes}@attribute c {{1,2,3}}\n@data\n%\n{data}"


SAVED_AS = {
    "commas": lambda text: text.replace(" ", ","),
    "commas and spaces": lambda text: text.replace(" ", ", "),
    "tabs": lambda text: text.replace(" ", "\t"),
    "some doubled tabs": lambda text: text.replace(" ", "\t").replace("7.9\t", "7.9\t\t"),
    "aligned": lambda text: text.replace(" ", " \t  "),
    "quoted": lambda text: '"' + text.strip().replace(" ", '","').replace("\n", '"\n"') + '"',
    "decimal commas": lambda text: text.replace(" ", ";").replace(".", ","),
    "decimal commas and spaces": lambda text: text.replace(".", ","),
    "windows": lambda text: text.replace("\n", "\r\n").rstrip().encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.replace(" ", "\t").encode("utf-16"),
    "empty rows": lambda text: text.replace(" ", ",").replace("\n", "\n\n,,,,\n"),
    "title": lambda text: "Iris flowers, as of 1936\n\n" + text,
    "padded title": lambda text: "Iris flowers,,,,\n" + text.replace(" ", ","),
    "empty last column": lambda text: text.replace(" ", ",").replace("\n", ",\n"),
    "labels as floats": lambda text: text.replace("1\n", "1.0\n"),
    "row numbers": lambda text: numbered(text, "n "),
    "row names from R": lambda text: numbered(text, ""),
    "an unlabelled row": lambda text: text + "1 2 3 4 NA\n",
    "totals": lambda text: text + "Total 458.6 563.7 179.9 300\n",
    "rows that end in a separator": lambda text: (
        text.replace("\n", ";\n").replace(" ", ";").replace("c;", "c")
    ),
    "two exports joined": lambda text: text.replace("\n7.0", "\nsl sw pl pw c\n7.0"),
    "arff with comments": lambda text: as_arff(text).replace(",3\n", ",3 % checked\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bz2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zip": lambda text: zipped({"data/iris.txt": text, "__MACOSX/._iris.txt": "x"}),
    "a zipped workbook": lambda text: zipped({"iris.xlsx": as_xlsx(text)}),
    "json lines": lambda text: as_frame(text).write_ndjson(),
    "json": lambda text: as_frame(text).write_json(),
    "a row of units": lambda text: text.replace(" ", ",").replace("c\n", "c\ncm,cm,cm,cm,-\n", 1),
    "three headers": lambda text: text.replace(" ", "\t").replace(
        "c\n", "c\nreal\treal\treal\treal\tdiscrete\n\t\t\t\tclass\n", 1
    ),
    "the header again, spaced": lambda text: text.replace(" ", ",").replace(
        "\n7.0", "\nsl, sw, pl, pw, c\n7.0"
    ),
    "xlsx": as_xlsx,
    "parquet": as_parquet,
    "arff": as_arff,
}


@pytest.mark.parametrize("name", SAVED_AS)
@pytest.mark.parametrize("in_slices", [False, True])
def test_a_file_as_people_save_it(read, iris, iris_text, monkeypatch, name, in_slices):
    if in_slices:
        monkeypatch.setattr(reading, "BLOCK_BYTES", 700)
        monkeypatch.setattr(parquet, "SLICE_CELLS", 100)
    dataset = read(SAVED_AS[name](iris_text))
    assert (dataset.origin.schema.outputs(), dataset.origin.schema.label) == (
        ["sl", "sw", "pl", "pw"],
        "c",
    )
    assert_array_equal(dataset.rows, iris[0])
    assert labels_of(dataset) == iris[1].tolist()


def as_libsvm(X, y):
    cells = (" ".join(f"{j}:{value}" for j, value in enumerate(row, 1) if value) for row in X)
    return "".join(f"+{label} {row}\n" for label, row in zip(y, cells, strict=True))


def test_formats_without_names(read, iris, iris_text):
    X, y = iris
    X_with_zeros = X * (X < 5)
    for content, expected in [
        (iris_text.partition("\n")[2], X),
        (written(lambda stream: np.savez_compressed(stream, X=X, y=y)), X),
        (as_libsvm(X_with_zeros, y), X_with_zeros),
    ]:
        dataset = read(content)
        assert_array_equal(dataset.rows, expected)
        assert labels_of(dataset) == y.tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_accents_that_come_late_and_cells_of_several_lines(read, monkeypatch, encoding):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 512)
    text = "x,note,c\n" + '1.5,"two\nlines, ""quoted""",tea\n' * 60 + "2.5,plain,café\n" * 60
    dataset = read(text.encode(encoding))
    assert labels_of(dataset) == ["tea"] * 60 + ["café"] * 60
    assert 'note=two\nlines, "quoted"' in dataset.origin.schema.outputs()
    assert dataset.origin.table.lines[[0, 1, -1]].tolist() == [2, 4, 181]


@pytest.mark.parametrize(("header", "name"), [("", "column 1"), ("sky,wind,play\n", "sky")])
def test_a_table_of_nothing_but_words(read, header, name):
    dataset = read(header + "sun,low,yes\nrain,high,no\nsun,high,no\nrain,low,yes\n" * 2)
    assert (len(dataset.origin.table.lines), dataset.origin.schema.columns[0].name) == (8, name)


@pytest.mark.parametrize("header", ["0,1,2", "400,410,label"])
def test_a_header_of_numbers(read, header):
    assert len(read(header + "\n" + "0.5,1.5,3\n2.5,0.5,4\n" * 5).origin.table.lines) == 10


@pytest.mark.parametrize(
    ("how", "rows"), [(ReadOptions(), 10), (ReadOptions(has_header=False), 11)]
)
def test_a_header_of_numbers_and_a_word(read, how, rows):
    assert (
        len(read("400,410,label\n" + "0.5,1.5,a\n2.5,0.5,b\n" * 5, how).origin.table.lines) == rows
    )


def test_a_first_row_of_rare_words_is_data_if_one_of_them_recurs(read):
    assert len(read("fog,calm,no\n" + "sun,low,yes\nrain,high,no\n" * 5).origin.table.lines) == 11


def test_a_sheet_by_name_with_dates(read):
    rows = [[datetime.date(1970, 1, day), "ab"[day % 2]] for day in (2, 3, 4, 5)]
    dataset = read(as_sheets([["notes"]], [["day", "c"], *rows]), ReadOptions(sheet="Sheet 1"))
    assert dataset.rows.tolist() == [[1], [2], [3], [4]]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "12", "1,000"], [1234.5, 12, 1000]),
        (["1.234,5", "12", "1.000"], [1234.5, 12, 1000]),
        (["1,5", "1,234", "2"], [1.5, 1.234, 2]),
        (["$1 200.50", "(3)", "\N{MINUS SIGN}4"], [1200.5, -3, -4]),
        (["50%", "2.5 %", "100%"], [50, 2.5, 100]),
        (["1970-02", "1970-03", "1971-01"], [31, 59, 365]),
        (["06:00", "12:00", "6:00 pm"], [0.25, 0.5, 0.75]),
        (["1.5 kg", "2kg", "3 kg"], [1.5, 2, 3]),
        (["1.5", "2,5", "3"], [1.5, 2.5, 3]),
        (["1970-01-02", "3 Jan 1970", "January 4th, 1970"], [1, 2, 3]),
        (["13/01/1970", "02/01/1970", "01.02.1970"], [12, 1, 31]),
        (["1/13/70", "1/2/70 6:00 PM", "1970-01-01T18:00:00+06:00"], [12, 1.75, 0.5]),
    ],
)
def test_numbers_and_dates_as_people_write_them(read, cells, numbers):
    text = "x\tc\n" + "".join(f"{cell}\t{'ab'[i % 2]}\n" for i, cell in enumerate(cells))
    assert read(text).rows[:, 0].tolist() == numbers


def test_doubts_are_settled_by_options(read):
    conventions = Conventions(["two", "-999"], ",", "mdy")
    text = "a;b;d;c\n1,234;two;02/01/1970;x\n2;-999;01/02/1970;y\n3;5;01/03/1970;y\n"
    assert read(text, conventions=conventions).rows[0].tolist() == [1.234, 5, 1, 31]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,c\n", "no rows"),
        ("a,b,c\n1,2,x\n1,two,y\n3,4,y\n", "Line 3 has 'two' in column 'b'"),
        ("a,c\n" + "".join(f"{i}.5,x\nunknown,y\n" for i in range(30)), "Line 3 has 'unknown'"),
        ("a,c\n" + "1 kg,x\n2 kg,y\n" * 5 + "3 lb,x\n", "Line 12 has '3 lb'"),
        ("a,c\n" + "1%,x\n2%,y\n" * 5 + "0.5,x\n", "Line 12 has '0.5'.*not a number in %"),
        ("a,c\n" + "1,x\n2,y\n" * 5 + "50%,x\n", "Line 12 has '50%'"),
        ("a,c\n1,2,x\n1,3,y\n2,4,y\n", "2 names, but the rows have 3"),
        (
            'n,w,c\nbig,1,a\n",2,a\nbig,2,a\nsmall,8,b\n",9,b\nsmall,9,b\n',
            "Line 3 has a stray quote",
        ),
        ("a,b,c\n1,2,x\n1,inf,y\n3,4,y\n", "Line 3 has 'inf'"),
        ("a,b,c\none,two,x\n1,2,y\n3,4,y\n", "Line 2"),
        ("a,b,c\n1,2\n1,2,y\n3,4,y\n", "Line 2"),
        ("a,b,c\n1,2,x\n1,2,x\n1,2\n", "Line 4 has 2 cells"),
        ("a,b,c\n1,2,x\n1,2,x\n1,2,,y\n3,4,y\n", "Line 4 has 4 cells"),
        ('a,b,c\n1,2,x\n1,2,y\n1,"2,x\n3,4,y\n', "Line 4"),
        ("a;b;c\n1,234;2;x\n5;2;y\n", "decimals or thousands"),
        ("a;b;c\n1.234;2,5;x\n5;2,5;y\n", "decimals or thousands"),
        ("a,c\n01/02/2024,x\n03/04/2024,y\n", "Line 2.*--dates"),
        ("a,c\n2024-01-01,x\n2024-02-30,y\n2024-03-01,y\n", "Line 3.*not a date"),
        ("a,b\nx,1.5\ny,2.5\nx,3.5\ny,4.5\n", "'b', holds measurements.*--label: 'a'"),
        ("1 1:2 2:3\n1 1:2 2:3\n2 1:x\n", "Line 3"),
        ("1 1:2 99999999:3\n", "limit is 20,000"),
        (gzip.compress(b"a,b\n" * 99, mtime=0)[:-9], "cut short"),
        (b"PAR1 and no more", "Parquet"),
        (bytes(range(256)), "not a table"),
        ('{"x":{"0":1,"1":2},"c":{"0":"a","1":"b"}}', 'orient="records"'),
        (b"ARROW1\0\0", "an Arrow or Feather file"),
        ("<!DOCTYPE html>\n<p>Not found</p>\n", "an HTML or XML file"),
        (zipped({"train.csv": "", "test.csv": ""}), "holds 'train.csv', 'test.csv'"),
        ("1,2 1:0.5 3:1\n2 2:1 3:4\n", "Line 1 has the labels 1,2"),
        (
            "a,b,c\n" + "1.5,2,x\n2.5,3,y\n" * 30 + "1..5,2,x\n2,three,y\n1;5,2,x\n",
            "(?s)Line 62 has '1..5' in column 'a'.*likewise line 64.*Line 63 has 'three'",
        ),
    ],
)
def test_a_file_that_cannot_be_read_is_explained(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_stray_spelling_is_its_class_but_established_ones_stay_apart(read):
    dataset = read("x,kind\n" + "1,cat\n" * 9 + "2,Cat.\n" + "3,a\n4,A\n" * 5, label="KIND")
    assert set(labels_of(dataset)) == {"cat", "a", "A"}
    assert dataset.origin.notes == ["in 'kind', read 'Cat.' as 'cat'"]


def test_cells_of_several_lines_do_not_hide_the_separator(read):
    rows = ['1,5|"two\nlines, here"|a', "2,5|one|b"] * 6
    dataset = read("\n".join(["size|note|kind", *rows]))
    assert dataset.rows[:, 0].tolist() == [1.5, 2.5] * 6


def test_an_infinite_number_among_formatted_ones(read):
    with pytest.raises(ValueError, match=r"Line 3 has '1e999' .* beyond the limit"):
        read("size;kind\n1.234,5;a\n1e999;b\n2,5;a\n3;b\n")


def test_gzip_twice(read, iris_text, iris):
    assert_array_equal(read(gzip.compress(gzip.compress(iris_text.encode()))).rows, iris[0])


def test_a_code_page_that_shows_only_after_the_first_block(read, monkeypatch):
    content = ("x,c\n" + "1.5,tea\n" * 100 + "2.5,café\n" * 100).encode("cp1252")
    assert labels_of(read(content))[-1] == "café"
    monkeypatch.setattr(reading, "BLOCK_BYTES", 512)
    with pytest.raises(ValueError, match="--encoding, such as cp1252"):
        read(content)
    assert labels_of(read(content, ReadOptions(encoding="cp1252")))[-1] == "café"


def test_a_notation_that_shows_only_after_the_first_block(read, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 2048)
    assert read("x;c\n" + "6.500;a\n7.250;b\n" * 300 + "1.234,5;a\n").rows[0, 0] == 6500


@pytest.mark.parametrize(
    ("content", "first_row"),
    [
        ("n,price,c\n" + '0,"$1,000.00 ",a\n2,"$10,037.00 ",b\n' * 5, [0, 1000]),
        ("Results\n\nn,time,c\n" + "5,06:00:00,a\n7,12:00:00,b\n" * 2, [5, 0.25]),
        ("n\tnote\tc\n" + '1.5\t"big" one\ta\n2.5\tplain\tb\n' * 2, [1.5, 1, 0]),
        ("w,n,c\n" + "x^2,1,a\nx^3,2,b\n" * 2, [1, 0, 1]),
        ("*,^a$,c\n" + "1.5,u,a\n2.5,v,b\n" * 2, [1.5, 1, 0]),
        ("2,07 37,5 cat\n3,5 1,25 dog\n" * 3, [2.07, 37.5]),
        ("0.5 1\tcat\n1.5 2\tdog\n" * 3, [0.5, 1]),
        ("Ok, see you\tcat\nfree entry, now\tdog\nOk, see you\tdog\n" * 3, [1, 0]),
        ("n,c\n $-   ,a\n$2.50,b\n", [0]),
        ("n,c\n1970/01/02 7:00:00 AM GMT+1,a\n1970/01/03 1:00:00 PM GMT+1,b\n", [1.25]),
        ("1 3:7\n2 2:1\n" * 2, [0, 0, 7]),
        ("n,c\n" + ".a,a\n2.5,b\n3.5,a\n.,b\n", [2.5, 1]),
    ],
)
def test_text_that_could_be_mistaken(read, content, first_row):
    assert read(content).rows[0].tolist() == first_row


def test_more_of_the_header_above_nothing_but_words(read):
    header = 'Q1,Q2\nLeaf shape?,Which tree?\n"{""Id"":1}","{""Id"":2}"\n'
    dataset = read(header + "lobed,oak\noval,elm\n" * 15)
    assert labels_of(dataset) == ["oak", "elm"] * 15
    assert dataset.origin.notes[0] == "skipped lines 2, 3 as more of the header (--header-row)"


@pytest.mark.parametrize("first", ["one,two,oak", ",,ash", "5 kg,2 m,ash"])
def test_a_faulty_first_row_is_not_taken_for_more_of_the_header(tmp_path, first):
    (tmp_path / "table").write_text(f"a,b,c\n{first}\n" + "1.5,2,oak\n2.5,3,elm\n" * 15)
    assert read_table(tmp_path / "table", ReadOptions()).frame.height == 31


def test_no_name_over_a_first_column_of_labels(read):
    dataset = read("a,b\n" + "oak,1.5,2.5\nelm,3.5,4.5\n" * 3, label="1")
    assert (dataset.origin.schema.outputs(), labels_of(dataset)[:2]) == (["a", "b"], ["oak", "elm"])


@pytest.mark.parametrize(
    ("content", "how"),
    [
        ("x:c\n1.5:a\n2.5:b\n", ReadOptions(separator=":")),
        ("7,8\n9,9\nx,c\n1.5,a\n2.5,b\n", ReadOptions(header_line=3)),
        ("x,c\n0,z\n1.5,a\n2.5,b\nthe end\n", ReadOptions(skipped=[range(2, 3), range(5, 6)])),
        ("a 1:15\nb 1:25\n", ReadOptions(format="libsvm")),
    ],
)
def test_every_guess_at_the_layout_has_an_override(read, content, how):
    dataset = read(content, how)
    assert dataset.rows[:, 0].tolist() in ([1.5, 2.5], [15, 25])
    assert labels_of(dataset) == ["a", "b"]


@pytest.mark.parametrize("title", ["Pets,survey\n", "Exported,2024-01-01", "# made by us, today"])
def test_a_title_as_wide_as_the_table(read, title):
    assert read(f"{title}\nx,c\n" + "1.5,a\n2.5,b\n" * 12).origin.schema.source_names == ["x", "c"]
