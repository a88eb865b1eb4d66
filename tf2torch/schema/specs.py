"""The specs for values stored in a Feature's own lists."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tf2torch.errors import Place
from tf2torch.hosts.tensorflow import as_numpy
from tf2torch.native import Column, Form, Kind
from tf2torch.schema.batch.rows import in_rows, items_of, pad_lists, reshape_list
from tf2torch.schema.context import Context, Stored
from tf2torch.schema.dtypes import (
    DType,
    as_dtype,
    as_shape,
    bytes_of,
    dtype_name,
    first_out_of_range,
    form_of,
    kind_of,
)
from tf2torch.schema.encode import encode_feature
from tf2torch.schema.ragged import Ragged

_MOST_VALUES = 2**31


class Spec(ABC):
    """How to read one feature.

    Decoding has two stages. `assemble` is cheap and takes about the stored size; `finish` does
    what is costly or large, so windows can put it off until they know which timesteps they use.
    """

    growth: ClassVar[int] = 1  # how much smaller than usual to make what is finished at one time

    def among(self, specs: Mapping[str, "Spec"]) -> "Spec":
        """This spec, knowing what it needs to about the other features of its dataset."""
        return self

    def settled(self, name: str, sample: Iterable[tuple[Place, bytes]]) -> "Spec":
        """With what it leaves open taken from some of its strings, which are read only if used."""
        return self

    @abstractmethod
    def columns(self, key: str) -> dict[str, Column]:
        """The stored features that this one is made from, by name."""

    def form(self) -> Form | None:
        """What the parser can make of its one column. That only saves `build` its work."""
        return None

    @abstractmethod
    def build(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        """Assembles the batch's value from the parser's columns."""

    def finish(self, value: Any, context: Context) -> Any:
        return value

    @property
    def is_costly(self) -> bool:
        """Whether `finish` is worth a thread."""
        return False

    @property
    def is_random(self) -> bool:
        """Whether the same stored value can give another result in another epoch."""
        return False

    @property
    def is_reusable(self) -> bool:
        """Whether `finish` notes each item in `context.made`, and takes that back for the item."""
        return False

    @property
    def is_frame(self) -> bool:
        """Whether it stands for one item, of a sequence too, that is never cut or made Ragged."""
        return False

    @property
    def follows(self) -> bool:
        """Whether it takes its crop from other features, and so is finished after them."""
        return False

    @property
    def has_timesteps(self) -> bool:
        """Whether a record's value has a first dimension to cut, pack or measure."""
        return True

    @property
    def padding(self) -> Any:
        return None

    def last_sizes(self) -> list[int | None]:
        """The sizes of a value's last dimensions; None for one that varies."""
        sizes = getattr(self, "shape", None) or ()
        return [size if isinstance(size, int) and size >= 0 else None for size in sizes]


class Simple(Spec):
    """A spec for one stored feature."""

    @abstractmethod
    def column(self) -> Column: ...

    @abstractmethod
    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        """The column's `count` items."""

    def helpers(self) -> dict[str, Column]:
        """Other features of the record, which `assemble` finds in `context.stored`."""
        return {}

    def columns(self, key: str) -> dict[str, Column]:
        return {**self.helpers(), key: self.column()}

    def build(self, stored: Mapping[str, Any], rows: int, context: Context) -> Any:
        return self.assemble(stored[context.name], rows, context)

    @property
    def has_timesteps(self) -> bool:
        return isinstance(self, Repeated) or bool(getattr(self, "shape", None))


def set_fields(spec: Spec, **fields: Any) -> None:
    """For the `__init__` of a frozen dataclass."""
    vars(spec).update(fields)


