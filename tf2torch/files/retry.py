"""Time-outs, bounded retries and secret-free errors for remote requests."""

import asyncio
import concurrent.futures
import re
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from tf2torch.errors import Tf2TorchError
from tf2torch.files.paths import public_name, split_query
from tf2torch.runtime.threads import raise_if_abandoned

T = TypeVar("T")

ATTEMPTS = 6
FIRST_PAUSE = 0.1
TIMEOUT = 60.0

_SECRET_OPTION = re.compile(r"key|secret|token|pass|auth|cred|header|cookie|sas|connection", re.I)


class RefusedError(OSError):
    """The server's answer would be the same however often it was asked."""


def run_on(loop: asyncio.AbstractEventLoop, request: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(asyncio.wait_for(request, TIMEOUT), loop)
    try:
        while not concurrent.futures.wait([future], 0.1).done:
            raise_if_abandoned()
        return future.result()
    finally:
        future.cancel()


def with_retries(
    request: Callable[[], T],
    url: str,
    options: Mapping[str, Any],
    progress: Callable[[], int] = lambda: 0,
) -> T:
    """Gives up after ATTEMPTS failures in a row that made no progress."""
    failures = 0
    while True:
        before = progress()
        try:
            return request()
        except (Tf2TorchError, concurrent.futures.CancelledError, ImportError, MemoryError):
            raise
        except Exception as error:
            failures = 0 if progress() > before else failures + 1
            final = _final_type(error)
            if final or failures == ATTEMPTS:
                tries = "" if final else f" after {ATTEMPTS} attempts"
                reason = _scrub(f"{type(error).__name__}: {error}", url, options)
                failure = (final or OSError)(f"Could not read {public_name(url)}{tries} ({reason})")
                break
        if failures:
            time.sleep(FIRST_PAUSE * 2 ** (failures - 1))
        raise_if_abandoned()
    # Raised out here, so that the backend's own exception, which can quote a signed URL, is not
    # chained to it.
    raise failure


def _final_type(error: Exception) -> type[Exception] | None:
    for kind in (FileNotFoundError, PermissionError, RefusedError, TypeError):
        if isinstance(error, kind):
            return kind
    # botocore's lack of credentials, and gcsfs's 401 and 403.
    if "Credentials" in type(error).__name__ or getattr(error, "code", None) in (401, 403):
        return PermissionError
    return PermissionError if str(error).startswith("Forbidden") else None


def _scrub(text: str, url: str, options: Mapping[str, Any]) -> str:
    parts = urlsplit(url)
    secrets = [split_query(url)[1], parts.password, parts.username, *_secrets_in(options, False)]
    for secret in filter(None, secrets):
        text = text.replace(secret, "***").replace(unquote(secret), "***")
    return re.sub(r"\?[^\s'\"]*=[^\s'\"]*", "?***", text)


def _secrets_in(value: Any, secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets_in(inner, secret or bool(_SECRET_OPTION.search(str(name))))
    elif secret and isinstance(value, str) and len(value) > 3:
        yield value
