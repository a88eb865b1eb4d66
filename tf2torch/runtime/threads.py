"""Threads for waiting on storage, which stop promptly when their work is no longer wanted."""

import contextlib
import os
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

REMOTE_THREADS = 32

_local = threading.local()


def raise_if_abandoned() -> None:
    """Long reads call this, so that leaving a loop does not wait for them."""
    if any(stop.is_set() for stop in getattr(_local, "stops", ())):
        raise CancelledError


@contextlib.contextmanager
def abandoned_by(*stops: threading.Event) -> Iterator[None]:
    _local.stops = stops
    try:
        yield
    finally:
        _local.stops = ()


@contextlib.contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    stop, owner = threading.Event(), os.getpid()
    stops = (*getattr(_local, "stops", ()), stop)
    members: set[int] = set()

    def join() -> None:
        _local.stops = stops
        members.add(threading.get_ident())

    pool = ThreadPoolExecutor(threads, "tf2torch-read", initializer=join)
    try:
        yield pool
    finally:
        if os.getpid() == owner:
            stop.set()
            # The garbage collector can end a generator on one of the pool's own threads.
            pool.shutdown(wait=threading.get_ident() not in members, cancel_futures=True)
