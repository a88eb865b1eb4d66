"""The user's cache folder. Everything works without it, only more slowly."""

import contextlib
import fcntl
import hashlib
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from tf2torch.files.location import DataFile
from tf2torch.native import _core
from tf2torch.runtime.threads import raise_if_abandoned

# File times advance in steps: on Linux those of its coarse clock, which `time` has no name for.
_FINE_TICK = time.clock_getres(5) if sys.platform == "linux" else 0.0
_WHOLE_TICK = 1.0


def cache_folder() -> Path:
    if chosen := os.environ.get("TF2TORCH_CACHE"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tf2torch")


def cache_path(section: str, *key: object) -> Path:
    return cache_folder() / section / hashlib.sha256(ascii(key).encode()).hexdigest()[:40]


def wait_until_settled(file: DataFile) -> None:
    """To be called before reading what will be cached under `file.version`.

    Within one step of the file system's clock, a second change leaves the version as it is.
    """
    if file.remote:
        return
    changed = file.status[0] if file.status else int(file.stamp)
    tick = _FINE_TICK + (0 if changed % 10**9 else _WHOLE_TICK)
    if 0 <= (age := (time.time_ns() - changed) / 1e9) < tick:
        time.sleep(tick - age)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A hidden file that takes the name `path` only if the block succeeds."""
    folder, name = os.path.split(os.path.abspath(path))
    temporary = os.path.join(folder, f".{name[:100]}.{secrets.token_hex(6)}.tmp")
    owner = os.getpid()
    try:
        with open(temporary, "xb") as file:
            yield file
        os.replace(temporary, os.path.join(folder, name))
    except BaseException:
        if os.getpid() == owner:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
        raise


def store(path: Path, data: bytes) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(data)
    except OSError:
        return False
    return True


@contextlib.contextmanager
def locked(path: Path, keep: bool = False) -> Iterator[None]:
    """Keeps racing processes from all doing the same work. Correctness never rests on it.

    The lock file is removed afterwards, unless the lock is one to `keep` using.
    """
    lock = path.with_name(f".{path.name}.lock")
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(open(lock, "ab"))
            _acquire(file)
            # Closing is not enough: a process forked meanwhile would keep the lock.
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
        yield
        if not keep:
            with contextlib.suppress(OSError):
                lock.unlink()


def _acquire(lock: BinaryIO) -> None:
    """Polls, as the holder may be waiting out an outage when our own loop is left."""
    pause = 0.001
    while True:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        raise_if_abandoned()
        time.sleep(pause)
        pause = min(1.5 * pause, 0.05)


def _load(path: Path) -> bytes | None:
    try:
        with open(path, "rb") as file:
            checksum, data = file.read(4), file.read()
    except OSError:
        return None
    return data if checksum == _checksum(data) else None


def _checksum(data: bytes) -> bytes:
    return _core.crc32c(data).to_bytes(4, "little")


def cached(path: Path, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, computed once for all of a machine's processes."""
    if (data := _load(path)) is not None:
        return data
    with locked(path):
        if (data := _load(path)) is None:
            data = build()
            store(path, _checksum(data) + data)
    return data
