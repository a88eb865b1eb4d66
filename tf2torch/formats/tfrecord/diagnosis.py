"""Says what a file is, when it does not begin with a record."""

import contextlib
import itertools
import zlib

from tf2torch.formats.tfrecord.compression import detect
from tf2torch.native import HEADER_SIZE, _core

UNKNOWN = "this file is no TFRecord file, or its first header is damaged"
TOO_SHORT = "this file is too short to be a TFRecord file"

_WEB_PAGE = "this file is a web page. Did a download fail?"
_BY_MAGIC = {
    b"version https://git-lfs": "this file is a Git LFS pointer, not the data. Run 'git lfs pull'",
    b"/annex/objects/": "this file is a git-annex pointer, not the data. Run 'git annex get'",
    b"PK\x03\x04": "this file is a ZIP archive. Unpack it first",
    b"\0\x05\x16\x07": (
        "this file is macOS's AppleDouble note on another. Leave out the names that start with ._, "
        "or pass the pattern itself"
    ),
    b"PAR1": "this file is a Parquet file",
    b"\x28\xb5\x2f\xfd": "this file is compressed with Zstandard. Unpack it with 'zstd -d'",
    b"\x04\x22\x4d\x18": "this file is compressed with LZ4. Unpack it with 'lz4 -d'",
    b"\xff\x06\0\0sNaPpY": "this file is compressed with Snappy. Unpack it with python-snappy",
    b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": (
        "this file is an ArrayRecord file. Those are read from a local disk, apart from TFRecord "
        "files. Copy it to one, and name only files of one format"
    ),
    b"<!DOCTYPE": _WEB_PAGE,
    b"<html": _WEB_PAGE,
}
_TAR = "this file is a tar archive. Unpack it first"
_TWICE = "this file is compressed twice. Unpack it once, as with gunzip"
_DEFLATE = "this file is raw deflate data. Unpack it with zlib.decompress(data, -15)"
_HADOOP_SNAPPY = "this file is compressed with Hadoop's Snappy. Unpack it with 'hadoop fs -text'"
_TF_SNAPPY = (
    "this file is compressed with TensorFlow's Snappy. Copy the records of "
    "tf.data.TFRecordDataset(path, 'SNAPPY').as_numpy_iterator() to a tf2torch.TFRecordWriter"
)
# A file that is given one of these reasons may be perfectly sound.
OTHER_FORMATS = {*_BY_MAGIC.values(), _TAR, _TWICE, _DEFLATE, _HADOOP_SNAPPY, _TF_SNAPPY}

_LARGEST_SNAPPY_BLOCK = 1 << 24  # writers use 256 KiB


def diagnose(head: bytes, is_inflated: bool) -> str:
    """`head` is the start of the file; after inflating, if it `is_inflated`."""
    for magic, reason in _BY_MAGIC.items():
        if head.startswith(magic):
            return reason
    if head[257:262] == b"ustar":
        return _TAR
    if is_inflated and detect(head) != "none":
        return _TWICE
    if _is_raw_deflate(head):
        return _DEFLATE
    # Hadoop puts the inflated size of a few blocks before the first of them.
    total = int.from_bytes(head[:4], "big")
    if 0 < _snappy_block_size(head[4:16]) <= total < _LARGEST_SNAPPY_BLOCK:
        return _HADOOP_SNAPPY
    return _TF_SNAPPY if _snappy_block_size(head[:12]) else UNKNOWN


def _is_raw_deflate(head: bytes) -> bool:
    header = b""
    with contextlib.suppress(zlib.error):
        header = zlib.decompressobj(-15).decompress(head, HEADER_SIZE)
    return len(header) == HEADER_SIZE and _core.scan(header, 0).damage != _core.Damage.HEADER


def _snappy_block_size(head: bytes) -> int:
    """The inflated size of the block that seems to start here, or 0.

    A block is its stored size in 4 bytes, its inflated size as a varint, and then a literal.
    """
    stored, inflated = int.from_bytes(head[:4], "big"), 0
    for place, (byte, following) in enumerate(itertools.pairwise(head[4:9])):
        inflated |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            fits = inflated // 22 < stored <= 32 + inflated * 7 // 6  # Snappy's best and worst
            is_literal = following & 3 == 0
            return inflated if fits and is_literal and stored < _LARGEST_SNAPPY_BLOCK else 0
    return 0
