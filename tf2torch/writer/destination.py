"""The name that a writer's files will take, and the check that taking it loses no records."""

import filecmp
import os
import re
from pathlib import Path

from tf2torch.discovery.shard_sets import few
from tf2torch.runtime.launchers import process_began, rank_among_several
from tf2torch.storage.locks import locked
from tf2torch.storage.publish import publish

COMPRESSED_NAME = re.compile(r"\.(gz|gzip|zlib|zz)(-\d+-of-\d+)?$", re.IGNORECASE)

_Version = tuple[int, int, int]  # of a file: its inode, size and modification time in ns

_written_as: dict[_Version, int | None] = {}  # by this process, and under which rank
_large_folders: dict[str, list[str]] = {}
_LARGE_FOLDER = 1000


class TakenError(FileExistsError):
    """Another writer has published other records under this name."""


class Destination:
    """One file, or a set of shards named `path-00000-of-00003`, where a ".gz" stays last."""

    def __init__(self, path: str, is_sharded: bool) -> None:
        self._path, self._is_sharded = os.path.abspath(path), is_sharded  # the cwd may change
        self._real_path = os.path.realpath(path)
        cut = found.start() if (found := COMPRESSED_NAME.search(self._path)) else len(self._path)
        self._stem, self._suffix = self._path[:cut], self._path[cut:]
        self._rank = rank_among_several()
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path} is a pipe, socket or device. Write a file instead.")
        self._found = self._versions()
        if others := [name for name in self._found if (name == self._path) == is_sharded]:
            raise FileExistsError(
                f"Cannot write {path}{' in shards' * is_sharded} beside {few(others)}, as reading "
                "the folder would give the records of both. Remove the older, or use another name."
            )
        # Hidden files are made beside this, and with its mode.
        self.model = next(iter(self._found), self._path) if is_sharded else self._real_path

    def _versions(self) -> dict[str, _Version]:
        """Of the files that have this name, whole or in shards."""
        folder, stem = os.path.split(self._stem)
        shard = re.compile(rf"{re.escape(stem)}-\d{{5,}}-of-\d{{5,}}{re.escape(self._suffix)}")
        listed = _shard_names(folder, self._is_sharded)
        names = sorted(name for name in listed if name.startswith(stem))
        paths = [self._path, *(os.path.join(folder, n) for n in names if shard.fullmatch(n))]
        return {path: version for path in paths if (version := _version(path))}

    def publish(self, hidden: list[str]) -> list[str]:
        """Gives the finished `hidden` files their names, and returns those."""
        count, paths = len(hidden), [self._path]
        if self._is_sharded:
            paths = [f"{self._stem}-{n:05}-of-{count:05}{self._suffix}" for n in range(count)]
        with locked(Path(self._path if self._is_sharded else self._real_path), 0o666):
            present = self._versions()
            is_taken = any(self._is_anothers(*pair) for pair in present.items())
            # Ranks that all run one script write the same bytes, and one may be reading them.
            if (is_taken or self._rank is not None) and _are_same(hidden, paths, list(present)):
                for name in hidden:
                    os.unlink(name)
            elif is_taken:
                raise TakenError(
                    f"Another writer has just written {few(list(present))}, and its records would "
                    "be lost. Give each rank or process a name of its own, or write on only one. "
                    "To replace it, remove it before you open the writer."
                )
            else:
                targets = paths if self._is_sharded else [self._real_path]
                publish(hidden, targets, list(present) if self._is_sharded else [])
                _written_as.update(dict.fromkeys(filter(None, map(_version, paths)), self._rank))
        return paths

    def _is_anothers(self, path: str, version: _Version) -> bool:
        """Whether it was written since we opened, or by another rank of this job."""
        if version != self._found.get(path):
            return True
        if self._rank is None:
            return False
        if version in _written_as:
            return _written_as[version] not in (None, self._rank)
        return version[2] > process_began() * 1e9


def _shard_names(folder: str, afresh: bool) -> list[str]:
    """Writing many single files must not list their ever larger folder for each."""
    if not afresh and folder in _large_folders:
        return _large_folders[folder]
    names = os.listdir(folder)
    shards = [name for name in names if "-of-" in name]
    _large_folders.pop(folder, None)
    if not afresh and len(names) > _LARGE_FOLDER:
        _large_folders[folder] = shards
    return shards


def _version(path: str) -> _Version | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if os.path.isfile(path) else None


def _are_same(hidden: list[str], paths: list[str], present: list[str]) -> bool:
    pairs = zip(hidden, paths, strict=True)
    return present == paths and all(filecmp.cmp(*pair, shallow=False) for pair in pairs)
