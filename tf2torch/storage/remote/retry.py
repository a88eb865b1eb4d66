"""When to ask again, and when to give up."""

import concurrent.futures
import random
import time
import warnings
from collections.abc import Callable
from typing import Any, Protocol, TypeVar
from urllib.parse import urlsplit

from tf2torch.errors import Tf2TorchError
from tf2torch.storage.paths import is_signed, public_name
from tf2torch.storage.remote.failures import Failure, RefusedError
from tf2torch.storage.remote.waiting import pause

T = TypeVar("T")

TIMEOUT = 60.0  # without a byte
# Any request is tried this often, unless that takes this many seconds.
ATTEMPTS = 6
BRIEF = 10.0
FIRST_PAUSE = 0.1
LONGEST_PAUSE = 10.0
FIRST_WARNING = 2.0
_BETWEEN_WARNINGS = 60.0

# Not the global generator, which is the user's to seed, and then alike in every rank.
_jitter = random.SystemRandom()
_warned_at: dict[str, float] = {}  # by host, as all of its requests fail together


class Client(Protocol):
    """Whoever made the request."""

    options: dict[str, Any]
    anonymous: str

    def disconnect(self) -> None: ...


def with_retries(
    request: Callable[[], T],
    url: str,
    client: Client,
    patience: float,
    progress: Callable[[], int] | None = None,
) -> T:
    """Goes on until `patience` seconds have passed with no progress, if the address is right.

    That is known of a read, which reports its `progress`, and of a server that names
    the time at which our quota returns.
    """
    failures, since, had_worked = 0, time.monotonic(), progress is not None
    while True:
        before = progress() if progress else 0
        try:
            return request()
        except (Tf2TorchError, concurrent.futures.CancelledError, ImportError, MemoryError):
            raise
        except Exception as error:
            # Nothing is raised in here: the backend's own exception, which can quote a signed
            # URL, would be chained to it.
            failure = Failure.of(error, url, client.options)
        has_moved = progress and progress() > before
        failures, since = (0, time.monotonic()) if has_moved else (failures + 1, since)
        waited = time.monotonic() - since
        if failure.found_no_credentials and (had_worked or waited < BRIEF) and failures < ATTEMPTS:
            client.disconnect()  # a client that has found none does not look again
        elif failure.final and not (
            had_worked and failure.may_be_stale_token and failures < ATTEMPTS
        ):
            advice = _advice(failure.final, url, client)
            raise failure.final(f"Could not read {public_name(url)} ({failure.reason}){advice}")
        has_time = failure.is_rationed and 0 < failure.retry_after <= patience
        is_outage = failure.may_be_outage and (had_worked or has_time)
        least = patience if patience and is_outage else 0.0
        left = (least if failures >= ATTEMPTS else max(least, BRIEF)) - waited
        if failures > 1 and left <= 0 and not failure.found_no_credentials:
            advice = ". To wait longer, raise retry_seconds." if is_outage else ""
            raise OSError(
                f"Could not read {public_name(url)} after {failures} attempts in {waited:.0f} s "
                f"({failure.reason}){advice}"
            )
        delay = min(backoff(failures) + failure.retry_after, left)
        if least and waited + delay >= FIRST_WARNING:
            _warn(url, failure.reason, waited, left)
        pause(delay)


def backoff(failures: int) -> float:
    if not failures:
        return 0
    return min(FIRST_PAUSE * 2.0 ** min(failures - 1, 30), LONGEST_PAUSE) * _jitter.uniform(0.5, 1)


def _warn(url: str, reason: str, waited: float, left: float) -> None:
    host, now = urlsplit(public_name(url)).netloc, time.monotonic()
    if host in _warned_at and now - _warned_at[host] < _BETWEEN_WARNINGS:
        return
    _warned_at[host] = now
    # The time also keeps Python from hiding a later outage's warning as a repeat.
    began = time.strftime("%H:%M:%S", time.localtime(time.time() - waited))
    warnings.warn(
        f"Reading {public_name(url)} has failed since {began} ({reason}). Trying for another "
        f"{max(left, 0):.0f} s; retry_seconds sets how long.",
        stacklevel=1,
    )


def _advice(final: type[Exception], url: str, client: Client) -> str:
    if final in (PermissionError, RefusedError) and is_signed(url):
        return ". If its signature has expired, sign it again."
    if final is PermissionError and client.anonymous:
        return (
            f". Check the credentials, or for public data pass storage_options={client.anonymous}."
        )
    return ""
