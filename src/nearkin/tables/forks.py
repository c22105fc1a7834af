"""Refuses to use Polars in a fork of a process that has used it, where it would wait for ever.

Polars starts its threads once, and a fork inherits its record of them but not the threads.
"""

import os

_users: list[int] = []  # The first process to ask, which every fork of it inherits.


def require_own_polars() -> None:
    if not _users:
        _users.append(os.getpid())
    if _users[0] != os.getpid():
        raise RuntimeError(
            "TableEncoder cannot run in a fork of a process that has used it, because Polars "
            "would hang. Start workers with joblib or multiprocessing's 'spawn' or 'forkserver', "
            "encode the table before the fork, or only load the model before it."
        )
