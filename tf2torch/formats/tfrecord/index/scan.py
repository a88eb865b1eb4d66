"""Builds a file's index by reading the file."""

import array
import os
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tf2torch.formats.tfrecord.compression import DEFLATED, detect
from tf2torch.formats.tfrecord.index.entry_points import scan_stream
from tf2torch.formats.tfrecord.index.index_format import FileIndex
from tf2torch.formats.tfrecord.stream import Gap, RecordStream
from tf2torch.native import HEADER_SIZE, _core
from tf2torch.runtime.threads import raise_if_abandoned
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile

_TAIL = 32
# With records this large, reading each header alone beats reading everything.
_WORTH_SEEKING = 32 << 10


def tail_of(file: DataFile, storage: Storage) -> int:
    return _core.crc32c(storage.read(file, max(0, file.size - _TAIL), _TAIL, keep=False))


def index_of_sizes(file: DataFile, storage: Storage, sizes: NDArray[np.uint32]) -> FileIndex:
    tail = tail_of(file, storage)
    return FileIndex(file.size, file.stamp, tail, "none", len(sizes), file.size, sizes=sizes)


def scan_file(
    file: DataFile, storage: Storage, skip: bool, reached: Callable[[int], None] = lambda at: None
) -> FileIndex:
    """Without `skip`, the first damage raises. `reached` is told how far into the file it is."""
    if not file.remote and (sizes := _seek_headers(file, reached)) is not None:
        return index_of_sizes(file, storage, sizes)
    kind = "none" if file.remote else detect(storage.read(file, 0, HEADER_SIZE))
    if kind in DEFLATED and (found := scan_stream(file, reached)):
        return FileIndex(file.size, file.stamp, tail_of(file, storage), kind, *found)
    stream = RecordStream(file, storage)
    parts, gaps, jumps = [np.zeros(0, np.uint32)], [], []
    count = record_bytes = expected = 0
    for part in stream:
        reached(stream.bytes_read)
        if isinstance(part, Gap):
            if not skip:
                raise part.error(file)
            gaps.append(part)
            continue
        offset = part.offset + int(part.starts[0])
        if offset != expected:
            jumps.append((part.first, offset))
        size = int(part.sizes.sum())
        count, record_bytes = count + len(part.sizes), record_bytes + size
        expected = offset + size
        if stream.compression == "none":
            parts.append(part.sizes.astype(np.uint32))
    return FileIndex(
        file.size,
        file.stamp,
        tail_of(file, storage),
        stream.compression,
        count,
        record_bytes,
        tuple(gaps),
        tuple(jumps),
        np.concatenate(parts) if stream.compression == "none" else None,
    )


def _seek_headers(file: DataFile, reached: Callable[[int], None]) -> NDArray[np.uint32] | None:
    """The sizes of a sound plain file of large records; None for any other."""
    sizes, at = array.array("I"), 0
    with open(file.path, "rb", buffering=0) as opened:
        while at < file.size:
            raise_if_abandoned()
            reached(at)
            size = _core.scan(os.pread(opened.fileno(), HEADER_SIZE, at), 0).next_size
            sizes.append(size)
            at += size
            if not size or at < (len(sizes) - 8) * _WORTH_SEEKING:
                return None
    return np.array(sizes, np.uint32) if at == file.size else None
