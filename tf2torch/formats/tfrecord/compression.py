"""Recognising and inflating GZIP, ZLIB, bzip2 and xz files."""

import bz2
import collections
import contextlib
import functools
import gzip
import io
import itertools
import lzma
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, Literal

from isal import igzip_lib

from tf2torch.formats.tfrecord.reuse import ReusedBytes
from tf2torch.hosts.isal import GzipReader
from tf2torch.native import HEADER_SIZE, _core

Compression = Literal["none", "gzip", "zlib", "bzip2", "xz"]
DEFLATED = ("gzip", "zlib")
Portions = Generator[bytes, None, None]

# Each inflates one member of a file, and has the interface of `bz2.BZ2Decompressor`.
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": functools.partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP),
    "zlib": functools.partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_ZLIB),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}
_MAGIC: dict[Compression, re.Pattern[bytes]] = {
    "gzip": re.compile(b"\x1f\x8b"),
    "bzip2": re.compile(b"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(b"\xfd7zXZ\0"),
}

# Bounds what a small file of zeros can make us allocate.
LARGEST_PORTION = 1 << 20
_SMALLEST_PORTION = 64 << 10  # the outputs of smaller members are joined
_LARGEST_FEED = 256 << 10
_SMALLEST_FEED = 1024  # ISA-L misreads some headers that arrive in parts


class InflateError(Exception):
    """The rest of the file cannot be inflated."""


class _DamageError(InflateError):
    """A decompressor refused its input."""


def detect(head: bytes) -> Compression:
    # A plain file's first length can look like a magic number, so its CRC decides first.
    if len(head) >= HEADER_SIZE and _core.scan(head[:HEADER_SIZE], 0).damage != _core.Damage.HEADER:
        return "none"
    for kind, magic in _MAGIC.items():
        if magic.match(head):
            return kind
    if len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        return "zlib"
    return "none"


def inflating_memory() -> ReusedBytes:
    return ReusedBytes(LARGEST_PORTION)


def inflate(
    portions: Iterator[bytes],
    kind: Compression,
    reopen: Callable[[], Portions],
    memory: ReusedBytes | None = None,
    largest: int = LARGEST_PORTION,
) -> Portions:
    """All members of the file, inflated. What precedes any damage is delivered first.

    With `memory`, gzip is inflated into that, in whole portions. Others are at most the `largest`.
    """
    if not (memory and kind == "gzip"):
        yield from _inflate_any(portions, kind, reopen, largest)
        return
    reader, delivered = GzipReader(_PortionReader(portions), _LARGEST_FEED), 0
    try:
        while data := memory.fill(reader.readinto):
            delivered += len(data)
            yield data
    except (gzip.BadGzipFile, EOFError, igzip_lib.IsalError):  # type: ignore[misc]
        with contextlib.closing(reopen()) as again:  # to find out how much is sound, and why
            yield from _without_first(delivered, _inflate_any(again, kind, reopen))


class _PortionReader(io.RawIOBase):
    def __init__(self, portions: Iterator[bytes]) -> None:
        self._portions, self._rest = portions, memoryview(b"")

    def readinto(self, room: Any) -> int:
        rest = self._rest or memoryview(next(self._portions, b""))
        count = min(len(room), len(rest))
        room[:count], self._rest = rest[:count], rest[count:]
        return count


def _without_first(count: int, portions: Portions) -> Portions:
    for data in portions:
        if len(data) > count:
            yield data[count:]
        count = max(0, count - len(data))


def _inflate_any(
    portions: Iterator[bytes],
    kind: Compression,
    reopen: Callable[[], Portions],
    largest: int = LARGEST_PORTION,
) -> Portions:
    delivered = 0
    try:
        for data in _joined(_inflate_members(portions, kind, min(largest, LARGEST_PORTION))):
            delivered += len(data)
            yield data
    except _DamageError:
        if kind in DEFLATED:
            # An error discards the output of its whole call, so go over that ground again in steps.
            with contextlib.closing(reopen()) as again:
                yield from _without_first(delivered, _inflate_carefully(again, kind))
        raise


def is_sound(portions: Iterator[bytes], kind: Compression) -> bool:
    try:
        collections.deque(_inflate_members(portions, kind), maxlen=0)
    except InflateError:
        return False
    return True


def _inflate_members(
    portions: Iterator[bytes], kind: Compression, largest: int = LARGEST_PORTION
) -> Portions:
    """A member's end copies the rest of its input, so each is fed about the last one's size."""
    data, at, feed = b"", 0, _LARGEST_FEED
    while True:
        if len(data) - at < _SMALLEST_FEED:
            data, at = data[at:] + next(portions, b""), 0
        if not data:
            return
        if data[at] == 0:  # tar, tape and xz pad with zeros
            data, at = data[at:].lstrip(b"\0"), 0
            continue
        member, fed = _DECOMPRESSORS[kind](), 0
        while not member.eof:
            given = memoryview(b"")
            if member.needs_input:
                if at == len(data):
                    data, at = next(portions, b""), 0
                if not (given := memoryview(data)[at:][: min(max(feed, fed), largest // 4)]):
                    raise InflateError(f"the {kind} stream is cut short")
                at, fed = at + len(given), fed + len(given)
            try:
                output = member.decompress(given, min(largest, 64 * fed))
            except (igzip_lib.IsalError, lzma.LZMAError, OSError) as error:  # type: ignore[misc]
                raise _DamageError(f"the {kind} stream is damaged ({error})") from None
            if output:
                yield output
        unused = member.unused_data
        feed = max(_SMALLEST_FEED, 2 * (fed - len(unused)))
        # ISA-L reads a few bytes ahead, so some of those left over can be from an earlier portion.
        data, at = (data, at - len(unused)) if len(unused) <= at else (unused + data[at:], 0)


def _joined(outputs: Portions) -> Portions:
    waiting = bytearray()
    try:
        for output in outputs:
            if not waiting and len(output) >= _SMALLEST_PORTION:
                yield output
                continue
            waiting += output
            if len(waiting) >= _SMALLEST_PORTION:
                yield bytes(waiting)
                waiting.clear()
    except InflateError:
        if waiting:
            yield bytes(waiting)
        raise
    if waiting:
        yield bytes(waiting)


def _inflate_carefully(portions: Iterator[bytes], kind: Compression) -> Portions:
    """Yields all that zlib can inflate before the first error."""
    bits = 31 if kind == "gzip" else 15
    member = zlib.decompressobj(bits)
    steps = (portion[at : at + 2048] for portion in portions for at in range(0, len(portion), 2048))
    for data in steps:
        while data:
            if member.eof:
                if not (data := data.lstrip(b"\0")):
                    break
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
