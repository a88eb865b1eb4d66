"""Notices files that were named one by one, or by a pattern, but belong to a TFDS dataset."""

import contextlib

from tf2torch.cli.common import Data
from tf2torch.files.paths import public_name, sibling
from tf2torch.tfds.folder import Folder

_MOST_REMOTE_FOLDERS = 4  # each takes a request


def tfds_folders_of(data: Data) -> list[str]:
    """The folders whose description lists any of the files as a shard."""
    paths = {file.path for file in data.files}
    descriptions = dict.fromkeys(sibling(file.path, "dataset_info.json") for file in data.files)
    is_remote = any(file.remote for file in data.files)
    found = []
    for description in list(descriptions)[: _MOST_REMOTE_FOLDERS if is_remote else None]:
        # Other libraries write a file of this name too, and nobody asked for it to be read.
        with contextlib.suppress(OSError, ValueError):
            if data.storage.file_at(description):
                folder = Folder(sibling(description, ""), data.storage)
                if any(paths.intersection(split.paths) for split in folder.splits.values()):
                    found.append(public_name(folder.path).rstrip("/"))
    return found
