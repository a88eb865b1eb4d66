"""What `to_tfds` reads, as batches with flat keys."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from tf2torch.dataset.in_bulk import batches_of
from tf2torch.schema.encode import STRINGS, BadItemError
from tf2torch.tfds.tree import is_under
from tf2torch.writer.columns import is_array, rows_of, split
from tf2torch.writer.encoder import naming

_MOST_ROWS, _MOST_BYTES = 256, 8 << 20


class Batch(NamedTuple):
    columns: dict[str, Any]  # each has a row for every record
    datasets: set[str]  # the keys of lists of dicts, such as "steps"
    rows: int


def of_dataset(dataset: Any, datasets: set[str]) -> Iterator[Batch]:
    """`datasets` are those of its source. A transform may have made something else of them."""
    for number, batch in enumerate(batches_of(dataset)):
        columns, rows = _flattened(_require_dict(batch), "", set()), 0
        for key, value in columns.items():
            with naming(key):
                columns[key] = rows_of(value)
            rows = len(columns[key])
        if not number:
            datasets = {name for name in datasets if _has_steps(columns, name)}
        yield Batch(columns, datasets, rows)


def _has_steps(columns: dict[str, Any], name: str) -> bool:
    try:
        offsets = {split(rows)[1].tobytes() for key, rows in columns.items() if is_under(key, name)}
    except BadItemError:
        return False
    return len(offsets) == 1


def of_records(records: Iterable[Any]) -> Iterator[Batch]:
    waiting: list[dict[str, Any]] = []
    datasets: set[str] = set()
    size = first_row = 0
    for record in records:
        try:
            waiting.append(_copied(_flattened(_require_dict(record), "", datasets)))
        except (TypeError, ValueError) as error:
            raise type(error)(f"Cannot write row {first_row + len(waiting)}: {error}") from None
        size += size_of(waiting[-1])
        if len(waiting) == _MOST_ROWS or size > _MOST_BYTES:
            yield _joined(waiting, datasets, first_row)
            waiting, size, first_row = [], 0, first_row + len(waiting)
    if waiting:
        yield _joined(waiting, datasets, first_row)


def _require_dict(item: Any) -> Mapping[Any, Any]:
    if not isinstance(item, Mapping):
        raise TypeError(
            f"to_tfds needs dicts, but the source gives a {type(item).__name__}. Name its parts, "
            'as in ({"image": x, "label": y} for x, y in source).'
        )
    return item


def _flattened(record: Mapping[Any, Any], prefix: str, datasets: set[str]) -> dict[str, Any]:
    """A list of dicts becomes a list under each of its keys."""
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if not isinstance(name, str) or not name.strip("/"):
            raise TypeError(f"a feature's name must be a str with some letters, not {name!r}")
        value = list(value) if isinstance(value, Iterator) else value
        key, found = prefix + name, {prefix + name: value}
        if isinstance(value, Mapping):
            found = _flattened(value, f"{key}/", datasets)
        elif isinstance(value, (list, tuple)) and value and isinstance(value[0], Mapping):
            steps = [_flattened(_require_dict(step), f"{key}/", set()) for step in value]
            datasets.add(key)
            found = _joined(steps, set(), None).columns
        if twice := found.keys() & flat.keys():
            raise ValueError(f"two values have the key {min(twice)!r}")
        flat |= found
    return flat


def _joined(records: list[dict[str, Any]], datasets: set[str], first_row: int | None) -> Batch:
    keys = dict.fromkeys(key for record in records for key in record)
    # An empty list of steps says nothing of their keys.
    lists = {key for key in keys if any(other.startswith(f"{key}/") for other in keys)} | datasets
    lists = {key for key in lists if all(_is_empty(record.get(key, [])) for record in records)}
    columns = {}
    for key in (key for key in keys if key not in lists):
        owners = [name for name in lists if key.startswith(f"{name}/")]
        with naming(key, first_row):
            for number, record in enumerate(records):
                if key not in record and not any(name in record for name in owners):
                    step = "" if first_row is not None else f" in step {number}"
                    missing = ValueError(f"it is missing{step}, but others have it")
                    raise BadItemError(number, missing)
        columns[key] = [record.get(key, []) for record in records]
    return Batch(columns, set(datasets), len(records))


def _is_empty(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and not value


def _copied(value: Any) -> Any:
    """A source may fill the same array again for its next record."""
    if isinstance(value, dict):
        return {key: _copied(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_copied, value))
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        return value.tolist()
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if hasattr(value, "getbands"):  # a Pillow image
        return value.copy()
    return np.array(value) if is_array(value) and not isinstance(value, STRINGS) else value


def size_of(value: Any) -> int:
    """In bytes, roughly."""
    if isinstance(value, (dict, list)):
        return sum(map(size_of, value.values() if isinstance(value, dict) else value))
    if isinstance(value, STRINGS):
        return 8 + len(value)
    if hasattr(value, "getbands"):
        return int(4 * value.width * value.height)
    if hasattr(value, "offsets"):
        return size_of(value.values)
    return int(value.nbytes) if is_array(value) and not getattr(value, "is_sparse", False) else 8
