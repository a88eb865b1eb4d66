"""Files that are written under hidden names, and then take their own together."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from isal import isal_zlib

WINDOW_BITS = {"gzip": 31, "zlib": 15}

_BUFFER = 256 << 10


def _hidden_name(path: str, suffix: str) -> str:
    folder, name = os.path.split(path)
    # A character has up to 4 bytes, and a name up to 255.
    return os.path.join(folder, f".{name[:50]}.{secrets.token_hex(6)}.{suffix}")


def _create(name: str, mode: int | None, like: str) -> BinaryIO:
    """Without a `mode`, it has the mode and group of the file `like`, if that exists."""
    group = None
    if mode is None and os.path.exists(like):
        mode, group = stat.S_IMODE((older := os.stat(like)).st_mode), older.st_gid
    descriptor = os.open(
        name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600
    )
    # Mounted buckets have no modes. If the group cannot be kept, ours gets none of its rights.
    with contextlib.suppress(OSError):
        if group is not None and group != os.fstat(descriptor).st_gid:
            os.fchown(descriptor, -1, group)
        if mode is not None:
            os.fchmod(descriptor, mode)
    return open(descriptor, "wb")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mode: int | None = None) -> Iterator[BinaryIO]:
    """A hidden file that takes the name `path` only if the block succeeds.

    Without a `mode`, it keeps that of the file that it replaces, and a link is followed.
    """
    target = os.path.realpath(path) if mode is None else os.path.abspath(path)
    hidden, owner = _hidden_name(target, "tmp"), os.getpid()
    try:
        with _create(hidden, mode, target) as file:
            yield file
        os.replace(hidden, target)
    except BaseException:
        if os.getpid() == owner:
            with contextlib.suppress(OSError):
                os.unlink(hidden)
        raise


class HiddenFile:
    """A new file beside `path`, with its mode. `size` counts bytes before any compression."""

    def __init__(self, path: str, compression: str | None) -> None:
        self.name, self.size = _hidden_name(path, "tmp"), 0
        bits = WINDOW_BITS[compression] if compression else None
        self._compressor = isal_zlib.compressobj(3, wbits=bits) if bits else None
        self._pending = bytearray()
        self._file = _create(self.name, None, path)

    def write(self, data: bytes) -> None:
        self._pending += data
        self.size += len(data)
        if len(self._pending) >= _BUFFER:
            self._flush()

    def _flush(self) -> None:
        data = self._compressor.compress(self._pending) if self._compressor else self._pending
        self._file.write(data)
        self._file.flush()  # or a forked child would write the buffer a second time
        self._pending.clear()

    def finish(self) -> None:
        """Closes the file, once all of it is on the disk."""
        with self._file:
            self._flush()
            self._file.write(self._compressor.flush() if self._compressor else b"")
            self._file.flush()
            os.fsync(self._file.fileno())
        self._compressor = None  # whose buffers would add up over many shards

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            os.unlink(self.name)


def publish(hidden: Sequence[str], paths: Sequence[str], older: Sequence[str]) -> None:
    """Gives the `hidden` files their `paths` in place of the `older` ones, or changes nothing.

    The older ones leave first, so even a kill between two renames cannot mix old and new.
    """
    aside = [_hidden_name(path, "old") for path in older]
    done: list[tuple[str, str]] = []
    try:
        for before, after in zip([*older, *hidden], [*aside, *paths], strict=True):
            os.replace(before, after)
            done.append((before, after))
    except BaseException:
        for before, after in reversed(done):
            with contextlib.suppress(OSError):
                os.replace(after, before)
        raise
    for path in aside:
        with contextlib.suppress(OSError):
            os.unlink(path)
