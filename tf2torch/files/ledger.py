"""Bounds the part of the cache folder that `cache_mb` fills. The least recently used go first."""

import contextlib
import os

from tf2torch.files.cache import cache_folder, locked

SECTION = "blocks-1"


def account(added: int, limit: int) -> None:
    """Keeps a running total, so that the folder is listed only when it is full."""
    ledger = cache_folder() / f"{SECTION}.size"
    with locked(ledger, keep=True):
        try:
            total = int(ledger.read_bytes()) + added
        except (OSError, ValueError):
            total = limit + 1
        if total > limit:
            total = _evict(limit)
        ledger.write_bytes(b"%d" % total)


def _evict(limit: int) -> int:
    kept = []
    for entry in os.scandir(cache_folder() / SECTION):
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
