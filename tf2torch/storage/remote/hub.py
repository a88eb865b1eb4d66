"""The Hugging Face Hub, over huggingface_hub's session.

The Hub rations calls to its API, and those that *resolve* a file to the address that serves it.
"""

import functools
import re
import threading
from typing import Any
from urllib.parse import urljoin, urlsplit

from tf2torch.storage.data_file import DataFile
from tf2torch.storage.remote import retry
from tf2torch.storage.remote.backend import Backend, Info
from tf2torch.storage.remote.download import Download, same_tag
from tf2torch.storage.remote.failures import StatusError
from tf2torch.storage.remote.waiting import holding, in_thread, wait

_MOST_REMEMBERED = 4096  # files
_MOST_REDIRECTS = 5


class _Address:
    """Where one version of a file is served. One thread asks, and the others wait for it."""

    def __init__(self) -> None:
        self.url: str | None = None
        self.tags: dict[str, str] = {}  # the ETag that the store first gave there, by its URL
        self.asking = threading.Lock()


class Hub(Backend):
    rations_requests = True

    def __init__(self, kind: type, options: dict[str, Any]) -> None:
        super().__init__(kind, options)
        self._resolving = threading.Lock()
        self._address_of = functools.lru_cache(_MOST_REMEMBERED)(lambda file: _Address())

    def _resolve(self, url: str) -> Any:
        """The first thread asks whether the repository exists, and the others find that cached."""
        fs = self.fs
        with holding(self._resolving):
            try:
                return wait(in_thread(lambda: fs.resolve_path(url)), retry.TIMEOUT)
            except FileNotFoundError:
                fs.invalidate_cache()  # or it would stay missing
                raise

    def info(self, url: str) -> Info:
        self._resolve(url)
        self.fs.dircache.clear()  # which some releases consult in spite of `refresh`
        info: Info = self.call("info", url, refresh=True, expand_info=True)
        return info

    def stamp(self, info: Info) -> str:
        """In a repository, the hash that a download gives as its ETag."""
        large = info.get("lfs")
        return str(large["sha256"] if large else info.get("blob_id") or super().stamp(info))

    def read(self, download: Download) -> None:
        place = self._resolve(download.file.path)
        if not hasattr(place, "repo_id"):  # a bucket
            return super().read(download)
        with holding(self._resolving):
            fs, address = self.fs, self._address_of(download.file)
        with holding(address.asking):
            is_remembered = address.url is not None
            if address.url is None:
                asking = in_thread(lambda: _ask_where(fs, place, download.file))
                address.url = wait(asking, retry.TIMEOUT)
            url = address.url
        try:
            wait(
                in_thread(lambda: _read(fs, url, address, download)),
                retry.TIMEOUT,
                download.last_heard,
            )
        except StatusError as error:
            if error.status not in (400, 401, 403, 404, 410):
                raise
            if address.url == url:
                address.url, address.tags = None, {}
            if not is_remembered:
                raise
            self.read(download)  # as its signature has expired


def _headers(fs: Any, url: str) -> dict[str, str]:
    """The token is for the Hub alone."""
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    is_hub = urlsplit(url)[:2] == urlsplit(fs.endpoint)[:2]
    return {**build_hf_headers(token=fs.token if is_hub else False), "Accept-Encoding": "identity"}


def _refuse_replaced(file: DataFile, tag: str) -> None:
    """The Hub names the version, but the store behind it has ETags of its own."""
    is_hash = re.fullmatch(f'(W/)?"?[0-9a-f]{{{len(file.stamp)}}}"?', tag)
    if is_hash and not same_tag(tag, file.stamp):
        raise file.changed()


def _ask_where(fs: Any, place: Any, file: DataFile) -> str:
    """Without Range, since the address that the Hub gives may be signed for only that range."""
    from huggingface_hub import get_session, hf_hub_url

    where = {"repo_type": place.repo_type, "revision": place.revision, "endpoint": fs.endpoint}
    url = hf_hub_url(place.repo_id, place.path_in_repo, **where)
    for _ in range(_MOST_REDIRECTS):  # a renamed repository redirects to its new name first
        reply = get_session().head(
            url, headers=_headers(fs, url), follow_redirects=False, timeout=retry.TIMEOUT
        )
        if reply.status_code >= 400:
            raise StatusError(reply.status_code, reply.headers)
        _refuse_replaced(file, reply.headers.get("X-Linked-ETag", ""))
        url = urljoin(url, reply.headers.get("Location", ""))
        if "Location" not in reply.headers or "/resolve/" not in urlsplit(url).path:
            break
    return url


def _read(fs: Any, url: str, address: _Address, download: Download) -> None:
    from huggingface_hub import get_session

    headers = {**_headers(fs, url), "Range": download.range}
    with get_session().stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=retry.TIMEOUT
    ) as response:
        if "/resolve/" in urlsplit(url).path:  # a small file, which the Hub serves itself
            _refuse_replaced(download.file, response.headers.get("ETag", ""))
        download.begin(response.status_code, response.headers, None)
        if (tag := response.headers.get("ETag", "")) != address.tags.setdefault(url, tag):
            raise StatusError(410, {})  # only the Hub can say whether this is still our version
        for data in response.iter_bytes():
            download.add(data)
            # Reading on to the end keeps the connection, but a whole file is not worth that.
            if not download.wanted and response.status_code == 200:
                return
