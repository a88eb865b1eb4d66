"""Threads for waiting on storage, which stop promptly when their work is no longer wanted."""

import contextlib
import gc
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

from tf2torch.hosts.python import before_threads_are_joined

REMOTE_THREADS = 32

_local = threading.local()


def _note_collecting(phase: str, _: object) -> None:
    _local.is_collecting = phase == "start"


gc.callbacks.append(_note_collecting)


def may_join() -> bool:
    """False within the garbage collector, which can run while `threading` holds its own locks."""
    return not getattr(_local, "is_collecting", False)


# Python joins a pool's threads before it closes the generator that owns the pool.
_exiting = threading.Event()
before_threads_are_joined(_exiting.set)

_process_stops: list[Callable[[], bool]] = []


def abandon_all_when(is_over: Callable[[], bool]) -> None:
    """Once `is_over()`, no thread's reads are wanted."""
    _process_stops.append(is_over)


def own_stops() -> tuple[threading.Event, ...]:
    """The events that abandon this thread's work."""
    return getattr(_local, "stops", ())


def raise_if_abandoned() -> None:
    """Long reads call this, so that leaving a loop does not wait for them."""
    if any(stop.is_set() for stop in own_stops()) or any(is_over() for is_over in _process_stops):
        raise CancelledError


@contextlib.contextmanager
def abandoned_by(*stops: threading.Event) -> Iterator[None]:
    _local.stops = (*(earlier := own_stops()), *stops)
    try:
        yield
    finally:
        _local.stops = earlier


@contextlib.contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    stop, owner = threading.Event(), os.getpid()
    stops = (*own_stops(), stop, _exiting)
    members: set[int] = set()

    def join() -> None:
        _local.stops = stops
        members.add(threading.get_ident())

    pool = ThreadPoolExecutor(threads, "tf2torch-read", initializer=join)
    is_exiting = _exiting.is_set  # by then the threads are joined, and this module may be emptied
    try:
        yield pool
    finally:
        if not is_exiting() and os.getpid() == owner:
            stop.set()
            # A generator can also be let go, and so ended, on one of the pool's own threads.
            wait = may_join() and threading.get_ident() not in members
            pool.shutdown(wait, cancel_futures=True)
