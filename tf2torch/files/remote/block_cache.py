"""A size-bounded local copy of remote data, shared by a machine's processes."""

import functools
import warnings
from collections.abc import Callable

from tf2torch.files.cache import cache_path
from tf2torch.files.ledger import BLOCKS, cached_within
from tf2torch.files.location import DataFile

_BLOCK = 1 << 20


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
        build = functools.partial(download, at, min(_BLOCK, file.size - at))
        block = cached_within(limit, cache_path(BLOCKS, *file.version, at), build)
        parts.append(block[max(0, start - at) : start + size - at])
    return b"".join(parts)
