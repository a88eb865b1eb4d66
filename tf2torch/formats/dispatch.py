"""Chooses between TFRecord and ArrayRecord, so that no caller has to."""

from collections.abc import Sequence

from tf2torch.formats.array_record.array_store import ArrayRecordStore
from tf2torch.formats.array_record.array_stream import ArrayRecordStream
from tf2torch.formats.array_record.reader import require_readable
from tf2torch.formats.sniff import are_array_records, is_array_record
from tf2torch.formats.store import Store
from tf2torch.formats.tfrecord.stream import RecordStream
from tf2torch.formats.tfrecord.tfrecord_store import TFRecordStore
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile


def store_type(files: Sequence[DataFile], storage: Storage) -> type[Store]:
    """Raises if the files are of both formats, or of one that cannot be read here."""
    if not are_array_records(files, storage):
        return TFRecordStore
    for file in files:
        require_readable(file)
    return ArrayRecordStore


def stream_of(
    file: DataFile, storage: Storage, read_ahead: bool = True
) -> RecordStream | ArrayRecordStream:
    if is_array_record(file, storage):
        return ArrayRecordStream(file, storage)
    return RecordStream(file, storage, read_ahead)
