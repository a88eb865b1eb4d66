"""What sampled records hold. Imports no torch, so that the command can use it."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from tf2torch.errors import Place, SchemaError
from tf2torch.native import Kind, _core, name_to_bytes, name_to_text

LIST_PREFIX = "feature_lists/"
_MOST_HELD = 16 << 20
_OBJECT_BYTES = 200  # what a sampled record takes beside its payload

_LONGEST_NAME, _MOST_NAMES, _LONGEST_LIST = 120, 20, 500  # in messages


def stored_name(key: str, is_list: bool) -> str:
    return key.removeprefix(LIST_PREFIX) if is_list else key


def not_an_example(place: Place) -> SchemaError:
    advice = (
        "To get the serialized records and parse them yourself, pass features=bytes; or, to filter "
        'and derive too, features={"record": Payload()}.'
    )
    return SchemaError("the record is not an Example or SequenceExample.", advice, place=place)


class Sample(Protocol):
    @property
    def data(self) -> bytes | memoryview:
        """The payload, which may not yet be copied out of what was read."""

    @property
    def payload(self) -> bytes: ...
    @property
    def place(self) -> Place: ...


@dataclass(frozen=True)
class Seen:
    """One feature, or feature list, over the sample."""

    name: str
    is_list: bool
    kinds: tuple[Kind, ...]
    records: int  # that have it
    everywhere: bool
    fewest: int  # values in a Feature
    most: int
    fewest_timesteps: int
    most_timesteps: int

    @property
    def kind(self) -> Kind:
        return self.kinds[0] if self.kinds else Kind.BYTES

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Of one Feature, if it is always the same and never absent."""
        if self.fewest != self.most or not self.most or not (self.everywhere or self.is_list):
            return None
        return () if self.most == 1 else (self.most,)


class _Samples:
    """A sample that is held if it is small, and otherwise read again each time it is wanted."""

    def __init__(self, source: Iterable[Sample], look_at: Callable[[Sample], None]) -> None:
        kept: list[Sample] = []
        self._count = cost = 0
        for sample in source:
            look_at(sample)
            self._count, cost = self._count + 1, cost + len(sample.data) + _OBJECT_BYTES
            if cost <= _MOST_HELD:
                kept.append(sample)
            del sample  # or a huge one would be held while the next is read
        self._all = kept if cost <= _MOST_HELD else source

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._all)

    @property
    def first(self) -> Sample:
        return next(iter(self))


class Survey:
    """`features` has a batch's keys: a list that clashes with a feature gets LIST_PREFIX.

    `samples` may be iterated several times.
    """

    def __init__(self, samples: Iterable[Sample]) -> None:
        native = _core.Survey()

        def tally(sample: Sample) -> None:
            try:
                native.add(sample.data)
            except ValueError:
                raise not_an_example(sample.place) from None

        self.samples = _Samples(samples, tally)
        found: dict[str, Seen] = {}
        tallies = sorted(native.tallies(), key=lambda tally: tally[1])
        for raw_name, is_list, bits, records, *counts in tallies:
            name = name_to_text(raw_name)
            kinds = tuple(kind for kind in Kind if kind and bits >> kind & 1)
            key = LIST_PREFIX + name if name in found else name
            found[key] = Seen(name, is_list, kinds, records, records == native.records, *counts)
        self.features = dict(sorted(found.items()))
        valueless = [seen.name for seen in found.values() if not seen.kinds]
        if len(valueless) == len(found) or not all(map(str.isprintable, valueless)):
            for sample in self.samples:
                if _core.is_other_message(sample.payload):
                    raise not_an_example(sample.place)

    def require_features(self) -> None:
        usable = any(seen.kinds or (seen.is_list and seen.name) for seen in self.features.values())
        if self.samples and not usable:
            raise SchemaError(
                "no sampled record, from this one on, has a value from which to infer a type.",
                "Pass a spec for each feature, such as VarLen(torch.float32), or features=bytes.",
                place=self.samples.first.place,
            )

    def values_of(self, name: str, is_list: bool) -> Iterator[tuple[Sample, int, Any]]:
        """The kind and values of each sampled Feature of that name."""
        raw_name = name_to_bytes(name)
        for sample in self.samples:
            features, lists = _core.decode_record(sample.payload)
            found = lists.get(raw_name, []) if is_list else [features.get(raw_name, (0, []))]
            yield from ((sample, kind, values) for kind, values in found)


def quoted(name: str) -> str:
    """A name for a message. One from a record can be of any length."""
    text = repr(name[:_LONGEST_NAME])
    return text if len(text) < _LONGEST_NAME else f"{text:.80}..."


def listed(names: Iterable[str]) -> str:
    """As many of the names as a message has room for."""
    names, shown = list(names), ""
    for count, name in enumerate(names):
        if count == _MOST_NAMES or len(shown) > _LONGEST_LIST:
            return f"{shown} and {len(names) - count:,} more"
        shown += f"{', ' * bool(count)}{quoted(name)}"
    return shown or "none"


def near_names(name: str, names: Iterable[str]) -> list[str]:
    by_case = {other.lower(): other for other in names}
    return [by_case[match] for match in difflib.get_close_matches(name.lower(), by_case, 4)]


def suggest(name: str, names: Iterable[str]) -> str:
    names = sorted(names)
    if near := near_names(name, names):
        return f"Did you mean {' or '.join(map(quoted, near))}?"
    return f"The features are: {listed(names)}."
