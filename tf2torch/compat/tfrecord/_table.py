"""Parses many Examples at once, if they are as alike as the rows of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf2torch.formats.records import Records
from tf2torch.native import FRAME_OVERHEAD, Column, Kind, _core, name_to_bytes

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
    schema = _core.Schema([column for column in columns if column], False)
    pool, files = _core.Pool(0), _core.Files([])
    job = _core.Job(pool, schema, files, *records.for_parsing(), [0, count], False, [])
    if job.failure or not (allow_others or job.unknown_name is None):
        return None
    return job.take(0, _as_array, False)


def _column(key: str, value: Any) -> Column | None:
    name = name_to_bytes(key)
    if isinstance(value, bytes):
        return Column(Kind.BYTES, shape=(), name=name, key=key)
    if value.dtype.kind in _KINDS and len(value):
        return Column(_KINDS[value.dtype.kind], len(value), shape=value.shape, name=name, key=key)
    return None
