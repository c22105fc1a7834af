"""Makes each change to an estimator a single commit."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def atomic(method: F) -> F:
    """Runs a method on a shallow copy, whose attributes the estimator then takes in one assignment.

    An error or Ctrl-C at any point leaves the old state or the new one. For that the method must
    only assign attributes, and never change an object that the estimator already holds.
    """

    @functools.wraps(method)
    def on_a_copy(self: Any, *arguments: Any, **options: Any) -> Any:
        draft = object.__new__(type(self))
        draft.__dict__ = vars(self).copy()
        result = method(draft, *arguments, **options)
        self.__dict__ = vars(draft)
        return self if result is draft else result

    return cast(F, on_a_copy)
