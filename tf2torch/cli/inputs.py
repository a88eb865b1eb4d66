"""The arguments that the commands share, and the data that those name."""

import json
import os
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from tf2torch.cli.output import complain
from tf2torch.discovery.find import Found, present_shards, search
from tf2torch.discovery.overlaps import Overlap, overlaps_among
from tf2torch.discovery.shard_sets import few, missing_shards
from tf2torch.formats.array_record.array_store import ArrayRecordStore
from tf2torch.formats.dispatch import store_type
from tf2torch.formats.store import Store
from tf2torch.runtime.slots import thread_budget
from tf2torch.runtime.threads import REMOTE_THREADS
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import absolute, is_url, normalize
from tf2torch.tfds.folder import Folder, find_version
from tf2torch.tfds.slices import spell_shards

PathsArgument = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Files, globs, folders, URLs or name@N shard sets."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StorageOption = Annotated[
    str | None, typer.Option(metavar="JSON", help="Options for fsspec, such as '{\"anon\": true}'.")
]


@dataclass(frozen=True)
class Data:
    files: list[DataFile]  # those that are there
    storage: Storage
    options: dict[str, Any] | None
    tfds: Folder | None
    found: Found
    is_refused: bool  # by a dataset that is given the same paths
    store_type: type[Store]

    @property
    def threads(self) -> int:
        return REMOTE_THREADS // 4 if self.files[0].remote else thread_budget()

    @property
    def repeating(self) -> list[Overlap]:
        """Those overlaps that are faults of the files. Splits may well lie side by side."""
        return [overlap for overlap in self.found.overlaps if overlap.kind != "splits"]

    @property
    def is_array_record(self) -> bool:
        return self.store_type is ArrayRecordStore

    def store(self) -> Store:
        return self.store_type(self.files, self.storage, False, self.threads)

    def declared_counts(self) -> dict[str, int]:
        """By path, the numbers of records that a TFDS folder's description gives."""
        splits = self.tfds.splits.values() if self.tfds else ()
        return {path: n for s in splits for path, n in zip(s.paths, s.counts or (), strict=False)}

    def readable_split(self) -> str | None:
        """For `from_tfds`: what is here of "train", or else of another split."""
        here = {file.path for file in self.files}
        splits = self.tfds.splits if self.tfds else {}
        for name in sorted(splits, key=lambda name: name != "train"):
            selected = [path in here for path in splits[name].paths]
            # Without declared counts, `from_tfds` needs every shard to count the records.
            if any(selected) and (all(selected) or splits[name].counts):
                return spell_shards(name, selected)
        return None


def open_data(paths: list[str], storage_options: str | None, warn: bool = True) -> Data:
    """Without `warn`, missing shards and repeats are left for the caller to report."""
    try:
        options = None if storage_options is None else dict(json.loads(storage_options))
    except (TypeError, ValueError):
        raise ValueError("--storage-options must be a JSON object") from None
    storage = Storage(options)
    first = absolute(normalize(paths[0]))
    may_be_folder = len(paths) == 1 and not (is_url(first) and "*" in first)
    folder = Folder(first, storage) if may_be_folder and find_version(first, storage) else None
    found = _in_tfds(folder) if folder else search(paths, storage, partial=True)
    is_refused = found.is_doubtful
    if len(paths) > 1 and not any(file.remote for file in found.files):
        # The shell has probably expanded a pattern. A shard that exists was left out on purpose.
        listed = [file.path for file in found.files]
        found.missing = missing_shards(listed, lambda path: not os.path.exists(path))
        found.overlaps = overlaps_among([file.path for file in found.files if file.size])
    found.warn_of_files_left_out()
    if found.unread:
        complain("warning", f"The data in the folder {few(found.unread)} is left out.")
    data = Data(
        found.files, storage, options, folder, found, is_refused, store_type(found.files, storage)
    )
    for fault in [*found.missing, *data.repeating] if warn else ():
        complain("warning", f"{fault}.")
    return data


def _in_tfds(folder: Folder) -> Found:
    splits = [present_shards(split.paths, folder.storage) for split in folder.splits.values()]
    files = [file for split in splits for file in split.files]
    missing = [missing for split in splits for missing in split.missing]
    if not files and missing:
        raise FileNotFoundError(
            f"Only the description of the dataset {folder.name} is here. {missing[0]}. Download "
            "at least one."
        )
    return Found(files, missing=missing) if files else search(folder.path, folder.storage)
