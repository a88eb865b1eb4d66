"""Keeps ArrayRecord files open, as opening one reads its whole index."""

import resource
import weakref
from collections.abc import Callable
from typing import Any

from tf2torch.formats.array_record.reader import Reader

_in_process: "weakref.WeakSet[Reader]" = weakref.WeakSet()


class OpenFiles:
    """The readers used most recently, by file number. A reader closes when it is dropped.

    Threads share this without a lock, which a fork could leave held. At worst a file opens twice.
    """

    def __init__(self) -> None:
        self._readers: dict[int, Reader] = {}  # the latest last

    def get(self, number: int, open_file: Callable[[int], Reader], most: int) -> Reader:
        """`most` limits these readers. All of the process's share a part of the open-file limit."""
        if (reader := self._readers.pop(number, None)) is None:
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            allowed = 2048 if limit == resource.RLIM_INFINITY else min(limit // 8, 2048)
            excess = max(len(self._readers) - most, len(_in_process) - allowed) + 1
            for oldest in list(self._readers)[:excess] if excess > 0 else ():
                self._readers.pop(oldest, None)
            _in_process.add(reader := open_file(number))
        self._readers[number] = reader
        return reader

    def __reduce__(self) -> Any:
        return OpenFiles, ()
