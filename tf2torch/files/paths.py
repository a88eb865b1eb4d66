"""Taking paths and URLs apart."""

import re
from urllib.parse import urlsplit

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


def cache_name(path: str) -> str:
    """What the cache folder knows a file by."""
    return path
