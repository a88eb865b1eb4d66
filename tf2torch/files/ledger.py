"""Bounds a section of the cache folder. The least recently used entries go first."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from tf2torch.files.cache import cached, making, writing

BLOCKS = "blocks-2"  # the section that `cache_mb` fills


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
