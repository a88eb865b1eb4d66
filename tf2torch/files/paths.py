"""Taking paths and URLs apart."""

import re
from urllib.parse import urlsplit

_URL = re.compile(r"[A-Za-z][\w+.:-]+://")
_AZURE = ("abfs", "abfss", "az", "wasb", "wasbs")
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


def is_http(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def split_query(path: str) -> tuple[str, str]:
    """Elsewhere than in an HTTP URL, a ? is a wildcard."""
    head, mark, query = path.partition("?") if is_http(path) else (path, "", "")
    return head, mark + query


def credentials_in(url: str) -> str:
    """The user and password, with their @. In Azure's URLs, what stands there is the container."""
    parts = urlsplit(url)
    user, mark, _ = parts.netloc.rpartition("@")
    return "" if parts.scheme in _AZURE and ":" not in user else user + mark


def public_name(path: str) -> str:
    """The path without the parts of a URL that can hold credentials."""
    if not is_url(path):
        return path
    return split_query(path)[0].replace(credentials_in(path), "", 1)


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
