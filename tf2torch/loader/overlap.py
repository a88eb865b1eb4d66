"""Gets the next batches onto the device while the loop works on this one."""

import contextlib
import itertools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from typing import Any

from tf2torch.device.transfer import Transfer, move_now
from tf2torch.engine.source import Items
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.threads import abandoned_by, may_join, thread_pool

# The iterator can be stuck in a read, which must not make leaving the loop hang too.
_PATIENCE = 10.0
_END = object()


def drawn_in_background(
    items: Items, transfer: Transfer, depth: int, interrupt: Callable[[], object]
) -> Items:
    """For items that take none of the user's code to make. `interrupt` ends a wait for one."""

    def copying() -> Items:
        with contextlib.closing(items):
            transfer.enter_thread()
            for step, item in items:
                yield step, transfer.start(item)

    with contextlib.closing(Prefetcher(copying(), depth, interrupt)) as ahead:
        for step, started in ahead:
            yield step, transfer.finish(started)
            del started  # or the device would hold one more batch


def copied_in_loop(items: Items, transfer: Transfer, depth: int) -> Items:
    """For items that native threads make. Queuing their copies costs less than sharing the GIL."""

    def copying() -> Items:
        for step, item in items:
            started = transfer.start(item)
            del item
            yield step, started
            del started

    with contextlib.closing(items):
        for step, started in keep_ahead(copying(), depth):
            yield step, transfer.finish(started)
            del started  # or the device would hold one more batch


def drawn_in_loop(items: Items, transfer: Transfer, depth: int) -> Items:
    """Draws in the loop's own thread, so that the user's code and the step keep one order.

    Only the copies are made in another. The first batch comes alone, so a peek draws no more.
    """
    if not (depth and transfer.overlaps):
        with contextlib.closing(items):
            for step, item in items:
                yield step, move_now(item, transfer.device)
                del item
        return
    with contextlib.closing(items), thread_pool(1) as pool:
        pool.submit(transfer.enter_thread).result()

        def copying() -> Iterator[tuple[int, Future[Any]]]:
            for step, item in items:
                started = pool.submit(transfer.start, item)
                del item
                yield step, started
                started.exception()  # waits, as the source may refill that memory for its next
                del started

        copies = copying()
        for step, started in itertools.chain(
            itertools.islice(copies, 1), keep_ahead(copies, depth)
        ):
            yield step, transfer.finish(started.result())
            del started  # or the device would hold one more batch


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
