"""A dataset's files with their record counts, which turns record ids into places."""

import functools
import hashlib
import mmap
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.errors import CorruptRecordError
from tf2torch.formats.records import Integers, Records
from tf2torch.formats.tfrecord.compression import DEFLATED, detect
from tf2torch.formats.tfrecord.index.index_format import FileIndex
from tf2torch.formats.tfrecord.index.indexer import Indexer
from tf2torch.native import HEADER_SIZE, _core
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.meter import Advance, meter
from tf2torch.runtime.threads import REMOTE_THREADS
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name

_PLACE = np.dtype([("start", np.int64), ("size", np.uint32)])


class Catalog:
    """Ids number the records of all files in a row.

    With `declared` counts, no file is scanned until it is read, and its count is checked then.
    """

    def __init__(
        self,
        files: Sequence[DataFile],
        storage: Storage,
        skip: bool,
        threads: int,
        declared: Sequence[int] | None = None,
    ) -> None:
        self.files, self.storage, self.skip, self._threads = files, storage, skip, threads
        self._indexer = Indexer(storage, skip)
        self._indexes: list[FileIndex | None]
        self.is_remote = any(file.remote for file in files)
        # `bytes` and the `has_` flags decide the shuffle. With declared counts they must not depend
        # on any index, because one machine may have it and another not.
        if declared is None:
            self._indexes = list(indexes := self._indexer.all(files, threads))
            self.counts = np.array([index.count for index in indexes], np.int64)
            self.bytes = np.array([index.record_bytes for index in indexes], np.int64)
            marks = [index.tail for index in indexes]
            streams = [index.compression != "none" for index in indexes]
            self.has_streams, compressed = any(streams), streams
            is_deflated = all(i.compression in DEFLATED and not i.gaps for i in indexes if i.size)
        else:
            self._indexes = self._indexer.existing(files)
            self.counts = np.array(declared, np.int64)
            self.bytes = np.array([file.size for file in files], np.int64)
            marks = [0] * len(files)
            first = max(files, key=lambda file: file.size > 0)
            kind = "none" if first.remote else detect(storage.read(first, 0, HEADER_SIZE))
            packed, is_deflated = kind != "none", kind in DEFLATED
            # Scanning a remote file for its offsets would download it twice.
            streams = [
                packed or (file.remote and not (index and index.compression == "none"))
                for file, index in zip(files, self._indexes, strict=True)
            ]
            self.has_streams = packed or self.is_remote
            compressed = [packed or bool(i and i.compression != "none") for i in self._indexes]
        self.has_entries = is_deflated and self.has_streams and not self.is_remote
        self.is_compressed = np.array(compressed)  # as far as is known
        self.is_stream = np.array(streams)  # whether a file can only be read from its start
        self.edges = np.concatenate([[0], np.cumsum(self.counts)])
        for number, index in enumerate(self._indexes):
            if index is None and not self.counts[number]:  # it would never be read, or checked
                index = self._indexer.build(files[number])
            if index:
                self._accept(number, index)
        described = [(base_name(file.path), file.size) for file in files], marks
        self.digest = hashlib.sha256(ascii((described, self.counts.tolist())).encode()).hexdigest()
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_places": None, "_loaded": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._places = _untouched_array(int(self.edges[-1]))
        self._loaded, self._is_all_loaded = self.is_stream.copy(), False

    @property
    def record_size(self) -> float:
        """The size of the record that a random byte is in, judged by each file's mean."""
        weights = self.bytes.astype(float)
        means = weights / np.maximum(self.counts, 1)
        return max(16.0, float((weights * means).sum() / max(weights.sum(), 1)))

    def _accept(self, number: int, index: FileIndex) -> None:
        file = self.files[number]
        if index.gaps and not self.skip:
            raise index.gaps[0].error(file)
        if index.gaps and not index.gaps[0].is_damage:
            warnings.warn(f"Skipped {index.gaps[0].describe(file)}", stacklevel=2)
        elif index.gaps:
            warnings.warn(
                f"Skipped {len(index.gaps)} damaged record(s) or stretch(es) in {file.name}. "
                f"The first: {index.gaps[0].describe(file)}",
                stacklevel=2,
            )
        if index.count > self.counts[number] or (
            index.count < self.counts[number] and not index.gaps
        ):
            raise file.miscounted(index.count, self.counts[number])

    def files_of(self, ids: Integers) -> Integers:
        lowest, highest = np.searchsorted(self.edges, [ids.min(), ids.max()], side="right") - 1
        if lowest == highest:
            return np.full(len(ids), lowest)
        return np.searchsorted(self.edges, ids, side="right") - 1

    def load_places(self, numbers: Integers) -> None:
        """Finds out where the records of these files are, several files at a time."""
        loaded = self._loaded[numbers]
        if loaded.all():
            return
        missing = np.unique(numbers[~loaded]).tolist()
        remote = self.files[missing[0]].remote
        with meter("indexing", sum(self.files[number].size for number in missing)) as advance:
            load = functools.partial(self._load, advance=advance)
            if len(missing) > 1 and (remote or self._indexes[missing[0]] is None):
                list(map_ahead(load, missing, REMOTE_THREADS if remote else self._threads))
            else:
                list(map(load, missing))

    def locate(self, ids: Integers) -> Records:
        """Where the records are. The places of those in streams are 0 until `note_sizes`."""
        lot, table = self.locating(ids, _core.Pool(0))
        lot.wait(False)
        return Records(table)

    def locating(
        self,
        ids: Integers,
        pool: _core.Pool,
        files: _core.Files | None = None,
        singles: bool = False,
    ) -> tuple[_core.Lot, Integers]:
        """Work that is not yet started, and the table of `Records` that it will fill.

        `files` and `singles` say what it reads, as in `_core.Lot`.
        """
        if len(ids) and not self._is_all_loaded:
            self.load_places(self.files_of(ids))
            self._is_all_loaded = bool(self._loaded[self.counts > 0].all())
        table = np.empty((6, len(ids)), np.int64)
        places = self._places.view(np.uint8)
        return _core.Lot(pool, self.edges, ids, table, places, files, singles), table

    def note_sizes(self, number: int, sizes: NDArray[np.uint32]) -> None:
        """Takes the sizes of all of an undamaged stream's frames."""
        places = self._places[self.edges[number] :][: len(sizes)]
        places["start"], places["size"] = sizes.cumsum(dtype=np.int64) - sizes, sizes

    def _load(self, number: int, advance: Advance) -> None:
        file, index = self.files[number], self._indexes[number]
        if index is None:
            index = self._indexer.build(file, advance)
            self._accept(number, index)
        if index.sizes is None:
            raise CorruptRecordError(f"{file.name} is compressed, unlike the split's first shard.")
        sizes = self._indexer.sizes(file, index)
        places = self._places[self.edges[number] :][: len(sizes)]
        places["start"], places["size"] = index.starts(sizes), sizes
        self._loaded[number] = True


def _untouched_array(count: int) -> Any:
    """Zeros that take memory only where they are written: for the files that this rank reads."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000 if hasattr(mmap, "MAP_POPULATE") else 0)
    memory = mmap.mmap(-1, max(1, count) * _PLACE.itemsize, mmap.MAP_PRIVATE | no_reserve)
    return np.frombuffer(memory, _PLACE)
