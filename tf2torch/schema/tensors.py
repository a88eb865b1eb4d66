"""The specs for tensors stored as bytes."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.errors import Place, SchemaError
from tf2torch.native import Column, Form, Kind
from tf2torch.schema.batch.rows import reshape_list
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.dtypes import DType, as_dtype, as_shape, dtype_name, form_of, numeric_dtype
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.specs import Fixed, Simple, Spec, set_fields
from tf2torch.schema.tensor_proto import parse_tensor


def join_bytes(parts: Sequence[bytes]) -> tuple[Tensor, NDArray[np.int64]]:
    joined = np.frombuffer(bytearray().join(parts), np.uint8)
    data = (
        torch.from_numpy(joined) if len(joined) else torch.empty(0, dtype=torch.uint8, device="cpu")
    )
    return data, np.array([len(part) for part in parts], np.int64)


@dataclass(frozen=True, init=False, repr=False)
class Raw(Simple):
    """An array's `tobytes()`, little-endian: a tensor [B, *shape], or `Ragged` if one size varies.

    `dtype` and `shape` are those of the array that was stored. A size varies if it is -1, or the
    name of an integer feature of the same record. A vector gives a size for each of its values. If
    several vary, a batch is a tensor when its arrays are all alike, and otherwise a list.

    >>> Raw(torch.uint8, (32, 32, 3))
    >>> Raw(torch.float32, (-1, 3))  # points
    >>> Raw(torch.uint8, ("height", "width", 3))
    >>> Raw(torch.uint8, "shape")  # a feature such as [3, 480, 640]
    """

    dtype: torch.dtype
    shape: tuple[Any, ...]
    _sizes: Mapping[str, Fixed] = field(compare=False)  # how each named one is read

    def __init__(self, dtype: Any, shape: Any) -> None:
        shape = [shape] if isinstance(shape, str) else shape
        if isinstance(shape, Iterable):
            sizes = tuple(s if isinstance(s, str) else as_shape([s], -1)[0] for s in shape)
        else:
            sizes = as_shape(shape, -1)
        named = {size: Fixed(torch.int64) for size in sizes if isinstance(size, str)}
        set_fields(self, dtype=numeric_dtype(dtype), shape=sizes, _sizes=named)
        if sizes.count(-1) > 1 or (self._varying and 0 in sizes):
            raise ValueError(f"a byte count cannot settle the sizes of {sizes}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_fields(self, **{"_sizes": {}, **state})  # older pickles have no named sizes

    def last_sizes(self) -> list[int | None]:
        pairs, widths = zip(self.shape, super().last_sizes(), strict=True), self._widths
        return [known for size, known in pairs for _ in range(widths.get(size, 1))]

    @property
    def _widths(self) -> dict[str, int]:
        """How many sizes each named feature gives."""
        return {name: math.prod(spec.shape) for name, spec in self._sizes.items()}

    @property
    def _varying(self) -> int:
        return self.last_sizes().count(None)

    @property
    def is_frame(self) -> bool:
        return self._varying > 1

    @property
    def is_costly(self) -> bool:
        return self.is_frame

    def among(self, specs: Mapping[str, Spec]) -> Spec:
        """A size that is a feature too is read as that is, so with its default."""
        sizes = dict.fromkeys(self._sizes, Fixed(torch.int64))
        for name in sizes.keys() & specs.keys():
            own = specs[name]
            if not isinstance(own, Fixed) or own.column().kind != Kind.INT64:
                raise ValueError(
                    f"{self!r} takes a size from {name!r}, so that must be a Fixed of integers or "
                    f"be left out, not {own!r}"
                )
            sizes[name] = own
        bound = copy.copy(self)
        set_fields(bound, _sizes=sizes)
        return bound

    def column(self) -> Column:
        return Column(Kind.BYTES, joined=True)

    def form(self) -> Form | None:
        return None if self._varying else form_of(self.dtype, self.shape, Kind.BYTES)

    def helpers(self) -> dict[str, Column]:
        return {name: spec.column() for name, spec in self._sizes.items()}

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        assert isinstance(stored.values, Tensor)
        data, sizes = stored.values, np.diff(stored.ends.numpy())
        if not self._sizes:
            return self.arrange(data, sizes, context)
        shapes = self._shapes(sizes.tolist(), context)
        if not self.is_frame:
            return Raw(self.dtype, self.last_sizes()).arrange(data, sizes, context)
        flat = Raw(self.dtype, -1).arrange(data, sizes, context)
        return [
            flat.values[start:stop].view(shape)
            for (start, stop), shape in zip(pairwise(flat.offsets.tolist()), shapes, strict=True)
        ]

    def _shapes(self, sizes: list[int], context: Context) -> list[tuple[int, ...]]:
        """Each item's shape, which must account for its `sizes` in bytes."""
        rows, shapes = context.rows_of(len(sizes)), []
        named = {
            name: np.asarray(context.stored[name].values).reshape(-1, width)[rows].tolist()
            for name, width in self._widths.items()
        }
        for item, size in enumerate(sizes):
            parts = [named[s][item] if isinstance(s, str) else [s] for s in self.shape]
            given = [n for part in parts for n in part]
            known = [n for part, s in zip(parts, self.shape, strict=True) if s != -1 for n in part]
            unit = math.prod(known) * self.dtype.itemsize
            rest = size // unit if -1 in self.shape and unit else 1
            if size != unit * rest or not all(0 <= n < 2**31 for n in known):
                raise context.error(
                    item,
                    f"has {size} bytes, but in this record {self!r} has the shape {tuple(given)}.",
                    "Check the dtype, and the number of channels.",
                )
            shapes.append(tuple(rest if n == -1 else n for n in given))
        return shapes

    def finish(self, value: Any, context: Context) -> Any:
        if not self.is_frame:
            return value
        if not value:
            sizes = [size or 0 for size in self.last_sizes()]
            return torch.empty(0, *sizes, dtype=self.dtype, device="cpu")
        alike = len({array.shape for array in value}) == 1
        return torch.stack(value) if alike else [array.clone() for array in value]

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
        values = data.view(self.dtype) if len(data) else data.new_empty(0, dtype=self.dtype)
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
    """The output of `tf.io.serialize_tensor`, batched as by `Raw`, or as lists for strings.

    `dtype` is that of the stored tensor. Without a `shape`, the dataset settles one from a sample,
    with -1 for each size that varies. If several sizes vary, a batch is a list of tensors.
    """

    dtype: DType
    shape: tuple[int, ...] | None

    def __init__(self, dtype: Any, shape: Any = None) -> None:
        shape = None if shape is None else as_shape(shape, -1)
        set_fields(self, dtype=as_dtype(dtype), shape=shape)

    def settled(self, name: str, sample: Iterable[tuple[Place, bytes]]) -> Spec:
        shapes = set()
        for place, value in sample if self.shape is None else ():
            try:
                shapes.add(parse_tensor(value, expand=False)[1])
            except ValueError as error:
                problem = f"feature {name!r} is not a serialized tensor: {error}."
                raise SchemaError(problem, place=place, feature=name) from None
        if len(set(map(len, shapes))) != 1:
            return self
        by_dim = zip(*shapes, strict=True)
        return Serialized(self.dtype, [sizes[0] if len({*sizes}) == 1 else -1 for sizes in by_dim])

    def column(self) -> Column:
        return Column(Kind.BYTES)

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        assert isinstance(stored.values, list)
        tensors = [self._parse(value, item, context) for item, value in enumerate(stored.values)]
        if not isinstance(self.dtype, torch.dtype):
            return [reshape_list(strings, 1, shape)[0] for shape, strings in tensors]
        if self.shape is None or self.shape.count(-1) > 1 or {-1, 0} <= set(self.shape):
            return [
                Raw(self.dtype, shape).arrange(*join_bytes([data]), context)[0]
                for shape, data in tensors
            ]
        contents = join_bytes([data for _, data in tensors])
        return Raw(self.dtype, self.shape).arrange(*contents, context)

    def _parse(self, value: bytes, item: int, context: Context) -> tuple[tuple[int, ...], Any]:
        try:
            name, shape, data = parse_tensor(value)
        except ValueError as error:
            raise context.error(item, f"is not a serialized tensor: {error}.") from None
        if (dtype := as_dtype(name)) != (bytes if self.dtype is str else self.dtype):
            problem = f"holds {name}, not {dtype_name(self.dtype)}."
            raise context.error(item, problem, f"Use {Serialized(dtype)!r}.")
        wanted = shape if self.shape is None else self.shape
        if len(shape) != len(wanted):
            raise context.error(item, f"has shape {shape}, but {self!r} has another rank.")
        loosened = tuple(w if w == size else -1 for w, size in zip(wanted, shape, strict=True))
        if loosened != wanted:
            advice = f"Use {Serialized(self.dtype, loosened)!r}."
            raise context.error(item, f"has shape {shape}, which does not fit {self!r}.", advice)
        try:
            return shape, [text.decode() for text in data] if self.dtype is str else data
        except UnicodeDecodeError as error:
            problem = f"is not UTF-8 text ({error.reason})."
            raise context.error(item, problem, "Use Serialized(bytes).") from None

    def __repr__(self) -> str:
        shape = "" if self.shape is None else f", {self.shape}"
        return f"Serialized({dtype_name(self.dtype)}{shape})"
