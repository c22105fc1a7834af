"""The parts of a model as plain records, and back.

Reading goes through the checks that a user's input goes through, so arrays that do not fit together
never reach a kernel.
"""

import dataclasses
import functools
import typing
from typing import Any

import numpy as np

from nearkin.metrics import definitions, formulas, quadratic
from nearkin.metrics.transforms import LinearMap, Scaling, SparseScaling, Transform, Unchanged
from nearkin.search.index import SEARCH_PARAMS, Index, make_index
from nearkin.selection.bootstrap import Expectation
from nearkin.selection.choice import Choice, Setting
from nearkin.selection.grid import Space
from nearkin.support.arrays import Array
from nearkin.support.labels import Labels
from nearkin.support.sparse import for_scipy_users
from nearkin.support.validation import as_numbers, require_finite
from nearkin.tables.schema import CategoricalColumn, NumericColumn, Schema
from nearkin.voting.targets import ClassTargets

Record = dict[str, Any]

COLUMN_KINDS = {"measure": NumericColumn, "categories": CategoricalColumn}
FILE_KEYS = {"marks_missing": "marks_gaps"}
FIELDS = {key: name for name, key in FILE_KEYS.items()}


def of_schema(schema: Schema) -> Record:
    kinds = {kind: name for name, kind in COLUMN_KINDS.items()}
    columns = [
        {
            "kind": kinds[type(one)],
            **{FILE_KEYS.get(name, name): value for name, value in vars(one).items()},
        }
        for one in schema.columns
    ]
    return vars(schema) | {"columns": columns}


def to_schema(record: Record) -> Schema:
    columns = [
        COLUMN_KINDS[one["kind"]](
            **{FIELDS.get(key, key): one[key] for key in one if key != "kind"}
        )
        for one in record["columns"]
    ]
    schema = Schema(columns, record["source_names"], record["label"], record["na"])
    for part in (schema, *columns):
        for name, kind in _field_types(type(part)).items():
            require_type(getattr(part, name), kind, name)
    if not columns:
        raise ValueError("there are no columns")
    return schema


_field_types: Any = functools.cache(typing.get_type_hints)


def require_type(value: Any, kind: Any, name: str) -> None:
    if not _has_type(value, kind):
        raise ValueError(f"{name} is {value!r:.40}")


def _has_type(value: Any, kind: Any) -> bool:
    """For classes, unions and lists."""
    if typing.get_origin(kind) is list:
        return isinstance(value, list) and all(_has_type(one, *kind.__args__) for one in value)
    if members := typing.get_args(kind):
        return any(_has_type(value, member) for member in members)
    return isinstance(value, kind)


def of_transform(transform: Transform) -> Record:
    if isinstance(transform, LinearMap):
        return transform.scaling._asdict() | {"components": transform.components}
    return transform._asdict() if isinstance(transform, Scaling | SparseScaling) else {}


def _floats(given: Any, shape: tuple[int, ...], name: str, limit: float = 1e300) -> Array:
    numbers = np.ascontiguousarray(as_numbers(given, name), np.float64)
    if numbers.shape != shape or not numbers.size:
        raise ValueError(f"{name} has shape {numbers.shape}, where {shape} is expected")
    require_finite(numbers, name, limit)
    return numbers


def to_transform(record: Record, columns: int) -> Transform:
    if not record:
        return Unchanged()
    if "columns" in record:
        return _to_sparse_scaling(record)
    centres = (
        None if record["centres"] is None else _floats(record["centres"], (columns,), "centres")
    )
    scaling = Scaling(centres, _divisors(record, columns))
    if "components" not in record:
        return scaling
    shape = len(record["components"]), columns
    return LinearMap(
        scaling, _floats(record["components"], shape, "components", quadratic.LARGEST_ENTRY)
    )


def _divisors(record: Record, count: int) -> Array:
    divisors = _floats(record["divisors"], (count,), "divisors")
    if divisors.min() <= 0:
        raise ValueError("a divisor is not above 0")
    return divisors


def _to_sparse_scaling(record: Record) -> SparseScaling:
    columns = record["columns"]
    if columns.dtype != np.int32 or columns.ndim != 1 or (np.diff(columns) <= 0).any():
        raise ValueError("the scaled columns are not in order")
    return SparseScaling(columns, _divisors(record, len(columns)))


def version_for(steps: list[Record]) -> int:
    """The oldest version of the format that can hold them, so that older releases can read it."""
    transforms = [step["choice"]["transform"] for step in steps if "choice" in step]
    return 2 if any("columns" in one for one in transforms) else 1


def of_choice(choice: Choice, columns: int) -> Record:
    return {
        "columns": columns,
        "settings": [[*space, weights, k] for space, weights, k in choice.settings],
        "scores": choice.scores,
        "best": choice.best,
        "expected": [choice.expected.score, *choice.expected.interval],
        "transform": of_transform(choice.transform),
    }


def to_choice(record: Record) -> Choice:
    settings = [Setting(Space(*space), weights, k) for *space, weights, k in record["settings"]]
    score, low, high = record["expected"]
    transform = to_transform(record["transform"], record["columns"])
    scores = _floats(record["scores"], (len(settings),), "scores")
    return Choice(settings, scores, record["best"], Expectation(score, (low, high)), transform)


def of_index(index: Index) -> Record:
    # Another CPU might estimate a slightly different matrix.
    formula = index.metric.formula
    is_estimated = index.estimate_metric and formula.kind == formulas.QUADRATIC
    return {
        "rows": index.values,
        "sample_weight": index.weights if len(index.weights) else None,
        "estimated_form": formula.matrix if is_estimated else None,
    }


def to_index(record: Record, params: Record) -> Index:
    """On the CPU, since this machine need not have the model's device."""
    rows, names = for_scipy_users(record["rows"]), set(SEARCH_PARAMS) - {"device"}
    index = make_index(rows, record["sample_weight"], **{name: params[name] for name in names})
    if record["estimated_form"] is not None and index.estimate_metric:
        form = quadratic.checked_form(record["estimated_form"], rows.shape[1])
        metric = definitions.quadratic_form(form)
        index.known_metric = dataclasses.replace(metric, estimate=index.estimate_metric)
    return index


def of_voters(voters: ClassTargets) -> Record:
    class_weight = "balanced" if voters.weight_sums is not None else voters.named_weights
    return voters.labels._asdict() | {"class_weight": class_weight}


def to_voters(record: Record, index: Index) -> ClassTargets:
    classes, codes = record["classes"], record["codes"]
    is_fitting = (
        classes.ndim == 1 and codes.shape == (len(index.values),) and codes.dtype == np.int32
    )
    if not (is_fitting and 0 <= codes.min() <= codes.max() < len(classes)):
        raise ValueError("the labels do not fit the rows and the classes")
    return ClassTargets(Labels(classes, codes), record["class_weight"], index.weights)
