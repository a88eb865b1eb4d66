"""Where each record of a catalog's plain files lies.

A small dataset has a table of them all, at 12 bytes a record. In a large one, a rank reads only the
pages of the index that it needs, whenever it needs them.
"""

import mmap
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.errors import CorruptRecordError
from tf2torch.formats.records import Integers, Records, new_table
from tf2torch.formats.tfrecord.catalog import Catalog
from tf2torch.formats.tfrecord.index import index_format
from tf2torch.formats.tfrecord.index.index_format import PAGE, FileIndex, StoredSizes
from tf2torch.formats.tfrecord.index.indexer import UNREADABLE
from tf2torch.native import _core
from tf2torch.order.sequences import edges_of
from tf2torch.order.steps import divide_up

_PLACE = np.dtype([("start", np.int64), ("size", np.uint32)])
_MOST_IN_TABLE, _MOST_TO_DOWNLOAD = 4_000_000, 250_000  # records
# In place of an index file's number.
_IN_TABLE, _REMOTE = -1, 1 << 40


class Places:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        records = int(catalog.edges[-1])
        most = _MOST_TO_DOWNLOAD if catalog.is_remote else _MOST_IN_TABLE
        self.has_pages = records > most and not catalog.is_stream.all()
        self._table = _untouched_array(records, _PLACE)
        self._is_loaded, self._is_all_loaded = catalog.is_stream.copy(), False
        mark_edges = edges_of(divide_up(catalog.counts, PAGE) + 1)
        self._marks = _untouched_array(int(mark_edges[-1]), np.dtype(np.int64))
        # For each file: the index file that has its sizes, their offset there, and its first mark.
        self._bodies = np.full((len(catalog.files), 3), _IN_TABLE)
        self._bodies[:, 2] = mark_edges[:-1]
        self._index_numbers: dict[str, int] = {}  # by path
        self._index_files: _core.Files | None = None
        self._lock = threading.Lock()

    def locate(self, ids: Integers, requests: Executor | None = None) -> Records:
        """The places of records in streams are 0 until `note_sizes`."""
        self._load(ids, requests)
        lot, table = self.locating(ids, _core.Pool(0))
        lot.wait(False)
        return Records(table) if lot.is_located else self._locate_slowly(ids, requests)

    def locating(
        self,
        ids: Integers,
        pool: _core.Pool,
        files: _core.Files | None = None,
        singles: bool = False,
    ) -> tuple[_core.Lot, Integers]:
        """Work that is not yet started, and the table of `Records` that it will fill.

        `files` and `singles` say what it reads, as in `_core.Lot`. Unless it ends up `is_located`,
        call `locate`.
        """
        self._load(ids, None)
        table = new_table(len(ids))
        places = self._table.view(np.uint8)
        lot = _core.Lot(pool, self._catalog.edges, ids, table, places, files, singles)
        if self.has_pages:
            with self._lock:
                self._index_files = self._index_files or _core.Files(
                    [(os.fsencode(path), _core.ANY_SIZE, 0) for path in self._index_numbers]
                )
                lot.use_pages(self._index_files.copy(), self._bodies.copy(), self._marks)
        return lot, table

    def note_sizes(self, number: int, sizes: NDArray[np.uint32]) -> None:
        """Takes the sizes of all of an undamaged stream's frames."""
        self._put_in_table(number, sizes.cumsum(dtype=np.int64) - sizes, sizes)

    def _put_in_table(self, number: int, starts: Integers, sizes: NDArray[np.uint32]) -> None:
        places = self._table[self._catalog.edges[number] :][: len(sizes)]
        places["start"], places["size"] = starts, sizes
        self._bodies[number, 0] = _IN_TABLE

    def _load(self, ids: Integers, requests: Executor | None) -> None:
        if self._is_all_loaded or not len(ids):
            return
        is_needed = np.zeros_like(self._is_loaded)
        is_needed[self._catalog.files_of(ids)] = True
        missing = np.flatnonzero(is_needed & ~self._is_loaded).tolist()
        _do_all(
            self._load_file, zip(missing, self._catalog.indexes(missing), strict=True), requests
        )
        self._is_all_loaded = bool(self._is_loaded[self._catalog.counts > 0].all())

    def _load_file(self, number: int, index: FileIndex) -> None:
        catalog = self._catalog
        file, indexer = catalog.files[number], catalog.indexer
        if index.sizes is None:
            raise CorruptRecordError(f"{file.name} is compressed, unlike the split's first shard.")
        stored = index.sizes
        if self.has_pages and isinstance(stored, StoredSizes) and not index.gaps:
            try:
                marks = index_format.read_marks(index, indexer.read)
                if marks is None:
                    marks = index_format.marks_of(index_format.read_sizes(index, indexer.read))
            except UNREADABLE:
                pass
            else:
                self._use_pages(number, stored, marks)
                return
        sizes = indexer.sizes(file, index)
        self._put_in_table(number, index.starts(sizes), sizes)
        self._is_loaded[number] = True

    def _use_pages(self, number: int, stored: StoredSizes, marks: Integers) -> None:
        self._marks[self._bodies[number, 2] :][: len(marks)] = marks
        with self._lock:
            known, path = self._index_numbers, stored.file.path
            if not stored.file.remote and path not in known:
                known[path], self._index_files = len(known), None
            self._bodies[number, :2] = known.get(path, _REMOTE), stored.offset
        self._is_loaded[number] = True

    def _locate_slowly(self, ids: Integers, requests: Executor | None) -> Records:
        """For pages that are remote, or have been damaged or removed."""
        catalog = self._catalog
        files = catalog.files_of(ids)
        numbers = ids - catalog.edges[files]
        pages = self._bodies[files, 2] + numbers // PAGE  # as their marks are numbered
        order, found = np.argsort(pages), np.empty(len(ids), _PLACE)

        def find(rows: Integers) -> None:
            """They are in pages that follow each other."""
            number, first, last = int(files[rows[0]]), pages[rows[0]], pages[rows[-1]]
            if self._bodies[number, 0] != _IN_TABLE:
                (index,), page = catalog.indexes([number]), int(first - self._bodies[number, 2])
                marks = self._marks[first : last + 2]
                try:
                    sizes = index_format.read_pages(index, page, marks, catalog.indexer.read)
                except UNREADABLE:
                    sizes = catalog.indexer.sizes(catalog.files[number], index)
                    self._put_in_table(number, index.starts(sizes), sizes)
                else:
                    within = numbers[rows] - page * PAGE
                    found["start"][rows] = marks[0] + edges_of(sizes)[within]
                    found["size"][rows] = sizes[within]
                    return
            found[rows] = self._table[ids[rows]]

        stretches = np.split(order, np.flatnonzero(np.diff(pages[order]) > 1) + 1)
        _do_all(find, zip(stretches), requests)
        return Records.of(files, numbers, found["start"], found["size"])


def _do_all(work: Callable[..., None], arguments: Iterable[Any], threads: Executor | None) -> None:
    list((threads.map if threads else map)(lambda each: work(*each), arguments))


def _untouched_array(count: int, dtype: np.dtype[Any]) -> Any:
    """Zeros that take memory only where they are written: for the files that this rank reads."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000 if hasattr(mmap, "MAP_POPULATE") else 0)
    memory = mmap.mmap(-1, max(1, count) * dtype.itemsize, mmap.MAP_PRIVATE | no_reserve)
    return np.frombuffer(memory, dtype)
