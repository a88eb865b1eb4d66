"""Files in a folder, or among a pattern's matches, that were hardly meant to be read together."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tf2torch.discovery.shard_sets import few, mixed_sets
from tf2torch.storage.paths import public_name

# What editors, file managers, compressors and downloads add to a file's name.
_MARKS = re.compile(
    r"^copy of |([ _.-]+(copy|backup|bak|old|orig)|\.(gz|gzip|zlib|zz|bz2|xz)|~)(?=\.|$)",
    re.IGNORECASE,
)
_NUMBERS = re.compile(r" ?\(\d+\)| copy \d+"), re.compile(r"-\d+-of-\d+")
_TFDS_SHARD = re.compile(r"(\w+)-(.+)\.(?:tfrecord|array_record)-\d+-of-\d+")
_SPLIT = re.compile(
    r"(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id|idation)?|eval|dev)(?![a-z])", re.IGNORECASE
)
_VERSION = re.compile(r"\d+\.\d+\.\d+")


class Overlap(NamedTuple):
    kind: str  # "sets", "copies" or "splits"
    examples: list[str]  # one file of each side
    others: list[str]  # the files without which the rest can be read

    def __str__(self) -> str:
        cause = {
            "sets": "sets of shards are mixed",
            "copies": "files seem to be copies of one",
            "splits": "splits are together",
        }
        return f"{len(self.examples)} {cause[self.kind]}, as in {few(self.examples)}"

    @property
    def advice(self) -> str:
        if self.kind == "splits":
            return "Name one split with a pattern, or in a TFDS folder with from_tfds."
        return "Records would come twice. Remove the leftover, or use a pattern that leaves it out."


def overlaps_among(paths: Sequence[str]) -> list[Overlap]:
    """`paths` are sorted, and are those of files that hold records."""
    named = list(map(public_name, paths))
    found = [_between("sets", sides) for sides in mixed_sets(named)]
    mixed = {path for one in found for path in one.others}
    found += _copies([path for path in named if path not in mixed])
    found += [_between("sets", sides) for sides in _differing(named, _tfds_version)]
    # A word that all the paths have, such as a folder called test, tells none of them apart.
    shared = os.path.commonprefix(named).rfind("/") + 1  # noqa: RUF071
    split = functools.partial(_split, shared=shared)
    for sides in _differing(named, split):
        sides.sort(key=lambda side: (split(side[0]) or ("", ""))[1] != "train")
        found.append(_between("splits", sides))
    return found


def _between(kind: str, sides: list[list[str]]) -> Overlap:
    """The first side is the one to keep."""
    return Overlap(kind, [side[0] for side in sides], [path for side in sides[1:] for path in side])


def _copies(paths: list[str]) -> Iterator[Overlap]:
    """Numbers mark a copy only beside its original, since shards have them too."""
    originals: dict[tuple[str, str], str] = {}
    for path in sorted(paths, key=len):
        folder, _, name = path.rpartition("/")
        plain = _MARKS.sub("", name)
        shorter = [plain[: dot.start()] for dot in re.finditer(r"\.", plain)]
        names = [plain, *(_MARKS.sub("", number.sub("", name)) for number in _NUMBERS), *shorter]
        if original := next(filter(None, (originals.get((folder, n)) for n in names)), None):
            yield _between("copies", [[original], [path]])
        else:
            originals[folder, plain] = path


def _differing(
    paths: list[str], classify: Callable[[str], tuple[str, str] | None]
) -> list[list[list[str]]]:
    """`classify` gives a file's dataset and its side. For each dataset that has several: those."""
    datasets: dict[str, dict[str, list[str]]] = {}
    for path in paths:
        if found := classify(path):
            datasets.setdefault(found[0], {}).setdefault(found[1], []).append(path)
    return [list(sides.values()) for sides in datasets.values() if len(sides) > 1]


def _split(path: str, shared: int) -> tuple[str, str] | None:
    folder, _, name = path.rpartition("/")
    shard = _TFDS_SHARD.fullmatch(name)
    if shard and _VERSION.fullmatch(folder.rpartition("/")[2]):
        return f"{folder}/{shard[1]}", shard[2]
    words = _SPLIT.findall(path[shared:])
    return ("", words[-1].lower().removesuffix("ing")) if words else None


def names_a_split(name: str) -> bool:
    return _SPLIT.search(name) is not None


def _tfds_version(path: str) -> tuple[str, str] | None:
    above, version, name = f"//{path}".rsplit("/", 2)
    shard = _TFDS_SHARD.fullmatch(name)
    return (f"{above}/{shard[1]}", version) if shard and _VERSION.fullmatch(version) else None
