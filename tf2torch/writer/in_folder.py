"""A destination on a disk, and the check that taking its name loses no records."""

import contextlib
import filecmp
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from tf2torch.runtime.launchers import process_began, rank_among_several
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.locks import locked
from tf2torch.storage.publish import publish
from tf2torch.writer.destination import Destination, TakenError
from tf2torch.writer.hidden_file import HiddenFile

_Version = tuple[int, int, int]  # of a file: its inode, size and modification time in ns

_written_as: dict[_Version, int | None] = {}  # by this process, and under which rank
_large_folders: dict[str, list[str]] = {}
_LARGE_FOLDER = 1000


class InFolder(Destination):
    def __init__(self, path: str, is_sharded: bool, storage: Storage) -> None:
        super().__init__(os.path.abspath(path), is_sharded, storage)  # the cwd may change
        self._real_path, self._rank = os.path.realpath(path), rank_among_several()
        os.makedirs(self.folder, exist_ok=True)
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path} is a pipe, socket or device. Write a file instead.")
        self._found = self._versions()
        self._refuse_other_form(self._found)

    def _versions(self) -> dict[str, _Version]:
        """Of the files that have this name, whole or in shards."""
        paths = self._own_among(_shard_names(self.folder, self.is_sharded))
        return {path: version for path in paths if (version := _version(path))}

    def open(self, compression: str | None) -> HiddenFile:
        """Beside what it will replace, and with that one's mode."""
        model = next(iter(self._found), self.path) if self.is_sharded else self._real_path
        return HiddenFile(model, compression)

    def move(self, hidden: str, other: str) -> None:
        os.replace(hidden, other)

    def discard(self, hidden: Sequence[str]) -> None:
        for name in hidden:
            with contextlib.suppress(OSError):
                os.unlink(name)

    def alone(self) -> contextlib.AbstractContextManager[None]:
        # Sets of shards share their folder's index.
        return locked(
            Path(self.folder, "shards") if self.is_sharded else Path(self._real_path), 0o666
        )

    def publish(
        self, hidden: list[str], described: Mapping[str, bytes]
    ) -> tuple[list[DataFile], list[str]]:
        if not all(map(os.path.exists, hidden)):
            raise FileNotFoundError(
                f"Some of the hidden files that were written in {self.folder} are not there. Ranks "
                "that write together need a folder that all of them see, or a URL."
            )
        paths, present = self.names(len(hidden)), self._versions()
        is_taken = any(self._is_anothers(*pair) for pair in present.items())
        # Ranks that all run one script write the same bytes, and one may be reading them.
        is_same = (is_taken or self._rank is not None) and _are_same(hidden, paths, list(present))
        if is_taken and not is_same:
            raise TakenError(list(present))
        moves = list(zip(hidden, paths if self.is_sharded else [self._real_path], strict=True))
        older = list(present) if self.is_sharded and not is_same else []
        last = []
        try:
            for name, data in described.items():
                file = HiddenFile(path := os.path.join(self.folder, name), None)
                last.append((file.name, path))
                file.write(data)
                file.finish()
            publish([] if is_same else moves, older, last)
        finally:
            self.discard([name for name, _ in last])
        if is_same:
            self.discard(hidden)
        else:
            _written_as.update(dict.fromkeys(filter(None, map(_version, paths)), self._rank))
        return [DataFile.local(path, os.stat(path)) for path in paths], older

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
