"""Waits that end when the store falls silent, or when the result is no longer wanted."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from tf2torch.runtime.threads import raise_if_abandoned

T = TypeVar("T")

_GLANCE = 0.1


def on_loop(loop: asyncio.AbstractEventLoop, request: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(request, loop)


def in_thread(request: Callable[[], T]) -> Future[T]:
    """A blocking call cannot be interrupted, but it can be left behind, at exit too."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(request())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="tf2torch-request", daemon=True).start()
    return future


def wait(
    future: Future[T], timeout: float | None = None, last_heard: Callable[[], float] | None = None
) -> T:
    """`timeout` counts from `last_heard()`, a monotonic time, or else from now."""
    began = time.monotonic()
    try:
        while not concurrent.futures.wait([future], _GLANCE).done:
            raise_if_abandoned()
            if timeout and time.monotonic() - (last_heard() if last_heard else began) > timeout:
                raise TimeoutError(f"nothing arrived for {timeout:g} seconds")
        return future.result()
    finally:
        future.cancel()


def pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    raise_if_abandoned()
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _GLANCE))
        raise_if_abandoned()


@contextlib.contextmanager
def holding(lock: "threading.Lock | threading.Semaphore") -> Iterator[None]:
    while not lock.acquire(timeout=_GLANCE):
        raise_if_abandoned()
    try:
        yield
    finally:
        lock.release()
