"""A batch whose rows differ in length."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partialmethod
from typing import Any

import torch
from torch import Tensor

from tf2torch.hosts.torch_core import register_container
from tf2torch.native import _core
from tf2torch.runtime.arguments import integer
from tf2torch.schema.batch.indexing import as_bytes, indexable, is_plain_memory, select_rows


class Ragged:
    """Rows of different lengths, stored end to end: row i is `values[offsets[i]:offsets[i + 1]]`.

    `values` is a tensor, or another `Ragged` when the rows' items vary in length too. `offsets` has
    each row's start, and then the last one's end. If the varying dimension is not a row's first,
    `dim` names it; in `values` it always comes first.

    >>> Ragged(torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3])).to_padded()
    tensor([[1, 0],
            [2, 3]])
    """

    def __init__(self, values: "Tensor | Ragged", offsets: Tensor, dim: int = 0) -> None:
        if offsets.ndim != 1 or not offsets.numel() or offsets.is_floating_point():
            raise ValueError("offsets must be a vector of integers, one more than there are rows")
        self.values, self.offsets, self.dim = values, offsets, dim

    @classmethod
    def from_rows(cls, rows: Sequence[Tensor], dim: int = 0) -> "Ragged":
        """From `rows`, one or more tensors that differ only in dimension `dim`."""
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

    @property
    def shape(self) -> tuple[int | None, ...]:
        """With None for each size that varies."""
        row: list[int | None] = list(self.values.shape[1:])
        row.insert(self.dim, None)
        return len(self), *row

    def mask(self, length: int | None = None) -> Tensor:
        """[rows, `length`], True where `to_padded` has an item. By default as long as any row."""
        width = self._longest() if length is None else integer("length", length, 0)
        return torch.arange(width, device=self.offsets.device) < self.lengths[:, None]

    def row_ids(self) -> Tensor:
        """The row of each of `values`: what PyG calls `batch`."""
        rows = torch.arange(len(self), device=self.offsets.device)
        return rows.repeat_interleave(self.lengths, output_size=len(self.values))

    def _longest(self) -> int:
        return int(self.lengths.max()) if len(self) else 0

    def __len__(self) -> int:
        return self.offsets.numel() - 1

    def __getitem__(self, index: int | slice | Tensor) -> Any:
        """A row for an integer; a `Ragged` for a slice, or a vector of indices or booleans."""
        if isinstance(index, slice) or (isinstance(index, Tensor) and index.ndim):
            if isinstance(index, slice) or index.dtype == torch.bool:
                index = torch.arange(len(self), device=self.offsets.device)[index]
            return self._take(index.to(self.offsets.device))
        row = range(len(self))[operator.index(index)]
        return self._row(*self.offsets[row : row + 2].tolist())

    def __iter__(self) -> Iterator[Any]:
        offsets = self.offsets.tolist()
        return map(self._row, offsets, offsets[1:])

    def _row(self, start: int, stop: int) -> Any:
        row = self.values[start:stop]
        return row.movedim(0, self.dim) if self.dim else row

    def _take(self, rows: Tensor) -> "Ragged":
        starts = self.offsets[:-1][rows]
        return self._spans(starts, self.offsets[1:][rows] - starts)

    def _spans(self, starts: Tensor, lengths: Tensor) -> "Ragged":
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        shifts = (starts - offsets[:-1]).repeat_interleave(lengths)
        items = shifts + torch.arange(len(shifts), device=shifts.device)
        if isinstance(self.values, Ragged):
            return Ragged(self.values[items], offsets, self.dim)
        return Ragged(select_rows(self.values, items), offsets, self.dim)

    def tolist(self) -> list[Any]:
        """The rows as nested lists."""
        return [row.tolist() for row in self]

    def to_padded(
        self, pad: float = 0, length: int | None = None, truncate: bool = False
    ) -> Tensor:
        """A tensor with each row filled with `pad` to `length`, by default that of the longest.

        A longer row is an error, unless it may be cut short by `truncate`.
        """
        if length is not None and length < (longest := self._longest()):
            if not truncate:
                raise ValueError(
                    f"length is {length}, but the longest row has {longest} items. To cut rows "
                    "short, pass truncate=True."
                )
            starts = self.offsets[:-1]
            return self._spans(starts, self.lengths.clamp(max=length)).to_padded(pad, length)
        values = self.values if isinstance(self.values, Tensor) else self.values.to_padded(pad)
        width = self._longest() if length is None else integer("length", length, 0)
        shape, filler = (len(self), width, *values.shape[1:]), values.new_full((1,), pad)
        if is_plain_memory(values) and is_plain_memory(self.offsets) and self._spans_all(values):
            padded = values.new_empty(shape)
            value = as_bytes(filler, 0).tobytes()
            _core.pad(as_bytes(values, 1), self.offsets.numpy(), value, as_bytes(padded, 2))
        else:
            padded, source = values.new_full(shape, pad), indexable(values)
            (padded if source is values else padded.view(source.dtype))[self.mask(width)] = source
        return padded.movedim(1, self.dim + 1).contiguous() if self.dim else padded

    def _spans_all(self, values: Tensor) -> bool:
        offsets = self.offsets.numpy()
        return bool(offsets[0] == 0 and offsets[-1] == len(values))

    def to_nested(self) -> Tensor:
        """A `torch.nested` tensor in the jagged layout, sharing these values."""
        if isinstance(self.values, Ragged):
            raise ValueError("torch.nested has only one ragged dimension; use to_padded()")
        return torch.nested.nested_tensor_from_jagged(
            self.values.movedim(0, self.dim), self.offsets, jagged_dim=self.dim + 1
        )

    def map_tensors(self, function: Callable[[Tensor], Any]) -> "Ragged":
        """Applies `function` to the values and to each level's offsets."""
        values = self.values
        mapped = values.map_tensors(function) if isinstance(values, Ragged) else function(values)
        return unchecked_ragged(mapped, function(self.offsets), self.dim)

    def to(self, *arguments: Any, **keywords: Any) -> "Ragged":
        """Takes `Tensor.to`'s `arguments` and `keywords`. A dtype applies to the values alone."""
        values = self.values.to(*arguments, **keywords)
        non_blocking = keywords.get("non_blocking", False)
        return Ragged(values, self.offsets.to(values.device, non_blocking=non_blocking), self.dim)

    def cpu(self) -> "Ragged":
        """The same rows on the CPU."""
        return self.to("cpu")

    def cuda(self, device: int | torch.device | None = None) -> "Ragged":
        """The same rows on the GPU `device`, by default the current one."""
        return self.map_tensors(lambda tensor: tensor.cuda(device))

    def pin_memory(self) -> "Ragged":
        """The same rows in pinned memory."""
        return self.map_tensors(lambda tensor: tensor.pin_memory())

    def record_stream(self, stream: Any) -> None:
        """Marks its memory as in use by `stream`, as `Tensor.record_stream` does."""
        self.map_tensors(lambda tensor: tensor.record_stream(stream))

    def __repr__(self) -> str:
        lengths = ""
        if len(self) and self.offsets.is_cpu:  # elsewhere, reading them would wait for the device
            lengths = f", lengths={int(self.lengths.min())}..{self._longest()}"
        device = "" if self.offsets.is_cpu else f", device='{self.device}'"
        return f"Ragged(shape={self.shape}{lengths}, dtype={self.dtype}{device})"

    # Last, as some of these names hide builtins from the annotations that follow them.
    bfloat16 = partialmethod(to, torch.bfloat16)
    bool = partialmethod(to, torch.bool)
    double = partialmethod(to, torch.float64)
    float = partialmethod(to, torch.float32)
    half = partialmethod(to, torch.float16)
    int = partialmethod(to, torch.int32)
    long = partialmethod(to, torch.int64)


def unchecked_ragged(values: Any, offsets: Any, dim: int = 0) -> Ragged:
    """The parts may be something else than tensors, which stands for them."""
    ragged = object.__new__(Ragged)
    ragged.values, ragged.offsets, ragged.dim = values, offsets, dim
    return ragged


def _from_parts(parts: Iterable[Any], dim: int) -> Ragged:
    values, offsets = parts
    return unchecked_ragged(values, offsets, dim)


register_container(Ragged, ("values", "offsets"), "dim", _from_parts)
torch.serialization.add_safe_globals([Ragged])
