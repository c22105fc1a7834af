"""The one writer and the one reader of model files. docs/model-files.md describes the format.

A file is a list of steps, as a scikit-learn pipeline is. Reading goes through the checks that a
user's input goes through, so arrays that do not fit together never reach a kernel.
"""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.kernels.devices import CPU, device_name
from nearkin.metrics import definitions, formulas, quadratic
from nearkin.metrics.transforms import (
    LinearMap,
    Transform,
    Unchanged,
    output_width,
)
from nearkin.model import archive
from nearkin.model.model import Model
from nearkin.model.records import (
    SCALERS,
    Record,
    floats,
    optional_floats,
    require_type,
    scaler_transform,
    schema_record,
    to_schema,
    to_transform,
    transform_record,
)
from nearkin.model.tuning import Candidate, Expectation, Space, Tuning
from nearkin.model.uncertainty import HeldOut
from nearkin.search.index import Index, LocalIndex, RunOptions, SearchSettings, checked_rows
from nearkin.search.request import NO_WEIGHT
from nearkin.support.appending import AppendBuffer, GrowingRows
from nearkin.support.arrays import Array
from nearkin.support.ids import RowIds
from nearkin.support.labels import Labels, checked_weights
from nearkin.support.validation import as_numbers, checked_count
from nearkin.tables.columns import Column, plain_column
from nearkin.tables.schema import Schema
from nearkin.tables.table import require_width, unique_names
from nearkin.tables.vectors import VectorColumn
from nearkin.voting.rules import checked_vote_settings
from nearkin.voting.targets import ClassTargets, NumericTargets, Targets

FilePath = str | os.PathLike[str]

ENCODER, LEARNER = "TableEncoder", "MetricLearner"
CLASSIFIER, REGRESSOR = "KNeighborsClassifier", "KNeighborsRegressor"
# Each estimator that chooses its own settings, and the kind of model that it then is.
TUNED = {"KNeighborsClassifierCV": CLASSIFIER, "KNeighborsRegressorCV": REGRESSOR}
SEARCHER, GRAPHS = "NearestNeighbors", ("KNeighborsTransformer", "RadiusNeighborsTransformer")


class Encoder(NamedTuple):
    """What a fitted `TableEncoder` holds."""

    schema: Schema
    transform: Transform
    notes: list[str]
    leaks: dict[str, str] | None = None


class Scaler(NamedTuple):
    """One of scikit-learn's scalers."""

    attributes: Record


class Step(NamedTuple):
    """A fitted estimator, without scikit-learn."""

    kind: str  # The name of its class.
    name: str  # In its pipeline.
    params: Record
    fitted: Encoder | Scaler | LinearMap | Model
    n_features: int
    feature_names: list[str] | None = None
    output: str | None = None  # From `set_output`.


def write(path: FilePath, steps: Sequence[Step], is_pipeline: bool) -> None:
    records = [_step_record(step) for step in steps]
    version = max(map(_version_needed, records))
    content: Record = {"version": version, "steps": records, "is_pipeline": is_pipeline}
    if isinstance(last := steps[-1].fitted, Model) and (ids := last.compacted.ids):
        content["ids"] = {"values": ids.values, "name": ids.name, "is_column": ids.is_column}
        content["ids"]["next_number"] = ids.next_number
    archive.write(path, content)


def _version_needed(step: Record) -> int:
    """The oldest version that can hold a step. It is used so that older releases can read it."""
    return 1 if step["kind"] in (LEARNER, CLASSIFIER, REGRESSOR, SEARCHER) else 2


def read(
    path: FilePath, run: RunOptions | None = None, *, on_cluster: bool = False
) -> tuple[list[Step], bool]:
    """The steps, and whether they are a pipeline.

    `run` takes the place of the saved `n_jobs` and `device`. With `on_cluster`, a classifier's rows
    go from the file to the workers of the current Dask cluster, a chunk at a time.
    """
    content = archive.read(path, _rows_to_shard if on_cluster else None)
    with archive.checking_parts(path):
        steps = [_to_step(record, run) for record in content["steps"]]
        if not steps:
            raise ValueError("there are no steps")
        if isinstance(model := steps[-1].fitted, Model):
            ids = _to_ids(content, model.index.shape[0])
            steps[-1] = steps[-1]._replace(fitted=replace(model, ids=ids))
        if any(isinstance(one.fitted, Model) and one.kind not in GRAPHS for one in steps[:-1]):
            raise ValueError("a step before the last is not a transformer")
        return steps, bool(content["is_pipeline"])


