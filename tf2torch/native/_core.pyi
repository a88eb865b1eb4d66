from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import Column

# The files, buffers and table of some `Records`, and where each batch begins among them.
Source = tuple[Files, tuple[bytes | NDArray[np.uint8], ...], NDArray[np.int64], list[int]]
# In a slab: a tensor's start and stop, DLPack's code and the bytes for its values, and its shape.
Place = tuple[int, int, int, int, list[int]]

MAX_PAYLOAD: int
LARGEST_TABLE: int
PAGE: int  # the record sizes in one page of an index
JOB_BYTES: int
PACK_PART_VALUES: int  # that one thread fills at a time
LARGE: int  # the bytes from which a tensor lies by itself in a slab
ANY_SIZE: int  # of one of `Files` that is never checked for changes

def use_portable_code(only: bool, /) -> None:
    """Ignore the CPU's optional instructions. For tests."""

def crc32c(data: bytes, /) -> int: ...
def frame(payload: bytes, /) -> bytes: ...
def encode(
    features: dict[Any, Any], lists: dict[Any, Any] | None, rows: int, /
) -> tuple[bytes | None, bytes]:
    """The rows' frames, or None if one is too large; and their sizes, as int64s.

    Each name has a `schema.encode.Flat` or, for one row, an int, a float, a string or None. With
    `lists`, they are SequenceExamples.
    """

Damage = Enum("Damage", "NONE HEADER TOO_LONG MOVED PAYLOAD MISSING")
Cause = Enum("Cause", "DAMAGE MALFORMED MISMATCH FILE MEMORY")
Problem = Enum("Problem", "MISSING WRONG_KIND WRONG_COUNT UNKNOWN_WORD")

class Scan:
    sizes: bytes  # of the whole frames, as int64
    consumed: int  # their sum
    next_size: int  # of the unfinished frame after them
    damage: Damage

def scan(data: bytes, start: int, /) -> Scan: ...
def find_next_frame(data: bytes, /) -> int:
    """Where frames resume in data that starts with damage, or -1."""

def check(data: bytes, starts: NDArray[np.int64], sizes: NDArray[np.int64], /) -> bytes:
    """The value of each frame's `Damage`; 0 is a good one."""

def gather(
    data: bytes | NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[np.int64], /
) -> bytes: ...
def empty(code: int, size: int, shape: tuple[int, ...], /) -> Any:
    """A DLPack capsule of uninitialised values as in a `Form`, in memory that is reused."""

def fields(message: bytes, /) -> list[tuple[int, Any]]:
    """(number, int or bytes) for each field of any message. Raises ValueError."""

def is_other_message(payload: bytes, /) -> bool:
    """Whether a record has no value that an Example could hold, but something else."""

def decode_record(
    payload: bytes, /
) -> tuple[dict[bytes, tuple[int, Any]], dict[bytes, list[tuple[int, Any]]]]:
    """Features and feature lists, as (kind, bytearray or list of bytes). Raises ValueError."""

class Survey:
    records: int
    def add(self, payload: bytes | memoryview, /) -> None:
        """Raises ValueError."""

    def tallies(self) -> list[tuple[bytes, bool, int, int, int, int, int, int]]:
        """Name, is a list, kinds' bits, records, and the fewest and most values and timesteps."""

class Vocabulary:
    def __init__(self, words: tuple[bytes, ...], buckets: int, /) -> None: ...
    def number_of(self, word: bytes, /) -> int:
        """-1 for an unknown word, if there are no buckets."""

class Schema:
    def __init__(
        self,
        columns: list[Column],
        whole_records: bool,
        to_tensor: Callable[[Any], Any],
        to_ragged: Callable[[Any, Any], Any] | None,
        /,
    ) -> None:
        """`to_tensor` gets DLPack capsules, and `to_ragged` values and offsets."""

def pad(
    items: NDArray[np.uint8], offsets: NDArray[np.int64], value: bytes, out: NDArray[np.uint8], /
) -> None:
    """Copies [items, bytes an item] into [rows, width, bytes an item], and fills the rest."""

def order_by_noise(salt: int, out: NDArray[np.int64], /) -> None:
    """Fills `out` with its own places, sorted by `noise`."""

class Permutation:
    def __init__(self, size: int, salts: list[int], /) -> None:
        """One salt up to LARGEST_TABLE, and otherwise four."""

    def take(self, positions: NDArray[np.int64], out: NDArray[np.int64], /) -> None: ...
    def shuffle(self, values: NDArray[np.int64], out: NDArray[np.int64], /) -> None:
        """Fills `out` with `values` at the result for each position."""

class ShuffledBlocks:
    def __init__(self, size: int, block: int, rotation: int, salts: list[int], /) -> None:
        """The salts are those of the permutation of the whole blocks."""

    def take(self, positions: NDArray[np.int64], out: NDArray[np.int64], /) -> None: ...
    def mix(self, start: int, order: Permutation, first: int, out: NDArray[np.int64], /) -> None:
        """`take`, for `start` plus the results of `order` from its `first` position on."""

class Files:
    def __init__(self, files: list[tuple[bytes, int, int]], /) -> None:
        """Each file is (path, size, modification time in ns)."""

    def copy(self) -> Files:
        """The same list, at no cost for each file. What is read through it stays open with it."""

    def read(
        self,
        files: NDArray[np.int64],
        offsets: NDArray[np.int64],
        sizes: NDArray[np.int64],
        out: NDArray[np.uint8] | memoryview,
        /,
    ) -> bool:
        """Lays these runs of bytes end to end in `out`. False if a file failed, or has changed."""

