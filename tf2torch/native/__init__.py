"""The compiled core, what it is asked for, and words for what it reports."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, cast

from tf2torch.native import _core


class Kind(IntEnum):
    """Which list a Feature holds. The values are its field numbers."""

    NONE = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3


@dataclass(frozen=True)
class Vocabulary:
    """A word's number is its place in `words`. Others are hashed into `buckets` after those."""

    words: tuple[bytes, ...]
    buckets: int

    @property
    def native(self) -> _core.Vocabulary:
        if "_native" not in vars(self):
            vars(self)["_native"] = _core.Vocabulary(self.words, self.buckets)
        return cast(_core.Vocabulary, vars(self)["_native"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.words, self.buckets)


@dataclass(frozen=True)
class Form:
    """What the parser can make of a column's items, so that no spec has to. By default, `bytes`."""

    code: int = 0  # DLPack's, for the kind of number
    size: int = 0  # of one, in bytes
    shape: tuple[int, ...] = ()  # of an item
    range: tuple[int, int] | None = None  # of the integers that a type other than int64 holds
    pad: bytes | None = None  # one value, to fill out a variable column's rows


@dataclass(frozen=True)
class Column:
    """What the parser takes from each record for one feature."""

    kind: Kind
    width: int = 1  # values in one item
    variable: bool = False  # a Feature holds any number of items, rather than one
    is_list: bool = False  # a SequenceExample's feature list
    optional: bool = False  # a missing feature list has no timesteps
    default: bytes | None = None  # a serialized Feature
    joined: bool = False  # byte strings stay in one block
    vocabulary: Vocabulary | None = None  # makes an int64 of each string; `default` is then one too
    form: Form | None = None
    name: bytes = b""  # in the record
    key: str = ""  # in the parser's output


FRAME_OVERHEAD = 16
HEADER_SIZE = 12

DAMAGE = {
    _core.Damage.HEADER: "the checksum of the record's length is wrong",
    _core.Damage.TOO_LONG: "the record claims to be longer than 2 GiB, which is the limit",
    _core.Damage.MOVED: (
        "the record is not where the index says, so the file or its index has changed"
    ),
    _core.Damage.PAYLOAD: "the checksum of the record's data is wrong",
    _core.Damage.MISSING: "the record is missing",
}


def name_to_text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def name_to_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")
