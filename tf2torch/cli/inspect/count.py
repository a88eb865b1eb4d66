"""Counts the records of the files that are there, as cheaply as it can."""

from collections import Counter

from tf2torch.cli.inputs import Data
from tf2torch.formats.tfrecord.compression import detect
from tf2torch.formats.tfrecord.index.indexer import Indexer
from tf2torch.native import HEADER_SIZE
from tf2torch.runtime.ahead import map_ahead

_LARGEST_COUNTED = 2_000_000_000


def count_records(data: Data, always: bool) -> tuple[int | None, dict[str, int]]:
    """The count, or None if it takes too much reading; and how many files have each compression."""
    files, declared = data.files, data.declared_counts()
    total = sum(declared[f.path] for f in files) if all(f.path in declared for f in files) else None
    if data.is_array_record:
        total = int(data.store().counts.sum()) if always or total is None else total
        return total, {"ArrayRecord": len(files)}

    indexer = Indexer(data.storage, skip=False)
    indexes = indexer.existing(files)
    unindexed = [file for file, index in zip(files, indexes, strict=True) if not index]
    unread = sum(file.size for file in unindexed)
    found = [index for index in indexes if index]
    if always or (unread <= _LARGEST_COUNTED and total is None):
        found += indexer.build_all(unindexed, data.threads)
    if len(found) == len(files):
        compressions: list[str] = [index.compression for index in found]
        return sum(index.count for index in found), dict(Counter(compressions))
    heads = map_ahead(lambda file: data.storage.read(file, 0, HEADER_SIZE), files, data.threads)
    return total, dict(Counter(map(detect, heads)))
