"""Reads a dataset for a conversion, which wants batches whether or not the dataset makes any."""

import itertools
from collections.abc import Iterator
from typing import Any

from tf2torch.engine.sources.task_source import TaskSource
from tf2torch.schema.batch.collate import collate_unpadded

_ROWS, _COSTLY_ROWS, _BYTES = 1024, 16, 8 << 20


def source_of(dataset: Any) -> TaskSource[Any]:
    source: TaskSource[Any] = dataset.__tf2torch__.source
    return source


def is_padded(source: TaskSource[Any]) -> bool:
    return any(spec.padding is not None for spec in (source.schema.specs or {}).values())


def in_batches(dataset: Any, **options: Any) -> Any:
    """A copy at the same epoch, with those `options`. It batches, if that changes no row."""
    source = source_of(dataset)
    may_batch = not (source.transforms() or is_padded(source) or hasattr(source, "members"))
    if source.yields_records and may_batch:
        unit_bytes = source.units.unit_bytes if hasattr(source, "units") else _BYTES / _COSTLY_ROWS
        rows = min(_COSTLY_ROWS if source.is_costly else _ROWS, max(1, int(_BYTES / unit_bytes)))
        options = {**options, "batch_size": rows, "drop_last": False}
    other = dataset.with_options(**options)
    other.set_epoch(dataset.__tf2torch__.epoch)
    return other


def batches_of(dataset: Any) -> Iterator[Any]:
    items: Iterator[Any] = iter(dataset)
    if not source_of(dataset).yields_records:
        return items
    return map(collate_unpadded, iter(lambda: list(itertools.islice(items, _COSTLY_ROWS)), []))
