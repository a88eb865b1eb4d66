"""TensorFlow. Nothing here imports it."""

from typing import Any


def as_numpy(value: Any) -> Any:
    """The values of an eager tensor, and anything else as it is."""
    return value.numpy() if hasattr(value, "_numpy") else value
