"""A new file under a hidden name. It is compressed and stored while the caller makes more."""

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from isal import isal_zlib

from tf2torch.runtime.threads import may_join
from tf2torch.storage.publish import create, hidden_name

WINDOW_BITS = {"gzip": 31, "zlib": 15}
THREAD_NAME = "tf2torch-write"

_PIECE = 1 << 20
_WORTH_SYNCING = 8 << 20


class HiddenFile:
    """It lies beside `path`, by default with its mode. `size` is before any compression."""

    def __init__(self, path: str, compression: str | None, mode: int | None = None) -> None:
        self.name, self.size = hidden_name(path, "tmp"), 0
        bits = WINDOW_BITS[compression] if compression else None
        self._compressor = isal_zlib.compressobj(2, wbits=bits) if bits else None
        self._file, self._pending = create(self.name, mode, path), bytearray()
        self._threads, self._synced = ThreadPoolExecutor(2, THREAD_NAME), 0
        self._storing: Future[None] | None = None
        self._syncing: Future[None] | None = None
        # A mounted bucket, which has no device number, may end its upload at the first fsync.
        self._is_on_disk = os.major(os.fstat(self._file.fileno()).st_dev) != 0

    def write(self, data: bytes | memoryview) -> None:
        """`data` must never change. An error may be that of an earlier call."""
        self.size += len(data)
        if len(self._pending) + len(data) < _PIECE:
            self._pending += data
            return
        pending, self._pending = self._pending, bytearray()
        self._storing = self._after(self._storing, lambda: self._store(pending, data))
        is_due = self._is_on_disk and self.size - self._synced > _WORTH_SYNCING
        if is_due and (not self._syncing or self._syncing.done()):
            self._synced = self.size
            self._syncing = self._after(self._syncing, lambda: os.fsync(self._file.fileno()))

    def _after(self, earlier: Future[None] | None, work: Callable[[], None]) -> Future[None] | None:
        if earlier:
            earlier.result()
        try:
            return self._threads.submit(work)
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
        work()  # Python takes no new task while it exits
        return None

    def _store(self, *parts: bytes | bytearray | memoryview) -> None:
        for part in parts:
            self._put(self._compressor.compress(part) if self._compressor else part)

    def _put(self, data: bytes | bytearray | memoryview) -> None:
        """With no buffer, which a forked child would write a second time."""
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._file.fileno(), rest) :]

    def _end_threads(self) -> set[Future[None]]:
        self._threads.shutdown(may_join())
        return wait(filter(None, [self._storing, self._syncing])).done

    def finish(self) -> None:
        """Closes the file, once all of it is on the disk."""
        futures = self._end_threads()
        with self._file:
            for future in futures:
                future.result()
            self._store(self._pending)
            if self._compressor:
                self._put(self._compressor.flush())
            os.fsync(self._file.fileno())

    def discard(self) -> None:
        self._end_threads()
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            os.unlink(self.name)
