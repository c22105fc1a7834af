"""Exact, fast nearest-neighbour classification and regression."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearkin import plot as plot
    from nearkin.estimators.encoder import TableEncoder as TableEncoder
    from nearkin.estimators.graphs import KNeighborsTransformer as KNeighborsTransformer
    from nearkin.estimators.graphs import RadiusNeighborsTransformer as RadiusNeighborsTransformer
    from nearkin.estimators.graphs import kneighbors_graph as kneighbors_graph
    from nearkin.estimators.graphs import radius_neighbors_graph as radius_neighbors_graph
    from nearkin.estimators.learner import MetricLearner as MetricLearner
    from nearkin.estimators.neighbors import KNeighborsClassifier as KNeighborsClassifier
    from nearkin.estimators.neighbors import KNeighborsRegressor as KNeighborsRegressor
    from nearkin.estimators.neighbors import NearestNeighbors as NearestNeighbors
    from nearkin.estimators.outliers import LocalOutlierFactor as LocalOutlierFactor
    from nearkin.estimators.pipeline import TablePipeline as TablePipeline
    from nearkin.estimators.radius import RadiusNeighborsClassifier as RadiusNeighborsClassifier
    from nearkin.estimators.radius import RadiusNeighborsRegressor as RadiusNeighborsRegressor
    from nearkin.estimators.saving import load as load
    from nearkin.estimators.saving import save as save
    from nearkin.estimators.tuned import KNeighborsClassifierCV as KNeighborsClassifierCV
    from nearkin.estimators.tuned import KNeighborsRegressorCV as KNeighborsRegressorCV
    from nearkin.metrics.divergence import divergence as divergence
    from nearkin.selection.audit import AuditResult as AuditResult
    from nearkin.selection.audit import audit as audit
    from nearkin.selection.each_k import ScoresByK as ScoresByK
    from nearkin.selection.leave_one_out import LeaveOneOutRegression as LeaveOneOutRegression
    from nearkin.selection.leave_one_out import LeaveOneOutResult as LeaveOneOutResult
    from nearkin.selection.leave_one_out import leave_one_out as leave_one_out
    from nearkin.voting.explain import Explanation as Explanation
    from nearkin.voting.weights import Softmax as Softmax

# Each name loads on first use: scikit-learn alone takes longer to import than most jobs to run.
_MODULES = {
    "AuditResult": "selection.audit",
    "Explanation": "voting.explain",
    "KNeighborsClassifier": "estimators.neighbors",
    "KNeighborsClassifierCV": "estimators.tuned",
    "KNeighborsRegressor": "estimators.neighbors",
    "KNeighborsRegressorCV": "estimators.tuned",
    "KNeighborsTransformer": "estimators.graphs",
    "LeaveOneOutRegression": "selection.leave_one_out",
    "LeaveOneOutResult": "selection.leave_one_out",
    "LocalOutlierFactor": "estimators.outliers",
    "MetricLearner": "estimators.learner",
    "NearestNeighbors": "estimators.neighbors",
    "RadiusNeighborsClassifier": "estimators.radius",
    "RadiusNeighborsRegressor": "estimators.radius",
    "RadiusNeighborsTransformer": "estimators.graphs",
    "ScoresByK": "selection.each_k",
    "Softmax": "voting.weights",
    "TableEncoder": "estimators.encoder",
    "TablePipeline": "estimators.pipeline",
    "audit": "selection.audit",
    "divergence": "metrics.divergence",
    "kneighbors_graph": "estimators.graphs",
    "leave_one_out": "selection.leave_one_out",
    "load": "estimators.saving",
    "radius_neighbors_graph": "estimators.graphs",
    "save": "estimators.saving",
}

__all__ = [*_MODULES, "plot"]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("nearkin.plot")
    if name not in _MODULES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    value = getattr(importlib.import_module(f"nearkin.{_MODULES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
