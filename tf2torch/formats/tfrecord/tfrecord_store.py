"""The `Store` for TFRecord files."""

import functools
import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from tf2torch.formats.records import Integers, Records
from tf2torch.formats.store import Access, Store
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.formats.tfrecord.copies import Copies
from tf2torch.formats.tfrecord.fetch import fetch
from tf2torch.formats.tfrecord.index.scan import tail_of
from tf2torch.formats.tfrecord.lots import (
    LOTS_HELD,
    LotMemory,
    read_plain,
    read_streams,
    shared_look_ups,
)
from tf2torch.native import _core
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.slots import thread_budget
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile

_SMALL_RECORD = 8 << 10  # costs more to ask the system for than to parse
_SLACK = 8 << 20  # by how much a lot of streams may exceed its share of the budget


class TFRecordStore(Store):
    @lazy
    def _catalog(self) -> Catalog:
        threads = self._threads or thread_budget()
        return Catalog(self.files, self._storage, self._skip, threads, self._declared)

    @property
    def counts(self) -> Integers:
        return self._catalog.counts

    def _digest(self) -> str:
        return self._catalog.digest

    @lazy
    def access(self) -> Access:
        catalog, remote = self._catalog, any(file.remote for file in self.files)
        total = int(catalog.bytes.sum())
        has_runs = not (remote or catalog.has_streams)
        return Access(
            catalog.record_size, total, remote, catalog.has_streams, has_runs, catalog.has_entries
        )

    def read(
        self, lots: Iterator[Integers], pool: _core.Pool, budget: int, early: bool = False
    ) -> Generator[Records, None, None]:
        lots, threads = map(self._serials, lots), max(1, pool.threads)
        if self.access.is_direct and not early and not pool.threads:
            yield from map(self._catalog.locate, lots)
        elif self.access.is_direct and not early:
            yield from read_plain(self._catalog, lots, pool)
        elif self._copies and not pool.threads:
            yield from (self._look_up(self._copies, ids, budget) for ids in lots)
        elif self.access.has_entries and not self._copies:
            slowly = functools.partial(fetch, self._catalog, threads=threads, budget=budget)
            room = max(budget // 2, 2 * int(self.access.record_size)) + _SLACK
            yield from read_streams(self._catalog, lots, pool, self._memory, room, slowly)
        else:
            yield from fetch(self._catalog, lots, threads, budget, self._copies)

    @lazy
    def _memory(self) -> LotMemory:
        return LotMemory()

    def _look_up(self, copies: Copies, ids: Integers, budget: int) -> Records:
        """A batch is read from copies in less time than it takes to start threads."""
        catalog = self._catalog
        is_copied = len(ids) and copies.prepare(catalog.files_of(ids), 1).all()
        if not (is_copied and (records := copies.read(catalog.locate(ids)))):
            (records,) = fetch(catalog, [ids], 1, budget, copies)
        return records

    @lazy
    def _copies(self) -> Copies | None:
        catalog = self._catalog
        return (
            Copies(catalog) if self._storage.cache_bytes and catalog.is_compressed.any() else None
        )

    def keeps_copies(self) -> bool:
        return bool(self._copies and self._copies.cover_all)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copies"}

    def read_runs(
        self, lots: Iterator[Integers], pool: _core.Pool, budget: int
    ) -> Generator[Records, None, None]:
        if not self.access.has_runs:
            return self.read(lots, pool, budget)
        lot_bytes = max(1, min(budget // LOTS_HELD, self.access.total_size))
        return read_plain(self._catalog, map(self._serials, lots), pool, self._memory, lot_bytes)

    def quick_look_ups(self, threads: int) -> Callable[[Integers], Records] | None:
        if not self.access.has_runs or threads < 2 or self.access.record_size > _SMALL_RECORD:
            return None
        look_up = shared_look_ups(self._catalog, threads, self._memory)
        return lambda ids: look_up(self._serials(ids))

    def mark_of(self, file: DataFile, storage: Storage) -> int:
        return tail_of(file, storage)

    def warn_of_waste(self, world: int) -> None:
        if not self.access.is_remote or self._storage.cache_bytes:
            return
        streams = np.dot([file.remote for file in self.files], self._catalog.is_stream.astype(int))
        # Each rank after the first starts inside a file, and downloads half of one to get there.
        if 0 < streams < 2.5 * (world - 1):
            warnings.warn(
                f"{world} ranks share {streams} remote file(s) that can only be read from their "
                "start, so much is downloaded several times. Pass cache_mb= to download once a "
                "machine, or use more files, or plain ones with 'tf2torch index'.",
                stacklevel=1,
            )
