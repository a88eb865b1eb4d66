"""What names such as train-00002-of-00016 say about the other files of their set."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tf2torch.storage.paths import public_name

MOST_SHARDS = 1_000_000

_NAME = re.compile(
    r"""(?P<stem>.*?) (?P<number>\d+) -of- (?P<count>\d+) (?P<suffix>.*?)
        (?P<packing>\.(gz|gzip|zlib|zz|deflate|bz2|xz|snappy|zst))?""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_MOST_NAMED = 3


class Missing(NamedTuple):
    """Shards that are not there."""

    paths: list[str]
    total: int  # in the whole set

    def __str__(self) -> str:
        verb = "is" if len(self.paths) == 1 else "are"
        return f"{len(self.paths):,} of {self.total:,} shards {verb} missing: {few(self.paths)}"


class _Shard(NamedTuple):
    path: str
    folder: str
    name: re.Match[str]

    @property
    def number(self) -> int:
        return int(self.name["number"])

    def sibling(self, number: int) -> str:
        start, stop = self.name.span("number")
        text = self.name.string
        return f"{self.folder}/{text[:start]}{number:0{stop - start}}{text[stop:]}"


def few(paths: Sequence[str]) -> str:
    """The first path, the next few without its folder, and how many more there are."""
    first, *others = map(public_name, paths[:_MOST_NAMED])
    folder = first[: first.rfind("/") + 1]
    named = ", ".join([first, *(other.removeprefix(folder) for other in others)])
    return named + (f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else "")


def missing_shards(paths: Iterable[str], is_missed: Callable[[str], bool]) -> list[Missing]:
    """`is_missed` says whether a shard that is not among `paths` was left out by accident."""
    missing, loose = [], []
    # Files that have each number once are a set, whatever else their names say, such as a count.
    for alike in _grouped(_shards(paths), lambda s: (s.folder, int(s.name["count"]))).values():
        if sorted(shard.number for shard in alike) != list(range(int(alike[0].name["count"]))):
            loose += alike
    for shards in _grouped(loose, _set_of).values():
        count = int(shards[0].name["count"])
        numbers = sorted(shard.number for shard in shards)
        first = int(numbers[0] > 0 and numbers[-1] == count)  # some writers count from 1
        whole = range(first, first + count)
        if len(numbers) == count and numbers == list(whole):  # perhaps spread over folders
            continue
        for together in _grouped(shards, lambda shard: shard.folder).values():
            absent = sorted(set(whole) - {shard.number for shard in together})
            if missed := list(filter(is_missed, map(together[0].sibling, absent))):
                missing.append(Missing(missed, count))
    return missing


def mixed_sets(paths: Iterable[str]) -> list[list[list[str]]]:
    """For each name that has sets with different numbers of shards: those, the fullest first."""
    mixed = []
    for shards in _grouped(_shards(paths), lambda s: (s.folder, *_set_of(s)[:2])).values():
        by_count = _grouped(shards, lambda shard: int(shard.name["count"])).values()
        sets = sorted(by_count, key=lambda same: int(same[0].name["count"]) - len(same))
        if len(sets) > 1:
            mixed.append([[shard.path for shard in same] for same in sets])
    return mixed


def _shards(paths: Iterable[str]) -> Iterable[_Shard]:
    for path in dict.fromkeys(map(public_name, paths)):
        folder, _, base = path.rpartition("/")
        name = _NAME.fullmatch(base) if "-of-" in base else None
        if name and int(name["number"]) <= int(name["count"]) <= MOST_SHARDS:
            yield _Shard(path, folder, name)


def _set_of(shard: _Shard) -> tuple[str, str, int]:
    # Some writers end each shard's name with a hash of its own.
    suffix = re.sub(r"-[0-9a-f]{8,}", "", shard.name["suffix"])
    return shard.name["stem"], suffix, int(shard.name["count"])


def _grouped(
    shards: Iterable[_Shard], key: Callable[[_Shard], object]
) -> dict[object, list[_Shard]]:
    groups: dict[object, list[_Shard]] = {}
    for shard in shards:
        groups.setdefault(key(shard), []).append(shard)
    return groups
