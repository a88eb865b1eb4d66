"""Reads the TensorProto that `tf.io.serialize_tensor` or `tf.make_tensor_proto` wrote."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2torch.native import _core
from tf2torch.schema.encode import encode_field, varint

LARGEST_TENSOR = 1 << 30  # bytes, once a record's compact form is expanded
_LIST_BYTES = 64

# TensorFlow's DataType -> our name, the layout of one value, and the field that may list values.
_TYPES = {
    1: ("float32", "<f4", 5),
    2: ("float64", "<f8", 6),
    3: ("int32", "<i4", 7),
    4: ("uint8", "u1", 7),
    5: ("int16", "<i2", 7),
    6: ("int8", "i1", 7),
    7: ("string", "O", 8),
    8: ("complex64", "<c8", 9),
    9: ("int64", "<i8", 10),
    10: ("bool", "?", 11),
    14: ("bfloat16", "<u2", 13),
    17: ("uint16", "<u2", 7),
    18: ("complex128", "<c16", 12),
    19: ("float16", "<u2", 13),
    22: ("uint32", "<u4", 16),
    23: ("uint64", "<u8", 17),
}


def _by_number(message: Any) -> defaultdict[int, list[Any]]:
    if not isinstance(message, bytes):
        raise ValueError("a field has the wrong type")
    found = defaultdict(list)
    for number, value in _core.fields(message):
        found[number].append(value)
    return found


def parse_tensor(message: bytes, expand: bool = True) -> tuple[str, tuple[int, ...], Any]:
    """The dtype's name, the shape, and the values' bytes or a list of strings. Raises ValueError.

    Without `expand`, values that the message only implies are left out.
    """
    fields = _by_number(message)
    code = fields[1][-1] if fields[1] else None
    if code not in _TYPES:
        raise ValueError("it names no dtype of numbers or strings")
    name, layout, listed_in = _TYPES[code]
    dims = [dim for shape in fields[2] for dim in _by_number(shape)[2]]
    shape = tuple((_by_number(dim)[1] or [0])[-1] for dim in dims)
    if len(shape) > 32 or not all(isinstance(size, int) and size < 2**31 for size in shape):
        raise ValueError("its shape is invalid")
    if name == "string":
        if any(fields[4]):
            raise ValueError("its strings are packed, as tf.io.serialize_tensor never writes them")
        return name, shape, _strings(fields[listed_in], shape, expand)
    size = math.prod(shape) * np.dtype(layout).itemsize
    if fields[4] and fields[4][-1]:
        data = fields[4][-1]
        if not isinstance(data, bytes) or len(data) != size:
            raise ValueError(f"its contents do not fill its shape {shape}")
        return name, shape, data
    if size > LARGEST_TENSOR:
        raise ValueError(f"its shape {shape} would take more than the limit of 1 GiB")
    values = _listed_values(fields[listed_in], np.dtype(layout))
    if len(values) > math.prod(shape):
        raise ValueError(f"it has more values than its shape {shape}")
    if not expand:
        return name, shape, values.tobytes()
    # The last value listed stands for all that follow.
    filler = values[-1:].tobytes() or bytes(values.itemsize)
    return name, shape, values.tobytes() + filler * (math.prod(shape) - len(values))


def _strings(values: list[Any], shape: tuple[int, ...], expand: bool) -> list[bytes]:
    count = math.prod(shape)
    if not all(isinstance(value, bytes) for value in values):
        raise ValueError("a field has the wrong type")
    if len(values) > count:
        raise ValueError(f"it has more values than its shape {shape}")
    # They become nested lists, of which even the empty ones take memory.
    if _LIST_BYTES * math.prod(filter(None, shape)) > LARGEST_TENSOR:
        raise ValueError(f"its shape {shape} would take more than the limit of 1 GiB")
    return values + (values[-1:] or [b""]) * (count - len(values)) if expand else values


def _listed_values(runs: list[Any], dtype: np.dtype[Any]) -> Any:
    if dtype.kind in "fc":
        if not all(isinstance(run, bytes) for run in runs):
            raise ValueError("a field has the wrong type")
        return np.frombuffer(b"".join(runs), dtype)
    parts = [np.zeros(0, np.int64)]
    for run in runs:
        if isinstance(run, int):
            parts.append(np.array([run], np.uint64).view(np.int64))
            continue
        # The parser decodes packed varints, given them as a record's int64 list.
        record = run
        for number in (1, 3, 2, 1, 1):
            record = encode_field(number, record)
        parts.append(np.frombuffer(_core.decode_record(record)[0][b""][1], np.int64))
    return np.concatenate(parts).astype(dtype)


def serialize_tensor(name: str, shape: Sequence[int], data: Any) -> bytes:
    """The reverse of `parse_tensor`."""
    code, listed_in = next(((n, t[2]) for n, t in _TYPES.items() if t[0] == name), (0, 0))
    if not code:
        raise TypeError(f"a serialized tensor cannot hold {name}")
    dims = b"".join(encode_field(2, b"\x08" + varint(size)) for size in shape)
    if name == "string":
        texts = (text.encode() if isinstance(text, str) else bytes(text) for text in data)
        contents = b"".join(encode_field(listed_in, text) for text in texts)
    else:
        contents = encode_field(4, data)
    return bytes([8, code]) + encode_field(2, dims) + contents
