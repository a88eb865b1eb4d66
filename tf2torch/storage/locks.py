"""Locks between processes, held in a hidden file beside what they guard."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock  # not on first use: a worker forked during an import would hang on its lock

from tf2torch.runtime.threads import raise_if_abandoned


@contextlib.contextmanager
def locked(path: Path, mode: int = 0o600, keep: bool = False) -> Iterator[None]:
    """Goes ahead without the lock if its file cannot be made.

    That file is removed afterwards, unless the lock is one to `keep` using. So those who come next
    may overlap, and must first look at what the holder left.
    """
    lock = filelock.FileLock(path.with_name(f".{path.name[:50]}.lock"), mode=mode)
    with contextlib.suppress(OSError, NotImplementedError):
        while not lock.is_locked:
            raise_if_abandoned()  # the holder may be waiting out an outage when our loop is left
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(timeout=0.1, poll_interval=0.005)
    try:
        yield
    finally:
        if lock.is_locked and not keep:
            with contextlib.suppress(OSError):
                Path(lock.lock_file).unlink()
        lock.release()
