"""The `Store` for ArrayRecord files."""

import contextlib
import hashlib
import itertools
import warnings
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from tf2torch.errors import CorruptRecordError
from tf2torch.formats.array_record.open_files import OpenFiles
from tf2torch.formats.array_record.reader import (
    BLOCK,
    DAMAGED_FRAME,
    NO_OFFSET,
    NoIndexError,
    Reader,
    mark_of,
)
from tf2torch.formats.records import BUFFER, FILE, NUMBER, ON_DISK, SIZE, START, Integers, Records
from tf2torch.formats.store import Access, Store
from tf2torch.native import FRAME_OVERHEAD
from tf2torch.order.sequences import owner_of
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.meter import meter
from tf2torch.runtime.pools import Pools
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name

_SAMPLED_FILES, _SAMPLED_RECORDS, _SAMPLED_BYTES = 4, 16, 4 << 20  # the last two for each file
# Up to this size, inflating a whole group for one of its records is cheap enough.
_SMALL_GROUP = 64 << 10
# Each open file can hold its last group, inflated. Enough stay open for a block shuffle's lanes.
_HELD_BYTES, _FEWEST_OPEN = 128 << 20, 8


class _Sizes(NamedTuple):
    record: float  # the mean, in bytes, once inflated and framed
    group: int  # the records that are compressed together


class ArrayRecordStore(Store):
    """Each file has its own index, so nothing is scanned or cached.

    `read` only names the records, with an estimated size, and `load` reads them. So each worker
    reads its own, and no more is in memory than is being parsed.
    """

    @lazy
    def counts(self) -> Integers:
        if self._declared is not None:
            for number, count in enumerate(self._declared):
                if not count:  # it would never be read, or checked
                    self._count(number)
            return np.array(self._declared, np.int64)
        counts = np.zeros(len(self.files), np.int64)
        with meter("indexing", sum(file.size for file in self.files)) as advance:
            for number, file in enumerate(self.files):
                counts[number] = self._count(number)
                advance(file.size)
        return counts

    def _count(self, number: int) -> int:
        try:
            return self._open(number).count
        except NoIndexError as error:
            self._report(number, error)
            return 0

    def _open(self, number: int) -> Reader:
        file = self.files[number]
        reader = Reader(file, self.storage)
        if self._declared is not None and reader.count != self._declared[number]:
            raise file.miscounted(reader.count, self._declared[number])
        return reader

    def _report(self, number: int, error: NoIndexError) -> None:
        file = self.files[number]
        if not self._skip:
            raise error.gap.error(file) from None
        warnings.warn(f"Skipped a whole file: {error.gap.describe(file)}", stacklevel=1)

    def _digest(self) -> str:
        described = [
            (base_name(file.path), file.size, mark_of(file, self.storage)) for file in self.files
        ]
        return hashlib.sha256(ascii((described, self.counts.tolist())).encode()).hexdigest()

    def mark_of(self, file: DataFile, storage: Storage) -> int:
        return mark_of(file, storage)

    @lazy
    def _sizes(self) -> _Sizes:
        """From the first records of a few files, which are the same in every process."""
        filled = np.flatnonzero(self.counts)
        sizes, group = [], 1
        for number in filled[:: max(1, len(filled) // _SAMPLED_FILES)][:_SAMPLED_FILES].tolist():
            with contextlib.suppress(NoIndexError, CorruptRecordError):  # left for the read
                reader = self._open(number)
                sizes += _first_sizes(reader)
                group = max(group, min(reader.group_size, reader.count))
        # Up to two blocks of a file are padding. What is left corrects a sample of small records.
        stored = sum(max(0, file.size - 2 * BLOCK) for file in self.files)
        sampled = sum(sizes) / len(sizes) if sizes else FRAME_OVERHEAD
        return _Sizes(max(sampled, stored / max(1, int(self.counts.sum()))), group)

    @lazy
    def access(self) -> Access:
        record, group = self._sizes
        has_large_groups = group > 1 and group * record > _SMALL_GROUP
        return Access(record, int(record * self.counts.sum()), False, has_large_groups)

    def read(
        self, lots: Iterator[Integers], pools: Pools, budget: int, early: bool = False
    ) -> Generator[Records, None, None]:
        named = map(self._name, map(self._serials, lots))
        if self.access.is_direct and not early:
            yield from named
        else:
            yield from map_ahead(self.load, named, 1, 1)

    def _name(self, serials: Integers) -> Records:
        files = owner_of(self._edges, serials)
        return Records.of(files, serials - self._edges[files], NO_OFFSET, int(self._sizes.record))

    def load(self, records: Records) -> Records:
        rows = np.flatnonzero(records.table[BUFFER] == ON_DISK)
        if not len(rows):
            return records
        table = records.table.copy()
        serials = self._edges[table[FILE, rows]] + table[NUMBER, rows]
        serials, order = np.unique(serials, return_inverse=True)
        files = owner_of(self._edges, serials)
        cuts = [0, *(np.flatnonzero(np.diff(files)) + 1).tolist(), len(files)]
        frames: list[bytes] = []
        for start, stop in itertools.pairwise(cuts):
            file = int(files[start])
            frames += self._frames(file, serials[start:stop] - self._edges[file])
        sizes = np.fromiter(map(len, frames), np.int64, len(frames))
        table[BUFFER, rows] = len(records.buffers)
        table[START, rows], table[SIZE, rows] = (sizes.cumsum() - sizes)[order], sizes[order]
        return Records(table, (*records.buffers, b"".join(frames)), copies=records.copies)

    @lazy
    def _open_files(self) -> OpenFiles:
        return OpenFiles()

    def _frames(self, file: int, numbers: Integers) -> list[bytes]:
        most = max(_FEWEST_OPEN, int(_HELD_BYTES / self._sizes.record / self._sizes.group))
        try:
            return self._open_files.get(file, self._open, most).frames(numbers)
        except NoIndexError as error:
            self._report(file, error)
            return [DAMAGED_FRAME] * len(numbers)


def _first_sizes(reader: Reader) -> list[int]:
    sizes: list[int] = []
    while len(sizes) < min(reader.count, _SAMPLED_RECORDS) and sum(sizes) < _SAMPLED_BYTES:
        sizes += map(len, reader.frames(np.array([len(sizes)])))
    return sizes
