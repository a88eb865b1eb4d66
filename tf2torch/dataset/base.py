"""What every public dataset does by itself, or under a stock DataLoader."""

import contextlib
import secrets
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset

from tf2torch.dataset.progress import Progress
from tf2torch.dataset.source import Pass, Setup, Source
from tf2torch.dataset.transit import Packed
from tf2torch.order.state import Position
from tf2torch.runtime.arguments import integer
from tf2torch.runtime.epoch import SharedEpoch
from tf2torch.runtime.ranks import Ranks, refuse_second_sharding
from tf2torch.runtime.workers import Slot, in_worker, worker_slot


class _Loaded(NamedTuple):
    position: Position
    workers: int  # of the DataLoader that saved it; with several, it is one worker's own
    token: int  # by which workers tell their parent that they have used it


class DatasetProgress(Progress):
    """Only `set_epoch` changes a dataset's epoch, and a loaded state serves one pass."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.chosen = SharedEpoch()
        self._choices = 0
        self._loaded: _Loaded | None = None
        self._inherited = Position()  # what a loaded state fixes for later epochs
        self._follower: Progress | None = None  # of a Loader that began the latest pass

    def set_epoch(self, epoch: int) -> None:
        self.chosen.set(integer("epoch", epoch, 0))
        self._choices, self._passes, self._follower = self._choices + 1, [], None
        if self._loaded and self._loaded.position.epoch != epoch:
            self._loaded = None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._inherited, self._passes, self._follower = self.source.load(state), [], None
        workers = state.get("workers", 1) if self.source.is_resumable else 1
        self._loaded = _Loaded(self._inherited, workers, secrets.randbits(62) + 1)

    def state_dict(self) -> dict[str, Any]:
        if self._follower:
            return self._follower.state_dict()
        current = self._foremost() or self.source.open(*self._next_pass(self.chosen.get()))
        state = self.source.save(current.position)
        return state if current.stride == 1 else {**state, "workers": current.stride}

    def _next_pass(self, epoch: int) -> tuple[Position, Setup]:
        if self._loaded and self._loaded.token == self.chosen.resumed:
            self._loaded = None
        if self._loaded is None:
            return self.source.epoch_start(epoch, self._inherited), Setup(worker_slot())
        position, workers, _ = self._loaded
        return position, Setup(worker_slot() if workers == 1 else Slot(0, workers))

    def iterate(self) -> Iterator[Any]:
        start, setup = self._next_pass(self.chosen.begin_pass())
        loaded, self._loaded, self._follower = self._loaded, None, None
        return self._items(self.begin(setup, start), start.epoch, loaded)

    def _items(self, current: Pass, epoch: int, loaded: _Loaded | None) -> Iterator[Any]:
        if loaded:
            self.chosen.note_resumed(loaded.token)
        packing = in_worker()
        with contextlib.closing(self.hand_over(current, current.items)) as items:
            for item in items:
                yield Packed(item) if packing and type(item) is dict else item
        whole = self.source.is_shuffled and not loaded and worker_slot().number == 0
        if whole and self.chosen.finish_pass(epoch):
            warnings.warn(
                f"Epoch {epoch} was run twice, in the same order. Call "
                "dataset.set_epoch(n) before each epoch, or use tf2torch.Loader, which does.",
                stacklevel=2,
            )

    def _finish(self, current: Pass) -> None:
        """A DataLoader must find a finished pass still at its end."""

    def follower(self) -> Progress:
        """A loader's own progress, from this dataset's epoch on."""
        follower = Progress(self.source, self.chosen.get())
        follower.choices_heard = self._choices
        return follower

    def steer(self, follower: Progress) -> None:
        """Before a loader's pass, passes on an epoch or a state that the user gave the dataset."""
        if follower.choices_heard != self._choices:
            follower.choices_heard = self._choices
            follower.set_epoch(self.chosen.get())
        if self._loaded:
            follower.move_to(self._loaded.position)
        self._loaded, self._follower = None, follower

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_passes": [], "_follower": None}


class BaseDataset(IterableDataset[Any]):
    def __init__(self, source: Source, ranks: Ranks) -> None:
        self.__tf2torch__ = DatasetProgress(source)  # how loaders find the source
        self._ranks = ranks

    def __len__(self) -> int:
        """The number of items that this rank yields in an epoch."""
        return len(self.__tf2torch__.source)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's order. `Loader` does this by itself."""
        refuse_second_sharding(self._ranks)
        self.__tf2torch__.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        refuse_second_sharding(self._ranks)
        return self.__tf2torch__.iterate()
