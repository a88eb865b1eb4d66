"""A batch whose rows differ in length."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from tf2torch.runtime.caller import lightning_is_measuring
from tf2torch.schema.indexing import indexable, select_rows


class Ragged:
    """Rows of different lengths, stored end to end: row i is `values[offsets[i]:offsets[i + 1]]`.

    `values` is a tensor, or another `Ragged` when the rows' items vary in length too. If the
    varying dimension is not a row's first, `dim` names it; in `values` it always comes first.

    >>> Ragged(torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3])).to_padded()
    tensor([[1, 0],
            [2, 3]])
    """

    def __init__(self, values: "Tensor | Ragged", offsets: Tensor, dim: int = 0) -> None:
        if offsets.ndim != 1 or not len(offsets) or offsets.is_floating_point():
            raise ValueError("offsets must be a vector of integers, one more than there are rows")
        self.values, self.offsets, self.dim = values, offsets, dim

    @classmethod
    def from_rows(cls, rows: Sequence[Tensor], dim: int = 0) -> "Ragged":
        """From one or more tensors that differ only in dimension `dim`."""
        values = torch.cat([row.movedim(dim, 0) for row in rows] if dim else list(rows))
        lengths = torch.tensor([0, *(row.shape[dim] for row in rows)], device=values.device)
        return cls(values, lengths.cumsum(0), dim)

    @property
    def lengths(self) -> Tensor:
        return self.offsets.diff()

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice | Tensor) -> Any:
        """A row for an integer; a `Ragged` for a slice, or a vector of indices or booleans."""
        if isinstance(index, slice) or (isinstance(index, Tensor) and index.ndim):
            if isinstance(index, slice) or index.dtype == torch.bool:
                index = torch.arange(len(self), device=self.offsets.device)[index]
            return self._take(index.to(self.offsets.device))
        row = range(len(self))[operator.index(index)]
        return self._row(*self.offsets[row : row + 2].tolist())

    def __iter__(self) -> Iterator[Any]:
        if lightning_is_measuring():  # it would take the first row's length for the batch size
            return iter([self.offsets[1:]])
        offsets = self.offsets.tolist()
        return map(self._row, offsets, offsets[1:])

    def _row(self, start: int, stop: int) -> Any:
        row = self.values[start:stop]
        return row.movedim(0, self.dim) if self.dim else row

    def _take(self, rows: Tensor) -> "Ragged":
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        shifts = (starts - offsets[:-1]).repeat_interleave(lengths)
        items = shifts + torch.arange(len(shifts), device=shifts.device)
        if isinstance(self.values, Ragged):
            return Ragged(self.values[items], offsets, self.dim)
        return Ragged(select_rows(self.values, items), offsets, self.dim)

    def tolist(self) -> list[Any]:
        return [row.tolist() for row in self]

    def to_padded(self, pad: float = 0, length: int | None = None) -> Tensor:
        """A tensor with each row filled out to `length`, by default that of the longest."""
        values = self.values if isinstance(self.values, Tensor) else self.values.to_padded(pad)
        lengths = self.lengths
        longest = int(lengths.max()) if len(self) else 0
        if length is not None and length < longest:
            raise ValueError(f"length is {length}, but the longest row has {longest} items")
        width = longest if length is None else length
        padded = values.new_full((len(self), width, *values.shape[1:]), pad)
        mask = torch.arange(width, device=lengths.device) < lengths[:, None]
        source = indexable(values)
        (padded if source is values else padded.view(source.dtype))[mask] = source
        return padded.movedim(1, self.dim + 1).contiguous() if self.dim else padded

    def to_nested(self) -> Tensor:
        """A `torch.nested` tensor in the jagged layout, sharing these values."""
        if isinstance(self.values, Ragged):
            raise ValueError("torch.nested has only one ragged dimension; use to_padded()")
        return torch.nested.nested_tensor_from_jagged(
            self.values.movedim(0, self.dim), self.offsets, jagged_dim=self.dim + 1
        )

    def map_tensors(self, function: Callable[[Tensor], Any]) -> "Ragged":
        """Applies `function` to the values and to each level's offsets."""
        mapped = object.__new__(Ragged)
        nested = isinstance(self.values, Ragged)
        mapped.values = self.values.map_tensors(function) if nested else function(self.values)  # type: ignore[union-attr,arg-type]
        mapped.offsets, mapped.dim = function(self.offsets), self.dim
        return mapped

    def to(self, *arguments: Any, **keywords: Any) -> "Ragged":
        """As `Tensor.to`. A dtype applies to the values alone."""
        values = self.values.to(*arguments, **keywords)
        non_blocking = keywords.get("non_blocking", False)
        return Ragged(values, self.offsets.to(values.device, non_blocking=non_blocking), self.dim)

    def pin_memory(self) -> "Ragged":
        return self.map_tensors(lambda tensor: tensor.pin_memory())

    def record_stream(self, stream: Any) -> None:
        self.map_tensors(lambda tensor: tensor.record_stream(stream))

    def __repr__(self) -> str:
        dim = f", dim={self.dim}" if self.dim else ""
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r}{dim})"
