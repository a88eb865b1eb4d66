"""Learns the type and shape of a feature from its values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tf2torch.schema.dtypes import bare_name
from tf2torch.schema.encode import BadItemError, blaming, within
from tf2torch.schema.ragged import Ragged
from tf2torch.writer.columns import is_array, split
from tf2torch.writer.numbers import as_tensor

TEXT, BYTES = "text", "string"
_PYTHON = {bool: "bool", int: "int64", float: "float64"}


@dataclass(frozen=True)
class Seen:
    """Items of this dtype and shape, where -1 varies, lie within `depth` sequences."""

    depth: int
    dtype: str
    shape: tuple[int, ...]
    is_python: bool = False  # numbers, whose dtype is only implied

    def deeper(self) -> "Seen":
        """Its first dimension is a sequence too."""
        return Seen(self.depth + 1, self.dtype, self.shape[1:], self.is_python)

    def merged(self, other: "Seen") -> "Seen":
        """Raises if the two are not of one type and rank."""
        one = self
        if one.depth + len(one.shape) != other.depth + len(other.shape):
            ranks = [each.depth + len(each.shape) for each in (other, one)]
            raise ValueError(f"it has {ranks[0]} dimension(s) here, but {ranks[1]} before")
        while one.depth != other.depth:
            one, other = (one.deeper(), other) if one.depth < other.depth else (one, other.deeper())
        shape = tuple(a if a == b else -1 for a, b in zip(one.shape, other.shape, strict=True))
        return Seen(one.depth, _common_dtype(one, other), shape, one.is_python and other.is_python)


def _common_dtype(one: Seen, other: Seen) -> str:
    dtypes = {one.dtype, other.dtype}
    if len(dtypes) == 1 or dtypes == {TEXT, BYTES}:
        return BYTES if len(dtypes) > 1 else one.dtype
    for loose, firm in [(other, one), (one, other)]:
        kinds = (
            ("float", "bfloat") if loose.dtype == "float64" else ("int", "uint", "float", "bfloat")
        )
        if loose.is_python and loose.dtype != "bool" and firm.dtype.startswith(kinds):
            return firm.dtype
    raise TypeError(
        f"it is {other.dtype} here, but {one.dtype} before. Give it one type throughout"
    )


def observe(rows: Any, depth: int = 0, before: Seen | None = None) -> Seen | None:
    """Of rows that are at least `depth` sequences deep, and all `before`. None if all are empty."""
    return _observe(rows, depth, 0, before)


def _observe(items: Any, levels: int, depth: int, seen: Seen | None) -> Seen | None:
    if levels or (isinstance(items, Ragged) and isinstance(items.values, Ragged)):
        inner, offsets = split(items)
        with within(offsets):
            return _observe(inner, max(0, levels - 1), depth + 1, seen)
    if is_array(items) or isinstance(items, Ragged):
        shape = tuple(-1 if size is None else size for size in items.shape[1:])
        own = Seen(depth, _name_of(items.dtype), shape)
        return seen.merged(own) if seen else own
    latest, empties = None, 0
    for number, item in enumerate(items):
        try:
            if (form := _form_of(item)) is None:
                with blaming(number):
                    seen = _observe([item], 1, depth, seen)
            elif not form:  # an empty list, whose length counts once its type is known
                empties += 1
            elif form != latest:
                own, latest = Seen(depth, *form), form
                seen = seen.merged(own) if seen else own
        except (TypeError, ValueError) as error:
            raise BadItemError(number, error) from None
    if empties and seen and seen.depth == depth and seen.shape:
        return Seen(depth, seen.dtype, (-1, *seen.shape[1:]), seen.is_python)
    return seen


def _form_of(item: Any) -> tuple[Any, ...] | None:
    """As the fields of `Seen`. None for a sequence that is no array, and () for an empty list."""
    if type(item) in _PYTHON:
        return _PYTHON[type(item)], (), True
    if isinstance(item, (str, bytes)):
        return TEXT if isinstance(item, str) else BYTES, ()
    if is_array(item):
        return _name_of(item.dtype), tuple(item.shape)
    if item is None:
        raise ValueError("it is None, but TFDS needs a value in every record")
    if isinstance(item, Ragged):
        return None
    if not isinstance(item, (list, tuple)):
        return _form_of(as_tensor(item))
    forms = set(map(_form_of, item))
    if not item:
        return ()
    if forms == {("int64", (), True), ("float64", (), True)}:
        forms = {("float64", (), True)}
    if len(forms) > 1 or not (form := forms.pop()) or form[0] in (TEXT, BYTES):
        return None
    return form[0], (len(item), *form[1]), *form[2:]


def _name_of(dtype: torch.dtype | np.dtype[Any]) -> str:
    return bare_name(dtype) if isinstance(dtype, torch.dtype) else dtype.name