def save_model(model: Model, path: FilePath) -> None:
    """Writes a tuned model of a table, as a pipeline of an encoder and a CV estimator."""
    assert model.schema is not None
    assert model.tuning is not None
    encoder = Encoder(model.schema, Unchanged(), list(model.notes), model.tuning.leaks)
    params = {"scale": False, "na": tuple(model.schema.na), "not_na": tuple(model.schema.not_na)}
    first = Step(ENCODER, ENCODER.lower(), params, encoder, len(model.schema.source_names) - 1)
    kind = f"{REGRESSOR if model.is_regressor else CLASSIFIER}CV"
    write(path, [first, Step(kind, kind.lower(), model.tuning.options, model, model.width)], True)


def load_model(path: FilePath, run: RunOptions, *, on_cluster: bool = False) -> Model:
    """Reads any saved k-NN predictor of one output as one model, which has a schema and ids."""
    return model_of_steps(read(path, run, on_cluster=on_cluster)[0], path)


def rewrite(path: FilePath, steps: list[Step], is_pipeline: bool, changed: Model) -> None:
    """Writes the steps with other rows. `changed` is their `model_of_steps`, with those rows."""
    last = steps[-1].fitted
    assert isinstance(last, Model)
    own = replace(changed, transforms=last.transforms, input_width=last.input_width, schema=None)
    write(path, [*steps[:-1], steps[-1]._replace(fitted=own)], is_pipeline)


def model_of_steps(steps: list[Step], path: FilePath) -> Model:
    model = steps[-1].fitted
    votes = steps[-1].kind in (CLASSIFIER, REGRESSOR, *TUNED) and not any(
        one.kind in GRAPHS for one in steps
    )
    if not (votes and isinstance(model, Model) and model.output_count == 1):
        raise ValueError(
            f"{path} is not a classifier of one label, or a regressor of one target, by the k "
            "nearest rows. Use it through nearkin.load."
        )
    schema = _schema_of(steps[0])
    with archive.checking_parts(path):
        transforms = _transforms_before(steps, len(schema.outputs()))
    return replace(
        model,
        transforms=(*transforms, *model.transforms),
        input_width=len(schema.outputs()),
        schema=schema,
        notes=steps[0].fitted.notes if isinstance(steps[0].fitted, Encoder) else (),
        ids=model.ids or RowIds(np.arange(model.index.shape[0]), "row"),
    )


def _transforms_before(steps: list[Step], width: int) -> list[Transform]:
    """Those of all the steps but the last, each of which must take what the one before gives."""
    transforms: list[Transform] = []
    for number, step in enumerate(steps):
        fitted = step.fitted
        takes = len(fitted.schema.outputs()) if isinstance(fitted, Encoder) else step.n_features
        if takes != width:
            raise ValueError(f"step {number} does not take what the one before it gives")
        if isinstance(fitted, Scaler):
            transforms.append(scaler_transform(step.kind, step.params, fitted.attributes, width))
        elif not isinstance(fitted, Model):
            transforms.append(fitted.transform if isinstance(fitted, Encoder) else fitted)
            width = output_width(transforms[-1], width)
    return transforms


def _schema_of(first: Step) -> Schema:
    """The encoder's, or for a model that was fitted on numbers, one that takes them as they are."""
    if isinstance(first.fitted, Encoder):
        return first.fitted.schema
    require_width(first.n_features)
    given = first.feature_names or []
    if len(given) == 1 < first.n_features:  # It was fitted on a frame with a column of vectors.
        return Schema([VectorColumn(given[0], first.n_features)], given)
    names = unique_names(given if len(given) == first.n_features else [""] * first.n_features)
    columns: list[Column] = [*map(plain_column, names)]
    return Schema(columns, names)


def _step_record(step: Step) -> Record:
    record = {
        name: getattr(step, name)
        for name in ("kind", "name", "params", "n_features", "feature_names")
    }
    fitted = step.fitted.compacted if isinstance(step.fitted, Model) else step.fitted
    if isinstance(fitted, Encoder):
        schema, transform = schema_record(fitted.schema), transform_record(fitted.transform)
        record |= {"encoding": schema, "transform": transform, "notes": fitted.notes}
        record["leaks"] = fitted.leaks
    elif isinstance(fitted, Scaler):
        record["fitted"] = fitted.attributes
    elif isinstance(fitted, LinearMap):
        record["transform"] = transform_record(fitted)
    elif fitted.tuning:
        assert fitted.vote is not None
        params = fitted.vote._asdict()
        if not fitted.is_regressor:
            params["class_weight"] = fitted.class_targets[0].class_weight
        inner = Step(
            TUNED[step.kind],
            "",
            params | {"n_jobs": None},
            replace(fitted, tuning=None),
            fitted.index.shape[1],
        )
        record |= {"choice": _tuning_record(fitted.tuning, fitted), "model": _step_record(inner)}
    else:
        # The distance is the one that was fitted, whatever `set_params` has done since.
        record["params"] = step.params | fitted.search._asdict()
        record |= _rows_record(*fitted.index.gathered(fitted.targets))
    return record | ({"output": step.output} if step.output else {})


