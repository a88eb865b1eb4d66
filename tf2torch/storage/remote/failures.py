"""What a failed request's exception means, in words that hold no secret."""

import contextlib
import datetime
import email.utils
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from tf2torch.storage.paths import credentials_in, split_query, without_credentials

_SECRET_OPTION = re.compile(r"key|secret|token|pass|auth|cred|header|cookie|sas|connection", re.I)
_MISTAKES = (ValueError, NotImplementedError, AttributeError)
# S3, and the service that gives out its credentials, send these with status 400.
_TRANSIENT_CODE = re.compile(
    r"RequestTimeout|Throttl|RequestLimit|TooManyRequests|IDPCommunication"
)


class RefusedError(OSError):
    """The server's answer would be the same however often it was asked."""


_FINAL = (
    FileNotFoundError,
    NotADirectoryError,
    IsADirectoryError,
    PermissionError,
    RefusedError,
    TypeError,
)


class StatusError(OSError):
    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(f"HTTP {status}")
        self.status, self.headers = status, headers


class Reply(NamedTuple):
    """The response behind an exception."""

    status: int
    headers: Mapping[str, str]
    code: str | None = None


class Failure(NamedTuple):
    reason: str
    final: type[Exception] | None  # what to raise, unless asking again may help
    retry_after: float
    is_rationed: bool  # the server takes no more of our requests until then
    may_be_outage: bool
    may_be_stale_token: bool  # one can expire on its way; the client library then sends a new one
    found_no_credentials: bool  # which is also what botocore says if its look-up was throttled

    @classmethod
    def of(cls, error: Exception, url: str, options: Mapping[str, Any]) -> "Failure":
        final, reply = _final_type(error), reply_behind(error)
        return cls(
            _describe(error, url, options),
            final,
            _retry_after(error),
            is_rationed=reply is not None and reply.status == 429,
            may_be_outage=not (final or isinstance(error, _MISTAKES)),
            may_be_stale_token=reply is not None and reply.status == 401,
            found_no_credentials=type(error).__name__ == "NoCredentialsError",
        )


def reply_behind(error: BaseException) -> Reply | None:
    """Each client library keeps it in a place of its own."""
    response = getattr(error.__cause__ or error, "response", None)
    if isinstance(response, dict):  # botocore's, which s3fs wraps
        described = response.get("ResponseMetadata", {})
        status, headers = described.get("HTTPStatusCode"), described.get("HTTPHeaders", {})
        return Reply(status, headers, response.get("Error", {}).get("Code")) if status else None
    if error.__cause__ and type(error).__module__.startswith("aiohttp"):
        return None  # a response that broke off, to which aiohttp gives a status of 400
    response = getattr(error, "response", None)
    for holder, name in (response, "status_code"), (error, "status"), (error, "code"):
        status = getattr(holder, name, None)
        if isinstance(status, int) and 300 <= status < 600:
            return Reply(status, getattr(holder, "headers", None) or {})
    return None


def is_transient_status(status: int) -> bool:
    return status in (408, 429) or status >= 500


def _final_type(error: Exception) -> type[Exception] | None:
    for kind in _FINAL:
        if isinstance(error, kind):
            return kind
    if getattr(error.__cause__, "retryable", False):  # Google's service for tokens is down
        return None
    if reply := reply_behind(error):
        if is_transient_status(reply.status) or _TRANSIENT_CODE.match(reply.code or ""):
            return None
        if reply.status in (401, 403):
            return PermissionError
        return FileNotFoundError if reply.status in (404, 410) else RefusedError
    # botocore's lack of credentials, and gcsfs's 403.
    if "Credentials" in type(error).__name__ or str(error).startswith("Forbidden"):
        return PermissionError
    return None


def _retry_after(error: Exception) -> float:
    """The seconds that the server asked us to wait; 0 if it did not."""
    reply = reply_behind(error)
    if reply is None:
        return 0
    # The Hub says when its window ends, also in replies that have nothing to do with that.
    window = re.search(r"\bt=(\d+)", reply.headers.get("ratelimit", "") * (reply.status == 429))
    asked = reply.headers.get("retry-after", window[1] if window else "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", asked):
        return float(asked)
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        due = email.utils.parsedate_to_datetime(asked)
        return max(0, (due - datetime.datetime.now(datetime.timezone.utc)).total_seconds())
    return 0


def _describe(error: Exception, url: str, options: Mapping[str, Any]) -> str:
    text = str(error) if isinstance(error, StatusError) else f"{type(error).__name__}: {error}"
    secrets = [split_query(url)[1], *_secrets_in(options, False)]
    if credentials_in(url):
        secrets += [urlsplit(url).password or "", urlsplit(url).username or ""]
    for secret in filter(None, secrets):
        text = text.replace(secret, "***").replace(unquote(secret), "***")
    return without_credentials(text)


def _secrets_in(value: Any, secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets_in(inner, secret or bool(_SECRET_OPTION.search(str(name))))
    elif secret and isinstance(value, str) and len(value) > 3 and value != "anon":
        yield value
