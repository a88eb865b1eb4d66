"""`ResidentLoader`."""

import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.dataset.options import Options
from tf2torch.dataset.progress import Progress
from tf2torch.dataset.source import Items, Pass, Setup, Source
from tf2torch.device.choose import DeviceLike, as_device, choose_device
from tf2torch.device.transfer import move_now
from tf2torch.loader.base import BaseLoader
from tf2torch.loader.indexed import Indexed, unwrap_subsets
from tf2torch.order.permutation import Ids
from tf2torch.order.plan import Plan, Shuffle
from tf2torch.order.schedule import Batching, Schedule
from tf2torch.order.state import Position, load_state, save_state, settle_shuffles
from tf2torch.runtime.arguments import flag, integer, optional_callable
from tf2torch.runtime.ranks import Ranks
from tf2torch.schema.indexing import send_indices
from tf2torch.schema.nest import map_leaves
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.rows import columns_of, count_rows, take_rows

_LOT = 1 << 13  # ids are computed in lots that stay in the core's cache


class ResidentLoader(BaseLoader):
    """Serves data that is already in memory, on any device, with one indexing a batch.

    No table of indices is made, so billions of items start at once. Epochs and state work as in
    `Loader`, and sharding as in `TFRecordDataset`.

    >>> for x, y in ResidentLoader((inputs, targets), 50_000, shuffle=True):
    ...     loss = model(x, y)

    `data` is a tensor, a tuple or dict of tensors, a `TFRecordDataset` (loaded onto the device
    once), or a map-style dataset whose `__getitem__` accepts a CPU tensor of int64 indices.
    A `Subset` of a dataset will do too. Batches are moved to `device`, and then passed through
    `transform`. A dataset is loaded whole and in order, so shuffle and shard it here.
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
        batching = Batching(size, flag("even", even), flag("drop_last", drop_last))
        self.device = as_device(device)
        self._transform = optional_callable("transform", transform)
        order = Shuffle("global" if flag("shuffle", shuffle) else "none"), integer("seed", seed)
        self._source = _Resident(data, batching, Ranks(rank, world_size), *order)
        self.sampler = Progress(self._source)

    def __repr__(self) -> str:
        device = "" if self.device is None else f", device='{self.device}'"
        return f"ResidentLoader(epoch={self.epoch}{device}) of {self._source}"

    def state_dict(self) -> dict[str, Any]:
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.sampler.load_state_dict(state)

    def __iter__(self) -> Generator[Any, None, None]:
        device = choose_device(self.device)
        self._source.settle_on(device)
        current = self.sampler.begin(Setup())

        def on_device() -> Items:
            for step, batch in current.items:
                batch = move_now(batch, device)
                batch = self._transform(batch) if self._transform else batch
                yield step, batch

        yield from self.sampler.hand_over(current, on_device())


class _Resident(Source):
    ranks: Ranks

    def __init__(
        self, data: Any, batching: Batching, ranks: Ranks, shuffle: Shuffle, seed: int
    ) -> None:
        self._batching, self.ranks, self._shuffle, self._seed = batching, ranks, shuffle, seed
        data, self._chosen = unwrap_subsets(data)
        self._is_own_copy = hasattr(data, "__tf2torch__")
        if self._is_own_copy:
            source = data.__tf2torch__.source
            data = source.read_whole()
            self._warn_of_ignored(source.options)
            if self._chosen is not None:
                data, self._chosen = take_rows(data, self._chosen), None
        elif isinstance(data, (np.ndarray, tuple, list, Mapping)):
            data = map_leaves(_as_tensor, tuple(data) if type(data) is list else data)
        self._is_nest = self._is_own_copy or isinstance(data, (Tensor, Ragged, tuple, Mapping))
        self._data: Any = data if self._is_nest else Indexed(data)
        whole = count_rows(data, "data") if self._is_nest else len(data)
        self._size = whole if self._chosen is None else len(self._chosen)
        self._identity = {
            "records": self._size,
            "seed": seed,
            "even": batching.even,
            "drop_last": batching.drop_last,
        }

    def _warn_of_ignored(self, theirs: Options) -> None:
        """Of each option that the dataset was given, and that this loader contradicts."""
        ignored = {
            "shuffle=True": theirs.shuffle and self._shuffle.mode == "none",
            f"seed={theirs.seed}": theirs.shuffle and theirs.seed not in (0, self._seed),
            "drop_last=True": theirs.drop_last and not self._batching.drop_last,
            "even=False": not theirs.even and self._batching.even,
        }
        places = zip(("rank", "world_size"), theirs.ranks.given, self.ranks.given, strict=True)
        ignored |= {f"{name}={given}": given not in (None, own) for name, given, own in places}
        if listed := ", ".join(option for option, is_ignored in ignored.items() if is_ignored):
            warnings.warn(
                f"ResidentLoader ignores its dataset's {listed}, as it loads all records and "
                "orders them itself. Pass that to the ResidentLoader instead.",
                stacklevel=4,
            )

    def __len__(self) -> int:
        return self._batching.steps(self._size, *self.ranks.resolve()).count

    def count_units(self) -> int:
        return self._size

    def __str__(self) -> str:
        order = "in order" if self._shuffle.mode == "none" else "shuffled"
        lines = [f"{self._size:,} rows, {order}, in batches of {self._batching.size}"]
        for name, column in (columns_of(self._data, "data") if self._is_nest else {}).items():
            is_list = isinstance(column, list)
            lines.append(f"  {name}: {'list' if is_list else f'{column.dtype} {(*column.shape,)}'}")
        return "\n".join(lines)

    def settle_on(self, device: torch.device) -> None:
        """Data that we loaded moves there for good. The user's own stays where it is."""
        if self._is_own_copy:
            self._data = move_now(self._data, device)

    def open(self, position: Position, setup: Setup) -> Pass:
        plan = Plan.of_epoch(np.array([self._size]), self._shuffle, self._seed, position.epoch)
        schedule = Schedule(plan, position.history, self._batching, *self.ranks.resolve())
        return Pass(
            self._items(schedule),
            lambda step: replace(position, history=schedule.history(step)),
            schedule.steps.count,
            schedule.first,
            ends_in_repeat=schedule.steps.repeats,
        )

    def _items(self, schedule: Schedule) -> Items:
        columns = columns_of(self._data).values() if self._is_nest else ()
        homes = {column.device for column in columns if not isinstance(column, list)}
        for step, ids in enumerate(_batches(schedule), schedule.first):
            indices = torch.from_numpy(ids) if self._chosen is None else self._chosen[ids]
            if len(homes) == 1:  # one copy of the indices serves every tensor
                indices = send_indices(indices, next(iter(homes)))
            yield step, take_rows(self._data, indices) if self._is_nest else self._data[indices]

    def save(self, position: Position) -> dict[str, Any]:
        return save_state(self._identity, replace(position, shuffles=(self._shuffle,)))

    def load(self, state: Mapping[str, Any]) -> Position:
        position = load_state(self._identity, state)
        settle_shuffles(position, [(self._shuffle, True)])
        return position


def _batches(schedule: Schedule) -> Iterator[Ids]:
    lots, left = schedule.lots(_LOT), np.zeros(0, np.int64)
    for size in schedule.sizes():
        parts, held = [left], len(left)
        while held < size:
            parts.append(next(lots))
            held += len(parts[-1])
        ids = np.concatenate(parts) if len(parts) > 1 else left
        left = ids[size:]
        yield ids[:size].copy()  # the dataset may return, keep or change its indices


def _as_tensor(leaf: Any) -> Any:
    return torch.as_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf
