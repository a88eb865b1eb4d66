"""Azure's blob storage, over adlfs's client."""

from typing import Any

from tf2torch.hosts import filesystems
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.remote import retry
from tf2torch.storage.remote.backend import CONNECT_TIMEOUT, Backend, Info
from tf2torch.storage.remote.download import same_tag
from tf2torch.storage.remote.failures import reply_behind
from tf2torch.storage.remote.waiting import on_loop, wait


class Azure(Backend):
    anonymous = '{"anon": True}'

    def connect(self, **settings: Any) -> Any:
        fs = super().connect()
        # The SDK's retries and time to connect would spend minutes on a wrong address.
        filesystems.azure_retry_only_later_pages(
            fs, retry.ATTEMPTS - 1, retry.backoff, CONNECT_TIMEOUT
        )
        filesystems.azure_look_past_markers(fs)
        return fs

    def children(self, url: str) -> list[DataFile | str]:
        """adlfs's `ls` also stops at a marker."""
        fs = self.fs
        return self._entries(url, wait(on_loop(fs.loop, _list(fs, url))))

    def read_range(self, file: DataFile, start: int, size: int) -> bytes:
        fs = self.fs
        return wait(on_loop(fs.loop, _read(fs, file, start, size)), retry.TIMEOUT)


async def _list(fs: Any, url: str) -> list[Info]:
    container, folder, _ = fs.split_path(url.rstrip("/"))
    async with fs.service_client.get_container_client(container) as client:
        blobs = client.walk_blobs(name_starts_with=folder and f"{folder}/", include=["metadata"])
        infos: list[Info] = await filesystems.azure_details(fs, [blob async for blob in blobs])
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
