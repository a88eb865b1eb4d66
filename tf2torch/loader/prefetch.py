"""Runs an iterator in a background thread."""

import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable, Generator
from typing import Any

from tf2torch.runtime.threads import abandoned_by, may_join

# The iterator can be stuck in a read, which must not make leaving the loop hang too.
_PATIENCE = 10.0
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
