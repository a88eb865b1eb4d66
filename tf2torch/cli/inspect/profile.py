"""What each feature of a sample holds."""

import contextlib
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tf2torch.cli.inspect.base64_text import Base64Check
from tf2torch.cli.inspect.recordings import Clip, Sound, can_read, describe, medium_of
from tf2torch.cli.values import IMAGE_FORMATS, content_of, json_number, numbers_of
from tf2torch.native import Kind, _core, name_to_text
from tf2torch.schema.image.codecs import BadImageError, EncodedImage, require_codecs
from tf2torch.schema.inference.survey import Seen, Survey

MOST_RECORDS = 4000
_MOST_STRINGS = 100  # of one Feature, whose content is looked at
_MOST_RECORDINGS = 200
_MOST_DIMENSIONS = 5
_MOST_CLASSES, _LONGEST_CLASS = 1000, 60


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    dtype: str
    has_palette: bool


@dataclass
class Profile:
    """Records are known by their place among those that were profiled."""

    seen: Seen
    missing_rate: float
    sizes: set[int] = field(default_factory=set)  # values in each Feature that has a type
    numbers: list[bytearray] = field(default_factory=list)
    contents: Counter[str] = field(default_factory=Counter)
    texts: Counter[str] = field(default_factory=Counter)  # short ones, which may be classes
    base64: Base64Check = field(default_factory=Base64Check)
    headers: set[Header] = field(default_factory=set)
    recordings: list[Sound | Clip] = field(default_factory=list)
    byte_lengths: set[tuple[int, int]] = field(default_factory=set)  # record, length
    # By record, if it is always the same number of integers, few enough to be a shape.
    integers: dict[int, list[int]] = field(default_factory=dict)

    def add(self, record: int, kind: int, values: Any, with_headers: bool) -> None:
        self.sizes.add(len(values if kind == Kind.BYTES else numbers_of(kind, values)))
        if kind != Kind.BYTES:
            if kind == self.seen.kind:
                self.numbers.append(values)
            seen = self.seen
            is_short = seen.shape is not None and seen.most <= _MOST_DIMENSIONS
            if seen.kinds == (Kind.INT64,) and is_short and not seen.is_list:
                self.integers[record] = numbers_of(kind, values).tolist()
            return
        self.byte_lengths.update((record, len(value)) for value in values)
        for value in values[:_MOST_STRINGS]:
            self.contents[content := content_of(value)] += 1
            self.base64.add(value)
            if content == "text" and len(value) <= _LONGEST_CLASS:
                self.texts[value.decode()] += 1
            elif content in IMAGE_FORMATS and with_headers:
                with contextlib.suppress(BadImageError):
                    image = EncodedImage(value)
                    form = image.channels, image.dtype.name, image.has_palette
                    self.headers.add(Header(image.height, image.width, *form))
            elif len(self.recordings) < _MOST_RECORDINGS and (found := describe(value, content)):
                self.recordings.append(found)

    def _numbers(self) -> Any:
        return numbers_of(self.seen.kind, b"".join(self.numbers))

    @property
    def range(self) -> list[Any] | None:
        values = self._numbers()
        if not len(values) or np.isnan(values).all():
            return None
        return [json_number(np.nanmin(values)), json_number(np.nanmax(values))]

    @property
    def is_image(self) -> bool:
        is_readable = bool(self.headers) or not can_read_images()
        return bool(self.contents) and self.contents.keys() <= IMAGE_FORMATS and is_readable

    @property
    def medium(self) -> str | None:
        """If all of its strings are of one, as in `medium_of`."""
        medium = medium_of(self.contents)
        return medium if medium and (self.recordings or not can_read(medium)) else None

    @property
    def is_deep(self) -> bool:
        return any(header.dtype != "uint8" for header in self.headers)

    @property
    def lengths(self) -> set[int]:
        """In bytes, of its strings."""
        return {length for _, length in self.byte_lengths}

    def counts(self) -> Counter[Any]:
        """How often each integer or short text came, unless they are too various to be classes."""
        counts: Counter[Any] = Counter()
        if self.seen.kinds == (Kind.INT64,):
            values, times = np.unique(self._numbers(), return_counts=True)
            counts.update(
                dict(zip(values[: _MOST_CLASSES + 1].tolist(), times.tolist(), strict=False))
            )
        elif self.texts.total() == self.contents.total():
            counts = self.texts
        return counts if len(counts) <= _MOST_CLASSES else Counter()


def profile_features(survey: Survey) -> dict[str, Profile]:
    total = len(survey.samples)
    profiles = {
        key: Profile(seen, 1 - seen.records / total) for key, seen in survey.features.items()
    }
    by_name = {(p.seen.name, p.seen.is_list): p for p in profiles.values()}
    with_headers = can_read_images()
    # Not every nth record: labels often take turns.
    selected = set(random.Random(0).sample(range(total), min(total, MOST_RECORDS)))
    for record, sample in enumerate(s for n, s in enumerate(survey.samples) if n in selected):
        features, lists = _core.decode_record(sample.payload)
        found = [(name, False, step) for name, step in features.items()]
        found += [(name, True, step) for name, steps in lists.items() for step in steps]
        for name, is_list, (kind, values) in found:
            if kind:
                by_name[name_to_text(name), is_list].add(record, kind, values, with_headers)
    return profiles


def can_read_images() -> bool:
    try:
        require_codecs()
    except ImportError:
        return False
    return True
