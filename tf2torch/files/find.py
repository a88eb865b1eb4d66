"""Turns every spelling of `paths` into a list of files."""

import fnmatch
import functools
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from tf2torch.files.location import DataFile, Entry, NoFile
from tf2torch.files.paths import base_name, is_url, public_name, split_query
from tf2torch.files.repeats import is_in_work_folder, second_names
from tf2torch.files.shard_sets import MOST_SHARDS, Missing, Mixed, few, missing_shards, mixed_sets
from tf2torch.files.sift import Candidate, are_named_alike, foreign_files, is_sidecar
from tf2torch.files.storage import Storage
from tf2torch.files.subfolders import subfolder_advice
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.threads import REMOTE_THREADS

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

_SHARD_SET = re.compile(r"(.*/[^/]*)@(\d+)(\.[^/]*)?")


@dataclass
class Found:
    """The files to read, and what was noticed in folders and among the matches of patterns."""

    files: list[DataFile] = field(default_factory=list)
    foreign: list[str] = field(default_factory=list)
    repeats: list[str] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    mixed: list[Mixed] = field(default_factory=list)

    def warn_of_files_left_out(self) -> None:
        if self.foreign:
            _warn(
                f"Passed over {len(self.foreign):,} file(s) that are no TFRecord files: "
                f"{few(self.foreign)}. A pattern that matches only the data avoids this warning."
            )
        if self.repeats:
            _warn(
                f"Left out {len(self.repeats):,} file(s) that would repeat records, being in a "
                f"job's temporary folder or reached again through a link: {few(self.repeats)}. "
                "To read them all the same, pass a list of the files."
            )

    def warn_of_shard_sets(self) -> None:
        if self.missing:
            _warn(
                f"{_first_of(self.missing)}. Complete the set or, to read only a part of it, "
                "name just the shards that you have."
            )
        if self.mixed:
            _warn(
                f"{_first_of(self.mixed)}, so records may come twice. Remove the older set, or "
                "name only one."
            )


def _first_of(faults: Sequence[Missing | Mixed]) -> str:
    return str(faults[0]) + (f" (likewise in {len(faults) - 1:,} more)" if faults[1:] else "")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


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
    found = search(paths, storage)
    found.warn_of_files_left_out()
    found.warn_of_shard_sets()
    return found.files


def search(paths: Paths, storage: Storage, partial: bool = False) -> Found:
    """With `partial`, a `name@N` that lacks some of its shards is noted rather than refused."""
    if isinstance(paths, (set, frozenset)):  # whose order differs from rank to rank
        paths = sorted(paths, key=normalize)
    several = isinstance(paths, Iterable) and not isinstance(paths, (str, bytes, os.PathLike))
    names = [normalize(path) for path in (paths if several else [paths])]  # type: ignore[union-attr]
    if not names:
        raise ValueError("paths is empty. If it came from a glob, pass the pattern itself.")
    expand = functools.partial(_expand, storage=storage, partial=partial)
    is_slow = len(names) > 1 and any(map(is_url, names))
    whole = Found()
    for part in map_ahead(expand, names, REMOTE_THREADS) if is_slow else map(expand, names):
        whole.files += part.files
        whole.foreign += part.foreign
        whole.repeats += part.repeats
        whole.missing += part.missing
        whole.mixed += part.mixed
    if len(names) > 1 and whole.missing:  # several folders can hold one set between them
        missed = {path for missing in whole.missing for path in missing.paths}
        whole.missing = missing_shards((file.path for file in whole.files), missed.__contains__)
    return whole


def present_shards(paths: Sequence[str], storage: Storage) -> Found:
    """Those of a known set of shards that are there."""
    files = list(map_ahead(storage.file_at, paths, REMOTE_THREADS))
    absent = [path for path, file in zip(paths, files, strict=True) if file is None]
    return Found(list(filter(None, files)), missing=[Missing(absent, len(paths))] if absent else [])


