"""Inflated copies of compressed files in the cache folder, shared by a machine's processes.

A copy holds the file's frames, each frame's size as a uint32, and a CRC32C of its own name and
those sizes. That is checked when a process first uses the copy, and each frame's own CRCs and
length whenever it is read. What fails a check is read from the file itself.
"""

import collections
import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tf2torch.formats.records import BUFFER, FILE, OFFSET, SIZE, START, Integers, Records
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.formats.tfrecord.places import Places
from tf2torch.formats.tfrecord.reuse import ReusedBytes
from tf2torch.formats.tfrecord.stream import Gap, RecordStream
from tf2torch.native import _core
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.lazy import lazy
from tf2torch.storage.cache import BLOCKS, account, cache_path, making, wait_until_settled, writing

# In one process. Copies that keep being lost are crowded out by another dataset's.
_MOST_MAKINGS = 3
_SIZE = np.dtype("<u4")
_CRC_BYTES = 4


class _UnfitError(Exception):
    """The file is damaged, or larger than the cache. Reading it as a stream reports any damage."""


class Copies:
    """Each compressed file has one, if `cache_mb` has room for it after those before it."""

    def __init__(self, catalog: Catalog, places: Places) -> None:
        self._catalog, self._places, self._limit = catalog, places, catalog.storage.cache_bytes
        files, counts = catalog.files, catalog.counts
        room = self._limit - sum(file.size for file in files if file.remote)
        # Without a stamp, a replaced file could not be told from the one that was copied.
        is_wanted = catalog.is_compressed & np.array([bool(file.stamp) for file in files])
        sizes = (catalog.bytes + _SIZE.itemsize * counts + _CRC_BYTES) * is_wanted
        # 0 also for a file that is to have no copy, or has proved unfit for one.
        self._makings_left = _MOST_MAKINGS * (is_wanted & _fitting(sizes, room))
        self._is_ready = np.zeros(len(files), bool)
        self._paths = [cache_path(BLOCKS, "inflated", *file.version) for file in files]
        self._listed = _core.Files([(os.fsencode(path), _core.ANY_SIZE, 0) for path in self._paths])

    @property
    def cover_all(self) -> bool:
        """Whether no file is expected to be read as a stream."""
        streams = self._catalog.is_stream & (self._catalog.counts > 0)
        return bool((self._is_ready | (self._makings_left > 0))[streams].all())

    def prepare(self, files: Integers, threads: int) -> NDArray[np.bool_]:
        """Finds or makes these files' copies. Says for each of `files` whether it has one."""
        lacking = files[~self._is_ready[files]]
        if due := np.unique(lacking[self._makings_left[lacking] > 0]).tolist():
            list(map_ahead(self._prepare, due, max(1, threads)))
        return self._is_ready[files]

    def read(self, records: Records, memory: ReusedBytes | None = None) -> Records | None:
        """Located records, brought into memory. None if a copy is gone or damaged even when new."""
        read = self._read(records, memory)
        if read is None and self.prepare(records.table[FILE], 1).all():
            return self._read(records, memory)
        return read

    def _read(self, records: Records, memory: ReusedBytes | None) -> Records | None:
        table = records.table.copy()
        files, sizes = table[FILE], table[SIZE]
        ends = sizes.cumsum()
        table[BUFFER], table[START], total = 0, ends - sizes, int(ends[-1])

        def read_into(room: memoryview) -> int:
            whole = self._listed.copy().read(files, table[OFFSET], sizes, room)
            return len(room) if whole else 0

        if memory is None or not 0.75 * memory.size <= total <= memory.size:
            memory = ReusedBytes(total)
        if not (data := memory.fill(read_into)):
            self._is_ready[files] = False
            return None
        damage = np.frombuffer(_core.check(data, table[START], sizes), np.uint8)
        if not damage.any():
            return Records(table, (data,))
        for number in np.unique(files[damage > 0]).tolist():
            self._is_ready[number] = False
            with contextlib.suppress(OSError):
                self._paths[number].unlink()
        return None

    def _prepare(self, number: int) -> None:
        if (sizes := self._stored_sizes(number)) is None:
            with making(self._paths[number]):
                if (sizes := self._stored_sizes(number)) is None:
                    sizes = self._make(number)
        if sizes is not None:
            self._places.note_sizes(number, sizes)
            self._is_ready[number] = True

    def _stored_sizes(self, number: int) -> NDArray[np.uint32] | None:
        path = self._paths[number]
        length = int(self._catalog.counts[number]) * _SIZE.itemsize
        try:
            with open(path, "rb") as copy:
                frames = copy.seek(-length - _CRC_BYTES, os.SEEK_END)
                stored, crc = copy.read(length), copy.read()
        except OSError:
            return None
        sizes = np.frombuffer(stored, _SIZE) if crc == _checksum(path, stored) else None
        if sizes is None or sizes.sum() != frames:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return sizes

    @lazy
    def _unfinished(self) -> dict[str, list[Path]]:
        """What killed processes have left, by the copy's name. The folder is listed only once."""
        found = collections.defaultdict(list)
        for path in self._paths[0].parent.glob(".*.tmp"):
            found[path.name.split(".")[1]].append(path)
        return found

    def _make(self, number: int) -> NDArray[np.uint32] | None:
        path, parts = self._paths[number], [np.zeros(0, _SIZE)]
        self._makings_left[number] -= 1
        if not self._makings_left[number]:
            warnings.warn(
                f"The inflated copy of {self._catalog.files[number].name} keeps being lost or "
                f"damaged in {path.parent}. If that happens again, the file is inflated whenever "
                "it is read. If datasets share the folder, give each a cache_mb for them all.",
                stacklevel=1,
            )
        try:
            for unfinished in self._unfinished.pop(path.name, ()):
                unfinished.unlink(missing_ok=True)
            with writing(path) as copy:
                for frames, part in self._inflate(number):
                    copy.write(frames)
                    parts.append(part)
                stored = np.concatenate(parts, dtype=_SIZE).tobytes()
                copy.write(stored + _checksum(path, stored))
            account(path, self._limit)
        except (OSError, _UnfitError) as error:  # if the file failed, it does so again as a stream
            self._makings_left[number] = 0
            if isinstance(error, OSError):
                warnings.warn(
                    f"No inflated copy could be made in {path.parent} ({error.strerror or error}), "
                    "so files are inflated whenever they are read. Set TF2TORCH_CACHE to a folder "
                    "that you can write to, and that has room.",
                    stacklevel=1,
                )
            return None
        return self._stored_sizes(number)

    def _inflate(self, number: int) -> Iterator[tuple[memoryview, NDArray[np.uint32]]]:
        """Checked frames, and their sizes."""
        file, count = self._catalog.files[number], 0
        wait_until_settled(file)
        for part in RecordStream(file, self._catalog.storage):
            if isinstance(part, Gap) or any(part.damage()):
                raise _UnfitError
            start, stop = int(part.starts[0]), int(part.starts[-1] + part.sizes[-1])
            if part.offset + stop > self._limit:
                raise _UnfitError
            count += len(part.sizes)
            yield memoryview(part.data)[start:stop], part.sizes.astype(_SIZE)
        if count != self._catalog.counts[number]:
            raise _UnfitError


def _fitting(sizes: Integers, room: int) -> NDArray[np.bool_]:
    """Which of these sizes, taken in order, still have room."""
    fits = []
    for size in sizes.tolist():
        fits.append(size <= room)
        room -= size if fits[-1] else 0
    return np.array(fits, bool)


def _checksum(path: Path, sizes: bytes) -> bytes:
    return _core.crc32c(path.name.encode() + sizes).to_bytes(_CRC_BYTES, "little")
