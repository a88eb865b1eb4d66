"""A size-bounded local copy of remote data, shared by a machine's processes."""

import contextlib
import os
import warnings
from collections.abc import Callable

from tf2torch.files.cache import cache_folder, cache_path, cached, locked
from tf2torch.files.location import DataFile

_BLOCK = 1 << 20
_SECTION = "blocks-1"


def read_through_cache(
    download: Callable[[int, int], bytes], file: DataFile, start: int, size: int, limit: int
) -> bytes:
    if not file.stamp:
        store = "/".join(file.name.split("/")[:3])
        warnings.warn(
            f"cache_mb keeps nothing from {store}, which gives no ETag or modification time by "
            "which to tell a replaced file. Have it send one, or copy the files to a local disk.",
            stacklevel=1,
        )
        return download(start, size)
    parts = []
    for at in range(start - start % _BLOCK, start + size, _BLOCK):
        block = _block(download, file, at, limit)
        parts.append(block[max(0, start - at) : start + size - at])
    return b"".join(parts)


def _block(download: Callable[[int, int], bytes], file: DataFile, at: int, limit: int) -> bytes:
    path = cache_path(_SECTION, *file.version, at)
    downloaded = False

    def build() -> bytes:
        nonlocal downloaded
        downloaded = True
        return download(at, min(_BLOCK, file.size - at))

    block = cached(path, build)
    with contextlib.suppress(OSError):
        if downloaded:
            _account(os.path.getsize(path), limit)
        else:
            os.utime(path)
    return block


def _account(added: int, limit: int) -> None:
    """Keeps a running total, so that the folder is listed only when it is full."""
    ledger = cache_folder() / f"{_SECTION}.size"
    with locked(ledger, keep=True):
        try:
            total = int(ledger.read_bytes()) + added
        except (OSError, ValueError):
            total = limit + 1
        if total > limit:
            total = _evict(limit)
        ledger.write_bytes(b"%d" % total)


def _evict(limit: int) -> int:
    blocks = []
    for entry in os.scandir(cache_folder() / _SECTION):
        if not entry.name.startswith("."):
            with contextlib.suppress(OSError):
                blocks.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = sum(size for _, size, _ in blocks)
    target = limit if total <= limit else limit * 9 // 10
    for _, size, path in sorted(blocks):
        if total <= target:
            break
        with contextlib.suppress(OSError):
            os.unlink(path)
        total -= size
    return total
