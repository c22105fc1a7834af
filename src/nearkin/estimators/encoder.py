"""The transformer that turns a mixed table into numbers."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators.base import atomic
from nearkin.metrics.transforms import Scaling, Transform, Unchanged, fit_scale
from nearkin.model.file import Encoder
from nearkin.selection.dataset import Dataset
from nearkin.selection.leaks import find_leaks
from nearkin.support.arrays import Array
from nearkin.support.labels import single_labels
from nearkin.support.lazy import in_memory
from nearkin.support.sparse import as_dense
from nearkin.support.types import TableLike
from nearkin.support.validation import as_numbers
from nearkin.tables.frames import as_table
from nearkin.tables.infer import column_kinds, infer_schema
from nearkin.tables.schema import Schema
from nearkin.tables.table import Kind, Table
from nearkin.tables.values import Conventions


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a table of numbers, categories, dates and vectors into rows of numbers.

    It takes pandas and Polars frames, arrays, and lists of rows or dicts. `transform` finds named
    columns in any order and among any others. docs/tables.md has the rules.

    Parameters
    ----------
    drop, keep : column names or positions
        Columns to leave out, and to use although they look like ids.
    numeric, categorical, datetime : column names or positions
        Columns to take as numbers, as categories and as dates, whatever they look like.
    ordinal : dict, optional
        For each column of ordered categories, its levels from lowest to highest. An ordered pandas
        Categorical needs no entry.
    na, not_na : sequence of str
        More spellings of a missing value, and usual ones such as "NA" that are values here.
    decimal : "." or ",", optional
    dates : "dmy" or "mdy", optional
        These two are needed only where text such as 1,234 or 01/02/2024 could mean two things.
    scale : bool, default=True
        Standardises the columns that hold more than 0s and 1s, apart from vectors.

    Attributes
    ----------
    notes_ : list of str
        What was decided about the columns.
    leaks_ : dict or None
        For each column that alone gives the label away, how it does so. None without labels.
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
        numeric: Sequence[str | int] = (),
        categorical: Sequence[str | int] = (),
        datetime: Sequence[str | int] = (),
        ordinal: Mapping[str | int, Sequence[object]] | None = None,
        na: Sequence[str] = (),
        not_na: Sequence[str] = (),
        decimal: str | None = None,
        dates: str | None = None,
        scale: bool = True,
    ) -> None:
        self.drop = drop
        self.keep = keep
        self.numeric = numeric
        self.categorical = categorical
        self.datetime = datetime
        self.ordinal = ordinal
        self.na = na
        self.not_na = not_na
        self.decimal = decimal
        self.dates = dates
        self.scale = scale

    def _conventions(self) -> Conventions:
        if self.decimal not in (None, ".", ",") or self.dates not in (None, "dmy", "mdy"):
            raise ValueError("decimal must be '.', ',' or None, and dates 'dmy', 'mdy' or None.")
        na, not_na = ([*map(str, _several(given))] for given in (self.na, self.not_na))
        return Conventions(na, self.decimal, self.dates, not_na)

    def _kinds(self, table: Table) -> dict[str, Kind]:
        ordinal = {} if self.ordinal is None else self.ordinal
        if not isinstance(ordinal, Mapping):
            raise ValueError("ordinal must be a dict from each column to its levels in order.")
        named = (_named(table, one) for one in (self.numeric, self.categorical, self.datetime))
        numeric, categorical, datetime = named
        levels = dict(zip(_named(table, list(ordinal)), ordinal.values(), strict=True))
        return column_kinds(numeric, categorical, datetime, levels)

    @atomic
    def fit(self, X: TableLike, y: ArrayLike | None = None) -> Self:
        """Decides what each column is. Class labels as `y` are used only to look for leaks."""
        self._fit(X, y)
        return self

    @atomic
    def fit_transform(self, X: TableLike, y: ArrayLike | None = None) -> Array:
        """As `fit` and then `transform`, but the cells are read only once."""
        return self._scaled(self._fit(X, y))

    def _fit(self, X: Any, y: Any) -> Array:
        X, y = in_memory(X, y)
        table = as_table(X)
        drop, keep = _named(table, self.drop), _named(table, self.keep)
        with _naming_parameters():
            schema, encoded = infer_schema(
                table, self._conventions(), drop=drop, keep=keep, kinds=self._kinds(table)
            )
        transform = _scaling(schema, encoded.X) if self.scale else Unchanged()
        self._adopt(Encoder(schema, transform, encoded.notes, _leaks(schema, encoded.X, y)))
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, object)
        self.n_features_in_ = table.frame.width
        return encoded.X

    def _adopt(self, encoder: Encoder) -> None:
        self._encoder = encoder._replace(notes=[*map(_as_parameters, encoder.notes)])
        self.notes_, self.leaks_ = self._encoder.notes, encoder.leaks

    def transform(self, X: TableLike) -> Array:
        """The rows as numbers, with the columns that `get_feature_names_out` names."""
        return self._scaled(self._numbers(X))

    def _scaled(self, numbers: Array) -> Array:
        """Vectors may still be a read-only view of the user's frame."""
        return np.require(as_dense(self._encoder.transform.apply(numbers)), requirements="W")

    def _numbers(self, X: TableLike) -> Array:
        """The rows before any scaling."""
        if not hasattr(self, "_encoder"):  # Scikit-learn's own check is slow beside one row.
            check_is_fitted(self)
        with _naming_parameters():
            return self._encoder.schema.encode(as_table(X), self._conventions()).X

    def sum_by_column(self, amounts: ArrayLike) -> dict[str, float]:
        """Adds up a number for each output by the table's own columns, the highest first.

        Give it a classifier's `feature_importances_` to see which of those columns matter.
        """
        check_is_fitted(self)
        schema, numbers = self._encoder.schema, as_numbers(amounts, "amounts")
        if numbers.shape != (outputs := len(schema.outputs()),):
            raise ValueError(f"amounts must have shape ({outputs},), but has {numbers.shape}.")
        return schema.sums_by_column(numbers)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """`input_features` names the columns of a table that had no names of its own."""
        check_is_fitted(self)
        schema = self._encoder.schema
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


def _scaling(schema: Schema, X: Array) -> Transform:
    """Vectors are left as they are, since their values already share a scale."""
    if not schema.cell_names:
        return Unchanged()
    scaling = fit_scale("nonbinary", X)
    assert isinstance(scaling, Scaling)
    assert scaling.centres is not None
    for column, span in zip(schema.columns, schema.spans, strict=True):
        if column in schema.vectors:
            scaling.centres[span], scaling.divisors[span] = 0, 1
    return scaling


def _leaks(schema: Schema, X: Array, y: Any) -> dict[str, str] | None:
    try:
        labels = None if y is None else single_labels(y, len(X))
    except (TypeError, ValueError):  # A pipeline may end in anything, so y need not be labels.
        return None
    return labels and find_leaks(Dataset(X, labels), schema=schema)


def _as_parameters(text: str) -> str:
    """Replaces the command's options in a message by the parameters of the same names."""
    text = text.replace("(--group, if", "(pass it to fit as groups, if")
    return re.sub(r"--(na|drop|keep|numeric|categorical|ordinal|decimal|dates)\b", r"\1=", text)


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
