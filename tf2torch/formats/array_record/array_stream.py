"""Reads an ArrayRecord file from its start, in the form of a `RecordStream`."""

from collections.abc import Generator

import numpy as np

from tf2torch.formats.array_record.reader import NO_OFFSET, NoIndexError, Reader
from tf2torch.formats.tfrecord.stream import Chunk, Gap
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile

_CHUNK_BYTES = 512 << 10


class ArrayRecordStream:
    def __init__(self, file: DataFile, storage: Storage) -> None:
        self.bytes_read = 0  # as far as can be told from the number of records
        self._file, self._storage = file, storage

    def __iter__(self) -> Generator[Chunk | Gap, None, None]:
        try:
            reader = Reader(self._file, self._storage)
        except NoIndexError as error:
            yield error.gap
            return
        first, count = 0, 1
        while first < reader.count:
            frames = reader.frames(np.arange(first, min(first + count, reader.count)))
            sizes = np.fromiter(map(len, frames), np.int64, len(frames))
            chunk = Chunk(b"".join(frames), sizes.cumsum() - sizes, sizes, first, NO_OFFSET)
            first += len(frames)
            self.bytes_read = self._file.size * first // reader.count
            yield chunk
            # It grows by steps, as the first few records may be far smaller than the rest.
            count = max(1, min(4 * count, count * _CHUNK_BYTES // len(chunk.data)))
