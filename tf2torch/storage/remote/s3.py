"""S3 and its likes, over s3fs's client."""

from typing import Any

from tf2torch.hosts import filesystems
from tf2torch.storage.remote import retry
from tf2torch.storage.remote.backend import CONNECTIONS, Backend
from tf2torch.storage.remote.download import Download
from tf2torch.storage.remote.failures import is_transient_status, reply_behind
from tf2torch.storage.remote.waiting import on_loop, wait

_PORTION = 1 << 20


class S3(Backend):
    stamps = ("ETag", "LastModified")
    anonymous = '{"anon": True}'

    def connect(self, **settings: Any) -> Any:
        # The retries of botocore, s3fs and ourselves would multiply to minutes on a wrong address.
        ours = {"max_pool_connections": CONNECTIONS, "retries": {"total_max_attempts": 1}}
        fs = super().connect(config_kwargs={**ours, **(self.options.get("config_kwargs") or {})})
        fs.retries = 1
        fs.s3.meta.events.register("needs-retry.s3.ListObjectsV2", _pause_before_same_page)
        return fs

    def has_children(self, url: str) -> bool:
        bucket, key, _ = self.fs.split_path(url)
        try:
            found = self.call(
                "call_s3", "list_objects_v2", Bucket=bucket, Prefix=f"{key}/", MaxKeys=1
            )
        except PermissionError:  # objects can be readable in a bucket that cannot be listed
            return False
        return bool(found.get("Contents"))

    def read(self, download: Download) -> None:
        fs = self.fs
        wait(on_loop(fs.loop, _read(fs, download)), retry.TIMEOUT, download.last_heard)


def _pause_before_same_page(
    attempts: int, response: Any, request_dict: dict[str, Any], **_: Any
) -> float | None:
    """A long listing that began again at each failure might never end. None gives up."""
    is_later_page = "continuation-token=" in request_dict["url"]
    is_transient = response is None or is_transient_status(response[0].status_code)
    may_retry = is_later_page and is_transient and attempts < retry.ATTEMPTS
    return retry.backoff(attempts) if may_retry else None


async def _read(fs: Any, download: Download) -> None:
    bucket, key, version = fs.split_path(download.file.path)
    request = {"Bucket": bucket, "Key": key, "Range": download.range}
    request |= {"VersionId": version} if version else {}
    try:
        response = await filesystems.s3_get(fs, **request)
    except OSError as error:
        if (reply := reply_behind(error)) and reply.status == 416:
            raise download.file.changed() from None
        raise
    body, described = response["Body"], response["ResponseMetadata"]
    try:
        download.begin(described["HTTPStatusCode"], described["HTTPHeaders"], response.get("ETag"))
        while download.wanted and (data := await body.read(_PORTION)):
            download.add(data)
    finally:
        body.close()
