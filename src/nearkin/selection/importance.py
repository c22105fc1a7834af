"""Which columns matter to a model.

A column's importance is how far the probabilities or predictions of held-out rows move, in mean
square, when its value is swapped for another row's. That is Sobol's total effect. It ranks the
columns much as permutation importance does, but needs far fewer rows, since the labels' noise is
not in it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nearkin.metrics.transforms import standard_scaling
from nearkin.model.model import Model
from nearkin.model.tuning import Space
from nearkin.search.duplicates import NO_GROUPS
from nearkin.selection.dataset import Dataset
from nearkin.selection.splits import LeaveOneOut
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.sparse import SparseRows, as_dense
from nearkin.support.validation import column_names
from nearkin.voting.rules import VoteSettings

# The columns share this many swaps, or so many for each row if that is less.
MOST_SWAPS, SWAPS_PER_ROW, FEWEST_FOR_A_COLUMN = 6000, 4, 16

MOST_VOTERS, MOST_CELLS = 10_000, 2**22

# With more columns the swaps would take too long, and each column is judged on its own.
MOST_COLUMNS = 1024

# Over the variance of the answers, the effects of independent columns add up to at least 2. Below
# this sum, the shares would be those of a few chance swaps, and each column is judged on its own.
LEAST_EFFECT = 0.2

MOST_SHOWN, LEAST_SHOWN = 8, 0.005


def importances(splitter: LeaveOneOut, space: Space, vote: VoteSettings) -> Array | None:
    """For each column of dense rows, its share of all their effects, or 0 if none has any."""
    data = splitter.data
    if isinstance(data.rows, SparseRows):
        return None
    taken = data.first_rows(data.order, min(MOST_VOTERS, MOST_CELLS // data.rows.shape[1] + 100))
    sample = data.part(np.random.default_rng(data.seed).permutation(taken))
    rows, held = np.asarray(sample.rows), len(sample.rows) // 5 + 1
    if rows.shape[1] > MOST_COLUMNS:
        effects = _between_classes(as_dense(splitter.transform(space).apply(rows)), sample)
    else:
        voters = replace(sample.part(np.arange(held, len(rows))), groups=NO_GROUPS)
        # The votes should reach as far as they do among all the rows.
        k = max(vote.n_neighbors * len(voters.rows) // len(data.rows), 1)
        model = splitter.model(space, splitter.transform(space), voters)
        swapped = _total_effects(replace(model, vote=vote._replace(n_neighbors=k)), rows, held)
        effects = (
            _between_classes(as_dense(standard_scaling(rows).apply(rows)), sample)
            if swapped is None
            else swapped
        )
    return effects / (effects.sum() or 1.0)


def _total_effects(model: Model, rows: Array, held: int) -> Array | None:
    """The first `held` rows are the queries. They take values from the others.

    It is None if the columns stand in for each other so well that no one swap has much effect.
    """
    columns = rows.shape[1]
    count = max(min(MOST_SWAPS, SWAPS_PER_ROW * len(rows)) // columns, FEWEST_FOR_A_COLUMN)
    queries = rows[np.arange(count) % held]
    others = rows[held + np.arange(count) % (len(rows) - held)]
    before = _answers(model, queries)
    swapped_rows, swapped_columns = (queries != others).nonzero()
    effects = np.zeros(columns)
    for some in threads.steps(len(swapped_rows), MOST_CELLS // (columns + before.shape[1])):
        row, column = swapped_rows[some], swapped_columns[some]
        changed = queries[row]
        changed[np.arange(len(row)), column] = others[row, column]
        moves = _answers(model, changed) - before[row]
        effects += np.bincount(column, (moves**2).sum(axis=1), columns)
    is_slight = effects.sum() / count < LEAST_EFFECT * before.var(axis=0).sum()
    return None if is_slight and np.ptp(before, axis=0).any() else effects


def _answers(model: Model, queries: Array) -> Array:
    return (
        model.predict(queries)[:, None] if model.is_regressor else model.predict_proba(queries)[0]
    )


def _between_classes(points: Array, sample: Dataset) -> Array:
    """For each column, the sum of squares between the classes' means."""
    codes = sample.as_classes().truth
    centred = (points - points.mean(axis=0)) / (np.ptp(points) or 1.0)
    totals = np.zeros((codes.max() + 1, points.shape[1]))
    np.add.at(totals, codes, centred)
    return (totals**2 / np.bincount(codes).clip(1)[:, None]).sum(axis=0)


def by_name(shares: Array | None, data: Dataset, names: Sequence[str] | None) -> dict[str, float]:
    """The importances of a table's own columns or of an array's, the highest first."""
    if shares is None:
        return {}
    if data.origin:
        return data.origin.schema.sums_by_column(shares)
    names = column_names(names, len(shares))
    return {names[j]: float(shares[j]) for j in np.argsort(-shares, kind="stable")}


def importance_lines(shares: dict[str, float]) -> list[str]:
    """A line that names the columns with a share worth a mention, if there are any."""
    top = [f"{name!r} {share:.0%}" for name, share in shares.items() if share >= LEAST_SHOWN]
    return [f"Columns that matter most: {', '.join(top[:MOST_SHOWN])}"] * bool(
        top and len(shares) > 1
    )
