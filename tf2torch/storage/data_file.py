"""A file as it was when it was listed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tf2torch.errors import CorruptRecordError
from tf2torch.native import _core
from tf2torch.storage.paths import cache_name, is_url, public_name


@dataclass(frozen=True, repr=False)
class DataFile:
    path: str
    size: int
    stamp: str  # changes with the contents: a modification time in ns, or an ETag
    # What tells a local file from an earlier one whose modification time it was given, as by
    # `cp -p`: its ctime in ns and its inode. A chmod changes this too, and must not end a run.
    status: tuple[int, int] | None = field(default=None, compare=False)
    # Tells apart the servers that one URL can lead to, as S3's does under different endpoints.
    server: str = field(default="", compare=False)

    @classmethod
    def local(cls, path: str, status: os.stat_result) -> "DataFile":
        # Mounted buckets have no ctime of their own, and give out new inodes at each mount.
        is_telling = status.st_ctime_ns != status.st_mtime_ns
        extra = (status.st_ctime_ns, status.st_ino) if is_telling else None
        return cls(path, status.st_size, str(status.st_mtime_ns), extra)

    @property
    def remote(self) -> bool:
        return is_url(self.path)

    @property
    def name(self) -> str:
        return public_name(self.path)

    @property
    def revision(self) -> str:
        """The stamp, made as strict as this machine can. It does not survive copying."""
        return f"{self.stamp} {more}" if (more := self.status or self.server) else self.stamp

    @property
    def version(self) -> tuple[str, int, str]:
        """For cache keys: this file with these contents."""
        return cache_name(self.path), self.size, self.revision

    @property
    def version_in_job(self) -> tuple[str, int, str]:
        """`version`, as every machine has it that shares the file, or has copied its time too."""
        return cache_name(self.path), self.size, self.stamp

    def changed(self) -> CorruptRecordError:
        return CorruptRecordError(
            f"{self.name} was changed, cut short or replaced after the dataset listed it.",
            "Create the dataset again to read the file as it is now.",
        )

    def miscounted(self, found: object, declared: int) -> CorruptRecordError:
        cause = f"{self.name} holds {found} records, but the dataset's metadata or index says"
        advice = "Restore the file, or prepare the dataset again."
        return CorruptRecordError(f"{cause} {declared}.", advice)

    def __repr__(self) -> str:
        return f"DataFile({self.name!r})"


class NoFile(NamedTuple):
    """A name in a folder that cannot be read as a file, such as a dangling link or a socket."""

    path: str
    error: Exception


# What a listing holds. A folder is given as its path.
Entry = DataFile | NoFile | str


def native_files(files: Sequence[DataFile]) -> _core.Files:
    """For native threads to read those that are local."""
    return _core.Files(
        [(b"", 0, 0) if f.remote else (os.fsencode(f.path), f.size, int(f.stamp)) for f in files]
    )
