"""Turns every spelling of `paths` into a list of files."""

import os
import re
import warnings
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from tf2torch.files.location import DataFile
from tf2torch.files.paths import base_name, is_url, public_name, split_query
from tf2torch.files.storage import Storage
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.threads import REMOTE_THREADS

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

# Only names decide, never contents: a shard too damaged to recognise must not pass for a sidecar.
_SIDECAR = re.compile(
    r"""\..* | _(SUCCESS|metadata|common_metadata|committed_.*|started_.*|temporary)
      | (README|LICEN[CS]E|NOTICE|Thumbs\.db|desktop\.ini) | .*(_stats\.pb|_\$folder\$)
      | .*\.(crc|json|idx|index|tfindex|spec|pbtxt|txt|md|ya?ml|md5|sha256|log|py|html)
      | schema\.(pb|proto)""",
    re.VERBOSE,
)
_SHARD_SET = re.compile(r"(.*/[^/]*)@(\d+)(\.[^/]*)?")


def normalize(path: Any) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"a path must be a str or PathLike, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text:
        raise ValueError("a path is empty")
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://").removeprefix("localhost"))
    return text if is_url(text) else os.path.expanduser(text)


def absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def find_files(paths: Paths, storage: Storage) -> list[DataFile]:
    if isinstance(paths, (set, frozenset)):  # whose order differs from rank to rank
        paths = sorted(paths, key=normalize)
    several = isinstance(paths, Iterable) and not isinstance(paths, (str, bytes, os.PathLike))
    names = [normalize(path) for path in (paths if several else [paths])]  # type: ignore[union-attr]
    if not names:
        raise ValueError("paths is empty. If it came from a glob, pass the pattern itself.")
    if len(names) > 1 and any(map(is_url, names)):
        found: Iterable[list[DataFile]] = map_ahead(
            lambda name: _expand(name, storage), names, REMOTE_THREADS
        )
    else:
        found = (_expand(name, storage) for name in names)
    return [file for files in found for file in files]


def _expand(name: str, storage: Storage) -> list[DataFile]:
    head, query = split_query(absolute(name))
    is_pattern = re.search(r"[*?[]", split_query(name)[0].partition("://")[2] or name) is not None
    shard_set = _SHARD_SET.fullmatch(head)
    # A local name that exists means itself, whatever characters it has.
    if os.path.lexists(name) or not (shard_set or is_pattern):
        entry = storage.stat(head + query)
        return [entry] if isinstance(entry, DataFile) else _in_folders([entry], storage)
    if shard_set:
        stem, count, suffix = shard_set[1], int(shard_set[2]), shard_set[3] or ""
        if not 0 < count <= 1_000_000:
            raise ValueError(f"{public_name(name)}: a shard set has 1 to 1,000,000 shards")
        shards = [f"{stem}-{i:05}-of-{count:05}{suffix}{query}" for i in range(count)]
        return find_files(shards, storage)

    entries = storage.glob(name)
    if not entries:
        where = "" if is_url(name) or os.path.isabs(name) else f" (looked from {os.getcwd()})"
        raise FileNotFoundError(f"No file matches {public_name(name)}{where}")
    files = _sorted_files(entries)
    folders = [entry for entry in entries if isinstance(entry, str)]
    if data := _without_sidecars(files):
        if folders and "**" not in name:
            warnings.warn(
                f"{public_name(name)} also matches the folder {public_name(folders[0])}, which is "
                "not read. Use ** to read the files in subfolders.",
                stacklevel=1,
            )
        return data
    return _in_folders(folders, storage) if folders else files


def _sorted_files(entries: list[DataFile | str]) -> list[DataFile]:
    return sorted({e for e in entries if isinstance(e, DataFile)}, key=lambda file: file.path)


def _without_sidecars(files: list[DataFile]) -> list[DataFile]:
    return [file for file in files if not _SIDECAR.fullmatch(base_name(file.path))]


def _in_folders(folders: list[str], storage: Storage) -> list[DataFile]:
    entries = [entry for folder in folders for entry in storage.children(folder)]
    if files := _without_sidecars(_sorted_files(entries)):
        return files
    folder = public_name(folders[0]).rstrip("/")
    advice = ""
    if any(isinstance(entry, str) for entry in entries):
        advice = f" Name one of its subfolders, or read them all with '{folder}/**/*'."
    raise FileNotFoundError(f"The folder {folder} holds no data files.{advice}")
