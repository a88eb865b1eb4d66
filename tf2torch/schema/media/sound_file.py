"""Reads the samples of a WAV, FLAC, Ogg or MP3 file."""

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from tf2torch.errors import import_extra
from tf2torch.schema.media.media_file import MOST_STEPS, BadMediaError

_UNKNOWN = 2**63 - 1  # the length of a FLAC that was written to a pipe
_SEEKS_EXACTLY = ("WAV", "WAVEX", "RF64", "FLAC")
_BLOCK = 1 << 16
_FIRST_FRAME = 64  # bytes of an MP3, within which a tag says how long it is


class SoundFile:
    """Opening it reads only the header, unless that does not state the `length` in samples."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        with self._opened() as file:
            self.rate, self.channels = int(file.samplerate), int(file.channels)
            self.format, self.length = str(file.format), int(file.frames)
            if self.length == _UNKNOWN or (self.format == "MP3" and not _states_length(data)):
                self.length = _skip(file, MOST_STEPS + 1)
        if self.length > MOST_STEPS:
            raise BadMediaError(f"it claims {self.length:,} samples, and the limit is 2**31 - 1")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with _reader()(io.BytesIO(self._data)) as file:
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
            if start and self.format in _SEEKS_EXACTLY and file.frames != _UNKNOWN:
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


def _states_length(mp3: bytes) -> bool:
    """Without such a tag, libsndfile guesses it from the first frame's bit rate."""
    start = 0
    if mp3.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(mp3[9:5:-1]))
    return any(tag in mp3[start : start + _FIRST_FRAME] for tag in (b"Xing", b"Info"))
