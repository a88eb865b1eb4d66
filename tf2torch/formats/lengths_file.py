"""The file beside the data that holds how many values some features have in each record.

docs/architecture.md gives the layout.
"""

import io
import json
import warnings
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf2torch.formats.tfrecord.index.indexer import MarkOf, is_same_file
from tf2torch.order.groups import Lengths
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.threads import REMOTE_THREADS
from tf2torch.storage.access import Storage, is_refusal
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name, sibling

VERSION = 1
NAME = "tf2torch.lengths.index"  # every release passes over a name that ends so

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)


class FileLengths(NamedTuple):
    """What is known of one data file. The first three tell whether it is still that file."""

    size: int
    stamp: str
    tail: int
    by_key: dict[str, Lengths]


def encode(files: Mapping[str, FileLengths]) -> bytes:
    table, out = {}, io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, (name, entry) in enumerate(files.items()):
            table[name] = {**entry._asdict(), "by_key": {}}
            for place, (key, lengths) in enumerate(entry.by_key.items()):
                table[name]["by_key"][key] = member = f"{number}.{place}"
                archive.writestr(member, lengths.astype("<u4").tobytes())
        archive.writestr("table.json", json.dumps({"version": VERSION, "files": table}))
    return out.getvalue()


def read(
    path: str, storage: Storage, keys: Sequence[str] | None = None, insist: bool = False
) -> dict[str, FileLengths]:
    """By file name, with those of `keys` that are there. Empty if there is no usable file.

    With `insist`, a look-up that gets no answer is an error.
    """
    try:
        file = storage.file_at(path)
    except OSError as error:  # servers refuse a name that they do not know in many ways
        if insist and not is_refusal(error):
            raise
        return {}
    if file is None:
        return {}
    data = storage.read(file, 0, file.size, keep=False)
    try:
        return _decode(data, keys)
    except _DAMAGE as error:
        advice = "Write it again with 'tf2torch index --lengths KEY'."
        warnings.warn(f"Ignoring the lengths in {file.name}: {error}. {advice}", stacklevel=2)
        return {}


def _decode(data: bytes, keys: Sequence[str] | None) -> dict[str, FileLengths]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        table = json.loads(archive.read("table.json"))
        if table["version"] != VERSION:
            raise ValueError(f"its version is {table['version']}, and this release reads {VERSION}")
        return {
            name: FileLengths(**fields)._replace(
                by_key={
                    key: np.frombuffer(archive.read(member), "<u4")
                    for key, member in dict(fields["by_key"]).items()
                    if keys is None or key in keys
                }
            )
            for name, fields in dict(table["files"]).items()
        }


def stored_lengths(
    files: Sequence[DataFile], storage: Storage, keys: Sequence[str], mark_of: MarkOf, skip: bool
) -> list[dict[str, Lengths]]:
    """For each file, those of `keys` that were stored for it as it is now."""
    paths = dict.fromkeys(sibling(file.path, NAME) for file in files)
    threads = REMOTE_THREADS if files[0].remote else 1
    # A scan gives a skipped record no length, so all ranks must scan, or none.
    found = map_ahead(lambda path: read(path, storage, keys, insist=skip), paths, threads)
    tables = dict(zip(paths, found, strict=True))

    def of(file: DataFile) -> dict[str, Lengths]:
        entry = tables[sibling(file.path, NAME)].get(base_name(file.path))
        fresh = entry and entry.by_key and is_same_file(file, storage, *entry[:3], mark_of)
        return entry.by_key if entry and fresh else {}

    return list(map_ahead(of, files, threads))
