"""Taking paths and URLs apart."""

import os
import re
from typing import Any
from urllib.parse import unquote

_URL = re.compile(r"[A-Za-z][\w+.:-]+://")
_COLLAPSED_URL = re.compile(r"([A-Za-z][\w+.:-]+:)/(?!/)")  # as pathlib leaves one
# A user and password. A careless password has a / or an @ in it, but a port is no password.
_USER = re.compile(r"(?<=://)(?:(?!\[|[^/@]*:\d*/)[^/:@]*:[^@]*(?=@))?[^/?]*@")
_AZURE = re.compile(r"(abfss?|az|wasbs?)://[^/:@]*@")  # where that is the container
# For each way to sign a URL, the parameter that holds the signature, and all that go with it.
# Any other parameter may choose the file, as ?versionId= and ?id= do.
_SIGNING = {
    "x-amz-signature": r"x-amz-.*",
    "x-goog-signature": r"x-goog-.*",
    "x-oss-signature": r"x-oss-(signature.*|credential|date|expires|security-token)",
    "signature": r"signature|expires|policy|key-pair-id|keyname|urlprefix|hash-algorithm"
    r"|(aws|oss)accesskeyid|googleaccessid|(x-amz-)?security-token",
    "sig": r"sig|s(v|s|r|rt|p|t|e|ip|pr|i|dd|es|cid|aoid|uoid|duoid)|sk(oid|tid|dutid|t|e|s|v)",
}


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def normalize(path: Any) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"a path must be a str or PathLike, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text:
        raise ValueError("a path is empty")
    if (collapsed := _COLLAPSED_URL.match(text)) and not os.path.lexists(collapsed[1]):
        text = text.replace(":/", ":///" if collapsed[1] == "file:" else "://", 1)
    if text.startswith("file://"):
        return unquote(text.removeprefix("file://").removeprefix("localhost"))
    if not is_url(url := text.strip().strip("'\"")):
        return os.path.expanduser(text)
    if "::" not in url.partition("://")[0] and re.search(r"[/?#[\]]", credentials_in(url)):
        raise ValueError(
            f"The password of {public_name(url)} has a /, ?, # or bracket. Write it as "
            "urllib.parse.quote(password, safe='') does."
        )
    return url


def absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def is_http(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def split_query(path: str) -> tuple[str, str]:
    """Elsewhere than in an HTTP URL, a ? is a wildcard."""
    head, mark, query = path.partition("?") if is_http(path) else (path, "", "")
    return head, mark + query


def credentials_in(url: str) -> str:
    """The user and password, with their @."""
    found = None if _AZURE.match(url) else _USER.search(url)
    return found[0] if found else ""


def without_credentials(text: str) -> str:
    """For a message that may quote URLs, such as a proxy's."""
    return re.sub(r"\?[^\s'\"]*=[^\s'\"]*", "?***", re.sub(r"(?<=://)[^/\s]*@", "***@", text))


def public_name(path: str) -> str:
    """The path without the parts of a URL, or of a chain of them, that can hold credentials."""
    if not is_url(path):
        return path
    name = path if _AZURE.match(path) else _USER.sub("", path)
    # Outside of HTTP a ? is a wildcard, unless a parameter follows.
    is_web = "http" in name.partition("://")[0].lower()
    return re.split("[?#]" if is_web else r"\?(?=[\w-]+=)", name)[0]


def sibling(path: str, name: str) -> str:
    head, query = split_query(path)
    return f"{head.rpartition('/')[0]}/{name}{query}"


def child(folder: str, name: str) -> str:
    head, query = split_query(folder)
    return f"{head.rstrip('/')}/{name}{query}"


def base_name(path: str) -> str:
    return split_query(path)[0].rpartition("/")[2]


def cache_name(path: str) -> str:
    """What the cache folder knows a file by: its path, less any signature."""
    head, query = split_query(path)
    parameters = [(each.partition("=")[0].lower(), each) for each in query[1:].split("&")]
    signing = "|".join(_SIGNING[name] for name, _ in parameters if name in _SIGNING)
    if not signing:
        return path
    kept = "&".join(each for name, each in parameters if not re.fullmatch(signing, name))
    return f"{head}?{kept}" if kept else head


def is_signed(path: str) -> bool:
    return cache_name(path) != path
