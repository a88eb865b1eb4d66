"""Reads the samples of a WAV, FLAC, Ogg or MP3 file."""

import contextlib
import functools
import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tf2torch.errors import import_extra
from tf2torch.schema.media.media_file import MATROSKA, MOST_STEPS, BadMediaError, riff_size

_UNKNOWN = 2**63 - 1  # the length of a FLAC that was written to a pipe
_SEEKS_EXACTLY = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")  # the first is also FLAC's
_WAV_HEADER = 44  # bytes, which some programs count twice in the size that they state
_OGG_PAGE = b"OggS\0"
_OGG_START = _OGG_PAGE + b"\2"
_OGG_HEADER = 27  # bytes, of which the last counts the segments, whose sizes follow
_RATES_APART = 64  # more than the highest bit rate of an MP3 over the lowest
_BLOCK = 1 << 16
_FIRST_FRAME = 64  # bytes of an MP3, within which a tag says how long it is


class SoundFile:
    """Opening it reads only the header, unless that does not state the `length` in samples."""

    def __init__(self, data: bytes) -> None:
        self._data, self._is_guessed = data, False
        if data[4:8] == b"ftyp" or data.startswith(MATROSKA):
            raise BadMediaError(
                "it is in an MP4, WebM or Matroska container, but Audio reads WAV, FLAC, Ogg and "
                "MP3. Convert it, or read it with Fixed(bytes) and decode it in a transform"
            )
        if riff_size(data) > len(data) + _WAV_HEADER or _ends_within_a_page(data):
            raise BadMediaError("it is cut short")
        with self._opened() as file:
            self.rate, self.channels = int(file.samplerate), int(file.channels)
            self.format, self.length = str(file.format), int(file.frames)
        tag = _length_tag(data) if self.format == "MP3" else b""
        self._is_guessed = self.format == "MP3" and not tag
        if _has_more_mp3(data, tag) or (self.format == "OGG" and data.count(_OGG_START) > 1):
            raise BadMediaError("it is several files joined, of which only the first would be read")
        if self.length == _UNKNOWN or self._is_guessed:
            with self._opened() as file:
                self.length = _skip(file, MOST_STEPS + 1)
        if self.length > MOST_STEPS:
            raise BadMediaError(f"it claims {self.length:,} samples, and the limit is 2**31 - 1")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with _reader()((_Overstated if self._is_guessed else io.BytesIO)(self._data)) as file:
                yield file
        except import_extra("soundfile", "audio").LibsndfileError as error:
            if error.code == 1:
                raise BadMediaError(
                    f"it is no WAV, FLAC, Ogg or MP3. If its {len(self._data):,} bytes are plain "
                    "samples, read them with Raw(torch.int16, -1)"
                ) from None
            raise BadMediaError(error.error_string or "it is damaged or cut short") from None

    def read(self, start: int, stop: int) -> Any:
        """float32 [stop - start, channels]"""
        with self._opened() as file:
            if start and file.subtype.startswith(_SEEKS_EXACTLY) and file.frames != _UNKNOWN:
                file.seek(start)
            else:
                _skip(file, start)
            samples = file.read(stop - start, "float32", always_2d=True)
        if len(samples) < stop - start:
            raise BadMediaError(f"it ends before the {self.length:,} samples that it states")
        return samples


def encode_wav(samples: Any, rate: int) -> bytes:
    """Without loss."""
    import_extra("soundfile", "audio").write(
        out := io.BytesIO(), samples, rate, "FLOAT", format="WAV"
    )
    return out.getvalue()


@functools.cache
def _reader() -> Any:
    class Reader(import_extra("soundfile", "audio").SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            """Or soundfile would seek after each read, which garbles an MP3."""
            return False

    return Reader


def _skip(file: Any, count: int) -> int:
    """Returns how many samples there were."""
    done, block = 0, np.empty((max(1, min(count, _BLOCK // file.channels)), file.channels), "f4")
    while done < count and (read := len(file.read(out=block[: count - done]))):
        done += read
    return done


class _Overstated(io.BytesIO):
    """Where an MP3 states no length, libsndfile guesses one from the file's size and its first bit
    rate, and reads no further. This makes the guess too long, whatever the later rates.
    """

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_END:
            return super().seek(offset + _RATES_APART * super().seek(0, whence))
        return super().seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        # The decoder looks for a tag at the end.
        if self.tell() <= len(self.getvalue()):
            return super().readinto(buffer)
        buffer[:] = bytes(len(buffer))
        return len(buffer)


def _ends_within_a_page(data: bytes) -> bool:
    """Of an Ogg file, which states no length."""
    if not data.startswith(_OGG_PAGE):
        return False
    page = data[data.rindex(_OGG_PAGE) :]
    body = _OGG_HEADER + sum(page[_OGG_HEADER - 1 : _OGG_HEADER])
    return body + sum(page[_OGG_HEADER:body]) > len(page)


def _length_tag(mp3: bytes) -> bytes:
    """Xing's, from its name on, if it has one."""
    start = 0
    if mp3.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(mp3[9:5:-1]))
    found = re.search(rb"(Xing|Info)\0\0\0.{9}", mp3[start : start + _FIRST_FRAME], re.DOTALL)
    return found[0] if found and found[0][7] & 1 else b""


def _has_more_mp3(data: bytes, tag: bytes) -> bool:
    """Whether frames follow those that its tag counts."""
    if not tag or not tag[7] & 2:
        return False
    first = data.rfind(b"\xff", 0, data.index(tag) - 4)
    rest = data[first + int.from_bytes(tag[12:16], "big") :]
    return len(rest) > _FIRST_FRAME and bool(
        re.match(rb"(TAG.{125})?(ID3|\xff[\xe0-\xff])", rest, re.DOTALL)
    )
