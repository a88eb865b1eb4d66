"""The Hugging Face Hub, over huggingface_hub's session. The Hub rations calls to its API."""

import re
import threading
from typing import Any

from tf2torch.files.remote import retry
from tf2torch.files.remote.backend import Backend, Info
from tf2torch.files.remote.download import Download
from tf2torch.files.remote.waiting import holding, in_thread, wait

_PIECE = 64 << 10


class Hub(Backend):
    def __init__(self, kind: type, options: dict[str, Any]) -> None:
        super().__init__(kind, options)
        self._resolving = threading.Lock()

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
        self.fs.dircache.clear()  # which older releases consult in spite of `refresh`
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
        fs = self.fs
        return wait(
            in_thread(lambda: _read(fs, place, download)), retry.TIMEOUT, download.last_heard
        )


def _read(fs: Any, place: Any, download: Download) -> None:
    from huggingface_hub import get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    url = hf_hub_url(
        place.repo_id,
        place.path_in_repo,
        repo_type=place.repo_type,
        revision=place.revision,
        endpoint=fs.endpoint,
    )
    headers = {"Range": download.range, "Accept-Encoding": "identity"}
    options = {"headers": {**build_hf_headers(token=fs.token), **headers}, "timeout": retry.TIMEOUT}
    session: Any = get_session()
    is_httpx = callable(session.stream)  # before version 1, the session is one of requests
    with (
        session.stream("GET", url, follow_redirects=True, **options)
        if is_httpx
        else session.get(url, stream=True, **options)
    ) as response:
        # The Hub names the version before it redirects, to a store with ETags of its own.
        first = [*response.history, response][0].headers
        tag = first.get("X-Linked-ETag") or first.get("ETag", "")
        is_hash = re.fullmatch(f'(W/)?"?[0-9a-f]{{{len(download.file.stamp)}}}"?', tag)
        download.begin(response.status_code, response.headers, tag if is_hash else None)
        for data in response.iter_bytes() if is_httpx else response.iter_content(_PIECE):
            download.add(data)
            # Reading on to the end keeps the connection, but a whole file is not worth that.
            if not download.wanted and response.status_code == 200:
                return
