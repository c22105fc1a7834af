"""A transformer from mixed tables to numbers."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators.atomic import atomic
from nearkin.metrics.transforms import Transform, fit_scale
from nearkin.support.arrays import Array
from nearkin.support.sparse import as_dense
from nearkin.tables.frames import as_table
from nearkin.tables.infer import infer_schema
from nearkin.tables.schema import Schema
from nearkin.tables.table import Table
from nearkin.tables.values import Conventions


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a table of numbers, categories and dates, with missing values, into rows of numbers.

    It takes pandas and Polars frames, arrays, and lists of rows or dicts. `transform` finds named
    columns in any order and among any others. docs/tables.md has the rules.

    Parameters
    ----------
    drop, keep, categorical : column names or positions
        Columns to leave out, to use although they look like ids, and to take as categories.
    na : sequence of str
        More spellings of a missing value.
    decimal : "." or ",", optional
    dates : "dmy" or "mdy", optional
        These two are needed only where text such as 1,234 or 01/02/2024 could mean two things.
    scale : bool, default=True
        Standardises the columns that hold more than 0s and 1s.

    Attributes
    ----------
    notes_ : list of str
        What was decided about the columns.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> rows = [[1, "cat"], [None, "dog"], [3, "Cat."], [5, "dog"], [4, "cat"]]
    >>> TableEncoder(scale=False).fit(rows).transform([[None, "DOG"]]).tolist()
    [[3.0, 1.0, 0.0, 1.0]]
    """

    def __init__(
        self,
        *,
        drop: Sequence[str | int] = (),
        keep: Sequence[str | int] = (),
        categorical: Sequence[str | int] = (),
        na: Sequence[str] = (),
        decimal: str | None = None,
        dates: str | None = None,
        scale: bool = True,
    ) -> None:
        self.drop = drop
        self.keep = keep
        self.categorical = categorical
        self.na = na
        self.decimal = decimal
        self.dates = dates
        self.scale = scale

    def _conventions(self) -> Conventions:
        if self.decimal not in (None, ".", ",") or self.dates not in (None, "dmy", "mdy"):
            raise ValueError("decimal must be '.', ',' or None, and dates 'dmy', 'mdy' or None.")
        return Conventions([str(gap) for gap in _several(self.na)], self.decimal, self.dates)

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X)
        return self

    @atomic
    def fit_transform(self, X: Any, y: Any = None) -> Array:
        numbers = self._fit(X)
        return as_dense(self._transform.apply(numbers))

    def _fit(self, X: Any) -> Array:
        table = as_table(X)
        chosen = {
            name: _named(table, getattr(self, name)) for name in ("drop", "keep", "categorical")
        }
        with _naming_parameters():
            schema, encoded = infer_schema(table, self._conventions(), label=None, **chosen)
        self._adopt(
            schema, fit_scale("nonbinary" if self.scale else None, encoded.X), encoded.notes
        )
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, object)
        self.n_features_in_ = table.frame.width
        return encoded.X

    def _adopt(self, schema: Schema, transform: Transform, notes: list[str]) -> None:
        self._schema, self._transform = schema, transform
        self.notes_ = [*map(_as_parameters, notes)]

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        with _naming_parameters():
            encoded = self._schema.encode(as_table(X), self._conventions())
        return as_dense(self._transform.apply(encoded.X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """`input_features` names the columns of a table that had no names of its own."""
        check_is_fitted(self)
        schema = self._schema
        if input_features is not None:
            # This checks their number, and that they are the names seen in `fit` if there were any.
            names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
            if not hasattr(self, "feature_names_in_"):
                schema = schema.renamed([*map(str, names)])
        return np.array(schema.outputs(), object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _as_parameters(text: str) -> str:
    """Messages name the command's options, which are parameters here."""
    return re.sub(r"--(na|drop|keep|categorical|decimal|dates)\b", r"\1=", text)


@contextlib.contextmanager
def _naming_parameters() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(_as_parameters(str(error))) from None


def _several(given: Any) -> list[Any]:
    return [] if given is None else [given] if isinstance(given, str | int | float) else list(given)


def _named(table: Table, given: Any) -> list[str]:
    names = table.frame.columns
    for one in _several(given):
        if not isinstance(one, str) and one not in range(-len(names), len(names)):
            raise ValueError(f"There is no column at position {one!r} among {len(names)}.")
    return [table.find(one) if isinstance(one, str) else names[one] for one in _several(given)]
