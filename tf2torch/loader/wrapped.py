"""How a stock DataLoader inside a `Loader` is divided among the ranks."""

from typing import Any

from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from tf2torch.dataset.base import BaseDataset
from tf2torch.engine.source import Repeat
from tf2torch.order.steps import evens_batches
from tf2torch.runtime.sized import length_or_none


def reads_all(source: Any) -> bool:
    """Whether it is a DataLoader whose sampler covers the whole of a map-style dataset."""
    if not isinstance(source, DataLoader) or isinstance(source.dataset, IterableDataset):
        return False
    sampler: Any = source.sampler if source.batch_sampler is None else source.batch_sampler
    while not hasattr(sampler, "num_replicas") and hasattr(sampler, "sampler"):
        sampler = sampler.sampler
    if hasattr(sampler, "num_replicas"):
        return False
    drawn, size = length_or_none(sampler), length_or_none(source.dataset)
    return drawn is not None and size is not None and drawn >= size


def count_shares(source: Any) -> int | None:
    """Among how many ranks a DataLoader's tf2torch dataset divides itself. None for any other."""
    if isinstance(source, DataLoader) and isinstance(source.dataset, BaseDataset):
        return source.dataset.__tf2torch__.source.count_shares()
    return None


def find_repeat(source: Any) -> Repeat | None:
    """The record that ends a DataLoader's next pass only to even out the ranks, if there is one."""
    if not isinstance(source, DataLoader):
        return None
    if source.batch_sampler is not None and source.batch_size is None:
        return None  # a batch sampler of the user's could put it anywhere
    items, size = _items_if_last_repeats(source), source.batch_size or 1
    # Our datasets leave out a repeat that makes no batch, and so does drop_last.
    may_omit = source.drop_last or isinstance(source.dataset, BaseDataset)
    if not items or (may_omit and not evens_batches(items, size, source.drop_last)):
        return None
    return Repeat(size, items % size or size)


def _items_if_last_repeats(loader: DataLoader[Any]) -> int:
    if (count_shares(loader) or 1) > 1:
        coming = loader.dataset.__tf2torch__.next_pass()  # type: ignore[attr-defined]
        return int(coming.count - coming.first) if coming.ends_in_repeat else 0
    sampler = loader.sampler
    if isinstance(sampler, DistributedSampler) and type(sampler).__module__.startswith("torch"):
        # It pads the order, and deals it out in turn.
        last = sampler.rank + (len(sampler) - 1) * sampler.num_replicas
        return len(sampler) if last >= (length_or_none(sampler.dataset) or 0) else 0
    return 0
