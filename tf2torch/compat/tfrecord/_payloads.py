"""The records of one file, or of one shard of it, with both checksums verified."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tf2torch.errors import Place
from tf2torch.formats.tfrecord.compression import detect
from tf2torch.formats.tfrecord.index.index_format import BadIndexError
from tf2torch.formats.tfrecord.index.text_index import read_text_index
from tf2torch.formats.tfrecord.stream import Chunk, Gap, RecordStream, checked_payloads
from tf2torch.native import HEADER_SIZE
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import absolute, normalize

_READ_SIZE = 1 << 20

Shard = tuple[int, int] | None


def file_at(path: Any, storage: Storage) -> DataFile:
    found = storage.stat(absolute(normalize(path)))
    if isinstance(found, str):
        raise IsADirectoryError(f"{path} is a folder")
    return found


def payloads(
    data_path: Any, index_path: Any, shard: Shard, compression_type: str | None
) -> Iterator[tuple[bytes, Place]]:
    """Each payload, and where it is."""
    if compression_type not in (None, "gzip", "zlib"):  # it is found from the content anyway
        raise ValueError(
            f"compression_type must be 'gzip', 'zlib' or None, not {compression_type!r}"
        )
    number, shards = shard or (0, 1)
    if not 0 <= number < shards:
        raise ValueError(f"shard must be (index, count) with the index below the count: {shard}")
    storage = Storage()
    file = file_at(data_path, storage)
    chunks: Any = RecordStream(file, storage)
    if index_path is not None and detect(storage.read(file, 0, HEADER_SIZE)) == "none":
        chunks, number, shards = _indexed(file, file_at(index_path, storage), storage, shard), 0, 1
    name = file.name
    for found in checked_payloads(chunks, Chunk.payloads):
        if isinstance(found, Gap):
            raise found.error(file)
        record, offset, payload = found
        if record % shards == number:
            yield payload, Place(name, record, offset)


def _indexed(file: DataFile, index: DataFile, storage: Storage, shard: Shard) -> Iterator[Chunk]:
    try:
        sizes = read_text_index(index, file, storage).astype(np.int64)
    except BadIndexError as error:
        raise ValueError(f"Cannot use the index {index.name}: {error}. Create it again.") from None
    count, edges = len(sizes), np.concatenate([[0], np.cumsum(sizes)])
    if shard is None:  # the package starts an indexed file at a random record
        first = np.random.randint(max(count, 1))
        spans = [(first, count), (0, first)]
    else:
        spans = [(count * shard[0] // shard[1], count * (shard[0] + 1) // shard[1])]
    for start, stop in spans:
        while start < stop:
            end = min(stop, int(np.searchsorted(edges, edges[start] + _READ_SIZE)))
            offset = int(edges[start])
            data = storage.read(file, offset, int(edges[end]) - offset)
            yield Chunk(data, edges[start:end] - offset, sizes[start:end], start, offset)
            start = end
