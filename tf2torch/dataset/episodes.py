"""Parsed records with their timesteps laid end to end, and windows cut from them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tf2torch.dataset.frame_cache import FrameCache
from tf2torch.dataset.parse import Parser
from tf2torch.dataset.workbench import Workbench
from tf2torch.errors import SchemaError
from tf2torch.files.records import SIZE, Records
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import edges_of
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.schema.ragged import Ragged
from tf2torch.schema.rows import join_rows, take_rows, ungroup

LOST = -1
_PARSE_BYTES = 2 << 20


def parse_episodes(
    parser: Parser, keys: Sequence[str], records: Records, bench: Workbench
) -> tuple["Episodes", Ids]:
    """The sound records as episodes whose timesteps are in `keys`, and which records those are."""
    jobs = np.cumsum(records.table[SIZE]) // _PARSE_BYTES
    cuts = [0, *(np.flatnonzero(np.diff(jobs)) + 1).tolist(), len(records)]
    started = (
        (start, parser.start_assembling(records[start:stop], bench))
        for start, stop in itertools.pairwise(cuts)
    )
    timed, lengths, static, kept = [], [], [], []
    for start, ((batch, rows),) in keep_ahead(started, bench.threads):
        split = {key: _timesteps_of(batch.pop(key)) for key in keys}
        wanted = split[keys[0]][1]
        for key, (_, found) in split.items():
            if (differs := found != wanted).any():
                row = int(differs.argmax())
                raise SchemaError(
                    f"feature {key!r} has {found[row]} steps, but {keys[0]!r} has {wanted[row]}.",
                    "Give windows() only keys that agree, and specs whose item is one step.",
                    place=parser.place(records, start + rows[row]),
                    feature=key,
                )
        timed.append({key: values for key, (values, _) in split.items()})
        lengths.append(wanted)
        static.append(batch)
        kept.append(start + rows)
    episodes = Episodes(join_rows(timed), np.concatenate(lengths), join_rows(static))
    return episodes, np.concatenate(kept)


def _timesteps_of(value: Any) -> tuple[Any, Ids]:
    if isinstance(value, Tensor):
        return value.flatten(0, 1), np.full(len(value), value.shape[1])
    if isinstance(value, Ragged) and value.dim:  # timesteps come first, and each is ragged
        per_record = value.values.shape[1]  # type: ignore[union-attr]
        rows = [timestep for record in value for timestep in record]
        if not rows:
            return Ragged(value.values[:, 0], value.offsets, value.dim - 1), np.zeros(0, np.int64)  # type: ignore[index]
        return Ragged.from_rows(rows, value.dim - 1), np.full(len(value), per_record)
    items, offsets = ungroup(value)
    return items, np.diff(offsets.numpy())


@dataclass(frozen=True)
class Episodes:
    """Unfinished values, so images are still encoded."""

    timesteps: dict[str, Any]
    lengths: Ids  # in timesteps
    static: dict[str, Any]  # one row a record
    frames: dict[str, FrameCache] = field(default_factory=dict)


class LotSlice(NamedTuple):
    """Windows of one lot, whose timesteps are numbered in a row."""

    lot: Episodes
    episodes: Ids
    firsts: Ids
    lengths: Ids
    timesteps: Ids  # of all the windows


@dataclass(frozen=True)
class Windows:
    """One column a window: which of `lots` it is in, its episode there, and its first timestep.

    `starts` are those timesteps' numbers in the stored records, which `records` locates.
    """

    lots: tuple[Episodes, ...]
    table: Ids
    records: Records
    starts: Ids
    size: int

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: slice | Ids) -> "Windows":
        chosen = self.table[:, index], self.records[index], self.starts[index]
        return Windows(self.lots, *chosen, self.size)

    @staticmethod
    def join(parts: Sequence["Windows"]) -> "Windows":
        if len(parts) == 1:
            return parts[0]
        before = edges_of(np.array([len(part.lots) for part in parts]))
        table = np.concatenate([part.table for part in parts], axis=1)
        table[0] += np.repeat(before[:-1], [len(part) for part in parts])
        return Windows(
            tuple(lot for part in parts for lot in part.lots),
            table,
            Records.join([part.records for part in parts]),
            np.concatenate([part.starts for part in parts]),
            parts[0].size,
        )

    def slices(self) -> list[LotSlice]:
        """The windows that are not LOST, cut where the lot changes."""
        table = self.table[:, self.table[1] != LOST]
        if not table.size:
            return []
        slices = []
        for numbers, episodes, firsts in np.split(table, np.flatnonzero(np.diff(table[0])) + 1, 1):
            lot = self.lots[numbers[0]]
            lengths = np.minimum(lot.lengths[episodes] - firsts, self.size)
            firsts, within = edges_of(lot.lengths)[episodes] + firsts, np.arange(self.size)
            timesteps = (firsts[:, None] + within)[within < lengths[:, None]]
            slices.append(LotSlice(lot, episodes, firsts, lengths, timesteps))
        return slices

    def compact(self) -> "Windows":
        slices, kept = self.slices(), self.table[1] != LOST
        table = np.zeros_like(self.table)
        table[1] = np.where(kept, np.cumsum(kept) - 1, LOST)
        return Windows(
            (cut(slices),) if slices else (), table, self.records, self.starts, self.size
        )


def cut(slices: Sequence[LotSlice]) -> Episodes:
    """Each window as an episode of its own."""
    return Episodes(
        join_rows(
            [take_rows(part.lot.timesteps, torch.from_numpy(part.timesteps)) for part in slices]
        ),
        np.concatenate([part.lengths for part in slices]),
        join_rows([take_rows(part.lot.static, torch.from_numpy(part.episodes)) for part in slices]),
    )


def arrange(timesteps: Any, mask: Tensor) -> Any:
    """The timesteps of all windows as [windows, size, ...], with nothing where `mask` is False."""
    windows, size = mask.shape
    full = len(timesteps) == windows * size
    if isinstance(timesteps, Tensor):
        if full:
            return timesteps.view(windows, size, *timesteps.shape[1:])
        return Ragged(timesteps, torch.from_numpy(edges_of(mask.sum(1).numpy()))).to_padded(0, size)
    if isinstance(timesteps, Ragged):
        lengths = torch.zeros(windows * size + 1, dtype=torch.int64)
        lengths[1:][mask.flatten()] = timesteps.lengths
        inner = Ragged(timesteps.values, lengths.cumsum(0), timesteps.dim)
        return Ragged(inner, torch.arange(windows + 1) * size)
    real = iter(timesteps)
    return [[next(real) if used else _blank(timesteps[0]) for used in row] for row in mask.tolist()]


def _blank(timestep: Any) -> Any:
    return torch.zeros_like(timestep) if isinstance(timestep, Tensor) else type(timestep)()
