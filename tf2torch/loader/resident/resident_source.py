"""The data that a `ResidentLoader` holds, and the order in which it serves it."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.dataset.base import refuse_own_iter
from tf2torch.device.transfer import move_now
from tf2torch.engine.progress import Progress
from tf2torch.engine.source import Items, Pass, Setup, Source
from tf2torch.loader.resident.generators import generator_states
from tf2torch.loader.resident.indexed import Indexed, unwrap_subsets
from tf2torch.order.permutation import Ids, digest_of
from tf2torch.order.plan import Plan
from tf2torch.order.schedule import Batching, Schedule
from tf2torch.order.shuffle import Shuffle
from tf2torch.order.state import Position, load_state, save_state, settle_shuffles
from tf2torch.ranks.resolve import Ranks
from tf2torch.schema.batch.indexing import send_indices
from tf2torch.schema.batch.nest import map_leaves
from tf2torch.schema.batch.rows import columns_of, count_rows, take_rows
from tf2torch.schema.ragged import Ragged

_LOT = 1 << 13  # ids are computed in lots that stay in the core's cache
_DEFAULTS = {"shuffle": False, "seed": 0, "drop_last": False, "even": True}


class ResidentSource(Source):
    """`given` has those of the `_DEFAULTS` that the user passed."""

    ranks: Ranks

    def __init__(
        self, data: Any, size: int, given: dict[str, Any], rank: int | None, world_size: int | None
    ) -> None:
        self._batch_size = size
        self.home: torch.device | None = None  # data that we loaded moves there for good
        data, self._chosen = unwrap_subsets(data)
        self._subset = None if self._chosen is None else digest_of(self._chosen.numpy())
        refuse_own_iter(data, "ResidentLoader")
        self.leader: Progress | None = getattr(data, "__tf2torch__", None)
        self._dataset: Any = self.leader.source if self.leader else None
        self._loaded_for: int | None = None  # the epoch, if each has other values
        self._inherited: dict[str, Any] = {}
        if self._dataset is not None:
            self._rows, self._chosen = self._chosen, None
            data = self._read_first()
            theirs = self._dataset.options
            self._inherited = {k: getattr(theirs, k) for k in _DEFAULTS if k not in given}
            if (rank, world_size) == (None, None):
                rank, world_size = theirs.ranks.given
        elif isinstance(data, (np.ndarray, tuple, list, Mapping)):
            data = map_leaves(_as_tensor, tuple(data) if type(data) is list else data)
        self._set_options(_DEFAULTS | self._inherited | given)
        self.ranks = Ranks(rank, world_size)
        is_nest = isinstance(data, (Tensor, Ragged, tuple, Mapping))
        self._is_nest = is_nest or self._dataset is not None
        self._data: Any = data if self._is_nest else Indexed(data)
        whole = count_rows(data, "data") if self._is_nest else len(data)
        self._size = whole if self._chosen is None else len(self._chosen)

    def _read(self, epoch: int) -> Any:
        assert self._dataset is not None
        data = self._dataset.read_whole(epoch)
        return data if self._rows is None else take_rows(data, self._rows)

    def _read_first(self) -> Any:
        """Also learns whether the dataset draws at random, which reading once would freeze."""
        before, data = generator_states(), self._read(0)
        if self._dataset is not None and (
            self._dataset.draws_at_random or before != generator_states()
        ):
            self._loaded_for = 0
            warnings.warn(
                "This dataset has random crops, seeds or a random transform, so ResidentLoader "
                "reads all of it again for each epoch. To read it once, draw in the loader's "
                "transform instead.",
                stacklevel=4,
            )
        return data

    def _set_options(self, options: dict[str, Any]) -> None:
        self._options = options
        self.is_shuffled, self.drops_last = bool(options["shuffle"]), options["drop_last"]
        self._batching = Batching(self._batch_size, options["even"], self.drops_last)
        self._shuffle = Shuffle("global" if self.is_shuffled else "none")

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

    def open(self, position: Position, setup: Setup) -> Pass:
        if self._loaded_for not in (None, position.epoch):
            self._data, self._loaded_for = self._read(position.epoch), position.epoch
        if self._dataset is not None and self.home is not None:
            self._data = move_now(self._data, self.home)
        seed = self._options["seed"]
        plan = Plan.of_epoch(np.array([0, self._size]), self._shuffle, seed, position.epoch)
        schedule = Schedule(plan, position.history, self._batching, *self.ranks.resolve())
        return Pass(
            self._items(schedule, self._data),
            lambda step: replace(position, history=schedule.history(step)),
            schedule.steps.count,
            schedule.first,
            ends_in_repeat=schedule.steps.repeats,
        )

    def _items(self, schedule: Schedule, data: Any) -> Items:
        columns = columns_of(data).values() if self._is_nest else ()
        homes = {column.device for column in columns if not isinstance(column, list)}
        for step, ids in enumerate(_batches(schedule), schedule.first):
            indices = torch.from_numpy(ids) if self._chosen is None else self._chosen[ids]
            if len(homes) == 1:  # one copy of the indices serves every tensor
                indices = send_indices(indices, next(iter(homes)))
            yield step, take_rows(data, indices) if self._is_nest else data[indices]

    def _identity(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"records": self._size, **{k: options[k] for k in ("seed", "even", "drop_last")}}

    def terms(self, position: Position) -> dict[str, Any]:
        size = {"batch_size": self._batch_size} if self._options["even"] else {}
        return {**super().terms(position), **size, "subset": self._subset}

    def save(self, position: Position) -> dict[str, Any]:
        return save_state(
            self._identity(self._options), replace(position, shuffles=(self._shuffle,))
        )

    def load(self, state: Mapping[str, Any]) -> Position:
        """What was only taken from the dataset gives way to the state, whose order must hold."""
        saved = {k: state[k] for k in self._inherited if isinstance(state, Mapping) and k in state}
        position = load_state(self._identity(self._options | saved), state)
        if "shuffle" in self._inherited:
            saved["shuffle"] = position.shuffles != (Shuffle(),)
        is_shuffled = (self._options | saved)["shuffle"]
        settle_shuffles(position, [(Shuffle("global" if is_shuffled else "none"), True)])
        self._set_options(self._options | saved)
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