@dataclass(frozen=True, init=False, repr=False)
class Fixed(Simple):
    """A list of known length, as a tensor [B, *shape], or a list for `bytes` and `str`.

    An integer or bool `dtype` reads an int64 list and a float one a float list; a value that the
    dtype cannot hold is an error. `shape` is that of one record's values, by default a scalar.
    `default` stands in for a missing feature, and must have as many values as the shape.

    >>> Fixed(torch.int32, (3,), default=[0, 0, 0])
    """

    dtype: DType
    shape: tuple[int, ...]
    default: Any

    def __init__(self, dtype: Any, shape: Any = (), default: Any = None) -> None:
        if -1 in as_shape(shape, -1):
            raise ValueError(f"Fixed needs every size of {shape}. For a varying one, use VarLen.")
        default = as_numpy(default)
        default = default.tolist() if hasattr(default, "tolist") else default
        set_fields(self, dtype=as_dtype(dtype), shape=as_shape(shape), default=_frozen(default))
        if math.prod(self.shape) > _MOST_VALUES:
            raise ValueError(f"no record can hold the values of shape {self.shape}")
        if default is not None:
            _check_fill(self, "default", default, math.prod(self.shape))

    def column(self) -> Column:
        kind = kind_of(self.dtype)
        default = None if self.default is None else encode_feature(self.default, kind)
        return Column(kind, math.prod(self.shape), default=default)

    def form(self) -> Form | None:
        return form_of(self.dtype, self.shape, kind_of(self.dtype))

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        values, width = stored.values, max(1, math.prod(self.shape))
        if isinstance(values, list):
            items = _decode_text(values, width, context) if self.dtype is str else values
            return reshape_list(items, count, self.shape)
        assert isinstance(self.dtype, torch.dtype)
        if values.dtype != self.dtype:
            if (bad := first_out_of_range(values, self.dtype)) is not None:
                raise context.error(
                    bad // width,
                    f"has the value {values[bad].item()}, which {self.dtype} cannot hold.",
                    f"Use {values.dtype}.",
                )
            values = values.to(self.dtype)
        return values.view(count, *self.shape) if self.shape else values

    def __repr__(self) -> str:
        shape = f", {self.shape}" if self.shape else ""
        default = "" if self.default is None else f", default={self.default!r}"
        return f"Fixed({dtype_name(self.dtype)}{shape}{default})"


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value


def _flat(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [item for inner in value for item in _flat(inner)]
    return [value]


def _check_fill(spec: Fixed, name: str, value: Any, count: int) -> None:
    values, kind = _flat(value), kind_of(spec.dtype)
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} values, but the shape needs {count}")
    try:
        encode_feature(values, kind)
    except TypeError:
        raise TypeError(f"{name}={value!r:.80} is not of type {dtype_name(spec.dtype)}") from None
    if isinstance(spec.dtype, torch.dtype):
        stored = torch.from_numpy(np.array(values, np.float32 if kind == Kind.FLOAT else np.int64))
        if first_out_of_range(stored, spec.dtype) is not None:
            raise ValueError(f"{spec.dtype} cannot hold {name}={value!r:.80}")


def _decode_text(values: list[bytes], width: int, context: Context) -> list[str]:
    try:
        return [value.decode() for value in values]
    except UnicodeDecodeError as error:
        problem = f"is not UTF-8 text ({error.reason})."
        item = values.index(error.object) // width
        raise context.error(item, problem, "Read it as bytes.") from None


class Repeated(Simple):
    """A spec whose rows are runs of another spec's items."""

    item: Simple

    @abstractmethod
    def _offsets(self, stored: Stored) -> Tensor: ...

    def among(self, specs: Mapping[str, Spec]) -> Spec:
        return with_innermost(self, innermost(self).among(specs))

    def helpers(self) -> dict[str, Column]:
        return self.item.helpers()

    def assemble(self, stored: Stored, count: int, context: Context) -> Any:
        offsets = self._offsets(stored)
        items = self.item.assemble(stored, offsets.numpy().item(-1), context.within(offsets))
        return in_rows(items, offsets)

    def finish(self, value: Any, context: Context) -> Any:
        if not self.item.is_costly and self.item.padding is None:
            return value
        items, offsets = items_of(value)
        return in_rows(self.item.finish(items, context.within(offsets)), offsets)

    @property
    def is_costly(self) -> bool:
        return self.item.is_costly

    @property
    def padding(self) -> Any:
        # Strings padded inside each timestep cannot be told from timesteps once they are lists.
        return None if isinstance(self.item.padding, (bytes, str)) else self.item.padding

    def _describe_item(self) -> str:
        item = self.item
        plain = type(item) is Fixed and not item.shape and item.default is None
        return dtype_name(item.dtype) if isinstance(item, Fixed) and plain else repr(item)


