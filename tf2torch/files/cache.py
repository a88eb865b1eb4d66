"""The user's cache folder. Everything works without it, only more slowly."""

import contextlib
import fcntl
import hashlib
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from tf2torch.native import _core


def cache_folder() -> Path:
    if chosen := os.environ.get("TF2TORCH_CACHE"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tf2torch")


def cache_path(section: str, *key: object) -> Path:
    return cache_folder() / section / hashlib.sha256(ascii(key).encode()).hexdigest()[:40]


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
            fcntl.flock(file, fcntl.LOCK_EX)
            # Closing is not enough: a process forked meanwhile would keep the lock.
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
        yield
        if not keep:
            with contextlib.suppress(OSError):
                lock.unlink()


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
