"""Chooses the settings that are left open, and details the winner's leave-one-out result."""

from typing import Any, NamedTuple

from nearkin import threads
from nearkin.arrays import Array
from nearkin.inputs import as_borrowed_rows
from nearkin.labels import single_labels
from nearkin.selection.bootstrap import Expectation
from nearkin.selection.choice import Setting, choose
from nearkin.selection.grid import checked_grid
from nearkin.selection.leave_one_out import LeaveOneOutResult, leave_one_out
from nearkin.selection.sweep import Voting
from nearkin.selection.trials import Data
from nearkin.sparse import as_dense


class Evaluation(NamedTuple):
    setting: Setting
    tried: int
    expected: Expectation
    result: LeaveOneOutResult


def evaluate_table(X: Array, y: Array, **grid: Any) -> Evaluation:
    thread_count = threads.thread_count()
    data = Data(as_borrowed_rows(X, thread_count), single_labels(y, len(X)))
    choice = choose(data, checked_grid(**grid), Voting(), thread_count=thread_count)
    space, weights, k = setting = choice.settings[choice.best]
    rows = as_dense(choice.transform.apply(data.values))
    result = leave_one_out(rows, y, k, weights=weights, p=space.p)
    return Evaluation(setting, len(choice.settings), choice.expected, result)
