"""TFDS's split syntax, such as "train[:10%]+test"."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

_BOUND = r"(?:(-?[\d_.]+)(%|shard)?)?"
_PART = re.compile(rf"([\w-]+)(?:\[{_BOUND}(:){_BOUND}\]|\[(-?\d+)shard\])?")


def pick(
    split: str, names: Iterable[str], counts_of: Callable[[str], list[int]]
) -> Iterator[tuple[str, int, int, int]]:
    """(split, shard, first record, number of records) for each shard that `split` reaches."""
    if not isinstance(split, str):
        raise TypeError(f"split must be a str such as 'train[:10%]', not {split!r}")
    names = list(names)
    for part in re.split(r"\s*\+\s*", split.strip()):
        match = _PART.fullmatch(part)
        if not match:
            raise ValueError(_unreadable(part))
        for name in names if part == "all" else [match[1]]:
            if name not in names:
                raise ValueError(f"There is no split {name!r}. The splits are {names}.")
            counts = counts_of(name)
            start, stop = _bounds(match, counts)
            for shard, count in enumerate(counts):
                first, last = max(start, 0), min(stop, count)
                if first < last or (not count and part in ("all", name)):
                    yield name, shard, first, last - first
                start, stop = start - count, stop - count


def spell_shards(split: str, selected: Sequence[bool]) -> str:
    """The syntax for some of a split's shards; empty for none."""
    if all(selected):
        return split if selected else ""
    parts, start = [], 0
    for is_chosen, run in itertools.groupby(selected):
        stop = start + len(list(run))
        if is_chosen:
            parts.append(f"{split}[{start}shard:{stop}shard]")
        start = stop
    return "+".join(parts)


def _unreadable(part: str) -> str:
    forms = "'train', 'train[:10%]', 'train[5:50]' or 'train[2shard]'"
    return f"Cannot read the split {part!r}. Write {forms}."


def _bounds(match: re.Match[str], counts: list[int]) -> tuple[int, int]:
    _, low, low_unit, _, high, high_unit, one_shard = match.groups()
    total, unit = sum(counts), low_unit or high_unit
    if one_shard is not None:
        shard = int(one_shard)
        if not -len(counts) <= shard < len(counts):
            raise ValueError(f"{match[0]!r} is outside the split's {len(counts)} shards")
        return sum(counts[:shard]), sum(counts[:shard]) + counts[shard]

    def record(bound: str | None, default: int) -> int:
        if bound is None:
            return default
        try:
            if unit == "shard":
                return sum(counts[: int(bound)])
            number = round(float(bound) * total / 100) if unit == "%" else int(bound)
        except ValueError:
            raise ValueError(_unreadable(match[0])) from None
        if abs(number) > total:
            raise ValueError(f"{match[0]!r} is outside the split's {total} records")
        return number + total if number < 0 else number

    return record(low, 0), record(high, total)
