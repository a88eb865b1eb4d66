"""Requests over the session of fsspec's HTTP file system.

Its own methods will not do: `cat_file` returns the whole file when a server ignores Range, and
`info` reports a busy server as a missing file.
"""

import re
import urllib.request
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, urlsplit

from tf2torch.storage.data_file import DataFile
from tf2torch.storage.remote import retry
from tf2torch.storage.remote.backend import CONNECT_TIMEOUT, Backend, Info
from tf2torch.storage.remote.download import Download, Extent
from tf2torch.storage.remote.failures import RefusedError
from tf2torch.storage.remote.waiting import on_loop, wait

# For listings. Reads and look-ups are timed by `wait`.
_SOCKET_TIMEOUT = 120.0
_DATE = re.compile(r"\w+,? .* \d\d:\d\d:\d\d .*")


def socket_timeouts() -> Any:
    """aiohttp's default limits a request's whole time, however steadily its bytes arrive."""
    import aiohttp

    return aiohttp.ClientTimeout(None, sock_connect=CONNECT_TIMEOUT, sock_read=_SOCKET_TIMEOUT)


def request_class() -> type:
    import aiohttp
    from yarl import URL

    class Request(aiohttp.ClientRequest):
        def __init__(self, method: str, url: Any, *others: Any, **keywords: Any) -> None:
            # aiohttp's trust_env would also send the passwords in ~/.netrc, beside any token.
            proxy = urllib.request.getproxies().get(url.scheme)
            if proxy and not (keywords.get("proxy") or urllib.request.proxy_bypass(url.host)):
                keywords["proxy"] = URL(proxy if "://" in proxy else f"http://{proxy}")
            # A redirect is not requoted, but a careless one can hold spaces.
            super().__init__(method, _as_written(str(url)), *others, **keywords)

    return Request


async def receive(response: Any, download: Download, stamp: str | None) -> None:
    async with response:
        download.begin(response.status, response.headers, stamp)
        async for data in response.content.iter_any():
            download.add(data)
            if not download.wanted:
                return


class HTTP(Backend):
    def __init__(self, kind: type, options: dict[str, Any]) -> None:
        super().__init__(kind, options)
        self._stored_gzipped: set[str] = set()

    def connect(self, **settings: Any) -> Any:
        ours = {
            "timeout": socket_timeouts(),
            "requote_redirect_url": False,
            "request_class": request_class(),
        }
        return super().connect(client_kwargs={**ours, **(self.options.get("client_kwargs") or {})})

    def stat(self, url: str) -> DataFile | str:
        if url.endswith("/"):
            return url
        fs = self.fs
        return wait(on_loop(fs.loop, self._stat(fs, url)), retry.TIMEOUT)

    async def _stat(self, fs: Any, url: str) -> DataFile:
        # Not HEAD, for which a signed URL is not valid.
        async with await self._get(fs, url, "bytes=0-0") as response:
            if response.status == 416:
                return DataFile(url, 0, "")
            headers = response.headers
            size = Extent.of(response.status, headers).file_size
        if size is None:
            raise RefusedError("the server does not say how large the file is; download it first")
        return DataFile(url, size, headers.get("ETag") or headers.get("Last-Modified", ""))

    def has_children(self, url: str) -> bool:
        return False

    def _entries(self, url: str, infos: Iterable[Info]) -> list[DataFile | str]:
        """Links, of which a listing page says nothing more."""
        return [info["name"] for info in infos if info["type"] != "directory"]

    def read(self, download: Download) -> None:
        fs = self.fs
        wait(on_loop(fs.loop, self._read(fs, download)), retry.TIMEOUT, download.last_heard)

    async def _read(self, fs: Any, download: Download) -> None:
        response = await self._get(fs, download.file.path, download.range)
        header = "Last-Modified" if _DATE.fullmatch(download.file.stamp) else "ETag"
        await receive(response, download, response.headers.get(header))

    async def _get(self, fs: Any, url: str, span: str) -> Any:
        """A response with the file's stored bytes, which are what offsets count."""
        session, options = await fs.set_session(), dict(fs.kwargs)
        headers = {**options.pop("headers", {}), "Range": span}

        async def get(encoding: str) -> Any:
            return await session.get(
                _as_written(url),
                headers={**headers, "Accept-Encoding": encoding},
                auto_decompress=False,
                **options,
            )

        # Some servers compress on the fly if we accept gzip. Others, such as GCS, inflate an
        # object that is stored with Content-Encoding: gzip if we do not.
        if url not in self._stored_gzipped:
            response = await get("identity")
            if not _was_inflated(response):
                return response
            response.close()
        response = await get("gzip")
        if response.status == 206:
            self._stored_gzipped.add(url)
        return response


def _was_inflated(response: Any) -> bool:
    headers = response.headers
    if response.status != 200 or "Content-Encoding" in headers:
        return False
    return (
        "Content-Length" not in headers or headers.get("x-goog-stored-content-encoding") == "gzip"
    )


def _as_written(url: str) -> Any:
    """Quotes only what cannot be sent. yarl would also unquote, which breaks a signature."""
    from yarl import URL

    parts = urlsplit(url)
    origin = str(URL(f"{parts.scheme}://{parts.netloc}")).rstrip("/")
    target = parts.path + (f"?{parts.query}" if parts.query else "")
    target = re.sub("%(?![0-9A-Fa-f]{2})", "%25", target)
    return URL(
        origin + quote(target, safe="%/?:@!$&'()*+,;=[]", errors="surrogateescape"), encoded=True
    )
