"""The settings to try, checked and put in order."""

import itertools
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.definitions import is_matrix
from nearkin.metrics.piecewise import is_binary
from nearkin.metrics.quadratic import require_few_columns
from nearkin.metrics.transforms import checked_scale
from nearkin.model.tuning import Candidate, Space
from nearkin.selection.dataset import Dataset
from nearkin.selection.splits import LeaveOneOut
from nearkin.support.arrays import Array
from nearkin.support.sparse import SparseRows
from nearkin.support.validation import checked_count
from nearkin.voting.rules import VoteSettings, checked_vote_settings

AUTO = "auto"
MOST_VALUES = 100_000  # To try for one parameter.

DEFAULT_KS = np.array([1, 2, 3, 4, 5, 7, 10, 14, 20, 28, 40, 55, 75, 100, 140, 200])
DEFAULT_WEIGHTS = "cubic"
DEFAULT_P = (2, 1)
DEFAULT_SCALES = (None, "standard", "robust", "rank")

# Where scaling must be linear: for sparse rows, for a matrix as p, and for the named metrics. An
# encoded table has one-hot columns, which should not be standardised.
LINEAR_SCALES = (None, "nonbinary")

# Where both p and the scaling are open, these are the pairs that win often enough to be tried.
DEFAULT_PAIRS = ((2, None), (2, "standard"), (2, "robust"), (1, "robust"), (1, "rank"))
MOST_COLUMNS_FOR_P_1 = 256  # Beyond that, Manhattan distance would take most of the time.

# Rows are like embeddings, and get cosine as a candidate, if they have this many columns, or the
# fewer with values of both signs, and nine columns in ten spread at most so many times the median.
FEWEST_VECTOR_COLUMNS, FEWEST_SIGNED_COLUMNS, MOST_USUAL_SPREADS = 8, 3, 4
# Wide ones with more cells than this stay unscaled, unless a column varies this much more.
MANY_CELLS, MOST_LONE_SPREADS = 2**27, 30

# For each value of `learn_metric` that learns, the scaling from which it starts.
STARTS = {True: "standard", "full": "standard", "diagonal": "standard", "stretched": "robust"}

# The firmer one is for tables where the labels say little. With many rows neither has much effect.
DEFAULT_PENALTIES, MANY_ROWS = (3.0, 0.5), 10_000

# "auto" learns only within these limits. Outside them it gains too little, or takes too long.
FEWEST_ROWS, SMALLEST_CLASS, MOST_COLUMNS, MOST_FOLDS = 40, 4, 1024, 20


class TuningOptions(NamedTuple):
    """The parameters of the CV estimators that can change their result, apart from `cv`."""

    n_neighbors: Any = None
    weights: Any = DEFAULT_WEIGHTS
    p: Any = AUTO
    scale: Any = AUTO
    metric: Any = "minkowski"
    learn_metric: Any = AUTO
    penalty: Any = None
    scoring: Any = None
    calibrate: Any = True
    ties: Any = "share"
    tie_break: Any = "first"
    class_weight: Any = None
    cost: Any = None
    random_state: int = 0


# The options that a regressor lacks.
OF_CLASSES = ("calibrate", "tie_break", "class_weight", "cost")


class ParameterGrid(NamedTuple):
    """Every combination of these is a candidate."""

    spaces: list[Space]
    votes: list[VoteSettings]  # One for each value of `weights`. Their own k is not used.
    ks: Array  # Ascending.

    def candidates(self) -> list[Candidate]:
        weights = [vote.weights for vote in self.votes]
        return list(
            itertools.starmap(Candidate, itertools.product(self.spaces, weights, self.ks.tolist()))
        )

    def preference(self) -> Array:
        """The candidates' order among equal scores: not learned, uniform, largest k, as listed."""
        spaces, votes, ks = np.indices([len(part) for part in self]).reshape(3, -1)
        is_learned = np.array([space.is_learned for space in self.spaces])
        is_weighted = np.array([vote.weights not in (None, "uniform") for vote in self.votes])
        return np.lexsort((-ks, is_weighted[votes], is_learned[spaces]))

    @property
    def learned(self) -> list[Space]:
        return [space for space in self.spaces if space.is_learned]


