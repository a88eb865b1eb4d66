"""Tells from its start which format a file has."""

import contextlib
import re
from collections.abc import Sequence
from typing import Literal

from tf2torch.formats.tfrecord.stream import Gap, RecordStream
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name

# "empty" is sound, but shows no format. "foreign" is neither format, or ruined past recognition.
Content = Literal["TFRecord", "ArrayRecord", "empty", "foreign"]

_RIEGELI = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"  # the container that ArrayRecord is built on
_ARRAY_RECORD_NAME = re.compile(r"array[_-]?record", re.IGNORECASE)


def sniff(file: DataFile, storage: Storage) -> Content:
    stream = RecordStream(file, storage, read_ahead=False)
    with contextlib.closing(iter(stream)) as parts:
        first = next(parts, None)
    if not isinstance(first, Gap):
        return "empty" if first is None else "TFRecord"
    if _is_riegeli(file, storage):
        return "ArrayRecord"
    # Damage that can be read around has advice. Text can pass for a broken ZLIB stream, which
    # has no real magic number.
    is_damage = first.error(file).advice and stream.compression != "zlib"
    return "TFRecord" if is_damage else "foreign"


def is_array_record(file: DataFile, storage: Storage) -> bool:
    """The name decides for a ruined file, and whether a remote one is worth a request."""
    if not _is_named_array_record(file):
        return not file.remote and _is_riegeli(file, storage)
    return _is_riegeli(file, storage) or sniff(file, storage) != "TFRecord"


def are_array_records(files: Sequence[DataFile], storage: Storage) -> bool:
    """Judged by one file of each kind of name. Any other that differs fails when it is read."""
    largest_last = sorted(files, key=lambda file: file.size)
    tried = {_is_named_array_record(file): file for file in largest_last}.values()
    by_answer = {is_array_record(file, storage): file for file in tried if file.size}
    if len(by_answer) > 1:
        raise mixed_formats(by_answer[True].name, by_answer[False])
    return True in by_answer


def mixed_formats(array_records: str, other: DataFile) -> ValueError:
    return ValueError(
        f"{other.name} is no ArrayRecord file, unlike {array_records}, and a dataset has one "
        "format. Name the files of one. If both hold data that you want, make a dataset of each "
        "and mix() them."
    )


def _is_riegeli(file: DataFile, storage: Storage) -> bool:
    return storage.read(file, 0, len(_RIEGELI), keep=False) == _RIEGELI


def _is_named_array_record(file: DataFile) -> bool:
    return _ARRAY_RECORD_NAME.search(base_name(file.path)) is not None
