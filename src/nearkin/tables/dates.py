"""Reads cells as dates, in days since 1970.

Polars parses the ISO forms. Its inference of other formats is not used: it knows no month names or
12-hour times, and takes 1/2/2024 as February even beside 1/13/2024.
"""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from nearkin.support.arrays import Array
from nearkin.tables.spelling import DistinctCells
from nearkin.tables.values import Conventions, Reading, with_strays

MICROSECONDS_A_DAY = 86_400e6

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_TIME = (
    r"(?:(?:t|,? +)(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))? ?(?<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?<sign>[-+])(?<hours_ahead>\d\d?):?(?<minutes_ahead>\d\d)?)?)?$"
)
# What may follow a month's first three letters.
_ENDINGS = "uary|ruary|ch|il|e|y|ust|t|tember|ober|ember"
_NAME = rf"(?:{'|'.join(_MONTHS)})(?:{_ENDINGS})?\.?"
_DATE = (
    rf"^(?<a>\d{{1,4}}|{_NAME})(?:st|nd|rd|th)?(?<mark>[-/. ]) ?"
    rf"(?<b>\d{{1,2}}|{_NAME})(?:st|nd|rd|th)?(?:[-/. ]|, ) ?(?<c>\d{{1,4}})" + _TIME
)

# Every date and time that can be read without being asked for matches this, as few other cells do.
LOOKS_LIKE_DATE = r"^\s*(\w+\.?[-/. ]+\w+[-/., ]+\d|\d+[-:]\d\d)"

_ISO_FORMS = [
    (r"^\d{4}-\d\d-\d\d$", "%Y-%m-%d"),
    (r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$", "%Y-%m-%d %H:%M:%S"),
    (r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d$", "%Y-%m-%dT%H:%M:%S"),
]


def is_temporal(cells: pl.Series) -> bool:
    return cells.dtype in (pl.Date, pl.Datetime)


def _under_each_order(cells: pl.Series) -> dict[str, Array]:
    """The dates if 01/02/2024 has the day first, and if it has the month first."""
    typed = cells.str.strip_chars().str.to_lowercase().str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
    typed = typed.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
    typed = typed.str.replace(r"^(([01]?\d|2[0-3]):[0-5]\d)", "1970-01-01 $1")  # A time of day.
    parts = typed.str.extract_groups(_DATE).struct.unnest()

    def text(name: str) -> pl.Series:
        return parts[name].fill_null("")

    def number(name: str) -> Array:
        months = text(name).str.slice(0, 3).replace_strict(_MONTHS, range(1, 13), default=None)
        return text(name).cast(pl.Float64, strict=False).fill_null(months).to_numpy()

    a, b, c = number("a"), number("b"), number("c")
    a_digits, c_digits = (text(name).str.len_chars().to_numpy() for name in "ac")
    a_is_name, b_is_name = (text(name).str.contains("[a-z]").to_numpy() for name in "ab")
    year = np.where(
        c_digits == 4, c, np.where(c_digits == 2, c + np.where(c < 69, 2000, 1900), np.nan)
    )
    is_dotted = (text("mark") == ".").to_numpy()
    # 1.2.10 is more likely a version, and 1 2 10 a list.
    is_loose = text("mark").is_in([".", " "]).to_numpy() & ~a_is_name & ~b_is_name
    year[is_loose & (c_digits == 2) & (a_digits != 2)] = np.nan
    day_first, month_first = _days(year, b, a), _days(year, a, b)
    day_first[a_is_name], month_first[b_is_name | (is_dotted & ~a_is_name)] = np.nan, np.nan
    is_iso = (a_digits == 4) & ~a_is_name
    fixed = np.where(is_iso, _days(a, b, c), np.nan)

    time = _microseconds(text, number)
    return {
        order: (np.where(is_iso, fixed, days) * MICROSECONDS_A_DAY + time) / MICROSECONDS_A_DAY
        for order, days in [("dmy", day_first), ("mdy", month_first)]
    }


def _microseconds(text: Callable[[str], pl.Series], number: Callable[[str], Array]) -> Array:
    """The time since midnight in UTC, from the named groups of _TIME. NaN if there is none such."""
    hour, minute, second, hours_ahead, minutes_ahead = (
        np.nan_to_num(number(name))
        for name in ("hour", "minute", "second", "hours_ahead", "minutes_ahead")
    )
    half, sign = text("half").to_numpy(), np.where(text("sign").to_numpy() == "-", -1, 1)
    is_valid = (hour <= np.where(half == "", 24, 12)) & (minute < 60) & (second < 61)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm")) - sign * hours_ahead
    seconds = (hour * 60 + minute - sign * minutes_ahead) * 60 + second
    return np.where(is_valid, seconds * 1e6, np.nan)


def _days(year: Array, month: Array, day: Array) -> Array:
    """Days since 1970, or NaN where there is no such date."""
    is_valid = np.isfinite(year) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(is_valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    first, following = (
        (months + ahead).astype("M8[M]").astype("M8[D]").astype(np.int64) for ahead in (0, 1)
    )
    return np.where(is_valid & (first + day <= following), first + day - 1, np.nan)


def from_iso(cells: pl.Series) -> pl.Series | None:
    """A fast path for text that is all in one ISO form. It gives None for any other."""
    first = cells.drop_nulls().head(1).to_list()
    for pattern, form in _ISO_FORMS:
        if first and re.match(pattern, first[0]) and cells.str.contains(pattern).all():
            parsed = cells.str.to_datetime(form, time_unit="us", strict=False, cache=False)
            return parsed if parsed.null_count() == cells.null_count() else None
    return None


def read_dates(
    cells: pl.Series, conventions: Conventions, usual: str | None = None, is_binding: bool = True
) -> tuple[Reading, str | None]:
    """Reads a column as dates, and says whether the day or the month came first, if that mattered.

    The order is the user's, or else the only one that the cells allow, or else `usual`. Dates such
    as 01/02/2024 are ambiguous if there is none, or if the cells contradict a binding `usual`.
    """
    if is_temporal(cells):
        stamps = cells.dt.timestamp("us").cast(pl.Float64).to_numpy() / MICROSECONDS_A_DAY
        return Reading(stamps), None
    cells = cells.cast(pl.String)
    if not conventions.na and (parsed := from_iso(cells)) is not None:
        return read_dates(parsed, conventions)
    found = DistinctCells(cells, ())
    distinct, places = found.distinct, found.places
    by_order = {order: days[places] for order, days in _under_each_order(distinct).items()}
    days = np.fmax(*by_order.values())
    is_numeric = distinct.str.contains(r"^\s*\d{1,2}[-/]\d").fill_null(False).to_numpy()[places]
    possible = [
        order for order, read in by_order.items()
        if not (np.isnan(read) & np.isfinite(days) & is_numeric).any()
    ]  # fmt: skip
    order = usual if usual in possible else None
    if len(possible) == 1 and not (usual and is_binding):
        (order,) = possible
    if order := conventions.dates or order:
        return with_strays(cells, np.where(is_numeric, by_order[order], days), conventions), order
    (ambiguous,) = (abs(by_order["dmy"] - by_order["mdy"]) > 0).nonzero()
    return with_strays(cells, days, conventions)._replace(ambiguous=ambiguous), None