def checked_grid(options: TuningOptions, splitter: LeaveOneOut) -> ParameterGrid:
    if splitter.fewest_rows < 1:
        data = splitter.data
        raise ValueError(
            f"There are too few rows to choose settings: n_samples = {len(data.rows)}"
            f"{', all in one group' * data.has_given_groups}, so a split has no training rows."
        )
    if options.n_neighbors is None:
        # Past half of the rows, a vote is little more than a count of the classes.
        ks = DEFAULT_KS[: DEFAULT_KS.searchsorted(max(splitter.fewest_rows // 2, 1), "right")]
    else:
        ks = checked_ks(options.n_neighbors)
    weights = listed_values(options.weights, "weights")
    if any(map(callable, weights)):
        raise ValueError("A grid of weights takes names and Softmax objects, but no functions.")
    votes = [checked_vote_settings(1, one, options.ties, options.tie_break) for one in weights]
    return ParameterGrid(_spaces(options, splitter), votes, ks)


def checked_ks(given: Any) -> Array:
    """Ascending and distinct."""
    return np.unique([checked_count(k, "n_neighbors") for k in listed_values(given, "n_neighbors")])


def scores_every_row(options: TuningOptions, grid: ParameterGrid) -> bool:
    """Whether the user has listed every space. Otherwise a large table is scored on a sample."""
    is_p_open = _is_auto(options.p) and any(one.metric == "minkowski" for one in grid.spaces)
    return not (is_p_open or _is_auto(options.scale) or grid.learned)


def _spaces(options: TuningOptions, splitter: LeaveOneOut) -> list[Space]:
    kind = _checked_learn_metric(options.learn_metric)
    if kind == AUTO:
        learns = _leaves_distance_open(options) and _learning_can_pay(splitter)
        learned = _learned_spaces("stretched", options, splitter) if learns else []
        return _plain_spaces(options, splitter) + learned
    if not kind:
        return _plain_spaces(options, splitter)
    learned = _learned_spaces(kind, options, splitter)
    if kind is True and not (_has_one_vote(options) and _fits(options, learned[0], ())):
        return _plain_spaces(options, splitter) + learned
    if not _fits(options, learned[0], (AUTO,)):
        raise ValueError(
            f"learn_metric={kind!r} is a distance of its own, so leave p, scale and metric out."
        )
    return learned


def _checked_learn_metric(given: Any) -> bool | str:
    if isinstance(given, bool | np.bool_):
        return bool(given)
    if isinstance(given, str) and (given == AUTO or given in STARTS):
        return given
    raise ValueError(
        "learn_metric must be 'auto', 'stretched', 'diagonal', 'full', True or False, not "
        f"{given!r}."
    )


def _leaves_distance_open(options: TuningOptions) -> bool:
    is_minkowski = isinstance(options.metric, str) and options.metric == "minkowski"
    return is_minkowski and _is_auto(options.p) and _is_auto(options.scale)


def _learning_can_pay(splitter: LeaveOneOut) -> bool:
    rows, truth, strata = splitter.data.rows, splitter.data.truth, splitter.data.strata
    has_lessons = np.ptp(truth) and np.median(np.bincount(strata)[strata]) >= SMALLEST_CLASS
    is_narrow = not isinstance(rows, SparseRows) and rows.shape[1] <= MOST_COLUMNS
    has_rows = splitter.fewest_rows >= FEWEST_ROWS
    is_narrow = is_narrow and not _are_many_vectors(splitter.data)
    return (
        bool(has_lessons) and is_narrow and has_rows and len(splitter.fold_numbers()) <= MOST_FOLDS
    )


def _learned_spaces(kind: Any, options: TuningOptions, splitter: LeaveOneOut) -> list[Space]:
    rows = splitter.data.rows
    if isinstance(rows, SparseRows):
        raise ValueError("A distance cannot be learned on sparse rows. Reduce them to dense ones.")
    require_few_columns(rows.shape[1])
    if options.penalty is None:
        penalties = list(DEFAULT_PENALTIES[len(rows) > MANY_ROWS :])
    else:
        penalties = [*map(checked_penalty, listed_values(options.penalty, "penalty"))]
    return [Space("minkowski", 2, STARTS[kind], kind, penalty) for penalty in penalties]


def checked_penalty(given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or not float(given) >= 0:
        raise ValueError(f"penalty must be a number of 0 or more, not {given!r}.")
    return float(given)


def _has_one_vote(options: TuningOptions) -> bool:
    """Whether k and the weights are fixed, as in `best_params_` that are passed back."""
    given = options.n_neighbors, options.weights
    return options.n_neighbors is not None and all(map(_is_one_value, given))


def _fits(options: TuningOptions, space: Space, others: tuple[str, ...]) -> bool:
    """Whether the metric, p and scale are each one value: that of `space`, or one of `others`."""
    pairs = zip((options.metric, options.p, options.scale), space[:3], strict=True)
    return all(_is_one_value(given) and given in (own, *others) for given, own in pairs)


def _plain_spaces(options: TuningOptions, splitter: LeaveOneOut) -> list[Space]:
    rows = splitter.data.rows
    is_sparse = isinstance(rows, SparseRows)
    if _leaves_distance_open(options) and not is_sparse:
        pairs = [
            one for one in DEFAULT_PAIRS if one[0] == 2 or rows.shape[1] <= MOST_COLUMNS_FOR_P_1
        ]
        pairs = pairs[:1] if _are_many_vectors(splitter.data) else pairs
        cosine = [Space("cosine", 2, None)] * _are_vectors(splitter.data)
        return [Space("minkowski", p, scale) for p, scale in pairs] + cosine
    ps = DEFAULT_P if _is_auto(options.p) else listed_p(options.p)
    metrics = listed_values(options.metric, "metric")
    if not _is_auto(options.scale):
        scales = [*map(checked_scale, listed_values(options.scale, "scale"))]
    elif "haversine" in metrics or _are_many_vectors(splitter.data):
        scales = [None]
    else:
        is_linear = is_sparse or metrics != ["minkowski"] or any(map(is_matrix, ps))
        scales = [*(LINEAR_SCALES if is_linear else DEFAULT_SCALES)]
    spaces = []
    for scale, metric in itertools.product(scales, metrics):
        if metric in ("precomputed", "nan_euclidean") or (metric == "haversine" and scale):
            raise ValueError(f"Settings cannot be chosen for {metric=}, {scale=}.")
        spaces += [Space(metric, p, scale) for p in (ps if metric == "minkowski" else [2])]
    return spaces


def _are_vectors(data: Dataset) -> bool:
    """Whether the rows are like embeddings. Only their values say so, wherever they came from."""
    if isinstance(data.rows, SparseRows) or data.rows.shape[1] < FEWEST_SIGNED_COLUMNS:
        return False
    sample = data.first_cells
    is_wide = sample.shape[1] >= FEWEST_VECTOR_COLUMNS or sample.min() < 0
    usual, high = np.quantile(sample.std(axis=0), [0.5, 0.9])
    return bool(is_wide and is_binary(sample).mean() < 0.5 and high <= MOST_USUAL_SPREADS * usual)


def _are_many_vectors(data: Dataset) -> bool:
    """Whether scaling or learning would cost much memory and time, and is not clearly needed."""
    rows, columns = data.rows.shape
    if rows * columns <= MANY_CELLS or columns <= MOST_COLUMNS_FOR_P_1 or not _are_vectors(data):
        return False
    spreads = data.first_cells.std(axis=0)
    return bool(spreads.max() <= MOST_LONE_SPREADS * np.median(spreads))


def _is_auto(given: Any) -> bool:
    return isinstance(given, str) and given == AUTO


def _is_one_value(given: Any) -> bool:
    return isinstance(given, str) or not isinstance(given, Iterable)


def listed_values(given: Any, name: str) -> list[Any]:
    """The values to try for a parameter. One value stands for a sequence of one."""
    if _is_one_value(given):
        return [given]
    values = list(itertools.islice(given, MOST_VALUES + 1))
    if len(values) > MOST_VALUES:
        raise ValueError(f"{name} has more values to try than the limit of {MOST_VALUES:,}.")
    if not values:
        raise ValueError(f"{name} is empty, so there is nothing to choose from.")
    return values


def listed_p(given: Any) -> list[Any]:
    values = listed_values(given, "p")
    # A sequence of rows is one matrix, and a sequence of matrices is a grid.
    if all(is_matrix(value) and np.ndim(value) == 1 for value in values):
        return [given]
    # JSON has no infinity, so the commands write it as text.
    return [np.inf if isinstance(p, str) and p == "inf" else p for p in values]
