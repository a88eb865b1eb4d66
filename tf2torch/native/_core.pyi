from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import Column

MAX_PAYLOAD: int
ANY_SIZE: int  # of one of `Files` that is never checked for changes

def use_portable_code(only: bool, /) -> None:
    """Ignore the CPU's optional instructions. For tests."""

def crc32c(data: bytes, /) -> int: ...
def frame(payload: bytes, /) -> bytes: ...
def varints(values: NDArray[np.int64], /) -> bytes: ...

Damage = Enum("Damage", "NONE HEADER TOO_LONG MOVED PAYLOAD MISSING")
Cause = Enum("Cause", "DAMAGE MALFORMED MISMATCH FILE MEMORY")
Problem = Enum("Problem", "MISSING WRONG_KIND WRONG_COUNT")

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
def empty(shape: tuple[int, ...], /) -> Any:
    """A DLPack capsule of uninitialised uint8, in memory that is reused once it is freed."""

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

class Schema:
    def __init__(self, columns: list[Column], whole_records: bool, /) -> None: ...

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
    def __init__(self, threads: int, /) -> None: ...
    def close(self) -> None: ...

class Mismatch:
    problem: Problem
    column: int
    kind: int  # as found
    count: int  # as found
    timestep: int  # within a feature list, or -1

class Failure:
    cause: Cause
    row: int
    damage: Damage
    mismatch: Mismatch
    payload: bytes  # of the record that does not match
    file: int
    error_number: int  # 0: the file is no longer the one that was listed

class Job:
    # Reading any of these waits for the job.
    finished: int  # batches
    skipped: list[tuple[int, Damage]]  # by row
    failure: Failure | None
    unknown_name: bytes | None  # the first that was met and is in no column

    def __init__(
        self,
        pool: Pool,
        schema: Schema,
        files: Files,
        buffers: tuple[bytes | NDArray[np.uint8], ...],
        places: NDArray[np.int64],
        bounds: list[int],
        skip_damaged: bool,
        destinations: list[tuple[int, int, NDArray[np.uint8]]],
        /,
    ) -> None:
        """Starts parsing. A destination is (batch, column, memory to parse that column into)."""

    def take(self, batch: int, convert: Callable[[Any], Any], squeeze: bool, /) -> dict[str, Any]:
        """A batch's columns, once. `convert` gets DLPack capsules.

        A column with a shape is final (None if it had a destination); any other is
        (values, ends, offsets, timesteps).
        """

def first_fit(lengths: NDArray[np.uint32], capacity: int, rows: NDArray[np.int64], /) -> int:
    """Puts each length in turn into the first row with room. Fills `rows`; returns their number."""

def count_fits(
    lengths: NDArray[np.uint32], edges: NDArray[np.int64], capacity: int, /
) -> list[int]:
    """For each group between `edges`, what `first_fit` returns with the longest first."""

def fill_rows(
    segments: NDArray[np.int64],
    edges: NDArray[np.int64],
    rows: NDArray[np.int64],
    sources: list[NDArray[np.uint8]],
    out: NDArray[np.uint8],
    /,
) -> None:
    """Copies `rows` into `out`, [rows, length, bytes an item], and zeros the rest.

    Row r is `segments[:, edges[r]:edges[r + 1]]`, each a source (or -1 for padding), its first item
    there, and a count. A source is [items, bytes an item].
    """

def number_rows(
    segments: NDArray[np.int64],
    edges: NDArray[np.int64],
    rows: NDArray[np.int64],
    positions: NDArray[np.int64],
    segment_ids: NDArray[np.int64],
    /,
) -> None:
    """Writes each item's place in its segment, and its segment's number in the row, from 1."""
