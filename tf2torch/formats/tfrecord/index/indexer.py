"""Gets each file's index from the cheapest place: beside the data, the cache, or a scan."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tf2torch.errors import CorruptRecordError
from tf2torch.formats.tfrecord.index import index_format, text_index
from tf2torch.formats.tfrecord.index.index_format import BadIndexError, FileIndex
from tf2torch.formats.tfrecord.index.scan import index_of_sizes, scan_file, tail_of
from tf2torch.ranks.divide import Part, divide
from tf2torch.ranks.meeting import job_store
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.meter import Advance, meter
from tf2torch.runtime.threads import REMOTE_THREADS
from tf2torch.storage.access import Storage, is_refusal
from tf2torch.storage.cache import cache_path, making, store, wait_until_settled
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name, cache_name, is_http, sibling

# What reading an index raises if it was damaged, rewritten or removed after its table was read.
UNREADABLE = (BadIndexError, CorruptRecordError, FileNotFoundError)

# A checksum of a few of a file's bytes, which tells it from another of its size.
MarkOf = Callable[[DataFile, Storage], int]


class Indexer:
    def __init__(self, storage: Storage, skip: bool) -> None:
        self._storage, self._skip = storage, skip
        self.read = functools.partial(storage.read, keep=False)
        self._unanswered: str | None = None  # why a look-up left it open whether an index exists

    def existing(self, files: Sequence[DataFile]) -> list[FileIndex | None]:
        """The indexes that can be had without reading through any file."""
        # URLs that are signed one by one each name an index of their own.
        paths = list(dict.fromkeys(sibling(file.path, index_format.NAME) for file in files))
        threads = REMOTE_THREADS if any(file.remote for file in files) else 1
        tables = dict(zip(paths, map_ahead(self._table_beside, paths, threads), strict=True))

        def find(file: DataFile) -> FileIndex | None:
            index = tables[sibling(file.path, index_format.NAME)].get(base_name(file.path))
            return index if index and self._fits(index, file) else self._from_cache(file)

        if any(file.remote for file in files):
            return list(map_ahead(find, files, REMOTE_THREADS))
        return [find(file) for file in files]

    def all(self, files: Sequence[DataFile], threads: int) -> list[FileIndex]:
        indexes = dict(zip(files, self.existing(files), strict=True))
        missing = [file for file, index in indexes.items() if index is None]
        indexes.update(zip(missing, self.build_all(missing, threads), strict=True))
        found = [index for file in files if (index := indexes[file])]
        if self._unanswered and any(index.gaps for index in found):
            # An index from before the damage would give the other ranks other counts.
            raise OSError(f"{self._unanswered}. The data is damaged, so that index is needed.")
        return found

    def build_all(self, files: Sequence[DataFile], threads: int) -> list[FileIndex]:
        """From the cache, a text index or a scan. The ranks of a job divide the files."""
        built: dict[DataFile, FileIndex] = {}
        listing, is_shared = functools.cache(self._listing), bool(files) and job_store() is not None

        def make(file: DataFile) -> bytes:
            built[file] = index = self._build(file, advance, listing)
            return index_format.encode({"": self.loaded(file, index)}) if is_shared else b""

        def accept(file: DataFile, data: bytes) -> None:
            built[file] = self.keep(file, index_format.decode(data)[""])
            advance(file.size)

        parts = [
            Part(
                ("index", file.version_in_job, self._skip),
                functools.partial(make, file),
                functools.partial(accept, file),
                lambda file=file: self._from_cache(file) is not None,  # type: ignore[misc]
            )
            for file in files
        ]
        with meter("indexing", sum(file.size for file in files)) as advance:
            divide(parts, threads)
        return [built[file] for file in files]

    def loaded(self, file: DataFile, index: FileIndex) -> FileIndex:
        """With its sizes in memory."""
        return index if index.sizes is None else replace(index, sizes=self.sizes(file, index))

    def _build(
        self, file: DataFile, advance: Advance, listing: Callable[[str], dict[str, DataFile]]
    ) -> FileIndex:
        """Calls `advance` with the file's bytes as they are dealt with."""
        reported = 0

        def reached(offset: int) -> None:
            nonlocal reported
            advance(offset - reported)
            reported = offset

        with making(self._cache_path(file)):
            if not (index := self._from_cache(file)):
                wait_until_settled(file)
                index = self._from_text(file, listing) or self._scan(file, reached)
        reached(file.size)
        return index

    def sizes(self, file: DataFile, index: FileIndex) -> NDArray[np.uint32]:
        with contextlib.suppress(*UNREADABLE):
            return index_format.read_sizes(index, self.read)
        wait_until_settled(file)
        fresh = scan_file(file, self._storage, self._skip)
        if (fresh.count, fresh.jumps) != (index.count, index.jumps) or fresh.sizes is None:
            raise file.changed()
        self.keep(file, fresh)
        return index_format.read_sizes(fresh, self.read)

    @staticmethod
    def _cache_path(file: DataFile) -> Path:
        return cache_path(f"index-{index_format.VERSION}", cache_name(file.path))

    def _scan(self, file: DataFile, reached: Callable[[int], None]) -> FileIndex:
        return self.keep(file, scan_file(file, self._storage, self._skip, reached))

    def keep(self, file: DataFile, index: FileIndex, text: DataFile | None = None) -> FileIndex:
        """Once it is in the cache, an index's sizes need not stay in memory."""
        stamped = replace(index, stamp=_cache_stamp(file, text))
        stored = store(self._cache_path(file), index_format.encode({"": stamped}))
        return (self._from_cache(file) if stored else None) or index

    def _fits(self, index: FileIndex, file: DataFile) -> bool:
        return is_same_file(file, self._storage, index.size, index.stamp, index.tail)

    def _from_cache(self, file: DataFile) -> FileIndex | None:
        try:
            stored = self._storage.file_at(os.path.abspath(self._cache_path(file)))
            index = index_format.read_table(stored, self.read).get("") if stored else None
        except (BadIndexError, CorruptRecordError, OSError):
            return None
        # Damage is never raised on the cache's word: a failing disk or mount may have recovered.
        if index is None or (index.gaps and not self._skip):
            return None
        text_name = str(index.stamp).partition("\0")[2].partition("\0")[0]
        text = self._optional(sibling(file.path, text_name)) if text_name else None
        if index.stamp != _cache_stamp(file, text):
            return None
        index = replace(index, stamp=file.stamp)
        return index if self._fits(index, file) else None

    def _table_beside(self, path: str) -> dict[str, FileIndex]:
        if found := self._optional(path):
            with _ignoring(found):
                return index_format.read_table(found, self.read)
        return {}

    def _optional(self, path: str) -> DataFile | None:
        try:
            return self._storage.file_at(path)
        except OSError as error:  # servers refuse a name that they do not know in many ways
            if not is_refusal(error):
                self._unanswered = str(error)
            return None

    def _listing(self, folder: str) -> dict[str, DataFile]:
        try:
            entries = self._storage.children(folder)
        except OSError:
            return {}
        return {base_name(entry.path): entry for entry in entries if isinstance(entry, DataFile)}

    def _from_text(
        self, file: DataFile, listing: Callable[[str], dict[str, DataFile]]
    ) -> FileIndex | None:
        for name in text_index.names_for(file):
            if file.remote and not is_http(file.path):
                found = listing(sibling(file.path, "")).get(name)
            else:
                found = self._optional(sibling(file.path, name))
            if found and name != index_format.NAME:
                with _ignoring(found):
                    sizes = text_index.read_text_index(found, file, self._storage)
                    return self.keep(file, index_of_sizes(file, self._storage, sizes), found)
        return None


def _cache_stamp(file: DataFile, text: DataFile | None) -> str:
    """What a cached index was made from: the file, and any text index that stood for a scan."""
    made_from = [base_name(text.path), str(text.size), text.revision] if text else []
    return "\0".join([file.revision, *made_from])


def is_same_file(
    file: DataFile, storage: Storage, size: int, stamp: str, tail: int, mark_of: MarkOf = tail_of
) -> bool:
    """Whether `file` is the one described, or a copy of it."""
    if size != file.size:
        return False
    return bool(file.remote and stamp and stamp == file.stamp) or tail == mark_of(file, storage)


@contextlib.contextmanager
def _ignoring(index: DataFile) -> Iterator[None]:
    try:
        yield
    except (BadIndexError, PermissionError) as error:
        advice = "Write it again with 'tf2torch index'."
        warnings.warn(f"Ignoring the index {index.name}: {error}. {advice}", stacklevel=2)
