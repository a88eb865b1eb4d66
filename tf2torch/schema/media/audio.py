"""The spec for sound."""

import contextlib
import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tf2torch.errors import Place, import_extra
from tf2torch.native import Column
from tf2torch.runtime.arguments import flag, optional_integer
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.media.media_file import MOST_STEPS, BadMediaError, require_room
from tf2torch.schema.media.sound_file import SoundFile
from tf2torch.schema.media.timeline import Timeline, Use
from tf2torch.schema.specs import Simple, Spec, set_fields

_MARGIN = 1024  # samples at the lower rate, beyond which the resampler's filter has died away
_MOST_OVERSHOOT = 8  # beyond which samples are on another scale, and clipping would ruin them
_FULL_SCALE = 1 << 15


@dataclass(frozen=True, init=False, repr=False)
class Audio(Timeline):
    """A WAV, FLAC, Ogg or MP3 file, as a float32 `Ragged` of samples in [-1, 1].

    It is resampled to `sample_rate`. Without one, all files must have one rate, which is then the
    `sample_rate` of the spec in `dataset.features`. `mono` averages the channels; otherwise a row
    is [samples, channels]. `bucket` takes its length from the header, and `windows` crops it.

    >>> TFRecordDataset(paths, {"audio": Audio(16_000)}).windows(16_000, per_record=1)
    """

    sample_rate: int | None
    mono: bool
    resamples: bool  # or else the rate is that of the first sampled file
    channels: int | None  # likewise, unless it is mono
    stored: tuple[Simple, int | None] | None  # for samples in place of a file: their spec and rate

    noun = "audio"
    dtype = torch.float32

    def __init__(self, sample_rate: int | None = None, mono: bool = True) -> None:
        rate = optional_integer("sample_rate", sample_rate, 1)
        set_fields(self, sample_rate=rate, mono=flag("mono", mono), resamples=rate is not None)
        set_fields(self, channels=None, stored=None)

    def __repr__(self) -> str:
        rate = self.sample_rate if self.resamples else None
        return f"Audio(sample_rate={rate}, mono={self.mono})"

    def over(self, samples: Simple, rate: int | None) -> "Audio":
        """This spec, for 16-bit integers or floats that `samples` reads."""
        set_fields(bound := copy.copy(self), stored=(samples, rate))
        set_fields(bound, sample_rate=self.sample_rate or rate)
        return bound

    def settled(self, name: str, sample: Iterable[tuple[Place, bytes]]) -> Spec:
        is_open = not (self.stored or (self.sample_rate and (self.mono or self.channels)))
        for _, data in sample if is_open else ():
            with contextlib.suppress(BadMediaError):
                file, bound = SoundFile(data), copy.copy(self)
                set_fields(bound, sample_rate=self.sample_rate or file.rate)
                set_fields(bound, channels=None if self.mono else file.channels)
                return bound
        return self

    def last_sizes(self) -> list[int | None]:
        return [None] if self.mono else [None, self.channels]

    def column(self) -> Column:
        if self.stored:
            return self.stored[0].column()
        import_extra("soundfile", "audio")
        return super().column()

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        if not self.stored:
            return super().assemble(stored, count, context)
        rows = self.stored[0].finish(self.stored[0].assemble(stored, count, context), context)
        return self.recordings([row.numpy() for row in rows], context)

    def open(self, stored: Any) -> Any:
        file = _Samples(stored, self.stored[1]) if self.stored else SoundFile(stored)
        if self.length_of(file) > MOST_STEPS:
            raise BadMediaError(f"at {self.sample_rate} Hz it has over 2**31 samples, the limit")
        return file

    def length_of(self, file: Any) -> int:
        if not self.resamples:
            return int(file.length)
        return int((2 * file.length * self.sample_rate + file.rate) // (2 * file.rate))

    def check(self, file: Any, item: int, context: Context) -> None:
        if not self.resamples and file.rate != self.sample_rate:
            others = f"another has {self.sample_rate}" if self.sample_rate else "others are damaged"
            raise context.error(
                item,
                f"has a sample rate of {file.rate}, but {others}.",
                f"To resample all to one rate, use Audio({self.sample_rate or file.rate}).",
            )
        if self.channels not in (None, file.channels):
            problem = f"has {file.channels} channel(s), but another has {self.channels}."
            raise context.error(item, problem, "To average them, pass mono=True.")

    def decode(self, file: Any, uses: list[Use], context: Context) -> list[Any]:
        if (used := [steps for _, steps in uses if steps is not None]) == []:
            return [self._read(file, 0, self.length_of(file))] * len(uses)
        spans = [(int(steps.min()), int(steps.max()) + 1) for steps in used]
        start, stop = min(spans)[0], max(stop for _, stop in spans)
        if stop - start > 2 * sum(stop - start for start, stop in spans):  # they lie far apart
            pairs = zip(used, spans, strict=True)
            return [self._read(file, *span)[steps - span[0]] for steps, span in pairs]
        samples = self._read(file, start, stop)
        return [samples[steps - start] for steps in used]

    def _read(self, file: Any, start: int, stop: int) -> Any:
        """The samples at this spec's rate. A part equals that part of the whole, to rounding."""
        first, last, shift = start, stop, 0
        if resamples := self.resamples and file.rate != self.sample_rate:
            # Only every so many stored samples does one fall at the same time as a new one.
            common = math.gcd(file.rate, self.sample_rate or 1)
            stored, new = file.rate // common, (self.sample_rate or 1) // common
            margin = math.ceil(_MARGIN / min(stored, new))
            periods = max(0, start // new - margin)
            first, shift = periods * stored, start - periods * new
            last = min(file.length, (stop // new + 1 + margin) * stored)
        size = 4 * file.channels * max(last - first, stop - start)
        require_room(size, "its samples", "Crop it with windows()")
        samples = file.read(first, last)
        if not np.abs(samples).max(initial=0) < _MOST_OVERSHOOT:
            raise BadMediaError("some of its samples are NaN, or far outside [-1, 1]")
        if self.mono:
            samples = samples[:, 0] if file.channels == 1 else samples.mean(1)
        if resamples:
            samples = import_extra("soxr", "audio").resample(samples, file.rate, self.sample_rate)
            samples = samples[shift : shift + stop - start]
            if missing := stop - start - len(samples):  # it may round a half the other way
                samples = np.concatenate([samples, np.zeros((missing, *samples.shape[1:]), "f4")])
        return samples.clip(-1, 1)


class _Samples:
    """Stands for a `SoundFile`, where TFDS has stored what it decoded."""

    def __init__(self, values: Any, rate: int | None) -> None:
        self._values = values[:, None] if values.ndim == 1 else values
        self.rate, (self.length, self.channels) = rate, self._values.shape

    def read(self, start: int, stop: int) -> Any:
        values = self._values[start:stop]
        samples = values.astype(np.float32) / (1 if values.dtype.kind == "f" else _FULL_SCALE)
        if np.abs(samples).max(initial=0) > 1:
            raise BadMediaError(
                "its samples are neither 16-bit integers nor floats in [-1, 1]. Leave it out of "
                "features=, and scale them in a transform"
            )
        return samples
