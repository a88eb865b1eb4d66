"""Cuts batches of windows from parsed records."""

import copy
import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.parser import Parsed, Parser
from tf2torch.engine.tasks import Task
from tf2torch.engine.unit_protocols import Assemble, Spans
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import SchemaError
from tf2torch.formats.records import Records
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import edges_of
from tf2torch.schema.batch.rows import join_rows, take_rows
from tf2torch.schema.context import Context
from tf2torch.schema.media.timeline import Timeline
from tf2torch.schema.specs import Repeated, Spec, in_decoding_order
from tf2torch.shaping.lengths import LOST
from tf2torch.shaping.units.picks import Picks
from tf2torch.shaping.units.windows.anchors import WindowUnits
from tf2torch.shaping.units.windows.episodes import Episodes, WindowLot, arrange, parse_episodes
from tf2torch.shaping.units.windows.frame_cache import FrameCache
from tf2torch.shaping.units.windows.step_functions import choose_steps
from tf2torch.shaping.units.windows.window_shape import MASK, Rule

Runs = list[tuple[WindowLot, Ids]]  # of windows, by their numbers in a lot


class WindowAssembler(Assemble[Picks[WindowLot]]):
    """Parses a lot's records once, and decodes only the timesteps that a batch uses."""

    is_light = is_native = False

    def __init__(self, parser: Parser, units: WindowUnits) -> None:
        self.parser, self._units, self._shape = copy.copy(parser), units, (shape := units.shape)
        self.parser.reads_headers = False  # a file's length is checked when it is decoded
        self._specs = parser.schema.specs or {}
        self._in_order = in_decoding_order(self._specs)
        alone = [key for key, rule in shape.rules.items() if rule is None]
        items = {k: spec.item for k in alone if isinstance(spec := self._specs[k], Repeated)}
        self.schema = parser.schema.yielding(items)

    @property
    def shape(self) -> object:  # type: ignore[override]
        own = self._shape
        functions = [each.function for each in own.functions.values()]
        return own.rules, bool(own.pad) and own.masks, functions

    def prepare(self, spans: Spans, records: Records, bench: Workbench) -> Picks[WindowLot]:
        shape, measured = self._shape, spans.measured
        assert spans.table is not None and measured is not None
        places, nths = spans.table
        lengths = measured["length"] if shape.where else measured
        keys = [key for key in shape.rules if key not in shape.files]

        def check(parsed: Parsed) -> None:
            if keys:
                own = parsed._replace(batch={key: parsed.batch[key] for key in keys})
                self._units.lengths.check(own, lengths[parsed.rows])

        episodes, kept = parse_episodes(self.parser, keys, records, lengths, bench, check)
        episode_of = np.full(len(records), LOST)
        episode_of[kept] = np.arange(len(kept))
        anchors = shape.first_anchor + nths * shape.stride
        sound = episode_of[places] != LOST
        owners = episode_of[places[sound]]
        if shape.where:
            allowed = self._allowed_anchors(episodes, measured[kept], records[kept])
            anchors[sound] = allowed[edges_of(measured["anchors"][kept])[owners] + nths[sound]]
        bare, chosen = Records(records.table), {}
        if shape.functions:
            units = bare[places].as_copies(spans.copies)
            chosen = self._chosen(units, anchors, lengths[places], sound, spans.epoch)
        lot = WindowLot(
            episodes, bare, episode_of, places, anchors, spans.copies, shape.rules, chosen, {}
        )
        lot = replace(lot, frames=self._frame_caches(lot, np.flatnonzero(sound), spans.share))
        return Picks.all_of(lot, len(places))

    def _chosen(
        self, records: Records, anchors: Ids, lengths: Ids, sound: Any, epoch: int
    ) -> dict[str, Ids]:
        """Each function's steps. A window's row is not used unless it is `sound`."""
        chosen = {name: np.zeros((len(sound), 1), np.int64) for name in self._shape.functions}
        records, anchors = records[np.flatnonzero(sound)], anchors[sound]
        arguments = anchors, lengths[sound], self.parser.seeds(records, epoch, anchors)
        place_of = functools.partial(self.parser.place, records)
        for name, function in self._shape.functions.items() if len(records) else ():
            key = name.removeprefix(f"{MASK}/")
            steps = choose_steps(key, function, arguments, bool(self._shape.pad), place_of)
            chosen[name] = np.zeros((len(sound), steps.shape[1]), np.int64)
            chosen[name][sound] = steps
        return chosen

    def _allowed_anchors(self, episodes: Episodes, measured: NDArray[Any], records: Records) -> Ids:
        where = self._shape.where or ""
        anchors, found = self._units.flagged(episodes.timesteps[where], episodes.lengths)
        if (differs := found != measured).any():
            raise SchemaError(
                f"feature {where!r} is not what it was when the windows were counted.",
                "If derive's function makes it, that must give the same result each time.",
                place=self.parser.place(records, int(differs.argmax())),
                feature=where,
            )
        return anchors

    def _frame_caches(self, lot: WindowLot, windows: Ids, share: float) -> dict[str, FrameCache]:
        """For the costly keys of which several of these windows take the same timesteps."""
        # The next lot's part of the buffer is idle until this one is used up. Frames get it.
        room, shared = int(share * self._units.lot_bytes), {}
        for key, rule in self._shape.rules.items() if len(windows) else ():
            is_reusable = isinstance(spec := self._specs[key], Repeated) and spec.item.is_reusable
            if is_reusable and lot.wanted(rule, windows[:1]).nbytes * len(windows) < room:
                uses = lot.timesteps(key, windows)
                if np.bincount(uses.ravel()).max() > 1:
                    shared[key] = uses
        return {key: FrameCache(uses, windows, room // len(shared)) for key, uses in shared.items()}

    def start(self, task: Task[Picks[WindowLot]], bench: Workbench) -> Iterator[Any]:
        for start, stop in itertools.pairwise(task.bounds):
            sound = ((lot, lot.sound(windows)) for lot, windows in task.material[start:stop].runs)
            runs = [(lot, windows) for lot, windows in sound if len(windows)]
            yield self._item(runs, task, bench) if runs else None

    def _item(self, runs: Runs, task: Task[Any], bench: Workbench) -> Any:
        records = Records.join([lot.records_of(windows) for lot, windows in runs])
        anchors = np.concatenate([lot.anchors[windows] for lot, windows in runs])
        lengths = np.concatenate([lot.lengths_of(windows) for lot, windows in runs])
        whole = self.parser.context(records, task.occasion, bench, anchors)
        static = join_rows([lot.static_of(windows) for lot, windows in runs])

        def wanted(rule: Rule | None) -> Ids:
            return np.concatenate([lot.wanted(rule, windows) for lot, windows in runs])

        def real(steps: Ids) -> Any:
            return (steps >= 0) & (steps < lengths[:, None])

        batch = dict.fromkeys(self._specs)
        for key, spec in self._in_order.items():
            if key not in self._shape.rules:
                batch[key] = spec.finish(static[key], whole.of(key))
                continue
            steps = wanted(rule := self._shape.rules[key])
            taken = real(steps) | (self._shape.pad == "edge")
            if isinstance(spec, Timeline):
                nearest = steps.clip(0, lengths[:, None] - 1)
                clips = spec.cut(static[key], nearest, taken, lengths, whole.of(key))
                alone = [clip[0] for clip in clips] if isinstance(clips, list) else clips[:, 0]
                batch[key] = clips if rule else alone
                continue
            # A batch of nothing but padding decodes its nearest timesteps, for their shape.
            decoded = torch.from_numpy(taken if taken.any() else ~taken)
            timesteps = _finish_timesteps(spec, runs, decoded, whole.of(key))
            batch[key] = arrange(timesteps, torch.from_numpy(taken)) if rule else timesteps
        for name, rule in self._shape.masks.items() if self._shape.pad else ():
            batch[name] = torch.from_numpy(real(wanted(rule)))
        return self.parser.item_of(batch, records, whole, task.squeeze, self.schema)


def _finish_timesteps(spec: Spec, runs: Runs, taken: Tensor, context: Context) -> Any:
    """The decoded timesteps of all windows in a row, but only where `taken` is True."""
    key, cuts = context.name, np.cumsum([len(windows) for _, windows in runs])
    masks = np.split(taken.numpy(), cuts[:-1])
    numbers = [
        lot.timesteps(key, windows)[mask] for (lot, windows), mask in zip(runs, masks, strict=True)
    ]
    parts = []
    for (lot, windows), own in zip(runs, numbers, strict=True):
        parts.append(take_rows({key: lot.episodes.timesteps[key]}, torch.from_numpy(own))[key])
        if cache := lot.frames.get(key):
            parts[-1] = cache.recall(windows, own, parts[-1])
    values = join_rows([{key: part} for part in parts])[key]
    context = context.within(torch.from_numpy(edges_of(taken.numpy().sum(1))))
    if not isinstance(spec, Repeated):
        return spec.finish(values, context)
    made: dict[int, Any] | None = {} if any(key in lot.frames for lot, _ in runs) else None
    values = spec.item.finish(values, context._replace(made=made))
    first = 0
    for (lot, _), own in zip(runs, numbers, strict=True):
        if made is not None and (cache := lot.frames.get(key)):
            items = enumerate(own.tolist(), first)
            cache.offer({timestep: made[item] for item, timestep in items if item in made})
        first += len(own)
    return values
