"""One way to list and read, whether a path is local or a URL."""

import contextlib
import errno
import glob
import os
import stat
from collections.abc import Generator, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, Any, NamedTuple

from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.arguments import seconds
from tf2torch.runtime.threads import raise_if_abandoned, thread_pool
from tf2torch.storage.data_file import DataFile, Entry, NoFile
from tf2torch.storage.paths import is_url
from tf2torch.storage.publish import replacing

if TYPE_CHECKING:
    from tf2torch.storage.remote import Remote

_LOCAL_PORTION = 512 << 10
_FIRST_REMOTE_PORTION = 256 << 10
_LARGEST_REMOTE_PORTION = 2 << 20
_REQUESTS_AHEAD = 8


class Room(NamedTuple):
    """What one of many streams that are read side by side may hold, and who makes its requests."""

    size: int = 2 * _REQUESTS_AHEAD * _LARGEST_REMOTE_PORTION
    requests: Executor | None = None


class Storage:
    def __init__(
        self,
        options: Mapping[str, Any] | None = None,
        cache_bytes: int = 0,
        retry_seconds: float = 300,
    ) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
        self._options = dict(options or {})
        self.cache_bytes, self._retry_seconds = cache_bytes, seconds("retry_seconds", retry_seconds)
        self._remotes: dict[int, Remote] = {}  # by process, as a forked one must not use its locks

    @property
    def remote(self) -> "Remote":
        from tf2torch.storage.remote import Remote  # asyncio is slow to import

        if (process := os.getpid()) not in self._remotes:
            self._remotes.setdefault(process, Remote(self._options, self._retry_seconds))
        return self._remotes[process]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_remotes": {}}

    def stat(self, path: str) -> DataFile | str:
        """The file, or the path of the folder."""
        if is_url(path):
            return self.remote.stat(path)
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return path
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{path} is a pipe, socket or device. Save its data to a file first.")
        return DataFile.local(path, status)

    def file_at(self, path: str) -> DataFile | None:
        """The file, if there is one that may be read."""
        try:
            found = self.stat(path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        return found if isinstance(found, DataFile) else None

    def children(self, folder: str) -> Sequence[Entry]:
        if is_url(folder):
            return self.remote.children(folder)
        return [self._entry(os.path.join(folder, n)) for n in os.listdir(folder) if n[0] != "."]

    def glob(self, pattern: str) -> Sequence[Entry]:
        if is_url(pattern):
            return self.remote.glob(pattern)
        return [self._entry(os.path.abspath(path)) for path in local_glob(pattern)]

    def _entry(self, path: str) -> Entry:
        try:
            return self.stat(path)
        except ValueError as error:
            return NoFile(path, error)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR):
                raise
            if os.path.islink(path):
                error.strerror = f"A link leads to {os.readlink(path)}, where there is no file"
            return NoFile(path, error)

    def read(self, file: DataFile, start: int, size: int, keep: bool = True) -> bytes:
        """`size` bytes, or as many as the file has. `keep` lets the block cache hold them."""
        raise_if_abandoned()
        size = min(size, file.size - start)
        if size <= 0:
            return b""
        if file.remote:
            return self.remote.read(file, start, size, self.cache_bytes if keep else 0)
        with open(file.path, "rb") as opened:
            opened.seek(start)
            data = opened.read(size)
            if len(data) < size or DataFile.local(file.path, os.fstat(opened.fileno())) != file:
                raise file.changed()
        return data

    def portions(
        self, file: DataFile, read_ahead: bool = True, room: Room | None = None
    ) -> Generator[bytes, None, None]:
        """The file from its start, in portions."""
        most, shared = room or Room()
        if not file.remote or not read_ahead:
            size = min(most, _FIRST_REMOTE_PORTION // 2 if file.remote else _LOCAL_PORTION)
            for at in range(0, file.size, size):
                yield self.read(file, at, size)
            return
        requested = delivered = 0
        first = min(_FIRST_REMOTE_PORTION, most // 8)

        def requests() -> Iterator[Future[bytes]]:
            nonlocal requested
            while requested < file.size:
                size = max(first, min(delivered, _FIRST_REMOTE_PORTION), delivered // 4)
                requested += (size := min(size, _LARGEST_REMOTE_PORTION, most))
                yield pool.submit(self.read, file, requested - size, size)

        def enough(waiting: Sized) -> bool:
            # Read-ahead grows with what was used, so a reader that stops early wastes little.
            ahead = min(max(first, delivered), most // 2)
            return len(waiting) >= _REQUESTS_AHEAD or requested - delivered >= ahead

        with contextlib.nullcontext(shared) if shared else thread_pool(_REQUESTS_AHEAD) as pool:
            for data in map(Future.result, keep_ahead(requests(), enough)):
                delivered += len(data)
                yield data

    def write(self, path: str, data: bytes) -> None:
        if is_url(path):
            self.remote.write(path, data)
        else:
            with replacing(path) as file:
                file.write(data)


def is_refusal(error: OSError) -> bool:
    """Whether a look-up was answered. One that was given up on raises a plain OSError."""
    return type(error) is not OSError


def local_glob(pattern: str) -> Iterator[str]:
    """`glob.glob` with `recursive=True`, except that a loop of links is not followed round."""
    parts = pattern.split("/")
    if "**" not in parts:
        yield from glob.iglob(pattern)
        return
    at = parts.index("**")
    before = "".join(f"{part}/" for part in parts[:at]) or "./"
    after = "/".join(parts[at + 1 :]).lstrip("/") if at + 1 < len(parts) else "*"
    for top in glob.iglob(before):
        for folder in _at_and_below(top, ()):
            yield from local_glob(os.path.join(glob.escape(folder), after))


def _at_and_below(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:
        return
    yield folder
    for inner in glob.glob(os.path.join(glob.escape(folder), "*/")):
        yield from _at_and_below(inner, (*above, real))
