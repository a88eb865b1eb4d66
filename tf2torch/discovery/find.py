"""Turns every spelling of `paths` into a list of files."""

import fnmatch
import functools
import glob
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tf2torch.discovery import patterns
from tf2torch.discovery.left_out import (
    Candidate,
    are_named_alike,
    foreign_files,
    is_in_work_folder,
    is_sidecar,
    second_names,
)
from tf2torch.discovery.overlaps import Overlap, names_a_split, overlaps_among
from tf2torch.discovery.shard_sets import MOST_SHARDS, Missing, few, missing_shards
from tf2torch.formats.sniff import sniff
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.threads import REMOTE_THREADS
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile, Entry, NoFile
from tf2torch.storage.paths import (
    absolute,
    base_name,
    child,
    is_url,
    normalize,
    public_name,
    split_query,
)

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

_SHARD_SET = re.compile(r"(.*/[^/]*)@(\d+)(\.[^/]*)?")
_AS_LISTED = "To read these files as they are, pass a list of them, or braces as in part-{0..9}."
_MOST_FOLDERS_TRIED = 20


@dataclass
class Found:
    """The files to read, and what was noticed in folders and among the matches of patterns."""

    files: list[DataFile] = field(default_factory=list)
    foreign: list[str] = field(default_factory=list)
    repeats: list[str] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # folders of data that a pattern matched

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

    @property
    def is_doubtful(self) -> bool:
        return bool(self.missing or self.overlaps or self.unread)

    def refuse_doubts(self) -> None:
        if self.overlaps:
            raise ValueError(f"{self.overlaps[0]}. {self.overlaps[0].advice} {_AS_LISTED}")
        if self.missing:
            raise FileNotFoundError(f"{self.missing[0]}. Complete the set. {_AS_LISTED}")
        if self.unread:
            raise ValueError(
                f"The pattern matches files, and also data in the folder {few(self.unread)}. To "
                "read the files in subfolders too, use **. To leave them out, name the folder "
                "above, or narrow the pattern."
            )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def find_files(paths: Paths, storage: Storage) -> list[DataFile]:
    found = search(paths, storage)
    found.refuse_doubts()
    found.warn_of_files_left_out()
    return found.files


def search(paths: Paths, storage: Storage, partial: bool = False) -> Found:
    """With `partial`, a `name@N` that lacks some of its shards is noted rather than refused."""
    if isinstance(paths, (set, frozenset)):  # whose order differs from rank to rank
        paths = sorted(paths, key=normalize)
    several = isinstance(paths, Iterable) and not isinstance(paths, (str, bytes, os.PathLike))
    names = [normalize(path) for path in (paths if several else [paths])]  # type: ignore[union-attr]
    if not names:
        raise ValueError("paths is empty. If it came from a glob, pass the pattern itself.")
    return _search(names, storage, partial)


def _search(names: list[str], storage: Storage, partial: bool) -> Found:
    expand = functools.partial(_expand, storage=storage, partial=partial)
    is_slow = len(names) > 1 and any(map(is_url, names))
    whole = Found()
    for part in map_ahead(expand, names, REMOTE_THREADS if is_slow else 0):
        for name, noticed in vars(whole).items():
            noticed += getattr(part, name)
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
    # A name that exists means itself, whatever characters it has.
    head, query = split_query(name)
    literal, rest = patterns.split_literal(head, lambda path: _exists(path + query, storage))
    if (choices := patterns.expand_braces(rest)) != [rest]:
        found = _search([literal + choice + query for choice in choices], storage, partial)
        found.files = list(dict.fromkeys(found.files))
        return found
    shard_set = None if os.path.lexists(name) else _SHARD_SET.fullmatch(absolute(head))
    if not shard_set and patterns.has_wildcard(rest.partition("://")[2] or rest):
        return _matching(
            glob.escape(literal) + patterns.in_pythons_syntax(rest) + query, name, storage
        )
    if not shard_set:
        try:
            entry = storage.stat(absolute(name))
        except FileNotFoundError:
            if "," in head:
                raise _no_match(name) from None
            raise
        return Found([entry]) if isinstance(entry, DataFile) else _in_folders([entry], storage)
    stem, count, suffix = shard_set[1], int(shard_set[2]), shard_set[3] or ""
    if not 0 < count <= MOST_SHARDS:
        raise ValueError(f"{public_name(name)}: a shard set has 1 to {MOST_SHARDS:,} shards")
    shards = [f"{stem}-{i:05}-of-{count:05}{suffix}{query}" for i in range(count)]
    if partial and (found := present_shards(shards, storage)).files:
        return found
    return _search(shards, storage, False)


