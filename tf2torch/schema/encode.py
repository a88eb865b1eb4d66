"""Turns Python values into what the native encoder takes, and serializes single Features."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tf2torch.native import HEADER_SIZE, Kind, _core
from tf2torch.order.sequences import edges_of

STRINGS = (bytes, bytearray, memoryview, str)
_KINDS = {"b": Kind.INT64, "i": Kind.INT64, "u": Kind.INT64, "f": Kind.FLOAT, "O": Kind.BYTES}

_DTYPES = {Kind.INT64: np.int64, Kind.FLOAT: np.float32}
_TOO_LARGE = "a value is too large for {}; give it a Raw in features="

Offsets = NDArray[np.int64]


class Flat(NamedTuple):
    """The values of `features` Features, end to end."""

    kind: Kind
    values: Any  # int64s, float32s, a list of strings, or strings of one size as uint8 [n, size]
    features: int
    edges: Offsets | int  # where each one's values begin, and then the end; or how many each has
    absent: NDArray[np.bool_] | None = None  # those without a kind
    steps: Offsets | None = None  # for a feature list: where each row's Features begin, likewise

    @property
    def all_edges(self) -> Offsets:
        return np.arange(self.features + 1) * self.edges if type(self.edges) is int else self.edges  # type: ignore[return-value]

    def joined(self, offsets: Offsets) -> "Flat":
        """With one Feature for each of the runs that `offsets` marks."""
        edges = offsets * self.edges if isinstance(self.edges, int) else self.edges[offsets]
        return Flat(self.kind, self.values, len(offsets) - 1, edges)


class BadItemError(Exception):
    """Says which of the things that were to be written is at fault. Callers name the feature."""

    def __init__(self, item: int, error: TypeError | ValueError) -> None:
        self.item, self.error = item, error


@contextlib.contextmanager
def blaming(item: int) -> Iterator[None]:
    try:
        yield
    except BadItemError as bad:
        raise BadItemError(item, bad.error) from None
    except (TypeError, ValueError) as error:
        raise BadItemError(item, error) from None


@contextlib.contextmanager
def within(edges: Offsets | int) -> Iterator[None]:
    """Blames the run that a bad item is in. `edges` are as in `Flat`."""
    try:
        yield
    except BadItemError as bad:
        if isinstance(edges, int):
            raise BadItemError(bad.item // max(1, edges), bad.error) from None
        run = int(np.searchsorted(edges, bad.item, side="right")) - 1
        raise BadItemError(min(max(0, run), len(edges) - 2), bad.error) from None


def refuse(is_bad: Any, error: TypeError | ValueError) -> None:
    """Blames the first item for which `is_bad`, if there is one."""
    if is_bad.any():
        raise BadItemError(int(is_bad.argmax()), error)


def varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def encode_field(number: int, data: bytes) -> bytes:
    size = len(data)
    return b"%c%b%b" % (number << 3 | 2, b"%c" % size if size < 0x80 else varint(size), data)


def encode_feature(value: Any, kind: Kind | None = None) -> bytes:
    """A Feature holding `value`, flattened. Its kind follows the value's type unless given."""
    message = encode_record({"": flat_value(value, kind)})
    for _ in range(3):  # the Features, their one entry, and its value
        message = _core.fields(message)[-1][1]
    return message


def encode_record(features: dict[Any, Any], lists: dict[Any, Flat] | None = None) -> bytes:
    """An Example or a SequenceExample, from what `_core.encode` takes for one row."""
    frame, _ = _core.encode(features, lists, 1)
    if frame is None:
        raise ValueError("the record would have more than 2 GiB, which is the limit")
    return frame[HEADER_SIZE:-4]


def flat_value(value: Any, kind: Kind | None = None) -> Flat:
    """One Feature. Raises `TypeError` and `ValueError`."""
    # An empty list does not say its type, and a Feature of no kind reads as empty for all.
    if value is None or (kind is None and isinstance(value, (list, tuple)) and not value):
        return Flat(Kind.NONE, (), 1, 0)
    try:
        kind, values = flat_array(as_array(value), kind)
    except BadItemError as bad:
        raise bad.error from None
    return Flat(kind, values, 1, len(values))


def flat_array(array: Any, kind: Kind | None = None) -> tuple[Kind, Any]:
    """The kind and the values of what `as_array` gives. It blames one of its values."""
    if (own := _KINDS.get(array.dtype.kind)) is None:
        raise TypeError(f"a Feature cannot hold {array.dtype}; give it a Raw in features=")
    if array.size and kind not in (None, own) and (kind, own) != (Kind.FLOAT, Kind.INT64):
        raise TypeError(f"{array.ravel()[0]!s:.80} is not of type {Kind(kind).name.lower()}")
    if (kind := kind or own) == Kind.BYTES:
        return kind, array.ravel().tolist()
    if kind == Kind.INT64:
        if array.dtype == np.uint64:
            refuse(array >= 2**63, ValueError(_TOO_LARGE.format("int64")))
        return kind, np.ascontiguousarray(array, np.int64).ravel()
    if array.dtype == np.float32 and array.flags.aligned:
        return kind, array.ravel()
    with np.errstate(over="ignore"):
        floats = array.astype(np.float32, order="C").ravel()
    refuse(np.isinf(floats) != np.isinf(array).ravel(), ValueError(_TOO_LARGE.format("float32")))
    return kind, floats


