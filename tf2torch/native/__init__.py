"""The compiled core, what it is asked for, and words for what it reports."""

from dataclasses import dataclass
from enum import IntEnum

from tf2torch.native import _core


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
    optional: bool = False  # a missing feature list has no timesteps
    default: bytes | None = None  # a serialized Feature
    joined: bool = False  # byte strings stay in one block
    shape: tuple[int, ...] | None = None  # of one row, if the parser's output needs no decoding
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
