"""Selects, groups and joins the rows of a batch's values: tensors, `Ragged`s and lists."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.schema.batch.indexing import as_bytes, is_plain_memory, select_rows
from tf2torch.schema.batch.nest import Path, is_plain, is_strings, walk
from tf2torch.schema.context import Allocator
from tf2torch.schema.ragged import Ragged


def columns_of(batch: Any, name: str = "the batch") -> dict[str, Any]:
    """The values that have a row for each item, by path. Raises if there is anything else."""
    columns = {}

    def note(found: Sequence[Any], path: Path) -> None:
        value, label = found[0], name + "".join(f"[{key!r}]" for key in path)
        # A list at the top could as well be [inputs, labels] as a list of rows.
        listed = isinstance(value, list) and (bool(path) or is_strings(value))
        if not (listed or isinstance(value, Ragged) or (isinstance(value, Tensor) and value.ndim)):
            raise TypeError(
                f"{label} is of type {type(value).__name__}, but here it needs a row for each "
                "item. Use tensors with a batch dimension, alone or in a dict or a tuple."
            )
        columns[label] = value

    walk(note, [batch], columns=True)
    return columns


def count_rows(batch: Any, name: str = "the batch") -> int:
    counts = {path: len(column) for path, column in columns_of(batch, name).items()}
    if len(set(counts.values())) != 1:
        raise ValueError(f"the tensors of {name} must have one number of rows, but have {counts}")
    return next(iter(counts.values()))


def take_rows(batch: Any, rows: Tensor) -> Any:
    return walk(lambda found, _: _take_column(found[0], rows), [batch], columns=True)


def _take_column(value: Any, rows: Tensor) -> Any:
    if isinstance(value, Tensor):
        return select_rows(value, rows)
    return value[rows] if isinstance(value, Ragged) else [value[row] for row in rows.tolist()]


def in_rows(items: Any, offsets: Tensor) -> Any:
    if not isinstance(items, list):
        return Ragged(items, offsets)
    return [items[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]


def items_of(value: Any) -> tuple[Any, Tensor]:
    if isinstance(value, Ragged):
        return value.values, value.offsets
    offsets = torch.tensor([0, *itertools.accumulate(map(len, value))], device="cpu")
    return list(itertools.chain.from_iterable(value)), offsets


def lengths_of(value: Any) -> NDArray[np.int64]:
    """Each row's length. For a `Ragged` that is the size that varies."""
    if isinstance(value, Ragged):
        return np.diff(value.offsets.numpy())
    if isinstance(value, Tensor):
        return np.full(len(value), value.shape[1])
    return np.fromiter(map(len, value), np.int64, len(value))


def reshape_list(items: list[Any], count: int, shape: Sequence[int]) -> list[Any]:
    """Nests a flat list as [count, *shape]."""
    for axis in reversed(range(len(shape))):
        size, groups = shape[axis], count * torch.Size(shape[:axis]).numel()
        items = [items[i * size : (i + 1) * size] for i in range(groups)]
    return items


def join_rows(parts: Sequence[Any], pads: Mapping[str, Any] | None = None) -> Any:
    """The parts' rows, one part after another.

    Tensors whose rows differ in shape are filled out with their key's pad, or else become a list.
    """

    def join(columns: Sequence[Any], path: Path) -> Any:
        return _join_column(columns, pads.get(path[0]) if pads and path else None)

    return parts[0] if len(parts) == 1 else walk(join, parts, columns=True, strict=True)


def mingle_rows(
    parts: Sequence[Any], order: NDArray[np.int64], pads: Mapping[str, Any], allocate: Allocator
) -> Any:
    """The rows at `order` among all the parts' rows. Tensors of one form are copied only once.

    NumPy does that, since torch's own threads would spin beside those that decode.
    """
    places = np.argsort(order)

    def mingle(columns: Sequence[Any], path: Path) -> Any:
        forms = {
            (x.dtype, x.shape[1:]) if is_plain(x) and is_plain_memory(x) else None for x in columns
        }
        if len(forms) > 1 or not (form := forms.pop()):
            joined = _join_column(columns, pads.get(path[0]) if path else None)
            return _take_column(joined, torch.from_numpy(order))
        rows, first = as_bytes(mingled := allocate((len(order), *form[1]), form[0]), 1), 0
        for column in columns:
            rows[places[first : first + len(column)]] = as_bytes(column, 1)
            first += len(column)
        return mingled

    return walk(mingle, parts, columns=True, strict=True)


def _join_column(parts: Sequence[Any], pad: Any) -> Any:
    first = parts[0]
    if all(isinstance(part, Ragged) for part in parts):
        lengths = torch.cat([first.offsets[:1], *(part.lengths for part in parts)])
        values = _join_column([part.values for part in parts], pad)
        offsets = lengths.cumsum(0)
        return in_rows(values, offsets) if not first.dim else Ragged(values, offsets, first.dim)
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
