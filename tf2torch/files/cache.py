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

from tf2torch.files.location import DataFile
from tf2torch.files.locks import locked
from tf2torch.files.output import replacing
from tf2torch.native import _core

# File times advance in steps: on Linux those of its coarse clock, which `time` has no name for.
_FINE_TICK = time.clock_getres(5) if sys.platform == "linux" else 0.0
_WHOLE_TICK = 1.0
_NAME_LENGTH = 40


def cache_folder() -> Path:
    if chosen := os.environ.get("TF2TORCH_CACHE"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tf2torch")


def cache_path(section: str, *key: object) -> Path:
    return cache_folder() / section / hashlib.sha256(ascii(key).encode()).hexdigest()[:_NAME_LENGTH]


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
        if not section.is_dir():
            section.mkdir(0o700)
            _remove_older(section)
        if section.stat().st_mode & 0o777 != mode & 0o777:
            section.chmod(mode)
    return mode & 0o666


def _shared_mode(folder: os.stat_result) -> int:
    """Whoever may write to the cache folder shares it, unless it is a scratch area like /tmp."""
    if folder.st_mode & stat.S_ISVTX and folder.st_uid != os.getuid():
        return 0o700
    group = stat.S_IRWXG if folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else 0
    others = stat.S_IRWXO if folder.st_mode & stat.S_IWOTH else 0
    return 0o700 | group | others | folder.st_mode & stat.S_ISGID


def _remove_older(section: Path) -> None:
    """Nothing else would evict an earlier version's entries."""
    kind, _, version = section.name.rpartition("-")
    for older in (section.with_name(f"{kind}-{number}") for number in range(1, int(version))):
        # The cache folder may be one that holds other things too.
        if all(len(entry.name) == _NAME_LENGTH for entry in older.glob("[!.]*")):
            shutil.rmtree(older, ignore_errors=True)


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
    with making(path):
        if (data := _load(path)) is None:
            data = build()
            store(path, _checksum(data) + data)
    return data
