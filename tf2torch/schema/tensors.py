"""The specs for tensors stored as bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.native import Column, Kind
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.dtypes import as_shape, numeric_dtype
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import Simple, set_fields
from tf2torch.schema.tensor_proto import parse_tensor


def join_bytes(parts: Sequence[bytes]) -> tuple[Tensor, NDArray[np.int64]]:
    joined = np.frombuffer(bytearray().join(parts), np.uint8)
    data = torch.from_numpy(joined) if len(joined) else torch.empty(0, dtype=torch.uint8)
    return data, np.array([len(part) for part in parts], np.int64)


@dataclass(frozen=True, init=False, repr=False)
class Raw(Simple):
    """An array's `tobytes()`, little-endian: a tensor [B, *shape], or a `Ragged` if a size is -1.

    >>> Raw(torch.uint8, (32, 32, 3))
    >>> Raw(torch.float32, (-1, 3))  # points
    """

    dtype: torch.dtype
    shape: tuple[int, ...]

    def __init__(self, dtype: Any, shape: Any) -> None:
        set_fields(self, dtype=numeric_dtype(dtype), shape=as_shape(shape, -1))
        if self.shape.count(-1) > 1 or (-1 in self.shape and 0 in self.shape):
            raise ValueError(f"a byte count cannot settle the sizes of {self.shape}")

    def column(self) -> Column:
        return Column(Kind.BYTES, joined=True)

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        assert isinstance(stored.values, Tensor)
        return self.arrange(stored.values, np.diff(stored.ends.numpy()), context)

    def arrange(self, data: Tensor, sizes: NDArray[np.int64], context: Context) -> Any:
        """From the items' bytes, joined, and how many bytes each has."""
        known = [size for size in self.shape if size != -1]
        unit, varies = math.prod(known) * self.dtype.itemsize, -1 in self.shape
        wrong = sizes % unit != 0 if varies else sizes != unit
        if wrong.any():
            bad = int(wrong.argmax())
            needs = f"a multiple of {unit}" if varies else unit
            problem = f"has {sizes[bad]} bytes, but {self!r} needs {needs}."
            raise context.error(bad, problem, "" if varies else "If a size varies, write -1.")
        edges = np.concatenate([[0], np.cumsum(sizes)])
        if self.dtype == torch.bool and len(data) and data.numpy().max() > 1:
            bad = int(np.searchsorted(edges, (data.numpy() > 1).argmax(), side="right")) - 1
            raise context.error(bad, "has a byte that is no bool.", "Use torch.uint8.")
        values = data.view(self.dtype) if len(data) else torch.empty(0, dtype=self.dtype)
        if not varies:
            return values.view(len(sizes), *self.shape)
        dim, offsets = self.shape.index(-1), torch.from_numpy(edges // unit)
        if math.prod(self.shape[:dim]) == 1 or not len(sizes):
            return Ragged(values.view(int(offsets[-1]), *known), offsets, dim)
        rows = torch.split(values, (sizes // self.dtype.itemsize).tolist())
        lengths = (sizes // unit).tolist()
        shaped = [
            row.view(*known[:dim], n, *known[dim:]) for row, n in zip(rows, lengths, strict=True)
        ]
        return Ragged.from_rows(shaped, dim)

    def __repr__(self) -> str:
        return f"Raw({self.dtype}, {self.shape})"


@dataclass(frozen=True, init=False, repr=False)
class Serialized(Simple):
    """The output of `tf.io.serialize_tensor`, batched as by `Raw`.

    Without a `shape`, the dataset settles one from a sample, with -1 for each size that varies.
    If several sizes vary, a batch is a list of tensors.
    """

    dtype: torch.dtype
    shape: tuple[int, ...] | None

    def __init__(self, dtype: Any, shape: Any = None) -> None:
        shape = None if shape is None else as_shape(shape, -1)
        set_fields(self, dtype=numeric_dtype(dtype), shape=shape)

    def column(self) -> Column:
        return Column(Kind.BYTES)

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        assert isinstance(stored.values, list)
        tensors = [self._parse(value, item, context) for item, value in enumerate(stored.values)]
        if self.shape is None or self.shape.count(-1) > 1 or {-1, 0} <= set(self.shape):
            return [
                Raw(self.dtype, shape).arrange(*join_bytes([data]), context)[0]
                for shape, data in tensors
            ]
        contents = join_bytes([data for _, data in tensors])
        return Raw(self.dtype, self.shape).arrange(*contents, context)

    def _parse(self, value: bytes, item: int, context: Context) -> tuple[tuple[int, ...], bytes]:
        try:
            dtype, shape, data = parse_tensor(value)
        except ValueError as error:
            raise context.error(item, f"is not a serialized tensor: {error}.") from None
        if f"torch.{dtype}" != str(self.dtype):
            raise context.error(
                item, f"holds {dtype}, not {self.dtype}.", f"Use Serialized(torch.{dtype})."
            )
        wanted = shape if self.shape is None else self.shape
        if len(shape) != len(wanted):
            raise context.error(item, f"has shape {shape}, but {self!r} has another rank.")
        loosened = tuple(w if w == size else -1 for w, size in zip(wanted, shape, strict=True))
        if loosened != wanted:
            advice = f"Use {Serialized(self.dtype, loosened)!r}."
            raise context.error(item, f"has shape {shape}, which does not fit {self!r}.", advice)
        return shape, data

    def __repr__(self) -> str:
        return f"Serialized({self.dtype}{'' if self.shape is None else f', {self.shape}'})"
