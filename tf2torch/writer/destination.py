"""The name that a writer's files will take: what a folder and a store have in common."""

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from tf2torch.discovery.shard_sets import few
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import public_name
from tf2torch.writer.hidden_file import HiddenFile

COMPRESSED_NAME = re.compile(r"\.(gz|gzip|zlib|zz)(-\d+-of-\d+)?$", re.IGNORECASE)


class TakenError(FileExistsError):
    """Another writer has published other records under this name."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(
            f"Another writer has just written {few(paths)}, and its records would be lost. Give "
            "each rank or process a name of its own, or write on only one; a TFRecordWriter also "
            "takes distributed=True. To replace it, remove it before you open the writer."
        )


class Destination(ABC):
    """One file, or a set of shards named `path-00000-of-00003`, where a ".gz" stays last."""

    def __init__(self, path: str, is_sharded: bool, storage: Storage) -> None:
        self.path, self.is_sharded, self.storage = path, is_sharded, storage
        cut = found.start() if (found := COMPRESSED_NAME.search(path)) else len(path)
        self._stem, self._suffix = path[:cut], path[cut:]
        self.folder = path.rpartition("/")[0] or "/"

    def names(self, count: int) -> list[str]:
        if not self.is_sharded:
            return [self.path]
        digits = max(5, len(str(count)))
        return [f"{self._stem}-{n:0{digits}}-of-{count:05}{self._suffix}" for n in range(count)]

    def _own_among(self, listed: Iterable[str]) -> list[str]:
        """The paths, for these names in the folder, that a file or shard of this name may have."""
        stem = os.path.basename(self._stem)
        shard = re.compile(rf"{re.escape(stem)}-\d{{5,}}-of-\d{{5,}}{re.escape(self._suffix)}")
        names = sorted(name for name in listed if name.startswith(stem) and shard.fullmatch(name))
        return [self.path, *(os.path.join(self.folder, name) for name in names)]

    def _refuse_other_form(self, present: Iterable[str]) -> None:
        if others := [path for path in present if (path == self.path) == self.is_sharded]:
            raise FileExistsError(
                f"Cannot write {public_name(self.path)}{' in shards' * self.is_sharded} beside "
                f"{few(others)}, as reading the folder would give the records of both. Remove the "
                "older, or use another name."
            )

    @abstractmethod
    def open(self, compression: str | None) -> HiddenFile: ...

    def stage(self, file: HiddenFile) -> str:
        """Brings a finished file beside its place, and returns its hidden name there."""
        return file.name

    @abstractmethod
    def move(self, hidden: str, other: str) -> None: ...

    @abstractmethod
    def discard(self, hidden: Sequence[str]) -> None:
        """As far as it can."""

    def alone(self) -> contextlib.AbstractContextManager[None]:
        """Keeps other writers from changing the folder, where that can be done."""
        return contextlib.nullcontext()

    @abstractmethod
    def publish(
        self, hidden: list[str], described: Mapping[str, bytes]
    ) -> tuple[list[DataFile], list[str]]:
        """Gives the staged files their names, and writes files, by name, that describe them.

        Returns the files, and the paths that they have replaced.
        """
