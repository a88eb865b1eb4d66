"""What `Loader` and `ResidentLoader` have in common, and what trainers look for in a loader."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from tf2torch.errors import WorkerSafetyError
from tf2torch.hosts import accelerate, keras
from tf2torch.loader.sampler import LoaderProgress
from tf2torch.runtime.sized import length_or_none
from tf2torch.runtime.slots import in_worker


class BaseLoader(ABC):
    device: torch.device | None  # None is this rank's accelerator
    sampler: LoaderProgress  # Lightning sets the epoch through this name
    batch_sampler = None  # Lightning reads it from whatever has a sampler

    @abstractmethod
    def __iter__(self) -> Generator[Any, None, None]: ...

    def __len__(self) -> int:
        return self.sampler.count_steps()

    @property
    def epoch(self) -> int:
        """That of the pass under way, or else of the next."""
        return self.sampler.epoch

    @property
    def dataset(self) -> None:
        """There is none. It is the first thing that Accelerate's `skip_first_batches` reads."""
        if accelerate.is_skipping():
            raise TypeError(
                "skip_first_batches works only on a DataLoader. Leave it out: after "
                "tf2torch.integrations.accelerate.prepare, accelerator.load_state restores this "
                "loader's position. If it has no state, use itertools.islice(loader, n, None)."
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute 'dataset'")

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next one, and later passes go on from there.

        A position loaded for that epoch is kept.
        """
        self.sampler.set_epoch(epoch)

    def as_dataloader(self) -> DataLoader[Any]:
        """A stock DataLoader of these same batches, for Keras and Fabric, which take no other.

        This loader still counts the epochs, and the result shares its state methods.

        >>> model.fit(loader.as_dataloader(), epochs=10, shuffle=False)
        """
        return as_dataloader(self)


def as_dataloader(loader: Any) -> DataLoader[Any]:
    # Keras takes any __len__ for a promise.
    batches = _Batches(loader) if length_or_none(loader) is None else _CountedBatches(loader)
    # Its sampler has no set_epoch. Keras and Fabric would count from their start after a resume.
    stock = DataLoader(batches, batch_size=None, collate_fn=_unchanged)
    shared = [name for name in ("state_dict", "load_state_dict") if hasattr(loader, name)]
    vars(stock).update({name: getattr(loader, name) for name in shared})
    accelerate.mark_as_prepared(stock)
    return stock


def behind_dataloader(data: Any) -> Any:
    """The loader that `as_dataloader` made this from, or else `data`."""
    is_ours = isinstance(data, DataLoader) and isinstance(data.dataset, _Batches)
    return data.dataset.loader if is_ours else data


def _unchanged(batch: Any) -> Any:
    return batch


class _Batches(IterableDataset[Any]):
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[Any]:
        if in_worker():
            raise WorkerSafetyError(
                "Each worker of this DataLoader would run the whole Loader.",
                "Leave its num_workers at 0, and give num_workers to the Loader.",
            )
        yield from self.loader
        keras.end_epoch()


class _CountedBatches(_Batches):
    def __len__(self) -> int:
        return len(self.loader)
