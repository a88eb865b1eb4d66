"""Collects a lot's records as they are read: in memory while a budget lasts, and then on disk.

Lots are sized by the mean record, which says little where large records lie together. Saved
states fix a lot's order, so it cannot be made smaller instead.
"""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable

from tf2torch.formats.records import BUFFER, START, Integers, Records, Spilled, new_table


class Budget:
    """The bytes of records that a pass may still take into memory, over all its lots."""

    def __init__(self, size: int) -> None:
        self.left, self.lock = size, threading.Lock()


class Arrivals:
    """Records are numbered as they lie in the files. The nth goes to `places[n]` in the lot."""

    def __init__(self, count: int, places: Integers | None, budget: Budget) -> None:
        self._table, self._places = new_table(count), places
        self._buffers: list[bytes | Spilled] = []
        self._spill: SpillFile | None = None
        self._budget, self._taken = budget, 0
        self._token: weakref.ref[_Token] | None = None

    def add(self, first: int, parts: Iterable[Records]) -> None:
        """Takes over the records from the `first`th on. Each part lies in one buffer, or none."""
        for part in parts:
            table, selected = part.table, slice(first, first + len(part))
            for data in part.buffers:
                assert isinstance(data, bytes)
                table[BUFFER], start = self._keep(data, part.nbytes)
                table[START] += start
            places = selected if self._places is None else self._places[selected]
            for row, values in zip(self._table, table, strict=True):
                row[places] = values
            first = selected.stop

    def _keep(self, data: bytes, size: int) -> tuple[int, int]:
        """The number of the buffer that now holds `data`, and its start there."""
        with self._budget.lock:
            number = len(self._buffers)
            if self._budget.left > 0:  # even if `size` is more, or a huge record would be copied
                self._budget.left, self._taken = self._budget.left - size, self._taken + size
                self._buffers.append(data)
                return number, 0
            if self._spill is None:
                self._spill = SpillFile()
                self._buffers.append(self._spill)
            number = self._buffers.index(self._spill)
        return number, self._spill.append(data)

    def as_records(self) -> Records:
        """The lot, once all has arrived. This keeps nothing of it."""
        records = Records(self._table, tuple(self._buffers), (token := _Token(),))
        self._token = weakref.ref(token)
        self._table, self._buffers = new_table(0), []
        self._places = self._spill = None
        return records

    def release(self) -> None:
        """The lot is used up."""
        with self._budget.lock:
            self._budget.left += self._taken

    @property
    def is_held(self) -> bool:
        """Whether any of the records that were handed over still keep all of their memory."""
        return self._token is not None and self._token() is not None


class _Token:
    pass


class SpillFile:
    """It has no name, and is gone once no records refer to it."""

    def __init__(self, descriptor: int | None = None) -> None:
        """Takes over the `descriptor` of one that is written already."""
        self._file = tempfile.TemporaryFile() if descriptor is None else open(descriptor, "r+b")  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> int:
        """Returns where the data starts."""
        with self._lock:
            start = self._file.tell()
            try:
                self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise OSError(
                    error.errno,
                    f"Records that exceed shuffle_buffer_mb could not be put in "
                    f"{tempfile.gettempdir()} ({error.strerror}). Raise shuffle_buffer_mb, or set "
                    "TMPDIR to a folder with more room.",
                ) from None
        return start

    def gather(self, starts: Integers, sizes: Integers) -> bytes:
        spans = zip(starts.tolist(), sizes.tolist(), strict=True)
        return b"".join(os.pread(self._file.fileno(), size, start) for start, size in spans)
