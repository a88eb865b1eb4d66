"""One attempt at each kind of request, on any fsspec file system."""

import contextlib
import datetime
import functools
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import fsspec

from tf2torch.hosts import filesystems
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import public_name
from tf2torch.storage.remote import retry
from tf2torch.storage.remote.download import Download, same_tag
from tf2torch.storage.remote.waiting import holding, in_thread, on_loop, wait

T = TypeVar("T")
Info = Mapping[str, Any]

# No more than any backend's pool holds: a request that queued there would seem to have stalled.
CONNECTIONS = 96
CONNECT_TIMEOUT = 5.0

_SMALLEST_RANGE = 32 << 10
_LARGEST_RANGE = 64 << 20
_ADDRESS = re.compile(r"endpoint|host$|port$|account_name|account_url|profile$", re.IGNORECASE)


def _environment() -> dict[str, str]:
    ours = ("AWS_", "AZURE_STORAGE_", "STORAGE_EMULATOR_", "HF_")
    return {name: value for name, value in sorted(os.environ.items()) if name.startswith(ours)}


def _addresses_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """Those settings that choose a server, which the URL alone then does not."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _addresses_in(value)
        elif _ADDRESS.search(str(name)):
            yield public_name(str(value))


class Backend:
    """A store's subclass reads with progress, and learns the version from the same response."""

    # The fields that change with a file's contents, the surest first.
    stamps: tuple[str, ...] = (
        *("ETag", "etag", "generation", "sha", "md5", "content_hash"),
        *("mtime", "LastModified", "last_modified", "modified", "modify", "modificationTime"),
    )
    anonymous = ""  # the storage_options that read public data
    rations_requests = False  # so that one listing is better than many look-ups

    def __init__(self, kind: type, options: dict[str, Any]) -> None:
        self.options = options
        self.server = " ".join(_addresses_in({**_environment(), **options}))
        self._kind = kind
        self._fs: Any = None
        self._connecting = threading.Lock()
        self._connections = threading.Semaphore(CONNECTIONS)
        self._range = _LARGEST_RANGE
        self._listed_as: dict[tuple[str, str], str] = {}

    @property
    def fs(self) -> Any:
        fs = self._fs
        if fs is None:
            with holding(self._connecting):
                if (fs := self._fs) is None:
                    fs = self._fs = wait(in_thread(self.connect), retry.TIMEOUT)
        return fs

    def connect(self, **settings: Any) -> Any:
        """A file system of our own, so that changing it changes none of the user's."""
        return self._kind(**{**self.options, **settings, "skip_instance_cache": True})

    def disconnect(self) -> None:
        self._fs = None

    def connection(self) -> contextlib.AbstractContextManager[None]:
        return holding(self._connections)

    def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        fs = self.fs
        if fs.async_impl:
            request = getattr(fs, f"_{method}")(*arguments, **keywords)
            return wait(on_loop(fs.loop, request), retry.TIMEOUT)
        with self._reconnecting(fs):
            blocking = functools.partial(getattr(fs, method), *arguments, **keywords)
            return wait(in_thread(blocking), retry.TIMEOUT)

    @contextlib.contextmanager
    def _reconnecting(self, fs: Any) -> Iterator[None]:
        """A blocking file system, such as sftp's, stays broken once its connection is lost."""
        try:
            yield
        except (FileNotFoundError, PermissionError):
            raise
        except Exception:
            if self._fs is fs and not fs.async_impl:
                self._fs = None
            raise

    def _at_length(self, request: Callable[[Any], T]) -> T:
        """With no time-out of ours: a listing of a million objects rightly takes minutes."""
        fs = self.fs
        fs.invalidate_cache()
        with self._reconnecting(fs):
            return wait(in_thread(lambda: request(fs)))

    def info(self, url: str) -> Info:
        self.fs.invalidate_cache()
        info: Info = self.call("info", url)
        return info

    def stat(self, url: str) -> DataFile | str:
        return self._entries(url, [self.info(url)])[0]

    def children(self, url: str) -> list[DataFile | str]:
        return self._entries(url, self._at_length(lambda fs: fs.ls(url, detail=True)))

    def glob(self, url: str) -> list[DataFile | str]:
        return self._entries(url, self._at_length(lambda fs: fs.glob(url, detail=True)).values())

    def has_children(self, url: str) -> bool:
        try:
            entries = self.children(url)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        paths = (entry if isinstance(entry, str) else entry.path for entry in entries)
        return any(path.startswith(f"{url}/") for path in paths)

    def write(self, url: str, data: bytes) -> None:
        self._at_length(lambda fs: fs.pipe_file(url, data))

    def upload(self, path: str, url: str) -> None:
        def put(fs: Any) -> None:
            if not fs.async_impl:  # an object store has no folders, and this would make a bucket
                fs.makedirs(url.rpartition("/")[0], exist_ok=True)
            fs.put_file(path, url)

        self._at_length(put)

    def copy_or_move(self, url: str, target: str) -> None:
        """An object store can only copy."""
        self._at_length(lambda fs: fs.cp_file(url, target) if fs.async_impl else fs.mv(url, target))

    def remove(self, url: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._at_length(lambda fs: fs.rm_file(url))

    def _entries(self, url: str, infos: Iterable[Info]) -> list[DataFile | str]:
        # A backend's names lack the protocol. Some keep the host, and Azure the part before its @.
        protocol, _, rest = url.partition("://")
        root = f"{protocol}://{rest.partition('/')[0]}/"
        kept = filesystems.name_within(self.fs, f"{root}x").lstrip("/").removesuffix("x")
        entries: list[DataFile | str] = []
        for info in infos:
            name = info["name"].lstrip("/")
            if name.startswith(kept):
                path = root + name.removeprefix(kept)
            else:  # the host itself, or one that a pattern matched
                path = root[:-1] if f"{name}/" == kept else f"{protocol}://{name}"
            is_folder = info["type"] == "directory" or path.endswith("/")
            entries.append(path if is_folder else DataFile(path, info["size"], self.stamp(info)))
        return entries

    def stamp(self, info: Info) -> str:
        """Empty if the store gives nothing that changes with the contents."""
        # Elsewhere than in memory, a file's time of creation can outlast its contents.
        names = ("created",) if self.fs.protocol == "memory" else self.stamps
        value = next((info[name] for name in names if info.get(name)), "")
        return str(value.timestamp() if isinstance(value, datetime.datetime) else value)

    def read(self, download: Download) -> None:
        """Progress shows only when a range is complete, so a slow link gets smaller ones."""
        while download.wanted:
            size, began = min(download.wanted, self._range), time.monotonic()
            try:
                data = self.read_range(download.file, download.at, size)
            except TimeoutError:
                self._range = max(_SMALLEST_RANGE, size // 8)
                raise
            if len(data) > size:
                raise ConnectionError("the server ignored the byte range")
            download.add(data)
            if len(data) < size:
                return
            if time.monotonic() - began < retry.TIMEOUT / 8:
                self._range = max(self._range, 2 * size)

    def read_range(self, file: DataFile, start: int, size: int) -> bytes:
        # fsspec's own `cat_file` opens the file, which would read megabytes ahead.
        opens = type(self.fs).cat_file is fsspec.AbstractFileSystem.cat_file
        keywords = {"cache_type": "none"} if opens and not self.fs.async_impl else {}
        try:
            data: bytes = self.call(
                "cat_file", file.path, start=start, end=start + size, **keywords
            )
        except TimeoutError:
            raise
        except OSError:  # perhaps because the range is no longer there
            self._refuse_replaced(file)
            raise
        self._refuse_replaced(file)
        return data

    def _refuse_replaced(self, file: DataFile) -> None:
        """Asked after a read, this vouches for what was read."""
        info = self.info(file.path)
        if info["size"] != file.size:
            raise file.changed()
        stamp = self.stamp(info)
        if not (stamp and file.stamp) or same_tag(stamp, file.stamp):
            return
        # A store can spell one version differently in a listing, which is where ours came from.
        if (file.path, stamp) not in self._listed_as:
            folder = filesystems.parent_within(self.fs, file.path)
            infos = self._at_length(lambda fs: fs.ls(folder, detail=True))
            siblings = self._entries(file.path, infos)
            listed = (x.stamp for x in siblings if isinstance(x, DataFile) and x.path == file.path)
            self._listed_as[file.path, stamp] = next(listed, "")
        if self._listed_as[file.path, stamp] != file.stamp:
            raise file.changed()
