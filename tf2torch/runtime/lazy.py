"""An attribute computed at its first use."""

import copy
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """`functools.cached_property` without the lock that it has before Python 3.12.

    A fork during a long index scan would leave that lock held for ever in the child.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def is_computed(instance: Any, name: str) -> bool:
    return name in vars(instance)


def uncomputed_copy(instance: T) -> T:
    """A shallow copy that computes each lazy attribute anew."""
    fresh = copy.copy(instance)
    for name in vars(instance):
        if isinstance(getattr(type(instance), name, None), lazy):
            delattr(fresh, name)
    return fresh
