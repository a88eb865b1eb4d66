"""Threads for waiting on storage, which stop promptly when their work is no longer wanted."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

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


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int | None = None
) -> Generator[R, None, None]:
    """`map` on threads, in order, with a bounded number of results waiting."""
    pending: deque[Future[R]] = deque()
    source = iter(items)
    with thread_pool(threads) as pool:
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception as error:  # raised in its turn, after the results before it
                pending.append(Future())
                pending[-1].set_exception(error)
                break
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or 4 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
