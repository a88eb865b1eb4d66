"""Runs the native parser over records, and turns its reports into errors and warnings."""

import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tf2torch.engine.workbench import Workbench, writable_bytes
from tf2torch.errors import SKIP_ADVICE, CorruptRecordError, Place
from tf2torch.formats.records import FILE, NUMBER, OFFSET, SIZE, Records
from tf2torch.formats.store import Store
from tf2torch.formats.tfrecord.runs import native_files
from tf2torch.hosts.torch_core import from_dlpack
from tf2torch.native import DAMAGE, _core
from tf2torch.order.permutation import Ids, derive_salt, scramble
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.batch.rows import take_rows
from tf2torch.schema.context import Context, Numbering
from tf2torch.schema.schema import WHOLE_RECORD, Schema
from tf2torch.schema.survey import not_an_example
from tf2torch.storage.data_file import DataFile

_PART_BYTES = 2 << 20

_Pinned = dict[tuple[int, int], torch.Tensor]  # memory to parse into, by (batch, column)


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
        self.files, self._store, self.schema = files, store, schema
        self.skip, self.seed = skip, seed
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
        self, records: Records, bounds: list[int], bench: Workbench, pinned: _Pinned | None = None
    ) -> "Parsing":
        """Batch i is `records[bounds[i]:bounds[i + 1]]`."""
        records = self._store.load(records) if self._store else records
        schema, listed = self._native
        files = bench.keep(id(self.files), listed.copy)  # they stay open until the pass ends
        targets = [(*place, writable_bytes(tensor)) for place, tensor in (pinned or {}).items()]
        job = _core.Job(
            bench.pool, schema, files, *records.for_parsing(), bounds, self.skip, targets
        )
        return Parsing(self, job, records, bounds, pinned or {})

    def start_assembling(
        self, records: Records, bench: Workbench
    ) -> Iterator[Callable[[], Parsed]]:
        """Starts on about 2 MiB of records whenever it is drawn. Gives the function that waits."""

        def result(first: int, parsing: Parsing) -> Parsed:
            (index,) = parsing.batches()
            parsed = self.without_dropped(*parsing.assembled(index, 0, bench))
            return parsed._replace(rows=first + parsed.rows)

        # Parts of one size can reuse each other's memory.
        ends = np.cumsum(records.table[SIZE])
        count = max(1, round(int(ends[-1]) / _PART_BYTES))
        cuts = [0, *np.searchsorted(ends, np.arange(1, count) * ends[-1] // count).tolist()]
        cuts = sorted({*cuts, len(records)})
        for start, stop in itertools.pairwise(cuts):
            part = records[start:stop]
            yield functools.partial(result, start, self.start(part, [0, len(part)], bench))

    def place(self, records: Records, row: int) -> Place:
        file, number, offset = records.table[[FILE, NUMBER, OFFSET], row].tolist()
        return Place(self.files[file].name, number, offset)

    def context(
        self, records: Records, occasion: int, bench: Workbench, starts: Ids | None = None
    ) -> Context:
        """For a batch with a row for each record, or for the window of it at `starts`."""

        def salt(row: int) -> int:
            file, number = records.table[[FILE, NUMBER], row].tolist()
            start = 0 if starts is None else int(starts[row])
            return derive_salt("crop", self.seed, occasion, file, number, start)

        def numbers(numbering: Numbering) -> Ids:
            timesteps = np.zeros(len(records), np.int64) if starts is None else starts
            if numbering == "timestep":
                return timesteps
            if numbering == "record":
                assert self._store
                return self._store.ids_of(records)
            seeds = scramble(
                derive_salt("seed", self.seed, occasion, *self.member), records.table[FILE]
            )
            return scramble(0, scramble(0, seeds ^ records.table[NUMBER]) ^ timesteps)

        place_of = functools.partial(self.place, records)
        dropped: dict[int, str] | None = {} if self.skip else None
        return Context(place_of, salt, numbers, bench.allocate, dropped, self._warn_once, {})

    def item_of(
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

    def __init__(
        self, parser: Parser, job: _core.Job, records: Records, bounds: list[int], pinned: _Pinned
    ) -> None:
        self._parser, self._job, self._records, self._bounds = parser, job, records, bounds
        self._pinned = pinned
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

    def items(
        self,
        occasion: int,
        bench: Workbench,
        squeeze: bool = False,
        check: Callable[[Parsed], None] | None = None,
    ) -> Iterator[Any]:
        """Assembles, finishes and hands over each batch. Gives None for one that lost every row.

        `check` sees a batch before anything costly is decoded.
        """
        parser, schema = self._parser, self._parser.schema
        for index in self.batches():
            if self._skipped and not len(self._sound_rows(index)):
                yield None
            elif schema.is_final and not check:
                batch = self._take(index, squeeze)
                yield batch[WHOLE_RECORD] if schema.specs is None else batch
            else:
                parsed, context = self.assembled(index, occasion, bench)
                if context.dropped:  # derive could not run on them
                    parsed = parser.without_dropped(parsed, context)
                    context = parser.context(parsed.records, occasion, bench)
                if check:
                    check(parsed)
                batch, records = schema.finish(parsed.batch, context), parsed.records
                yield parser.item_of(batch, records, context, squeeze) if len(records) else None

    def assembled(self, index: int, occasion: int, bench: Workbench) -> tuple[Parsed, Context]:
        rows = self._sound_rows(index)
        records = self._records[rows if self._skipped else slice(*self._bounds[index : index + 2])]
        context = self._parser.context(records, occasion, bench)
        batch = self._parser.schema.assemble(self._take(index), len(rows), context)
        return Parsed(batch, rows, records), context

    def _sound_rows(self, index: int) -> Ids:
        """Which of all the records are in that batch."""
        rows = np.arange(*self._bounds[index : index + 2])
        return np.setdiff1d(rows, self._skipped) if self._skipped else rows

    def _take(self, index: int, squeeze: bool = False) -> dict[str, Any]:
        batch = self._job.take(index, from_dlpack, squeeze)
        for number, column in enumerate(self._parser.schema.columns if self._pinned else ()):
            if (tensor := self._pinned.pop((index, number), None)) is not None:
                batch[column.key] = (
                    tensor[: len(self._sound_rows(index))] if self._skipped else tensor
                )
        return batch
