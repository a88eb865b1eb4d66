"""Serializes Python values as Example and SequenceExample messages."""

import struct
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tf2torch.native import Kind, _core, name_to_bytes

_STRINGS = (bytes, bytearray, memoryview, str)


def _varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def encode_field(number: int, data: bytes) -> bytes:
    size = len(data)
    return b"%c%b%b" % (number << 3 | 2, b"%c" % size if size < 0x80 else _varint(size), data)


def encode_feature(value: Any, kind: Kind | None = None) -> bytes:
    """A Feature holding `value`, flattened. Its kind follows the value's type unless given."""
    if type(value) is int and -(2**63) <= value < 2**63 and kind in (None, Kind.INT64):
        return encode_field(Kind.INT64, encode_field(1, _varint(value % 2**64)))
    if type(value) is float and abs(value) < 3e38 and kind in (None, Kind.FLOAT):
        return encode_field(Kind.FLOAT, encode_field(1, struct.pack("<f", value)))
    if value is None:
        return b""
    array = _as_array(value)
    found = {"b": Kind.INT64, "i": Kind.INT64, "u": Kind.INT64, "f": Kind.FLOAT, "O": Kind.BYTES}
    if array.dtype.kind not in found:
        raise TypeError(f"a Feature cannot hold {array.dtype}; write its tobytes() instead")
    own = found[array.dtype.kind]
    if not array.size and kind is None and isinstance(value, (list, tuple)):
        return b""  # an empty list does not say its type, and no kind reads as empty for all
    if array.size and kind not in (None, own) and (kind, own) != (Kind.FLOAT, Kind.INT64):
        raise TypeError(f"{value!r:.80} is not of type {Kind(kind).name.lower()}")
    kind = kind or own
    if not array.size:
        return encode_field(kind, b"")
    if kind == Kind.BYTES:
        texts = (item.encode() if isinstance(item, str) else bytes(item) for item in array.flat)
        return encode_field(kind, b"".join(encode_field(1, text) for text in texts))
    if kind == Kind.FLOAT:
        with np.errstate(over="ignore"):
            floats = array.astype("<f4")
        if (np.isinf(floats) != np.isinf(array)).any():
            raise ValueError("a value is too large for float32; write its tobytes() instead")
        return encode_field(kind, encode_field(1, floats.tobytes()))
    if array.dtype == np.uint64 and array.max() >= 2**63:
        raise ValueError("a value is too large for int64; write its tobytes() instead")
    return encode_field(kind, encode_field(1, _core.varints(array.astype(np.int64).ravel())))


def _as_array(value: Any) -> Any:
    """Strings come out as objects: NumPy's own string types drop trailing NULs."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach().cpu().resolve_neg().resolve_conj()
        return (
            value.float() if value.is_floating_point() and value.itemsize < 4 else value
        ).numpy()
    if isinstance(value, _STRINGS):
        return _strings([value])
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
        raise TypeError(
            "a picture would be flattened into integers. Write the bytes of its file, or save it "
            "to an io.BytesIO() as PNG and write that one's getvalue()"
        )
    if isinstance(value, (list, tuple)):
        kinds = set(map(type, value))
        if kinds == {int}:
            if not -(2**63) <= min(value) <= max(value) < 2**63:
                raise ValueError("a value is too large for int64")
        elif any(issubclass(kind, _STRINGS) for kind in kinds):
            return _strings(value)
        elif not kinds <= {int, float, bool}:
            rows = [_as_array(item) for item in value]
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
        if not isinstance(item, _STRINGS):
            raise TypeError(f"expected all numbers or all strings, but found {type(item).__name__}")
        array[index] = item
    return array


def encode_feature_list(features: Iterable[bytes]) -> bytes:
    return b"".join(encode_field(1, feature) for feature in features)


def encode_record(features: Mapping[str, bytes], lists: Mapping[str, bytes] | None = None) -> bytes:
    """From serialized Features and FeatureLists."""

    def entries(values: Mapping[str, bytes]) -> bytes:
        return b"".join(
            encode_field(1, encode_field(1, name_to_bytes(name)) + encode_field(2, value))
            for name, value in values.items()
        )

    return encode_field(1, entries(features)) + (
        b"" if lists is None else encode_field(2, entries(lists))
    )
