"""A dataset's files with their record counts."""

import hashlib
import warnings
from collections.abc import Sequence

import numpy as np

from tf2torch.formats.records import Integers
from tf2torch.formats.tfrecord.compression import DEFLATED, detect
from tf2torch.formats.tfrecord.index.index_format import FileIndex
from tf2torch.formats.tfrecord.index.indexer import Indexer
from tf2torch.native import HEADER_SIZE
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name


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
        self.indexer = Indexer(storage, skip)
        self._indexes: list[FileIndex | None]
        self.is_remote = any(file.remote for file in files)
        # `bytes` and the `has_` flags decide the shuffle. With declared counts they must not depend
        # on any index, because one machine may have it and another not.
        if declared is None:
            self._indexes = list(indexes := self.indexer.all(files, threads))
            self.counts = np.array([index.count for index in indexes], np.int64)
            self.bytes = np.array([index.record_bytes for index in indexes], np.int64)
            marks = [index.tail for index in indexes]
            streams = [index.compression != "none" for index in indexes]
            self.has_streams, compressed = any(streams), streams
            is_deflated = all(i.compression in DEFLATED and not i.gaps for i in indexes if i.size)
            kinds = {index.compression for index in indexes}
        else:
            self._indexes = self.indexer.existing(files)
            self.counts = np.array(declared, np.int64)
            self.bytes = np.array([file.size for file in files], np.int64)
            marks = [0] * len(files)
            first = max(files, key=lambda file: file.size > 0)
            kind = "none" if first.remote else detect(storage.read(first, 0, HEADER_SIZE))
            packed, is_deflated, kinds = kind != "none", kind in DEFLATED, {kind}
            # Scanning a remote file for its offsets would download it twice.
            streams = [
                packed or (file.remote and not (index and index.compression == "none"))
                for file, index in zip(files, self._indexes, strict=True)
            ]
            self.has_streams = packed or self.is_remote
            compressed = [packed or bool(i and i.compression != "none") for i in self._indexes]
        self.has_entries = is_deflated and self.has_streams and not self.is_remote
        self.has_dictionaries = bool(kinds - {"none", *DEFLATED})  # of megabytes, for each stream
        self.is_compressed = np.array(compressed)  # as far as is known
        self.is_stream = np.array(streams)  # whether a file can only be read from its start
        self.edges = np.concatenate([[0], np.cumsum(self.counts)])
        for number, index in enumerate(self._indexes):
            if index is None and not self.counts[number]:  # it would never be read, or checked
                (index,) = self.indexer.build_all([files[number]], threads)
            if index:
                self._accept(number, index)
        described = [(base_name(file.path), file.size) for file in files], marks
        self.digest = hashlib.sha256(ascii((described, self.counts.tolist())).encode()).hexdigest()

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

    def indexes(self, numbers: Sequence[int]) -> list[FileIndex]:
        """Those of these files. The ones that declared counts have spared so far are made now."""
        if missing := [number for number in numbers if self._indexes[number] is None]:
            built = self.indexer.build_all([self.files[n] for n in missing], self._threads)
            for number, index in zip(missing, built, strict=True):
                self._accept(number, index)
                self._indexes[number] = index
        return [known for number in numbers if (known := self._indexes[number])]
