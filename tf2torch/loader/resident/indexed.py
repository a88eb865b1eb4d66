"""`ResidentLoader`'s look-ups in a map-style dataset, which gets a batch's indices at once."""

import itertools
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, Subset

from tf2torch.loader.resident.generators import generator_states, generators_kept, seed_generators
from tf2torch.schema.batch.collate import collate
from tf2torch.schema.batch.nest import leaves

_ROWS_COMPARED = 4
_TRIALS = 32  # of random draws, as an augmentation may apply to only one batch in ten
_ONE_AT_A_TIME = "Loader(DataLoader(dataset, batch_size=...))"


def unwrap_subsets(data: Any) -> tuple[Any, Tensor | None]:
    """What lies beneath any `Subset`s, and which of its rows they hold."""
    chosen = None
    while (
        isinstance(data, Subset)
        and type(data).__getitem__ is Subset.__getitem__
        and not isinstance(data.dataset, (list, tuple))  # of items, where ours would be of columns
    ):
        indices = torch.as_tensor(data.indices, dtype=torch.int64, device="cpu")
        data, chosen = data.dataset, indices if chosen is None else indices[chosen]
    if chosen is None or not len(chosen):
        return data, chosen
    size = len(data)
    if not -size <= chosen.min() <= chosen.max() < size:
        raise IndexError(f"the Subset has an index that is out of range for {size} items")
    return data, chosen % size


class Indexed:
    """Looks up batches, and holds the first one against look-ups of single items.

    If they disagree, `__getitem__` is written for one item, and gets one index at a time.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._name = dataset, type(dataset).__name__
        can_index = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        if isinstance(dataset, (str, bytes)):
            raise TypeError("ResidentLoader cannot index a path. Give it TFRecordDataset(path).")
        if isinstance(dataset, IterableDataset) or not can_index:
            raise TypeError(
                f"ResidentLoader cannot index a {self._name} with a tensor. If it yields batches, "
                f"use Loader(dataset), and otherwise {_ONE_AT_A_TIME}."
            )
        self._takes_batches: bool | None = None  # until the first batch has shown it

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, indices: Tensor) -> Any:
        if self._takes_batches:
            return self._dataset[indices]
        if self._takes_batches is None:
            batch = self._try_as_batch(indices.clone())  # the dataset may change its indices
            self._takes_batches = batch is not None
            if self._takes_batches:
                return batch
            warnings.warn(
                f"{self._name}.__getitem__ is written for one index, so ResidentLoader calls it "
                "for each row, which is slow. Write it for a tensor of indices, or use "
                f"{_ONE_AT_A_TIME}.",
                stacklevel=1,
            )
        return collate([self._dataset[index] for index in indices.tolist()])

    def _try_as_batch(self, indices: Tensor) -> Any:
        """None if only single indices give the right rows."""
        rows = np.unique(np.linspace(0, len(indices) - 1, _ROWS_COMPARED).astype(int)).tolist()
        wanted, count = indices[rows].tolist(), len(indices)
        try:
            batch = self._dataset[indices]
        except (TypeError, ValueError, RuntimeError, IndexError, KeyError) as error:
            if self._singles(wanted[:1]) is None or isinstance(error, torch.cuda.OutOfMemoryError):
                raise
            return None
        return None if self._disagrees(batch, count, rows, wanted) else batch

    def _disagrees(self, batch: Any, count: int, rows: list[int], wanted: list[int]) -> bool:
        columns = [column.clone() for column in _tensors(batch)]  # it may reuse its buffers
        with generators_kept():
            before = generator_states()
            singles, again = self._singles(wanted), self._singles(wanted)
            draws = before != generator_states()
        if singles is None or again is None:  # it is written for batches alone
            return False
        if draws and self._mixes_rows(wanted):
            return True
        if any(len(single) != len(columns) for single in singles + again):
            return False
        for number, column in enumerate(columns):
            values, repeated = ([one[number] for one in each] for each in (singles, again))
            is_random = draws or not all(map(_same, values, repeated))
            # What all items share, such as a grid, is the same for one of them and for a batch.
            is_shared = all(
                value.shape == column.shape and (is_random or _same(value, column))
                for value in values
            )
            has_rows = column.shape[:1] == (count,)
            fits = has_rows and (is_random or all(map(_same, values, column[rows])))
            if not (fits or is_shared):
                return True
        return False

    def _mixes_rows(self, indices: list[int]) -> bool:
        """Whether, under the same random draws, a row depends on the others in its batch."""

        def first_row(other: int, trial: int) -> list[Tensor]:
            with generators_kept():
                seed_generators(trial)
                batch = self._dataset[torch.tensor([indices[0], other])]
            return [column[0].clone() for column in _tensors(batch) if column.shape[:1] == (2,)]

        for trial, other in zip(range(_TRIALS), itertools.cycle(indices[1:]), strict=False):
            alone, again = first_row(indices[0], trial), first_row(indices[0], trial)
            rows = zip(alone, again, first_row(other, trial), strict=False)
            if any(_same(one, two) and not _same(one, beside) for one, two, beside in rows):
                return True
        return False

    def _singles(self, indices: list[int]) -> list[list[Tensor]] | None:
        try:
            return [[leaf.clone() for leaf in _tensors(self._dataset[i])] for i in indices]
        except Exception:
            return None


def _tensors(item: Any) -> list[Tensor]:
    """Its numbers, whether they are in tensors, in arrays or on their own."""
    found = []
    for leaf in leaves(item, into_ragged=False):
        if isinstance(leaf, (np.ndarray, np.generic, int, float)):
            array = np.array(leaf)
            leaf = torch.from_numpy(array) if array.dtype.kind in "biuf" else None
        if isinstance(leaf, Tensor) and leaf.layout == torch.strided and not leaf.is_meta:
            found.append(leaf.detach())
    return found


def _same(one: Tensor, other: Tensor) -> bool:
    """Allows for a kept dimension of one, and for arithmetic that rounds otherwise in a batch."""
    if one.squeeze().shape != other.squeeze().shape:
        return False
    one, other = one.cpu().reshape(-1), other.cpu().reshape(-1)
    if not (one.is_floating_point() and other.is_floating_point()):
        return one.tolist() == other.tolist()
    slack = max(1e-3, 4 * torch.finfo(other.dtype).eps)
    largest = float(other.double().nan_to_num(0, 0, 0).abs().max()) if len(other) else 0.0
    return torch.allclose(one.double(), other.double(), 0, slack * largest, equal_nan=True)
