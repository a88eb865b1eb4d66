"""The folder that `to_tfds` writes to, and the files in it that describe the splits."""

import itertools
import json
import re
from collections.abc import Mapping
from typing import Any

from tf2torch.discovery.find import PathLike
from tf2torch.storage.access import Storage
from tf2torch.storage.paths import absolute, base_name, child, normalize, public_name
from tf2torch.tfds.described import class_names_of
from tf2torch.tfds.features import spec_of
from tf2torch.tfds.folder import Folder, find_version
from tf2torch.tfds.saving.declaring import describe, loosened, seen_in
from tf2torch.tfds.tree import Leaf, flatten
from tf2torch.writer.shards import Shard

_VERSION = re.compile(r"\d+\.\d+\.\d+")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class Target:
    def __init__(
        self, folder: PathLike, split: str, storage: Storage, class_names: Mapping[str, list[str]]
    ) -> None:
        self._split, self._storage, self._class_names = split, storage, class_names
        given = absolute(normalize(folder)).rstrip("/")
        self.path = find_version(given, storage) or given
        is_version = _VERSION.fullmatch(last := base_name(self.path))
        name = base_name(self.path.rpartition("/")[0]) if is_version else last
        name = re.sub("^(?![a-z])", "data_", re.sub("[^a-z0-9]+", "_", name.lower()))
        self._new = {"name": name, "version": last if is_version else "1.0.0", "splits": []}
        info = self._info()
        if info.get("fileFormat", "tfrecord") != "tfrecord" or info.get("alternativeFileFormats"):
            raise ValueError(
                f"{public_name(self.path)} is stored in another format. Use a new folder."
            )
        self.stem = f"{info['name']}-{split}.tfrecord"
        self._new_class_names()  # a clash should show before the work, and not after it

    def _folder(self) -> Folder | None:
        has_info = self._storage.file_at(child(self.path, "dataset_info.json"))
        return Folder(self.path, self._storage) if has_info else None

    def _info(self) -> dict[str, Any]:
        folder = self._folder()
        return dict(folder.json("dataset_info.json") if folder else self._new)

    def existing(self) -> Any:
        """The description of the features, if another split is bound to it."""
        folder = self._folder()
        if folder is None or folder.splits.keys() <= {self._split}:
            return None
        if (description := folder.json("features.json")) is None:
            raise ValueError(f"{public_name(self.path)} has no features.json. Use a new folder.")
        return description

    def _new_class_names(self) -> dict[str, list[str]]:
        existing, folder = self.existing(), self._folder()
        known = class_names_of(folder, flatten(existing)) if existing and folder else {}
        for key, own in self._class_names.items():
            if known.get(key, own) != own:
                raise ValueError(f"The folder's other splits give {key!r} other class names")
        return {key: own for key, own in self._class_names.items() if key not in known}

    def described(self, shards: list[Shard], by_rank: list[dict[str, Leaf]]) -> dict[str, bytes]:
        """The files that change, with dataset_info.json last."""
        counts = [shard.entry.count for shard in shards]
        if not sum(counts):
            raise ValueError("The source has no record, and TFDS has no empty split")
        existing, files = self.existing(), {}
        stored = {leaf.key: leaf for leaf in flatten(existing)} if existing else {}
        leaves = merged([stored, *by_rank] if stored else by_rank)
        if leaves != stored:
            description = describe([*leaves.values()])
            files["features.json"] = json.dumps(description, indent=2)
            stored = {leaf.key: leaf for leaf in flatten(description)}
        for key, own in self._new_class_names().items():
            files[f"{stored[key].file_stem}.labels.txt"] = "".join(f"{name}\n" for name in own)
        info, size = self._info(), sum(shard.entry.size for shard in shards)
        split = {"name": self._split, "shardLengths": list(map(str, counts)), "numBytes": str(size)}
        others = [each for each in info.get("splits", []) if each["name"] != self._split]
        info |= {
            "fileFormat": "tfrecord",
            "splits": [*others, split | {"filepathTemplate": _TEMPLATE}],
        }
        files["dataset_info.json"] = json.dumps(info, indent=2)
        return {name: text.encode() for name, text in files.items()}


def merged(sets: list[dict[str, Leaf]]) -> dict[str, Leaf]:
    """The leaves that read what was written under any of these, by ranks or for other splits."""
    common = dict(sets[0])
    for leaves, key in itertools.product(sets[1:], common):
        leaf, other = common[key], leaves.get(key)
        one, theirs = seen_in(leaf), other and seen_in(other)
        if one and theirs and other and (one.dtype, one.depth) == (theirs.dtype, theirs.depth):
            shape = one.merged(theirs).shape
            is_same = leaf.options.get("encoding") == other.options.get("encoding")
            wider = loosened(leaf, shape) if is_same and loosened(other, shape) else None
        else:
            wider = leaf if other and spec_of(other) == spec_of(leaf) else None
        if wider is None or leaves.keys() != common.keys():
            raise ValueError(
                f"Cannot write feature {key!r}: another rank or split has given it another form, "
                "or has other keys. Write all of them with one spec in features=, in a new folder."
            )
        common[key] = wider
    return common
