"""Selects, groups and joins the rows of a batch's values: tensors, `Ragged`s and lists."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tf2torch.schema.nest import is_strings, like
from tf2torch.schema.ragged import Ragged


def columns_of(batch: Any, name: str = "the batch") -> Iterator[tuple[str, Any]]:
    """The values that have a row for each item. Raises if there is anything else."""
    if isinstance(batch, (Mapping, tuple)):
        for key, inner in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
            if isinstance(inner, list):
                yield f"{name}[{key!r}]", inner
            else:
                yield from columns_of(inner, f"{name}[{key!r}]")
    # Any other list at the top could as well be [inputs, labels] as a list of rows.
    elif (
        isinstance(batch, Ragged) or is_strings(batch) or (isinstance(batch, Tensor) and batch.ndim)
    ):
        yield name, batch
    else:
        raise TypeError(
            f"{name} is of type {type(batch).__name__}, but here it needs a row for each item. Use "
            "tensors with a batch dimension, alone or in a dict or a tuple."
        )


def count_rows(batch: Any, name: str = "the batch") -> int:
    counts = {path: len(column) for path, column in columns_of(batch, name)}
    if len(set(counts.values())) != 1:
        raise ValueError(f"the tensors of {name} must have one number of rows, but have {counts}")
    return next(iter(counts.values()))


def take_rows(value: Any, rows: Tensor) -> Any:
    if isinstance(value, Tensor):
        rows = rows.to(value.device, non_blocking=True)
        return value.index_select(0, rows) if value.dtype.is_signed else value[rows]
    if isinstance(value, Ragged):
        return value[rows]
    if isinstance(value, Mapping):
        return {key: take_rows(inner, rows) for key, inner in value.items()}
    if isinstance(value, tuple):
        return like(value, [take_rows(inner, rows) for inner in value])
    return [value[row] for row in rows.tolist()]


def group(items: Any, offsets: Tensor) -> Any:
    if not isinstance(items, list):
        return Ragged(items, offsets)
    return [items[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]


def ungroup(value: Any) -> tuple[Any, Tensor]:
    if isinstance(value, Ragged):
        return value.values, value.offsets
    offsets = torch.tensor([0, *itertools.accumulate(map(len, value))])
    return list(itertools.chain.from_iterable(value)), offsets


def reshape_list(items: list[Any], count: int, shape: Sequence[int]) -> list[Any]:
    """Nests a flat list as [count, *shape]."""
    for axis in reversed(range(len(shape))):
        size, groups = shape[axis], count * torch.Size(shape[:axis]).numel()
        items = [items[i * size : (i + 1) * size] for i in range(groups)]
    return items


def join_rows(parts: Sequence[Any], pad: Any = None) -> Any:
    """The parts' rows, one part after another.

    Tensors whose rows differ in shape are filled out with `pad`, or else become a list of rows.
    For dicts, `pad` is a dict.
    """
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Mapping):
        pads = pad or {}
        if odd := {key for part in parts for key in part.keys() ^ first.keys()}:
            raise ValueError(f"cannot join batches of which only some have the keys {odd}")
        return {key: join_rows([part[key] for part in parts], pads.get(key)) for key in first}
    if isinstance(first, tuple):
        return like(first, [join_rows(inner) for inner in zip(*parts, strict=True)])
    if all(isinstance(part, Ragged) for part in parts):
        lengths = torch.cat([first.offsets[:1], *(part.lengths for part in parts)])
        values = join_rows([part.values for part in parts], pad)
        offsets = lengths.cumsum(0)
        return group(values, offsets) if not first.dim else Ragged(values, offsets, first.dim)
    if all(isinstance(part, Tensor) for part in parts):
        parts = [part for part in parts if len(part)] or [first]
        shape = torch.Size(map(max, zip(*(part.shape[1:] for part in parts), strict=False)))
        if pad is not None:
            parts = [_fill_out(part, shape, pad) for part in parts]
        if all(part.shape[1:] == shape for part in parts):
            return torch.cat(list(parts))
    rows: list[Any] = [
        row.clone() if isinstance(row, Tensor) else row for part in parts for row in part
    ]
    return pad_lists(rows, pad) if isinstance(pad, (bytes, str)) else rows


def pad_lists(rows: list[list[Any]], pad: Any) -> list[list[Any]]:
    longest = max(map(len, rows), default=0)
    return [row + [pad] * (longest - len(row)) for row in rows]


def _fill_out(part: Tensor, shape: torch.Size, pad: Any) -> Tensor:
    filled = part.new_full((len(part), *shape), pad)
    filled[tuple(map(slice, part.shape))] = part
    return filled
