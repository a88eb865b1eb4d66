"""Fills batches of packs with the values of parsed records."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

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
from tf2torch.native import _core
from tf2torch.order.permutation import Ids, scramble
from tf2torch.order.sequences import edges_of, ranges
from tf2torch.schema.batch.indexing import as_bytes
from tf2torch.schema.computed import Seed
from tf2torch.schema.schema import Schema
from tf2torch.shaping.lengths import LOST, timesteps_of
from tf2torch.shaping.units.packs.pack_units import PackUnits, Track
from tf2torch.shaping.units.picks import Picks

Bytes = NDArray[np.uint8]


class _Values(NamedTuple):
    """One key's values in a lot."""

    parts: list[Bytes]  # each [values, bytes of one]
    dtype: torch.dtype
    shape: tuple[int, ...]  # of one value


class _Contents(NamedTuple):
    """Of one track."""

    length: int
    segments: Ids  # a column for each: its part of the values or LOST, its start there, its length
    edges: Ids  # row i has segments edges[i]:edges[i + 1]
    values: dict[str, _Values]

    def cut(self, units: Ids) -> "_Contents":
        length, segments, edges, values = self
        filled = {}
        for key, own in values.items():
            rows = np.empty((len(units), length, own.parts[0].shape[1]), np.uint8)
            run = segments, edges, units, [own.parts]
            _core.PackRows(_core.Pool(0), length, [run], [rows], []).wait()
            filled[key] = own._replace(parts=[rows.reshape(-1, rows.shape[2])])
        sizes = edges[units + 1] - edges[units]
        parts, _, counts = segments[:, ranges(edges[units], sizes)]
        # The segments now lie in `filled`, where row i starts at i * length.
        new_edges, end_to_end = edges_of(sizes), edges_of(counts)
        within_row = end_to_end[:-1] - end_to_end[new_edges[:-1]].repeat(sizes)
        starts = within_row + (np.arange(len(units)) * length).repeat(sizes)
        table = np.stack([np.where(parts == LOST, LOST, 0), starts, counts])
        return _Contents(length, table, new_edges, filled)


class PackLot:
    """Its records are parsed in the background until the first row is wanted."""

    def __init__(self, ids: Ids, tracks: list[_Contents] | Callable[[], list[_Contents]]) -> None:
        self.ids, self._tracks, self._lock = ids, tracks, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PackLot, (self.ids, self.tracks())

    def tracks(self) -> list[_Contents]:
        with self._lock:
            if not isinstance(self._tracks, list):
                self._tracks = self._tracks()
            return self._tracks

    def cut(self, units: Ids) -> "PackLot":
        return PackLot(self.ids[units], [track.cut(units) for track in self.tracks()])


class PackAssembler(Assemble[Picks[PackLot]]):
    is_light = is_native = True
    lots_ahead = 1

    def __init__(self, parser: Parser, units: PackUnits) -> None:
        specs, self._units = parser.schema.specs or {}, units
        self._seed_keys = [key for key, spec in specs.items() if isinstance(spec, Seed)]
        self.parser = parser.with_schema(parser.schema.narrowed([*units.keys, *self._seed_keys]))
        self.schema = Schema({})  # a batch has only dense numbers, which need no spec
        self.shape: object = units.tracks, {k: specs[k] for k in [*units.keys, *self._seed_keys]}

    def threads_a_step(self, rows: int) -> int:
        return rows * sum(track.length for track in self._units.tracks) // _core.PACK_PART_VALUES

    def prepare(self, spans: Spans, records: Records, bench: Workbench) -> Picks[PackLot]:
        assert spans.ids is not None and spans.measured is not None
        started, measured = list(self.parser.start_assembling(records, bench)), spans.measured

        def tracks() -> list[_Contents]:
            parts = [wait() for wait in started]
            for parsed in parts:
                self._units.lengths.check(parsed, measured[parsed.rows])
            return [self._contents(spans, track, parts) for track in self._units.tracks]

        return Picks.all_of(PackLot(spans.ids, tracks), len(spans.ids))

    def settle(self, lot: Picks[PackLot]) -> Picks[PackLot]:
        lot.runs[0][0].tracks()  # which lets go of its records
        return lot

    def _contents(self, spans: Spans, track: Track, parts: list[Parsed]) -> _Contents:
        assert spans.table is not None and spans.edges is not None
        lengths, counts = self._units.extents(spans, track)
        part_of, start_of = np.full(len(lengths), LOST), np.zeros(len(lengths), np.int64)
        for number, parsed in enumerate(parts):
            part_of[parsed.rows], start_of[parsed.rows] = (
                number,
                edges_of(lengths[parsed.rows])[:-1],
            )
        places, starts, _ = spans.table
        segments = np.stack([part_of[places], start_of[places] + starts, counts])
        values = {key: self._values(key, parts) for key in track.keys}
        return _Contents(track.length, segments, spans.edges, values)

    def _values(self, key: str, parts: list[Parsed]) -> _Values:
        tensors = [timesteps_of(parsed.batch[key])[0] for parsed in parts]
        for parsed, tensor in zip(parts, tensors, strict=True):
            if not isinstance(tensor, Tensor) or tensor.shape[1:] != tensors[0].shape[1:]:
                raise SchemaError(
                    f"the steps of feature {key!r} vary in shape, so they cannot be packed.",
                    "Give them one shape with derive().",
                    place=self.parser.place(parsed.records, 0) if len(parsed.rows) else None,
                    feature=key,
                )
        return _Values([as_bytes(x, 1) for x in tensors], tensors[0].dtype, tensors[0].shape[1:])

    def start(self, task: Task[Picks[PackLot]], bench: Workbench) -> Iterator[Any]:
        spans = itertools.pairwise(task.bounds)
        started = deque(
            self._start_batch(task.material[start:stop], task.occasion, bench)
            for start, stop in spans
        )

        def finished() -> Iterator[Any]:
            while started:
                for filling in started[0][1]:
                    filling.wait()
                del filling  # which holds the batch
                batch = started.popleft()[0]
                yield {key: value[0] for key, value in batch.items()} if task.squeeze else batch

        return finished()

    def _start_batch(
        self, picks: Picks[PackLot], occasion: int, bench: Workbench
    ) -> tuple[dict[str, Tensor], list[_core.PackRows]]:
        batch, fillings = {}, []
        for number, (keys, length, numbering) in enumerate(self._units.tracks):
            lots = [(lot.tracks()[number], rows) for lot, rows in picks.runs]
            forms = {key: (own.shape, own.dtype) for key, own in lots[0][0].values.items()}
            forms |= dict.fromkeys(numbering, ((), torch.int64))
            for key, (shape, dtype) in forms.items():
                batch[key] = bench.allocate((len(picks), length, *shape), dtype)
            runs = [
                (segments, edges, rows, [values[key].parts for key in keys])
                for (_, segments, edges, values), rows in lots
            ]
            outs = [batch[key].view(torch.uint8).numpy() for key in keys]
            numbers = [batch[key].numpy() for key in numbering]
            fillings.append(_core.PackRows(bench.pool, length, runs, outs, numbers))
        for key in self._seed_keys:
            ids = np.concatenate([lot.ids[rows] for lot, rows in picks.runs])
            batch[key] = torch.from_numpy(scramble(self.parser.seed_salt(occasion), ids))
        return batch, fillings
