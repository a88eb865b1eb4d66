"""For a folder that holds no data files, says where below it the data is."""

import glob
import itertools
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tf2torch.files.location import DataFile
from tf2torch.files.paths import base_name, is_url, public_name
from tf2torch.files.repeats import is_in_work_folder
from tf2torch.files.sift import is_sidecar
from tf2torch.files.sniff import sniff
from tf2torch.files.storage import Storage

T = TypeVar("T")

_MOST_NAMED = 5
# The search only improves an error, so it must be quick even in a home folder.
_MOST_FOLDERS = 500
_MOST_ENTRIES, _MOST_SUBFOLDERS, _MOST_OPENED = 1000, 50, 4  # of each folder


def subfolder_advice(folders: Sequence[str], storage: Storage) -> str:
    top = public_name(folders[0]).rstrip("/")
    read_all = f"read them all with '{top if is_url(top) else glob.escape(top)}/**/*'"
    search = _Search(storage)
    found = [] if is_url(top) else list(itertools.islice(search.below(folders), _MOST_NAMED + 1))
    if not found and (is_url(top) or search.has_skipped):
        return f"Name one of its subfolders, or {read_all}."
    if not found:
        return "None were found in its subfolders either."
    lines = [f"  {path}{' (TFDS)' * _is_tfds(path)}" for path in found[:_MOST_NAMED]]
    lines += ["  and more"] * (len(found) > _MOST_NAMED)
    if any(map(_is_tfds, found)):  # where one pattern would merge the splits
        advice = "Name one of its subfolders, and in Python read a TFDS one with from_tfds."
    else:
        advice = f"Name one of its subfolders, or {read_all}."
    return "\n".join([f"{advice} There is data in:", *lines])


def _is_tfds(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "dataset_info.json"))


class _Search:
    """Of local folders. `has_skipped` says that there may be data where it did not look."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.has_skipped = False

    def below(self, tops: Sequence[str]) -> Iterator[str]:
        """The folders that hold data, the shallowest first."""
        waiting = deque(tops)
        visited: set[str] = set()
        while waiting and len(visited) < _MOST_FOLDERS:
            folder = waiting.popleft()
            if (real := os.path.realpath(folder)) in visited:
                continue
            visited.add(real)
            try:
                files, subfolders = self._listing(folder)
                waiting += subfolders
                if self._has_data(files):
                    yield folder
            except OSError:
                self.has_skipped = True
        self.has_skipped |= bool(waiting)

    def _listing(self, folder: str) -> tuple[list[DataFile], list[str]]:
        with os.scandir(folder) as scanned:
            first = self._at_most(_MOST_ENTRIES, list(itertools.islice(scanned, _MOST_ENTRIES + 1)))
        entries = sorted(first, key=lambda entry: entry.name)
        files = [DataFile.local(entry.path, entry.stat()) for entry in entries if entry.is_file()]
        subfolders = [e.path for e in entries if e.is_dir() and not is_in_work_folder(e.name, "*")]
        return files, self._at_most(_MOST_SUBFOLDERS, subfolders)

    def _has_data(self, files: list[DataFile]) -> bool:
        """Judged by one file of each name, apart from digits."""
        candidates = [file for file in files if file.size and not is_sidecar(file)]
        by_name = {re.sub(r"\d", "", base_name(file.path)): file for file in candidates}
        opened = self._at_most(_MOST_OPENED, list(by_name.values()))
        return any(sniff(file, self._storage) in ("TFRecord", "ArrayRecord") for file in opened)

    def _at_most(self, count: int, items: list[T]) -> list[T]:
        self.has_skipped |= len(items) > count
        return items[:count]
