"""The types that a spec can ask for, and how they are stored."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.native import Form, Kind
from tf2torch.runtime.arguments import integer

DType = torch.dtype | type[bytes] | type[str]

STORED_AS: dict[Kind, DType] = {
    Kind.BYTES: bytes,
    Kind.FLOAT: torch.float32,
    Kind.INT64: torch.int64,
}
# DLPack's numbers for the kinds of dtype.
_CODES = {
    **dict.fromkeys([torch.int8, torch.int16, torch.int32, torch.int64], 0),
    **dict.fromkeys([torch.uint8, torch.uint16, torch.uint32, torch.uint64], 1),
    **dict.fromkeys([torch.float16, torch.float32, torch.float64], 2),
    torch.bfloat16: 4,
    torch.complex64: 5,
    torch.complex128: 5,
    torch.bool: 6,
}
_DTYPES = {(code, dtype.itemsize): dtype for dtype, code in _CODES.items()}
_PYTHON = {int: torch.int64, float: torch.float32, bool: torch.bool, bytes: bytes, str: str}


def as_dtype(dtype: Any) -> DType:
    """Accepts torch, Python, NumPy and TensorFlow types, and their names."""
    if isinstance(dtype, torch.dtype):
        return dtype
    if isinstance(dtype, type) and dtype in _PYTHON:
        return _PYTHON[dtype]  # type: ignore[return-value]
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        dtype = np.dtype(dtype)
    name = dtype if isinstance(dtype, str) else getattr(dtype, "name", None)
    if name in ("string", "bytes"):
        return bytes
    found = getattr(torch, name, None) if isinstance(name, str) else None
    if not isinstance(found, torch.dtype):
        raise TypeError(f"expected a torch dtype, bytes or str, not {dtype!r}")
    return found


def numeric_dtype(dtype: Any) -> torch.dtype:
    found = as_dtype(dtype)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"expected a numeric dtype, not {dtype!r}")
    return found


def dtype_name(dtype: DType) -> str:
    return str(dtype) if isinstance(dtype, torch.dtype) else dtype.__name__


def bare_name(dtype: torch.dtype) -> str:
    """As NumPy, TensorFlow and TFDS spell it."""
    return str(dtype).removeprefix("torch.")


def kind_of(dtype: DType) -> Kind:
    if not isinstance(dtype, torch.dtype):
        return Kind.BYTES
    return Kind.FLOAT if dtype.is_floating_point or dtype.is_complex else Kind.INT64


def as_shape(shape: Any, least: int = 0) -> tuple[int, ...]:
    if not isinstance(shape, (int, np.integer, Iterable)):
        raise TypeError(f"a shape must be a tuple of sizes, or () for a scalar, not {shape!r}")
    sizes = list(shape) if isinstance(shape, Iterable) else [shape]
    return tuple(integer("each size in shape", -1 if s is None else s, least) for s in sizes)


def first_out_of_range(values: Tensor, dtype: torch.dtype) -> int | None:
    """The position of the first of these int64 or float32 values that `dtype` cannot hold."""
    array = values.numpy()
    if kind_of(dtype) == Kind.FLOAT:
        if torch.finfo(dtype).bits >= 32:
            return None
        bad = np.isfinite(array) & (np.abs(array) > torch.finfo(dtype).max)
    else:
        low, high = _range_of(dtype)
        if not array.size or (low <= array.min() and array.max() <= high):
            return None
        bad = (array < low) | (array > high)
    return int(bad.argmax()) if bad.any() else None


def form_of(dtype: DType, shape: tuple[int, ...], kind: Kind) -> Form | None:
    """For items of a column of this `kind`, if the parser can give them that dtype and shape."""
    if not isinstance(dtype, torch.dtype):
        return Form() if dtype is bytes and not shape else None
    if dtype not in _CODES or math.prod(shape) >= 2**40 or 0 in shape:
        return None
    form = Form(_CODES[dtype], dtype.itemsize, shape)
    if kind == Kind.BYTES:  # of which not all are a bool
        return None if dtype == torch.bool else form
    if dtype == STORED_AS[kind]:
        return form
    return replace(form, range=_range_of(dtype)) if kind == Kind.INT64 else None


def dtype_of(code: int, size: int) -> torch.dtype:
    """That of a `Form`."""
    return _DTYPES[code, size]


def bytes_of(value: Any, dtype: torch.dtype) -> bytes:
    return torch.full((1,), value, dtype=dtype, device="cpu").view(torch.uint8).numpy().tobytes()


def _range_of(dtype: torch.dtype) -> tuple[int, int]:
    """The int64s that an integer dtype holds."""
    if dtype == torch.bool:
        return 0, 1
    return torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, 2**63 - 1)
