"""Brings records into memory ahead of their use, for files without cheap random access."""

import contextlib
import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tf2torch.formats.records import FILE, NUMBER, OFFSET, PLACE_BYTES, SIZE, Integers, Records
from tf2torch.formats.tfrecord.arrivals import Arrivals, Budget
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.formats.tfrecord.compression import inflating_memory
from tf2torch.formats.tfrecord.copies import Copies
from tf2torch.formats.tfrecord.cursor import Cursor, without_waste
from tf2torch.order.sequences import edges_of
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.threads import REMOTE_THREADS, raise_if_abandoned, thread_pool

_LARGEST_READ = 2 << 20
# Unwanted bytes between two records are read through if there are this few.
_LARGEST_GAP = 16 << 10
# A lot draws on 8 streams at most, and an idle cursor holds about 2 MiB.
_MOST_CURSORS = 12
_MOST_LOTS = 64
_COPIES = -1  # in place of a file's number
_SLACK = 8 << 20  # by how much lots may exceed their budget before they are spilled


class _Reading(NamedTuple):
    """A lot that has been asked for."""

    reads: list[Future[None]]
    arrivals: Arrivals
    size: float  # as estimated
    is_due: threading.Event


def fetch(
    catalog: Catalog,
    lots: Iterable[Integers],
    threads: int,
    budget: int,
    copies: Copies | None = None,
) -> Generator[Records, None, None]:
    """Each lot's records, in its order. Lots being read or used take about `budget` bytes."""
    record_size, memory = catalog.record_size + PLACE_BYTES, Budget(budget + _SLACK)
    used: _Reading | None = None

    def start(ids: Integers) -> _Reading:
        is_due, room = threading.Event(), None
        if used and used.size > _SLACK:
            room = waiter.submit(_wait_for_room, used.arrivals, is_due)
        places = np.argsort(ids) if (ids[1:] < ids[:-1]).any() else None
        arrivals = Arrivals(len(ids), places, memory)
        rising = ids if places is None else ids[places]
        reads = list(reader.start(rising, arrivals, room)) if len(ids) else []
        return _Reading(reads, arrivals, len(ids) * record_size, is_due)

    def enough(waiting: deque[_Reading]) -> bool:
        with_another = sum(lot.size for lot in waiting) + waiting[-1].size
        return len(waiting) >= (2 if with_another > budget else _MOST_LOTS)

    with contextlib.ExitStack() as stack:
        stack.callback(lambda: reader.close())  # last, when no thread is in a cursor
        pool = stack.enter_context(thread_pool(REMOTE_THREADS if catalog.is_remote else threads))
        reader = _Reader(catalog, pool, copies, threads)
        waiter = stack.enter_context(thread_pool(1))
        for reading in keep_ahead(map(start, lots), enough):
            reading.is_due.set()
            for read in reading.reads:
                read.result()
            yield reading.arrivals.as_records()
            reading.arrivals.release()
            used = reading


def _wait_for_room(used: Arrivals, is_due: threading.Event) -> None:
    """The tasks cut from a lot's end hold all of it, until the training loop has got to them."""
    pause = 0.001
    while used.is_held and not is_due.wait(pause):
        raise_if_abandoned()
        pause = min(1.5 * pause, 0.05)


@dataclass(eq=False)
class _Booking:
    """A cursor, and where the reads already asked of it will leave it."""

    cursor: Cursor
    file: int
    latest: range = range(0)  # the records that the last of those reads spans
    last: Future[None] | None = None


