"""Makes tables of data in memory: pandas and Polars frames, arrays, and lists of rows or dicts."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from nearkin.support.frames import require_own_polars
from nearkin.support.sparse import is_sparse
from nearkin.support.validation import (
    as_numbers,
    holds_vectors,
    is_missing,
    on_host,
    require_table_shape,
)
from nearkin.tables.table import CATEGORY, Kind, Table, series_of, unique_names


def as_table(given: Any) -> Table:
    """Converts a frame, an array or a list to a `Table`. Only frames and dicts give a header."""
    require_own_polars()
    given = on_host(given)
    header: list[str] | None
    declared: list[Kind | None] = []
    if isinstance(given, pl.DataFrame):
        header, columns = given.columns, given.get_columns()
    elif hasattr(given, "iloc") and given.ndim == 2:
        header = [_as_in_its_file(str(name), given.columns) for name in given.columns]
        own = [column for _, column in given.items()]
        columns, declared = [*map(_from_pandas, own)], [*map(_pandas_kind, own)]
    elif isinstance(given, list) and given and all(isinstance(row, Mapping) for row in given):
        keys = dict.fromkeys(key for row in given for key in row)
        header = [*map(str, keys)]
        columns = [
            _from_numpy(np.fromiter((row.get(key) for row in given), object)) for key in keys
        ]
    else:
        if is_sparse(given):
            as_numbers(given, "X")  # Refuses it.
        array = np.asarray(given, object if isinstance(given, list | tuple) else None)
        require_table_shape(array.shape, "X")
        header, columns = None, [_from_numpy(column) for column in array.T]
    require_table_shape((len(columns[0]) if columns else len(given), len(columns)), "X")
    names = unique_names(header or [""] * len(columns))
    frame = pl.DataFrame(dict(zip(names, columns, strict=True)))
    declared = declared or [
        CATEGORY if one.dtype in (pl.Categorical, pl.Enum) else None for one in columns
    ]
    kinds = {name: kind for name, kind in zip(names, declared, strict=True) if kind}
    return Table(frame, np.arange(frame.height), "Row", header=header, kinds=kinds)


def _pandas_kind(column: Any) -> Kind | None:
    if not hasattr(column.dtype, "categories"):
        return None
    return tuple(map(str, column.dtype.categories)) if column.dtype.ordered else CATEGORY


def _as_in_its_file(name: str, names: Any) -> str:
    """Undoes the names that pandas.read_csv makes up for blank and repeated column names."""
    if re.fullmatch(r"Unnamed: \d+", name):
        return ""
    if not (repeat := re.fullmatch(r"(.+)\.([1-9])", name)):
        return name
    # Pandas numbers its repeats from 1 without a break, so 400 and 400.5 are two real names.
    earlier = [repeat[1], *(f"{repeat[1]}.{number}" for number in range(1, int(repeat[2])))]
    return repeat[1] if all(one in names for one in earlier) else name


def _from_pandas(column: Any) -> pl.Series:
    """Converts one pandas column. Polars' own conversion would need PyArrow."""
    if getattr(column.dtype, "tz", None):
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return _from_numpy(column.to_numpy())
    return _from_numpy(column.to_numpy(object))


def _vector_series(column: Any) -> pl.Series:
    """Vectors of several lengths, or with some missing, are kept for the message that names one."""
    vectors: list[Any] = [
        np.ravel(as_numbers(one, "a vector", allow_nan=True)) if np.ndim(one) else None
        for one in column
    ]
    if all(one is not None and len(one) == np.size(vectors[0]) for one in vectors):
        return pl.Series(np.array(vectors))
    lists = [None if one is None else one.astype(np.float64).tolist() for one in vectors]
    return pl.Series(lists, dtype=pl.List(pl.Float64))


def _from_numpy(column: Any) -> pl.Series:
    kind = column.dtype.kind
    if kind == "O" and holds_vectors(column):
        return _vector_series(column)
    if kind in "OUS":
        cells = column.astype(str).tolist() if kind == "S" else column.tolist()
        return series_of([c if type(c) is str or not is_missing(c) else None for c in cells])
    if kind in "mM":
        return pl.Series(column.astype(f"{kind}8[us]"))
    numbers = as_numbers(column, "X")
    return pl.Series(
        numbers.astype(np.float64) if kind == "f" else numbers.copy(), nan_to_null=True
    )
