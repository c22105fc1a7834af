"""Seeded tables, the ways in which people save them, and damage."""

import csv
import datetime
import gzip
import io

import numpy as np
import polars as pl

from tests.seeds import pick
from tests.tables.test_reading import as_sheets, written

WORDS = ["red", "dark green", "blå", "a, b", 'say "hi"', "x;y", "two\nlines", "=1+1", "日本"]
SCRAPS = [
    *b"""" ' , ; | \\ : % # @ { } - . e 0 1e999 -inf nan 1,5 1.234 99999999999999999999 \xff \xc3
    \x00 \x01 \xef\xbb\xbf \xc2\xb2 \xd9\xa3 \xe2\x80\xa8 \x85 @data 31/02/2024 0000-00-00 12:99
    Total qid:1 0:1 -1:1 ^.*$ * (2) 5kg""".split(),
    *(b" ", b"\t", b"\n", b"\r", b"\n\n", b"\n#", b"\n@attribute"),
]


def draw_table(random):
    """Columns by name. A missing value is None."""
    count, first = int(random.integers(12, 60)), datetime.date(2020, 1, 1)
    makers = [
        lambda: (random.integers(-4000, 4000, count) / 16 + 1 / 32).tolist(),
        lambda: random.integers(-5, 6, count).tolist(),
        lambda: random.choice(random.choice(WORDS, 3, replace=False), count).tolist(),
        lambda: [first + datetime.timedelta(int(day)) for day in random.integers(900, size=count)],
    ]
    table = {"size": makers[0]()}
    for name in ["Größe", "unit price", "a.b", "when"][: random.integers(5)]:
        is_missing = random.random(count) < pick(random, [0, 0, 0.1])
        table[name] = [
            None if missing else cell
            for missing, cell in zip(is_missing, pick(random, makers)(), strict=True)
        ]
    return table | {"kind": [["cat", "dog", "eel"][row % 3] for row in range(count)]}


def rows_of(table):
    return [list(table), *map(list, zip(*table.values(), strict=True))]


def as_text(random, table):
    separator, empty = pick(random, ",;\t|"), pick(random, ["", "NA", "?", "N/A", "null"])
    mark = pick(random, ".,") if separator != "," else "."
    date_form, ending = (
        pick(random, ["%Y-%m-%d", "%d %b %Y", "%Y/%m/%d"]),
        pick(random, ["\n", "\r\n"]),
    )

    def typed(cell):
        if isinstance(cell, datetime.date):
            return cell.strftime(date_form)
        return (
            empty
            if cell is None
            else str(cell).replace(".", mark)
            if isinstance(cell, float)
            else cell
        )

    rows = [[*map(typed, row)] for row in rows_of(table)]
    for _ in range(pick(random, [0, 0, 2])):
        rows.insert(random.integers(1, len(rows) + 1), pick(random, [[], [""] * len(table)]))
    text = io.StringIO(newline="")
    text.write(pick(random, ["", "", f"Survey{ending}{ending}"]))
    quoting = pick(random, [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(rows)
    return text.getvalue().encode(pick(random, ["utf-8", "utf-8", "utf-8-sig", "utf-16"]))


def as_parquet(random, table):
    return written(pl.DataFrame(table).write_parquet)


def as_sheet(random, table):
    """A cell that starts with = would be written as a formula."""
    return as_sheets([[f" {c}" if c == "=1+1" else c for c in row] for row in rows_of(table)])


def as_gzip(random, table):
    return gzip.compress(as_text(random, table), mtime=0)


def as_arff(random, table):
    head = "@relation r\n@attribute size numeric\n@attribute 'the kind' {cat,dog,eel}\n@data\n"
    lines = (
        f"{size},'{kind}' % note\n" for size, kind in zip(table["size"], table["kind"], strict=True)
    )
    return (head + "".join(lines)).encode()


def as_json_lines(random, table):
    return pl.DataFrame(table).write_ndjson().encode()


def as_sparse_arff(random, table):
    head = (
        "@relation r\n@attribute size real\n@attribute t date yyyy-MM\n@attribute c {a,b}\n@data\n"
    )
    lines = (
        f"{{0 {size},1 2020-05{',2 b' * (row % 2)}}}\n" for row, size in enumerate(table["size"])
    )
    return (head + "".join(lines)).encode()


def as_libsvm(random, table):
    lines = (f"{row % 3} 1:{size} {2 + row % 4}:1\n" for row, size in enumerate(table["size"]))
    return "".join(lines).encode()


def as_npz(random, table):
    return written(lambda out: np.savez(out, X=np.array(table["size"])[:, None], y=table["kind"]))


def damaged(random, content):
    content = bytearray(content)
    for _ in range(pick(random, [1, 1, 2, 3, 8])):
        at = random.integers(min(len(content), pick(random, [60, 400, 10**9])) + 1)
        stop, other = at + pick(random, [0, 0, 1, 1, 3, 40]), random.integers(len(content) + 1)
        new = [pick(random, SCRAPS), pick(random, SCRAPS), b"", content[other : other + 30]]
        content[at:stop] = pick(random, [*new, random.bytes(stop - at)])
    return bytes(
        content[: random.integers(len(content) + 1)] if random.random() < 0.05 else content
    )


def draw_typed_text(random):
    """Text in which few cells show a column's type or notation, and most could be misread."""
    count = pick(random, [30, 400, 2500])
    numbers, small = random.integers(1000, 99_000, count), random.integers(1, 13, (count, 2))
    columns = [  # The usual cells, and one that stands in for a few of them.
        ([f"{n // 1000}.{n % 1000:03}" for n in numbers], pick(random, ["1.234,5", "2,5", "2.5"])),
        ([f"{n // 1000},{n % 1000:03}" for n in numbers], pick(random, ["1,234.5", "2,5", "2.5"])),
        ([f"{a:02}/{b:02}/2020" for a, b in small], pick(random, ["13/01/2020", "01/13/2020"])),
        ([f"{n % 500}" for n in numbers], pick(random, ["07", "NA", ".a"])),
        ([f"{n % 500} kg" for n in numbers], "5kg"),
        ([f"{n % 12:03}" for n in numbers], "x12"),
        ([f"word {n % 40}" for n in numbers], pick(random, ["Word 1.", "None", ""])),
    ]
    frame = {}
    for j in random.choice(len(columns), 3, replace=False):
        cells, odd = columns[j]
        for place in random.integers(count, size=pick(random, [1, 2, count // 100 + 1])):
            cells[place] = odd
        frame[f"c{j}"] = cells
    return pl.DataFrame(frame)