def _expand(name: str, storage: Storage, partial: bool) -> Found:
    head, query = split_query(absolute(name))
    is_pattern = re.search(r"[*?[]", split_query(name)[0].partition("://")[2] or name) is not None
    shard_set = _SHARD_SET.fullmatch(head)
    # A local name that exists means itself, whatever characters it has.
    if os.path.lexists(name) or not (shard_set or is_pattern):
        entry = storage.stat(head + query)
        return Found([entry]) if isinstance(entry, DataFile) else _in_folders([entry], storage)
    if not shard_set:
        return _matching(name, storage)
    stem, count, suffix = shard_set[1], int(shard_set[2]), shard_set[3] or ""
    if not 0 < count <= MOST_SHARDS:
        raise ValueError(f"{public_name(name)}: a shard set has 1 to {MOST_SHARDS:,} shards")
    shards = [f"{stem}-{i:05}-of-{count:05}{suffix}{query}" for i in range(count)]
    if partial and (found := present_shards(shards, storage)).files:
        return found
    return search(shards, storage)


def _matching(pattern: str, storage: Storage) -> Found:
    entries = storage.glob(pattern)
    if not entries:
        is_relative = not (is_url(pattern) or os.path.isabs(pattern))
        where = f" (looked from {os.getcwd()})" if is_relative else ""
        raise FileNotFoundError(f"No file matches {public_name(pattern)}{where}")

    is_unfinished = functools.cache(functools.partial(is_in_work_folder, pattern=absolute(pattern)))
    folders = [entry for entry in entries if isinstance(entry, str) and not is_unfinished(entry)]
    files: list[Candidate] = []
    unfinished = []
    for file in _sorted_files(entries):
        if not is_unfinished(os.path.dirname(file.path)):
            files.append(file)
        elif not is_sidecar(file):
            unfinished.append(file.path)
    is_recursive = "**" in pattern
    last_part = "*" if pattern.endswith("**") else base_name(pattern)
    found = _among(files, storage, last_part, has_folders=bool(folders) and not is_recursive)
    found.repeats += unfinished
    if found.files:
        if folders and not is_recursive:
            _warn(
                f"{public_name(pattern)} also matches the folder {public_name(folders[0])}, which "
                "is not read. Use ** to read the files in subfolders."
            )
        return found
    if unfinished or not (files or folders):
        raise FileNotFoundError(
            f"{public_name(pattern)} matches data only in a job's temporary folder, so that job "
            "has not finished. Run it again, or spell out the temporary folder in the pattern."
        )
    if not folders:  # it was sidecars that were asked for
        return Found(_regular(files))
    inner = _in_folders(folders, storage)
    inner.foreign += found.foreign
    return inner


def _in_folders(folders: list[str], storage: Storage) -> Found:
    entries = [entry for folder in folders for entry in storage.children(folder)]
    has_folders = any(isinstance(entry, str) for entry in entries)
    found = _among(_sorted_files(entries), storage, "*", has_folders)
    if found.files:
        return found
    folder = public_name(folders[0]).rstrip("/")
    others = f" These are no TFRecord files: {few(found.foreign)}." if found.foreign else ""
    advice = f" {subfolder_advice(folders, storage)}" if has_folders else ""
    raise FileNotFoundError(f"The folder {folder} holds no data files.{others}{advice}")


def _among(files: list[Candidate], storage: Storage, wanted: str, has_folders: bool) -> Found:
    """The data among the files whose names match `wanted`."""
    files = [file for file in files if not is_sidecar(file)]
    repeats = second_names([file.path for file in files])
    files = [file for file in files if file.path not in repeats]
    # If all are foreign and there is nowhere else to look, reading them tells best what they are.
    is_moot = are_named_alike(files) and not has_folders
    foreign = {file.path for file in ([] if is_moot else foreign_files(files, storage))}
    if len(foreign) == len(files) and not has_folders:
        foreign = set()
    data = _regular([file for file in files if file.path not in foreign])

    paths = [file.path for file in data]
    missing = missing_shards(paths, lambda path: fnmatch.fnmatchcase(base_name(path), wanted))
    return Found(data, sorted(foreign), sorted(repeats), missing, mixed_sets(paths))


def _sorted_files(entries: Sequence[Entry]) -> list[Candidate]:
    by_path = {entry.path: entry for entry in entries if not isinstance(entry, str)}
    return [by_path[path] for path in sorted(by_path)]


def _regular(files: list[Candidate]) -> list[DataFile]:
    for file in files:
        if isinstance(file, NoFile):
            raise file.error
    return [file for file in files if isinstance(file, DataFile)]