def flat_rows(rows: Sequence[Any], kind: Kind | None = None) -> Flat:
    """A Feature for each row, which is any value. Integers beside floats become floats."""
    types = set(map(type, rows))
    if types and types <= {bytes, str} and kind in (None, Kind.BYTES):
        return Flat(Kind.BYTES, list(rows), len(rows), 1)
    if types == {int} or types == {float}:
        with contextlib.suppress(TypeError, ValueError):  # below, the row is found
            return flat_value(list(rows), kind)._replace(features=len(rows), edges=1)
    flats = []
    for number, row in enumerate(rows):
        try:
            flats.append(flat_value(row, kind))
        except (TypeError, ValueError) as error:
            raise BadItemError(number, error) from None
    filled = [flat.kind for flat in flats if len(flat.values)] or [flat.kind for flat in flats]
    kind = Kind.FLOAT if Kind.FLOAT in filled else next(filter(None, filled), kind or Kind.NONE)
    for number, flat in enumerate(flats):
        if flat.kind != kind:
            with blaming(number):
                flats[number] = as_kind(flat, kind, "in another row")
    parts = [flat.values for flat in flats]
    if kind in (Kind.NONE, Kind.BYTES):
        values: Any = [value for part in parts for value in part]
    else:
        values = np.concatenate([np.zeros(0, _DTYPES[kind]), *parts])
    absent = np.array([row is None for row in rows], bool) if type(None) in types else None
    return Flat(kind, values, len(rows), edges_of(np.array(list(map(len, parts)), int)), absent)


def as_kind(flat: Flat, kind: Kind, where: str, converts: bool = True) -> Flat:
    """Changes only what loses nothing: empty lists and, if it `converts`, integers to floats."""
    if not len(flat.values):
        return flat._replace(
            kind=kind, values=np.zeros(0, _DTYPES[kind]) if kind in _DTYPES else []
        )
    is_changed = np.ones(1, bool)
    if converts and (flat.kind, kind) == (Kind.INT64, Kind.FLOAT):
        floats = flat.values.astype(np.float32)
        is_changed = (floats >= 2.0**63) | (
            floats.clip(None, 2.0**62).astype(np.int64) != flat.values
        )
        rounded = TypeError(
            f"it is int64 here, but float {where}, and float32 would round it. To keep it, give "
            "the feature Raw(torch.float64, ()) in features="
        )
        with within(flat.edges):
            refuse(is_changed, rounded)
    with within(flat.edges):
        error = TypeError(
            f"it is {flat.kind.name.lower()} here, but {kind.name.lower()} {where}, and no spec "
            "reads both. Give it one type from the first record on, such as 0.0 in place of 0. "
            "An empty array has a type too, but [] has none."
        )
        refuse(is_changed, error)
    return flat._replace(kind=kind, values=floats)


def as_array(value: Any) -> Any:
    """Strings come out as objects: NumPy's own string types drop trailing NULs."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        if value.layout != torch.strided:
            raise TypeError("it is not dense. Give its spec in features=, or write its to_dense()")
        value = value.detach().cpu().resolve_neg().resolve_conj()
        return (
            value.float() if value.is_floating_point() and value.itemsize < 4 else value
        ).numpy()
    if isinstance(value, STRINGS):
        return _strings([value])
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
        raise TypeError(
            "a picture would be flattened into integers. Give it an Image() in features=, or write "
            "the bytes of its file"
        )
    if isinstance(value, (list, tuple)):
        kinds = set(map(type, value))
        if kinds == {int}:
            if not -(2**63) <= min(value) <= max(value) < 2**63:
                raise ValueError("a value is too large for int64")
        elif any(issubclass(kind, STRINGS) for kind in kinds):
            return _strings(value)
        elif not kinds <= {int, float, bool}:
            rows = [as_array(item) for item in value]
            if len({row.shape for row in rows}) > 1:
                raise ValueError("its rows differ in length; write it as a feature list instead")
            joined = np.stack(rows)
            return _strings(joined.ravel()) if joined.dtype.kind == "O" else joined
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError("a value is too large for int64")
    array = np.asarray(value)
    return _strings(array.ravel().tolist()) if array.dtype.kind in "OSU" else array


def _strings(items: Any) -> Any:
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        if not isinstance(item, STRINGS):
            raise TypeError(f"expected all numbers or all strings, but found {type(item).__name__}")
        array[index] = bytes(item) if isinstance(item, memoryview) else item
    return array
