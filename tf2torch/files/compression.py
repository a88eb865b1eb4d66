"""Recognising and inflating GZIP and ZLIB files."""

import collections
import contextlib
import itertools
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import Literal

from isal import igzip_lib

from tf2torch.native import HEADER_SIZE, _core

Compression = Literal["none", "gzip", "zlib"]
Pieces = Generator[bytes, None, None]

# Bounds what a small file of zeros can make us allocate.
_PIECE = 1 << 20


class InflateError(Exception):
    """The rest of the file cannot be inflated."""


def detect(head: bytes) -> Compression:
    # A plain file's first length can look like either magic number, so its CRC decides first.
    if len(head) >= HEADER_SIZE and _core.scan(head[:HEADER_SIZE], 0).damage != _core.Damage.HEADER:
        return "none"
    if head[:2] == b"\x1f\x8b":
        return "gzip"
    if len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        return "zlib"
    return "none"


def inflate(pieces: Iterator[bytes], kind: Compression, reopen: Callable[[], Pieces]) -> Pieces:
    """All members of the file, inflated. What precedes any damage is delivered first."""
    delivered = 0
    try:
        for data in _inflate_quickly(pieces, kind):
            delivered += len(data)
            yield data
    except igzip_lib.IsalError as error:  # type: ignore[misc]
        # An error discards the output of its whole call, so go over that ground again in steps.
        with contextlib.closing(reopen()) as again:
            for data in _inflate_carefully(again, kind):
                if len(data) > delivered:
                    yield data[delivered:]
                delivered = max(0, delivered - len(data))
        raise InflateError(f"the {kind} stream is damaged ({error})") from None


def is_sound(pieces: Iterator[bytes], kind: Compression) -> bool:
    try:
        collections.deque(_inflate_quickly(pieces, kind), maxlen=0)
    except (InflateError, igzip_lib.IsalError):  # type: ignore[misc]
        return False
    return True


def _inflate_quickly(pieces: Iterator[bytes], kind: Compression) -> Pieces:
    flag = igzip_lib.DECOMP_GZIP if kind == "gzip" else igzip_lib.DECOMP_ZLIB
    member = None
    for data in pieces:
        while data or (member and not member.needs_input):
            if member is None:
                data = data.lstrip(b"\0")  # tar and tape pad a file's end with zeros
                if not data:
                    break
                if len(data) < 1024:  # ISA-L misreads some headers that arrive in parts
                    data += next(pieces, b"")
                member = igzip_lib.IgzipDecompressor(flag)
            if output := member.decompress(data, _PIECE):
                yield output
            data = b""
            if member.eof:
                data, member = member.unused_data, None
    if member is not None:
        raise InflateError(f"the {kind} stream is cut short")


def _inflate_carefully(pieces: Iterator[bytes], kind: Compression) -> Pieces:
    """Yields all that zlib can inflate before the first error."""
    bits = 31 if kind == "gzip" else 15
    member = zlib.decompressobj(bits)
    steps = (piece[at : at + 2048] for piece in pieces for at in range(0, len(piece), 2048))
    for data in steps:
        while data:
            if member.eof:
                member = zlib.decompressobj(bits)
            before = member.copy()
            try:
                yield member.decompress(data)
            except zlib.error:
                singly = (before.decompress(data[at : at + 1]) for at in itertools.count())
                with contextlib.suppress(zlib.error):
                    yield from itertools.islice(singly, len(data))
                return
            data = member.unused_data
