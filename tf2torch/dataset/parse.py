"""Runs the native parser over records, and turns its reports into errors and warnings."""

import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tf2torch.dataset.workbench import Workbench, from_dlpack, writable_bytes
from tf2torch.errors import SKIP_ADVICE, CorruptRecordError, Place
from tf2torch.files.location import DataFile
from tf2torch.files.records import FILE, NUMBER, OFFSET, SIZE, Records
from tf2torch.files.runs import native_files
from tf2torch.files.store import Store
from tf2torch.native import DAMAGE, _core
from tf2torch.order.permutation import Ids, derive_key, scramble
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.context import Context, Numbering
from tf2torch.schema.rows import take_rows
from tf2torch.schema.schema import Schema
from tf2torch.schema.survey import not_an_example

_PART_BYTES = 2 << 20


class Parsed(NamedTuple):
    """The sound ones of some records, as one unfinished batch."""

    batch: dict[str, Any]
    rows: Ids  # which of all the records they are
    records: Records


class Parser:
    """`store` is None where records have no ids: under index=False."""

    def __init__(
        self, files: Sequence[DataFile], store: Store | None, schema: Schema, skip: bool, seed: int
    ) -> None:
        self.files, self._store, self.schema, self.skip, self.seed = (
            files,
            store,
            schema,
            skip,
            seed,
        )
        self.report_unexpected = False
        self.warned: dict[str, object] = {}  # shared with the parsers made from this one
        self.member: tuple[int, ...] = ()  # its number in a mixture, to give it its own `Seed`s

    def with_schema(self, schema: Schema) -> "Parser":
        parser = Parser(self.files, self._store, schema, self.skip, self.seed)
        parser.warned = self.warned
        return parser

    def _warn_once(self, message: str) -> None:
        mine = object()
        if self.warned.setdefault(message, mine) is mine:  # of several threads, only one
            warnings.warn(message, stacklevel=1)

    @lazy
    def _native(self) -> tuple[_core.Schema, _core.Files]:
        return self.schema.native(), native_files(self.files)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def start(
        self,
        records: Records,
        bounds: list[int],
        bench: Workbench,
        pinned: Mapping[tuple[int, int], torch.Tensor] | None = None,
    ) -> "Parsing":
        """Batch i is `records[bounds[i]:bounds[i + 1]]`. `pinned` is by (batch, column)."""
        records = self._store.load(records) if self._store else records
        schema, listed = self._native
        files = bench.keep(id(self.files), listed.copy)  # they stay open until the pass ends
        targets = [(*place, writable_bytes(tensor)) for place, tensor in (pinned or {}).items()]
        job = _core.Job(
            bench.pool, schema, files, *records.for_parsing(), bounds, self.skip, targets
        )
        return Parsing(self, job, records, bounds)

    def start_assembling(
        self, records: Records, bench: Workbench
    ) -> Iterator[Callable[[], Parsed]]:
        """Starts on about 2 MiB of records whenever it is drawn. Gives the function that waits."""

        def result(first: int, part: Records, parsing: Parsing) -> Parsed:
            (index,) = parsing.batches()
            rows = np.arange(len(part))[parsing.sound_rows(index)]
            sound = part if len(rows) == len(part) else part[rows]
            context = self.context(sound, 0, bench)
            batch = self.schema.assemble(parsing.take(index), len(rows), context)
            return self.without_dropped(Parsed(batch, first + rows, sound), context)

        # Parts of one size can reuse each other's memory.
        ends = np.cumsum(records.table[SIZE])
        count = max(1, round(int(ends[-1]) / _PART_BYTES))
        cuts = [0, *np.searchsorted(ends, np.arange(1, count) * ends[-1] // count).tolist()]
        cuts = sorted({*cuts, len(records)})
        for start, stop in itertools.pairwise(cuts):
            part = records[start:stop]
            yield functools.partial(result, start, part, self.start(part, [0, len(part)], bench))

    def place(self, records: Records, row: int) -> Place:
        file, number, offset = records.table[[FILE, NUMBER, OFFSET], row].tolist()
        return Place(self.files[file].name, number, offset)

    def context(
        self, records: Records, epoch: int, bench: Workbench, starts: Ids | None = None
    ) -> Context:
        """For a batch with a row for each record, or for the window of it at `starts`."""

        def random_key(row: int) -> int:
            file, number = records.table[[FILE, NUMBER], row].tolist()
            start = 0 if starts is None else int(starts[row])
            return derive_key("crop", self.seed, epoch, file, number, start)

        def numbers(numbering: Numbering) -> Ids:
            timesteps = np.zeros(len(records), np.int64) if starts is None else starts
            if numbering == "timestep":
                return timesteps
            if numbering == "record":
                assert self._store
                return self._store.ids_of(records)
            seeds = scramble(
                derive_key("seed", self.seed, epoch, *self.member), records.table[FILE]
            )
            return scramble(0, scramble(0, seeds ^ records.table[NUMBER]) ^ timesteps)

        place_of = functools.partial(self.place, records)
        dropped: dict[int, str] | None = {} if self.skip else None
        return Context(place_of, random_key, numbers, bench.allocate, dropped, self._warn_once, {})

    def hand_over(
        self,
        batch: dict[str, Any],
        records: Records,
        context: Context,
        squeeze: bool,
        schema: Schema | None = None,
    ) -> Any:
        """The item that a finished batch becomes, or None if none of its rows could be decoded.

        `schema` describes the batch, if this parser's does not.
        """
        if context.dropped:
            batch, kept, _ = self.without_dropped(
                Parsed(batch, np.arange(len(records)), records), context
            )
            if not len(kept):
                return None
        return (schema or self.schema).only_record(batch) if squeeze else batch

    def without_dropped(self, parsed: Parsed, context: Context) -> Parsed:
        if not context.dropped:
            return parsed
        batch, rows, records = parsed
        self.warn_of_skipped(records, context.dropped)
        kept = np.delete(np.arange(len(rows)), list(context.dropped))
        return Parsed(take_rows(batch, torch.from_numpy(kept)), rows[kept], records[kept])

    def warn_of_skipped(self, records: Records, reasons: Mapping[int, str]) -> None:
        by_file: dict[int, list[int]] = {}
        for row in reasons:
            by_file.setdefault(int(records.table[FILE, row]), []).append(row)
        for file, rows in by_file.items():
            warnings.warn(
                f"Skipped {len(rows)} damaged record(s) in {self.files[file].name}. The first: "
                f"{self.place(records, rows[0])}: {reasons[rows[0]]}",
                stacklevel=1,
            )

    def error(self, records: Records, failure: _core.Failure) -> Exception:
        if failure.cause == _core.Cause.FILE:
            file, number = self.files[failure.file], failure.error_number
            return OSError(number, os.strerror(number), file.name) if number else file.changed()
        place = self.place(records, min(failure.row, len(records) - 1))
        if failure.cause == _core.Cause.DAMAGE:
            return CorruptRecordError(f"{DAMAGE[failure.damage]}.", SKIP_ADVICE, place=place)
        if failure.cause == _core.Cause.MALFORMED:
            return not_an_example(place)
        if failure.cause == _core.Cause.MISMATCH:
            return self.schema.mismatch(place, failure.mismatch, failure.payload)
        return MemoryError(f"{place}: there is not enough memory to parse this record's batch")


class Parsing:
    """A native job that has been started."""

    def __init__(self, parser: Parser, job: _core.Job, records: Records, bounds: list[int]) -> None:
        self._parser, self._job, self._records, self._bounds = parser, job, records, bounds
        self._skipped: list[int] = []

    def batches(self) -> Iterator[int]:
        """Waits, yields the number of each whole batch, and then raises any failure."""
        parser, job = self._parser, self._job
        if parser.report_unexpected and (name := job.unknown_name) is not None:
            parser.report_unexpected = False
            warnings.warn(parser.schema.unexpected(name), stacklevel=1)
        if reasons := {row: DAMAGE[damage] for row, damage in job.skipped}:
            parser.warn_of_skipped(self._records, reasons)
            self._skipped = list(reasons)
        yield from range(job.finished)
        if failure := job.failure:
            raise parser.error(self._records, failure)

    def sound_rows(self, batch: int) -> slice | Ids:
        """Which of all the records are in that batch."""
        start, stop = self._bounds[batch : batch + 2]
        if self._skipped:
            return np.setdiff1d(np.arange(start, stop), self._skipped)
        return slice(start, stop)

    def take(self, batch: int, squeeze: bool = False) -> dict[str, Any]:
        return self._job.take(batch, from_dlpack, squeeze)
