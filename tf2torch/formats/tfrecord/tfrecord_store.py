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
from tf2torch.formats.tfrecord.places import Places
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.pools import Pools
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile

_SMALL_RECORD = 8 << 10  # costs more to ask the system for than to parse
_UNEVEN = 2  # times the mean, up to which a lot of one record stays in memory
_SLACK = 8 << 20  # by how much a lot of streams may exceed its share of the budget


class TFRecordStore(Store):
    @lazy
    def _catalog(self) -> Catalog:
        return Catalog(self.files, self.storage, self._skip, self.files_at_once, self._declared)

    @property
    def counts(self) -> Integers:
        return self._catalog.counts

    def _digest(self) -> str:
        return self._catalog.digest

    @lazy
    def _places(self) -> Places:
        return Places(self._catalog)

    @lazy
    def access(self) -> Access:
        catalog = self._catalog
        return Access(
            catalog.record_size,
            int(catalog.bytes.sum()),
            catalog.is_remote,
            catalog.has_streams,
            has_runs=not (catalog.is_remote or catalog.has_streams),
            has_entries=catalog.has_entries,
            has_light_streams=not catalog.has_dictionaries,
        )

    def read(
        self, lots: Iterator[Integers], pools: Pools, budget: int, early: bool = False
    ) -> Generator[Records, None, None]:
        lots, catalog, places = map(self._serials, lots), self._catalog, self._places
        in_python = functools.partial(fetch, catalog, places, pools=pools, budget=budget)
        if self.access.is_direct and not early and not pools.threads:
            yield from map(places.locate, lots)
        elif self.access.is_direct and not early:
            yield from read_plain(catalog, places, lots, pools.native)
        elif self.access.has_entries and not self.keeps_copies():
            room = max(budget // 2, int(_UNEVEN * self.access.record_size)) + _SLACK
            yield from read_streams(catalog, lots, pools.native, self._memory, room, in_python)
        elif (copies := self._copies) and not pools.threads:
            for ids in lots:  # one is read from copies in less time than it takes to start threads
                is_copied = len(ids) and copies.prepare(catalog.files_of(ids), 1).all()
                records = copies.read(places.locate(ids)) if is_copied else None
                yield from [records] if records else in_python([ids], copies=copies)
        else:
            yield from in_python(lots, copies=self._copies)

    @lazy
    def _memory(self) -> LotMemory:
        return LotMemory()

    @lazy
    def _copies(self) -> Copies | None:
        is_wanted = self.storage.cache_bytes and self._catalog.is_compressed.any()
        return Copies(self._catalog, self._places) if is_wanted else None

    def keeps_copies(self) -> bool:
        return bool(self._copies and self._copies.cover_all)

    def __getstate__(self) -> dict[str, Any]:
        return {k: value for k, value in vars(self).items() if k not in ("_copies", "_places")}

    def read_runs(
        self, lots: Iterator[Integers], pools: Pools, budget: int
    ) -> Generator[Records, None, None]:
        if not self.access.has_runs:
            return self.read(lots, pools, budget)
        lots, size = map(self._serials, lots), min(budget // LOTS_HELD, self.access.total_size)
        return read_plain(
            self._catalog, self._places, lots, pools.native, self._memory, max(1, size)
        )

    def quick_look_ups(self, threads: int) -> Callable[[Integers], Records] | None:
        if not self.access.has_runs or threads < 2 or self.access.record_size > _SMALL_RECORD:
            return None
        look_up = shared_look_ups(self._catalog, self._places, threads, self._memory)
        return lambda ids: look_up(self._serials(ids))

    def mark_of(self, file: DataFile, storage: Storage) -> int:
        return tail_of(file, storage)

    def warn_of_waste(self, world: int) -> None:
        if not self.access.is_remote or self.storage.cache_bytes:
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
