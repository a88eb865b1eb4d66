"""Lists and reads URLs, whatever the store."""

import dataclasses
import functools
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.threads import REMOTE_THREADS
from tf2torch.storage.cache import BLOCKS, cache_path, cached_within
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name, is_http, public_name
from tf2torch.storage.remote.backend import Backend
from tf2torch.storage.remote.download import Download
from tf2torch.storage.remote.registry import backend_for
from tf2torch.storage.remote.retry import with_retries
from tf2torch.storage.remote.waiting import holding

T = TypeVar("T")

# A file, or the URL of a folder.
Entry = DataFile | str

_MOST_LOOKUPS = 4  # of single files, which spare us the listing of a huge folder
_BLOCK = 1 << 20


class Remote:
    """`read` waits out an outage, as a listed file's address and credentials have worked.

    Everything else may be asking about a mistake, and fails soon, unless the server says when to
    come back. Where requests are rationed, each folder is listed once in this object's life.
    """

    def __init__(self, options: Mapping[str, Any], retry_seconds: float) -> None:
        self._options, self._retry_seconds = dict(options), retry_seconds
        self._lookups: Counter[str] = Counter()  # by folder
        self._listings: dict[str, dict[str, Entry]] = {}  # by folder, and then by name
        self._listing = threading.Lock()

    def _ask(self, url: str, request: Callable[[Backend, str], T]) -> T:
        backend = backend_for(url, self._options)
        return with_retries(lambda: request(backend, url), url, backend, self._retry_seconds)

    def _ask_for_entries(self, url: str, request: Callable[[Backend, str], Any]) -> list[Entry]:
        server = backend_for(url, self._options).server
        entries = self._ask(url, request)
        return [e if isinstance(e, str) else dataclasses.replace(e, server=server) for e in entries]

    def stat(self, url: str) -> Entry:
        folder, _, name = url.rpartition("/")
        if backend_for(url, self._options).rations_requests and name:
            self._lookups[folder] += 1
            if self._lookups[folder] > _MOST_LOOKUPS or folder in self._listings:
                if entry := self._listed_once(folder).get(name):
                    return entry
                raise FileNotFoundError(
                    f"Could not read {public_name(url)} (there is no such file)"
                )
        (entry,) = self._ask_for_entries(url, lambda backend, url: [backend.stat(url)])
        return self._unmarked(entry)

    def children(self, url: str) -> list[Entry]:
        if backend_for(url, self._options).rations_requests:
            return list(self._listed_once(url.rstrip("/")).values())
        return self._children(url)

    def _listed_once(self, folder: str) -> dict[str, Entry]:
        with holding(self._listing):
            if folder not in self._listings:
                entries = self._children(folder)
                paths = (e.rstrip("/") if isinstance(e, str) else e.path for e in entries)
                self._listings[folder] = dict(zip(map(base_name, paths), entries, strict=True))
            return self._listings[folder]

    def _children(self, url: str) -> list[Entry]:
        entries = self._ask_for_entries(url, lambda backend, url: backend.children(url))
        itself = url.rstrip("/")
        folders = {itself, *(entry.rstrip("/") for entry in entries if isinstance(entry, str))}

        def is_marker(entry: Entry) -> bool:
            if isinstance(entry, str):
                return entry.rstrip("/") == itself
            return not entry.size and entry.path in folders

        return self._completed(url, [entry for entry in entries if not is_marker(entry)])

    def glob(self, url: str) -> list[Entry]:
        matches = self._ask_for_entries(url, lambda backend, url: backend.glob(url))
        entries = self._completed(url, matches)
        empty = [entry for entry in entries if isinstance(entry, DataFile) and not entry.size]
        meant = dict(zip(empty, map_ahead(self._unmarked, empty, REMOTE_THREADS), strict=True))
        return [
            meant.get(entry, entry) if isinstance(entry, DataFile) else entry for entry in entries
        ]

    def _completed(self, url: str, entries: list[Entry]) -> list[Entry]:
        """A listing page gives links, but not their sizes."""
        if not is_http(url):
            return entries
        return list(map_ahead(self.stat, map(str, entries), REMOTE_THREADS))

    def _unmarked(self, entry: Entry) -> Entry:
        """Some tools mark a folder with an empty object of the same name."""
        if isinstance(entry, str) or entry.size:
            return entry
        is_folder = self._ask(entry.path, lambda backend, url: backend.has_children(url))
        return entry.path if is_folder else entry

    def read(self, file: DataFile, start: int, size: int, cache_bytes: int) -> bytes:
        download = functools.partial(self._download, file)
        if cache_bytes:
            return read_through_cache(download, file, start, size, cache_bytes)
        return download(start, size)

    def _download(self, file: DataFile, start: int, size: int) -> bytes:
        backend = backend_for(file.path, self._options)
        parts: list[bytes] = []

        def received() -> int:
            return sum(map(len, parts))

        def request() -> None:
            if received() == size:  # the last attempt failed after its last byte
                return
            with backend.connection():
                download = Download(file, start + received(), start + size)
                try:
                    backend.read(download)
                finally:
                    parts.extend(download.close())
            if received() < size:
                raise ConnectionError("the data ended early; was the file cut short?")

        with_retries(request, file.path, backend, self._retry_seconds, received)
        return b"".join(parts)

    def write(self, url: str, data: bytes) -> None:
        self._change(url, lambda backend: backend.write(url, data), is_patient=False)

    def upload(self, path: str, url: str) -> None:
        self._change(url, lambda backend: backend.upload(path, url))

    def move(self, url: str, target: str) -> None:
        self._change(target, lambda backend: backend.copy_or_move(url, target))
        self.remove(url)

    def remove(self, url: str, is_patient: bool = True) -> None:
        self._change(url, lambda backend: backend.remove(url), is_patient)

    def _change(
        self, url: str, request: Callable[[Backend], None], is_patient: bool = True
    ) -> None:
        """A writer `is_patient` with an outage, once it has found that the address works."""
        if is_http(url):
            raise ValueError(f"Cannot write to {public_name(url)}: HTTP is read-only")
        backend, progress = backend_for(url, self._options), int if is_patient else None
        self._listings.clear()
        try:
            with_retries(lambda: request(backend), url, backend, self._retry_seconds, progress)
        except OSError as error:
            raise type(error)(str(error).replace("Could not read", "Could not write")) from None


def read_through_cache(
    download: Callable[[int, int], bytes], file: DataFile, start: int, size: int, limit: int
) -> bytes:
    if not file.stamp:
        store = "/".join(file.name.split("/")[:3])
        warnings.warn(
            f"cache_mb keeps nothing from {store}, which gives no ETag or modification time by "
            "which to tell a replaced file. Have it send one, or copy the files to a local disk.",
            stacklevel=1,
        )
        return download(start, size)
    parts = []
    for at in range(start - start % _BLOCK, start + size, _BLOCK):
        build = functools.partial(download, at, min(_BLOCK, file.size - at))
        block = cached_within(limit, cache_path(BLOCKS, *file.version, at), build)
        parts.append(block[max(0, start - at) : start + size - at])
    return b"".join(parts)
