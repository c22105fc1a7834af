"""Recognises columns that only identify the rows.

In a file that is sorted by class, or whose ids were given out by class, they would give the label
away.
"""

import re

import numpy as np

from nearkin.arrays import Array

_ID_WORDS = {"id", "uuid", "guid", "index", "idx", "key", "rowid", "rownames"}
_COUNTER_WORDS = {"row", "rows", "no", "nr", "number", "num", "unnamed", "serial"}

# With fewer rows, a measurement can count up by chance.
FEWEST_ROWS = 20


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_named_as_id(name: str) -> bool:
    words = _words(name)
    if words[-1:] == ["index"] and len(words) > 1:
        return False  # A body weight index.
    return bool(words) and (words[-1] in _ID_WORDS or words[0] == "id")


def identifies_rows(name: str, numbers: Array, is_unnamed_first: bool, has_header: bool) -> bool:
    """For a column of numbers."""
    sample = numbers[:: max(len(numbers) // 1000, 1)]
    sample = sample[~np.isnan(sample)]
    if (sample != np.rint(sample)).any():
        return False
    if is_named_as_id(name):
        return True
    if len(np.unique(sample)) < 0.85 * len(sample):
        return False
    known = numbers[~np.isnan(numbers)]
    ordered = np.sort(known)
    distinct, span = np.count_nonzero(np.diff(ordered)) + 1, ordered[-1] - ordered[0] + 1
    is_counter = (is_unnamed_first and has_header) or set(_words(name) or [""]) <= _COUNTER_WORDS
    if distinct == len(known) and is_counter:
        return True
    if len(known) < FEWEST_ROWS:
        return False
    # Row numbers may have been shuffled, and may have lost some rows.
    is_counting = distinct == len(known) and span <= 2 * distinct
    is_long = np.median(ordered) >= 1e5 and distinct >= 0.85 * len(known)
    return bool(is_counting or (is_unnamed_first and is_long))
