"""Packs: rows of one length, filled with the values of several records."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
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
from tf2torch.order.packing import Packing, usual_group
from tf2torch.order.permutation import Ids, digest_of
from tf2torch.order.sequences import edges_of, owner_of, ranges
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.batch.indexing import as_bytes
from tf2torch.schema.derive import Derived
from tf2torch.schema.schema import Schema
from tf2torch.schema.specs import innermost
from tf2torch.shaping.lengths import LOST, RecordLengths, require_timesteps, timesteps_of
from tf2torch.shaping.units.dealt import DealtUnits
from tf2torch.shaping.units.picks import Picks
from tf2torch.shaping.units.whole_records import RecordUnits

POSITIONS, SEGMENTS = "position_ids", "segment_ids"
_VALUE_BYTES = 8  # once parsed, as an int64
_FEWEST_ROWS = 8  # in a group

Bytes = NDArray[np.uint8]


class PackUnits(DealtUnits):
    noun = "packed rows"
    groups_a_buffer = 8  # as a row can lie in two

    def __init__(
        self, records: RecordUnits, parser: Parser, keys: Sequence[str], length: int, whole: bool
    ) -> None:
        self.keys, self.length, self._whole = keys, length, whole
        specs = parser.schema.specs or {}
        require_timesteps(parser.schema, keys, "pack")
        for key in keys:
            item = innermost(specs[key])
            if item.is_costly or getattr(item, "dtype", None) in (bytes, str):
                raise TypeError(
                    f"pack needs numbers that need no decoding, but {key!r} is {specs[key]!r}. "
                    "Make them with derive()."
                )
            if key in (POSITIONS, SEGMENTS):
                raise ValueError(f"pack adds {key!r}. To pack yours, derive() it under a new name.")
        # One stored key settles the length of all, and its measurement can be cached.
        stored = [key for key in keys if not isinstance(specs[key], Derived)]
        narrow = parser.schema.narrowed(stored or keys)
        super().__init__(records, RecordLengths(records, parser, keys, narrow))

    @lazy
    def _packing(self) -> Packing:
        if self._whole:
            self.lengths.refuse_longer(self.length, "length")
        return Packing(self.groups, self.length, self._whole, self.records.store.threads)

    def edges(self) -> Ids:
        return self._packing.edges

    def group_sizes(self) -> tuple[int, int]:
        return _FEWEST_ROWS * self.length, usual_group(self.length)

    @property
    def unit_bytes(self) -> float:
        return self.length * _VALUE_BYTES * len(self.keys)

    @property
    def record_bytes(self) -> float:
        rows = self.total_tokens / self.length
        return self.records.unit_bytes + rows * self.unit_bytes / max(1, self.records.size)

    def identity(self) -> dict[str, Any]:
        packs = {"length": self.length, "whole": self._whole, "count": self.size}
        return {
            **self.records.identity(),
            "packs": {**packs, "lengths": digest_of(self.lengths.values)},
        }

    def spans(self, ids: Ids, salt: int | None) -> Spans:
        """The table's other rows are each segment's start in its record, and its length."""
        packing = self._packing
        segments = packing.segments(ids, salt)
        records, places = np.unique(segments.records, return_inverse=True)
        # A row can end in the next group. Only a compressed file has to be read through for that.
        if self.records.store.access.has_streams:
            groups = owner_of(packing.groups.record_edges, records)
        else:
            groups = owner_of(packing.edges, ids)
        table = np.stack([places, segments.starts, segments.counts])
        return self.spans_of(records, groups, table, segments.edges)


class _Values(NamedTuple):
    """One key's values in a lot."""

    parts: list[Bytes]  # each [values, bytes of one]
    dtype: torch.dtype
    shape: tuple[int, ...]  # of one value


class _Contents(NamedTuple):
    segments: Ids  # a column for each: its part of the values or LOST, its start there, its length
    edges: Ids  # row i has segments edges[i]:edges[i + 1]
    values: dict[str, _Values]


