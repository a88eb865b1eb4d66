"""A file as it was when it was listed."""

import os
from dataclasses import dataclass

from tf2torch.errors import CorruptRecordError
from tf2torch.files.paths import cache_name, is_url, public_name


@dataclass(frozen=True, repr=False)
class DataFile:
    path: str
    size: int
    stamp: str  # changes with the contents: a modification time in ns, or an ETag

    @classmethod
    def local(cls, path: str, status: os.stat_result) -> "DataFile":
        return cls(path, status.st_size, str(status.st_mtime_ns))

    @property
    def remote(self) -> bool:
        return is_url(self.path)

    @property
    def name(self) -> str:
        return public_name(self.path)

    @property
    def version(self) -> tuple[str, int, str]:
        """For cache keys: this file with these contents."""
        return cache_name(self.path), self.size, self.stamp

    def changed(self) -> CorruptRecordError:
        return CorruptRecordError(
            f"{self.name} was changed, cut short or replaced after the dataset listed it.",
            "Create the dataset again to read the file as it is now.",
        )

    def __repr__(self) -> str:
        return f"DataFile({self.name!r})"