class _Reader:
    def __init__(
        self, catalog: Catalog, pool: ThreadPoolExecutor, copies: Copies | None, threads: int
    ) -> None:
        self._catalog, self._pool, self._copies, self._threads = catalog, pool, copies, threads
        self._bookings: list[_Booking] = []
        self._memory = inflating_memory()

    def start(
        self, ids: Integers, arrivals: Arrivals, room: Future[None] | None
    ) -> Iterator[Future[None]]:
        """Reads `ids`, which never fall, as soon as there is `room`."""
        catalog = self._catalog
        files = catalog.files_of(ids)
        catalog.load_places(files)
        # Records from copies are read together, whichever files they are in.
        origins = files
        if self._copies:
            origins = np.where(self._copies.prepare(files, self._threads), _COPIES, files)
        for part in _runs(np.diff(origins) != 0):
            file = int(origins[part.start])
            if file == _COPIES:
                located = catalog.locate(ids[part])
                for some in _filling(located.sizes, self._memory.size):
                    records = self._read_copies(located[some])
                    read = functools.partial(arrivals.add, part.start + some.start, records)
                    yield _after([room], self._pool, read)
            elif catalog.is_stream[file]:
                numbers = ids[part] - catalog.edges[file]
                # Lanes far apart in one file each keep a cursor of their own.
                for run in _runs(np.diff(numbers) > len(ids)):
                    booking = self._booking_for(file, numbers[run])
                    records = booking.cursor.take(numbers[run])
                    read = functools.partial(arrivals.add, part.start + run.start, records)
                    booking.last = _after([room, booking.last], self._pool, read)
                    yield booking.last
            else:
                first = part.start
                for wanted in _ranges(catalog.locate(ids[part])):
                    records = self._read_range(file, wanted)
                    yield _after(
                        [room], self._pool, functools.partial(arrivals.add, first, records)
                    )
                    first += len(wanted)

    def _read_range(self, file: int, wanted: Records) -> Iterator[Records]:
        offsets, sizes = wanted.table[OFFSET], wanted.table[SIZE]
        start, stop = int(offsets[0]), int(offsets[-1] + sizes[-1])
        data = self._catalog.storage.read(self._catalog.files[file], start, stop - start)
        records = Records.of(file, wanted.table[NUMBER], offsets, sizes, data, offsets - start)
        yield without_waste(records, data)

    def _read_copies(self, wanted: Records) -> Iterator[Records]:
        assert self._copies
        if records := self._copies.read(wanted, self._memory):
            yield records
            return
        files, numbers = wanted.table[FILE], wanted.table[NUMBER]
        for part in _runs(np.diff(files) != 0):
            cursor = Cursor(self._catalog, int(files[part.start]), self._memory)
            with contextlib.closing(cursor):
                yield from cursor.take(numbers[part])

    def _booking_for(self, file: int, numbers: Integers) -> _Booking:
        """Books the cursor that has come nearest to these records, or a new one."""
        span = range(int(numbers[0]), int(numbers[-1]) + 1)
        own = [booking for booking in self._bookings if booking.file == file]
        behind = [booking for booking in own if booking.latest.stop <= span.start]
        nearest = max(behind, key=lambda booking: booking.latest.stop, default=None)
        for booking in own:
            # Only a global shuffle or a new round covers ground twice, and continues no booking.
            is_obsolete = span.start < booking.latest.stop and booking.latest.start < span.stop
            if is_obsolete or booking is nearest:
                self._bookings.remove(booking)
        booking = nearest or _Booking(Cursor(self._catalog, file, self._memory), file)
        booking.latest = span
        if span.stop < self._catalog.counts[file]:
            self._bookings = [*self._bookings, booking][-_MOST_CURSORS:]
        return booking

    def close(self) -> None:
        for booking in self._bookings:
            with contextlib.suppress(ValueError):  # in a forked child it can seem to be running
                booking.cursor.close()


def _after(
    earlier: list[Future[None] | None], pool: ThreadPoolExecutor, read: Callable[[], None]
) -> Future[None]:
    """Runs `read` once all `earlier` are done, without holding a thread meanwhile.

    It runs even if one failed. Results are awaited in order, so that failure is raised first.
    """
    future: Future[None] = Future()

    def run() -> None:
        try:
            read()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    def submit() -> None:
        try:
            pool.submit(run)
        except RuntimeError as error:  # the pass, or Python, is ending
            future.set_exception(error)

    _when_done([each for each in earlier if each], submit)
    return future


def _when_done(futures: list[Future[None]], then: Callable[[], None]) -> None:
    if futures:
        futures[0].add_done_callback(lambda _: _when_done(futures[1:], then))
    else:
        then()


def _ranges(located: Records) -> Iterator[Records]:
    """Divides one file's records among requests."""
    offsets, sizes = located.table[OFFSET], located.table[SIZE]
    gaps = offsets[1:] - offsets[:-1] - sizes[:-1]
    # The offsets fall where damage has swallowed a record.
    for near in _runs((gaps > _LARGEST_GAP) | (offsets[1:] < offsets[:-1])):
        reads = (offsets[near] - offsets[near.start]) // _LARGEST_READ
        yield from (located[near][read] for read in _runs(np.diff(reads) != 0))


def _filling(sizes: Integers, room: int) -> Iterator[slice]:
    """As many records at a time as fit into `room`, or one."""
    edges, first = edges_of(sizes), 0
    while first < len(sizes):
        stop = max(first + 1, int(np.searchsorted(edges, edges[first] + room, side="right")) - 1)
        yield slice(first, stop)
        first = stop


def _runs(ends_after: NDArray[np.bool_]) -> Iterator[slice]:
    """[False, True, False] -> 0:2, 2:4"""
    cuts = [0, *(np.flatnonzero(ends_after) + 1).tolist(), len(ends_after) + 1]
    return itertools.starmap(slice, itertools.pairwise(cuts))
