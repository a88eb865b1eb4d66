"""One open ArrayRecord file."""

import itertools
import os
import re
import sys
import threading
import weakref
from typing import Any

import numpy as np

from tf2torch.errors import import_extra
from tf2torch.formats.array_record.apart import MODULE, Opened, OpenedApart
from tf2torch.formats.records import Integers
from tf2torch.formats.sniff import mixed_formats, sniff
from tf2torch.formats.tfrecord.stream import Gap
from tf2torch.native import HEADER_SIZE, _core
from tf2torch.runtime.slots import in_worker
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile

# The package does not say where a record is. Whatever is added to this stays negative: unknown.
NO_OFFSET = -(1 << 62)
BLOCK = 64 << 10  # a file's size is a multiple of this, and its last block locates its index
DAMAGED_FRAME = _core.frame(b"")[:HEADER_SIZE] + bytes(4)

# Reading a list takes time for every record of the file, about a thousandth of one that is read.
_SPARSEST_LIST = 1000
_BLOCK_HEADER, _SIGNATURE, _CHUNK_HEADER = 24, 64, 40
_NO_INDEX = (
    "the ArrayRecord index at its end cannot be read, so this file is cut short or damaged, its "
    "writer was not closed, or it is of another format"
)
# The package drops the errno, and only its text tells a failing disk from damage.
_SYSTEM_CALL_FAILED = re.compile(r"\b\w+\(\) failed")

# A fork waits for any call to return. The lock also guards each reader's position.
_calling = threading.RLock()
_must_keep_apart = False  # in a child of a process that may have used the package
_open_here: "weakref.WeakSet[Opened]" = weakref.WeakSet()
_inherited: list[Opened] = []  # never closed, as that too would take the package's locks


def _in_child() -> None:
    global _must_keep_apart
    _must_keep_apart = MODULE in sys.modules
    _inherited.extend(_open_here)
    _calling.release()


os.register_at_fork(
    before=_calling.acquire, after_in_parent=_calling.release, after_in_child=_in_child
)


class NoIndexError(Exception):
    """None of the file's records can be found."""

    gap = Gap(0, NO_OFFSET, _NO_INDEX)


def require_readable(file: DataFile) -> None:
    if file.remote:
        raise ValueError(
            f"{file.name} is an ArrayRecord file, and those are read only from a local disk. Copy "
            "its folder to one or mount it, or prepare the dataset with file_format='tfrecord'."
        )
    import_extra(MODULE, "array-record")


def mark_of(file: DataFile, storage: Storage) -> int:
    """Covers the first records' hashes and the data's exact size. The last bytes are padding."""
    last_block = storage.read(file, max(0, file.size - BLOCK), 256)
    return _core.crc32c(storage.read(file, 0, 4096) + last_block)


class Reader:
    """Gives records as TFRecord frames, which is what the parser takes.

    The package checks each chunk's hash. A record that fails gets a frame whose checksum is
    wrong, so that it is reported or skipped in its turn, like any other.
    """

    def __init__(self, file: DataFile, storage: Storage) -> None:
        require_readable(file)
        self._file, self._storage = file, storage
        self.group_size = _group_size(file, storage)  # the records that are compressed together
        self._has_damage = False
        self._open()

    def _open(self) -> None:
        with _calling:
            try:
                opened = (OpenedApart if _must_keep_apart else Opened)(os.fsencode(self._file.path))
                self.count = opened.count()
            except (RuntimeError, UnicodeDecodeError) as error:
                self._raise_unless_damage(error)
                if sniff(self._file, self._storage) == "TFRecord":
                    raise mixed_formats("the others", self._file) from None
                raise NoIndexError from None
        _open_here.add(opened)
        self._opened, self._owner = opened, os.getpid()

    def frames(self, numbers: Integers) -> list[bytes]:
        """`numbers` rise."""
        with _calling:
            if self._owner != os.getpid():
                self._open()
            payloads = None if self._has_damage else self._read_quickly(numbers)
            if payloads is None:
                payloads = self._read_around_damage(numbers)
        self._require_unchanged()
        return [DAMAGED_FRAME if payload is None else _core.frame(payload) for payload in payloads]

    def _read_quickly(self, numbers: Integers) -> list[Any] | None:
        # A list is read without the GIL, on the package's threads, which workers do without.
        is_worth_listing = self.group_size == 1 and len(numbers) * _SPARSEST_LIST >= self.count
        try:
            if is_worth_listing and not (_must_keep_apart or in_worker()):
                return self._opened.read(numbers.tolist())
            return self._opened.read_each(numbers.tolist())
        except (RuntimeError, UnicodeDecodeError) as error:
            try:
                self._open()  # a failure can be for good
            except NoIndexError:
                raise self._file.changed() from None
            self._raise_unless_damage(error)
            self._has_damage = True
            return None

    def _read_around_damage(self, numbers: Integers) -> list[Any]:
        """A range within one group is read on this thread, and its failure spoils no other."""
        payloads: list[Any] = []
        for _, in_group in itertools.groupby(numbers.tolist(), lambda n: n // self.group_size):
            wanted = np.fromiter(in_group, np.int64)
            try:
                stretch = self._opened.read(int(wanted[0]), int(wanted[-1]) + 1)
                payloads += [stretch[at] for at in wanted - wanted[0]]
            except (RuntimeError, UnicodeDecodeError) as error:
                self._raise_unless_damage(error)
                payloads += [None] * len(wanted)
        return payloads

    def _raise_unless_damage(self, error: Exception) -> None:
        self._require_unchanged()
        if _SYSTEM_CALL_FAILED.search(str(error)):
            raise OSError(f"Cannot read {self._file.name}: {error}") from None

    def _require_unchanged(self) -> None:
        if self._storage.stat(self._file.path) != self._file:
            raise self._file.changed()


def _group_size(file: DataFile, storage: Storage) -> int:
    """The number of records in the first chunk, which a writer can have moved to the next block."""
    for at in (_SIGNATURE, BLOCK + _BLOCK_HEADER):
        header = storage.read(file, at, _CHUNK_HEADER)
        kind, records = header[24:25], int.from_bytes(header[25:32], "little")
        if kind in (b"r", b"t"):
            return max(1, records)
        if kind != b"p":
            break
    return 1
