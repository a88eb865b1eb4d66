"""The threads that read for one pass. All members of a mixture share them."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, wait
from typing import Any

from tf2torch.native import _core
from tf2torch.runtime.threads import REMOTE_THREADS, abandoned_by, may_join, own_stops, thread_pool


class Pools:
    """With no `threads`, native work runs when its result is asked for."""

    def __init__(self, threads: int) -> None:
        self.threads, self.native = threads, _core.Pool(threads)
        self.local_readers = SharedThreads(max(1, threads))
        # A reader may wait for requests, so those cannot queue behind other readers.
        self.remote_readers, self.requests = (SharedThreads(REMOTE_THREADS) for _ in range(2))


class SharedThreads:
    """They exist while anybody has borrowed them."""

    def __init__(self, count: int) -> None:
        self._count, self._borrowers, self._lock = count, 0, threading.RLock()
        self._ending = contextlib.ExitStack()

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Executor]:
        """As `thread_pool`: on leaving, what this borrower submitted is abandoned."""
        with self._lock:
            if not self._borrowers:
                self._pool = self._ending.enter_context(thread_pool(self._count))
            self._borrowers += 1
            loan, owner = _Loan(self._pool), os.getpid()
        try:
            yield loan
        finally:
            if os.getpid() == owner:
                loan.end()
                with self._lock:
                    self._borrowers -= 1
                    if not self._borrowers:
                        self._ending.close()


class _Loan(Executor):
    def __init__(self, pool: Executor) -> None:
        self._pool, self._stop = pool, threading.Event()
        self._stops = (*own_stops(), self._stop)
        self._futures: set[Future[Any]] = set()
        self._busy: set[int] = set()  # threads

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._stop.is_set():
            raise RuntimeError("cannot schedule new futures after shutdown")

        def run() -> Any:
            self._busy.add(threading.get_ident())
            try:
                with abandoned_by(*self._stops):
                    return fn(*args, **kwargs)
            finally:
                self._busy.discard(threading.get_ident())

        self._futures.add(future := self._pool.submit(run))
        future.add_done_callback(self._futures.discard)
        return future

    def end(self) -> None:
        self._stop.set()
        running = [future for future in self._futures.copy() if not future.cancel()]
        # A generator can also be let go, and so ended, on one of the pool's own threads.
        if may_join() and threading.get_ident() not in self._busy:
            wait(running)