def _as_item(item: Any) -> Simple:
    if isinstance(item, Spec) and not isinstance(item, Simple):
        raise TypeError(f"{item!r} stands for a whole record, so it cannot be a sequence's item")
    return item if isinstance(item, Simple) else Fixed(item)


@dataclass(frozen=True, init=False, repr=False)
class VarLen(Repeated):
    """Any number of items, as a `Ragged`, or with `pad` a tensor as wide as the longest row.

    `item` is a dtype or a spec. Strings come as lists of lists. A missing feature is empty.

    >>> VarLen(torch.int64, pad=0)
    >>> VarLen(Fixed(torch.float32, (4,)))  # boxes
    """

    item: Simple
    pad: Any

    def __init__(self, item: Any, pad: Any = None) -> None:
        set_fields(self, item=_as_item(item), pad=pad)
        if isinstance(self.item, Repeated):
            raise TypeError(f"a Feature is a flat list, so VarLen cannot hold {self.item!r}")
        if not self.item.column().width:
            raise ValueError(f"VarLen cannot count items of {self.item!r}, which has no values")
        if pad is not None and isinstance(self.item, Fixed):
            _check_fill(self.item, "pad", pad, 1)

    def column(self) -> Column:
        return replace(self.item.column(), variable=True, default=None)

    def form(self) -> Form | None:
        item, form = self.item, self.item.form()
        if form is None or self.pad is None:
            return form
        if isinstance(item, Fixed) and isinstance(item.dtype, torch.dtype):
            return replace(form, pad=bytes_of(_flat(self.pad)[0], item.dtype))
        return None

    def _offsets(self, stored: Stored) -> Tensor:
        return stored.offsets

    def finish(self, value: Any, context: Context) -> Any:
        value = super().finish(value, context)
        if (pad := self.pad) is None or isinstance(value, Tensor):  # the parser has padded it
            return value
        return value.to_padded(pad) if isinstance(value, Ragged) else pad_lists(value, pad)

    @property
    def padding(self) -> Any:
        return self.pad

    def __repr__(self) -> str:
        pad = "" if self.pad is None else f", pad={self.pad!r}"
        return f"VarLen({self._describe_item()}{pad})"


@dataclass(frozen=True, init=False, repr=False)
class FeatureList(Repeated):
    """A SequenceExample's feature list, as a `Ragged` over its steps.

    `item`, a dtype or a spec, describes one step. A record without the list is an error, unless
    `allow_missing` makes it empty.

    >>> FeatureList(Fixed(torch.float32, (128,)))
    """

    item: Simple
    allow_missing: bool

    def __init__(self, item: Any, allow_missing: bool = False) -> None:
        set_fields(self, item=_as_item(item), allow_missing=bool(allow_missing))
        if isinstance(self.item, FeatureList):
            raise TypeError("feature lists do not nest")

    def column(self) -> Column:
        return replace(self.item.column(), is_list=True, optional=self.allow_missing)

    def form(self) -> Form | None:
        form = None if isinstance(self.item, Repeated) else self.item.form()
        return form if form and form.size else None

    def _offsets(self, stored: Stored) -> Tensor:
        return stored.timesteps

    def __repr__(self) -> str:
        missing = ", allow_missing=True" if self.allow_missing else ""
        return f"FeatureList({self._describe_item()}{missing})"


def innermost(spec: Spec) -> Spec:
    return innermost(spec.item) if isinstance(spec, Repeated) else spec


def with_innermost(spec: Spec, leaf: Spec) -> Spec:
    if not isinstance(spec, Repeated):
        return leaf
    changed = copy.copy(spec)
    set_fields(changed, item=with_innermost(spec.item, leaf))
    return changed


def in_decoding_order(specs: Mapping[str, Spec]) -> dict[str, Spec]:
    return dict(sorted(specs.items(), key=lambda pair: innermost(pair[1]).follows))