def _to_step(record: Record, run: RunOptions | None) -> Step:
    kind, params, width = record["kind"], record["params"], record["n_features"]
    run = run or RunOptions(params.get("n_jobs"), params.get("device", CPU))
    fitted: Encoder | Scaler | LinearMap | Model
    if kind in SCALERS:
        fitted = Scaler({name: record["fitted"][name] for name in SCALERS[kind]})
        scaler_transform(kind, params, fitted.attributes, width)  # This checks them.
    elif kind == ENCODER:
        schema = to_schema(record["encoding"])
        require_type(record["notes"], list[str], "notes")
        fitted = Encoder(
            schema,
            to_transform(record["transform"], len(schema.outputs())),
            record["notes"],
            record.get("leaks"),
        )
    elif kind == LEARNER:
        if not isinstance(mapping := to_transform(record["transform"], width), LinearMap):
            raise ValueError("the learned map is missing")
        fitted = mapping
    else:
        fitted = _to_tuned(record, run) if kind in TUNED else _to_model(record, run)
        width = fitted.width
    require_type(width, int, "n_features")
    require_type(record["feature_names"], list[str] | None, "feature_names")
    return Step(
        kind, record["name"], params, fitted, width, record["feature_names"], record.get("output")
    )


def _to_ids(content: Record, row_count: int) -> RowIds | None:
    record = content.get("ids")
    if "lines" in content:  # As the first release wrote them.
        record = {"values": content["lines"], "name": str(content.get("line_word", "Row")).lower()}
    if record is None:
        return None
    if np.shape(record["values"]) != (row_count,):
        raise ValueError("the ids or line numbers do not fit the rows")
    return RowIds(
        record["values"],
        str(record["name"]),
        bool(record.get("is_column")),
        int(record.get("next_number", 0)),
    )


def _rows_record(index: LocalIndex, targets: Targets) -> Record:
    # An estimated matrix is saved, because another CPU might estimate a slightly different one.
    formula = index.metric.formula
    is_estimated = index.refit_metric and formula.kind == formulas.QUADRATIC
    record: Record = {
        "index": {
            "rows": index.rows,
            "sample_weight": index.weights if len(index.weights) else None,
            "estimated_form": formula.matrix if is_estimated else None,
        }
    }
    if isinstance(targets, NumericTargets):
        record["targets"] = targets.values[:, 0] if targets.is_flat else targets.values
    elif targets:
        record["voters"] = [
            one.labels._asdict() | {"class_weight": one.class_weight} for one in targets
        ]
    return record


def _to_model(record: Record, run: RunOptions) -> Model:
    params, stored = record["params"], record["index"]
    search = SearchSettings(*(params[name] for name in SearchSettings._fields))
    count, weights = stored["rows"].shape[0], UNWEIGHTED
    if stored["sample_weight"] is not None:
        weights = checked_weights(stored["sample_weight"], count, "sample_weight")
        if not weights.any():
            raise ValueError(NO_WEIGHT)
    targets: Targets = ()
    if record["kind"] in (CLASSIFIER, "RadiusNeighborsClassifier"):
        targets = tuple(_to_class_targets(one, count, weights) for one in record["voters"])
    elif record["kind"] in (REGRESSOR, "RadiusNeighborsRegressor"):
        targets = NumericTargets(record["targets"], count)
    vote = None
    if record["kind"] in (CLASSIFIER, REGRESSOR):
        if not targets:
            raise ValueError("there are no labels")
        if params["n_neighbors"] is not None:
            given = params["n_neighbors"], params["weights"], params["ties"]
            vote = checked_vote_settings(*given, params.get("tie_break", "first"))
            vote = vote._replace(prior_share=float(params.get("prior_share", 0)))
            if not 0 <= vote.prior_share < 1:
                raise ValueError("the prior's share is not below 1")
    return Model(
        _to_index(stored, search, run, weights, targets), search, targets, vote, n_jobs=run.n_jobs
    )


def _to_index(
    stored: Record, search: SearchSettings, run: RunOptions, weights: Array, targets: Any
) -> Index:
    """The device is only named here: a machine without it falls back on its CPU."""
    rows, run = stored["rows"], run._replace(device=device_name(run.device))
    if isinstance(rows, archive.StoredRows):
        from nearkin.distributed.chunks import Chunks
        from nearkin.distributed.index import ShardedIndex

        if stored["estimated_form"] is not None:
            search = search._replace(metric_params={"VI": stored["estimated_form"]})
        chunks = Chunks.scattered(rows.read, rows.shape)
        return ShardedIndex(
            chunks, search, run, targets[0].labels, weights if len(weights) else None
        )
    rows, _ = checked_rows(rows, None, search.metric, run.n_jobs)
    index = LocalIndex.of(rows, search, weights, device=run.device)
    if stored["estimated_form"] is not None and index.refit_metric:
        metric = definitions.quadratic_form(
            quadratic.checked_form(stored["estimated_form"], rows.shape[1])
        )
        index.known_metric = dataclasses.replace(metric, refit=index.refit_metric)
    return index


