"""The user's cache folder. Everything works without it, only more slowly.

It holds records and their values, so what we make there is private unless the folder's owner has
let others write to it. Each kind of entry has a *section*, a subfolder named "kind-version".
"""

import contextlib
import hashlib
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from tf2torch.native import _core
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.locks import locked
from tf2torch.storage.publish import replacing

# File times advance in steps: on Linux those of its coarse clock, which `time` has no name for.
_FINE_TICK = time.clock_getres(5) if sys.platform == "linux" else 0.0
_WHOLE_TICK = 1.0
_NAME_LENGTH = 40
_RETIRED = ("blocks-1", "measured-1", "sample-1")  # sections that nothing else would evict
BLOCKS = "blocks-2"  # the section that `cache_mb` fills


def cache_folder() -> Path:
    if selected := os.environ.get("TF2TORCH_CACHE"):
        return Path(os.path.expanduser(selected))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tf2torch")


def cache_path(section: str, *parts: object) -> Path:
    name = hashlib.sha256(ascii(parts).encode()).hexdigest()[:_NAME_LENGTH]
    return cache_folder() / section / name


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


def _prepare(section: Path) -> int:
    """Makes the section if it can, and returns the mode for files in it."""
    mode = 0o700
    with contextlib.suppress(OSError):
        section.parent.mkdir(0o700, parents=True, exist_ok=True)
        mode = _shared_mode(section.parent.stat())
        if not section.is_dir() or section.stat().st_mode & 0o777 != mode & 0o777:
            section.mkdir(0o700, exist_ok=True)
            _remove_retired(section.parent)
            section.chmod(mode)
    return mode & 0o666


def _shared_mode(folder: os.stat_result) -> int:
    """Whoever may write to the cache folder shares it, unless it is a scratch area like /tmp."""
    if folder.st_mode & stat.S_ISVTX and folder.st_uid != os.getuid():
        return 0o700
    group = stat.S_IRWXG if folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else 0
    others = stat.S_IRWXO if folder.st_mode & stat.S_IWOTH else 0
    return 0o700 | group | others | folder.st_mode & stat.S_ISGID


def _remove_retired(folder: Path) -> None:
    for section in (folder / name for name in _RETIRED):
        # The cache folder may be one that holds other things too.
        if all(len(entry.name) == _NAME_LENGTH for entry in section.glob("[!.]*")):
            shutil.rmtree(section, ignore_errors=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    with replacing(path, _prepare(path.parent)) as file:
        yield file


def making(path: Path, keep: bool = False) -> contextlib.AbstractContextManager[None]:
    """Keeps racing processes from all doing the same work. Correctness never rests on it."""
    return locked(path, _prepare(path.parent), keep)


def store(path: Path, data: bytes) -> bool:
    try:
        with writing(path) as file:
            file.write(data)
    except OSError:
        return False
    return True


def store_within(limit: int, path: Path, data: bytes) -> None:
    """`store`, in a section of at most `limit` bytes."""
    with contextlib.suppress(OSError):
        if store(path, data):
            account(path, limit)


def keep(path: Path, data: bytes, limit: int | None = None) -> None:
    """For `recall`, perhaps in a section of at most `limit` bytes."""
    if limit is None:
        store(path, _checksum(data) + data)
    else:
        store_within(limit, path, _checksum(data) + data)


def recall(path: Path) -> bytes | None:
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
    if (data := recall(path)) is not None:
        return data
    with making(path):
        if (data := recall(path)) is None:
            keep(path, data := build())
    return data


def cached_within(limit: int, path: Path, build: Callable[[], bytes]) -> bytes:
    """`cached`, in a section of at most `limit` bytes."""
    is_new = False

    def noted() -> bytes:
        nonlocal is_new
        is_new = True
        return build()

    data = cached(path, noted)
    with contextlib.suppress(OSError):
        if is_new:
            account(path, limit)
        else:
            os.utime(path)
    return data


def account(added: Path, limit: int) -> None:
    """Keeps a running total, so that the section is listed only when it is full."""
    ledger, size = added.with_name(".size"), added.stat().st_size
    with making(ledger, keep=True):
        try:
            total = int(ledger.read_bytes()) + size
        except (OSError, ValueError):
            total = limit + 1
        with writing(ledger) as file:
            file.write(b"%d" % (total if total <= limit else _evict(added.parent, limit)))


def _evict(section: Path, limit: int) -> int:
    kept = []
    for entry in os.scandir(section):
        if not entry.name.startswith("."):
            with contextlib.suppress(OSError):
                kept.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = sum(size for _, size, _ in kept)
    target = limit if total <= limit else limit * 9 // 10
    for _, size, path in sorted(kept):
        if total <= target:
            break
        with contextlib.suppress(OSError):
            os.unlink(path)
        total -= size
    return total
