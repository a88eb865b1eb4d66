"""Brings records into memory ahead of their use, for files without cheap random access."""

import contextlib
import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tf2torch.formats.records import FILE, NUMBER, OFFSET, PLACE_BYTES, SIZE, Integers, Records
from tf2torch.formats.tfrecord.arrivals import Arrivals, Budget
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.formats.tfrecord.compression import inflating_memory
from tf2torch.formats.tfrecord.copies import Copies
from tf2torch.formats.tfrecord.cursor import Cursor, without_waste
from tf2torch.formats.tfrecord.places import Places
from tf2torch.order.sequences import edges_of
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.pools import Pools
from tf2torch.runtime.threads import raise_if_abandoned, thread_pool
from tf2torch.storage.access import Room

_LARGEST_READ = 2 << 20
# Unwanted bytes between two records are read through if there are this few.
_LARGEST_GAP = 16 << 10
# Between these, twice as many are kept as a lot has used. The more there are, the less each holds.
_FEWEST_CURSORS, _MOST_CURSORS = 12, 128
_LEAST_ROOM = 128 << 10
_MOST_LOTS, _MOST_LOTS_FOUND = 64, 8
_COPIES = -1  # in place of a file's number
_SLACK = 8 << 20  # by how much lots may exceed their budget before they are spilled


class _Wanted(NamedTuple):
    """A lot that is still to be asked for."""

    ids: Integers  # rising
    order: Integers | None  # where each belongs in the lot, if that is not in order
    locate: Callable[[], Records]


class _Reading(NamedTuple):
    """A lot that has been asked for."""

    reads: list[Future[None]]
    arrivals: Arrivals
    size: float  # as estimated
    is_due: threading.Event


def fetch(
    catalog: Catalog,
    places: Places,
    lots: Iterable[Integers],
    pools: Pools,
    budget: int,
    copies: Copies | None = None,
) -> Generator[Records, None, None]:
    """Each lot's records, in its order. Lots being read or used take about `budget` bytes."""
    record_size, memory = catalog.record_size + PLACE_BYTES, Budget(budget + _SLACK)
    used: _Reading | None = None
    last_reads: list[Future[None] | None] = []  # of the first lots

    def find(ids: Integers) -> _Wanted:
        order = np.argsort(ids) if (ids[1:] < ids[:-1]).any() else None
        rising = ids if order is None else ids[order]
        locate = functools.partial(places.locate, rising, requests if catalog.is_remote else None)
        return _Wanted(rising, order, pool.submit(locate).result if finds_ahead else locate)

    def are_enough_found(waiting: deque[_Wanted]) -> bool:
        size = sum(len(lot.ids) for lot in waiting) * record_size
        return not finds_ahead or len(waiting) > (1 if size > budget else _MOST_LOTS_FOUND)

    def start(wanted: _Wanted) -> _Reading:
        is_due, awaited = threading.Event(), []
        if used and used.size > _SLACK:
            awaited += [waiter.submit(_wait_for_room, used.arrivals, is_due)]
        # The lots under way double with each that arrives, so on a slow link the first comes soon.
        is_early = catalog.is_remote and len(last_reads) < _MOST_LOTS
        if is_early and last_reads and (halfway := last_reads[(len(last_reads) - 1) // 2]):
            awaited += [halfway]
        arrivals = Arrivals(len(wanted.ids), wanted.order, memory)
        reads = list(reader.start(wanted, arrivals, awaited)) if len(wanted.ids) else []
        if is_early:
            last_reads.append(reads[-1] if reads else None)
        return _Reading(reads, arrivals, len(wanted.ids) * record_size, is_due)

    def enough(waiting: deque[_Reading]) -> bool:
        with_another = sum(lot.size for lot in waiting) + waiting[-1].size
        return len(waiting) >= (2 if with_another > budget else _MOST_LOTS)

    with contextlib.ExitStack() as stack:
        stack.callback(lambda: reader.close())  # last, when no thread is in a cursor
        requests = stack.enter_context(pools.requests.borrow())
        readers = pools.remote_readers if catalog.is_remote else pools.local_readers
        pool = stack.enter_context(readers.borrow())
        room = Room(budget // 4, requests)
        reader = _Reader(catalog, places, pool, room, copies, max(1, pools.threads))
        waiter = stack.enter_context(thread_pool(1))
        finds_ahead = catalog.is_remote and places.has_pages  # each lot takes requests to locate
        found = keep_ahead(map(find, lots), are_enough_found)
        for reading in keep_ahead(map(start, found), enough):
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
    last: list[Future[None]] = field(default_factory=list)  # that read, if there is one


class _Reader:
    """All streams of a lot share the `room`."""

    def __init__(
        self,
        catalog: Catalog,
        places: Places,
        pool: Executor,
        room: Room,
        copies: Copies | None,
        threads: int,
    ) -> None:
        self._catalog, self._places, self._pool, self._room = catalog, places, pool, room
        self._copies, self._threads = copies, threads
        self._bookings: list[_Booking] = []
        self._memory, self._most_cursors = inflating_memory(), _FEWEST_CURSORS

    def start(
        self, wanted: _Wanted, arrivals: Arrivals, awaited: list[Future[None]]
    ) -> Iterator[Future[None]]:
        """Reads the records as soon as all that is `awaited` is done."""
        catalog, ids = self._catalog, wanted.ids
        locate = functools.cache(wanted.locate)

        def add(first: int, records: Iterator[Records], *also: Future[None]) -> Future[None]:
            return _after([*awaited, *also], self._pool, lambda: arrivals.add(first, records))

        # Records from copies are read together, whichever files they are in.
        origins = files = catalog.files_of(ids)
        if self._copies:
            origins = np.where(self._copies.prepare(files, self._threads), _COPIES, files)
        parts = list(_runs(np.diff(origins) != 0))
        for part in parts:
            file = int(origins[part.start])
            if file == _COPIES:
                located = self._places.locate(ids[part])
                for some in _filling(located.sizes, self._memory.size):
                    yield add(part.start + some.start, self._read_copies(located[some]))
            elif catalog.is_stream[file]:
                numbers = ids[part] - catalog.edges[file]
                # Lanes far apart in one file each keep a cursor of their own.
                lanes = list(_runs(np.diff(numbers) > len(ids)))
                for run in lanes:
                    booking = self._booking_for(file, numbers[run], len(parts) * len(lanes))
                    records = booking.cursor.take(numbers[run])
                    booking.last = [add(part.start + run.start, records, *booking.last)]
                    yield from booking.last
            else:
                first = part.start
                for some_records in _ranges(locate()[part]):
                    yield add(first, self._read_range(file, some_records))
                    first += len(some_records)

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

    def _booking_for(self, file: int, numbers: Integers, lanes: int) -> _Booking:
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
        room = self._room._replace(size=max(_LEAST_ROOM, self._room.size // lanes))
        booking = nearest or _Booking(Cursor(self._catalog, file, self._memory, room), file)
        booking.latest = span
        if span.stop < self._catalog.counts[file]:
            self._most_cursors = min(max(self._most_cursors, 2 * lanes), _MOST_CURSORS)
            self._bookings = [*self._bookings, booking][-self._most_cursors :]
        return booking

    def close(self) -> None:
        for booking in self._bookings:
            with contextlib.suppress(ValueError):  # in a forked child it can seem to be running
                booking.cursor.close()


def _after(earlier: list[Future[None]], pool: Executor, read: Callable[[], None]) -> Future[None]:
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

    _when_done(earlier, submit)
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
