"""Brings records into memory ahead of their use, for files without cheap random access."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tf2torch.files.catalog import Catalog
from tf2torch.files.cursor import Cursor, without_waste
from tf2torch.files.records import FILE, NO_RECORDS, NUMBER, OFFSET, SIZE, Integers, Records
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.threads import REMOTE_THREADS, thread_pool

_LARGEST_READ = 2 << 20
# Unwanted bytes between two records are read through if there are this few.
_LARGEST_GAP = 16 << 10
_MOST_CURSORS = 32
_MOST_LOTS = 64


class _Reading(NamedTuple):
    """A lot that has been asked for."""

    parts: list[Future[Records]]  # of its ids in rising order, each once
    order: Integers | None  # from those back to the lot's own, if they differ
    size: float

    def result(self) -> Records:
        records = Records.join([part.result() for part in self.parts] or [NO_RECORDS])
        return records if self.order is None else records[self.order]


def fetch(
    catalog: Catalog, lots: Iterable[Integers], threads: int, budget: int
) -> Generator[Records, None, None]:
    """Each lot's records, in its order. Lots being read or used take about `budget` bytes."""
    record_size = catalog.record_size

    def start(ids: Integers) -> _Reading:
        size, order = len(ids) * record_size, None
        if (ids[1:] <= ids[:-1]).any():
            ids, order = np.unique(ids, return_inverse=True)
        return _Reading(list(reader.start(executor, ids)) if len(ids) else [], order, size)

    def enough(waiting: deque[_Reading]) -> bool:
        with_another = sum(lot.size for lot in waiting) + waiting[-1].size
        return len(waiting) >= (2 if with_another > budget else _MOST_LOTS)

    with (
        contextlib.closing(_Reader(catalog)) as reader,
        thread_pool(REMOTE_THREADS if catalog.is_remote else threads) as executor,
    ):
        yield from map(_Reading.result, keep_ahead(map(start, lots), enough))


@dataclass(eq=False)
class _Lane:
    """A cursor, and where the reads already asked of it will leave it."""

    cursor: Cursor
    file: int
    next_record: int = 0
    last: Future[Records] | None = None


class _Reader:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._lanes: list[_Lane] = []

    def start(self, executor: ThreadPoolExecutor, ids: Integers) -> Iterator[Future[Records]]:
        """Starts reading `ids`, which rise."""
        located = self._catalog.locate(ids)
        for part in _split(located, np.diff(located.table[FILE]) != 0):
            file = int(part.table[FILE, 0])
            if self._catalog.is_stream[file]:
                # Lanes far apart in one file each keep a cursor of their own.
                for run in _split(part, np.diff(part.table[NUMBER]) > len(ids)):
                    yield self._start_stream(executor, file, run.table[NUMBER].copy())
            else:
                offsets, sizes = part.table[OFFSET], part.table[SIZE]
                gaps = offsets[1:] - offsets[:-1] - sizes[:-1]
                for run in _split(part, (gaps > _LARGEST_GAP) | (gaps < 0)):
                    reads = (run.table[OFFSET] - run.table[OFFSET, 0]) // _LARGEST_READ
                    for piece in _split(run, np.diff(reads) != 0):
                        yield executor.submit(self._read_range, file, piece)

    def _read_range(self, file: int, wanted: Records) -> Records:
        offsets, sizes = wanted.table[OFFSET], wanted.table[SIZE]
        start, stop = int(offsets[0]), int(offsets[-1] + sizes[-1])
        data = self._catalog.storage.read(self._catalog.files[file], start, stop - start)
        numbers = wanted.table[NUMBER]
        return without_waste(Records.of(file, numbers, offsets, sizes, data, offsets - start))

    def _start_stream(
        self, executor: ThreadPoolExecutor, file: int, numbers: Integers
    ) -> Future[Records]:
        usable = [x for x in self._lanes if x.file == file and x.next_record <= numbers[0]]
        if usable:
            lane = max(usable, key=lambda lane: lane.next_record)
            self._lanes.remove(lane)
        else:
            lane = _Lane(Cursor(self._catalog, file), file)
        lane.last = _after(lane.last, executor, lane.cursor.take, numbers)
        lane.next_record = int(numbers[-1]) + 1
        if lane.next_record < self._catalog.counts[file]:
            self._lanes = [*self._lanes, lane][-_MOST_CURSORS:]
        return lane.last

    def close(self) -> None:
        for lane in self._lanes:
            with contextlib.suppress(ValueError):  # in a forked child it can seem to be running
                lane.cursor.close()


def _after(
    earlier: Future[Records] | None,
    executor: ThreadPoolExecutor,
    take: Callable[[Integers], Records],
    numbers: Integers,
) -> Future[Records]:
    """Runs `take` once `earlier` is done, without holding a thread meanwhile."""
    future: Future[Records] = Future()

    def run() -> None:
        try:
            future.set_result(take(numbers))
        except BaseException as error:
            future.set_exception(error)

    def submit(_: object) -> None:
        try:
            executor.submit(run)
        except RuntimeError as error:  # the pass, or Python, is ending
            future.set_exception(error)

    if earlier is None:
        submit(None)
    else:
        earlier.add_done_callback(submit)
    return future


def _split(records: Records, after: NDArray[np.bool_]) -> Iterator[Records]:
    cuts = [0, *(np.flatnonzero(after) + 1).tolist(), len(records)]
    return (records[start:stop] for start, stop in itertools.pairwise(cuts))
