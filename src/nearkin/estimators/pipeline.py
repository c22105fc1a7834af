"""The pipeline that passes the model's own methods through its first steps."""

from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from nearkin.estimators.base import one_or_list
from nearkin.estimators.encoder import TableEncoder
from nearkin.metrics.transforms import Transform
from nearkin.model.reasons import Explanations
from nearkin.model.records import SCALERS, scaler_transform
from nearkin.selection.each_k import ScoresByK
from nearkin.selection.tables import ids_in
from nearkin.support.arrays import Array
from nearkin.support.frames import library_of
from nearkin.support.ids import RowIds, ids_of
from nearkin.support.sparse import is_sparse
from nearkin.support.types import OneOrMany, TableLike
from nearkin.tables.frames import as_table


class TablePipeline(Pipeline):
    """A scikit-learn pipeline that also has its last step's `explain`, `partial_fit` and the like.

    They take rows as the first step does. `load` returns one for every saved pipeline.

    Examples
    --------
    >>> from nearkin import KNeighborsClassifier
    >>> model = TablePipeline([("encode", TableEncoder()), ("vote", KNeighborsClassifier(1))])
    >>> rows = [{"age": age, "job": job} for age, job in zip([20, 31, 55, 62], "ABAB")]
    >>> why = model.fit(rows, ["no", "no", "yes", "yes"]).explain([{"age": 60, "job": "A"}])
    >>> why.to_frame().select("id", "label", "differs_most").row(0)
    (2, 'yes', 'age: 55 (not 60)')
    """

    def _encoded(self, X: Any) -> Any:
        return self[:-1].transform(X) if len(self.steps) > 1 else X

    def fit(self, X: TableLike, y: ArrayLike | None = None, **params: Any) -> Self:
        """As a pipeline's. The index of a pandas frame names the rows."""
        last = super().fit(X, y, **params)[-1]
        if hasattr(last, "_model") and (ids := ids_of(X)):
            last._model = replace(last._model, ids=ids)
        return self

    def partial_fit(self, X: TableLike, y: ArrayLike | None = None) -> Self:
        """Adds rows to the last step. The other steps stay as they were fitted."""
        if not hasattr(self[-1], "_model"):
            return self.fit(X, y)
        self[-1]._extend(self._encoded(X), y, ids=self._ids(X))
        return self

    def _ids(self, X: Any) -> RowIds | None:
        """A command's model takes them from its column of ids, or numbers on from its lines."""
        own, first = self[-1]._model.ids, self[0]
        if not (own and isinstance(first, TableEncoder) and first._encoder.schema.label):
            return ids_of(X)
        if own.is_column and hasattr(X, "iloc") and X.index.name == own.name:
            X = X.reset_index(drop=own.name in X.columns)
        return ids_in(first._encoder.schema.named(as_table(X)), own.name) if own.is_column else None

    def remove(self, rows: ArrayLike | None = None, *, ids: Any = None) -> Self:
        """As the last step's."""
        self[-1].remove(rows, ids=ids)
        return self

    def predict_set(self, X: TableLike, coverage: float = 0.9) -> Array:
        """As the last step's."""
        return self[-1].predict_set(self._encoded(X), coverage)

    def predict_interval(self, X: TableLike, coverage: float = 0.9) -> Array:
        """As the last step's."""
        return self[-1].predict_interval(self._encoded(X), coverage)

    def score_each_k(
        self, X: TableLike | None, y: ArrayLike, n_neighbors: OneOrMany[int] | None = None
    ) -> ScoresByK:
        """As the last step's."""
        found = self[-1].score_each_k(None if X is None else self._encoded(X), y, n_neighbors)
        return replace(found, _library=library_of(X))

    def novelty(self, X: TableLike) -> Array:
        """As the last step's."""
        return self[-1].novelty(self._encoded(X))

    def explain(self, X: TableLike | None) -> Any:
        """As the last step's. After a `TableEncoder` or scalers, the cells are the table's own."""
        first, encoded = self[0], None if X is None else self._encoded(X)
        found = (model := self[-1]._model_for(encoded)).explain(encoded)
        rows, names = X, getattr(first, "feature_names_in_", None)
        transforms = [_transform_of(step, step is first) for _, step in self.steps[:-1]]
        if None in transforms or is_sparse(X):
            rows, names = encoded, getattr(self[-1], "feature_names_in_", None)
        elif transforms:
            model = replace(model, transforms=(*transforms, *model.transforms))
            if isinstance(first, TableEncoder):
                model = replace(model, schema=first._encoder.schema)
                rows = None if X is None else first._numbers(X)
        return one_or_list([Explanations(one, model, rows, names, ids_of(X)) for one in found])


def scaler_attributes(scaler: Any) -> dict[str, Any]:
    return {name: getattr(scaler, name) for name in SCALERS[type(scaler).__name__]}


def _transform_of(step: Any, is_first: bool) -> Transform | None:
    """What a step does to numbers, if it is one whose cells can be traced back."""
    if isinstance(step, TableEncoder):
        return step._encoder.transform if is_first else None
    if (kind := type(step).__name__) not in SCALERS:
        return None
    return scaler_transform(kind, step.get_params(), scaler_attributes(step), step.n_features_in_)
