"""Windows: the timesteps at some offsets from an anchor in a record."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tf2torch.dataset.episodes import (
    LOST,
    Episodes,
    WindowLot,
    arrange,
    parse_episodes,
    timesteps_of,
)
from tf2torch.dataset.frame_cache import FrameCache
from tf2torch.dataset.lengths import RecordLengths
from tf2torch.dataset.measure import measure
from tf2torch.dataset.parse import Parsed, Parser
from tf2torch.dataset.picks import Picks
from tf2torch.dataset.tasks import Task
from tf2torch.dataset.units import Spans
from tf2torch.dataset.units.grouped import GroupedUnits
from tf2torch.dataset.units.records import RecordUnits
from tf2torch.dataset.units.window_shape import WindowShape
from tf2torch.dataset.workbench import Workbench
from tf2torch.errors import SchemaError
from tf2torch.files.records import Records
from tf2torch.order.permutation import Ids, digest_of, scramble
from tf2torch.order.sequences import edges_of, group_of
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.context import Context
from tf2torch.schema.rows import join_rows, take_rows
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import Repeated, Spec, in_decoding_order

# What is measured of a record under `where`. The checksum stands for which steps its anchors are.
_FLAGGED = np.dtype([("length", "<u4"), ("anchors", "<u4"), ("checksum", "<u4")])


class WindowUnits(GroupedUnits):
    noun = "windows"

    def __init__(self, records: RecordUnits, parser: Parser, shape: WindowShape) -> None:
        super().__init__(records)
        self.shape, schema, keys = shape, parser.schema, list(shape.offsets)
        # A derived key keeps the record's number of steps, so stored keys are enough to count them.
        given = schema.given or {}
        stored = {key: given[key] for key in keys if key in given and given[key].has_timesteps}
        measured = Schema(stored, schema.inferred) if stored else schema.narrowed(keys)
        self.lengths = RecordLengths(records, parser, keys, measured)
        # A record without anchors is never read, so its flags are compared with its steps here.
        flags = schema.narrowed([shape.where or ""])
        with_steps = Schema({**stored, **(flags.given or {})}, schema.inferred, flags.derivations)
        self._flags_parser = parser.with_schema(with_steps)

    @lazy
    def _measured(self) -> NDArray[Any]:
        shape = self.shape
        if shape.where is None:
            return self.lengths.values

        def of(parsed: Parsed) -> NDArray[Any]:
            self.lengths.of(parsed)
            return self.flagged(*timesteps_of(parsed.batch[shape.where or ""]))[1]

        purpose = "anchors", shape.where, shape.first_anchor, shape.last_margin, shape.stride
        return measure(self.records, self._flags_parser, purpose, _FLAGGED, of)

    def flagged(self, flags: Tensor, lengths: Ids) -> tuple[Ids, NDArray[Any]]:
        """The anchors that `where` allows in some records, in a row; and each record's measures."""
        shape, edges = self.shape, edges_of(lengths)
        places = np.flatnonzero(flags.numpy())
        owners = group_of(edges, places)
        anchors = places - edges[owners]
        allowed = (anchors >= shape.first_anchor) & (anchors < lengths[owners] - shape.last_margin)
        allowed &= anchors % shape.stride == 0
        anchors, owners = anchors[allowed], owners[allowed]
        measures = np.zeros(len(lengths), _FLAGGED)
        measures["length"] = lengths
        measures["anchors"] = np.bincount(owners, minlength=len(lengths))
        np.add.at(measures["checksum"], owners, scramble(1, anchors).astype(np.uint32))
        return anchors, measures

    @lazy
    def _edges(self) -> Ids:
        if self.shape.where:
            edges = edges_of(self._measured["anchors"])
        else:
            edges = edges_of(self.shape.count_anchors(self._measured.astype(np.int64)))
        if self.records.size and not edges[-1]:
            warnings.warn(
                f"None of the {self.records.size} records has a window. They are too short, which "
                "pad=True allows, or have no step that `where` allows.",
                stacklevel=1,
            )
        return edges

    def edges(self) -> Ids:
        return self._edges

    @lazy
    def unit_bytes(self) -> float:
        lengths = self._measured["length"] if self.shape.where else self._measured
        taken = max(map(len, self.shape.masks.values()))
        mean_length = lengths.sum(dtype=np.int64) / max(1, len(lengths))
        return float(self.records.unit_bytes * taken / max(mean_length, taken))

    def identity(self) -> dict[str, Any]:
        windows = {**self.shape.identity(), "count": self.size}
        if self.shape.where or self.lengths.is_derived:
            windows["anchors"] = digest_of(self._measured)
        return {**self.records.identity(), "windows": windows}

    def spans(self, ids: Ids, key: int | None) -> Spans:
        """The table's second row says which of its record's anchors each window has."""
        owners = group_of(self._edges, ids)
        records, places = np.unique(owners, return_inverse=True)
        table = np.stack([places, ids - self._edges[owners]])
        return Spans(self.records.record_ids(records), self._measured[records], table)


class WindowAssembler:
    """Parses a lot's records once, and decodes only the timesteps that a batch uses."""

    is_native = False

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
        caches = self._frame_caches(episodes, episodes.edges[owners] + anchors[sound])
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

    def _frame_caches(self, episodes: Episodes, anchors: Ids) -> dict[str, FrameCache]:
        """For the costly keys whose windows overlap. `anchors` count through the whole lot."""
        shared = {
            key: np.array(offsets)
            for key, offsets in self._shape.offsets.items()
            if offsets and max(offsets) - min(offsets) >= self._shape.stride and len(anchors)
            if isinstance(spec := self._specs[key], Repeated) and spec.item.is_reusable
        }
        # The next lot's part of the buffer is idle until this one is used up. Frames get it.
        budget = self._units.read_budget() // max(1, len(shared))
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
            whole = self.parser.context(records, task.epoch, bench, anchors)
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
            yield self.parser.hand_over(batch, records, whole, task.squeeze, self.schema)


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