def _exists(path: str, storage: Storage) -> bool:
    if not is_url(path):
        return os.path.lexists(path)
    try:  # asking costs a request, and no object has a * in its name by accident
        return not re.search(r"[*?]", split_query(path)[0]) and bool(storage.stat(path))
    except OSError:
        return False


def _no_match(name: str) -> FileNotFoundError:
    where = "" if is_url(name) or os.path.isabs(name) else f" (looked from {os.getcwd()})"
    hint = ". A comma separates nothing: pass a list, or braces as in {a,b}." * ("," in name)
    return FileNotFoundError(f"No file matches {public_name(name)}{where}{hint}")


def _matching(pattern: str, as_typed: str, storage: Storage) -> Found:
    if not (entries := storage.glob(pattern)):
        raise _no_match(as_typed)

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
        tried = [] if is_recursive else folders[:_MOST_FOLDERS_TRIED]
        found.unread = [folder for folder in tried if _holds_data(folder, storage)]
        return found
    if unfinished or not (files or folders):
        raise FileNotFoundError(
            f"{public_name(as_typed)} matches data only in a job's temporary folder, so that job "
            "has not finished. Run it again, or spell out the temporary folder in the pattern."
        )
    if not folders:  # it was sidecars that were asked for
        return Found(_regular(files))
    inner = _in_folders(folders, storage)
    inner.foreign += found.foreign
    return inner


def _in_folders(folders: list[str], storage: Storage) -> Found:
    entries = [entry for folder in folders for entry in storage.children(folder)]
    inner = sorted(
        e for e in entries if isinstance(e, str) and not is_in_work_folder(base_name(e), "*")
    )
    found = _among(_sorted_files(entries), storage, "*", bool(inner))
    if found.files:
        return found
    folder = public_name(folders[0]).rstrip("/")
    message = f"The folder {folder} holds no data files."
    if found.foreign:
        message += f" These are no TFRecord files: {few(found.foreign)}."
    if inner:
        are_splits = any(names_a_split(base_name(name.rstrip("/"))) for name in inner)
        read_all = "" if are_splits else f", or read them all with '{child(folder, '**/*')}'"
        message += (
            f" Name one of its subfolders ({few(inner)}){read_all}. In Python, read a TFDS "
            "dataset with from_tfds."
        )
    raise FileNotFoundError(message)


def _holds_data(folder: str, storage: Storage) -> bool:
    """Judged by its largest file."""
    try:
        entries = storage.children(folder)
        files = [e for e in entries if isinstance(e, DataFile) and not is_sidecar(e)]
        largest = max(files, key=lambda file: file.size, default=None)
        return largest is not None and sniff(largest, storage) in ("TFRecord", "ArrayRecord")
    except PermissionError:  # such as lost+found
        return False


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
    overlaps = overlaps_among([file.path for file in data if file.size])
    return Found(data, sorted(foreign), sorted(repeats), missing, overlaps)


def _sorted_files(entries: Sequence[Entry]) -> list[Candidate]:
    by_path = {entry.path: entry for entry in entries if not isinstance(entry, str)}
    return [by_path[path] for path in sorted(by_path)]


def _regular(files: list[Candidate]) -> list[DataFile]:
    for file in files:
        if isinstance(file, NoFile):
            raise file.error
    return [file for file in files if isinstance(file, DataFile)]
