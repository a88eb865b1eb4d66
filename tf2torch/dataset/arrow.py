"""A dataset's batches as Arrow's."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.dataset.in_bulk import batches_of, in_batches, source_of
from tf2torch.errors import import_extra
from tf2torch.order.sequences import edges_of
from tf2torch.schema.derive import Derived
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import Repeated, Spec, innermost

_SERIALIZED = "record"  # the column's name under features=bytes


def record_batches(dataset: Any) -> Any:
    arrow = import_extra("pyarrow", "arrow")
    source = source_of(dataset := in_batches(dataset))
    # What a transform yields is known only from the batches themselves.
    has_transform = any(name.endswith("transform") for name in source.given())
    specs = None if has_transform else source.schema.specs or {}

    def convert(batch: Any) -> Any:
        if isinstance(batch, list) and specs is not None:
            batch = {_SERIALIZED: batch}
        if not isinstance(batch, Mapping):
            raise TypeError(f"to_arrow needs batches that are dicts, not {type(batch).__name__}s")
        columns = {}
        for key, value in batch.items():
            try:
                spec = (specs or {}).get(key)
                is_fixed = specs is not None and (spec is None or _has_one_shape(spec))
                columns[str(key)] = _array(arrow, value, is_fixed, _empty(arrow, spec))
            except (TypeError, ValueError) as error:
                raise TypeError(f"Arrow cannot hold {key!r}: {error}") from None
        return arrow.RecordBatch.from_pydict(columns)

    batches = map(convert, batches_of(dataset))
    first = list(itertools.islice(batches, 1))
    schema = first[0].schema if first else arrow.schema([])

    def conform(batch: Any) -> Any:
        if batch.schema == schema:
            return batch
        raise TypeError(
            f"The batches must have one form, but the first had\n{schema}\nand a later one\n"
            f"{batch.schema}"
        )

    return arrow.RecordBatchReader.from_batches(
        schema, map(conform, itertools.chain(first, batches))
    )


def _has_one_shape(spec: Spec) -> bool:
    """Whether its tensors are as wide in every batch."""
    leaf = innermost(spec)
    return spec.padding is None and not isinstance(leaf, Derived) and None not in leaf.last_sizes()


def _empty(arrow: Any, spec: Spec | None) -> Any:
    """The items of rows that have none, by which to tell their type."""
    if isinstance(spec, Repeated) and isinstance(spec.item, Repeated):
        return arrow.LargeListArray.from_arrays([0], _empty(arrow, spec.item))
    is_text = spec is not None and getattr(innermost(spec), "dtype", None) is str
    return arrow.array([], arrow.large_string() if is_text else arrow.large_binary())


def _array(arrow: Any, rows: Any, is_fixed: bool, empty: Any) -> Any:
    def lists(offsets: Any, items: Any) -> Any:
        return arrow.LargeListArray.from_arrays(offsets, _array(arrow, items, is_fixed, empty))

    if isinstance(rows, Mapping):
        fields = [_array(arrow, value, is_fixed, empty) for value in rows.values()]
        return arrow.StructArray.from_arrays(fields, list(map(str, rows)))
    if isinstance(rows, Ragged):
        if not rows.dim:
            return lists(rows.offsets.cpu().numpy().astype(np.int64, copy=False), rows.values)
        return _array(arrow, list(rows), False, empty)
    if isinstance(rows, (Tensor, np.ndarray)):
        tensor = torch.as_tensor(rows).detach().cpu().to_dense()
        if tensor.ndim > 1:
            width, items = tensor.shape[1], tensor.flatten(0, 1)
            if not (is_fixed and width):
                return lists(np.arange(len(tensor) + 1) * width, items)
            return arrow.FixedSizeListArray.from_arrays(_array(arrow, items, True, empty), width)
        if tensor.is_complex() or not tensor.ndim:
            raise TypeError(f"it is {tensor.dtype} of shape {tuple(tensor.shape)}")
        is_odd = tensor.is_floating_point() and tensor.itemsize < 4 and tensor.dtype != torch.half
        return arrow.array((tensor.float() if is_odd else tensor).contiguous().numpy())
    if not isinstance(rows, (list, tuple)):
        raise TypeError(f"it is a {type(rows).__name__}, and has no row for each record")
    if not rows:
        return empty
    if isinstance(rows[0], (bytes, str)):
        return arrow.array(
            rows, arrow.large_string() if isinstance(rows[0], str) else arrow.large_binary()
        )
    if not getattr(rows[0], "ndim", isinstance(rows[0], (list, tuple, Ragged))):
        return arrow.array([row.item() if hasattr(row, "item") else row for row in rows])
    if all(isinstance(row, Tensor) for row in rows):  # each of its own shape
        parts = [_array(arrow, row, is_fixed, empty) for row in rows]
        offsets = edges_of(np.array(list(map(len, rows))))
        return arrow.LargeListArray.from_arrays(offsets, arrow.concat_arrays(parts))
    return lists(edges_of(np.array(list(map(len, rows)))), [item for row in rows for item in row])
