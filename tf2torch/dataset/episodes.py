"""Parsed records with their steps laid end to end, and windows cut from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tf2torch.dataset.frame_cache import FrameCache
from tf2torch.dataset.origin import BatchOrigin
from tf2torch.errors import SchemaError
from tf2torch.files.records import Records
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import edges_of
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.rows import join_rows, take_rows, ungroup

LOST = -1


def split_steps(
    batch: Mapping[str, Any], keys: Sequence[str], origin: BatchOrigin
) -> tuple[dict[str, Any], Ids]:
    """The steps of all records, by key, and each record's number of steps."""
    steps, counts = {}, {}
    for key in keys:
        steps[key], counts[key] = _steps_of(batch[key])
        if (differs := counts[key] != counts[keys[0]]).any():
            row = int(differs.argmax())
            raise SchemaError(
                f"{origin.place(row)}: feature {key!r} has {counts[key][row]} steps, but "
                f"{keys[0]!r} has {counts[keys[0]][row]}. Give windows() only keys that agree, "
                "and specs whose item is one step."
            )
    return steps, counts[keys[0]]


def _steps_of(value: Any) -> tuple[Any, Ids]:
    if isinstance(value, Tensor):
        return value.flatten(0, 1), np.full(len(value), value.shape[1])
    if isinstance(value, Ragged) and value.dim:  # steps come first, and each is ragged
        per_record = value.values.shape[1]  # type: ignore[union-attr]
        rows = [step for record in value for step in record]
        if not rows:
            return Ragged(value.values[:, 0], value.offsets, value.dim - 1), np.zeros(0, np.int64)  # type: ignore[index]
        return Ragged.from_rows(rows, value.dim - 1), np.full(len(value), per_record)
    items, offsets = ungroup(value)
    return items, np.diff(offsets.numpy())


@dataclass(frozen=True)
class Episodes:
    """Unfinished values, so images are still encoded."""

    steps: dict[str, Any]
    counts: Ids  # of steps
    static: dict[str, Any]  # one row a record
    frames: dict[str, FrameCache] = field(default_factory=dict)


class PoolSlice(NamedTuple):
    """Windows of one pool, whose steps are numbered in a row."""

    pool: Episodes
    episodes: Ids
    firsts: Ids
    counts: Ids
    steps: Ids  # of all the windows


@dataclass(frozen=True)
class Windows:
    """One column a window: which of `pools` it is in, its episode there, and its first step.

    `starts` are those steps' numbers in the stored records, which `records` locates.
    """

    pools: tuple[Episodes, ...]
    table: Ids
    records: Records
    starts: Ids
    size: int

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: slice | Ids) -> "Windows":
        chosen = self.table[:, index], self.records[index], self.starts[index]
        return Windows(self.pools, *chosen, self.size)

    @staticmethod
    def join(parts: Sequence["Windows"]) -> "Windows":
        if len(parts) == 1:
            return parts[0]
        before = edges_of(np.array([len(part.pools) for part in parts]))
        table = np.concatenate([part.table for part in parts], axis=1)
        table[0] += np.repeat(before[:-1], [len(part) for part in parts])
        return Windows(
            tuple(pool for part in parts for pool in part.pools),
            table,
            Records.join([part.records for part in parts]),
            np.concatenate([part.starts for part in parts]),
            parts[0].size,
        )

    def slices(self) -> list[PoolSlice]:
        """The windows that are not LOST, cut where the pool changes."""
        table = self.table[:, self.table[1] != LOST]
        if not table.size:
            return []
        slices = []
        for numbers, episodes, firsts in np.split(table, np.flatnonzero(np.diff(table[0])) + 1, 1):
            pool = self.pools[numbers[0]]
            counts = np.minimum(pool.counts[episodes] - firsts, self.size)
            firsts, within = edges_of(pool.counts)[episodes] + firsts, np.arange(self.size)
            steps = (firsts[:, None] + within)[within < counts[:, None]]
            slices.append(PoolSlice(pool, episodes, firsts, counts, steps))
        return slices

    def compact(self) -> "Windows":
        slices, kept = self.slices(), self.table[1] != LOST
        table = np.zeros_like(self.table)
        table[1] = np.where(kept, np.cumsum(kept) - 1, LOST)
        return Windows(
            (cut(slices),) if slices else (), table, self.records, self.starts, self.size
        )


def cut(slices: Sequence[PoolSlice]) -> Episodes:
    """Each window as an episode of its own."""
    return Episodes(
        join_rows([take_rows(part.pool.steps, torch.from_numpy(part.steps)) for part in slices]),
        np.concatenate([part.counts for part in slices]),
        join_rows(
            [take_rows(part.pool.static, torch.from_numpy(part.episodes)) for part in slices]
        ),
    )


def arrange(steps: Any, mask: Tensor) -> Any:
    """The steps of all windows as [windows, size, ...], with nothing where `mask` is False."""
    windows, size = mask.shape
    full = len(steps) == windows * size
    if isinstance(steps, Tensor):
        if full:
            return steps.view(windows, size, *steps.shape[1:])
        return Ragged(steps, torch.from_numpy(edges_of(mask.sum(1).numpy()))).to_padded(0, size)
    if isinstance(steps, Ragged):
        lengths = torch.zeros(windows * size + 1, dtype=torch.int64)
        lengths[1:][mask.flatten()] = steps.lengths
        inner = Ragged(steps.values, lengths.cumsum(0), steps.dim)
        return Ragged(inner, torch.arange(windows + 1) * size)
    real = iter(steps)
    return [[next(real) if used else _blank(steps[0]) for used in row] for row in mask.tolist()]


def _blank(step: Any) -> Any:
    return torch.zeros_like(step) if isinstance(step, Tensor) else type(step)()
