"""Small text files that describe data."""

import gzip
import io
import json
import zlib
from typing import Any

from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile


def _read(file: DataFile, storage: Storage, limit: int) -> bytes:
    data = storage.read(file, 0, limit + 1, keep=False)
    if data.startswith(b"\x1f\x8b"):  # stored with Content-Encoding: gzip
        try:
            data = gzip.open(io.BytesIO(data)).read(limit + 1)  # noqa: SIM115
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{file.name} is damaged: {error}") from None
    if len(data) > limit:
        raise ValueError(f"{file.name} is too large: the limit for it is {limit} bytes")
    return data


def read_lines(file: DataFile, storage: Storage, limit: int) -> list[str]:
    try:
        return list(io.TextIOWrapper(io.BytesIO(_read(file, storage, limit)), "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{file.name} is not UTF-8 ({error}). Save it as UTF-8.") from None


def read_json(file: DataFile, storage: Storage, limit: int) -> Any:
    try:
        return json.loads(_read(file, storage, limit))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{file.name} is not valid JSON in UTF-8: {error}") from None
