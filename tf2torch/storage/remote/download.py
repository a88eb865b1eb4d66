"""One attempt at a range of a file, and the checks on the response that carries it."""

import concurrent.futures
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from tf2torch.storage.data_file import DataFile
from tf2torch.storage.remote.failures import RefusedError, StatusError

# Without Range, each read downloads all that comes before it.
_MOST_DISCARDED = 32 << 20


class Extent(NamedTuple):
    """What a response says about its place in the file. None where it does not say."""

    start: int | None
    file_size: int | None

    @classmethod
    def of(cls, status: int, headers: Mapping[str, str]) -> "Extent":
        if status not in (200, 206):
            raise StatusError(status, headers)
        if match := re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", headers.get("content-range", "")):
            return cls(int(match[1]), int(match[2]) if match[2] else None)
        if status == 206:
            return cls(None, None)
        length = headers.get("content-length")
        return cls(0, None if length is None else int(length))


def same_tag(one: str, other: str) -> bool:
    """A store can quote an ETag, or call it weak, in one place and not in another."""
    return one.removeprefix("W/").strip('"') == other.removeprefix("W/").strip('"')


class Download:
    """Keeps bytes as they arrive, so that the next attempt can continue from the byte reached."""

    def __init__(self, file: DataFile, start: int, stop: int) -> None:
        self.file, self.at, self._stop = file, start, stop
        self._parts: list[bytes] = []
        self._unwanted = 0  # bytes still to come that lie before the range
        self._heard = time.monotonic()
        self._is_closed = False

    @property
    def wanted(self) -> int:
        return self._stop - self.at

    @property
    def range(self) -> str:
        return f"bytes={self.at}-{self._stop - 1}"

    def last_heard(self) -> float:
        return self._heard

    def begin(self, status: int, headers: Mapping[str, str], stamp: str | None) -> None:
        """`stamp` is the response's counterpart of the file's, if it has one."""
        self._heard, file = time.monotonic(), self.file
        if status == 416:
            raise file.changed()
        start, size = Extent.of(status, headers)
        if size not in (None, file.size) or (
            stamp and file.stamp and not same_tag(stamp, file.stamp)
        ):
            raise file.changed()
        self._unwanted = 0 if start is None else self.at - start
        if not 0 <= self._unwanted <= _MOST_DISCARDED:
            raise RefusedError("the server ignores Range requests; download the file first")

    def add(self, data: bytes) -> None:
        if self._is_closed:  # ends a thread that nobody waits for any more
            raise concurrent.futures.CancelledError
        self._heard = time.monotonic()
        skipped = min(self._unwanted, len(data))
        self._unwanted -= skipped
        if part := data[skipped : skipped + self.wanted]:
            self._parts.append(part)
            self.at += len(part)

    def close(self) -> list[bytes]:
        """What has arrived."""
        self._is_closed = True
        return self._parts.copy()