class Pool:
    threads: int
    def __init__(self, threads: int, /) -> None:
        """With no threads, work is done when it is waited for."""

    def close(self) -> None: ...

class _AnyLot:
    """Fills the `table` of `Records` for some `ids`. File f has those from `edges[f]` on."""

    is_started: bool
    memory: NDArray[np.uint8] | None  # buffer 0

    def start(self, memory: NDArray[np.uint8] | None, /) -> None:
        """Does nothing if it has been started."""

    def wait(self, help: bool, /) -> bool:
        """False if a read failed. With `help`, this thread does some of the work."""

class Lot(_AnyLot):
    def __init__(
        self,
        pool: Pool,
        edges: NDArray[np.int64],
        ids: NDArray[np.int64],
        table: NDArray[np.int64],
        places: NDArray[np.uint8],
        files: Files | None,
        singles: bool,
        /,
    ) -> None:
        """`places` has each id's offset and size, as an int64 and a uint32.

        With `files`, it reads as many records as fit; but unless `singles`, only if they form runs.
        """

    def use_pages(
        self, indexes: Files, bodies: NDArray[np.int64], marks: NDArray[np.int64], /
    ) -> None:
        """Before it starts. `bodies` has a row for each file, as in `read/pages.h`."""

    @property
    def is_located(self) -> bool:
        """Waits. False if a page could not be read, so that the table is of no use."""

class Streams:
    def __init__(
        self, files: Files, entry_points: list[bytes], record_size: float, spill_folder: bytes, /
    ) -> None:
        """Local gzip or zlib files, each with the path at which its entry points may be."""

class StreamLot(_AnyLot):
    def __init__(
        self,
        pool: Pool,
        edges: NDArray[np.int64],
        ids: NDArray[np.int64],
        table: NDArray[np.int64],
        streams: Streams,
        /,
    ) -> None:
        """It must not start before the last lot of these `streams` is done."""

    def take_spill(self) -> int | None:
        """The descriptor of the file that is buffer 1, if some records did not fit."""

class StreamScan:
    """Counts the records of one local gzip or zlib file."""

    records: int
    inflated: int
    bytes_read: int

    def __init__(self, files: Files, /) -> None: ...
    def advance(self, inflated: int, /) -> bool | None:
        """Whether there is more, after about so many bytes. None if anything is amiss."""

    def entry_points(self) -> bytes: ...

class Mismatch:
    problem: Problem
    column: int
    kind: int  # as found
    count: int  # as found
    timestep: int  # within a feature list, or -1
    word: bytes  # that is in no vocabulary

class Failure:
    cause: Cause
    row: int
    damage: Damage
    mismatch: Mismatch
    payload: bytes  # of the record that does not match
    file: int
    error_number: int  # 0: the file is no longer the one that was listed

class Batches:
    """They must be taken or dropped in order. Each method waits for the one that it names."""

    def __init__(
        self,
        pool: Pool,
        schema: Schema,
        sources: list[Source],
        salts: list[list[int]],
        skip_damaged: bool,
        is_last_stage: bool,
        is_paced: bool,
        new_slab: Callable[[bool], tuple[Any, NDArray[np.uint8]] | None] | None,
        /,
    ) -> None:
        """Each batch has its records of each source in turn, and is shuffled if it has `salts`.

        Unless this `is_paced`, all start now, as one job. Otherwise they form jobs of about
        JOB_BYTES, each of which starts when the pool has room for it.

        `new_slab(is_due)` gives an object and its memory, for a batch's large tensors, or None to
        put it off. If this `is_last_stage`, rows are padded, and small tensors go there too.
        """

    def take(self, batch: int, squeeze: bool, /) -> Any:
        """A dict of columns: each in its form, or as (values, ends, offsets, timesteps).

        With a slab: (its object, that dict with a number for each tensor that lies there, the
        `Place` for each number, how many bytes the slab needed).
        """

    def take_final(self, batch: int, squeeze: bool, allows_unknown_names: bool, /) -> Any:
        """`take`, if each column has its form and there is nothing to `report`. Otherwise None."""

    def drop(self, batch: int, /) -> None: ...
    def report(
        self, batch: int, /
    ) -> tuple[list[tuple[int, Damage]], Failure | None, bytes | None]:
        """The rows newly known to be skipped, why the batch failed, and a name in no column."""

def first_fit(lengths: NDArray[np.uint32], capacity: int, rows: NDArray[np.int64], /) -> int:
    """Puts each length in turn into the first row with room. Fills `rows`; returns their number."""

def first_fit_together(
    lengths: NDArray[np.uint32], capacities: NDArray[np.uint32], rows: NDArray[np.int64], /
) -> int:
    """As `first_fit`, for [records, keys] lengths and a row's capacity for each key."""

def count_fits(
    lengths: NDArray[np.uint32], edges: NDArray[np.int64], capacity: int, /
) -> list[int]:
    """For each group between `edges`, what `first_fit` returns with the longest first."""

class PackRows:
    def __init__(
        self,
        pool: Pool,
        length: int,
        runs: list[
            tuple[
                NDArray[np.int64],
                NDArray[np.int64],
                NDArray[np.int64],
                list[list[NDArray[np.uint8]]],
            ]
        ],
        outs: list[NDArray[np.uint8]],
        numbering: list[NDArray[np.int64]],
        /,
    ) -> None:
        """Starts to fill each of `outs` with rows of `length` values, and zeros after them.

        A run is (segments, edges, rows, each out's sources). Its row r is made of
        `segments[:, edges[r]:edges[r + 1]]`: a source or -1 for padding, its first value, and a
        count. `numbering` is empty, or gets each value's place in its segment, and its segment's
        number in the row, from 1.
        """

    def wait(self) -> None: ...
