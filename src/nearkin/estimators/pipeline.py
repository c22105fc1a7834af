"""The pipeline that passes the model's own methods through its first steps."""

from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from nearkin.estimators.base import explanations_of
from nearkin.estimators.encoder import TableEncoder
from nearkin.selection.each_k import USUAL_KS, ScoresByK
from nearkin.selection.tables import ids_in
from nearkin.support.arrays import Array
from nearkin.support.frames import library_of
from nearkin.support.ids import RowIds, ids_of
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
        self, X: TableLike | None, y: ArrayLike, n_neighbors: OneOrMany[int] = USUAL_KS
    ) -> ScoresByK:
        """As the last step's."""
        found = self[-1].score_each_k(None if X is None else self._encoded(X), y, n_neighbors)
        return replace(found, _library=library_of(X))

    def novelty(self, X: TableLike) -> Array:
        """As the last step's."""
        return self[-1].novelty(self._encoded(X))

    def explain(self, X: TableLike | None) -> Any:
        """As the last step's. After one `TableEncoder`, the cells are the table's own."""
        if not (len(self.steps) == 2 and isinstance(encoder := self[0], TableEncoder)):
            return self[-1].explain(None if X is None else self._encoded(X))
        model, (schema, scaling, *_) = self[-1]._model_for(None), encoder._encoder
        transforms = scaling, *model.transforms
        model = replace(model, schema=schema, transforms=transforms, input_width=model.width)
        return explanations_of(model, None if X is None else encoder._numbers(X), None, X)
