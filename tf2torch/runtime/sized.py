"""Lengths that may be unknown."""

from typing import Any


def length_or_none(value: Any) -> int | None:
    """Having `__len__` proves nothing: loaders and datasets raise from it if they cannot tell."""
    try:
        return len(value)
    except TypeError:
        return None
