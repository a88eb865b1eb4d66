"""Cuts batches of windows from parsed records."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.engine.parser import Parser
from tf2torch.engine.tasks import Task
from tf2torch.engine.unit_protocols import Assemble, Spans
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import SchemaError
from tf2torch.formats.records import Records
from tf2torch.order.permutation import Ids
from tf2torch.order.sequences import edges_of
from tf2torch.schema.batch.rows import join_rows, take_rows
from tf2torch.schema.context import Context
from tf2torch.schema.specs import Repeated, Spec, in_decoding_order
from tf2torch.shaping.lengths import LOST
from tf2torch.shaping.units.picks import Picks
from tf2torch.shaping.units.windows.anchors import WindowUnits
from tf2torch.shaping.units.windows.episodes import Episodes, WindowLot, arrange, parse_episodes
from tf2torch.shaping.units.windows.frame_cache import FrameCache


class WindowAssembler(Assemble[Picks[WindowLot]]):
    """Parses a lot's records once, and decodes only the timesteps that a batch uses."""

    is_light = is_native = False

    def __init__(self, parser: Parser, units: WindowUnits) -> None:
        self.parser, self._units, self._shape = parser, units, units.shape
        self._specs = parser.schema.specs or {}
        self._in_order = in_decoding_order(self._specs)
        offsets = units.shape.offsets
        alone = [key for key in offsets if offsets[key] is None]
        items = {k: spec.item for k in alone if isinstance(spec := self._specs[k], Repeated)}
        self.schema = parser.schema.yielding(items)
        self.shape: object = offsets, bool(units.shape.pad) and units.shape.masks

    def prepare(self, spans: Spans, records: Records, bench: Workbench) -> Picks[WindowLot]:
        shape, measured = self._shape, spans.measured
        assert spans.table is not None and measured is not None
        places, nths = spans.table
        lengths = measured["length"] if shape.where else measured
        episodes, kept = parse_episodes(
            self.parser,
            list(shape.offsets),
            records,
            bench,
            lambda parsed: self._units.lengths.check(parsed, lengths[parsed.rows]),
        )
        episode_of = np.full(len(records), LOST)
        episode_of[kept] = np.arange(len(kept))
        anchors = shape.first_anchor + nths * shape.stride
        sound = episode_of[places] != LOST
        owners = episode_of[places[sound]]
        if shape.where:
            allowed = self._allowed_anchors(episodes, measured[kept], records[kept])
            anchors[sound] = allowed[edges_of(measured["anchors"][kept])[owners] + nths[sound]]
        caches = self._frame_caches(episodes, episodes.edges[owners] + anchors[sound], spans.share)
        lot = WindowLot(
            episodes, Records(records.table), episode_of, places, anchors, shape.offsets, caches
        )
        return Picks.all_of(lot, len(places))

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

    def _frame_caches(
        self, episodes: Episodes, anchors: Ids, share: float
    ) -> dict[str, FrameCache]:
        """For the costly keys whose windows overlap. `anchors` count through the whole lot."""
        shared = {
            key: np.array(offsets)
            for key, offsets in self._shape.offsets.items()
            if offsets and max(offsets) - min(offsets) >= self._shape.stride and len(anchors)
            if isinstance(spec := self._specs[key], Repeated) and spec.item.is_reusable
        }
        # The next lot's part of the buffer is idle until this one is used up. Frames get it.
        budget = int(share * self._units.lot_bytes) // max(1, len(shared))
        total = int(episodes.edges[-1])
        return {key: FrameCache(anchors, offsets, total, budget) for key, offsets in shared.items()}

    def start(self, task: Task[Picks[WindowLot]], bench: Workbench) -> Iterator[Any]:
        for start, stop in itertools.pairwise(task.bounds):
            sound = ((lot, lot.sound(windows)) for lot, windows in task.material[start:stop].runs)
            if not (runs := [(lot, windows) for lot, windows in sound if len(windows)]):
                yield None
                continue
            records = Records.join([lot.records_of(windows) for lot, windows in runs])
            anchors = np.concatenate([lot.anchors[windows] for lot, windows in runs])
            lengths = np.concatenate([lot.lengths_of(windows) for lot, windows in runs])
            whole = self.parser.context(records, task.occasion, bench, anchors)
            static = join_rows([lot.static_of(windows) for lot, windows in runs])

            def real(offsets: tuple[int, ...], at: Ids = anchors, stops: Ids = lengths) -> Tensor:
                timesteps = at[:, None] + offsets
                return torch.from_numpy((timesteps >= 0) & (timesteps < stops[:, None]))

            batch = dict.fromkeys(self._specs)
            for key, spec in self._in_order.items():
                if key in static:
                    batch[key] = spec.finish(static[key], whole.of(key))
                    continue
                offsets = self._shape.offsets[key]
                taken = real(offsets or (0,)) | (self._shape.pad == "edge")
                # A batch of nothing but padding decodes its nearest timesteps, for their shape.
                decoded = taken if taken.any() else ~taken
                timesteps = _finish_timesteps(spec, runs, decoded, whole.of(key))
                batch[key] = timesteps if offsets is None else arrange(timesteps, taken)
            if self._shape.pad:
                batch |= {name: real(offsets) for name, offsets in self._shape.masks.items()}
            yield self.parser.item_of(batch, records, whole, task.squeeze, self.schema)


def _finish_timesteps(
    spec: Spec, runs: list[tuple[WindowLot, Ids]], taken: Tensor, context: Context
) -> Any:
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
            parts[-1] = cache.recall(lot.anchors_in_lot(windows), own, parts[-1])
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
