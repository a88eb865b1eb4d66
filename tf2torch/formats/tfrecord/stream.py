"""Reads a file from its start, and cuts it into records."""

import contextlib
import functools
import io
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tf2torch.errors import SKIP_ADVICE, CorruptRecordError, Place
from tf2torch.formats.tfrecord.compression import (
    LARGEST_PORTION,
    Compression,
    InflateError,
    detect,
    inflate,
    inflating_memory,
    is_sound,
)
from tf2torch.formats.tfrecord.diagnosis import OTHER_FORMATS, TOO_SHORT, UNKNOWN, diagnose
from tf2torch.formats.tfrecord.reuse import ReusedBytes
from tf2torch.native import DAMAGE, HEADER_SIZE, _core
from tf2torch.storage.access import Room, Storage
from tf2torch.storage.data_file import DataFile

P = TypeVar("P")

_SEARCH_SPAN = 8 << 20
_HUGE = 4 << 20
# The parser copies a record unless some bytes that it may read follow it.
_PADDING = bytes(128)


class Chunk(NamedTuple):
    """Consecutive frames, whose payloads are not yet checked."""

    data: bytes
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    first: int  # the first record's number
    offset: int  # of `data` in the file, once inflated

    def payloads(self) -> Iterator[bytes]:
        for start, size in zip(self.starts.tolist(), self.sizes.tolist(), strict=True):
            yield self.data[start + HEADER_SIZE : start + size - 4]

    def payloads_or_views(self) -> Iterator[bytes | memoryview]:
        """Spares the copy of a huge record, which is alone in its chunk."""
        if self.sizes[0] <= _HUGE or len(self.sizes) > 1:
            return self.payloads()
        return iter([memoryview(self.data)[self.starts[0] :][HEADER_SIZE : self.sizes[0] - 4]])

    def damage(self) -> bytes:
        """One code a record; 0 is a good one."""
        return _core.check(self.data, self.starts, self.sizes)

    def gap_at(self, index: int, code: int) -> "Gap":
        offset = self.offset + int(self.starts[index])
        return Gap(self.first + index, offset, DAMAGE[_core.Damage(code)])


class Gap(NamedTuple):
    """The start of bytes that hold no readable record."""

    record: int
    offset: int
    reason: str

    @property
    def is_damage(self) -> bool:
        """False if the file is in a format that we know and do not read."""
        return self.reason not in OTHER_FORMATS

    def describe(self, file: DataFile) -> str:
        return f"{Place(file.name, self.record, self.offset)}: {self.reason}"

    def error(self, file: DataFile) -> CorruptRecordError:
        advice = SKIP_ADVICE if self.is_damage and self.reason not in (UNKNOWN, TOO_SHORT) else ""
        place = Place(file.name, self.record, self.offset)
        return CorruptRecordError(f"{self.reason.rstrip('.')}.", advice, place=place)


class RecordStream:
    """Iterates over `Chunk`s and `Gap`s. Records are numbered without the gaps."""

    def __init__(
        self,
        file: DataFile,
        storage: Storage,
        read_ahead: bool = True,
        memory: ReusedBytes | None = None,
        room: Room | None = None,
    ) -> None:
        self.compression: Compression = "none"  # known once iteration has begun
        self.bytes_read = 0  # of the file as it is stored
        self._file, self._storage, self._read_ahead = file, storage, read_ahead
        self._room = room or Room()
        # Filling a whole portion would make one who wants only a few records read or download more.
        fills = read_ahead and not file.remote and self._room.size >= LARGEST_PORTION
        self._memory = (memory or inflating_memory()) if fills else None

    def __iter__(self) -> Generator[Chunk | Gap, None, None]:
        stored = self._storage.portions(self._file, self._read_ahead, self._room)
        with contextlib.closing(stored):
            head = next(stored, b"")
            self.compression = detect(head)
            portions: Iterator[bytes] = map(self._counted, itertools.chain(iter([head]), stored))
            del head
            size: int | None = self._file.size
            if self.compression != "none":
                reopen = functools.partial(self._storage.portions, self._file)
                portions = inflate(
                    portions, self.compression, reopen, self._memory, self._room.size
                )
                size = None
            sound = functools.cache(self._inflates_soundly)
            for part in _cut(_Unread(portions, size)):
                yield part
                # A broken stream goes on to repeat earlier bytes, whole valid records among them.
                if isinstance(part, Gap) and self.compression != "none" and not sound():
                    return
                del part

    def _counted(self, portion: bytes) -> bytes:
        self.bytes_read += len(portion)
        return portion

    def _inflates_soundly(self) -> bool:
        with contextlib.closing(self._storage.portions(self._file)) as stored:
            return is_sound(stored, self.compression)


