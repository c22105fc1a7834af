"""Exact, fast nearest-neighbour classification."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearkin.distances.divergence import divergence
    from nearkin.estimators.classifier import KNeighborsClassifier
    from nearkin.selection.leave_one_out import LeaveOneOutResult, leave_one_out

__all__ = ["KNeighborsClassifier", "LeaveOneOutResult", "divergence", "leave_one_out"]

# Each name loads on first use: scikit-learn alone takes longer to import than most jobs to run.
_MODULES = {
    "KNeighborsClassifier": "estimators.classifier",
    "LeaveOneOutResult": "selection.leave_one_out",
    "divergence": "distances.divergence",
    "leave_one_out": "selection.leave_one_out",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nearkin.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
