"""Where records come from: the `Store` that each format implements."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf2torch.formats.lengths_file import stored_lengths
from tf2torch.formats.records import FILE, NUMBER, Integers, Records
from tf2torch.order.groups import Lengths
from tf2torch.order.sequences import Runs, edges_of
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.pools import Pools
from tf2torch.runtime.slots import thread_budget
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile

_REMOTE_FILES_AT_ONCE = 8

# (file's number, first record, number of records)
Piece = tuple[int, int, int]


class Access(NamedTuple):
    """What reading a store costs, which decides how it is shuffled and read ahead."""

    record_size: float  # in bytes, once inflated
    total_size: int
    is_remote: bool
    has_streams: bool  # files that can only be read from their start
    has_runs: bool = False  # records that lie together are read sooner than one by one
    has_entries: bool = False  # its streams are cheap to enter anywhere
    has_light_streams: bool = False  # dozens can be open at once in little memory

    @property
    def is_direct(self) -> bool:
        """Whether any one record can be had for the price of its own bytes."""
        return not (self.is_remote or self.has_streams)


class Store(ABC):
    """Says how many records each file has, and gives those that are asked for. A format has one.

    It holds all records of the files or, given `pieces`, only those. A record's *id* is its number
    in the pieces, laid end to end, and its *serial* its number in all of the files. `declared` are
    the files' counts, if metadata gives them. Each is checked when its file is read.
    """

    def __init__(
        self,
        files: Sequence[DataFile],
        storage: Storage,
        skip: bool,
        threads: int | None,
        declared: Sequence[int] | None = None,
        pieces: Sequence[Piece] | None = None,
    ) -> None:
        self.files, self.storage, self._skip, self._threads = files, storage, skip, threads
        self._declared, self._given_pieces = declared, pieces

    @property
    def threads(self) -> int:
        """How many a scan of it may use."""
        return self._threads or thread_budget()

    @property
    def is_remote(self) -> bool:
        """As in `access`, but without indexing the files."""
        return any(file.remote for file in self.files)

    @property
    def files_at_once(self) -> int:
        """For a scan. Remote ones are mostly waited for."""
        return _REMOTE_FILES_AT_ONCE if self.is_remote and not self._threads else self.threads

    @property
    @abstractmethod
    def counts(self) -> Integers:
        """Each file's number of records."""

    @abstractmethod
    def _digest(self) -> str:
        """Of the files' names, sizes and counts, and a little of their contents."""

    @property
    @abstractmethod
    def access(self) -> Access: ...

    @abstractmethod
    def mark_of(self, file: DataFile, storage: Storage) -> int:
        """A checksum of a few of the file's bytes. Stored lengths are checked by it."""

    @abstractmethod
    def read(
        self, lots: Iterator[Integers], pools: Pools, budget: int, early: bool = False
    ) -> Generator[Records, None, None]:
        """Each lot's records, in its order, with about `budget` bytes read ahead.

        Direct records are only located, and read when they are parsed, unless wanted `early`.
        """

    def read_runs(
        self, lots: Iterator[Integers], pools: Pools, budget: int
    ) -> Generator[Records, None, None]:
        """`read`, for lots that are made of short runs, and will all be parsed in this process."""
        return self.read(lots, pools, budget)

    def look_up(self, ids: Integers) -> Records:
        """`read`, for a few records."""
        (records,) = self.read(iter([ids]), Pools(0), 1)
        return records

    def quick_look_ups(self, threads: int) -> Callable[[Integers], Records] | None:
        """A `look_up` for batch after batch that several threads speed up, if there is one."""
        return None

    def load(self, records: Records) -> Records:
        """Records from `read`, as the parser needs them: in memory, or framed on disk."""
        return records

    def keeps_copies(self) -> bool:
        """Whether its streams are read from inflated copies. This must never decide an order."""
        return False

    def warn_of_waste(self, world: int) -> None:  # noqa: B027
        """Warns if so many ranks would download much of the data twice."""

    @lazy
    def _edges(self) -> Integers:
        return edges_of(self.counts)

    @lazy
    def pieces(self) -> Integers:
        """[pieces, 3], each a `Piece`. One is usually a whole file."""
        if self._given_pieces is not None:
            return np.array(self._given_pieces, np.int64).reshape(-1, 3)
        counts = self.counts
        return np.stack([np.arange(len(counts)), np.zeros_like(counts), counts], axis=1)

    @lazy
    def _runs(self) -> Runs:
        files, firsts, counts = self.pieces.T
        return Runs(self._edges[files] + firsts, counts)

    def _serials(self, ids: Integers) -> Integers:
        return ids if self._given_pieces is None else self._runs.take(ids)

    def fingerprint(self) -> str:
        """Differs for other data, but not for the same data in another folder."""
        described = self._digest().encode() + self.pieces.astype("<i8").tobytes()
        return hashlib.sha256(described).hexdigest()[:16]

    @lazy
    def _by_serial(self) -> tuple[Integers, Integers]:
        """Pieces in rising order: the last serial reached so far, and what makes a serial an id."""
        files, firsts, counts = self.pieces.T
        starts = self._edges[files] + firsts
        order = np.argsort(starts, kind="stable")
        reach = np.maximum.accumulate((starts + counts)[order])
        return reach, (edges_of(counts)[:-1] - starts)[order]

    def ids_of(self, records: Records) -> Integers:
        """A record that is in several pieces has one id here."""
        serials = self._edges[records.table[FILE]] + records.table[NUMBER]
        reach, shifts = self._by_serial
        ids: Integers = serials + shifts[np.searchsorted(reach, serials, side="right")]
        return ids

    def stored_lengths(self, keys: Sequence[str]) -> list[dict[str, Lengths]]:
        """For each piece, its records' numbers of values, for those `keys` that are on record."""
        stored = stored_lengths(self.files, self.storage, keys, self.mark_of, self._skip)
        return [
            {
                key: lengths[first : first + count]
                for key, lengths in stored[file].items()
                if len(lengths) == self.counts[file]
            }
            for file, first, count in self.pieces.tolist()
        ]
