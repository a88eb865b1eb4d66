"""Files that are written under hidden names, and then take their own together."""

import contextlib
import os
import secrets
from collections.abc import Sequence

from isal import isal_zlib

WINDOW_BITS = {"gzip": 31, "zlib": 15}

_BUFFER = 256 << 10


def _hidden_name(path: str, suffix: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:100]}.{secrets.token_hex(6)}.{suffix}")


class HiddenFile:
    """A new file beside `path`. `size` counts what was written, before any compression."""

    def __init__(self, path: str, compression: str | None) -> None:
        self.name, self.size = _hidden_name(path, "tmp"), 0
        bits = WINDOW_BITS[compression] if compression else None
        self._compressor = isal_zlib.compressobj(3, wbits=bits) if bits else None
        self._pending = bytearray()
        self._file = open(self.name, "xb")  # noqa: SIM115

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
        for source, target in zip([*older, *hidden], [*aside, *paths], strict=True):
            os.replace(source, target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            with contextlib.suppress(OSError):
                os.replace(target, source)
        raise
    for path in aside:
        with contextlib.suppress(OSError):
            os.unlink(path)
