"""The base of the public datasets."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset

from tf2torch.engine.source import Source
from tf2torch.engine.stock.iteration import DatasetProgress
from tf2torch.hosts.torch_data import direct_fetcher
from tf2torch.runtime.lifeline import follow_parent


class BaseDataset(IterableDataset[Any]):
    def __init__(self, source: Source) -> None:
        self.__tf2torch__ = DatasetProgress(source)  # how loaders find the source

    def __len__(self) -> int:
        """The number of items that this rank yields in an epoch."""
        return self.__tf2torch__.count_steps()

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next one, which decides the order. Later passes go on from there."""
        self.__tf2torch__.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        follow_parent()
        return self.__tf2torch__.iterate(direct_fetcher(self))


def refuse_own_iter(dataset: object, reader: str) -> None:
    """For a `reader` that goes straight to the dataset's source."""
    if isinstance(dataset, BaseDataset) and type(dataset).__iter__ is not BaseDataset.__iter__:
        raise TypeError(
            f"{type(dataset).__name__} has its own __iter__, which {reader} would not run. Do that "
            "work in the dataset's transform=, or use Loader(DataLoader(dataset, batch_size=None))."
        )
