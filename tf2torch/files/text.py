"""Small text files that describe data."""

import contextlib
import json
import zlib
from typing import Any

from tf2torch.files.location import DataFile
from tf2torch.files.storage import Storage


def read_text(file: DataFile, storage: Storage, limit: int) -> str:
    """Decodes UTF-8, or whatever a byte order mark names, whatever the locale."""
    if file.size > limit:
        raise ValueError(f"{file.name} has {file.size} bytes, and the limit for it is {limit}")
    data = storage.read(file, 0, file.size, keep=False)
    if data.startswith(b"\x1f\x8b"):  # stored with Content-Encoding: gzip
        data = _inflated(data, file, limit)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"{file.name} is not UTF-8 ({error}). Save it as UTF-8.") from None


def _inflated(data: bytes, file: DataFile, limit: int) -> bytes:
    inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
    with contextlib.suppress(zlib.error):
        data = inflater.decompress(data, limit + 1)
    if not inflater.eof or len(data) > limit:
        raise ValueError(f"{file.name} is damaged, or inflates to more than {limit} bytes")
    return data


def read_json(file: DataFile, storage: Storage, limit: int) -> Any:
    try:
        return json.loads(read_text(file, storage, limit))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{file.name} is not valid JSON: {error}") from None
