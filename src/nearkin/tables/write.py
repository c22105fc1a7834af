"""Writes delimited text that is safe to open in a spreadsheet."""

from collections.abc import Sequence
from typing import IO

import polars as pl

# A spreadsheet runs a cell that starts with one of these, unless it is a number or the sign alone.
_FORMULA = r"^\s*([=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}].|[\t\r]\s*[=+\-@])|^\s*[=+\-@]\n"
_NUMBER = r"^\s*[-+]\p{Sc}?[\d.,' ]+([eE][-+]?\d+)? ?[%\p{Sc}]?\s*$"


def as_safe_text(cells: pl.Series) -> pl.Series:
    """Prefixes cells that look like formulas with an apostrophe, which marks them as text."""
    if cells.dtype.is_numeric():
        return cells
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
        cells = pl.Series(cells.name, [None if c is None else str(c) for c in cells.to_list()])
    text = cells.cast(pl.String)
    is_formula = (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
    text = ("'" + text).zip_with(is_formula, text).alias(cells.name) if is_formula.any() else text
    return text.replace("", None)


def write_rows(
    frame: pl.DataFrame, header: Sequence[str] | None, separator: str, out: IO[bytes]
) -> None:
    parts = [frame]
    if header is not None:
        parts.insert(0, pl.DataFrame([list(header)], frame.columns, orient="row"))
    for part in parts:
        safe = pl.DataFrame([as_safe_text(column) for column in part])
        out.write(safe.write_csv(include_header=False, separator=separator).encode())
