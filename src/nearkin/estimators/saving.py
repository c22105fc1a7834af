"""Saves fitted estimators as model files, and loads them."""

import os
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators.classifier import KNeighborsClassifier
from nearkin.estimators.encoder import TableEncoder
from nearkin.estimators.learner import MetricLearner
from nearkin.estimators.regressor import KNeighborsRegressor
from nearkin.estimators.tuned import KNeighborsClassifierCV
from nearkin.estimators.unsupervised import NearestNeighbors
from nearkin.kernels.devices import device_name
from nearkin.metrics.transforms import LinearMap
from nearkin.model import archive, file
from nearkin.model.file import Record
from nearkin.voting.regress import NumericTargets

TRANSFORMERS = (TableEncoder, MetricLearner)
SEARCHERS = (KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors)
KINDS = {kind.__name__: kind for kind in (*TRANSFORMERS, *SEARCHERS, KNeighborsClassifierCV)}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Writes a fitted nearkin estimator, or a Pipeline of them, to one file.

    The file holds the training rows. An existing file is replaced only once the new one is whole.
    """
    if isinstance(model, str | os.PathLike):
        raise ValueError("save takes the model first, and then the path.")
    is_pipeline = type(model) is Pipeline
    steps = [_record(*step) for step in (model.steps if is_pipeline else [("", model)])]
    archive.write(
        path, {"version": file.version_for(steps), "steps": steps, "is_pipeline": is_pipeline}
    )


def load(path: str | os.PathLike[str]) -> Any:
    """Reads what `save` or `nearkin fit` wrote. No code in the file is run.

    The command's models come back as a Pipeline of a TableEncoder and a KNeighborsClassifierCV.
    """
    content = archive.read(path)
    try:
        steps = [(step["name"], _estimator(step)) for step in content["steps"]]
        return Pipeline(steps) if content["is_pipeline"] else steps[0][1]
    except archive.MALFORMED as error:
        raise archive.damaged(path, f"its parts do not fit together ({error})") from None


def _record(name: str, model: Any) -> Record:
    if type(model) not in KINDS.values():
        raise ValueError(
            f"A model file holds {', '.join(KINDS)} and Pipelines of them, but not "
            f"{type(model).__name__}. TableEncoder can stand in for a scaler."
        )
    check_is_fitted(model)
    names = getattr(model, "feature_names_in_", None)
    output = getattr(model, "_sklearn_output_config", {}).get("transform")  # From `set_output`.
    return {
        "kind": type(model).__name__,
        "name": name,
        "params": _params(model),
        "n_features": model.n_features_in_,
        "feature_names": None if names is None else names.tolist(),
        **_fitted_parts(model),
        **({"output": output} if output else {}),
    }


def _params(model: Any) -> Record:
    params: Record = model.get_params(deep=False)
    return params | {"device": device_name(model.device)} if "device" in params else params


def _fitted_parts(model: Any) -> Record:
    if isinstance(model, TableEncoder):
        schema, transform = file.of_schema(model._schema), model._transform
        return {
            "encoding": schema,
            "transform": file.of_transform(transform),
            "notes": model.notes_,
        }
    if isinstance(model, MetricLearner):
        return {"transform": file.of_transform(model._mapping)}
    if isinstance(model, KNeighborsClassifierCV):
        choice = file.of_choice(model._choice, model.n_features_in_)
        return {"choice": choice, "model": _record("", model._model)}
    model._require_in_memory("save")
    # The distance is the one at `fit`, whatever `set_params` has done since.
    params = _params(model) | model._distance
    parts: Record = {"index": file.of_index(model._index), "params": params}
    if isinstance(model, KNeighborsClassifier):
        parts["voters"] = [file.of_voters(voters) for voters in model._voters]
    elif isinstance(model, KNeighborsRegressor):
        parts["targets"] = model._targets.values[:, 0] if model._is_flat else model._targets.values
    return parts


def _estimator(record: Record) -> Any:
    model, columns = KINDS[record["kind"]](**record["params"]), record["n_features"]
    if isinstance(model, TableEncoder):
        schema = file.to_schema(record["encoding"])
        transform = file.to_transform(record["transform"], len(schema.outputs()))
        model._adopt(schema, transform, record["notes"])
    elif isinstance(model, MetricLearner):
        mapping = file.to_transform(record["transform"], columns)
        if not isinstance(mapping, LinearMap):
            raise ValueError("the learned map is missing")
        model._adopt(mapping)
    elif isinstance(model, KNeighborsClassifierCV):
        columns = record["choice"]["columns"]
        model._adopt(file.to_choice(record["choice"]), _estimator(record["model"]))
    else:
        columns = _restore_searcher(model, record)
    model.n_features_in_ = columns
    if "output" in record:
        model.set_output(transform=record["output"])
    file.require_type(record["feature_names"], list[str] | None, "feature_names")
    if record["feature_names"] is not None:
        model.feature_names_in_ = np.array(record["feature_names"], object)
    return model


def _restore_searcher(model: Any, record: Record) -> int:
    index = file.to_index(record["index"], model.get_params(deep=False))
    index.device = device_name(model.device)
    model._adopt(index, None)
    if isinstance(model, KNeighborsClassifier):
        model._adopt_voters([file.to_voters(voters, index) for voters in record["voters"]])
    elif isinstance(model, KNeighborsRegressor):
        numbers, dimensions = model._numbers(record["targets"], len(index.values))
        model._targets, model._is_flat = NumericTargets(index, numbers), dimensions == 1
    return index.values.shape[1]
