"""Checks that several constructors make of their arguments."""

import numbers
import operator
from collections.abc import Callable
from typing import Any


def integer(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most}, not {number}")
    return number


def optional_integer(name: str, value: Any, least: int) -> int | None:
    return None if value is None else integer(name, value, least)


def megabytes(name: str, value: Any) -> int:
    """A positive size in MiB, as bytes."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < float("inf"):
        raise ValueError(f"{name} must be above 0, not {value}")
    return max(1, int(float(value) * 2**20))


def seconds(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not float(value) >= 0:
        raise ValueError(f"{name} must be at least 0, not {value}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def optional_callable(name: str, value: Any) -> Callable[[Any], Any] | None:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}")
    function: Callable[[Any], Any] | None = value
    return function
