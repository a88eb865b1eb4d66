"""Spares a stock DataLoader from taking batches apart and putting them together again.

The types here stand in for records only where a fetcher hands them straight to torch's collate or
ours. No code of the user's ever sees them.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from tf2torch.engine.transit import Packed
from tf2torch.hosts.torch_data import COLLATORS, collate_by, has_stock_collators
from tf2torch.runtime.slots import in_worker
from tf2torch.schema.batch.collate import Row, collate
from tf2torch.schema.batch.nest import is_plain

# Larger values gain more from torch's stacking straight into shared memory.
_LARGEST_VALUE = 16 << 10


def is_library_collate(collate_fn: Any) -> bool:
    """Whether it is ours, or torch's with no function of the user's registered for our values."""
    if collate_fn is not default_collate:
        return collate_fn is collate
    is_stock = has_stock_collators(Tensor, np.ndarray)
    return is_stock and not COLLATORS.keys() & {dict, Mapping, object}


def as_rows(batch: dict[str, Any]) -> list[Row]:
    """What to hand over in place of a finished batch's records."""
    return [Row(Packed(batch) if in_worker() else batch)] * len(next(iter(batch.values())))


def _collate_rows(rows: Sequence[Row], *, collate_fn_map: Any = None) -> dict[str, Any]:
    batch = rows[0].batch
    for key, column in batch.items():
        if not isinstance(column, Tensor):  # torch stacks, transposes or refuses these
            batch[key] = collate_by(list(column), collate_fn_map=collate_fn_map)
    return batch


class Record(dict[str, Any]):
    """Has `default_collate` work a column at a time, and send the result in one piece.

    By itself it makes a new tensor of every value of every record, and in a worker a
    shared-memory file of every column. For a table, that costs more than all the reading.
    """

    __slots__ = ()


def as_record(item: Any) -> Any:
    return Record(item) if type(item) is dict else item


def _collate_records(records: Sequence[Record], *, collate_fn_map: Any = None) -> dict[str, Any]:
    batch = Packed() if in_worker() else {}
    for key in records[0]:
        column = [record[key] for record in records]
        stacked = _stack(column)
        batch[key] = (
            collate_by(column, collate_fn_map=collate_fn_map) if stacked is None else stacked
        )
    return batch


def _stack(column: list[Any]) -> Tensor | None:
    """None unless the values are small tensors or arrays of numbers, all alike."""
    first = column[0]
    if is_plain(first) and first.nbytes <= _LARGEST_VALUE:
        return torch.stack(column)
    if (
        set(map(type, column)) == {np.ndarray}
        and first.dtype.kind in "biuf"
        and first.nbytes <= _LARGEST_VALUE
        and first.dtype.isnative
        and len(set(map(attrgetter("dtype", "shape"), column))) == 1
    ):
        return torch.from_numpy(np.array(column))
    return None


COLLATORS.update({Row: _collate_rows, Record: _collate_records})
