"""Parses many Examples at once, if they are as alike as the rows of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf2torch.formats.records import Records
from tf2torch.native import FRAME_OVERHEAD, Column, Form, Kind, _core, name_to_bytes
from tf2torch.schema.dtypes import STORED_AS, form_of

_FEWEST_ROWS = 8
_KINDS = {"f": Kind.FLOAT, "i": Kind.INT64}


class _Capsule:
    """What `np.from_dlpack` takes."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU


def _as_array(capsule: Any) -> Any:
    return np.from_dlpack(_Capsule(capsule)).copy()


def parse_table(
    payloads: Sequence[bytes], first: Mapping[str, Any], allow_others: bool
) -> dict[str, Any] | None:
    """An array of rows, or a list of strings, for each feature of the decoded `first` record.

    None if any record differs from that one in kinds or lengths, or has other features where
    those are not allowed. Decoding them one at a time then gives their values, or the error.
    """
    columns = [_column(key, value) for key, value in first.items()]
    if len(payloads) < _FEWEST_ROWS or not columns or None in columns:
        return None
    count = len(payloads)
    sizes = np.fromiter(map(len, payloads), np.int64, count) + FRAME_OVERHEAD
    frames = b"".join(map(_core.frame, payloads))
    records = Records.of(0, np.arange(count), 0, sizes, frames, sizes.cumsum() - sizes)
    schema = _core.Schema([column for column in columns if column], False, _as_array, None)
    source = _core.Files([]), *records.for_parsing(), [0, count]
    batches = _core.Batches(_core.Pool(0), schema, [source], [], False, True, False, None)
    table: dict[str, Any] | None = batches.take_final(0, False, allow_others)
    return table


def _column(key: str, value: Any) -> Column | None:
    name = name_to_bytes(key)
    if isinstance(value, bytes):
        return Column(Kind.BYTES, form=Form(), name=name, key=key)
    if value.dtype.kind in _KINDS and len(value):
        kind = _KINDS[value.dtype.kind]
        form = form_of(STORED_AS[kind], value.shape, kind)
        return Column(kind, len(value), form=form, name=name, key=key)
    return None
