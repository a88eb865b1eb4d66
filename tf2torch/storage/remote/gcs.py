"""Google Cloud Storage, over gcsfs's session and credentials."""

from typing import Any

from tf2torch.hosts import filesystems
from tf2torch.storage.remote import retry
from tf2torch.storage.remote.backend import Backend
from tf2torch.storage.remote.download import Download
from tf2torch.storage.remote.http import receive, request_class, socket_timeouts
from tf2torch.storage.remote.waiting import on_loop, wait


class GCS(Backend):
    stamps = ("generation", "etag")  # an etag also changes with the metadata
    anonymous = '{"token": "anon"}'

    def connect(self, **settings: Any) -> Any:
        own = self.options.get("session_kwargs") or {}
        timeout = self.options.get("requests_timeout") or own.get("timeout") or socket_timeouts()
        fs = super().connect(
            requests_timeout=timeout, session_kwargs={"request_class": request_class(), **own}
        )
        # gcsfs's retries would spend half a minute on a wrong address or token.
        filesystems.gcs_retry_only_later_pages(fs)
        return fs

    def read(self, download: Download) -> None:
        fs = self.fs
        wait(on_loop(fs.loop, _read(fs, download)), retry.TIMEOUT, download.last_heard)


async def _read(fs: Any, download: Download) -> None:
    # Unless we accept gzip, an object stored with that encoding is inflated and Range is ignored.
    headers = {"Range": download.range, "Accept-Encoding": "gzip"}
    options = {"timeout": fs.requests_timeout, "auto_decompress": False}
    response = await filesystems.gcs_get(fs, download.file.path, headers, **options)
    await receive(response, download, response.headers.get("x-goog-generation"))
