"""Runs the native parser over records, and turns its reports into errors and warnings."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tf2torch.dataset.workbench import Workbench, from_dlpack, writable_bytes
from tf2torch.errors import SKIP_ADVICE, CorruptRecordError, Place
from tf2torch.files.location import DataFile
from tf2torch.files.records import FILE, NUMBER, OFFSET, Records
from tf2torch.native import DAMAGE, _core
from tf2torch.order.permutation import Ids, derive_key
from tf2torch.runtime.lazy import lazy
from tf2torch.schema.context import Context
from tf2torch.schema.rows import take_rows
from tf2torch.schema.schema import Schema
from tf2torch.schema.survey import not_an_example


class Parser:
    def __init__(self, files: Sequence[DataFile], schema: Schema, skip: bool, seed: int) -> None:
        self.files, self.schema, self.skip, self.seed = files, schema, skip, seed
        self.report_unexpected = False

    @lazy
    def _native(self) -> tuple[_core.Schema, _core.Files]:
        files = [
            (b"", 0, 0) if file.remote else (os.fsencode(file.path), file.size, int(file.stamp))
            for file in self.files
        ]
        return self.schema.native(), _core.Files(files)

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
        schema, listed = self._native
        files = bench.keep(id(self.files), listed.copy)  # they stay open until the pass ends
        targets = [(*place, writable_bytes(tensor)) for place, tensor in (pinned or {}).items()]
        job = _core.Job(
            bench.pool, schema, files, records.buffers, records.table, bounds, self.skip, targets
        )
        return Parsing(self, job, records, bounds)

    def start_assembling(self, records: Records, bench: Workbench) -> Iterator[tuple[Any, Ids]]:
        """Yields once: all records as one unfinished batch, and which of them it holds."""
        parsing = self.start(records, [0, len(records)], bench)

        def result() -> Iterator[tuple[Any, Ids]]:
            for index in parsing.batches():
                rows = np.arange(len(records))[parsing.sound_rows(index)]
                context = self.context(records[rows], 0, bench)
                batch = self.schema.assemble(parsing.take(index), len(rows), context)
                batch, kept = self._without_dropped(batch, records[rows], context)
                yield batch, rows[kept]

        return result()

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

        dropped: dict[int, str] | None = {} if self.skip else None
        return Context(lambda row: self.place(records, row), random_key, bench.allocate, dropped)

    def hand_over(
        self, batch: dict[str, Any], records: Records, context: Context, squeeze: bool
    ) -> Any:
        """The item that a finished batch becomes, or None if none of its rows could be decoded."""
        if context.dropped:
            batch, kept = self._without_dropped(batch, records, context)
            if not len(kept):
                return None
        return self.schema.only_record(batch) if squeeze else batch

    def _without_dropped(
        self, batch: dict[str, Any], records: Records, context: Context
    ) -> tuple[dict[str, Any], Ids]:
        kept = np.arange(len(records))
        if not context.dropped:
            return batch, kept
        self.warn_of_skipped(records, context.dropped)
        kept = np.delete(kept, list(context.dropped))
        return take_rows(batch, torch.from_numpy(kept)), kept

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
