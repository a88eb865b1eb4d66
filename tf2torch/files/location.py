"""A file as it was when it was listed."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from tf2torch.errors import CorruptRecordError

_URL = re.compile(r"[A-Za-z][\w+.:-]+://")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def is_http(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def split_query(path: str) -> tuple[str, str]:
    """Elsewhere than in an HTTP URL, a ? is a wildcard."""
    head, mark, query = path.partition("?") if is_http(path) else (path, "", "")
    return head, mark + query


def public_name(path: str) -> str:
    """The path without the parts of a URL that can hold credentials."""
    if not is_url(path):
        return path
    user, mark, _ = urlsplit(path).netloc.rpartition("@")
    return split_query(path)[0].replace(user + mark, "", 1)


def sibling(path: str, name: str) -> str:
    head, query = split_query(path)
    return f"{head.rpartition('/')[0]}/{name}{query}"


def child(folder: str, name: str) -> str:
    head, query = split_query(folder)
    return f"{head.rstrip('/')}/{name}{query}"


def base_name(path: str) -> str:
    return split_query(path)[0].rpartition("/")[2]


@dataclass(frozen=True, repr=False)
class DataFile:
    path: str
    size: int
    stamp: str  # changes with the contents: a modification time in ns, or an ETag

    @classmethod
    def local(cls, path: str, status: os.stat_result) -> "DataFile":
        return cls(path, status.st_size, str(status.st_mtime_ns))

    @property
    def remote(self) -> bool:
        return is_url(self.path)

    @property
    def name(self) -> str:
        return public_name(self.path)

    def changed(self) -> CorruptRecordError:
        return CorruptRecordError(
            f"{self.name} was changed, cut short or replaced after the dataset listed it.",
            "Create the dataset again to read the file as it is now.",
        )

    def __repr__(self) -> str:
        return f"DataFile({self.name!r})"
