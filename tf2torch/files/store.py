"""Where records come from: the `Store` seam, what all stores share, and that of TFRecord files."""

import hashlib
import warnings
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tf2torch.files.catalog import Catalog
from tf2torch.files.copies import Copies
from tf2torch.files.fetch import fetch
from tf2torch.files.lengths import stored_lengths
from tf2torch.files.location import DataFile
from tf2torch.files.records import FILE, NUMBER, Integers, Records
from tf2torch.files.runs import read_runs
from tf2torch.files.scan import tail_of
from tf2torch.files.storage import Storage
from tf2torch.order.groups import Lengths
from tf2torch.order.sequences import Runs, edges_of
from tf2torch.runtime.lazy import lazy
from tf2torch.runtime.workers import thread_budget

# (file's number, first record, number of records)
Piece = tuple[int, int, int]


class Access(NamedTuple):
    """What reading a store costs, which decides how it is shuffled and read ahead."""

    record_size: float  # in bytes, once inflated
    total_size: int
    is_remote: bool
    has_streams: bool  # files that can only be read from their start
    has_runs: bool = False  # records that lie together are read sooner than one by one

    @property
    def is_direct(self) -> bool:
        """Whether any one record can be had for the price of its own bytes."""
        return not (self.is_remote or self.has_streams)


class Store(Protocol):
    """Says how many records each file has, and gives the ones that are asked for.

    A record's id is its number in the pieces, laid end to end. A piece is usually a whole file.
    """

    files: Sequence[DataFile]

    @property
    def pieces(self) -> Integers:
        """[pieces, 3], each a `Piece`."""

    @property
    def access(self) -> Access: ...

    def fingerprint(self) -> str:
        """Differs for other data, but not for the same data in another folder."""

    def read(
        self, lots: Iterator[Integers], threads: int, budget: int, early: bool = False
    ) -> Generator[Records, None, None]:
        """Each lot's records, in its order, with about `budget` bytes read ahead.

        Direct records are only located, and read when they are parsed, unless wanted `early`.
        """

    def read_runs(
        self, lots: Iterator[Integers], threads: int, budget: int
    ) -> Generator[Records, None, None]:
        """`read`, for lots that are made of short runs, and will all be parsed in this process."""
        return self.read(lots, threads, budget)

    def load(self, records: Records) -> Records:
        """Records from `read`, as the parser needs them: in memory, or framed on disk."""

    def keeps_copies(self) -> bool:
        """Whether its streams are read from inflated copies. This must never decide an order."""
        return False

    def mark_of(self, file: DataFile, storage: Storage) -> int:
        """See `MarkOf`. Stored lengths are checked by it."""

    def ids_of(self, records: Records) -> Integers:
        """A record that is in several pieces has one id here."""

    def stored_lengths(self, keys: Sequence[str]) -> list[dict[str, Lengths]]:
        """For each piece, its records' numbers of values, for those `keys` that are on record."""

    def warn_of_waste(self, world: int) -> None:
        """Warns if so many ranks would download much of the data twice."""


class FileStore(Store):
    """All records of the files or, given `pieces`, only those.

    `declared` are the files' counts, if metadata gives them. Each is checked when its file is
    read. A record's *serial* is its number in all of the files, whatever the pieces.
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
        self.files, self._storage, self._skip, self._threads = files, storage, skip, threads
        self._declared, self._given_pieces = declared, pieces

    @property
    @abstractmethod
    def counts(self) -> Integers:
        """Each file's number of records."""

    @abstractmethod
    def _digest(self) -> str:
        """Of the files' names, sizes and counts, and a little of their contents."""

    @lazy
    def _edges(self) -> Integers:
        return edges_of(self.counts)

    @lazy
    def pieces(self) -> Integers:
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
        serials = self._edges[records.table[FILE]] + records.table[NUMBER]
        reach, shifts = self._by_serial
        ids: Integers = serials + shifts[np.searchsorted(reach, serials, side="right")]
        return ids

    def stored_lengths(self, keys: Sequence[str]) -> list[dict[str, Lengths]]:
        stored = stored_lengths(self.files, self._storage, keys, self.mark_of, self._skip)
        return [
            {
                key: lengths[first : first + count]
                for key, lengths in stored[file].items()
                if len(lengths) == self.counts[file]
            }
            for file, first, count in self.pieces.tolist()
        ]


class TFRecordStore(FileStore):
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
        return Access(catalog.record_size, total, remote, catalog.has_streams, has_runs)

    def read(
        self, lots: Iterator[Integers], threads: int, budget: int, early: bool = False
    ) -> Generator[Records, None, None]:
        lots = map(self._serials, lots)
        if self.access.is_direct and not early:
            yield from map(self._catalog.locate, lots)
        elif self._copies and not threads:
            yield from (self._look_up(self._copies, ids, budget) for ids in lots)
        else:
            yield from fetch(self._catalog, lots, max(1, threads), budget, self._copies)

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
        self, lots: Iterator[Integers], threads: int, budget: int
    ) -> Generator[Records, None, None]:
        if not self.access.has_runs:
            return self.read(lots, threads, budget)
        return read_runs(self._catalog, map(self._serials, lots), max(1, threads), budget)

    def load(self, records: Records) -> Records:
        return records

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
