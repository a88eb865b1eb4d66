"""The index file: a table of data files, then each plain file's record sizes.

docs/architecture.md gives the layout. The table can be read without the sizes, so a rank learns all
record counts and loads offsets only for the files that it reads.
"""

import json
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.formats.tfrecord.compression import Compression
from tf2torch.formats.tfrecord.stream import Gap
from tf2torch.native import FRAME_OVERHEAD, _core
from tf2torch.storage.data_file import DataFile

VERSION = 1
NAME = "tf2torch.index"

_HEADER = struct.Struct("<8sIIQ")  # magic, version, the table's CRC32C, the table's size
_MAGIC = b"TF2TIDX\n"
_LARGEST_TABLE = 1 << 30
_BEST_RATIO = {"none": 1, "gzip": 1100, "zlib": 1100, "xz": 8000, "bzip2": 2_000_000}


class BadIndexError(ValueError):
    """An index is damaged, of an unknown version, or not about the file beside it."""


@dataclass(frozen=True)
class StoredSizes:
    file: DataFile
    offset: int
    crc: int


@dataclass(frozen=True)
class FileIndex:
    size: int
    stamp: str
    tail: int  # the CRC32C of the file's last bytes, which are themselves a checksum
    compression: Compression
    count: int
    record_bytes: int  # once inflated, with framing
    gaps: tuple[Gap, ...] = ()
    jumps: tuple[tuple[int, int], ...] = ()  # (record, offset) of each record after a gap
    sizes: NDArray[np.uint32] | StoredSizes | None = None  # None for a compressed file

    def starts(self, sizes: NDArray[np.uint32]) -> NDArray[np.int64]:
        starts = np.cumsum(sizes, dtype=np.int64) - sizes
        for record, offset in self.jumps:
            starts[record:] += offset - starts[record]
        return starts


def encode(indexes: Mapping[str, FileIndex]) -> bytes:
    """The indexes' sizes must be in memory."""
    table, bodies, at = {}, [], 0
    for name, index in indexes.items():
        table[name] = {**vars(index), "sizes": None}
        if isinstance(index.sizes, np.ndarray):
            bodies.append(index.sizes.astype("<u4").tobytes())
            table[name]["sizes"] = [at, _core.crc32c(bodies[-1])]
            at += len(bodies[-1])
    text = json.dumps(table, separators=(",", ":")).encode()
    return b"".join([_HEADER.pack(_MAGIC, VERSION, _core.crc32c(text), len(text)), text, *bodies])


def read_table(file: DataFile, read: Callable[[DataFile, int, int], bytes]) -> dict[str, FileIndex]:
    head = read(file, 0, 4096)
    if len(head) < _HEADER.size or not head.startswith(_MAGIC):
        raise BadIndexError("it is no tf2torch index")
    _, version, crc, size = _HEADER.unpack_from(head)
    if version != VERSION:
        raise BadIndexError(f"its version is {version}, and this release reads version {VERSION}")
    if size > min(file.size, _LARGEST_TABLE):
        raise BadIndexError("it is cut short")
    end = _HEADER.size + size
    text = head[_HEADER.size : end] + read(file, len(head), end - len(head))
    if _core.crc32c(text) != crc:
        raise BadIndexError("its checksum is wrong")
    try:
        return {name: _entry(fields, file, end) for name, fields in json.loads(text).items()}
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise BadIndexError(f"its table is malformed ({error})") from None


def _entry(fields: dict[str, Any], file: DataFile, bodies: int) -> FileIndex:
    index = FileIndex(**fields)
    gaps = tuple(Gap(record, offset, str(why)) for record, offset, why in fields["gaps"])
    jumps = tuple((record, offset) for record, offset in fields["jumps"])
    plain = index.compression == "none"
    at, crc = fields["sizes"] if plain else (0, 0)
    numbers = [index.size, index.tail, index.count, index.record_bytes, at, crc]
    numbers += [number for pair in (*jumps, *gaps) for number in pair[:2]]
    if not (
        all(type(number) is int and 0 <= number < 2**62 for number in numbers)
        and index.count * FRAME_OVERHEAD <= index.record_bytes
        and index.record_bytes <= index.size * _BEST_RATIO[index.compression]
        and (gaps or not plain or index.record_bytes == index.size)
        and all(record < index.count for record, _ in jumps)
    ):
        raise ValueError("a count is out of range")
    sizes = StoredSizes(file, bodies + at, crc) if plain else None
    return replace(index, gaps=gaps, jumps=jumps, sizes=sizes)


def read_sizes(index: FileIndex, read: Callable[[DataFile, int, int], bytes]) -> NDArray[np.uint32]:
    if not isinstance(index.sizes, StoredSizes):
        assert index.sizes is not None
        return index.sizes
    body = read(index.sizes.file, index.sizes.offset, 4 * index.count)
    if len(body) != 4 * index.count or _core.crc32c(body) != index.sizes.crc:
        raise BadIndexError("the checksum of its record sizes is wrong")
    sizes = np.frombuffer(body, "<u4")
    in_range = (sizes >= FRAME_OVERHEAD) & (sizes <= _core.MAX_PAYLOAD + FRAME_OVERHEAD)
    if sizes.sum(dtype=np.int64) != index.record_bytes or not in_range.all():
        raise BadIndexError("its record sizes do not add up")
    return sizes
