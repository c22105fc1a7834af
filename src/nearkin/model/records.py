"""Schemas and transforms as the records of a model file, and the checks on what a record holds."""

import dataclasses
import functools
import types
import typing
from typing import Any

import numpy as np

from nearkin.metrics import quadratic
from nearkin.metrics.piecewise import PiecewiseLinear
from nearkin.metrics.transforms import (
    LinearMap,
    RangeScaling,
    Scaling,
    SparseScaling,
    Transform,
    Unchanged,
)
from nearkin.support.arrays import Array
from nearkin.support.validation import as_numbers, require_finite
from nearkin.tables.columns import CategoricalColumn, Column, NumericColumn
from nearkin.tables.schema import Schema
from nearkin.tables.table import MOST_COLUMNS
from nearkin.tables.vectors import VectorColumn

Record = dict[str, Any]

# The file keeps the names that version 1 gave these.
COLUMN_KINDS = {"measure": NumericColumn, "categories": CategoricalColumn, "vectors": VectorColumn}
FILE_KEYS = {"marks_missing": "marks_gaps"}
FIELDS = {key: name for name, key in FILE_KEYS.items()}


def schema_record(schema: Schema) -> Record:
    target = schema.target and _column_record(schema.target)
    return _fields(schema) | {"columns": [*map(_column_record, schema.columns)], "target": target}


def _column_record(column: Column) -> Record:
    (kind,) = (name for name, one in COLUMN_KINDS.items() if one is type(column))
    return {"kind": kind} | {FILE_KEYS.get(key, key): one for key, one in _fields(column).items()}


def _to_column(record: Record) -> Any:
    fields = {FIELDS.get(key, key): one for key, one in record.items() if key != "kind"}
    column = COLUMN_KINDS[record["kind"]](**fields)
    if not 0 < getattr(column, "width", 1) <= MOST_COLUMNS:
        raise ValueError("a vector's width is out of range")
    return column


def _fields(part: Schema | Column) -> Record:
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}


def to_schema(record: Record) -> Schema:
    columns, target = [*map(_to_column, record["columns"])], record.get("target")
    na, not_na = record["na"], record.get("not_na", [])
    schema = Schema(
        columns, record["source_names"], record["label"], na, not_na, target and _to_column(target)
    )
    for part in filter(None, (schema, *columns, schema.target)):
        for name, kind in _field_types(type(part)).items():
            require_type(getattr(part, name), kind, name)
    if not columns:
        raise ValueError("there are no columns")
    if any(getattr(one, "decimal", None) not in (None, "", ".", ",") for one in columns):
        raise ValueError("a decimal mark is neither a point nor a comma")
    return schema


_field_types: Any = functools.cache(typing.get_type_hints)


def require_type(value: Any, kind: Any, name: str) -> None:
    if not _has_type(value, kind):
        raise ValueError(f"{name} is {value!r:.40}")


def _has_type(value: Any, kind: Any) -> bool:
    """For classes, unions and lists."""
    if type(kind) is type:
        return isinstance(value, kind)
    if isinstance(kind, types.GenericAlias):
        return isinstance(value, list) and all(_has_type(one, *kind.__args__) for one in value)
    return any(_has_type(value, member) for member in kind.__args__)


def transform_record(transform: Transform) -> Record:
    if isinstance(transform, LinearMap):
        return transform.scaling._asdict() | {"components": transform.components}
    return (
        transform._asdict()
        if isinstance(transform, Scaling | SparseScaling | PiecewiseLinear)
        else {}
    )


def floats(given: Any, shape: tuple[int, ...], name: str, limit: float = 1e300) -> Array:
    numbers = np.ascontiguousarray(as_numbers(given, name), np.float64)
    if numbers.shape != shape or not numbers.size:
        raise ValueError(f"{name} has shape {numbers.shape}, where {shape} is expected")
    require_finite(numbers, name, limit)
    return numbers


def optional_floats(record: Record, name: str, *shape: int) -> Array | None:
    return None if record.get(name) is None else floats(record[name], shape, name)


def to_transform(record: Record, columns: int) -> Transform:
    if not record:
        return Unchanged()
    if "knots" in record:
        return _to_piecewise(record, columns)
    if "columns" in record:
        return _to_sparse_scaling(record)
    centres = (
        None if record["centres"] is None else floats(record["centres"], (columns,), "centres")
    )
    scaling = Scaling(centres, _divisors(record, columns))
    if "components" not in record:
        return scaling
    shape = len(record["components"]), columns
    return LinearMap(
        scaling, floats(record["components"], shape, "components", quadratic.LARGEST_ENTRY)
    )


def _divisors(record: Record, count: int) -> Array:
    divisors = floats(record["divisors"], (count,), "divisors")
    if divisors.min() <= 0:
        raise ValueError("a divisor is not above 0")
    return divisors


def _to_sparse_scaling(record: Record) -> SparseScaling:
    columns = record["columns"]
    if columns.dtype != np.int32 or columns.ndim != 1 or (np.diff(columns) <= 0).any():
        raise ValueError("the scaled columns are not in order")
    return SparseScaling(columns, _divisors(record, len(columns)))


def _to_piecewise(record: Record, columns: int) -> PiecewiseLinear:
    _, count, outputs = np.shape(record["values"])
    knots = floats(record["knots"], (columns, count), "knots")
    if (np.diff(knots) < 0).any():
        raise ValueError("the knots are not in order")
    return PiecewiseLinear(knots, floats(record["values"], (columns, count, outputs), "values"))


# Scikit-learn's scalers that a file can hold, and the fitted attributes that it keeps of each.
SCALERS = {
    "StandardScaler": ("mean_", "var_", "scale_", "n_samples_seen_"),
    "RobustScaler": ("center_", "scale_"),
    "MaxAbsScaler": ("max_abs_", "scale_", "n_samples_seen_"),
    "MinMaxScaler": ("data_min_", "data_max_", "data_range_", "min_", "scale_", "n_samples_seen_"),
}


def scaler_transform(kind: str, params: Record, fitted: Record, columns: int) -> Transform:
    """The transform that does a scaler's arithmetic, so that the commands can do without it."""
    scales = optional_floats(fitted, "scale_", columns)
    divisors = np.ones(columns) if scales is None else _divisors({"divisors": scales}, columns)
    if kind == "MinMaxScaler":
        limits = floats(params["feature_range"], (2,), "feature_range") if params["clip"] else None
        return RangeScaling(divisors, floats(fitted["min_"], (columns,), "min_"), limits=limits)
    if kind == "MaxAbsScaler" and params.get("clip"):
        return RangeScaling(np.ones(columns), np.zeros(columns), divisors, np.array([-1.0, 1.0]))
    centres = "mean_" if params.get("with_mean") else "center_"
    return Scaling(optional_floats(fitted, centres, columns), divisors)