def _rows_to_shard(manifest: Record) -> int | None:
    """The number of the array with the last step's rows, if they can be searched in chunks."""
    last = manifest["steps"][-1]
    last = last.get("model", last)
    if last["kind"] != CLASSIFIER or len(last["voters"]) != 1:
        return None
    metric, rows = last["params"]["metric"], last["index"]["rows"]
    is_estimated = metric in ("seuclidean", "mahalanobis") and not last["params"]["metric_params"]
    needs_all_rows = metric == "precomputed" or (
        is_estimated and not last["index"]["estimated_form"]
    )
    return None if needs_all_rows or rows["$"] != "array" else int(rows["value"])


def _to_class_targets(record: Record, row_count: int, weights: Array) -> ClassTargets:
    classes, codes = record["classes"], record["codes"]
    is_fitting = classes.ndim == 1 and codes.shape == (row_count,) and codes.dtype == np.int32
    if not (is_fitting and 0 <= codes.min() <= codes.max() < len(classes)):
        raise ValueError("the labels do not fit the rows and the classes")
    return ClassTargets(Labels(classes, codes), record["class_weight"], weights)


def _tuning_record(tuning: Tuning, model: Model) -> Record:
    (transform,) = model.transforms
    return {
        "columns": model.width,
        "settings": [[*space, weights, k] for space, weights, k in tuning.candidates],
        "scores": tuning.scores,
        "best": tuning.best,
        "expected": [tuning.expected.score, *tuning.expected.interval],
        "transform": transform_record(transform),
        **{name: getattr(tuning, name) for name in Tuning._field_defaults},
        "cost": model.cost,
        "held_out": model.held_out and model.held_out._asdict(),
        "inputs": model.inputs and model.inputs.rows,
    }


def _to_tuned(record: Record, run: RunOptions) -> Model:
    choice, model = record["choice"], _to_model(record["model"], run)
    candidates = [Candidate(Space(*space), weights, k) for *space, weights, k in choice["settings"]]
    scores, (score, low, high) = (
        floats(choice["scores"], (len(candidates),), "scores"),
        choice["expected"],
    )
    require_type(width := choice["columns"], int, "columns")
    transform = to_transform(choice["transform"], width)
    if (
        output_width(transform, width) != model.index.shape[1]
        or record["model"]["kind"] != TUNED[record["kind"]]
        or model.output_count != 1
    ):
        raise ValueError("the chosen transform does not fit the model")
    tuning = Tuning(
        record["params"],
        candidates,
        scores,
        range(len(candidates)).index(choice["best"]),
        Expectation(score, (low, high)),
        optional_floats(choice, "brier_scores", len(candidates)),
        choice.get("leaks"),
        choice.get("copies"),
        optional_floats(choice, "importances", width),
        optional_floats(choice, "costs", 4),
        optional_floats(choice, "errors", 7),
        choice.get("changed_rows"),
    )
    require_type(tuning.changed_rows, int | None, "changed_rows")
    return replace(
        model,
        transforms=(transform,),
        input_width=width,
        tuning=tuning,
        cost=None
        if model.is_regressor
        else optional_floats(choice, "cost", *[len(model.classes)] * 2),
        held_out=_to_held_out(choice.get("held_out"), width),
        inputs=_to_inputs(choice.get("inputs"), (model.index.shape[0], width)),
    )


def _to_held_out(record: Record | None, width: int) -> HeldOut | None:
    if record is None:
        return None
    parts = [np.sort(as_numbers(record[name], name).ravel()) for name in HeldOut._fields[:3]]
    if not 0 < len(parts[0]) == len(parts[1]) + len(parts[2]):
        raise ValueError("the records of the held-out rows do not fit together")
    k = checked_count(record["neighbours"], "neighbours")
    ranges, spread = (
        optional_floats(record, "ranges", 2, width),
        float(record.get("least_spread", 0)),
    )
    return HeldOut(parts[0], parts[1], parts[2], ranges, k, spread)


def _to_inputs(rows: Array | None, shape: tuple[int, int]) -> GrowingRows | None:
    if rows is not None and (rows.shape != shape or rows.dtype.kind != "f"):
        raise ValueError("the untransformed rows do not fit the others")
    return None if rows is None else GrowingRows(rows, AppendBuffer())
