"""`ResidentLoader`."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, Subset

from tf2torch.dataset.base import FeedDataset
from tf2torch.dataset.feed import PlannedFeed
from tf2torch.dataset.view import RecordView
from tf2torch.device.choose import DeviceLike, as_device, choose_device
from tf2torch.device.progress import Progress
from tf2torch.device.transfer import move_now
from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Plan, Shuffle
from tf2torch.order.schedule import Batching, Schedule
from tf2torch.order.state import Position, load_state, save_state, settle_shuffles
from tf2torch.runtime.arguments import flag, integer, optional_callable
from tf2torch.runtime.ranks import Ranks
from tf2torch.schema.collate import collate
from tf2torch.schema.nest import map_leaves
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.rows import columns_of, count_rows, join_rows, take_rows
from tf2torch.schema.specs import innermost

_CHUNK = 1 << 13  # ids are computed in pieces that stay in the core's cache
_LOAD_BATCH = 4096


class ResidentLoader:
    """Serves data that is already in memory, on any device, with one indexing a batch.

    No table of indices is made, so billions of items start at once. Epochs and state work as in
    `Loader`, and sharding as in `TFRecordDataset`.

    >>> for x, y in ResidentLoader((inputs, targets), 50_000, shuffle=True):
    ...     loss = model(x, y)

    `data` is a tensor, a tuple or dict of tensors, a `TFRecordDataset` (loaded onto the device
    once), or a map-style dataset whose `__getitem__` accepts a CPU tensor of int64 indices.
    Batches are moved to `device`, and then passed through `transform`.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        even: bool = True,
        device: DeviceLike = None,
        transform: Callable[[Any], Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        size = integer("batch_size", batch_size, 1)
        self._batching = Batching(size, flag("even", even), flag("drop_last", drop_last))
        self._device, self._ranks = as_device(device), Ranks(rank, world_size)
        self._transform = optional_callable("transform", transform)
        data = data._dataset if isinstance(data, RecordView) else data
        self._loaded = isinstance(data, FeedDataset)
        if self._loaded:
            data = _load(data)
        elif isinstance(data, (np.ndarray, tuple, list, Mapping)):
            data = map_leaves(_as_tensor, tuple(data) if type(data) is list else data)
        self._data = data
        self._is_nest = self._loaded or isinstance(data, (Tensor, Ragged, tuple, Mapping))
        self._size = count_rows(data, "data") if self._is_nest else _count_items(data)
        self._seed = integer("seed", seed)
        identity = {
            "records": self._size,
            "seed": self._seed,
            "even": bool(even),
            "drop_last": bool(drop_last),
        }
        self._shuffle = Shuffle("global" if flag("shuffle", shuffle) else "none")
        self._progress = self.sampler = Progress(_Positions(identity, self._shuffle))

    def __len__(self) -> int:
        return self._batching.steps(self._size, *self._ranks.resolve()).count

    @property
    def epoch(self) -> int:
        return self._progress.epoch

    def set_epoch(self, epoch: int) -> None:
        self._progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._progress.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._progress.load_state_dict(state)

    def __iter__(self) -> Iterator[Any]:
        device = choose_device(self._device)
        if self._loaded:
            self._data = move_now(self._data, device)
        current = self._progress.begin()
        start = current.start
        plan = Plan.of_epoch(np.array([self._size]), self._shuffle, self._seed, start.epoch)
        schedule = Schedule(plan, start.history, self._batching, *self._ranks.resolve())
        current.position_after = lambda steps: replace(start, history=schedule.history(steps))
        columns = columns_of(self._data) if self._is_nest else ()
        homes = {column.device for _, column in columns if not isinstance(column, list)}
        for step, ids in enumerate(_batches(schedule), schedule.first + 1):
            indices = torch.from_numpy(ids)
            if len(homes) == 1:  # one copy of the indices serves every tensor
                indices = indices.to(next(iter(homes)), non_blocking=True)
            batch = take_rows(self._data, indices) if self._is_nest else self._data[indices]
            batch = move_now(batch, device)
            batch = self._transform(batch) if self._transform else batch
            self._progress.hand_over(current, step, step == schedule.steps.count)
            yield batch
        self._progress.finish(current)


class _Positions:
    def __init__(self, identity: dict[str, Any], shuffle: Shuffle) -> None:
        self._identity, self._shuffle = identity, shuffle

    def epoch_start(self, epoch: int, earlier: Position) -> Position:
        return Position(epoch, (), (self._shuffle,))

    def save(self, position: Position) -> dict[str, Any]:
        return save_state(self._identity, position)

    def load(self, state: Mapping[str, Any]) -> Position:
        position = load_state(self._identity, state)
        settle_shuffles(position, [(self._shuffle, True)])
        return position


def _batches(schedule: Schedule) -> Iterator[Ids]:
    pools, left = schedule.pools(_CHUNK), np.zeros(0, np.int64)
    for size in schedule.sizes():
        parts, held = [left], len(left)
        while held < size:
            parts.append(next(pools))
            held += len(parts[-1])
        ids = np.concatenate(parts) if len(parts) > 1 else left
        left = ids[size:]
        yield ids[:size].copy()  # the dataset may return, keep or change its indices


def _as_tensor(leaf: Any) -> Any:
    return torch.as_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf


def _count_items(data: Any) -> int:
    if (
        isinstance(data, (IterableDataset, Subset, str))
        or not hasattr(data, "__getitem__")
        or not hasattr(data, "__len__")
    ):
        raise TypeError(
            f"ResidentLoader cannot index a {type(data).__name__} with a tensor. Use Loader."
        )
    return len(data)


def _load(dataset: FeedDataset) -> Any:
    """All of the dataset as one batch, in the files' order, whatever its rank and shuffle."""
    feed, by_record = dataset._feed, dataset.batch_size is None and dataset._has_user_code
    if not isinstance(feed, PlannedFeed):
        raise TypeError("ResidentLoader loads a TFRecordDataset with index=True, or its windows")
    if any(
        getattr(innermost(spec), "crop", None) == "random"
        for spec in (feed.schema.specs or {}).values()
    ):
        warnings.warn("ResidentLoader loads once, so every epoch has the same crops.", stacklevel=3)
    size = None if by_record else dataset.batch_size or _LOAD_BATCH
    whole = FeedDataset(
        feed, replace(dataset._options, batch_size=size, drop_last=False, ranks=Ranks(0, 1))
    )
    with contextlib.closing(
        whole._items(whole._begin(Position(0, (), (Shuffle(),))), (0, 1))
    ) as items:
        parts = [item for _, item in items]
    if not parts:
        raise ValueError("the dataset is empty")
    if by_record:
        return collate(parts)
    count_rows(parts[0], "the transform's result")
    return join_rows(parts, feed.schema.pads if isinstance(parts[0], dict) else None)
