"""Listing and reading URLs through fsspec."""

import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

from tf2torch.errors import import_extra
from tf2torch.files import http
from tf2torch.files.location import DataFile
from tf2torch.files.paths import is_http, public_name
from tf2torch.files.retry import run_on, with_retries
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.threads import REMOTE_THREADS

_EXTRAS = {
    "s3": ("s3fs", "s3"),
    "s3a": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcs"),
    "gcs": ("gcsfs", "gcs"),
    "http": ("aiohttp", "http"),
    "https": ("aiohttp", "http"),
}
_STAMPS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")

# A file system's event loop does not survive a fork, so each process makes its own. Inherited
# ones stay referenced: their finalizers would wait on that dead loop.
_file_systems: dict[tuple[int, str, str], Any] = {}
_locks: dict[int, threading.Lock] = {}


class Remote:
    def __init__(self, options: Mapping[str, Any], retry_seconds: float) -> None:
        self._options, self._retry_seconds = dict(options), retry_seconds

    def _file_system(self, url: str) -> Any:
        import fsspec

        if "::" in url.partition("://")[0]:
            raise ValueError(
                f"Chained URLs such as {public_name(url)} are not supported. For a local cache "
                "of remote files, pass cache_mb=."
            )
        protocol = url.partition("://")[0].lower()
        backend, extra = _EXTRAS.get(protocol, (None, ""))
        options = dict(self._options)
        if backend:
            import_extra(backend, extra)
        else:  # ftp, sftp and hdfs take their host from the URL
            options = {
                **fsspec.get_filesystem_class(protocol)._get_kwargs_from_urls(url),  # noqa: SLF001
                **options,
            }
        if backend == "s3fs":
            connections = {"max_pool_connections": 2 * REMOTE_THREADS}
            options["config_kwargs"] = {**connections, **options.get("config_kwargs", {})}
        key = (os.getpid(), protocol, repr(options))
        with _locks.setdefault(os.getpid(), threading.Lock()):
            if key not in _file_systems:
                _file_systems[key] = fsspec.filesystem(protocol, **options)
            return _file_systems[key]

    @staticmethod
    def _call(fs: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
        if fs.async_impl:
            return run_on(fs.loop, getattr(fs, f"_{method}")(*arguments, **keywords))
        return getattr(fs, method)(*arguments, **keywords)

    def _entries(self, url: str, ask: Callable[[Any], list[Any]]) -> list[DataFile | str]:
        """Files, and the URLs of folders."""
        fs = self._file_system(url)
        fs.invalidate_cache()
        infos = with_retries(lambda: ask(fs), url, self._options)
        if is_http(url):  # links from a listing page, whose sizes it does not give
            files = [info["name"] for info in infos if info["type"] != "directory"]
            return list(map_ahead(self.stat, files, REMOTE_THREADS))
        # Backends drop the protocol, and some the host, from the names that they return.
        protocol, _, rest = url.partition("://")
        host = rest.partition("/")[0]
        keeps_host = fs._strip_protocol(url).lstrip("/").startswith(host)  # noqa: SLF001
        prefix = f"{protocol}://" if keeps_host and host else f"{protocol}://{host}/"
        entries: list[DataFile | str] = []
        for info in infos:
            path = prefix + info["name"].lstrip("/")
            stamp = next((str(info[name]) for name in _STAMPS if info.get(name)), "")
            is_folder = info["type"] == "directory" or path.endswith("/")
            entries.append(path if is_folder else DataFile(path, info["size"], stamp))
        return entries

    def stat(self, url: str) -> DataFile | str:
        if not is_http(url):
            return self._entries(url, lambda fs: [self._call(fs, "info", url)])[0]
        if url.endswith("/"):
            return url
        fs = self._file_system(url)
        return with_retries(lambda: run_on(fs.loop, http.stat(fs, url)), url, self._options)

    # Listings have no overall time-out: one of a million objects rightly takes minutes.
    def children(self, url: str) -> list[DataFile | str]:
        return self._entries(url, lambda fs: fs.ls(url, detail=True))

    def glob(self, url: str) -> list[DataFile | str]:
        return self._entries(url, lambda fs: [*fs.glob(url, detail=True).values()])

    def read(self, file: DataFile, start: int, size: int) -> bytes:
        fs = self._file_system(file.path)
        parts: list[bytes] = []

        def received() -> int:
            return sum(map(len, parts))

        def request() -> None:
            at, stop = start + received(), start + size
            if at == stop:
                return
            if is_http(file.path):
                run_on(fs.loop, http.read(fs, file, at, stop, parts))
            else:
                data = self._call(fs, "cat_file", file.path, start=at, end=stop)
                if len(data) > stop - at:
                    raise ConnectionError("the server ignored the byte range")
                parts.append(data)
            if received() < size:
                raise ConnectionError("the data ended early; was the file cut short?")

        with_retries(request, file.path, self._options, received)
        return b"".join(parts)

    def write(self, url: str, data: bytes) -> None:
        if is_http(url):
            raise ValueError(f"Cannot write to {public_name(url)}: HTTP is read-only")
        fs = self._file_system(url)
        with_retries(lambda: fs.pipe_file(url, data), url, self._options)