class PackLot:
    """Its records are parsed in the background until the first row is wanted."""

    def __init__(self, length: int, contents: _Contents | Callable[[], _Contents]) -> None:
        self._length, self._contents, self._lock = length, contents, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PackLot, (self._length, self.contents())

    def contents(self) -> _Contents:
        with self._lock:
            if not isinstance(self._contents, _Contents):
                self._contents = self._contents()
            return self._contents

    def cut(self, units: Ids) -> "PackLot":
        segments, edges, values = self.contents()
        filled = {}
        for key, own in values.items():
            rows = np.empty((len(units), self._length, own.parts[0].shape[1]), np.uint8)
            run = segments, edges, units, [own.parts]
            _core.PackRows(_core.Pool(0), self._length, [run], [rows], []).wait()
            filled[key] = own._replace(parts=[rows.reshape(-1, rows.shape[2])])
        sizes = edges[units + 1] - edges[units]
        parts, _, counts = segments[:, ranges(edges[units], sizes)]
        # The segments now lie in `filled`, where row i starts at i * length.
        new_edges, end_to_end = edges_of(sizes), edges_of(counts)
        within_row = end_to_end[:-1] - end_to_end[new_edges[:-1]].repeat(sizes)
        starts = within_row + (np.arange(len(units)) * self._length).repeat(sizes)
        table = np.stack([np.where(parts == LOST, LOST, 0), starts, counts])
        return PackLot(self._length, _Contents(table, new_edges, filled))


class PackAssembler(Assemble[Picks[PackLot]]):
    is_light = is_native = True
    lots_ahead = 1

    def __init__(self, parser: Parser, units: PackUnits) -> None:
        self.parser, self._units = parser.with_schema(parser.schema.narrowed(units.keys)), units
        self.schema = Schema({})  # a batch has only dense numbers, which need no spec
        self.shape: object = units.length, {k: (parser.schema.specs or {})[k] for k in units.keys}

    def threads_a_step(self, rows: int) -> int:
        return rows * self._units.length // _core.PACK_PART_VALUES

    def prepare(self, spans: Spans, records: Records, bench: Workbench) -> Picks[PackLot]:
        assert spans.edges is not None
        started = list(self.parser.start_assembling(records, bench))
        lot = PackLot(
            self._units.length, lambda: self._contents(spans, [wait() for wait in started])
        )
        return Picks.all_of(lot, len(spans.edges) - 1)

    def settle(self, lot: Picks[PackLot]) -> Picks[PackLot]:
        lot.runs[0][0].contents()  # which lets go of its records
        return lot

    def _contents(self, spans: Spans, parts: list[Parsed]) -> _Contents:
        assert spans.measured is not None and spans.table is not None and spans.edges is not None
        part_of, start_of = (
            np.full(len(spans.records), LOST),
            np.zeros(len(spans.records), np.int64),
        )
        for number, parsed in enumerate(parts):
            lengths = spans.measured[parsed.rows]
            self._units.lengths.check(parsed, lengths)
            part_of[parsed.rows], start_of[parsed.rows] = number, edges_of(lengths)[:-1]
        places, starts, counts = spans.table
        segments = np.stack([part_of[places], start_of[places] + starts, counts])
        return _Contents(
            segments, spans.edges, {k: self._values(k, parts) for k in self._units.keys}
        )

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
            self._start_batch(task.material[start:stop], bench) for start, stop in spans
        )

        def finished() -> Iterator[Any]:
            while started:
                started[0][1].wait()
                batch = started.popleft()[0]
                yield {key: value[0] for key, value in batch.items()} if task.squeeze else batch

        return finished()

    def _start_batch(
        self, picks: Picks[PackLot], bench: Workbench
    ) -> tuple[dict[str, Tensor], _core.PackRows]:
        lots, keys = [(lot.contents(), rows) for lot, rows in picks.runs], self._units.keys
        size = len(picks), self._units.length
        forms = {key: (own.shape, own.dtype) for key, own in lots[0][0].values.items()}
        forms |= dict.fromkeys([POSITIONS, SEGMENTS], ((), torch.int64))
        batch = {k: bench.allocate((*size, *shape), dtype) for k, (shape, dtype) in forms.items()}
        runs = [
            (segments, edges, rows, [values[key].parts for key in keys])
            for (segments, edges, values), rows in lots
        ]
        outs = [batch[key].view(torch.uint8).numpy() for key in keys]
        numbering = [batch[POSITIONS].numpy(), batch[SEGMENTS].numpy()]
        return batch, _core.PackRows(bench.pool, self._units.length, runs, outs, numbering)
