"""Google Cloud Storage, over gcsfs's session and credentials."""

import inspect
import types
from typing import Any

from tf2torch.files.remote import retry
from tf2torch.files.remote.backend import Backend
from tf2torch.files.remote.download import Download
from tf2torch.files.remote.http import receive, socket_timeouts
from tf2torch.files.remote.waiting import on_loop, wait


class GCS(Backend):
    stamps = ("generation", "etag")  # an etag also changes with the metadata
    anonymous = '{"token": "anon"}'

    def connect(self, **settings: Any) -> Any:
        own = self.options.get("session_kwargs") or {}
        timeout = self.options.get("requests_timeout") or own.get("timeout") or socket_timeouts()
        fs = super().connect(requests_timeout=timeout, session_kwargs={"trust_env": True, **own})
        fs._request = types.MethodType(_request, fs)  # noqa: SLF001
        return fs

    def read(self, download: Download) -> None:
        fs = self.fs
        wait(on_loop(fs.loop, _read(fs, download)), retry.TIMEOUT, download.last_heard)


async def _request(fs: Any, *arguments: Any, **keywords: Any) -> Any:
    """gcsfs's retries spend half a minute on a wrong address or token, so only pages get them.

    A long listing that began again at each failure might never end.
    """
    retrying = type(fs)._request  # noqa: SLF001
    request = retrying if keywords.get("pageToken") else inspect.unwrap(retrying)
    return await request(fs, *arguments, **keywords)


async def _read(fs: Any, download: Download) -> None:
    session = await fs._set_session()  # noqa: SLF001
    # Unless we accept gzip, an object stored with that encoding is inflated and Range is ignored.
    headers = {"Range": download.range, "Accept-Encoding": "gzip"}
    response = await session.get(
        fs.url(download.file.path),
        params=fs._get_params({}),  # noqa: SLF001
        headers=fs._get_headers(headers),  # noqa: SLF001
        timeout=fs.requests_timeout,
        auto_decompress=False,
    )
    await receive(response, download, response.headers.get("x-goog-generation"))
