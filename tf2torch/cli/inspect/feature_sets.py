"""Compares the sampled files with each other, to notice those that are no part of one dataset."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tf2torch.native import _core, name_to_text
from tf2torch.schema.inference.survey import Sample

_MOST_RECORDS = 100  # of each file
_MOST_SETS = 100  # as each file is compared with each set
_FEWEST_CONCLUSIVE = 20  # records, for "always" and "never" to be more than chance


@dataclass
class _File:
    name: str
    examples: int = 0  # that have a feature
    others: int = 0
    features: Counter[str] = field(default_factory=Counter)  # how many of the Examples have each

    def add(self, payload: bytes) -> None:
        if _core.is_other_message(payload):
            self.others += 1
            return
        features, lists = _core.decode_record(payload)
        self.features.update(map(name_to_text, {*features, *lists}))
        self.examples += bool(features or lists)

    @property
    def usual(self) -> set[str]:
        return {name for name, count in self.features.items() if 2 * count > self.examples}

    def always_has_more_than(self, other: "_File") -> bool:
        return any(self.features[n] == self.examples for n in self.features.keys() - other.features)


def compare_files(samples: Iterable[Sample]) -> dict[str, Any]:
    """A part of `inspect`'s report. Files that agree make one of its "feature_sets"."""
    files = []
    for name, records in itertools.groupby(samples, lambda sample: sample.place.path):
        files.append(file := _File(name))
        for sample in itertools.islice(records, _MOST_RECORDS):
            file.add(sample.payload)
    return {
        "sampled_files": len(files),
        "files_without_examples": [f.name for f in files if f.others and not f.examples],
        "feature_sets": [
            {
                "files": [file.name for file in alike],
                "features": sorted({name for file in alike for name in file.features}),
            }
            for alike in _grouped(file for file in files if file.examples)
        ],
    }


def _grouped(files: Iterable[_File]) -> list[list[_File]]:
    groups: list[list[_File]] = []
    # The file with the most records stands for its group, as it shows the most optional features.
    for file in sorted(files, key=lambda file: -file.examples):
        if group := next((group for group in groups if not _differ(group[0], file)), None):
            group.append(file)
        elif len(groups) < _MOST_SETS:
            groups.append([file])
    return groups


def _differ(one: _File, other: _File) -> bool:
    """Whether it takes more than optional features to explain how they differ."""
    if min(one.examples, other.examples) >= _FEWEST_CONCLUSIVE and (
        one.always_has_more_than(other) or other.always_has_more_than(one)
    ):
        return True
    only_one, only_other = one.usual - other.features.keys(), other.usual - one.features.keys()
    shared = one.features.keys() & other.features.keys()
    return bool(only_one and only_other) and len(only_one | only_other) > 2 * len(shared)
