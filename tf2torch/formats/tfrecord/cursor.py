"""Picks records out of a file that can only be read from its start."""

from collections.abc import Iterator

import numpy as np

from tf2torch.formats.records import Integers, Records
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.formats.tfrecord.reuse import ReusedBytes
from tf2torch.formats.tfrecord.stream import Chunk, Gap, RecordStream
from tf2torch.storage.access import Room


def records_in(chunk: Chunk, file: int, selected: Integers | slice = slice(None)) -> Records:
    numbers = np.arange(chunk.first, chunk.first + len(chunk.sizes))[selected]
    starts, sizes = chunk.starts[selected], chunk.sizes[selected]
    return Records.of(file, numbers, chunk.offset + starts, sizes, chunk.data, starts)


def without_waste(records: Records, buffer: bytes) -> Records:
    """The records lie in `buffer`, and are copied out if they fill little of it."""
    return records if 4 * records.nbytes >= 3 * len(buffer) else records.compact()


class Cursor:
    """Moves only forward."""

    def __init__(
        self, catalog: Catalog, file: int, memory: ReusedBytes, room: Room | None = None
    ) -> None:
        self._catalog, self._file = catalog, file
        self._stream = iter(
            RecordStream(catalog.files[file], catalog.storage, memory=memory, room=room)
        )
        self._chunk: Chunk | None = None
        self._end = 0  # the number of the record after the chunk
        self._damaged = False

    def take(self, numbers: Integers) -> Iterator[Records]:
        """The records, in parts. `numbers` rise, and none is below one taken before."""
        asked, last = len(numbers), int(numbers[-1])
        file, declared = self._catalog.files[self._file], int(self._catalog.counts[self._file])
        unbroken = last - numbers[0] < asked
        while len(numbers):
            if numbers[0] >= self._end and not self._advance():
                if not self._damaged:
                    raise file.miscounted(self._end, declared)
                yield Records.of(self._file, numbers, 0, 0)
                break
            if self._chunk and (count := int(np.searchsorted(numbers, self._end))):
                selected = numbers[:count] - self._chunk.first
                records = records_in(self._chunk, self._file, selected)
                # The next call usually takes the rest of a chunk that this one began.
                dense = unbroken and 2 * asked > len(self._chunk.sizes)
                yield records if dense else without_waste(records, self._chunk.data)
                numbers = numbers[count:]
        if last == declared - 1 and (self._end > declared or self._advance()):
            raise file.miscounted(f"more than {declared}", declared)

    def _advance(self) -> bool:
        self._chunk = None
        for part in self._stream:
            if not isinstance(part, Gap):
                self._chunk, self._end = part, part.first + len(part.sizes)
                return True
            if not self._catalog.skip:
                raise part.error(self._catalog.files[self._file])
            self._damaged = True
        return False

    def close(self) -> None:
        self._stream.close()
