"""Finds a prepared dataset's version folder, and reads its splits. Imports no torch."""

import os
import re
from dataclasses import dataclass
from typing import Any

from tf2torch.discovery.find import PathLike
from tf2torch.storage.access import Storage
from tf2torch.storage.data_file import DataFile
from tf2torch.storage.paths import (
    absolute,
    base_name,
    child,
    is_http,
    is_url,
    normalize,
    public_name,
)
from tf2torch.storage.text import read_json, read_lines

LARGEST_METADATA = 64 << 20
_INFO = "dataset_info.json"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_FORMATS = ("tfrecord", "array_record")  # the first is preferred


@dataclass(frozen=True)
class Split:
    paths: list[str]
    counts: list[int] | None  # the oldest metadata has none


class Folder:
    """`path` may be `name/`, `name/config/` or a version's folder."""

    def __init__(self, path: PathLike, storage: Storage) -> None:
        self.storage = storage
        found = find_version(absolute(normalize(path)), storage)
        if found is None:
            raise FileNotFoundError(
                f"{public_name(normalize(path))} is no prepared TFDS dataset: there is no {_INFO} "
                "in it, or in a version or default config below it. Name the dataset's own "
                "folder, such as ~/tensorflow_datasets/mnist, and its config if it has several."
            )
        self.path = found
        info = _in_camel_case(self.json(_INFO))
        try:
            self.name = str(info["name"])
            stored_as = info.get("fileFormat", "tfrecord")
            formats = [stored_as, *info.get("alternativeFileFormats", [])]
            choices = [
                self._splits(info, file_format)
                for file_format in _FORMATS
                if file_format in formats
            ]
        except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"{public_name(child(found, _INFO))} is malformed: {error!r}"
            ) from None
        if not choices:
            raise ValueError(
                f"{public_name(found)} is stored as {stored_as}. Prepare it again with "
                "file_format='tfrecord'."
            )
        # Of a dataset in both formats, often only one has been downloaded.
        can_choose = len(choices) > 1 and not is_url(found)
        self.splits = max(choices, key=_count_present) if can_choose else choices[0]

    def json(self, name: str) -> Any:
        file = self.storage.file_at(child(self.path, name))
        return file and read_json(file, self.storage, LARGEST_METADATA)

    def lines(self, name: str) -> list[str] | None:
        if (file := self.storage.file_at(child(self.path, name))) is None:
            return None
        return [line.strip() for line in read_lines(file, self.storage, LARGEST_METADATA)]

    def _splits(self, info: dict[str, Any], file_format: str) -> dict[str, Split]:
        return {
            str(split["name"]): self._split(split, file_format) for split in info.get("splits", [])
        }

    def _split(self, split: dict[str, Any], file_format: str) -> Split:
        counts = [int(count) for count in split.get("shardLengths", [])]
        shards = len(counts) or int(split.get("numShards", 0))
        if not 0 <= shards <= 1_000_000 or not all(0 <= count < 2**40 for count in counts):
            raise ValueError("a count is out of range")
        digits = max(5, len(str(shards)))
        template = split.get("filepathTemplate") or _DEFAULT_TEMPLATE
        template = template.replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
        known = {
            "DATASET": self.name,
            "SPLIT": split["name"],
            "FILEFORMAT": file_format,
            "NUM_SHARDS": f"{shards:0{digits}}",
        }
        for name, value in known.items():
            template = template.replace(f"{{{name}}}", value)
        names = [template.replace("{SHARD_INDEX}", f"{i:0{digits}}") for i in range(shards)]
        return Split(
            [child(self.path, name) for name in names], counts if counts or not shards else None
        )


def _in_camel_case(value: Any) -> Any:
    """Protobuf reads a field's JSON under either spelling."""
    if isinstance(value, list):
        return list(map(_in_camel_case, value))
    if not isinstance(value, dict):
        return value
    names = (re.sub("_([a-z])", lambda found: found[1].upper(), name) for name in value)
    return dict(zip(names, map(_in_camel_case, value.values()), strict=True))


def _count_present(splits: dict[str, Split]) -> int:
    return sum(os.path.exists(path) for split in splits.values() for path in split.paths)


def find_version(path: str, storage: Storage) -> str | None:
    """The newest prepared version at or below `path`, in the default config."""
    if storage.file_at(child(path, _INFO)):
        return path
    if is_http(path):
        return None
    try:
        folders = [entry.rstrip("/") for entry in storage.children(path) if isinstance(entry, str)]
    except (FileNotFoundError, NotADirectoryError):
        return None
    if versions := [f for f in folders if re.fullmatch(r"\d+\.\d+\.\d+", base_name(f))]:
        versions.sort(key=lambda folder: [-int(n) for n in base_name(folder).split(".")])
        return next((each for each in versions if storage.file_at(child(each, _INFO))), None)
    metadata: DataFile | None = storage.file_at(child(path, ".config/metadata.json"))
    settings = metadata and read_json(metadata, storage, LARGEST_METADATA)
    default = settings.get("default_config_name") if isinstance(settings, dict) else None
    selected = [folder for folder in folders if base_name(folder) == default]
    return find_version(selected[0], storage) if selected else None
