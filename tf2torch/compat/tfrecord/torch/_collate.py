"""Lets `default_collate` batch our records a column at a time.

By itself it makes a tensor of every value of every record, and in a worker a shared-memory file
of every column. For a table, that costs more than all the reading.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from tf2torch.dataset.transit import Packed
from tf2torch.runtime.workers import in_worker

# Larger values gain more from torch's stacking straight into shared memory.
_LARGEST_VALUE = 16 << 10


class Record(dict[str, Any]):
    """Differs from a dict only in its type, and is copied and pickled as one."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def as_record(item: Any) -> Any:
    return Record(item) if type(item) is dict else item


def _stack(column: list[Any]) -> torch.Tensor | None:
    """None unless the values are small arrays of numbers, all alike."""
    first = column[0]
    if (
        set(map(type, column)) == {np.ndarray}
        and first.dtype.kind in "biuf"
        and first.nbytes <= _LARGEST_VALUE
        and first.dtype.isnative
        and len(set(map(attrgetter("dtype", "shape"), column))) == 1
    ):
        return torch.from_numpy(np.array(column))
    return None


def _collate_records(records: Sequence[Record], *, collate_fn_map: Any = None) -> dict[str, Any]:
    batch = Packed() if in_worker() else {}
    for key in records[0]:
        column = [record[key] for record in records]
        stacked = _stack(column)
        batch[key] = collate(column, collate_fn_map=collate_fn_map) if stacked is None else stacked
    return batch


default_collate_fn_map[Record] = _collate_records
