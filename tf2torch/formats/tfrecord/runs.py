"""Reads lots made of short runs of neighbouring records from plain local files.

This only saves time. Whatever it does not read stays on disk, where the parser reads it, and
reports any failure with its place.
"""

import itertools
import os
import weakref
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tf2torch.formats.records import BUFFER, FILE, OFFSET, ON_DISK, SIZE, START, Integers, Records
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.native import _core
from tf2torch.order.sequences import edges_of
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.threads import thread_pool
from tf2torch.storage.data_file import DataFile

# One is used and the next is read, while the last tasks of an earlier one are still parsed.
LOTS_HELD = 3
_CALL_BYTES = 4 << 20


class _Reading(NamedTuple):
    records: Records
    calls: list[Future[bool]]

    def result(self) -> Records:
        outcomes = [call.result() for call in self.calls]  # none may write after this
        if not all(outcomes):
            self.records.table[BUFFER] = ON_DISK
        return self.records


def native_files(files: Sequence[DataFile]) -> _core.Files:
    return _core.Files(
        [(b"", 0, 0) if f.remote else (os.fsencode(f.path), f.size, int(f.stamp)) for f in files]
    )


def read_runs(
    catalog: Catalog, lots: Iterable[Integers], threads: int, budget: int
) -> Generator[Records, None, None]:
    """Each lot's records, in its order, in no more than `budget` bytes for all lots."""
    with thread_pool(threads) as pool:
        reader = _Reader(catalog, pool, budget // LOTS_HELD)
        yield from map(_Reading.result, keep_ahead(map(reader.start, lots), 1))


class _Reader:
    def __init__(self, catalog: Catalog, pool: ThreadPoolExecutor, lot_bytes: int) -> None:
        self._catalog, self._pool, self._files = catalog, pool, native_files(catalog.files)
        self._lot_bytes = min(lot_bytes, int(catalog.bytes.sum()))
        self._unused: list[NDArray[np.uint8]] = []
        self._made = 0

    def start(self, ids: Integers) -> _Reading:
        rising, places = _sort(ids)
        table = self._catalog.locate(rising).table
        files, offsets, sizes = table[FILE], table[OFFSET], table[SIZE]
        starts = edges_of(sizes)
        # Where large records lie together, only some of a lot fit.
        count = int(np.searchsorted(starts, self._lot_bytes, side="right")) - 1
        is_apart = (offsets[:-1] + sizes[:-1] != offsets[1:]) | (files[:-1] != files[1:])
        firsts = np.flatnonzero(np.concatenate([[True], is_apart])[:count])
        # A rank with a small share of a lot has single records, which would only be copied twice.
        if 2 * len(firsts) >= count or (memory := self._borrow()) is None:
            return _Reading(Records(table)[places], [])
        table[BUFFER, :count], table[START] = 0, starts[:-1]
        run_edges = starts[np.append(firsts, count)]  # in `memory`
        run_files, run_offsets, run_sizes = files[firsts], offsets[firsts], np.diff(run_edges)
        cuts = np.flatnonzero(np.diff(run_edges[:-1] // _CALL_BYTES, prepend=-1, append=-1))
        calls = []
        for first, stop in itertools.pairwise(cuts):
            runs = run_files[first:stop], run_offsets[first:stop], run_sizes[first:stop]
            calls.append(self._pool.submit(self._files.read, *runs, memory[run_edges[first] :]))
        return _Reading(Records(table, (memory,))[places], calls)

    def _borrow(self) -> NDArray[np.uint8] | None:
        """Memory for a lot, which is used again once no records refer to it."""
        if not self._unused and self._made < LOTS_HELD:
            self._unused.append(np.empty(self._lot_bytes, np.uint8))
            self._made += 1
        if not self._unused:
            return None
        whole = self._unused.pop()
        weakref.finalize(lent := whole[:], self._unused.append, whole)
        return lent


def _sort(ids: Integers) -> tuple[Integers, Integers]:
    """The ids in rising order, and where each went. Several times as fast as `argsort`."""
    bits, numbers = len(ids).bit_length(), np.arange(len(ids))
    both = np.sort(ids << bits | numbers)
    places = np.empty_like(ids)
    places[both & ((1 << bits) - 1)] = numbers
    return both >> bits, places
