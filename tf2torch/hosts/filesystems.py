"""fsspec, and the file systems that are built on it: s3fs, gcsfs and adlfs."""

import contextlib
import inspect
import types
from collections.abc import Callable
from typing import Any


def options_in_url(kind: Any, url: str) -> Any:
    return kind._get_kwargs_from_urls(url)


def name_within(fs: Any, url: str) -> str:
    return str(fs._strip_protocol(url))


def parent_within(fs: Any, url: str) -> str:
    return str(fs._parent(url))


async def s3_get(fs: Any, **request: Any) -> Any:
    return await fs._call_s3("get_object", **request)


def gcs_retry_only_later_pages(fs: Any) -> None:
    retrying = type(fs)._request

    async def request(fs: Any, *arguments: Any, **keywords: Any) -> Any:
        once = inspect.unwrap(retrying)
        return await (retrying if keywords.get("pageToken") else once)(fs, *arguments, **keywords)

    fs._request = types.MethodType(request, fs)


async def gcs_get(fs: Any, path: str, headers: dict[str, str], **options: Any) -> Any:
    session, signed = await fs._set_session(), fs._get_headers(headers)
    return await session.get(fs.url(path), params=fs._get_params({}), headers=signed, **options)


def azure_retry_only_later_pages(
    fs: Any, retries: int, pause: Callable[[int], float], connect_timeout: float
) -> None:
    def settings_for(request: Any) -> dict[str, Any]:
        count = retries if "marker=" in request.http_request.url else 0
        return {**stock(request), **dict.fromkeys(["total", "connect", "read", "status"], count)}

    with contextlib.suppress(AttributeError):  # which costs only time
        policy = fs.service_client._config.retry_policy
        stock, policy.configure_retries = policy.configure_retries, settings_for
        policy.get_backoff_time = lambda settings: pause(settings["count"])
        fs.service_client._pipeline._transport.connection_config.timeout = connect_timeout


def azure_look_past_markers(fs: Any) -> None:
    """Before a search, adlfs takes an empty marker for a file, and looks no further."""

    async def never(path: str) -> bool:
        return False

    fs._isfile = never


async def azure_details(fs: Any, blobs: list[Any]) -> Any:
    return await fs._details(blobs)
