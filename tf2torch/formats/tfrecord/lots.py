"""Has native threads find, read or inflate lots of records from local files, one lot ahead."""

import contextlib
import itertools
import os
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.formats.records import BUFFER, ON_DISK, Integers, Records, new_table
from tf2torch.formats.tfrecord.arrivals import SpillFile
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.formats.tfrecord.index.entry_points import EntryPoints
from tf2torch.formats.tfrecord.places import Places
from tf2torch.native import _core
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.storage.data_file import native_files

LOTS_HELD = 2  # one is used while the next is read
_FEWEST_TO_SHARE = 64  # records, which take longer to read than a thread takes to wake
_MOST_TO_LOOK_UP = 4  # threads

_Lot = _core.Lot | _core.StreamLot
Read = Callable[[Iterator[Integers]], Generator[Records, None, None]]


class LotMemory:
    """Blocks that are lent until no records lie in them. A fresh page costs more than its data."""

    def __init__(self) -> None:
        self._unused: deque[NDArray[np.uint8]] = deque(maxlen=LOTS_HELD)

    def lend(self, size: int, when_returned: Callable[[], object]) -> NDArray[np.uint8]:
        whole = np.empty(0, np.uint8)
        with contextlib.suppress(IndexError):
            whole = self._unused.pop()
        whole = whole if len(whole) >= size else np.empty(size, np.uint8)
        weakref.finalize(lent := whole[:size], self._return, whole, when_returned).atexit = False
        return lent

    def _return(self, whole: NDArray[np.uint8], then: Callable[[], object]) -> None:
        self._unused.append(whole)
        then()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LotMemory, ()


class _Turns:
    """Starts a lot once the one before it is read, and the one before that has been let go.

    Lots of streams rely on the first of these: they share their cursors without a lock. A lot is
    let go when its last record is freed, so any thread may be the one that starts the next.
    """

    def __init__(self, memory: LotMemory | None, size: int) -> None:
        self._memory, self._size, self._owner = memory, size, os.getpid()
        self._lent: set[object] = set()  # a token for each block that records still lie in
        self._latest: weakref.ref[_Lot] | None = None

    def add(self, lot: _Lot) -> None:
        if earlier := self._latest and self._latest():
            self.wait(earlier)
        self._latest = weakref.ref(lot)
        if len(self._lent) < LOTS_HELD:
            self._start(lot)

    def wait(self, lot: _Lot) -> bool:
        self._start(lot)  # in a third block, if many batches are under way
        return lot.wait(False)

    def _start(self, lot: _Lot) -> None:
        if lot.is_started or not self._memory:
            lot.start(None)
            return
        self._lent.add(token := object())
        lot.start(self._memory.lend(self._size, lambda: self._returned(token)))

    def _returned(self, token: object) -> None:
        self._lent.remove(token)
        lot = self._latest and self._latest()
        if lot and len(self._lent) < LOTS_HELD and os.getpid() == self._owner:
            self._start(lot)


def read_plain(
    catalog: Catalog,
    places: Places,
    lots: Iterable[Integers],
    pool: _core.Pool,
    memory: LotMemory | None = None,
    lot_bytes: int = 0,
) -> Generator[Records, None, None]:
    """Each lot's records, in its order. With `memory`, up to `lot_bytes` of their runs are read.

    That only saves time. The parser reads what stays on disk, and reports any failure there.
    """
    files, turns = native_files(catalog.files) if memory else None, _Turns(memory, lot_bytes)

    def start(ids: Integers) -> tuple[Integers, _core.Lot, Integers]:
        lot, table = places.locating(ids, pool, files)
        turns.add(lot)
        return ids, lot, table

    def result(ids: Integers, lot: _core.Lot, table: Integers) -> Records:
        if not turns.wait(lot):
            table[BUFFER] = ON_DISK
        if not lot.is_located:
            return places.locate(ids)
        return Records(table, () if lot.memory is None else (lot.memory,))

    yield from itertools.starmap(result, keep_ahead(map(start, lots), min(1, pool.threads)))


def read_streams(
    catalog: Catalog,
    lots: Iterator[Integers],
    pool: _core.Pool,
    memory: LotMemory,
    lot_bytes: int,
    read_slowly: Read,
) -> Generator[Records, None, None]:
    """`read_plain` for gzip and zlib. What exceeds `lot_bytes` goes to a temporary file.

    If anything is amiss, the rest is left to `read_slowly`, which can say what.
    """
    entry_points = EntryPoints(catalog.files, catalog.bytes, catalog.record_size)
    paths = list(map(os.fsencode, entry_points.paths))
    folder, turns = os.fsencode(tempfile.gettempdir()), _Turns(memory, lot_bytes)
    streams = _core.Streams(native_files(catalog.files), paths, catalog.record_size, folder)
    unread: deque[Integers] = deque()

    def start(ids: Integers) -> tuple[_core.StreamLot, Integers]:
        unread.append(ids)
        if entry_points.are_lacking and len(ids):
            files = catalog.files_of(ids)
            entry_points.make_for(files, ids - catalog.edges[files], pool.threads)
        table = new_table(len(ids))
        turns.add(lot := _core.StreamLot(pool, catalog.edges, ids, table, streams))
        return lot, table

    def result(started: tuple[_core.StreamLot, Integers]) -> Records | None:
        lot, table = started
        if not turns.wait(lot):
            return None
        unread.popleft()
        assert lot.memory is not None
        spill = lot.take_spill()
        return Records(table, (lot.memory,) if spill is None else (lot.memory, SpillFile(spill)))

    with contextlib.closing(keep_ahead(map(start, lots), min(1, pool.threads))) as started:
        read: Iterator[Any] = map(result, started)
        yield from itertools.takewhile(lambda records: records is not None, read)
    if unread:
        yield from read_slowly(itertools.chain(unread, lots))


def shared_look_ups(
    catalog: Catalog, places: Places, threads: int, memory: LotMemory
) -> Callable[[Integers], Records]:
    """Reads scattered records at once, in the caller's thread and a few others."""
    pool, files = _core.Pool(min(threads, _MOST_TO_LOOK_UP) - 1), native_files(catalog.files)
    room = 2 * int(catalog.record_size)

    def look_up(ids: Integers) -> Records:
        if len(ids) < _FEWEST_TO_SHARE:
            return places.locate(ids)
        lot, table = places.locating(ids, pool, files, singles=True)
        lot.start(block := memory.lend(room * len(ids), lambda: None))
        if not lot.wait(True):
            table[BUFFER] = ON_DISK
        return Records(table, (block,)) if lot.is_located else places.locate(ids)

    return look_up
