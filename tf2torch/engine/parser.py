"""Runs the native parser over records, and turns its reports into errors and warnings."""

import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from tf2torch.engine.producer import Producer
from tf2torch.engine.workbench import Workbench
from tf2torch.errors import SKIP_ADVICE, CorruptRecordError, Place
from tf2torch.formats.records import FILE, NUMBER, OFFSET, SIZE, Records
from tf2torch.formats.store import Store
from tf2torch.native import DAMAGE, _core
from tf2torch.order.permutation import Ids, derive_salt, scramble
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.batch.rows import take_rows
from tf2torch.schema.context import Context, Numbering
from tf2torch.schema.inference.survey import not_an_example
from tf2torch.schema.schema import Schema
from tf2torch.storage.data_file import DataFile, native_files

_PART_BYTES = 2 << 20

if TYPE_CHECKING:
    from tf2torch.native._core import Source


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
        self.report_unexpected, self.reads_headers = False, True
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
    def producer(self) -> Producer:
        return Producer(self.schema)

    @lazy
    def _listed(self) -> _core.Files:
        return native_files(self.files)

    def __getstate__(self) -> dict[str, Any]:
        return {k: value for k, value in vars(self).items() if k not in ("producer", "_listed")}

    def start(
        self, records: Records, bounds: list[int], bench: Workbench, as_items: bool = False
    ) -> "Parsing":
        """Batch i is `records[bounds[i]:bounds[i + 1]]`. `as_items` is as in `Producer.start`."""
        records = self._store.load(records) if self._store else records
        sources = [self.source(records, bounds, bench)]
        started = self.producer.start(sources, bench, self.skip, as_items)
        return Parsing(self, started, records, bounds)

    def source(self, records: Records, bounds: list[int], bench: Workbench) -> "Source":
        """For `Producer.start`, from records that the store has loaded."""
        files = bench.keep(id(self.files), self._listed.copy)  # they stay open until the pass ends
        return files, *records.for_parsing(), bounds

    def warn_of_unexpected(self, name: bytes | None) -> None:
        if self.report_unexpected and name is not None:
            self.report_unexpected = False
            warnings.warn(self.schema.unexpected(name), stacklevel=1)

    def start_assembling(
        self, records: Records, bench: Workbench
    ) -> Iterator[Callable[[], Parsed]]:
        """Starts on about 2 MiB of records whenever it is drawn. Gives the function that waits."""

        def result(first: int, parsing: Parsing) -> Parsed:
            parsing.wait(0)
            parsed = self.without_dropped(*parsing.assembled(0, 0, bench))
            return parsed._replace(rows=first + parsed.rows)

        # Parts of one size can reuse each other's memory.
        ends = np.cumsum(records.table[SIZE] * self.schema.growth + self.schema.derived_bytes)
        count = max(1, min(len(records), round(int(ends[-1]) / _PART_BYTES)))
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
            copy = [] if records.copies is None else [int(records.copies[row])]
            return derive_salt("crop", self.seed, occasion, file, number, start, *copy)

        def numbers(numbering: Numbering) -> Ids:
            timesteps = np.zeros(len(records), np.int64) if starts is None else starts
            if numbering == "timestep":
                return timesteps
            if numbering == "record":
                assert self._store
                return self._store.ids_of(records)
            return self.seeds(records, occasion, timesteps)

        place_of = functools.partial(self.place, records)
        dropped: dict[int, str] | None = {} if self.skip else None
        needs = place_of, salt, numbers, bench.allocate, dropped, self._warn_once
        return Context(*needs, {}, bench.share, reads_headers=self.reads_headers)

    def seed_salt(self, occasion: int) -> int:
        return derive_salt("seed", self.seed, occasion, *self.member)

    def seeds(self, records: Records, occasion: int, timesteps: Ids) -> Ids:
        """The `Seed` of each record's unit at that timestep."""
        seeds = scramble(self.seed_salt(occasion), records.table[FILE])
        seeds = scramble(0, scramble(0, seeds ^ records.table[NUMBER]) ^ timesteps)
        return seeds if records.copies is None else scramble(0, seeds ^ records.copies)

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
    """Batches that native threads have been given."""

    def __init__(
        self, parser: Parser, batches: _core.Batches, records: Records, bounds: list[int]
    ) -> None:
        self._parser, self._batches, self._records, self._bounds = parser, batches, records, bounds
        self._skipped: list[int] = []

    def wait(self, index: int) -> None:
        """For the next batch. Warns of what was left out of it, or raises why it failed."""
        parser = self._parser
        skipped, failure, unknown_name = self._batches.report(index)
        parser.warn_of_unexpected(unknown_name)
        if reasons := {row: DAMAGE[damage] for row, damage in skipped}:
            parser.warn_of_skipped(self._records, reasons)
            self._skipped = list(reasons)
        if failure:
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
        is_plain = schema.is_final and not check and (schema.can_squeeze or not squeeze)
        take_final, item_of = self._batches.take_final, parser.producer.item_of
        for index in range(len(self._bounds) - 1):
            taken = take_final(index, squeeze, not parser.report_unexpected) if is_plain else None
            if taken is not None:
                yield item_of(taken)
                del taken
                continue
            self.wait(index)
            if self._skipped and not len(self._sound_rows(index)):
                self._batches.drop(index)
                yield None
            elif schema.specs is None:
                yield item_of(self._batches.take(index, squeeze))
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
        columns = self._parser.producer.columns_of(self._batches.take(index, False))
        batch = self._parser.schema.assemble(columns, len(rows), context)
        return Parsed(batch, rows, records), context

    def _sound_rows(self, index: int) -> Ids:
        """Which of all the records are in that batch."""
        rows = np.arange(*self._bounds[index : index + 2])
        return np.setdiff1d(rows, self._skipped) if self._skipped else rows
