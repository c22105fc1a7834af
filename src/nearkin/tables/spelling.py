"""Decides which spellings are one value, for categories and for labels."""

import copy
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from nearkin.support.arrays import Array
from nearkin.tables.values import is_missing

MISSING, UNSEEN = -1, -2

# A spelling that differs only in letter case from a more common one is a value of its own if it has
# this share of their rows together, or if it is a code of a letter or two with this many rows.
ESTABLISHED_SHARE = 0.25
ESTABLISHED_ROWS = 10


def tidied(text: pl.Series) -> pl.Series:
    """Normalises text: its spacing, a final full stop, and the zeros or plus that pad a number."""
    text = text.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.strip_chars()
    text = text.str.replace(r"^(?:\+|(-))?0*(\d+)(?:\.0*|,0{1,2})?$", "$1$2")
    return text.str.replace(r"^(-?\d+\.\d*[1-9])0+$", "$1").str.replace(r"([^.]) ?\.$", "$1")


class DistinctCells:
    """A column of categories, stored as its distinct cells and an index into them for each row.

    `missing` are spellings in lower case. `also_missing` must match in their letter case too.
    """

    def __init__(
        self, cells: pl.Series, missing: Collection[str], also_missing: Sequence[str] = ()
    ) -> None:
        is_whole = cells.dtype.is_integer() and not cells.null_count()
        self._cells = (cells if is_whole else cells.cast(pl.String).fill_null("")).alias("cell")
        counted = self._cells.value_counts()
        self._values, counts = (counted.sort("cell") if is_whole else counted).get_columns()
        self.distinct = self._values.cast(pl.String)
        self.counts: Array = counts.to_numpy().astype(np.int64)  # For each distinct cell.
        self._missing, self._also_missing = missing, also_missing

    def with_missing(self, missing: Collection[str]) -> "DistinctCells":
        other = copy.copy(self)
        other._missing = missing
        vars(other).pop("is_missing", None)
        return other

    @cached_property
    def places(self) -> Array:
        """For each row, its index in `distinct`. This is slow if most cells are different."""
        if self._cells.dtype.is_integer():
            return np.searchsorted(self._values.to_numpy(), self._cells.to_numpy())
        return self._cells.cast(pl.Enum(self.distinct)).to_physical().to_numpy()

    @cached_property
    def tidy(self) -> pl.Series:
        """Each distinct cell after `tidied`."""
        return tidied(self.distinct)

    @cached_property
    def is_missing(self) -> Array:
        """For each distinct cell."""
        found = is_missing(self.distinct, self._missing) | is_missing(self.tidy, self._missing)
        return (
            found
            | self.distinct.str.strip_chars().is_in(
                pl.Series(self._also_missing, dtype=pl.String).implode()
            )
        ).to_numpy()

    def usual_spellings(self) -> list[str]:
        """The most common spelling of each value, with the most frequent value first."""
        frame = pl.DataFrame(
            {"typed": self.distinct.str.strip_chars(), "tidy": self.tidy, "rows": self.counts}
        )
        frame = frame.filter(~self.is_missing).sort(["rows", "typed"], descending=[True, False])
        frame = frame.group_by("tidy").agg(pl.col("typed").first(), pl.col("rows").sum())
        frame = frame.sort(["rows", "typed"], descending=[True, False])
        rows, key = pl.col("rows"), pl.col("tidy").str.to_lowercase()
        is_common = (rows >= ESTABLISHED_SHARE * (rows + rows.first().over(key))) & (rows > 1)
        is_code = (rows >= ESTABLISHED_ROWS) & (key.str.len_chars() <= 2)
        return frame.filter(key.is_first_distinct() | is_common | is_code)["typed"].to_list()

    def match(self, values: Sequence[str]) -> Array:
        """For each distinct cell, its index in `values`, or MISSING, or UNSEEN."""
        known, tidy = tidied(pl.Series(values, dtype=pl.String)), self.tidy
        loose = _places_in(_loosened(known), _loosened(tidy))
        found = _places_in(known, tidy).fill_null(loose).fill_null(UNSEEN).to_numpy()
        return np.where(self.is_missing, MISSING, found)

    def respellings(self, values: Sequence[str], matches: Array) -> list[str]:
        """Describes each cell that was read as another spelling, such as "'Cat.' as 'cat'".

        Spaces around a cell are not reported.
        """
        (matched,) = (matches >= 0).nonzero()
        typed = self.distinct.gather(matched).str.strip_chars()
        usual = pl.Series(values, dtype=pl.String).gather(matches[matched])
        pairs = zip(typed.filter(typed != usual), usual.filter(typed != usual), strict=True)
        return sorted({f"{first!r:.40} as {second!r:.40}" for first, second in pairs})


def _loosened(tidy: pl.Series) -> pl.Series:
    return tidy.str.to_lowercase().replace({"true": "1", "false": "0"})


def _places_in(known: pl.Series, cells: pl.Series) -> pl.Series:
    is_first = known.is_first_distinct()
    places = is_first.arg_true().cast(pl.Int64)
    return cells.replace_strict(known.filter(is_first), places, default=None, return_dtype=pl.Int64)


def respelling_note(name: str, respellings: list[str]) -> list[str]:
    more = f" and {len(respellings) - 4:,} more" * (len(respellings) > 4)
    return [f"in {name!r}, read {', '.join(respellings[:4])}{more}"] * bool(respellings)
