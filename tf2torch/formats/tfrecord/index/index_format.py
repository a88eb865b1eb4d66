"""The index file: a table of data files, then each plain file's record sizes.

docs/architecture.md gives the layout. The table can be read without the sizes, so a rank learns all
record counts and loads offsets only for the files that it reads. With a file's *marks*, which are
the offsets of every 256th record, a *page* of that many sizes is enough to find one.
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
from tf2torch.order.sequences import edges_of
from tf2torch.order.steps import divide_up
from tf2torch.storage.data_file import DataFile

VERSION = 1
NAME = "tf2torch.index"

_HEADER = struct.Struct("<8sIIQ")  # magic, version, the table's CRC32C, the table's size
_MAGIC = b"TF2TIDX\n"
_LARGEST_TABLE = 1 << 30
_FEWEST_TO_MARK = 1024  # records
PAGE = _core.PAGE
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
            body = index.sizes.astype("<u4").tobytes()
            table[name]["sizes"] = [at, crc := _core.crc32c(body)]
            if index.count >= _FEWEST_TO_MARK:
                marks = marks_of(index.sizes).astype("<i8").tobytes()
                body += marks + _seal(marks, crc)
            bodies.append(body)
            at += len(body)
    text = json.dumps(table, separators=(",", ":")).encode()
    return b"".join([_HEADER.pack(_MAGIC, VERSION, _core.crc32c(text), len(text)), text, *bodies])


def marks_of(sizes: NDArray[np.uint32]) -> NDArray[np.int64]:
    """Each page's first offset, and then the file's size."""
    return edges_of(np.add.reduceat(sizes, np.arange(0, len(sizes), PAGE), dtype=np.int64))


def _seal(marks: bytes, body_crc: int) -> bytes:
    return _core.crc32c(body_crc.to_bytes(8, "little") + marks).to_bytes(4, "little")


def read_marks(
    index: FileIndex, read: Callable[[DataFile, int, int], bytes]
) -> NDArray[np.int64] | None:
    """None if no sound ones follow the sizes."""
    if not isinstance(stored := index.sizes, StoredSizes) or index.count < _FEWEST_TO_MARK:
        return None
    size = 8 * (divide_up(index.count, PAGE) + 1)
    data = read(stored.file, stored.offset + 4 * index.count, size + 4)
    if data[size:] != _seal(data[:size], stored.crc):
        return None
    marks = np.frombuffer(data[:size], "<i8")
    fits = marks[0] == 0 and marks[-1] == index.record_bytes and (marks[1:] > marks[:-1]).all()
    return marks if fits else None


def read_pages(
    index: FileIndex,
    first: int,
    marks: NDArray[np.int64],
    read: Callable[[DataFile, int, int], bytes],
) -> NDArray[np.uint32]:
    """The sizes in the pages from the `first` on, which lie between these `marks`."""
    assert isinstance(index.sizes, StoredSizes)
    size = 4 * min(index.count - first * PAGE, (len(marks) - 1) * PAGE)
    body = read(index.sizes.file, index.sizes.offset + 4 * first * PAGE, size)
    sizes = np.frombuffer(body if len(body) == size else b"", "<u4")
    if not (_are_in_range(sizes) and np.array_equal(marks_of(sizes), marks - marks[0])):
        raise BadIndexError("its record sizes do not add up")
    return sizes


def _are_in_range(sizes: NDArray[np.uint32]) -> bool:
    return bool(((sizes >= FRAME_OVERHEAD) & (sizes <= _core.MAX_PAYLOAD + FRAME_OVERHEAD)).all())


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


def decode(data: bytes) -> dict[str, FileIndex]:
    """The reverse of `encode`."""

    def read(file: DataFile, start: int, size: int) -> bytes:
        return data[start : start + max(0, size)]

    return {
        name: index if index.sizes is None else replace(index, sizes=read_sizes(index, read))
        for name, index in read_table(DataFile("", len(data), ""), read).items()
    }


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
    if sizes.sum(dtype=np.int64) != index.record_bytes or not _are_in_range(sizes):
        raise BadIndexError("its record sizes do not add up")
    return sizes
