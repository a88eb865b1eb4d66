"""Adds entries to the index that lies beside the data."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping

from tf2torch.formats.tfrecord.index import index_format
from tf2torch.formats.tfrecord.index.index_format import BadIndexError, FileIndex
from tf2torch.storage.access import Storage


def add_entries(
    path: str, storage: Storage, entries: Mapping[str, FileIndex], removed: Collection[str] = ()
) -> None:
    """`entries` are by file name, with their sizes in memory. Those of other files stay."""
    kept = {}
    with contextlib.suppress(BadIndexError):
        file = storage.file_at(path)
        for name, entry in (index_format.read_table(file, storage.read) if file else {}).items():
            if name not in entries and name not in removed:
                sizes = (
                    None if entry.sizes is None else index_format.read_sizes(entry, storage.read)
                )
                kept[name] = dataclasses.replace(entry, sizes=sizes)
    storage.write(path, index_format.encode({**kept, **entries}))
