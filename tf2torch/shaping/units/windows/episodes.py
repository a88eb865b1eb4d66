"""Parsed records with their timesteps laid end to end, and windows cut from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.workbench import Workbench
from tf2torch.formats.records import Records
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import edges_of
from tf2torch.runtime.ahead import keep_ahead
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.batch.rows import join_rows, take_rows
from tf2torch.schema.ragged import Ragged
from tf2torch.shaping.lengths import LOST, timesteps_of
from tf2torch.shaping.units.windows.frame_cache import FrameCache
from tf2torch.shaping.units.windows.window_shape import Rule


@dataclass(frozen=True)
class Episodes:
    """Unfinished values, so images are still encoded."""

    timesteps: dict[str, Any]
    lengths: Ids  # in timesteps
    static: dict[str, Any]  # one row a record. Audio and video are here too, as they stay whole

    @lazy
    def edges(self) -> Ids:
        return edges_of(self.lengths)


def parse_episodes(
    parser: Parser,
    keys: Sequence[str],
    records: Records,
    lengths: Ids,
    bench: Workbench,
    check: Callable[[Parsed], None],
) -> tuple[Episodes, Ids]:
    """The sound records as episodes whose timesteps are in `keys`, and which records those are."""
    timed, static, kept = [], [], []
    for wait in keep_ahead(parser.start_assembling(records, bench), bench.threads):
        check(parsed := wait())
        timed.append({key: timesteps_of(parsed.batch.pop(key))[0] for key in keys})
        static.append(parsed.batch)
        kept.append(parsed.rows)
    rows = np.concatenate(kept)
    return Episodes(join_rows(timed), lengths[rows].astype(np.int64), join_rows(static)), rows


@dataclass(frozen=True)
class WindowLot:
    """Window i lies around `anchors[i]` in the record at `places[i]`."""

    episodes: Episodes
    records: Records  # without their bytes
    episode_of: Ids  # each record's, or LOST
    places: Ids
    anchors: Ids
    copies: Ids | None  # of each window
    rules: Mapping[str, Rule | None]
    chosen: Mapping[str, Ids]  # by each function, for each window
    frames: Mapping[str, FrameCache]
    is_cut: bool = False  # each window is an episode that has just the timesteps at its offsets

    def _episodes(self, windows: Ids) -> Ids:
        return self.episode_of[self.places[windows]]

    def sound(self, windows: Ids) -> Ids:
        """Those that are not lost. The methods below, `cut` aside, take only such."""
        kept: Ids = windows[self._episodes(windows) != LOST]
        return kept

    def records_of(self, windows: Ids) -> Records:
        copies = None if self.copies is None else self.copies[windows]
        return self.records[self.places[windows]].as_copies(copies)

    def lengths_of(self, windows: Ids) -> Ids:
        return self.episodes.lengths[self._episodes(windows)]

    def static_of(self, windows: Ids) -> Any:
        return take_rows(self.episodes.static, torch.from_numpy(self._episodes(windows)))

    def wanted(self, rule: Rule | None, windows: Ids) -> Ids:
        """[windows, k]: steps of their records, which may lie outside those."""
        if isinstance(rule, str):
            return self.chosen[rule].take(windows, axis=0)
        steps: Ids = self.anchors[windows, None] + (rule or (0,))
        return steps

    def timesteps(self, key: str, windows: Ids) -> Ids:
        """[windows, k]: places in the key's timesteps. The nearest stands for one outside."""
        wanted, episodes = self.wanted(self.rules[key], windows), self._episodes(windows)[:, None]
        if self.is_cut:
            count: int = wanted.shape[1]
            return episodes * count + np.arange(count)
        nearest = np.minimum(np.maximum(wanted, 0), self.episodes.lengths[episodes] - 1)
        places: Ids = self.episodes.edges[episodes] + nearest
        return places

    def cut(self, units: Ids) -> "WindowLot":
        sound, is_sound = self.sound(units), self._episodes(units) != LOST
        timesteps: dict[str, Any] = {}
        for key, values in self.episodes.timesteps.items():
            places = torch.from_numpy(self.timesteps(key, sound).reshape(-1))
            timesteps |= take_rows({key: values}, places)
        return replace(
            self,
            episodes=Episodes(timesteps, self.lengths_of(sound), self.static_of(sound)),
            records=self.records[self.places[units]],
            episode_of=np.where(is_sound, np.cumsum(is_sound) - 1, LOST),
            places=np.arange(len(units)),
            anchors=self.anchors[units],
            copies=None if self.copies is None else self.copies[units],
            chosen={name: steps[units] for name, steps in self.chosen.items()},
            frames={},
            is_cut=True,
        )


def arrange(timesteps: Any, mask: Tensor) -> Any:
    """The timesteps of all windows as [windows, size, ...], with nothing where `mask` is False."""
    windows, size = mask.shape
    if not (isinstance(timesteps, list) or mask.any()):
        timesteps = timesteps[:0]
    if isinstance(timesteps, Tensor):
        if len(timesteps) == windows * size:
            return timesteps.view(windows, size, *timesteps.shape[1:])
        steps = Ragged(timesteps, torch.from_numpy(edges_of(mask.numpy().reshape(-1))))
        return steps.to_padded(0, 1).view(windows, size, *timesteps.shape[1:])
    if isinstance(timesteps, Ragged):
        lengths = torch.zeros(windows * size + 1, dtype=torch.int64, device="cpu")
        lengths[1:][mask.flatten()] = timesteps.lengths
        inner = Ragged(timesteps.values, lengths.cumsum(0), timesteps.dim)
        return Ragged(inner, torch.arange(windows + 1, device="cpu") * size)
    real = iter(timesteps)
    return [[next(real) if used else _blank(timesteps[0]) for used in row] for row in mask.tolist()]


def _blank(timestep: Any) -> Any:
    return torch.zeros_like(timestep) if isinstance(timestep, Tensor) else type(timestep)()
