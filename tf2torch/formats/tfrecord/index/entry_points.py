"""Scans a local gzip or zlib file natively, and caches places from which it can be inflated.

With them several threads inflate one file, and a rank or a resumed run starts inside it at once.
They never change what is read.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tf2torch.formats.records import Integers
from tf2torch.native import _core
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.threads import raise_if_abandoned
from tf2torch.storage.cache import cache_path, making, store_within, wait_until_settled
from tf2torch.storage.data_file import DataFile, native_files

_MOST_BYTES = 1 << 30  # of all files' together
_AT_ONCE = 16 << 20
_WORTH_A_SCAN = 8 << 20  # inflated bytes that would be passed through, in every epoch


class EntryPoints:
    """For one pass. It makes those that are missing, as where another machine made the index."""

    def __init__(self, files: Sequence[DataFile], sizes: Integers, record_size: float) -> None:
        self._files, self._record_size = files, record_size
        self.paths = list(map(_path_of, files))
        self._lacking = {
            number
            for number, size in enumerate(sizes.tolist())
            if size > _WORTH_A_SCAN and not self.paths[number].exists()
        }
        self._taken = np.zeros(len(files), np.int64)  # records

    @property
    def are_lacking(self) -> bool:
        return bool(self._lacking)

    def make_for(self, files: Integers, numbers: Integers, threads: int) -> None:
        """Scans the files in which much that the pass does not want lies before these records."""
        reach = np.zeros_like(self._taken)
        np.maximum.at(reach, files, numbers + 1)
        self._taken += np.bincount(files, minlength=len(reach))
        is_far = (reach - self._taken) * self._record_size > _WORTH_A_SCAN
        if due := self._lacking.intersection(np.flatnonzero(is_far).tolist()):
            self._lacking -= due
            list(map_ahead(self._make, due, max(1, threads)))

    def _make(self, number: int) -> None:
        with making(path := self.paths[number]):
            if not path.exists() and os.access(path.parent, os.W_OK):
                wait_until_settled(self._files[number])
                scan_stream(self._files[number], lambda offset: None)


def _path_of(file: DataFile) -> Path:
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
        store_within(_MOST_BYTES, _path_of(file), entry_points)
    return scan.records, scan.inflated
