"""A batch's values as the encoder's columns, where no spec says how to store them."""

import itertools
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf2torch.native import Kind
from tf2torch.order.sequences import edges_of
from tf2torch.schema.encode import (
    STRINGS,
    BadItemError,
    Flat,
    Offsets,
    as_array,
    flat_array,
    flat_rows,
    within,
)


def is_ragged(value: Any) -> bool:
    """Without importing torch, which the command does without."""
    return hasattr(value, "offsets") and hasattr(value, "to_padded")


def is_array(value: Any) -> bool:
    return hasattr(value, "ndim") and not is_ragged(value)


def rows_of(value: Any) -> Any:
    """Anything with a row for each record, as an array, a tensor, a `Ragged` or a list."""
    if is_ragged(value):
        return value.cpu()
    if hasattr(value, "to_numpy"):  # a column of pandas, Polars or Arrow
        value = _column_of_frame(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU" and value.ndim:
        return value.tolist()
    if isinstance(value, (list, tuple, range)):
        return list(value)
    if not (is_array(value) and value.ndim):
        raise TypeError(
            f"it is a single {type(value).__name__}, but a batch needs a tensor, a Ragged or a "
            "list, with a row for each record"
        )
    return value


def _column_of_frame(column: Any) -> Any:
    """NumPy would make floats of integers among which one is missing."""
    array = np.asarray(column)
    if not (array.dtype == object or (array.dtype.kind == "f" and np.isnan(array).any())):
        return array
    listed = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    return [None if type(value).__name__ == "NAType" else value for value in listed]


def split(rows: Any) -> tuple[Any, Offsets]:
    """All rows' items, which lie along their first dimension; and where each row's begin."""
    if is_ragged(rows) and not rows.dim:
        offsets = rows.offsets.numpy().astype(np.int64)
        is_whole = not offsets[0] and offsets[-1] == len(rows.values)
        items = rows.values if is_whole else rows.values[offsets[0] : offsets[-1]]
        return items, offsets - offsets[0]
    if is_array(rows) and rows.ndim > 1:
        items = rows.reshape(len(rows) * rows.shape[1], *rows.shape[2:])
        return items, np.arange(len(rows) + 1) * rows.shape[1]
    listed: list[Any] = [[] if row is None else row for row in rows]
    for number, row in enumerate(listed):
        if isinstance(row, STRINGS) or not getattr(row, "ndim", hasattr(row, "__len__")):
            raise BadItemError(number, TypeError(f"it must be a sequence, not {row!r:.80}"))
    offsets = edges_of(np.array(list(map(len, listed)), np.int64))
    forms = {(type(row), row.dtype, row.shape[1:]) if is_array(row) else None for row in listed}
    if len(forms) == 1 and None not in forms:
        return rows_of(_joined(listed)), offsets
    return list(itertools.chain.from_iterable(listed)), offsets


def _joined(arrays: list[Any]) -> Any:
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays)
    import torch

    return torch.cat(arrays)


def ready_columns(batch: Mapping[str, Any]) -> dict[str, Flat]:
    """A shortcut for a table of int64 and float32 tensors, in which nothing can be wrong.

    For any other batch it is empty.
    """
    torch, columns = sys.modules.get("torch"), {}
    kinds = {torch.int64: Kind.INT64, torch.float32: Kind.FLOAT} if torch else {}
    for name, value in batch.items():
        is_dense = torch and type(value) is torch.Tensor and value.layout == torch.strided
        if not (is_dense and type(name) is str and (kind := kinds.get(value.dtype))):
            return {}
        if not (array := value.numpy(force=True)).ndim or not array.flags.aligned:
            return {}
        columns[name] = Flat(kind, array.ravel(), len(array), math.prod(array.shape[1:]))
    return columns if len({flat.features for flat in columns.values()}) == 1 else {}


def column_of(rows: Any) -> Flat:
    """What varies at two levels, as a `FeatureList(VarLen(...))` gives, is a feature list."""
    if (is_ragged(rows) and is_ragged(rows.values)) or _depth_of_strings(rows) > 2:
        return list_of(rows)
    return _flat(rows)


def list_of(rows: Any) -> Flat:
    """A feature list, whose steps lie along each row's first dimension."""
    steps, offsets = split(rows)
    with within(offsets):
        return _flat(steps)._replace(steps=offsets)


def _flat(rows: Any) -> Flat:
    if is_array(rows):
        with within(width := math.prod(rows.shape[1:])):
            return Flat(*flat_array(as_array(rows)), len(rows), width)
    if not is_ragged(rows) or rows.dim:
        return flat_rows(list(rows))
    if is_ragged(rows.values):
        raise TypeError("it varies at more levels than a record has. Give its spec in features=")
    items, offsets = split(rows)
    with within(offsets):
        return _flat(items).joined(offsets)


def _depth_of_strings(value: Any) -> int:
    """How many lists deep its first string lies. 0 if it holds something else."""
    depth = 0
    while isinstance(value, list) and value:
        value, depth = next((inner for inner in value if _has_any(inner)), None), depth + 1
    return depth if isinstance(value, STRINGS) else 0


def _has_any(value: Any) -> bool:
    return any(map(_has_any, value)) if isinstance(value, list) else value is not None


def is_empty(flat: Flat) -> bool:
    return flat.kind == Kind.NONE or not len(flat.values)
