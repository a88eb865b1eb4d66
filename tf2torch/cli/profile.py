"""What each feature of a sample holds, and the spec that reads it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tf2torch.cli.values import IMAGE_FORMATS, TENSOR, content_of, json_number, numbers_of
from tf2torch.native import Kind, _core, name_to_text
from tf2torch.schema.survey import Seen, Survey

_MOST_RECORDS = 4000
_DTYPES = {Kind.BYTES: "bytes", Kind.FLOAT: "torch.float32", Kind.INT64: "torch.int64"}


@dataclass
class Profile:
    seen: Seen
    missing_rate: float
    numbers: list[bytearray] = field(default_factory=list)
    contents: Counter[str] = field(default_factory=Counter)

    @property
    def range(self) -> list[Any] | None:
        values = numbers_of(self.seen.kind, b"".join(self.numbers)) if self.numbers else []
        if not len(values) or np.isnan(values).all():
            return None
        return [json_number(np.nanmin(values)), json_number(np.nanmax(values))]

    @property
    def is_image(self) -> bool:
        return bool(self.contents) and self.contents.keys() <= IMAGE_FORMATS

    def spec(self) -> str:
        """Python for the spec, with the names of `import torch` and `import tf2torch`."""
        seen, kinds = self.seen, self.contents.keys() - {"empty"}
        dtype, encoded = _DTYPES[seen.kind], None
        if self.is_image:
            encoded = "tf2torch.Image()"
        elif len(self.contents) == 1 and (only := next(iter(self.contents))).startswith(TENSOR):
            encoded = f"tf2torch.Serialized(torch.{only.removeprefix(TENSOR)})"
        elif kinds == {"text"}:
            dtype = "str"
        if seen.shape is None or (encoded and seen.shape):
            spec = f"tf2torch.VarLen({encoded or dtype})"
        else:
            spec = encoded or f"tf2torch.Fixed({dtype}{f', {seen.shape}' if seen.shape else ''})"
        if seen.is_list:
            return (
                f"tf2torch.FeatureList({spec}{'' if seen.everywhere else ', allow_missing=True'})"
            )
        return spec


def profile_features(survey: Survey) -> dict[str, Profile]:
    total = len(survey.samples)
    profiles = {
        key: Profile(seen, 1 - seen.records / total) for key, seen in survey.features.items()
    }
    by_name = {(p.seen.name, p.seen.is_list): p for p in profiles.values()}
    for sample in survey.samples[:: max(1, total // _MOST_RECORDS)]:
        features, lists = _core.decode_record(sample.payload)
        found = [(name, False, step) for name, step in features.items()]
        found += [(name, True, step) for name, steps in lists.items() for step in steps]
        for name, is_list, (kind, values) in found:
            profile = by_name[name_to_text(name), is_list]
            if kind == Kind.BYTES:
                profile.contents.update(map(content_of, values[:100]))
            elif kind == profile.seen.kind:
                profile.numbers.append(values)
    return profiles
