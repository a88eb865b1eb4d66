"""Puts frames into hidden files, and at the end publishes those with their index."""

import array
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tf2torch.formats.tfrecord.index import index_format
from tf2torch.formats.tfrecord.index.beside import add_entries
from tf2torch.formats.tfrecord.index.index_format import FileIndex
from tf2torch.formats.tfrecord.index.indexer import Indexer
from tf2torch.formats.tfrecord.index.scan import tail_of
from tf2torch.ranks.together import RankFailedError, Together, is_another_ranks
from tf2torch.schema.encode import Offsets
from tf2torch.storage.access import Storage
from tf2torch.storage.cache import wait_until_settled
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name, child, is_url, public_name
from tf2torch.storage.publish import hidden_name
from tf2torch.writer.destination import Destination, TakenError
from tf2torch.writer.hidden_file import HiddenFile
from tf2torch.writer.in_folder import InFolder
from tf2torch.writer.in_store import InStore

_QUICK_TO_SCAN = 8 << 20
# An index is rewritten whole, which is not worth it for a little more data if it is this large.
_LARGE_INDEX = 16 << 20


class Shard(NamedTuple):
    hidden: str
    entry: FileIndex  # for the index


# Given all ranks' shards and notes, returns the files, by name, to be published with the shards.
Describe = Callable[[list[Shard], list[Any]], Mapping[str, bytes]]


class Output:
    """An error from any method closes it. It then leaves nothing, unless the error says so."""

    def __init__(
        self,
        path: str,
        compression: str | None,
        shard_bytes: int | None,
        distributed: bool,
        storage: Storage,
    ) -> None:
        self._compression, self._shard_bytes, self._owner = compression, shard_bytes, os.getpid()
        self._shards: list[Shard] = []
        self._sizes = array.array("I")  # of the frames in the open file
        self.together = Together(public_name(path)) if distributed else None
        try:
            kind = InStore if is_url(path) else InFolder
            self._destination: Destination = kind(path, distributed or bool(shard_bytes), storage)
            if is_url(path) and not distributed and is_another_ranks(public_name(path)):
                raise TakenError([path])
            self._file: HiddenFile | None = self._destination.open(compression)
        except BaseException as error:
            if self.together:
                self.together.give_up(error)
            raise

    @property
    def is_open(self) -> bool:
        return self._file is not None

    @property
    def is_ours(self) -> bool:
        """False in a forked child."""
        return self._owner == os.getpid()

    def add_one(self, frame: bytes) -> None:
        try:
            self._file_with_room(len(frame)).write(frame)
            self._sizes.append(len(frame))
        except BaseException as error:
            self.discard(error)
            raise

    def add(self, frames: bytes, sizes: Offsets) -> None:
        ends, first, start = np.cumsum(sizes), 0, 0
        try:
            while first < len(sizes):
                file, stop = self._file_with_room(int(sizes[first])), len(sizes)
                if self._shard_bytes:
                    reach = start + self._shard_bytes - file.size
                    stop = max(first + 1, int(np.searchsorted(ends, reach, side="right")))
                file.write(memoryview(frames)[start : ends[stop - 1]])
                self._sizes.frombytes(sizes[first:stop].astype(np.uint32).tobytes())
                first, start = stop, int(ends[stop - 1])
        except BaseException as error:
            self.discard(error)
            raise

    def _file_with_room(self, size: int) -> HiddenFile:
        assert self._file
        if self._shard_bytes and self._file.size and self._file.size + size > self._shard_bytes:
            self._finish_file()
            self._file = self._destination.open(self._compression)
        return self._file

    def _finish_file(self) -> None:
        assert self._file
        self._file.finish()
        stored = DataFile.local(self._file.name, os.stat(self._file.name))
        kind: Any = self._compression or "none"
        sizes = None if self._compression else np.array(self._sizes, np.uint32)
        counts = len(self._sizes), self._file.size
        index = FileIndex(stored.size, "", tail_of(stored, Storage()), kind, *counts, sizes=sizes)
        self._shards.append(Shard(self._destination.stage(self._file), index))
        self._sizes = array.array("I")

    def close(self, note: Any, describe: Describe) -> list[str]:
        """Returns the paths. `note` is what this rank has to tell `describe`."""

        def publish(ranks: list[tuple[list[Shard], Any]]) -> list[str]:
            shards = [shard for own, _ in ranks for shard in own]
            kept = [shard for shard in shards if shard.entry.count] or shards[:1]
            with self._destination.alone():
                described = describe(kept, [note for _, note in ranks])
                files, older = self._destination.publish([s.hidden for s in kept], described)
                self._write_index(files, kept, older)
            self._destination.discard([s.hidden for s in shards if not s.entry.count])
            return [file.path for file in files]

        try:
            self._finish_file()
            own = self._shards, note
            paths: list[str] = (
                self.together.decide(own, publish) if self.together else publish([own])
            )
        except TakenError as error:
            self._give_up(error)
            raise FileExistsError(
                f"{error} This writer's records are in {self._set_aside()}"
            ) from None
        except RankFailedError as error:
            self._give_up(error)
            name = public_name(self._destination.path)
            raise RuntimeError(
                f"{name} was not written, because {error}. This rank's records are in "
                f"{self._set_aside()}"
            ) from None
        except BaseException as error:
            self.discard(error)
            raise
        self._file, self._shards = None, []
        if self.together:
            self.together.end()
        return paths

    def _write_index(self, files: list[DataFile], shards: list[Shard], older: list[str]) -> None:
        """Beside the data. For a single local file, which may be one of thousands, in the cache."""
        destination, storage = self._destination, self._destination.storage
        pairs = zip(files, shards, strict=True)
        indexes = {file: replace(shard.entry, stamp=file.stamp) for file, shard in pairs}
        if not (destination.is_sharded or files[0].remote):
            if files[0].size > _QUICK_TO_SCAN:
                wait_until_settled(files[0])
                Indexer(storage, skip=False).keep(files[0], indexes[files[0]])
            return
        path = child(destination.folder, index_format.NAME)
        try:
            existing = storage.file_at(path)
            if not existing or existing.size < max(_LARGE_INDEX, sum(f.size for f in files)):
                entries = {base_name(file.path): index for file, index in indexes.items()}
                add_entries(path, storage, entries, set(map(base_name, older)))
        except OSError as error:
            warnings.warn(f"{error}. The records are written; run 'tf2torch index'.", stacklevel=1)

    def abandon(self) -> str:
        """Keeps the records under hidden names, and returns a pattern for those."""
        self._finish_file()
        self._give_up(None)
        return self._set_aside()

    def _set_aside(self) -> str:
        shards, self._shards = self._shards, []
        stem = hidden_name(self._destination.path, "")[:-1]
        numbers = [f"-{number:05}" for number in range(len(shards))] if shards[1:] else [""]
        for shard, number in zip(shards, numbers, strict=True):
            self._destination.move(shard.hidden, f"{stem}{number}.unfinished")
        return public_name(f"{stem}{'-*' if shards[1:] else ''}.unfinished")

    def _give_up(self, error: BaseException | None) -> None:
        self._file = None
        if self.together:
            self.together.give_up(error)

    def discard(self, error: BaseException | None) -> None:
        if (file := self._file) and self.is_ours:
            self._give_up(error)
            file.discard()
            self._destination.discard([shard.hidden for shard in self._shards])
        self._file, self._shards = None, []