class _Unread:
    """The bytes in memory that are not yet cut: `data[start:]`, from `offset` in the file on."""

    def __init__(self, portions: Iterator[bytes], size: int | None) -> None:
        self.data, self.start, self.offset, self.size = b"", 0, 0, size
        self.broken: str | None = None
        self._portions = portions
        self._spare: tuple[bytes, int] | None = None  # a portion, and how much of it is used

    @property
    def held(self) -> int:
        return len(self.data) - self.start

    def fill(self, wanted: int) -> bool:
        """Copies only a record that straddles two portions, never the rest of the second."""
        if not self.held:
            self.data, self.start = self._next_piece()
        if self.held >= wanted:
            return True
        self.data, self.start = self._join(wanted).getvalue(), 0
        return self.held >= wanted

    def take_alone(self, size: int) -> bytes | None:
        """The next `size` bytes, padded for the parser. None if there are fewer; they stay held."""
        joined = self._join(size)
        if joined.tell() < size:
            self.data, self.start = joined.getvalue(), 0
            return None
        joined.write(_PADDING)
        self.data, self.start, self.offset = b"", 0, self.offset + size
        return joined.getvalue()

    def _join(self, wanted: int) -> io.BytesIO:
        """It grows in place and hands its bytes over, so a huge record is held only once."""
        joined = io.BytesIO()
        joined.write(memoryview(self.data)[self.start :])
        while (missing := wanted - joined.tell()) > 0 and (found := self._next_piece())[0]:
            portion, used = found
            used += joined.write(memoryview(portion)[used : used + missing])
            self._spare = (portion, used) if used < len(portion) else None
        return joined

    def _next_piece(self) -> tuple[bytes, int]:
        spare, self._spare = self._spare, None
        try:
            return spare or (next(self._portions, b""), 0)
        except InflateError as error:
            self.broken = str(error)
            return b"", 0

    def drop(self, count: int) -> None:
        self.start, self.offset = self.start + count, self.offset + count


def _cut(unread: _Unread) -> Iterator[Chunk | Gap]:
    record, wanted = 0, HEADER_SIZE
    while unread.size is None or unread.offset + wanted <= unread.size:
        if wanted > _HUGE and (data := unread.take_alone(wanted)):
            yield Chunk(data, np.array([0]), np.array([wanted]), record, unread.offset - wanted)
            record, wanted = record + 1, HEADER_SIZE
            del data  # or it would be held while the next is read
            continue
        if not unread.fill(wanted):
            break
        found = _core.scan(unread.data, unread.start)
        if found.consumed:
            sizes = np.frombuffer(found.sizes, np.int64)
            starts = sizes.cumsum() - sizes + unread.start
            yield Chunk(unread.data, starts, sizes, record, unread.offset - unread.start)
            record += len(sizes)
            unread.drop(found.consumed)
        wanted = found.next_size or HEADER_SIZE
        if found.damage != _core.Damage.NONE:
            reason = DAMAGE[found.damage]
            if unread.offset == 0 and found.damage == _core.Damage.HEADER:
                reason = diagnose(unread.data, is_inflated=unread.size is None)
            # Reported before searching for the next record, as most callers stop here.
            yield Gap(record, unread.offset, reason)
            _skip_damage(unread)

    left = unread.held if unread.size is None else unread.size - unread.offset
    if unread.broken:
        yield Gap(record, unread.offset, unread.broken)
    elif left and wanted > HEADER_SIZE:
        reason = f"the file ends after {left} of the record's {wanted} bytes"
        yield Gap(record, unread.offset, reason)
    elif left:
        reason = "the file ends inside the record's header" if unread.offset else TOO_SHORT
        yield Gap(record, unread.offset, reason)


def _skip_damage(unread: _Unread) -> None:
    while True:
        more = unread.fill(_SEARCH_SPAN)
        found = _core.find_next_frame(unread.data[unread.start :])
        if found >= 0 or not more:
            unread.drop(found if found >= 0 else unread.held)
            return
        unread.drop(unread.held - HEADER_SIZE)


def checked_payloads(
    parts: Iterable[Chunk | Gap], payloads: Callable[[Chunk], Iterator[P]]
) -> Generator[tuple[int, int, P] | Gap, None, None]:
    """(record number, offset, payload) for each sound record, and a `Gap` for all else."""
    for part in parts:
        if isinstance(part, Gap):
            yield part
            continue
        rows = zip(part.damage(), part.starts.tolist(), payloads(part), strict=True)
        for index, (code, start, payload) in enumerate(rows):
            if code:
                yield part.gap_at(index, code)
            else:
                yield part.first + index, part.offset + start, payload
