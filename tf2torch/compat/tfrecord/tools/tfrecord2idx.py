"""Writes text indexes: python -m tf2torch.compat.tfrecord.tools.tfrecord2idx FILE INDEX | FOLDER"""

import os
import sys
from pathlib import Path

import numpy as np

from tf2torch.compat.tfrecord._payloads import file_at
from tf2torch.formats.tfrecord.index.text_index import format_text_index
from tf2torch.formats.tfrecord.stream import Gap, RecordStream
from tf2torch.storage.access import Storage

__all__ = ["create_index", "create_indices", "main"]


def create_index(tfrecord_file: str | os.PathLike[str], index_file: str | os.PathLike[str]) -> None:
    storage = Storage()
    file = file_at(tfrecord_file, storage)
    if os.path.exists(index_file) and os.path.samefile(index_file, file.path):
        raise ValueError(f"the index would overwrite {file.name}")
    lines = []
    for chunk in RecordStream(file, storage):
        if isinstance(chunk, Gap):
            raise chunk.error(file)
        lines.append(format_text_index(chunk.offset + chunk.starts, chunk.sizes.astype(np.uint32)))
    storage.write(os.fspath(index_file), b"".join(lines))


def create_indices(tfrecord_dir: str | os.PathLike[str]) -> None:
    """A .tfindex beside each .tfrecord in the folder."""
    for path in sorted(Path(tfrecord_dir).iterdir()):
        if path.suffix == ".tfrecord":
            create_index(path, path.with_suffix(".tfindex"))


def main() -> None:
    if len(sys.argv) == 3:
        create_index(sys.argv[1], sys.argv[2])
    elif len(sys.argv) == 2:
        create_indices(sys.argv[1])
    else:
        sys.exit("Usage: tfrecord2idx FILE INDEX, or tfrecord2idx FOLDER")


if __name__ == "__main__":
    main()
