"""Results as tables: a short `repr`, an HTML table for notebooks, and a data frame."""

import html
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from nearkin.support.arrays import Array
from nearkin.support.validation import checked_choice, is_missing

Columns = dict[str, Array]

# The HTML table shows up to this many rows and columns, and this many characters of a cell.
MOST_ROWS, MOST_COLUMNS, LONGEST_CELL = 10, 14, 80


class Tabular:
    """A result that is one table. A subclass gives its summary and its columns."""

    _library = "polars"  # It is "pandas" where the input was a pandas frame.

    def _summary(self) -> str:
        raise NotImplementedError

    def _row_count(self) -> int:
        """A subclass whose table may be large tells this without making it."""
        return len(next(iter(self._columns(sys.maxsize).values())))

    def _columns(self, count: int) -> Columns:
        """At least the first `count` rows, so that a glance at a large result costs little."""
        raise NotImplementedError

    def to_frame(self, library: str | None = None) -> Any:
        """The whole table, as a "pandas" or a "polars" frame.

        By default it is pandas' if the rows came in a pandas frame, and otherwise Polars'.
        """
        return frame_of(self._columns(self._row_count()), library or self._library)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._summary()})"

    def _repr_html_(self) -> str:
        total, columns = self._row_count(), self._columns(MOST_ROWS)
        shown = dict(list(columns.items())[:MOST_COLUMNS])
        rows = zip(*(values[:MOST_ROWS].tolist() for values in shown.values()), strict=True)
        body = "".join(_html_row("td", row) for row in rows)
        is_cut = total > MOST_ROWS or len(columns) > len(shown)
        rest = f"<p>to_frame() has all {total:,} rows and {len(columns):,} columns.</p>" * is_cut
        return (
            f"<div><p><code>{html.escape(repr(self))}</code></p><table>"
            f"<thead>{_html_row('th', shown)}</thead><tbody>{body}</tbody></table>{rest}</div>"
        )


def _html_row(tag: str, cells: Any) -> str:
    texts = ("" if is_missing(cell) else shown(cell, 6) for cell in cells)
    cut = (one if len(one) <= LONGEST_CELL else f"{one[: LONGEST_CELL - 3]}..." for one in texts)
    # Jupyter would typeset what stands between two dollar signs of one element as a formula.
    safe = (html.escape(one).replace("$", "<span>$</span>") for one in cut)
    return "<tr>" + "".join(f"<{tag}>{one}</{tag}>" for one in safe) + "</tr>"


def shown(cell: Any, digits: int = 10) -> str:
    if cell is None or cell != cell:
        return "missing"
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.0f}" if 10**digits <= abs(cell) < 1e15 else f"{cell:.{digits}g}"


def amount(number: float) -> str:
    """A figure in the user's own units: four digits, and in full if it is in the thousands."""
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"


def library_of(X: Any) -> str:
    return "pandas" if hasattr(X, "iloc") else "polars"


def frame_of(columns: Mapping[str, Array], library: str = "polars") -> Any:
    """A frame of NumPy arrays, in which NaN and None are missing values."""
    if checked_choice(library, "library", ["pandas", "polars"]) == "pandas":
        import pandas

        return pandas.DataFrame(columns)
    import polars  # It is slow to import.

    require_own_polars()
    plain = {name: _for_polars(np.asarray(values)) for name, values in columns.items()}
    return polars.DataFrame(plain, strict=False, nan_to_null=True)


def _for_polars(values: Array) -> Any:
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]")
    return values.tolist() if values.dtype.kind in "OT" else values


_users: list[int] = []  # The id of the first process to use Polars. Its forks inherit this.


def require_own_polars() -> None:
    """Raises in a fork of a process that has used Polars, where Polars would wait for ever.

    Polars starts its threads once, and a fork inherits its record of them but not the threads.
    """
    if not _users:
        _users.append(os.getpid())
    if _users[0] != os.getpid():
        raise RuntimeError(
            "TableEncoder and to_frame cannot run in a fork of a process that has used them, as "
            "Polars would hang. Start workers with joblib or multiprocessing's 'spawn' or "
            "'forkserver', encode the table before the fork, or only load the model before it."
        )
