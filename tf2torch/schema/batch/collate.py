"""Batches single records the way that a dataset with a batch size would."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from tf2torch.schema.batch.nest import walk
from tf2torch.schema.batch.rows import in_rows, join_rows
from tf2torch.schema.ragged import Ragged

# An attribute that tells `collate` how a record's tensor is batched. (dim, pad) keeps a batch
# Ragged even when its rows happen to be equally long. (None, None) makes unequal rows a list.
_MARK = "_tf2torch_ragged"


@dataclass(frozen=True, slots=True)
class Row:
    """Stands for each record of a batch that is already made, on its way to be collated."""

    batch: dict[str, Any]


def only_row(value: Any, pad: Any, may_be_ragged: bool = True) -> Any:
    """The record in a batch of one."""
    row = value[0]
    if isinstance(row, Tensor):
        if not may_be_ragged:
            setattr(row, _MARK, (None, None))
        elif isinstance(value, Ragged):
            setattr(row, _MARK, (value.dim, None))
        elif pad is not None:
            setattr(row, _MARK, (0, pad))
    return row


def collate(records: Sequence[Any]) -> Any:
    """A `collate_fn` for `records` that `default_collate` rejects or transposes.

    Variable-length tensors become a `Ragged`, tensors that differ in several dimensions a list,
    and lists of strings a list of lists. Only a `VarLen` of numbers is padded.

    >>> DataLoader(TFRecordDataset(paths), batch_size=32, collate_fn=collate)
    """
    if isinstance(records[0], Row):
        return records[0].batch
    return walk(lambda values, _: _collate_column(values), records, columns=True)


def collate_unpadded(records: Sequence[Any]) -> Any:
    return walk(lambda values, _: _collate_column(values, False), records, columns=True)


def _collate_column(records: Sequence[Any], pads: bool = True) -> Any:
    first = records[0]
    if isinstance(first, Ragged):
        lengths = torch.tensor([0, *map(len, records)], device=first.offsets.device)
        return in_rows(join_rows(records), lengths.cumsum(0))
    if isinstance(first, np.ndarray) and first.dtype.kind not in "OSU":
        return collate([torch.as_tensor(record, device="cpu") for record in records])
    if isinstance(first, Tensor):
        return _collate_tensors(records, pads)
    if isinstance(first, (int, float, np.number, np.bool_)):
        return default_collate(list(records))
    return list(records)


def _collate_tensors(rows: Sequence[Any], pads: bool) -> Any:
    first = rows[0]
    if not all(isinstance(row, Tensor) and row.ndim == first.ndim for row in rows):
        return list(rows)
    dim, pad = getattr(first, _MARK, (None, None))
    varying = {d for row in rows for d in range(first.ndim) if row.shape[d] != first.shape[d]}
    varying |= set() if dim is None else {dim}
    if not varying:
        return torch.stack(list(rows))
    if len(varying) > 1 or (dim is None and hasattr(first, _MARK)):
        return list(rows)
    ragged = Ragged.from_rows(rows, varying.pop())
    return ragged if pad is None or not pads else ragged.to_padded(pad)
