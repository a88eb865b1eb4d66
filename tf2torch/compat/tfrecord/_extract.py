"""Turns serialized records into dicts of NumPy arrays, as the package's descriptions ask."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf2torch.compat.tfrecord._table import parse_table
from tf2torch.errors import Place
from tf2torch.native import Kind, _core, name_to_bytes, name_to_text
from tf2torch.schema.inference.survey import not_an_example, suggest

Description = Iterable[str] | Mapping[str, str | None] | None
Record = dict[str, Any]
Located = tuple[bytes, Place]

_GROUP_RECORDS = 512
_GROUP_BYTES = 512 << 10
KINDS = {"byte": Kind.BYTES, "float": Kind.FLOAT, "int": Kind.INT64}
_DTYPES: dict[int, Any] = {Kind.FLOAT: np.dtype(np.float32), Kind.INT64: np.dtype(np.int64)}


class Extractor:
    def __init__(self, description: Description) -> None:
        types = (
            description if isinstance(description, Mapping) else dict.fromkeys(description or ())
        )
        self._wanted = [
            (key, name_to_bytes(key), KINDS[t].value if t else 0) for key, t in types.items()
        ]

    def __call__(self, stored: dict[bytes, Any], where: Place, lists: bool = False) -> Record:
        record = {}
        for key, name, kind in self._wanted or [(name_to_text(name), name, 0) for name in stored]:
            if (found := stored.get(name)) is None:
                hint = suggest(key, map(name_to_text, stored))
                raise KeyError(f"{where}: feature {key!r} is missing. {hint}")
            if lists:
                record[key] = [_value(step, kind, key, where) for step in found]
            else:
                record[key] = _value(found, kind, key, where)
        return record

    def example(self, payload: bytes, where: Place) -> Record:
        return self(decode(payload, where)[0], where)

    def table(self, located: Sequence[Located]) -> dict[str, Any] | None:
        """The records' columns, if they are all like the first."""
        first = self.example(*located[0])
        return parse_table([payload for payload, _ in located], first, bool(self._wanted))

    def examples(self, located: Iterable[Located]) -> Iterator[Record]:
        for group in _groups(located):
            if table := self.table(group):
                yield from (dict(zip(table, row, strict=True)) for row in _rows(table))
            else:
                yield from (self.example(*one) for one in group)


@dataclass(frozen=True)
class Deferred:
    """In place of a description, asks a loader for `Unparsed` records."""

    description: Description


@dataclass(slots=True)
class Unparsed:
    """Stands for a record on its way to `default_collate`. No code of the user's sees it."""

    payload: bytes
    where: Place
    extractor: Extractor


def _rows(table: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    # Copies, or a record that the user keeps would keep its whole group in memory.
    columns = (x if isinstance(x, list) else map(np.ndarray.copy, x) for x in table.values())
    return zip(*columns, strict=True)


def _groups(located: Iterable[Located]) -> Iterator[list[Located]]:
    """An error comes after the records that precede it."""
    group, size = [], 0
    try:
        for one in located:
            group.append(one)
            size += len(one[0])
            if size >= _GROUP_BYTES or len(group) == _GROUP_RECORDS:
                yield group
                group, size = [], 0
    except Exception:
        yield from filter(None, [group])
        raise
    yield from filter(None, [group])


def decode(payload: bytes, where: Place) -> tuple[dict[bytes, Any], dict[bytes, Any]]:
    """Its features and its feature lists."""
    try:
        return _core.decode_record(payload)
    except ValueError:
        raise not_an_example(where) from None


def _value(feature: tuple[int, Any], wanted: int, key: str, where: Place) -> Any:
    kind, values = feature
    if wanted and kind and kind != wanted:
        names = {int(number): name for name, number in KINDS.items()}
        raise TypeError(f"{where}: feature {key!r} is {names[kind]!r}, not {names[wanted]!r}.")
    if (dtype := _DTYPES.get(kind or wanted)) is not None:
        # Not frombuffer, which keeps a memoryview a feature for the garbage collector to walk.
        return np.ndarray(len(values) // dtype.itemsize, dtype, values if kind else None)
    if len(values) == 1:
        return values[0]
    # NumPy's bytes type drops trailing NULs.
    return np.array(values, object if any(value.endswith(b"\0") for value in values) else bytes)
