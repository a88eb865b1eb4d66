"""Specs for the ways of storing things that only TFDS has."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tf2torch.native import Column, Form, Kind
from tf2torch.schema.batch.rows import items_of
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.dtypes import form_of
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import Fixed, Repeated, Simple, Spec, VarLen
from tf2torch.schema.tensor_proto import LARGEST_TENSOR
from tf2torch.schema.tensors import Raw, join_bytes


class Unsigned64(Fixed):
    """uint64, stored as the int64 with the same bits."""

    def form(self) -> Form | None:
        return form_of(self.dtype, self.shape, Kind.BYTES)  # which takes any bits

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        assert isinstance(stored.values, Tensor)
        return stored.values.view(torch.uint64).view(count, *self.shape)


def inflate_tensor(data: bytes, size: int | None, item: int, context: Context) -> bytes:
    """Stops at `size`, or at the limit if that is unknown, however much `data` would give."""
    limit = LARGEST_TENSOR if size is None else min(size, LARGEST_TENSOR)
    inflater, parts, total = zlib.decompressobj(), [], 0
    try:
        while not inflater.eof and total <= limit:
            parts.append(inflater.decompress(data, min(limit + 1 - total, 16 << 20)))
            data, total = inflater.unconsumed_tail, total + len(parts[-1])
            if not parts[-1] and not inflater.eof:
                raise zlib.error("it is cut short")
    except zlib.error as error:
        raise context.error(item, f"is not a zlib stream: {error}.") from None
    if total > limit:
        why = "the limit" if limit == LARGEST_TENSOR else "all that its shape holds"
        raise context.error(item, f"inflates to more than {limit} bytes, which is {why}.")
    return b"".join(parts)


@dataclass(frozen=True)
class Deflated(Simple):
    """A `Raw` tensor under zlib."""

    raw: Raw

    @property
    def is_costly(self) -> bool:
        return True

    def column(self) -> Column:
        return Column(Kind.BYTES)

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        return stored.values

    def finish(self, value: list[bytes], context: Context) -> Any:
        shape = self.raw.shape
        size = None if -1 in shape else math.prod(shape) * self.raw.dtype.itemsize

        def inflate(items: list[int]) -> list[bytes]:
            return [inflate_tensor(value[item], size, item, context) for item in items]

        parts = [part for some in context.share(inflate, [*range(len(value))]) for part in some]
        return self.raw.arrange(*join_bytes(parts), context)


@dataclass(frozen=True)
class Reshaped(Simple):
    """A list of numbers whose one unknown size is not the first."""

    flat: VarLen
    shape: tuple[int, ...]

    def column(self) -> Column:
        return self.flat.column()

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        rows = self.flat.assemble(stored, count, context)
        data, sizes = rows.values.view(torch.uint8), rows.lengths.numpy() * rows.dtype.itemsize
        return Raw(rows.dtype, self.shape).arrange(data, sizes, context)


@dataclass(frozen=True)
class Stacked(Repeated):
    """A sequence of encoded items that has a fixed length, as a tensor [B, length, ...]."""

    item: Simple
    length: int

    def column(self) -> Column:
        return replace(self.item.column(), variable=True, default=None)

    def _offsets(self, stored: Stored) -> Tensor:
        return stored.offsets

    def finish(self, value: Any, context: Context) -> Any:
        lengths = items_of(value)[1].diff().numpy()
        if (wrong := lengths != self.length).any():
            row = int(wrong.argmax())
            raise context.error(row, f"has {lengths[row]} items, but its length is {self.length}.")
        value = super().finish(value, context)
        if isinstance(value, Ragged) and isinstance(value.values, Tensor):
            return value.values.view(len(value), self.length, *value.values.shape[1:])
        return value


@dataclass(frozen=True)
class Dynamic(Spec):
    """A tensor with several unknown sizes, stored beside its shape. A batch is a list."""

    key: str
    shapes: Spec
    contents: Spec
    dtype: torch.dtype
    deflated: bool
    sizes: tuple[int | None, ...] = ()  # as declared, for writing

    def _parts(self) -> dict[str, Spec]:
        return {f"{self.key}/shape": self.shapes, f"{self.key}/value": self.contents}

    def columns(self, key: str) -> dict[str, Column]:
        parts = (spec.columns(name).items() for name, spec in self._parts().items())
        return {name: column for part in parts for name, column in part}

    def build(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        shapes, contents = (
            spec.build(stored, rows, context.of(name)) for name, spec in self._parts().items()
        )
        pairs = enumerate(zip(shapes.tolist(), contents, strict=True))
        return [self._tensors(shape, data, row, context) for row, (shape, data) in pairs]

    def _tensors(self, shape: list[Any], data: Any, row: int, context: Context) -> Any:
        if isinstance(data, list):
            if len(shape) != len(data):
                raise context.error(row, f"has {len(data)} values, but {len(shape)} shapes.")
            return [self._tensors(*pair, row, context) for pair in zip(shape, data, strict=True)]
        size = math.prod(shape) * self.dtype.itemsize
        if self.deflated and min(shape) >= 0:
            data = inflate_tensor(data, size, row, context)
        if min(shape) < 0 or max(shape) >= 2**31 or len(data) != size:
            raise context.error(row, f"has {len(data)} bytes, which do not fit its shape {shape}.")
        return Raw(self.dtype, shape).arrange(*join_bytes([data]), context)[0]
