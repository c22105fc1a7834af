"""Saves fitted estimators as the steps of a model file, and makes estimators of such steps."""

import os
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators.encoder import TableEncoder
from nearkin.estimators.graphs import KNeighborsTransformer, RadiusNeighborsTransformer
from nearkin.estimators.learner import MetricLearner
from nearkin.estimators.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.estimators.outliers import LocalOutlierFactor
from nearkin.estimators.pipeline import TablePipeline, scaler_attributes
from nearkin.estimators.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from nearkin.estimators.tuned import KNeighborsClassifierCV, KNeighborsRegressorCV
from nearkin.kernels.devices import device_name
from nearkin.model import archive, file
from nearkin.model.file import Scaler, Step
from nearkin.model.model import Model
from nearkin.model.records import SCALERS

# For each kind of estimator, the attribute that holds what it has fitted.
FITTED = {TableEncoder: "_encoder", MetricLearner: "_mapping"} | dict.fromkeys(
    [
        KNeighborsClassifier,
        KNeighborsRegressor,
        NearestNeighbors,
        KNeighborsClassifierCV,
        KNeighborsRegressorCV,
        RadiusNeighborsClassifier,
        RadiusNeighborsRegressor,
        KNeighborsTransformer,
        RadiusNeighborsTransformer,
        LocalOutlierFactor,
    ],
    "_model",
)
KINDS = {kind.__name__: kind for kind in FITTED}
KINDS |= {name: getattr(preprocessing, name) for name in SCALERS}


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Writes a fitted nearkin estimator, or a Pipeline of them, to one file.

    A pipeline may also have scikit-learn's `StandardScaler`, `RobustScaler`, `MinMaxScaler` and
    `MaxAbsScaler`. The file holds the training rows. An existing file is replaced only once the
    new one is whole.
    """
    if isinstance(model, str | os.PathLike):
        raise ValueError("save takes the model first, and then the path.")
    is_pipeline = type(model) in (Pipeline, TablePipeline)
    named = model.steps if is_pipeline else [("", model)]
    file.write(path, [_step(*pair) for pair in named], is_pipeline)


def load(path: str | os.PathLike[str], *, warm: bool = False) -> BaseEstimator:
    """Reads what `save` or `nearkin fit` wrote. No code in the file is run.

    The command's models are a TablePipeline of a TableEncoder and a CV estimator.
    With `warm`, the index is built and the kernels are compiled now, and not by the first queries.
    """
    steps, is_pipeline = file.read(path)
    with archive.checking_parts(path):
        named = [(step.name, _estimator(step)) for step in steps]
    if warm and isinstance(model := getattr(named[-1][1], "_model", None), Model):
        model.warm()
    return TablePipeline(named) if is_pipeline else named[0][1]


def _step(name: str, estimator: Any) -> Step:
    kind = type(estimator)
    if kind not in KINDS.values():
        name = f"{kind.__module__.partition('.')[0]}'s " * (kind.__name__ in KINDS) + kind.__name__
        name = repr(estimator) if isinstance(estimator, str | None) else name
        raise ValueError(
            f"A model file holds nearkin's estimators, {', '.join(SCALERS)} and Pipelines of them, "
            f"but not {name}. Use pickle for it."
        )
    check_is_fitted(estimator)
    params, names = estimator.get_params(deep=False), getattr(estimator, "feature_names_in_", None)
    if "device" in params:
        params["device"] = device_name(params["device"])
    if kind in FITTED:
        fitted = getattr(estimator, FITTED[kind])
    else:
        fitted = Scaler(scaler_attributes(estimator))
    return Step(
        kind.__name__,
        name,
        params,
        fitted,
        estimator.n_features_in_,
        None if names is None else names.tolist(),
        getattr(estimator, "_sklearn_output_config", {}).get("transform"),
    )


def _estimator(step: Step) -> Any:
    if isinstance(step.fitted, Scaler):
        # Another scikit-learn may have saved it, with parameters that this one lacks.
        known = (estimator := KINDS[step.kind]()).get_params().keys()
        if unknown := [name for name in step.params.keys() - known if step.params[name]]:
            raise ValueError(f"its {step.kind} needs a scikit-learn that has {unknown[0]}")
        vars(estimator).update({name: step.params[name] for name in known & step.params.keys()})
        vars(estimator).update(step.fitted.attributes)
    else:
        estimator = KINDS[step.kind](**step.params)
        estimator._adopt(step.fitted)
    estimator.n_features_in_ = step.n_features
    if step.output:
        estimator.set_output(transform=step.output)
    if step.feature_names is not None:
        estimator.feature_names_in_ = np.array(step.feature_names, object)
    return estimator
