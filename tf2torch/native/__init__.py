"""The compiled core, and names for the numbers that it speaks in."""

from dataclasses import dataclass
from enum import IntEnum


class Kind(IntEnum):
    """Which list a Feature holds. The values are its field numbers."""

    NONE = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3


@dataclass(frozen=True)
class Column:
    """What the parser takes from each record for one feature."""

    kind: Kind
    width: int = 1  # values in one item
    variable: bool = False  # a Feature holds any number of items, rather than one
    is_list: bool = False  # a SequenceExample's feature list
    optional: bool = False  # a missing feature list has no steps
    default: bytes | None = None  # a serialized Feature
    joined: bool = False  # byte strings stay in one block
    shape: tuple[int, ...] | None = None  # of one row, if the parser's output needs no decoding
    name: bytes = b""  # in the record
    key: str = ""  # in the parser's output


FRAME_OVERHEAD = 16
HEADER_SIZE = 12

DAMAGE = {
    1: "the checksum of the record's length is wrong",
    2: "the record claims to be longer than 2 GiB, which is the limit",
    3: "the record is not where the index says, so the file or its index has changed",
    4: "the checksum of the record's data is wrong",
    5: "the record is missing",
}


def name_to_text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def name_to_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")
