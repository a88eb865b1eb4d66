"""The index format of DALI and the `tfrecord` package: "offset size" on each line."""

import warnings

import numpy as np
from numpy.typing import NDArray

from tf2torch.formats.tfrecord.index.index_format import BadIndexError
from tf2torch.native import FRAME_OVERHEAD, HEADER_SIZE, _core
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import base_name
from tf2torch.storage.text import read_lines

_SUFFIXES = (".idx", ".index", ".tfindex")


def names_for(file: DataFile) -> list[str]:
    name = base_name(file.path)
    stem, _, extension = name.rpartition(".")
    # In "train.tfrecord-00001-of-00004" the shard number is part of the extension.
    stems = [name, stem] if stem and extension.isalpha() else [name]
    return [stem + suffix for stem in stems for suffix in _SUFFIXES]


def format_text_index(starts: NDArray[np.int64], sizes: NDArray[np.uint32]) -> bytes:
    return b"".join(b"%d %d\n" % row for row in zip(starts.tolist(), sizes.tolist(), strict=True))


def read_text_index(index: DataFile, file: DataFile, storage: Storage) -> NDArray[np.uint32]:
    """The record sizes, if the lines cover `file` exactly and agree with headers spread over it.

    Every other header is compared with the index when its record is read.
    """
    try:
        lines = read_lines(index, storage, 8 * file.size + 4096)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that an empty file has no rows
            rows = np.loadtxt(lines, np.int64, ndmin=2)
        starts, sizes = rows.T if rows.size else np.zeros((2, 0), np.int64)
    except (ValueError, OverflowError) as error:
        raise BadIndexError(f"each line must be an offset and a size ({error})") from None
    in_range = (sizes >= FRAME_OVERHEAD) & (sizes <= _core.MAX_PAYLOAD + FRAME_OVERHEAD)
    if not in_range.all() or sizes.sum() != file.size or (np.cumsum(sizes) - sizes != starts).any():
        raise BadIndexError(f"its lines do not cover the {file.size} bytes of {file.name}")
    for row in sorted({0, len(sizes) // 2, len(sizes) - 1}) if len(sizes) else ():
        header = storage.read(file, int(starts[row]), HEADER_SIZE, keep=False)
        if _core.scan(header, 0).next_size != sizes[row]:
            raise BadIndexError(f"line {row + 1} does not match that record of {file.name}")
    return np.asarray(sizes, np.uint32)
