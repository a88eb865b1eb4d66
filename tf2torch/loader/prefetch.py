"""Runs an iterator in a background thread."""

import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable, Generator
from typing import Any

from tf2torch.runtime.threads import abandoned_by, may_join, raise_if_abandoned

# The iterator can be stuck in the user's own code, which must not make leaving the loop hang too.
_PATIENCE = 10.0
_GLANCE = 0.1
_END = object()


class Prefetcher:
    """Keeps `depth` items ready. `interrupt` wakes an iterator that is waiting for one."""

    def __init__(
        self, items: Generator[Any, None, None], depth: int, interrupt: Callable[[], object]
    ) -> None:
        self._ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(depth):
            self._room.put(None)
        stop = threading.Event()
        arguments = items, self._ready, self._room, stop
        thread = threading.Thread(None, _produce, "tf2torch-prefetch", arguments, daemon=True)
        # Also runs at exit: a thread that is in native code when Python ends aborts the process.
        self.close = weakref.finalize(self, _stop, thread, self._room, stop, interrupt, os.getpid())
        thread.start()

    def __iter__(self) -> "Prefetcher":
        return self

    def __next__(self) -> Any:
        item, error = self._ready.get()
        if error is not None:
            try:
                raise error
            finally:
                del error  # or its traceback would keep this frame, and so itself, alive
        if item is _END:
            raise StopIteration
        self._room.put(None)
        return item


def make_interruptible(iterator: Any) -> None:
    """Lets a `Prefetcher` close while a stock DataLoader's iterator waits for a stalled worker."""
    try_get = getattr(type(iterator), "_try_get_data", None)
    if try_get is None or getattr(iterator, "_timeout", None) != 0:
        return
    owner = weakref.proxy(iterator)  # a cycle would delay the end of its workers

    def glance(timeout: float = _GLANCE) -> Any:
        """With no time-out of the user's, torch calls this until there is a batch."""
        raise_if_abandoned()
        return try_get(owner, _GLANCE)

    iterator._try_get_data = glance  # noqa: SLF001


def _produce(
    items: Generator[Any, None, None],
    ready: "queue.SimpleQueue[Any]",
    room: "queue.SimpleQueue[None]",
    stop: threading.Event,
) -> None:
    try:
        with abandoned_by(stop), contextlib.closing(items):
            while True:
                room.get()
                if stop.is_set() or (item := next(items, _END)) is _END:
                    break
                ready.put((item, None))
                del item
        ready.put((_END, None))
    except BaseException as error:
        ready.put((None, error))


def _stop(
    thread: threading.Thread,
    room: "queue.SimpleQueue[None]",
    stop: threading.Event,
    interrupt: Callable[[], object],
    owner: int,
) -> None:
    if os.getpid() != owner:
        return
    stop.set()
    room.put(None)
    interrupt()
    if may_join() and thread.is_alive() and thread is not threading.current_thread():
        thread.join(_PATIENCE)
