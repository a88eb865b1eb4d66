"""Requests over the session of fsspec's HTTP file system.

Its own methods will not do: `cat_file` returns the whole file when a server ignores Range, and
`info` reports a busy server as a missing file.
"""

import re
from typing import Any

from tf2torch.files.location import DataFile
from tf2torch.files.retry import RefusedError

# Without Range, each read downloads all that comes before it.
_MOST_DISCARDED = 32 << 20


async def _get(fs: Any, url: str, start: int, stop: int) -> Any:
    options = dict(fs.kwargs)
    options["headers"] = {
        **options.get("headers", {}),
        "Range": f"bytes={start}-{stop - 1}",
        "Accept-Encoding": "identity",
    }
    session = await fs.set_session()
    # A .gz file is often served with Content-Encoding: gzip. Offsets count its stored bytes.
    return await session.get(fs.encode_url(url), auto_decompress=False, **options)


def _raise_for(status: int) -> None:
    if status in (404, 410):
        raise FileNotFoundError(f"HTTP {status}")
    if status in (401, 403):
        raise PermissionError(f"HTTP {status}")
    if status in (408, 429) or status >= 500:
        raise ConnectionError(f"HTTP {status}")
    if status not in (200, 206):
        raise RefusedError(f"HTTP {status}")


def _describe(url: str, response: Any) -> tuple[DataFile, int]:
    """The file, and the offset at which this response's body starts."""
    headers = response.headers
    stamp = headers.get("ETag") or headers.get("Last-Modified", "")
    if response.status == 200 and "Content-Length" in headers:
        return DataFile(url, int(headers["Content-Length"]), stamp), 0
    if match := re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("Content-Range", "")):
        return DataFile(url, int(match[2]), stamp), int(match[1])
    raise RefusedError("the server does not say how large the file is; download it first")


async def stat(fs: Any, url: str) -> DataFile:
    # Not HEAD, for which a signed URL is not valid.
    async with await _get(fs, url, 0, 1) as response:
        if response.status == 416:
            return DataFile(url, 0, "")
        _raise_for(response.status)
        return _describe(url, response)[0]


async def read(fs: Any, file: DataFile, start: int, stop: int, parts: list[bytes]) -> None:
    """Appends to `parts` as bytes arrive, so that a retry can continue from the byte reached."""
    async with await _get(fs, file.path, start, stop) as response:
        if response.status == 416:
            raise file.changed()
        _raise_for(response.status)
        served, at = _describe(file.path, response)
        if served.size != file.size or (served.stamp != file.stamp and "ETag" in response.headers):
            raise file.changed()
        if not 0 <= start - at <= _MOST_DISCARDED:
            raise RefusedError("the server ignores Range requests; download the file first")
        async for data in response.content.iter_any():
            if at + len(data) > start:
                parts.append(data[max(0, start - at) : stop - at])
            at += len(data)
            if at >= stop:
                return
