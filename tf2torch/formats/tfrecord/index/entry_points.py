"""Scans a local gzip or zlib file natively, and caches places from which it can be inflated.

With them several threads inflate one file, and a rank or a resumed run starts inside it at once.
They never change what is read.
"""

from collections.abc import Callable
from pathlib import Path

from tf2torch.native import _core
from tf2torch.runtime.threads import raise_if_abandoned
from tf2torch.storage.cache import cache_path, store_within
from tf2torch.storage.data_file import DataFile, native_files

_MOST_BYTES = 1 << 30  # of all files' together
_AT_ONCE = 16 << 20


def path_of_entry_points(file: DataFile) -> Path:
    return cache_path("entries-1", *file.version)


def scan_stream(file: DataFile, reached: Callable[[int], None]) -> tuple[int, int] | None:
    """Its number of records, and their bytes. None if anything is amiss."""
    scan = _core.StreamScan(native_files([file]))
    while has_more := scan.advance(_AT_ONCE):
        raise_if_abandoned()
        reached(scan.bytes_read)
    if has_more is None:
        return None
    if entry_points := scan.entry_points():
        store_within(_MOST_BYTES, path_of_entry_points(file), entry_points)
    return scan.records, scan.inflated
