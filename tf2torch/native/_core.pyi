from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import Column

MAX_PAYLOAD: int

def use_portable_code(only: bool, /) -> None:
    """Ignore the CPU's optional instructions. For tests."""

def crc32c(data: bytes, /) -> int: ...
def frame(payload: bytes, /) -> bytes: ...
def varints(values: NDArray[np.int64], /) -> bytes: ...
def scan(data: bytes, start: int, /) -> tuple[bytes, int, int, int]:
    """Whole frames' sizes as int64, their sum, the unfinished frame's size, and any damage."""

def find_next_frame(data: bytes, /) -> int:
    """Where frames resume in data that starts with damage, or -1."""

def check(data: bytes, starts: NDArray[np.int64], sizes: NDArray[np.int64], /) -> bytes:
    """One damage code a frame; 0 is a good one."""

def gather(data: bytes, starts: NDArray[np.int64], sizes: NDArray[np.int64], /) -> bytes: ...
def split_rgb(images: list[tuple[NDArray[np.uint8], NDArray[np.uint8]]], /) -> None:
    """Writes each [height, width, 3] into its [3, height, width]."""

def empty(shape: tuple[int, ...], /) -> Any:
    """A DLPack capsule of uninitialised uint8, in memory that is reused once it is freed."""

def fields(message: bytes, /) -> list[tuple[int, Any]]:
    """(number, int or bytes) for each field of any message. Raises ValueError."""

def decode_record(
    payload: bytes, /
) -> tuple[dict[bytes, tuple[int, Any]], dict[bytes, list[tuple[int, Any]]]]:
    """Features and feature lists, as (kind, bytearray or list of bytes). Raises ValueError."""

class Survey:
    records: int
    def add(self, payload: bytes, /) -> None:
        """Raises ValueError."""

    def tallies(self) -> list[tuple[bytes, bool, int, int, int, int, int, int]]:
        """Name, is a list, kinds' bits, records, fewest and most values, fewest and most steps."""

class Schema:
    def __init__(self, columns: list[Column], whole_records: bool, /) -> None: ...

class Files:
    def __init__(self, files: list[tuple[bytes, int, int]], most_open: int, /) -> None:
        """Each file is (path, size, modification time in ns)."""

class Pool:
    def __init__(self, threads: int, /) -> None: ...
    def close(self) -> None: ...

class Job:
    def __init__(
        self,
        pool: Pool,
        schema: Schema,
        files: Files,
        buffers: tuple[bytes, ...],
        places: NDArray[np.int64],
        bounds: list[int],
        skip_damaged: bool,
        destinations: list[tuple[int, int, NDArray[np.uint8]]],
        /,
    ) -> None:
        """Starts parsing. A destination is (batch, column, memory to parse that column into)."""

    def wait(self) -> tuple[int, list[tuple[int, int]], tuple[Any, ...] | None, bytes | None]:
        """Complete batches, skipped (record, damage), the failure, and a name in no column."""

    def take(self, batch: int, convert: Callable[[Any], Any], squeeze: bool, /) -> dict[str, Any]:
        """A batch's columns, once. `convert` gets DLPack capsules.

        A column with a shape is final (None if it had a destination); any other is
        (values, ends, offsets, steps).
        """
