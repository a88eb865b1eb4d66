"""Azure's blob storage, over adlfs's client."""

import contextlib
from typing import Any

from tf2torch.files.location import DataFile
from tf2torch.files.remote import retry
from tf2torch.files.remote.backend import CONNECT_TIMEOUT, Backend, Info
from tf2torch.files.remote.download import same_tag
from tf2torch.files.remote.failures import reply_behind
from tf2torch.files.remote.waiting import on_loop, wait


class Azure(Backend):
    anonymous = '{"anon": True}'

    def connect(self, **settings: Any) -> Any:
        fs = super().connect()
        # The SDK's retries and time to connect would spend minutes on a wrong address.
        with contextlib.suppress(AttributeError):
            _retry_only_later_pages(fs.service_client._config.retry_policy)  # noqa: SLF001
            transport = fs.service_client._pipeline._transport  # noqa: SLF001
            transport.connection_config.timeout = CONNECT_TIMEOUT
        # Before a search, adlfs takes an empty marker for a file, and looks no further.
        fs._isfile = _never  # noqa: SLF001
        return fs

    def children(self, url: str) -> list[DataFile | str]:
        """adlfs's `ls` also stops at a marker."""
        fs = self.fs
        return self._entries(url, wait(on_loop(fs.loop, _list(fs, url))))

    def read_range(self, file: DataFile, start: int, size: int) -> bytes:
        fs = self.fs
        return wait(on_loop(fs.loop, _read(fs, file, start, size)), retry.TIMEOUT)


def _retry_only_later_pages(policy: Any) -> None:
    """A long listing that began again at each failure might never end."""
    configure = policy.configure_retries

    def settings_for(request: Any) -> dict[str, Any]:
        retries = retry.ATTEMPTS - 1 if "marker=" in request.http_request.url else 0
        return {
            **configure(request),
            **dict.fromkeys(["total", "connect", "read", "status"], retries),
        }

    policy.configure_retries = settings_for
    policy.get_backoff_time = lambda settings: retry.backoff(settings["count"])


async def _never(path: str) -> bool:
    return False


async def _list(fs: Any, url: str) -> list[Info]:
    container, folder, _ = fs.split_path(url.rstrip("/"))
    async with fs.service_client.get_container_client(container) as client:
        blobs = client.walk_blobs(name_starts_with=folder and f"{folder}/", include=["metadata"])
        infos: list[Info] = await fs._details([blob async for blob in blobs])  # noqa: SLF001
        return infos


async def _read(fs: Any, file: DataFile, start: int, size: int) -> bytes:
    container, blob, version = fs.split_path(file.path)
    async with fs.service_client.get_blob_client(container, blob) as client:
        try:
            stream = await client.download_blob(start, size, version_id=version, decompress=False)
        except Exception as error:
            if (reply := reply_behind(error)) and reply.status == 416:
                raise file.changed() from None
            raise
        if not same_tag(stream.properties.etag, file.stamp):
            raise file.changed()
        data: bytes = await stream.readall()
        return data
