"""Records what `novelty` and `predict_set` need to know of the held-out rows."""

import numpy as np

from nearkin.model.model import Model
from nearkin.model.uncertainty import FAR_OUTSIDE, NEIGHBOURS, HeldOut, own_excesses
from nearkin.selection.splits import SAMPLE_ROWS, LeaveOneOut
from nearkin.support.arrays import Array
from nearkin.support.sparse import SparseRows


def held_out_record(
    splitter: LeaveOneOut,
    model: Model,
) -> tuple[HeldOut, Array]:
    """A record that still lacks its conformities, and the novelty of the splitter's sample."""
    k, data = min(NEIGHBOURS, splitter.fewest_rows), splitter.data
    distances, tested = splitter.sample_distances(model, k), splitter.sample_rows()
    ranges, excesses = None, np.zeros(len(tested))
    if not isinstance(data.rows, SparseRows):
        taken = np.union1d(tested, data.order[:SAMPLE_ROWS])
        rows = np.asarray(data.rows[taken])
        ranges = np.array([rows.min(axis=0), rows.max(axis=0)], np.float64)
        excesses = own_excesses(rows)[taken.searchsorted(tested)]
    is_far = excesses > FAR_OUTSIDE
    record = HeldOut(np.empty(0), np.sort(distances[~is_far]), np.sort(excesses[is_far]), ranges, k)
    return record, record.novelty(distances, excesses)
