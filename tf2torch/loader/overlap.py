"""Gets the next batches onto the device while the loop works on this one."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from tf2torch.dataset.source import Items
from tf2torch.device.transfer import Transfer, move_now
from tf2torch.loader.prefetch import Prefetcher
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.threads import thread_pool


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
