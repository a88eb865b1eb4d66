"""Bytes objects that are filled again once nothing refers to them.

Faulting in fresh memory costs half as much as inflating into it.
"""

import io
import sys
import threading
from collections.abc import Callable

_MOST_KEPT = 96


class ReusedBytes:
    """A `BytesIO` shares its memory with its value, and copies it if written to meanwhile.

    So counting references only spares that copy: bytes that were handed out never change.
    """

    def __init__(self, size: int) -> None:
        self.size, self._lock = size, threading.Lock()
        self._kept: list[io.BytesIO] = []

    def fill(self, read_into: Callable[[memoryview], int]) -> bytes:
        """What `read_into` writes, given `size` bytes of room. It returns how many it used."""
        box = self._take()
        with box.getbuffer() as room:
            used = read_into(room)
        data = box.getvalue()[:used]
        with self._lock:
            if len(self._kept) < _MOST_KEPT:
                self._kept.append(box)
        return data

    def _take(self) -> io.BytesIO:
        with self._lock:
            for number, box in enumerate(self._kept):
                if _references(box) == _UNSHARED:
                    return self._kept.pop(number)
        return io.BytesIO(bytes(self.size))


def _references(box: io.BytesIO) -> int:
    return sys.getrefcount(box.getvalue())


_UNSHARED = _references(io.BytesIO(bytes(64)))
